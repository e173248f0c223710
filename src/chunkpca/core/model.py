"""The fitted model: signs, truncation, ratios, whitening, and what follows from the loadings."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from chunkpca.core.block import Array, Index
from chunkpca.core.kernels.noise import SINGLE_EPS
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import NULL, Goal, Spectrum
from chunkpca.core.summaries.moments import Moments

PatternKind = Literal["correlation", "covariance", "regression"]


@dataclass(frozen=True)
class Model:
    """Prepared data are about ``scores @ components``. Absent features hold zeros."""

    components: Array
    variances: Array
    error: Array
    """The relative error of each variance."""
    total_variance: float
    groups: Array
    mean: Array
    """One row for each anomaly group, or one in all."""
    spread: Array
    """Each feature's root mean square about `offset`, in the data's units."""
    scale: Array
    factor: Array
    """The weight of each feature over its scale."""
    present: Array
    center: bool
    whiten: bool
    n_samples: int
    n_dropped: int
    weight: float
    input_eps: Array
    """The precision of each feature's own type."""
    score_covariance: Array | None = None
    """Only of a rotated model, whose components need not be orthogonal."""

    @classmethod
    def of(
        cls,
        spectrum: Spectrum,
        goal: Goal,
        moments: Moments,
        recipe: Recipe,
        whiten: bool,
        input_eps: Array,
    ) -> Model:
        squares = spectrum.squares
        rank = int((squares > NULL**2 * squares.max(initial=0)).sum())
        if isinstance(goal.n_components, float):
            count = max(rank, 1)
        else:
            count = goal.n_components or goal.most
        variances, error = np.zeros(count), np.zeros(count)
        variances[:rank] = squares[:rank] / (moments.weight - 1)
        error[:rank] = spectrum.error[:rank] / squares[:rank] + moments.error
        vectors = signed(spectrum.vectors[:rank], spectrum.angle[:rank])
        about_offset = Recipe(recipe.center).squares(moments)
        return cls(
            components=_completed(vectors, count, goal.live, moments.present),
            variances=variances,
            error=error,
            total_variance=goal.total / (moments.weight - 1),
            groups=moments.groups,
            mean=moments.mean,
            spread=np.sqrt(about_offset / (moments.weight - 1)),
            scale=recipe.divisor(moments),
            factor=recipe.factor(moments),
            present=moments.present,
            center=recipe.center,
            whiten=whiten,
            n_samples=moments.n_used,
            n_dropped=moments.n_dropped,
            weight=moments.weight,
            input_eps=input_eps,
        )

    def take(self, columns: Index) -> Model:
        names = "components", "mean", "spread", "scale", "factor", "present", "input_eps"
        return replace(self, **{name: getattr(self, name)[..., columns] for name in names})

    @property
    def offset(self) -> Array:
        """What is subtracted from the data."""
        return self.mean if self.center else np.zeros_like(self.mean)

    @property
    def inverse_factor(self) -> Array:
        """Zero for a feature of no weight, about which the components say nothing."""
        return _reciprocal(self.factor)

    @property
    def ratios(self) -> Array:
        return self.variances / (self.total_variance or 1)

    @property
    def singular_values(self) -> Array:
        return np.sqrt(self.variances * (self.weight - 1))

    def basis(self) -> tuple[Array, Array | None]:
        """Orthonormal rows that span the components, and for a rotated model the matrix that
        takes coordinates along them to its scores.

        Rotated components can be parallel to nine digits, so their overlaps cannot be inverted.
        """
        if self.score_covariance is None:
            return self.components, None
        basis, upper = np.linalg.qr(self.components.conj().T)
        return basis.conj().T, np.linalg.inv(upper).conj().T

    @property
    def real_spread(self) -> Array:
        """Each score's standard deviation; zero where it is only the input's own rounding."""
        spread = np.sqrt(self.variances)
        if self.score_covariance is not None:  # Only real modes are rotated.
            return spread
        # A stored value is off by up to half a step of its type. Arithmetic, which is never done
        # in less than single precision, may have added a few steps of the feature's spread.
        largest = abs(self.mean).max(axis=0) + 2 * self.spread
        step = np.ldexp(self.input_eps, np.frexp(largest)[1] - 1) * (largest > 0)
        arithmetic = 1.5 * np.minimum(self.input_eps, SINGLE_EPS) * self.spread
        noise = np.hypot(step / np.sqrt(12), arithmetic) * self.factor
        loadings = abs(self.components)
        # Noise in many features of few samples adds up to larger modes (Marchenko and Pastur).
        reach = np.sqrt(loadings**2 @ noise**2) + 1.25 * loadings @ noise / np.sqrt(self.n_samples)
        return np.where(spread > 2 * reach, spread, 0)

    @property
    def whitening(self) -> Array:
        """What each score is multiplied by."""
        return _reciprocal(self.real_spread) if self.whiten else np.ones(len(self.variances))

    @property
    def standardiser(self) -> Array:
        """The matrix that takes scores, as users get them, to uncorrelated ones of variance 1."""
        inverse = _reciprocal(self.real_spread)
        matrix = np.diag(np.ones(len(inverse)) if self.whiten else inverse)
        if self.score_covariance is None:
            return matrix
        unit = 1 / np.sqrt(self.variances)
        correlation = self.score_covariance * unit * unit[:, None]
        return np.asarray(matrix @ np.linalg.inv(np.linalg.cholesky(correlation)).conj().T)

    def north_errors(self, effective_samples: float | None = None) -> Array:
        """The sampling error of each variance (North, Bell, Cahalan and Moeng, 1982)."""
        return np.asarray(self.variances * np.sqrt(2 / (effective_samples or self.weight)))

    def patterns(self, kind: PatternKind) -> Array:
        """Each unweighted feature against each score. The data need not be read again, because
        their covariance with the scores follows from the eigenvalue equation."""
        spread = np.sqrt(self.variances)[:, None]
        if self.score_covariance is None:
            covariance = self.components * spread
        else:
            covariance = self.score_covariance @ self.components / spread
        with np.errstate(divide="ignore", invalid="ignore"):
            covariance = np.where(self.factor != 0, covariance / self.factor, np.nan)
            if kind == "correlation":
                return np.where((self.spread > 0) & (spread > 0), covariance / self.spread, np.nan)
            return covariance if kind == "covariance" or self.whiten else covariance / spread


