"""Sums of tile products, with a record of how much they were rounded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import CACHED, EPS, Array, Index, double, runs, squared
from chunkpca.core.kernels.sparse import FULL_FROM, CentredSparse

DOUBLE_NOISE = 16 * EPS
"""Double precision is not audited, so its allowance also covers sums that round one way."""
SINGLE_NOISE = 3 * float(np.finfo(np.float32).eps)


def tile_height(width: int) -> int:
    """Rows that stay in cache, or enough of them to dwarf the work on a width × width sum."""
    return max(4 * CACHED // width, min(4 * width, 4096), 2048)


@dataclass(frozen=True)
class Noise:
    """The rounding error in a scatter matrix.

    Entry (i, j) is off by a random amount within about ``sqrt(spread[i] * spread[j])``. That
    misses sums whose terms repeat and so round the same way, which `audit` measures: the error of
    a few single-precision tiles, found by redoing them in double, scaled up to all the tiles.
    """

    spread: Array
    audit: Array | None = None

    def merge(self, other: Noise) -> Noise:
        audits = [audit for audit in (self.audit, other.audit) if audit is not None]
        audit = audits[0] + audits[1] if len(audits) == 2 else next(iter(audits), None)
        return Noise(np.hypot(self.spread, other.spread), audit)

    def take(self, columns: Index) -> Noise:
        audit = None if self.audit is None else self.audit[columns][:, columns]
        return Noise(self.spread[columns], audit)

    def along(self, vectors: Array, factor: Array) -> tuple[Array, Array, Array]:
        """For each unit row of `vectors`, once features are multiplied by `factor`: the random
        and the audited error of its eigenvalue, and its residual."""
        scaled = vectors * factor
        random = squared(scaled) @ self.spread
        audited = np.zeros(len(vectors))
        if self.audit is not None:
            audited = abs(((scaled @ self.audit) * scaled.conj()).sum(axis=1))
        return random, audited, np.sqrt(random + audited) * np.sqrt(factor**2 @ self.spread)


def gram(tile: Array, out: Array | None = None) -> Array:
    """The conjugate transpose of `tile` times `tile`.

    NumPy sees the symmetry in a real product, and `dot` frees the GIL at any width.
    """
    return np.asarray(np.dot(tile.conj().T if tile.dtype.kind == "c" else tile.T, tile, out=out))


def gram_of_tiles(tiles: Iterable[Array], start: int = 0, stride: int = 0) -> tuple[Array, Noise]:
    """Multiply each tile in its own precision and sum in double.

    A tile is audited if it holds a multiple of `stride`, counting rows from `start`.
    """
    total = product = audit = None
    spread: Any = 0.0
    for tile in tiles:
        product = gram(tile, product)
        exact = tile.dtype == double(tile.dtype)
        diagonal = product.diagonal().real.astype(np.float64)
        spread = np.hypot(spread, (DOUBLE_NOISE if exact else SINGLE_NOISE) * diagonal)
        if stride and not exact and -start % stride < len(tile):
            error = gram(tile.astype(double(tile.dtype)))
            error -= product
            error *= max(stride / len(tile), 1)
            audit = error if audit is None else audit + error
        start += len(tile)
        if total is None:
            total, product = (
                (product, None) if exact else (product.astype(double(tile.dtype)), product)
            )
        else:
            total += product
    assert total is not None
    return total, Noise(spread, audit)


def tiles_of(matrix: Array | CentredSparse, height: int) -> Iterator[Array]:
    if isinstance(matrix, CentredSparse):
        return matrix.tiles(height)
    return (matrix[rows] for rows in runs(len(matrix), height))


def gram_of(matrix: Array | CentredSparse, start: int = 0, stride: int = 0) -> tuple[Array, Noise]:
    """`gram_of_tiles` for a whole prepared block."""
    if isinstance(matrix, CentredSparse) and matrix.thin:
        product = matrix.gram()
        return product, Noise(FULL_FROM * DOUBLE_NOISE * abs(product.diagonal()))
    return gram_of_tiles(tiles_of(matrix, tile_height(matrix.shape[1])), start, stride)


def image(vectors: Array, matrix: Array | CentredSparse) -> Array:
    """Each row of `vectors` times the matrix's own Gram matrix, which is never formed."""
    return np.asarray((matrix @ vectors.conj().T).conj().T @ matrix)
