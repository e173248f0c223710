"""Count, mean and centred scatter matrix: the covariance summary."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import EPS, Array, Block, Coverage, Index, coverage, double, single
from chunkpca.core.kernels.products import Noise, gram, gram_of, gram_of_tiles, tile_height
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.summaries.moments import Moments

_SAMPLE = 256
"""Rows behind a rough mean."""


@dataclass(frozen=True)
class Scatter:
    moments: Moments
    matrix: Array
    noise: Noise

    @classmethod
    def of_block(cls, block: Block, stride: int = 0) -> Scatter:
        """In double precision; or, given the `stride` in rows between audits, in single."""
        cover = coverage(block)
        with np.errstate(all="ignore"):
            if stride and (quick := cls._of(block, cover, single(block.values.dtype), stride)):
                return quick
            exact = cls._of(block, cover, double(block.values.dtype), 0)
        assert exact is not None
        return exact

    @classmethod
    def _of(
        cls, block: Block, cover: Coverage, dtype: np.dtype[Any], stride: int
    ) -> Scatter | None:
        """None if squares left the range of single precision."""
        width = len(cover.present)
        plain = not block.sparse and block.groups is None and block.weights is None
        if plain and len(cover.used) > 4 * _SAMPLE:
            return cls._about_rough_mean(block, cover, dtype, stride)
        moments = Moments.of_block(block, cover)
        if not moments.n_used:
            return cls(moments, np.zeros((width, width), double(dtype)), Noise(np.zeros(width)))
        prepare = Preparation.of(moments, Recipe(), block.values.dtype, dtype)
        if stride and (
            prepare.unit != 1 or _tiny(moments.squares, moments)[moments.squares > 0].any()
        ):
            return None
        if block.sparse:
            return cls(moments, *gram_of(prepare.whole(block), block.start, stride))
        tiles = prepare.tiles(block, cover.used, tile_height(width))
        return cls(moments, *gram_of_tiles(tiles, block.start, stride))

    @classmethod
    def _about_rough_mean(
        cls, block: Block, cover: Coverage, dtype: np.dtype[Any], stride: int
    ) -> Scatter | None:
        """Take the mean and the scatter from one look at each value."""
        rows, absent = cover.used, ~cover.present
        shift = _rough_mean(block.dense(rows[:: len(rows) // _SAMPLE]))
        high = shift.astype(np.result_type(block.values.dtype, dtype))[None]
        groups, sums = np.zeros(1, np.int64), np.zeros(len(shift), double(dtype))

        def summed_tiles() -> Iterator[Array]:
            height = tile_height(len(shift))
            ones = np.ones(height, dtype)
            for tile in Preparation(dtype, groups, high).tiles(block, rows, height):
                np.add(sums, np.dot(ones[: len(tile)], tile), out=sums)
                yield tile

        matrix, noise = gram_of_tiles(summed_tiles(), block.start, stride)
        raw = matrix.diagonal().real.copy()
        if stride and not np.isfinite(raw[cover.present]).all():
            return None
        if stride and (tiny := raw < 1e-26 * len(rows)).any():
            varies = (block.values != high[0]).any(axis=0)
            if (varies & tiny).any():
                return None
        matrix -= np.outer(sums.conj(), sums / len(rows))
        # An absent feature's NaNs reach only its own row and column.
        for sum_ in matrix, noise.audit:
            if sum_ is not None:
                sum_[absent] = sum_[:, absent] = 0
        noise.spread[absent] = 0
        counts, squares = np.array([float(len(rows))]), matrix.diagonal().real.copy()
        mean = high.astype(sums.dtype), sums[None] / len(rows)
        return cls(Moments.checked(block, cover, groups, counts, *mean, squares), matrix, noise)

    def merge(self, other: Scatter) -> Scatter:
        moments, gaps = self.moments.merge_with_gaps(other.moments)
        matrix = np.outer(gaps.conj(), gaps) if len(gaps) == 1 else gram(gaps)
        matrix += self.matrix
        matrix += other.matrix
        noise = self.noise.merge(other.noise).merge(Noise(2 * EPS * moments.squares))
        return Scatter(moments, matrix, noise)

    def take(self, columns: Index) -> Scatter:
        matrix = self.matrix[columns][:, columns]
        return Scatter(self.moments.take(columns), matrix, self.noise.take(columns))


def _tiny(squares: Array, moments: Moments) -> Array:
    return np.asarray(squares < 1e-26 * moments.weight)


def _rough_mean(sample: Array) -> Array:
    """Exact for a constant. Otherwise it has few bits, so that counts multiply without error."""
    sample = sample.astype(double(sample.dtype))
    first = sample[0].copy()
    sample -= first
    mean = first + sample.mean(axis=0)
    step = np.exp2(np.floor(np.log2(abs(sample).mean(axis=0) / 16)))
    return np.asarray(np.where(step > 0, np.round(mean / step) * step, first))
