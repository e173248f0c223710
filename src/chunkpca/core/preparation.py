"""From raw values to prepared ones: remove the mean, divide by the scale, apply the weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkpca.core.block import (
    Array,
    BadValue,
    Block,
    Index,
    double,
    group_rows,
    patches,
    place,
    squared,
)
from chunkpca.core.kernels.sparse import FULL_FROM, CentredSparse, with_data
from chunkpca.core.summaries.moments import Moments


@dataclass(frozen=True)
class Recipe:
    """How the user wants the data prepared. With the data's moments it fixes every number."""

    center: bool = True
    scale: bool = False
    weights: Array | None = None

    def take(self, columns: Index) -> Recipe:
        return self if self.weights is None else replace(self, weights=self.weights[columns])

    def divisor(self, moments: Moments) -> Array:
        """The standard deviations where scaling is on and a feature varies; else ones."""
        if not self.scale or moments.weight <= 1:
            return np.ones(len(moments.squares))
        return np.sqrt(np.where(moments.squares > 0, moments.squares / (moments.weight - 1), 1))

    def factor(self, moments: Moments, columns: Index = slice(0, None)) -> Array:
        """What each centred feature is multiplied by: zero if it is absent."""
        weights = np.where(moments.present, 1.0 if self.weights is None else self.weights, 0.0)
        if not np.isfinite(weights).all():
            raise BadValue("weight", None, place(columns, int(np.isfinite(weights).argmin())))
        return np.asarray(weights / self.divisor(moments))

    def squares(self, moments: Moments) -> Array:
        """Each prepared feature's sum of squares."""
        about_mean = 0 if self.center else squared(moments.mean_rows).sum(axis=0)
        return np.asarray((moments.squares + about_mean) * self.factor(moments) ** 2)


