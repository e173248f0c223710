"""Count, mean and centred scatter matrix: the covariance summary."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkpca.core.block import (
    EPS,
    Array,
    Block,
    Coverage,
    Index,
    coverage,
    double,
    single,
    squared,
)
from chunkpca.core.kernels.dither import dithered_gram, dithered_height
from chunkpca.core.kernels.noise import DOUBLE_NOISE, Noise, rounding_energy
from chunkpca.core.kernels.products import gram, gram_of_tiles, tile_height
from chunkpca.core.kernels.sparse import CentredSparse, is_thin
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.summaries.moments import Moments

_SAMPLE = 256
"""Rows behind a rough mean."""
_TINY = 1e-26
"""A mean square below which products underflow in single precision."""


@dataclass(frozen=True)
class Scatter:
    moments: Moments
    matrix: Array
    noise: Noise

    @classmethod
    def of_block(cls, block: Block, in_single: bool = False, by_window: bool = True) -> Scatter:
        """With `in_single`, tiles go to `dithered_gram` wherever single precision holds them."""
        cover, raw = coverage(block), block.values.dtype
        # A product of the non-zeros alone is no quicker in single precision.
        in_single = in_single and not (block.sparse and is_thin(block.values))
        with np.errstate(all="ignore"):
            if in_single and (quick := cls._of(block, cover, single(raw), by_window)):
                return quick
            exact = cls._of(block, cover, double(raw), by_window)
        assert exact is not None
        return exact

    @classmethod
    def _of(
        cls, block: Block, cover: Coverage, dtype: np.dtype[Any], by_window: bool
    ) -> Scatter | None:
        """None if squares left the range of single precision."""
        width, raw = len(cover.present), block.values.dtype
        plain = not block.sparse and block.groups is None and block.weights is None
        if plain and len(cover.used) > 4 * _SAMPLE:
            return cls._about_rough_mean(block, cover, dtype, by_window)
        moments = Moments.of_block(block, cover)
        if not moments.n_used:
            nothing = Noise.of_steady(np.zeros(width))
            return cls(moments, np.zeros((width, width), double(dtype)), nothing)
        prepare = Preparation.of(moments, Recipe(), raw, dtype)
        tiny = (moments.squares > 0) & (moments.squares < _TINY * moments.weight)
        if dtype != double(dtype) and (prepare.unit != 1 or tiny.any()):
            return None
        if block.sparse and is_thin(block.values):
            return cls(moments, *_gram_of_non_zeros(prepare.sparse(block)))

        def tiles(kind: np.dtype[Any], height: int) -> Iterator[Array]:
            own = prepare if kind == dtype else Preparation.of(moments, Recipe(), raw, kind)
            if block.sparse:
                return own.sparse(block).tiles(height)
            return own.tiles(block, cover.used, height)

        # Sparse values are rounded before they are centred, and again after.
        n_roundings = prepare.n_roundings(block.weights is not None) + block.sparse
        matrix, _, noise = _gram_and_sums(tiles, block, dtype, by_window, n_roundings)
        if block.sparse and dtype != double(dtype):
            means = prepare.left_in_sparse(moments) * (noise.random > 0)
            noise = replace(noise, rounded=noise.rounded + rounding_energy(means, n_roundings))
        overflowed = dtype != double(dtype) and not np.isfinite(matrix.diagonal()).all()
        return None if overflowed else cls(moments, matrix, noise)

    @classmethod
    def _about_rough_mean(
        cls, block: Block, cover: Coverage, dtype: np.dtype[Any], by_window: bool
    ) -> Scatter | None:
        """Take the mean and the scatter from one look at each value."""
        rows, absent = cover.used, ~cover.present
        shift = _rough_mean(block.dense(rows[:: len(rows) // _SAMPLE]))
        high = shift.astype(np.result_type(block.values.dtype, dtype))[None]
        groups = np.zeros(1, np.int64)

        def tiles(kind: np.dtype[Any], height: int) -> Iterator[Array]:
            own = high.astype(np.result_type(high, kind))
            return Preparation(kind, groups, own).tiles(block, rows, height)

        matrix, sums, noise = _gram_and_sums(tiles, block, dtype, by_window, n_roundings=1)
        if dtype != double(dtype):
            raw = matrix.diagonal().real
            if not np.isfinite(raw[cover.present]).all():
                return None
            tiny = raw < _TINY * len(rows)
            if tiny.any() and (block.values != high[0]).any(axis=0)[tiny].any():
                return None
        matrix -= np.outer(sums.conj(), sums / len(rows))
        # An absent feature's NaNs reach only its own row and column.
        matrix[absent] = matrix[:, absent] = 0
        noise.random[absent] = noise.steady[absent] = noise.rounded[absent] = 0
        counts, squares = np.array([float(len(rows))]), matrix.diagonal().real.copy()
        mean = high.astype(sums.dtype), sums[None] / len(rows)
        return cls(Moments.checked(block, cover, groups, counts, *mean, squares), matrix, noise)

    def merge(self, other: Scatter) -> Scatter:
        moments, gaps = self.moments.merge_with_gaps(other.moments)
        matrix = np.outer(gaps.conj(), gaps) if len(gaps) == 1 else gram(gaps)
        matrix += self.matrix
        matrix += other.matrix
        none = np.zeros_like(moments.squares)
        added = Noise(2 * EPS * moments.squares, none, none)
        return Scatter(moments, matrix, self.noise.merge(other.noise).merge(added))

    def take(self, columns: Index) -> Scatter:
        matrix = self.matrix[columns][:, columns]
        return Scatter(self.moments.take(columns), matrix, self.noise.take(columns))


def _gram_and_sums(
    tiles: Callable[[np.dtype[Any], int], Iterator[Array]],
    block: Block,
    dtype: np.dtype[Any],
    by_window: bool,
    n_roundings: int,
) -> tuple[Array, Array, Noise]:
    """The Gram matrix of a block's tiles in `dtype`, their column sums, and the matrix's error.

    `tiles` gives them in any type and height.
    """
    width = block.values.shape[1]
    if dtype != double(dtype):
        height = dithered_height(*block.values.shape)
        rounded, exact = (partial(tiles, kind, height) for kind in (dtype, double(dtype)))
        matrix, sums, random = dithered_gram(rounded, exact, block.start, by_window)
        squares = abs(matrix.diagonal())
        energy = rounding_energy(squares * (random > 0), n_roundings)
        return matrix, sums, Noise(random, DOUBLE_NOISE * squares, energy)
    parts = []

    def summed_tiles() -> Iterator[Array]:
        for tile in tiles(dtype, tile_height(width)):
            parts.append(np.dot(np.ones(len(tile), dtype), tile))
            yield tile

    matrix = gram_of_tiles(summed_tiles())
    return matrix, np.sum(parts, axis=0), Noise.of_steady(DOUBLE_NOISE * abs(matrix.diagonal()))


def _gram_of_non_zeros(centred: CentredSparse) -> tuple[Array, Noise]:
    """Each entry is one long sum over uncentred values, whose errors may all have one sign."""
    matrix, width = centred.gram(), centred.shape[1]
    uncentred = abs(matrix.diagonal()) + squared(centred.left).sum(axis=0) @ squared(centred.right)
    n_terms = np.bincount(centred.sparse.indices, minlength=width)
    return matrix, Noise.of_steady((DOUBLE_NOISE + n_terms * EPS / 2) * uncentred)


def _rough_mean(sample: Array) -> Array:
    """Exact for a constant. Otherwise it has few bits, so that counts multiply without error."""
    sample = sample.astype(double(sample.dtype))
    first = sample[0].copy()
    sample -= first
    mean = first + sample.mean(axis=0)
    step = np.exp2(np.floor(np.log2(abs(sample).mean(axis=0) / 16)))
    return np.asarray(np.where(step > 0, np.round(mean / step) * step, first))
