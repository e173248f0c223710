"""A model applied to one block: from data to scores, and from scores to data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkpca.core.block import (
    CACHED,
    Array,
    BadValue,
    Block,
    Index,
    diagnose,
    double,
    group_rows,
    place,
    runs,
    single,
    squared,
)
from chunkpca.core.gaps import Factors, Filling, refuse_infinity
from chunkpca.core.kernels.sparse import FULL_FROM
from chunkpca.core.model import Model
from chunkpca.core.preparation import Preparation
from chunkpca.errors import MismatchError

_MOST_CANCELLATION = 100
"""A score is found in double precision if its terms are more than this many times its size."""
_LONGEST_SUM = 512
"""A sparse row's terms are added one after another, which single precision bears up to here."""


def score_type(raw: np.dtype[Any], model: Model) -> np.dtype[Any]:
    """Single precision for floats that have no more than that, if it holds the scores."""
    narrow = raw.kind in "fc" and raw.itemsize <= single(raw).itemsize
    sizes = model.singular_values[model.variances > 0]
    narrow = narrow and bool(((sizes > 1e-35) & (sizes < 1e38)).all())
    return (single if narrow else double)(np.result_type(raw, model.components.dtype))


def _needs_double(model: Model, matrix: Array) -> bool:
    """Whether ``centred data @ matrix``, the unwhitened scores, is beyond single precision."""
    spread = model.real_spread
    terms = np.sqrt(model.spread**2 @ squared(matrix))
    out_of_range = (abs(np.log2(abs(model.factor[model.factor != 0]))) > 80).any()
    out_of_range |= model.spread.max() * np.sqrt(model.weight) > 1e37
    out_of_range |= model.whiten and (abs(np.log2(spread[spread > 0])) > 40).any()
    return bool(out_of_range or (terms > _MOST_CANCELLATION * spread)[spread > 0].any())


def check_groups(labels: Array, known: Array) -> None:
    if len(unseen := np.setdiff1d(labels, known)):
        label = str(unseen[0]) if unseen.dtype.kind in "mM" else unseen[0].item()
        raise MismatchError(
            f"The model has no mean for the anomaly group {label!r}; it saw only "
            f"{np.array2string(known, separator=', ', threshold=24)}. Fit it on data that cover it."
        )


@dataclass(frozen=True)
class Share:
    """What some of the features add to the scores of some samples."""

    scores: Array
    n_missing: Array
    first_gap: Array
    """The column of each row's first missing value."""

    def merge(self, other: Share) -> Share:
        first_gap = np.where(self.n_missing > 0, self.first_gap, other.first_gap)
        return Share(self.scores + other.scores, self.n_missing + other.n_missing, first_gap)


@dataclass(frozen=True)
class Residual:
    """What it takes to put each sample's squared residual in one more column after its scores."""

    basis: Array
    """Orthonormal rows that span the components. Tiles are projected on these."""
    to_scores: Array


