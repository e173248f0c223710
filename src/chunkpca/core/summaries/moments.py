"""Counts, means and sums of squares of each feature, and how two sets of them merge."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkpca.core.block import (
    CACHED,
    EPS,
    LONGEST_BLOCK,
    Array,
    BadValue,
    Block,
    Coverage,
    Index,
    by_group,
    coverage,
    diagnose,
    double,
    patches,
    place,
    runs,
    squared,
)
from chunkpca.core.kernels.sparse import transposed, with_data


@dataclass(frozen=True)
class Moments:
    """Each group's mean, and each feature's sum of squares about those means.

    A mean is a shift near the data plus a small remainder, so that the gap between two means
    keeps its digits under any common offset. Absent features hold zeros.
    """

    groups: Array
    counts: Array
    """The summed sample weight of each group."""
    shift: Array
    remainder: Array
    squares: Array
    present: Array
    n_used: int
    n_dropped: int
    witness: int
    """A row that was used, to name when another summary proves a gap in it."""

    @classmethod
    def of_block(cls, block: Block, cover: Coverage | None = None) -> Moments:
        cover = cover or coverage(block)
        groups, members = by_group(block, cover.used)
        width = block.values.shape[1]
        shift = np.zeros((len(groups), width), double(block.values.dtype))
        remainder, squares = np.zeros_like(shift), np.zeros(width)
        counts = np.zeros(len(groups))
        measure = _measure_sparse if block.sparse else _measure_dense
        with np.errstate(all="ignore"):
            for g, rows in enumerate(members):
                weights = np.ones(len(rows)) if block.weights is None else block.weights[rows]
                counts[g] = weights.sum()
                shift[g], remainder[g], own = measure(block, rows, weights)
                squares += own
        return cls.checked(block, cover, groups, counts, shift, remainder, squares)

    @classmethod
    def checked(
        cls,
        block: Block,
        cover: Coverage,
        groups: Array,
        counts: Array,
        shift: Array,
        remainder: Array,
        squares: Array,
    ) -> Moments:
        """Finish sums in which absent features are still NaN, and refuse what else is."""
        if not cover.present.all():
            for sums in shift, remainder, squares:
                np.copyto(sums, 0, where=~cover.present)
        if (suspects := ~(squares < 1e300)).any():
            diagnose(block, cover.used, suspects)
        n_used = len(cover.used)
        witness = place(block.rows, cover.used[0]) if n_used else -1
        found = cover.present, n_used, cover.n_dropped, witness
        return cls(groups, counts, shift, remainder, squares, *found)

    def merge(self, other: Moments) -> Moments:
        return self.merge_with_gaps(other)[0]

    def merge_with_gaps(self, other: Moments) -> tuple[Moments, Array]:
        """The moments of both, and the rows whose scatter the gaps between their means add.

        This is the pairwise update of Chan, Golub and LeVeque, once for each shared group.
        """
        n_dropped = self.n_dropped + other.n_dropped
        if not (self.n_used and other.n_used):
            full = self if self.n_used else other
            return replace(full, n_dropped=n_dropped), full.remainder[:0]
        if (differ := self.present != other.present).any():
            column = int(differ.argmax())
            raise BadValue("gap", (other if self.present[column] else self).witness, column)
        groups = self.groups
        if not np.array_equal(groups, other.groups):
            groups = np.union1d(groups, other.groups)
        mine, theirs = groups.searchsorted(self.groups), groups.searchsorted(other.groups)
        counts = np.zeros(len(groups))
        shift = np.zeros((len(groups), len(self.present)), np.result_type(self.shift, other.shift))
        remainder = np.zeros_like(shift)
        shift[theirs] = other.shift
        counts[mine], shift[mine], remainder[mine] = self.counts, self.shift, self.remainder

        before = counts[theirs]
        counts[theirs] += other.counts
        share = (other.counts / counts[theirs])[:, None]
        gaps = (other.shift - shift[theirs]) + (other.remainder - remainder[theirs])
        remainder[theirs] += share * gaps
        gaps = (np.sqrt(before[:, None] * share) * gaps)[before > 0]
        with np.errstate(over="ignore"):
            squares = self.squares + other.squares + squared(gaps).sum(axis=0)
        if not (squares < 1e300).all():
            raise BadValue("range", None, int(squares.argmax()))
        found = self.present, self.n_used + other.n_used, n_dropped, self.witness
        return Moments(groups, counts, shift, remainder, squares, *found), gaps

    def take(self, columns: Index) -> Moments:
        return replace(
            self,
            shift=self.shift[:, columns],
            remainder=self.remainder[:, columns],
            squares=self.squares[columns],
            present=self.present[columns],
        )

    @property
    def weight(self) -> float:
        return float(self.counts.sum())

    @property
    def error(self) -> float:
        """The relative error that long sums in double precision can leave in a variance.

        Equal terms all round the same way, so it grows with the length of a block.
        """
        return EPS * (128 + min(max(self.n_used, len(self.present)), LONGEST_BLOCK) / 2)

    @property
    def mean(self) -> Array:
        return np.asarray(self.shift + self.remainder)

    @property
    def mean_rows(self) -> Array:
        """The rows whose scatter turns the centred scatter into the uncentred one."""
        return np.asarray(np.sqrt(self.counts)[:, None] * self.mean)


def _measure_dense(block: Block, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The shift is the mean of a few rows, found so that it is exact for a constant feature."""
    few = block.dense(rows[:: max(len(rows) // 4, 16)]).astype(double(block.values.dtype))
    shift = few[0] + (few - few[0]).mean(axis=0)
    sums, squares = np.zeros_like(shift), np.zeros(len(shift))
    for some, columns in patches(len(rows), len(shift)):
        tile = block.dense(rows[some], columns).astype(shift.dtype, order="C")
        tile -= shift[columns]
        sums[columns] += weights[some] @ tile
        tile = squared(tile) if tile.dtype.kind == "c" else np.square(tile, out=tile)
        squares[columns] += weights[some] @ tile
    remainder = sums / weights.sum()
    centred = squares - squared(remainder) * weights.sum()
    if (lost := centred < squares / 16).any():
        # Those rows were far from the mean, and digits cancelled. Go again from the mean found.
        shift[lost] += remainder[lost]
        suspects = np.flatnonzero(lost)
        for some in runs(len(suspects), 2 * CACHED // len(rows)):
            own = suspects[some]
            tile = block.values[np.ix_(rows, own)] - shift[own]
            remainder[own] = weights @ tile / weights.sum()
            centred[own] = weights @ squared(tile - remainder[own])
    return shift, remainder, centred


def _measure_sparse(block: Block, rows: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Plain sums over the non-zeros. A column in which they cancel is mostly full: go dense."""
    values: Any = block.values if len(rows) == block.values.shape[0] else block.values[rows]
    data = values.data.astype(double(values.dtype))
    shift = transposed(with_data(values, data)) @ weights / weights.sum()
    data = squared(data) if data.dtype.kind == "c" else np.square(data, out=data)
    raw = transposed(with_data(values, data)) @ weights
    remainder, squares = np.zeros_like(shift), raw - squared(shift) * weights.sum()
    if (full := squares < raw / 2).any():
        part = Block.of(values[:, full].toarray())
        shift[full], remainder[full], squares[full] = _measure_dense(
            part, np.arange(len(rows)), weights
        )
    return shift, remainder, squares


@dataclass(frozen=True)
class Strips:
    """The moments of blocks that lie side by side, each with every sample."""

    pieces: tuple[tuple[Index, Moments], ...]
    used: Array
    witness: int
    """A column that has values in the used rows."""

    @classmethod
    def of_block(cls, block: Block) -> Strips:
        cover = coverage(block)
        pieces = ((block.columns, Moments.of_block(block, cover)),)
        return cls(pieces, cover.used, place(block.columns, int(cover.present.argmax())))

    def merge(self, other: Strips) -> Strips:
        if not (len(self.used) and len(other.used)):
            return self if len(self.used) else other
        if not np.array_equal(self.used, other.used):
            row = int(np.setxor1d(self.used, other.used)[0])
            raise BadValue("gap", row, (other if row in self.used else self).witness)
        return replace(self, pieces=self.pieces + other.pieces)

    def moments(self, width: int) -> Moments:
        first = self.pieces[0][1]
        shift = np.zeros((len(first.groups), width), first.shift.dtype)
        remainder, squares, present = np.zeros_like(shift), np.zeros(width), np.zeros(width, bool)
        for columns, piece in self.pieces:
            shift[:, columns], remainder[:, columns] = piece.shift, piece.remainder
            squares[columns], present[columns] = piece.squares, piece.present
        return replace(first, shift=shift, remainder=remainder, squares=squares, present=present)
