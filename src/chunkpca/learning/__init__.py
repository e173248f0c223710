"""Making and growing a `Record`: a fit, one more batch, or a merge."""

from chunkpca.learning.extending import extend
from chunkpca.learning.merging import merge
from chunkpca.learning.solving import solved
from chunkpca.learning.whole import fit, plan

__all__ = ["extend", "fit", "merge", "plan", "solved"]
