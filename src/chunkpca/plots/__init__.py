"""Pictures of a fitted `PCA`. Each function returns its matplotlib figure.

Modes are counted from 1. Lazy scores are reduced block by block, so they may be of any size.
"""

from chunkpca.errors import require

require("matplotlib", "plot")

from chunkpca.plots.clouds import biplot, scores  # noqa: E402
from chunkpca.plots.modes import components  # noqa: E402
from chunkpca.plots.rebuilt import reconstruction  # noqa: E402
from chunkpca.plots.sheet import summary  # noqa: E402
from chunkpca.plots.variance import scree  # noqa: E402

__all__ = ["biplot", "components", "reconstruction", "scores", "scree", "summary"]
