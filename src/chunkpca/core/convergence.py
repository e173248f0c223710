"""Whether the Ritz pairs of a Lanczos run are good enough, and if not, what would help."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from chunkpca.core.block import Array, squared
from chunkpca.core.kernels.noise import SINGLE_EPS
from chunkpca.core.lanczos import Lanczos, Ritz, resolution
from chunkpca.core.spectrum import CORRELATION_ERROR, NULL, Goal, angles

SPARE = 10
"""Pairs that are followed beyond those wanted, to see the gap below them."""

_SINGLE_REACH = 1e-6
"""Values below this share of the first are out of the reach of single precision."""
_MARGIN = 2
"""On the rounding that probes measure, which is a sum in which terms may partly cancel."""
_SHORT_SUM = 400
"""Terms up to which a sum's rounding is within `resolution`."""
_HEADROOM = 0.8
"""More steps are worth taking if rounding alone uses no more than this share of the error."""


class Next(Enum):
    """What the search should do now."""

    STEP = auto()
    PROBE = auto()
    """The pairs have converged, but their rounding has not been measured."""
    POLISH = auto()
    """The vectors are good, but the values need one pass in double precision."""
    RESTART = auto()
    """Rounding, not convergence, keeps some pair from the goal."""
    STOP = auto()


@dataclass(frozen=True)
class Verdict:
    """How good the wanted Ritz pairs are."""

    next: Next
    error: Array
    """The absolute error of each value."""
    angle: Array
    """The error of each vector."""

    @property
    def count(self) -> int:
        return len(self.error)


@dataclass(frozen=True)
class Probes:
    """Two random sums of the leading Ritz vectors, each over the root of its value.

    Their products, taken once more in double precision, show all the rounding that went into
    the pairs: from every value of the data, and from every step.
    """

    vectors: Array
    expected: Array
    """Their products according to the steps so far."""
    values: Array
    """The wanted Ritz values when the probes were made."""

    @classmethod
    def of(cls, space: Lanczos, ritz: Ritz, count: int, random: np.random.Generator) -> Probes:
        roots = _followed_roots(ritz, count)
        # Neighbours, whose errors are the most alike, go to different probes.
        order = np.arange(len(roots))
        mixing = (order % 2 == np.arange(2)[:, None]) * random.choice([-1, 1], len(roots)) / roots
        coordinates, values = ritz.coordinates[: len(roots)], ritz.values[: len(roots)]
        both = space.vectors(np.vstack([mixing, mixing * values]) @ coordinates)
        expected = both[2:] + space.residuals(mixing @ coordinates)
        return cls(both[:2], expected, ritz.values[:count])

    def miss(self, exact: Array) -> Miss:
        return Miss(exact - self.expected, self.values)


@dataclass(frozen=True)
class Miss:
    """The exact products of `Probes`, less the expected ones."""

    errors: Array
    values: Array

    def covers(self, values: Array) -> bool:
        """Whether the pairs that now have these `values` are still those that were probed."""
        known = self.values[: len(values)]
        return len(known) == len(values) and bool((abs(values - known) <= 0.02 * values).all())

    def spoils_loadings(self, sizes: Array) -> bool:
        """Whether some feature's share of the rounding is large beside its sum of squares."""
        return bool((squared(self.errors) > CORRELATION_ERROR**2 * sizes)[:, sizes > 0].any())


def _followed_roots(ritz: Ritz, count: int) -> Array:
    """The roots of the wanted and spare values, with none below the last one wanted."""
    return np.asarray(np.sqrt(np.maximum(ritz.values[: count + SPARE], ritz.values[count - 1])))


def _gaps(space: Lanczos, ritz: Ritz, count: int, band: int) -> Array:
    """How far each wanted value lies above any eigenvalue that the basis has missed.

    Such an eigenvalue is unlikely to lie above the last pair followed, with two exceptions.
    """
    values, residuals = ritz.values, ritz.residuals
    edge = min(count + SPARE, len(values) - 1)
    # Random vectors that nearly fill the space have small residuals by that alone.
    if edge < count or space.dimension < space.done + band:
        return np.zeros(count)
    gaps = values[:count] - values[edge] - residuals[edge]
    # A block finds no more members of a cluster than it has vectors, and then only its residuals
    # hint at the others. The cluster ends among the values followed, or the gaps show it anyway.
    for first in range(min(count, edge - band + 2)):
        run = slice(first, first + band)
        if np.ptp(values[run]) <= 4 * np.linalg.norm(residuals[run]):
            gaps[run] = 0
    return np.asarray(gaps)