@dataclass(frozen=True)
class Projection:
    """Scale, weights and whitening are folded into one matrix, so a tile is only centred."""

    centre: Preparation
    matrix: Array
    bias: Array
    """For each group and feature, the part of the mean that `centre` cannot hold."""
    model: Model
    """Without its components."""
    filling: Filling | None
    residual: Residual | None
    dtype: np.dtype[Any]

    @classmethod
    def of(
        cls, model: Model, raw: np.dtype[Any], missing: str, residuals: bool, n_filled: int = 0
    ) -> Projection:
        """`n_filled` is how many values were filled when the model was fitted."""
        dtype = score_type(raw, model)
        factors = Factors.of(model, n_filled) if missing == "iterate" else None
        basis, to_scores = model.basis()
        matrix = basis.conj().T * model.factor[:, None]
        if residuals:
            # A residual is a difference of nearly equal numbers, and its square can be huge.
            work = dtype = double(dtype)
            to_scores = np.eye(len(basis)) if to_scores is None else to_scores
            residual = Residual(basis, to_scores * model.whitening)
        else:
            matrix = matrix if to_scores is None else matrix @ to_scores
            narrow = dtype != double(dtype) and not _needs_double(model, matrix)
            work, residual = dtype if narrow else double(dtype), None
            matrix *= model.whitening
        high = model.offset.astype(work)
        full = squared(model.offset).mean(axis=0) > FULL_FROM * model.spread**2
        return cls(
            Preparation(work, model.groups, high, full=full),
            np.ascontiguousarray(matrix, work),
            (model.offset - high).astype(work),
            replace(model, components=model.components[:0].copy()),
            None if missing == "drop" else Filling.of(model, factors),
            residual,
            dtype,
        )

    @property
    def width(self) -> int:
        return int(self.matrix.shape[1] + (self.residual is not None))

    def share(self, block: Block) -> Share:
        height, width = block.values.shape
        rows, centre = np.arange(height), self.centre.take(block.columns)
        matrix, absent = self.matrix[block.columns], ~self.model.present[block.columns]
        scores = np.empty((height, self.width), matrix.dtype)
        share = Share(scores, np.zeros(height, np.int32), np.zeros(height, np.int32))
        with np.errstate(all="ignore"):
            if block.sparse and self.residual is None:
                long = np.diff(block.values.indptr).max(initial=0) > _LONGEST_SUM
                wide = matrix.astype(double(matrix.dtype), copy=False) if long else matrix
                scores[:] = centre.whole(block) @ wide
            else:
                tall = max(4 * CACHED // width, 256)
                for i, tile in enumerate(centre.tiles(block, rows, tall)):
                    if absent.any():
                        np.copyto(tile, 0, where=absent)
                    self._project(tile, matrix, scores[i * tall : (i + 1) * tall])
            # NaN and infinity spoil every score of their row, so one column shows them.
            spoilt = np.flatnonzero(~np.isfinite(scores[:, 0]))
            for some in runs(len(spoilt), max(4 * CACHED // width, 16)):
                self._redo(block, spoilt[some], centre, matrix, share)
            if (bias := self.bias[:, block.columns]).any():
                scores -= (bias @ matrix)[group_rows(centre.groups, block.groups)]
        return share

    def _project(self, tile: Array, matrix: Array, out: Array) -> None:
        if self.residual is None:
            np.dot(tile, matrix, out=out)
            return
        coordinates = tile @ matrix
        tile *= self.model.factor
        tile -= coordinates @ self.residual.basis
        out[:, :-1], out[:, -1] = coordinates @ self.residual.to_scores, squared(tile).sum(axis=1)

    def _redo(
        self, block: Block, rows: Array, centre: Preparation, matrix: Array, share: Share
    ) -> None:
        """Count the gaps in rows whose scores were not finite, and score them with gaps filled."""
        present = self.model.present[block.columns]
        if block.sparse:
            diagnose(block, rows, np.ones(len(present), bool))
        values = np.where(present, block.dense(rows), 0)
        refuse_infinity(block, values, rows)
        gaps = np.isnan(values)
        share.n_missing[rows] = gaps.sum(axis=1)
        columns = np.arange(len(self.matrix))[block.columns]
        share.first_gap[rows] = columns[gaps.argmax(axis=1)]
        groups = None if block.groups is None else block.groups[rows]
        part = Block(values, slice(0, len(rows)), block.columns, groups=groups)
        if self.filling is not None:
            part = replace(self.filling, used=np.ones(len(rows), bool))(part)
        tile = np.asarray(replace(centre, holes=True).whole(part))
        tile[:, ~present] = 0
        scores = np.empty((len(rows), self.width), matrix.dtype)
        self._project(tile, matrix, scores)
        share.scores[rows] = scores

    def finish(self, share: Share, rows: Index, groups: Array | None) -> Array:
        """The scores, once every feature has had its say. A wholly missing sample's are NaN."""
        scores = share.scores.astype(self.dtype, copy=False)
        empty = share.n_missing == np.count_nonzero(self.model.present)
        if share.n_missing.any():
            if self.filling is None and (gappy := (share.n_missing > 0) & ~empty).any():
                row = int(gappy.argmax())
                raise BadValue("gap", place(rows, row), int(share.first_gap[row]))
            scores = np.where(empty[:, None], np.nan, scores)
        if groups is not None:
            check_groups(groups[~empty], self.model.groups)
        return scores


@dataclass(frozen=True)
class Reconstruction:
    """From the scores of some modes to the data's own units. Absent features come back as NaN."""

    matrix: Array
    offset: Array
    groups: Array

    @classmethod
    def of(cls, model: Model, modes: Array, scores: np.dtype[Any]) -> Reconstruction:
        dtype = score_type(scores, model)
        matrix = model.components[modes] * model.inverse_factor
        if model.whiten:
            matrix *= model.real_spread[modes, None]
        offset = np.where(model.present, model.offset, np.nan)
        return cls(matrix.astype(dtype, copy=False), offset.astype(dtype), model.groups)

    def take(self, columns: slice) -> Reconstruction:
        matrix = np.ascontiguousarray(self.matrix[:, columns])
        return replace(self, matrix=matrix, offset=self.offset[:, columns])

    def __call__(self, scores: Array, groups: Array | None) -> Array:
        matrix, offset = self.matrix, self.offset
        if groups is not None:
            check_groups(groups[np.isfinite(scores[:, 0])], self.groups)
        scores = scores.astype(matrix.dtype, copy=False)
        out = np.empty((len(scores), matrix.shape[1]), matrix.dtype)
        for rows in runs(len(out), max(4 * CACHED // out.shape[1], 64)):
            np.dot(scores[rows], matrix, out=out[rows])
            out[rows] += offset[group_rows(self.groups, groups, rows)]
        return out