@dataclass(frozen=True)
class Preparation:
    """The numbers that prepare blocks, rounded once to the precision of the arithmetic.

    Gaps come out as zeros. Rows come out multiplied by the roots of their weights.
    """

    dtype: np.dtype[Any]
    groups: Array
    high: Array
    """Each group's mean, as nearly as the subtraction's type holds it."""
    low: Array | None = None
    """The rest of the mean, where it matters."""
    factor: Array | None = None
    full: Array | None = None
    """Columns whose mean outweighs their spread. Sparse blocks centre these before multiplying."""
    holes: bool = False
    unit: float = 1.0
    """A power of two by which values are divided, to keep their squares in single precision."""

    @classmethod
    def of(
        cls,
        moments: Moments,
        recipe: Recipe,
        raw: np.dtype[Any],
        dtype: np.dtype[Any],
        columns: Index = slice(0, None),
    ) -> Preparation:
        """For blocks of type `raw`, whose prepared values are wanted as `dtype`."""
        factor, unit = recipe.factor(moments, columns), 1.0
        size = np.sqrt(recipe.squares(moments).max() / max(moments.weight, 1))
        if dtype != double(dtype) and size > 0 and not 1e-6 < size < 1e6:
            unit = 2.0 ** round(np.log2(size))
        factor /= unit
        plain = (factor[moments.present] == 1).all()
        shift, remainder = moments.shift, moments.remainder
        if not recipe.center:
            shift = remainder = np.zeros_like(shift)
        spread = np.sqrt(moments.squares / max(moments.weight, 1))
        with np.errstate(all="ignore"):
            subtraction = np.result_type(raw, dtype)
            if not plain and (abs(np.log2(abs(factor[factor != 0]))) > 100).any():
                subtraction = double(dtype)
            high = (shift + remainder).astype(subtraction)
            low = (shift - high) + remainder
            # A mean's error is of second order, which only the tiny variances of doubles feel.
            slack = 1 if dtype == double(dtype) else 16
            matters = (abs(low) > slack * np.finfo(dtype).eps * spread).any()
        real = np.finfo(subtraction).dtype
        return cls(
            dtype,
            moments.groups,
            high,
            low.astype(subtraction) if matters else None,
            None if plain else factor.astype(real),
            moments.counts @ squared(shift + remainder) > FULL_FROM * moments.squares,
            bool(moments.n_dropped or not moments.present.all()),
            unit,
        )

    def n_roundings(self, weighted: bool) -> int:
        """How often a value is rounded to `dtype`, if rows are `weighted` or not."""
        if self.high.dtype != self.dtype:
            return 1 + weighted
        # A factor is itself rounded, unless it is only the power of two.
        scaled = self.factor is not None and not np.isin(self.factor, (0, 1 / self.unit)).all()
        return 1 + (self.low is not None) + 2 * scaled + weighted

    def left_in_sparse(self, moments: Moments) -> Array:
        """The raw sum of squares of each mean that sparse blocks hold until they are multiplied.

        Their values are rounded with that mean still in them.
        """
        means = moments.counts @ squared(self.high.astype(double(self.dtype)))
        return np.asarray(means if self.full is None else means * ~self.full)

    def take(self, columns: Index) -> Preparation:
        parts = {name: getattr(self, name) for name in ("high", "low", "factor", "full")}
        return replace(self, **{k: v[..., columns] for k, v in parts.items() if v is not None})

    def __call__(self, block: Block) -> Block:
        """The whole block, prepared. It may hold only some of the columns."""
        mine = self.take(block.columns)
        return replace(block, values=mine.whole(block), weights=None, groups=None)

    def whole(self, block: Block) -> Array | CentredSparse:
        if block.sparse:
            return self.sparse(block)
        values = block.values
        in_place = block.owned and values.dtype == self.dtype and values.flags.c_contiguous
        out = values if in_place else np.empty(values.shape, self.dtype)
        return self.into(out, block, np.arange(len(out)))

    def tiles(self, block: Block, rows: Array, height: int) -> Iterator[Array]:
        """The prepared `rows`, `height` at a time, in one buffer that each tile overwrites."""
        buffer = np.empty((min(height, len(rows)), block.values.shape[1]), self.dtype)
        for start in range(0, len(rows), height):
            some = rows[start : start + height]
            yield self.into(buffer[: len(some)], block, some)

    def into(self, out: Array, block: Block, rows: Array) -> Array:
        source = Block.of(block.dense(rows)) if block.sparse else block
        places = np.arange(len(rows)) if block.sparse else rows
        narrows = self.high.dtype != out.dtype and (self.factor is not None or self.low is not None)
        # Patches keep a value in cache between operations. A lone subtraction needs none.
        lone = self.low is None and self.factor is None and not self.holes and block.groups is None
        with np.errstate(all="ignore"):
            if lone:
                _subtract_row(source.dense(places), self.high[0], out)
            for some, columns in [] if lone else patches(*out.shape):
                group = group_rows(self.groups, block.groups, rows[some])
                raw, target = source.dense(places[some], columns), out[some, columns]
                tile = np.subtract(raw, self.high[group, columns], out=None if narrows else target)
                if self.low is not None:
                    tile -= self.low[group, columns]
                if self.factor is not None:
                    np.multiply(tile, self.factor[columns], out=target)
                elif narrows:
                    target[...] = tile
                if self.holes:
                    np.copyto(target, 0, where=np.isnan(target))
            if block.weights is not None:
                out *= np.sqrt(block.weights[rows])[:, None]
                out[block.weights[rows] == 0] = 0
        return out

    def sparse(self, block: Block) -> CentredSparse:
        """`whole`, for a block that is known to be sparse."""
        values, (height, width) = block.values, block.values.shape
        kind, rows = type(values), np.arange(height)
        factor = np.ones(width) if self.factor is None else self.factor
        root = np.ones(height) if block.weights is None else np.sqrt(block.weights)
        full = np.flatnonzero(self.full) if self.full is not None else rows[:0]
        thin = factor.copy()
        thin[full] = 0
        data = values.data
        if (thin != 1).any():
            data = data * thin.astype(self.high.real.dtype)[values.indices]
        if block.weights is not None:
            data = data * np.repeat(root, np.diff(values.indptr))
        data = data.astype(self.dtype, copy=False)
        sparse = with_data(values, data)
        if len(full):
            part = kind(self.take(full).whole(replace(block, values=values[:, full].toarray())))
            spots = full[part.indices].astype(values.indices.dtype)
            sparse = sparse + kind((part.data, spots, part.indptr), shape=values.shape)
        seen, codes = np.unique(group_rows(self.groups, block.groups), return_inverse=True)
        left = np.zeros((height, len(seen)), self.dtype)
        left[rows, codes] = root
        return CentredSparse(sparse, left, (self.high[seen] * thin).astype(self.dtype))


def _subtract_row(values: Array, row: Array, out: Array) -> None:
    """NumPy starts a loop for each row, so short rows are first laid end to end."""
    count = 1024 // len(row) if values.flags.c_contiguous and out.flags.c_contiguous else 0
    bulk = len(out) - len(out) % count if count > 1 else 0
    if bulk:
        long = np.tile(row, count)
        np.subtract(
            values[:bulk].reshape(-1, len(long)), long, out=out[:bulk].reshape(-1, len(long))
        )
    if bulk < len(out):
        np.subtract(values[bulk:], row, out=out[bulk:])