class Check:
    """The first `count` Ritz pairs beside the goal."""

    def __init__(
        self, space: Lanczos, ritz: Ritz, count: int, band: int, goal: Goal, in_single: bool
    ) -> None:
        """`band` is the width of the block that the basis grew from. `goal` is in the units of
        the products."""
        self._space, self._ritz, self._tol = space, ritz, goal.tol
        self.values, self._residuals = ritz.values[:count], ritz.residuals[:count]
        self._gaps = _gaps(space, ritz, count, band)
        unresolved = _SINGLE_REACH * self.values if in_single else 0
        error = self._value_error(self._residuals) + unresolved
        self._allowed_residuals = goal.allowed_residuals(self.values, error)

    def in_double(self, n_terms: int) -> Verdict:
        """`n_terms` is the length of the sums in a product."""
        noise, first = self._ritz.noise[: len(self.values)], self._ritz.values[0]
        # What a float64 SVD could resolve. Below `NULL`, it is enough to know that.
        resolved = resolution(first, np.sqrt(np.maximum(self.values, NULL**2 * first)))
        allowed = self._tol / 2 * self.values
        converged = self._has_converged(np.maximum(allowed, np.maximum(resolved, noise / 3)))
        # Equal terms of a long sum round the same way, and few coordinates cannot average that out.
        growth = max(n_terms / (_SHORT_SUM * np.sqrt(self._space.dimension)), 1)
        noise, floor = growth * noise, 3 * growth * resolved
        action = Next.RESTART if (noise > np.maximum(allowed, floor)).any() else Next.STOP
        return self._verdict(
            action if converged else Next.STEP, self._value_error(self._residuals), noise
        )

    def in_single(self, miss: Miss | None, n_roundings: int) -> Verdict:
        """`n_roundings` counts how often each prepared value was rounded."""
        values, residuals = self.values, self._residuals
        unmeasured = self._value_error(residuals), np.zeros(len(values))
        if values[-1] + residuals[-1] <= _SINGLE_REACH * values[0]:
            return self._verdict(Next.RESTART, *unmeasured)
        if not self._has_converged(self._tol / 2 * values):
            return self._verdict(Next.STEP, *unmeasured)
        if miss is None:
            return self._verdict(Next.PROBE, *unmeasured)

        among, beyond = self._rounding(miss)
        with_first = np.sqrt(values[0]) * np.sqrt(values)
        stray = beyond * np.sqrt(values) + n_roundings * SINGLE_EPS * with_first
        of_values = n_roundings * SINGLE_EPS * values

        def within(share: float, residuals: Array, among: float) -> bool:
            error = self._value_error(residuals + stray) + of_values + among * values
            residuals = residuals + stray + among * with_first
            return bool(
                (error <= share * self._tol * values).all()
                and (residuals <= share * 2 / 3 * self._allowed_residuals).all()
            )

        error, none = self._value_error(residuals + stray), np.zeros(len(values))
        # Polishing removes the rounding among the followed vectors, and leaves the rest.
        for action, left in (Next.STOP, among), (Next.POLISH, 0.0):
            if within(1, residuals, left):
                return self._verdict(action, error, left * values)
            if within(_HEADROOM, none, left):
                return self._verdict(Next.STEP, error, left * values)
        return self._verdict(Next.RESTART, error, among * values)

    def _rounding(self, miss: Miss) -> tuple[float, float]:
        """The relative rounding error among the followed pairs, and the length of what points
        away from them all, for a pair of value 1."""
        roots = _followed_roots(self._ritz, len(self.values))
        along = self._space.along(miss.errors, self._ritz.coordinates[: len(roots)])
        beyond = squared(miss.errors).sum(axis=1) - squared(along).sum(axis=1)
        return _MARGIN * float((abs(along) / roots).max()), _MARGIN * abs(beyond).max() ** 0.5

    def _has_converged(self, allowed: Array) -> bool:
        """The residuals keep to a third of what is promised, which leaves room for rounding."""
        small = self._residuals <= self._allowed_residuals / 3
        return bool(small.all() and (self._value_error(self._residuals) <= allowed).all())

    def _angles(self, residuals: Array) -> Array:
        """How far vectors with these residuals may be from the span of the followed ones."""
        return np.asarray(residuals / np.maximum(np.maximum(self._gaps, residuals), 1e-300))

    def _value_error(self, residuals: Array) -> Array:
        """Twice min(r, r² / gap)."""
        return np.asarray(2 * residuals * self._angles(residuals))

    def _verdict(self, action: Next, error: Array, noise: Array) -> Verdict:
        turned = angles(noise, self._ritz.values[: len(noise) + 1])
        return Verdict(action, error + noise, np.maximum(self._angles(self._residuals), turned))

    @property
    def is_near(self) -> bool:
        """Whether the vectors will change so little that their rounding can be measured now."""
        in_reach = self.values[-1] >= _SINGLE_REACH * self.values[0]
        return bool(in_reach and self._angles(self._residuals).max() <= 0.1)