def tie_windows(sizes: Array, angle: Array) -> Array:
    """For each row of loadings' sizes, the least that counts as the largest."""
    return np.asarray(sizes.max(axis=-1) * (1 - np.clip(2 * angle, 1e-10, 1e-3)))


def phases(vectors: Array, angle: Array) -> Array:
    """What makes each row's largest loading positive; among those that tie, the first."""
    turns = np.ones(len(vectors), vectors.dtype)
    for i, vector in enumerate(vectors):
        sizes = abs(vector)
        leader = (sizes >= tie_windows(sizes, angle[i])).argmax()
        turns[i] = sizes[leader] / vector[leader]
    return turns


def signed(vectors: Array, angle: Array) -> Array:
    return np.asarray(vectors * phases(vectors, angle)[:, None])


def _completed(vectors: Array, count: int, live: Array, present: Array) -> Array:
    """Add orthonormal rows of no variance: among the live features first, then constant ones."""
    if len(vectors) == count:
        return vectors
    complete = np.zeros((count, len(live)), vectors.dtype)
    complete[: len(vectors)] = vectors
    mixed = min(count, int(live.sum()))
    if mixed > len(vectors):
        extra = np.random.default_rng(0).standard_normal((mixed - len(vectors), len(live))) * live
        for _ in range(2):
            extra = orthonormal(extra - (extra @ vectors.conj().T) @ vectors) * live
        complete[len(vectors) : mixed] = signed(extra, np.zeros(len(extra)))
    complete[np.arange(mixed, count), np.flatnonzero(present & ~live)[: count - mixed]] = 1
    return complete


def _reciprocal(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(values.shape), where=values != 0)
