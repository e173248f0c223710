"""A factor cut down to a fixed number of rows, with a bound on what was cut."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chunkpca.core.block import Array, Block, Index, coverage, double
from chunkpca.core.kernels.eigen import eigh, eigh_noise
from chunkpca.core.kernels.products import gram
from chunkpca.core.kernels.qr import householder
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.summaries.moments import Moments


def sketch_height(n_components: int) -> int:
    return max(5 * n_components, n_components + 48)


@dataclass(frozen=True)
class Sketch:
    """The scatter lies between the factor's Gram matrix and that plus ``diag(lost)``.

    Each cut projects the rows onto their leading left singular vectors, so it removes a positive
    semidefinite part no larger than the first singular value dropped. Weyl's inequality turns the
    sum of those into a bound on every variance.
    """

    moments: Moments
    factor: Array
    lost: Array
    height: int
    recipe: Recipe
    """Cuts keep what will be large once the features are scaled and weighted."""

    @classmethod
    def of_block(cls, block: Block, height: int, recipe: Recipe) -> Sketch:
        cover = coverage(block)
        moments, width = Moments.of_block(block, cover), len(cover.present)
        wide = double(block.values.dtype)
        sketch = cls(moments, np.zeros((0, width), wide), np.zeros(width), height, recipe)
        if moments.n_used:
            prepare = Preparation.of(moments, Recipe(), block.values.dtype, wide)
            for tile in prepare.tiles(block, cover.used, 3 * height):
                sketch = sketch._cut(np.vstack([sketch.factor, tile]))
        return sketch

    def merge(self, other: Sketch) -> Sketch:
        moments, gaps = self.moments.merge_with_gaps(other.moments)
        both = replace(self, moments=moments, lost=self.lost + other.lost)
        rows = np.vstack([self.factor, other.factor, gaps])
        return both._cut(rows) if len(rows) > 2 * self.height else replace(both, factor=rows)

    def _cut(self, rows: Array) -> Sketch:
        if len(rows) > rows.shape[1]:
            rows = householder(rows)
        if len(rows) <= self.height:
            return replace(self, factor=rows)
        metric = self.recipe.factor(self.moments)
        values, left = eigh(gram((rows if (metric == 1).all() else rows * metric).T))
        dropped = values[self.height] + eigh_noise(rows.size) * values[0]
        counts = (metric != 0) & (self.moments.squares > 0)
        lost = self.lost + np.where(counts, dropped / np.where(counts, metric, 1) ** 2, 0)
        return replace(self, factor=left[: self.height].conj() @ rows, lost=lost)

    def take(self, columns: Index) -> Sketch:
        parts = self.moments.take(columns), self.factor[:, columns], self.lost[columns]
        return Sketch(*parts, self.height, self.recipe.take(columns))
