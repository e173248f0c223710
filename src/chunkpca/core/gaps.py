"""Filling scattered gaps: with each feature's mean, or from a low-rank model."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chunkpca.core.block import (
    CACHED,
    EPS,
    Array,
    Block,
    Index,
    by_group,
    double,
    group_rows,
    runs,
    squared,
)
from chunkpca.core.kernels.eigen import svd
from chunkpca.core.model import Model


@dataclass(frozen=True)
class Tally:
    """Each group's sums over the values that are there."""

    groups: Array
    counts: Array
    shift: Array
    """A value that each group and feature has, or NaN if it has none."""
    sums: Array
    """About `shift`, so that they keep their digits under an offset and a constant is exact."""
    n_values: int

    @classmethod
    def of_block(cls, block: Block) -> Tally:
        height, width = block.values.shape
        weights = np.ones(height) if block.weights is None else block.weights
        groups, members = by_group(block, np.flatnonzero(weights))
        counts, n_values = np.zeros((len(groups), width)), 0
        sums = np.zeros(counts.shape, double(block.values.dtype))
        shift = np.full_like(sums, np.nan)
        for g, rows in enumerate(members):
            for some in runs(len(rows), 4 * CACHED // width):
                tile = block.dense(rows[some]).astype(sums.dtype)
                refuse_infinity(block, tile, rows[some])
                there = ~np.isnan(tile)
                new = np.flatnonzero(np.isnan(shift[g]))
                shift[g, new] = tile[there[:, new].argmax(axis=0), new]
                tile -= shift[g]
                counts[g] += weights[rows[some]] @ there
                sums[g] += weights[rows[some]] @ np.where(there, tile, 0)
                n_values += int(np.count_nonzero(there))
        return cls(groups, counts, shift, sums, n_values)

    def merge(self, other: Tally) -> Tally:
        if not (len(self.groups) and len(other.groups)):
            return self if len(self.groups) else other
        groups = np.union1d(self.groups, other.groups)
        counts = np.zeros((len(groups), self.counts.shape[1]))
        sums = np.zeros(counts.shape, self.sums.dtype)
        shift = np.full_like(sums, np.nan)
        for part in self, other:
            own = groups.searchsorted(part.groups)
            shift[own] = np.where(counts[own] > 0, shift[own], part.shift)
            counts[own] += part.counts
            sums[own] += part._sums_about(shift[own])
        return Tally(groups, counts, shift, sums, self.n_values + other.n_values)

    def _sums_about(self, shift: Array) -> Array:
        return np.where(self.counts > 0, self.sums + self.counts * (self.shift - shift), 0)

    @property
    def mean(self) -> Array:
        """The feature's overall mean where a group never has it; NaN where none does."""
        common = np.fmax.reduce(self.shift, axis=0, initial=np.nan)
        with np.errstate(invalid="ignore"):
            overall = common + self._sums_about(common).sum(axis=0) / self.counts.sum(axis=0)
            return np.where(self.counts > 0, self.shift + self.sums / self.counts, overall)


def refuse_infinity(block: Block, tile: Array, rows: Array) -> None:
    if (infinite := np.isinf(tile)).any():
        row, column = np.unravel_index(infinite.argmax(), tile.shape)
        raise block.bad("infinity", int(rows[row]), int(column))


def with_filling_error(model: Model) -> Model:
    """Add the error of filled values, which are rounded to the last digit of their offset."""
    rounding = EPS * abs(model.mean).max(axis=0) * model.factor
    moved = 2 * np.sqrt(squared(model.components) @ rounding**2)
    spread = np.sqrt(model.variances)
    return replace(
        model, error=model.error + np.divide(moved, spread, out=0 * moved, where=spread > 0)
    )


@dataclass(frozen=True)
class Factors:
    """A model as signal plus noise, as in probabilistic PCA (Tipping and Bishop, 1999)."""

    loadings: Array
    """The signal's covariance is loadingsᴴ loadings, so the rows may be turned freely."""
    offset: Array
    noise: float
    """The variance in each direction that is not signal."""

    @classmethod
    def of(cls, model: Model, n_filled: int) -> Factors:
        components, variances = model.components, model.variances
        if model.score_covariance is not None:
            root = np.linalg.cholesky(model.score_covariance).conj().T
            _, spread, components = svd(root @ components)
            variances = spread**2
        noise = _noise(model, n_filled, variances)
        signal = np.sqrt(np.maximum(variances - noise, 0))
        return cls(components * signal[:, None], model.offset, noise)


def _noise(model: Model, n_filled: int, variances: Array) -> float:
    """What the model leaves, for each degree of freedom that it was not fitted to.

    Filled values leave nothing. Counted as data, they would let spare components fit the gaps.
    """
    width, count = int(np.count_nonzero(model.spread * model.factor)), len(variances)
    seen = 1 - n_filled / (model.n_samples * int(model.present.sum()))
    # A mode that is held back takes less than a whole degree of freedom from each sample.
    free = max(seen * width - count, seen * max(width - count, 1) / 2)
    return float(max(model.total_variance - variances.sum(), 0) / free)


@dataclass(frozen=True)
class LowRank:
    """Guesses a sample's missing values from those that it has."""

    components: Array
    ridge: Array
    """Noise over signal for each mode. It holds a sample with few values near the mean."""
    offset: Array
    factor: Array
    inverse_factor: Array

    @classmethod
    def of(cls, factors: Factors, model: Model) -> LowRank:
        _, signal, components = svd(factors.loadings)
        useful = signal > 1e-8 * signal[0]
        ridge = factors.noise / signal[useful] ** 2
        return cls(components[useful], ridge, factors.offset, model.factor, model.inverse_factor)

    def guess(self, rows: Array, gaps: Array, codes: Array | int) -> Array:
        """Whole rows as the model sees them, in the data's units, from their other values."""
        # Scaled to a diagonal near 1, so that a weak mode's large ridge does not slow the solve.
        basis = self.components / np.sqrt(1 + self.ridge)[:, None]
        dual, ridge = basis.conj().T, self.ridge / (1 + self.ridge)
        offset = self.offset[codes]
        target = np.where(gaps, 0, (rows - offset) * self.factor) @ dual
        # Conjugate gradients on every row's own normal equations at once.
        scores, residual, direction = np.zeros_like(target), target.copy(), target.copy()
        size = squared(residual).sum(axis=1, keepdims=True)
        enough = 1e-20 * size
        for _ in range(2 * len(basis)):
            if (size <= enough).all():
                break
            image = np.where(gaps, 0, direction @ basis) @ dual + direction * ridge
            curve = (direction.conj() * image).real.sum(axis=1, keepdims=True)
            active = (size > enough) & (curve > 0)
            step = np.divide(size, curve, out=np.zeros_like(size), where=active)
            scores += step * direction
            residual -= step * image
            size, before = squared(residual).sum(axis=1, keepdims=True), size
            keep = np.divide(size, before, out=np.zeros_like(size), where=active)
            direction = residual + keep * direction
        return np.asarray(offset + (scores @ basis) * self.inverse_factor)

    def equations(self, block: Block, groups: Array) -> tuple[Array, Array]:
        """What a strip of features adds to the two sides of each sample's normal equations."""
        (height, width), count = block.values.shape, len(self.components)
        columns = np.arange(len(self.factor))[block.columns]
        codes, dtype = group_rows(groups, block.groups), double(block.values.dtype)
        left, right = np.zeros((height, count**2), dtype), np.zeros((height, count), dtype)
        for some in runs(width, max(4 * CACHED // max(height, count**2), 16)):
            own = columns[some]
            tile = (block.values[:, some] - self.offset[:, own][codes]) * self.factor[own]
            there, basis = np.isfinite(tile), self.components[:, own]
            left += there @ (basis[:, None] * basis.conj()).reshape(count**2, len(own)).T
            right += np.where(there, tile, 0) @ basis.conj().T
        return left.reshape(height, count, count), right

    def scores(self, left: Array, right: Array) -> Array:
        """The solutions of the summed `equations`."""
        unit = 1 / np.sqrt(1 + self.ridge)
        left = (left + np.diag(self.ridge)) * unit * unit[:, None]
        inverse = np.linalg.pinv(left, 1e-12, hermitian=True)
        return np.asarray(np.einsum("na,nab->nb", right * unit, inverse) * unit)

    def rebuilt(self, scores: Array, columns: Index, codes: Array | int) -> Array:
        signal = (scores @ self.components[:, columns]) * self.inverse_factor[columns]
        return np.asarray(self.offset[:, columns][codes] + signal)


@dataclass(frozen=True)
class Filling:
    """Fills the gaps of blocks. Wholly missing samples and features stay missing."""

    groups: Array
    mean: Array
    """NaN for a feature that is always missing."""
    used: Array | None = None
    """Which samples have any value, for blocks that cannot tell because they lack features."""
    low_rank: LowRank | None = None
    scores: Array | None = None
    """Each sample's scores under `low_rank`, for the same blocks."""

    @classmethod
    def of(cls, model: Model, factors: Factors | None = None) -> Filling:
        """With the model's means, or from `factors` in its prepared units."""
        mean = np.where(model.present, model.mean, np.nan)
        low_rank = None if factors is None else LowRank.of(factors, model)
        return cls(model.groups, mean, None, low_rank)

    def __call__(self, block: Block) -> Block:
        """In double precision, since a rounded mean would be off by the offset's last digit."""
        values = block.values.astype(double(block.values.dtype), order="C")
        mean = self.mean[:, block.columns]
        present = ~np.isnan(mean[0])
        used, scores = (None if v is None else v[block.rows] for v in (self.used, self.scores))
        for rows in runs(len(values), max(4 * CACHED // values.shape[1], 16)):
            tile = values[rows]
            gaps = np.isnan(tile)
            wanted = gaps & present
            if not wanted.any():
                continue
            filled = (present > gaps).any(axis=1) if used is None else used[rows]
            codes = group_rows(self.groups, block.groups, rows)
            fill = mean[codes]
            if self.low_rank is not None and scores is not None:
                fill = self.low_rank.rebuilt(scores[rows], block.columns, codes)
            elif self.low_rank is not None:
                fill = self.low_rank.guess(tile, gaps | ~present, codes)
            np.copyto(tile, fill, where=wanted & filled[:, None])
        return replace(block, values=values, owned=True)
