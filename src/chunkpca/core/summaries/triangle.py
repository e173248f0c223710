"""Count, mean and the triangle of a QR factorisation: the summary that keeps small variances."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from chunkpca.core.block import Array, Block, Index, coverage, double
from chunkpca.core.kernels.eigen import eigh_noise, root_of
from chunkpca.core.kernels.noise import Noise
from chunkpca.core.kernels.products import tile_height
from chunkpca.core.kernels.qr import cholesky, triangle_of
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.scatter import Scatter


def tallest_stack(width: int) -> int:
    """The rows that wait before they are factorised, which makes small batches cheap."""
    return width + max(width, 2048)


@dataclass(frozen=True)
class Triangle:
    """Rows whose Gram matrix is the centred scatter: triangles, samples and gaps between means.

    Its error is relative in every direction, so no later merge can make it matter more.
    """

    moments: Moments
    stack: tuple[Array, ...]
    tol: float
    error: float = 0.0
    noise: Noise | None = None
    """The absolute error of any part that came from a scatter matrix."""

    @classmethod
    def of_block(cls, block: Block, tol: float = 1e-6) -> Triangle:
        cover = coverage(block)
        moments = Moments.of_block(block, cover)
        if not moments.n_used:
            return cls(moments, (), tol)
        raw, (height, width) = block.values.dtype, (len(cover.used), len(cover.present))
        prepare = Preparation.of(moments, Recipe(), raw, double(raw))
        if height <= tallest_stack(width):
            return cls(moments, tuple(prepare.tiles(block, cover.used, height)), tol)

        def tiles() -> Iterator[Array]:
            return prepare.tiles(block, cover.used, tile_height(width))

        factor, error = triangle_of(tiles, (height, width), tol / 1000)
        return cls(moments, (factor,), tol, error)

    @classmethod
    def of_scatter(cls, scatter: Scatter, tol: float) -> Triangle:
        moments, noise = scatter.moments, scatter.noise
        varies = moments.squares > 0
        relative = (noise.of_sums[varies] / moments.squares[varies]).max(initial=0)
        if not noise.rounded.any() and (found := cholesky(scatter.matrix, tol / 20, relative)):
            return cls(moments, (found[0],), tol, found[1])
        rounding = Noise.of_steady(eigh_noise(len(scatter.matrix)) * moments.squares)
        return cls(moments, (root_of(scatter.matrix),), tol, 0.0, noise.merge(rounding))

    def merge(self, other: Triangle) -> Triangle:
        moments, gaps = self.moments.merge_with_gaps(other.moments)
        noise = self.noise.merge(other.noise) if self.noise and other.noise else None
        merged = Triangle(
            moments,
            (*self.stack, *other.stack, gaps),
            min(self.tol, other.tol),
            max(self.error, other.error),
            noise or self.noise or other.noise,
        )
        return merged.settled() if merged.height > tallest_stack(len(moments.present)) else merged

    @property
    def height(self) -> int:
        return sum(map(len, self.stack))

    def settled(self) -> Triangle:
        """The same summary as one factor of no more rows than features."""
        width = len(self.moments.present)
        factor = self.stack[0] if len(self.stack) == 1 else None
        if factor is None:
            factor = np.vstack([np.zeros((0, width)), *self.stack])
        if len(factor) <= width:
            return replace(self, stack=(factor,))
        rows = factor
        allowed = min(self.tol / 1000, self.tol / 10 - self.error)
        factor, error = triangle_of(lambda: [rows], (len(rows), width), allowed)
        return replace(self, stack=(factor,), error=self.error + error)

    def take(self, columns: Index) -> Triangle:
        return replace(
            self,
            moments=self.moments.take(columns),
            stack=tuple(rows[:, columns] for rows in self.stack),
            noise=self.noise and self.noise.take(columns),
        )
