"""Block Krylov, for data that are large both ways.

Each pass multiplies `Setting.width` vectors by the scatter matrix, or by the Gram matrix if the
panels are strips of features, without forming either. `Setting.capacity` vectors are kept at
most. `Setting.single` starts in single precision, which lasts while its measured error allows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from chunkpca.core.block import EPS, Array, Block, double
from chunkpca.core.kernels.products import image
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.lanczos import Lanczos, Ritz
from chunkpca.core.model import tie_windows
from chunkpca.core.spectrum import NULL, Goal, Spectrum, angles
from chunkpca.core.summaries.moments import Moments
from chunkpca.passes import Passes
from chunkpca.planning.costs import SPARE, krylov_steps
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import FellShort, Problem, Solution, check_room, lift, lines, survey

DIRECT = ("covariance", "tsqr", "gram")
MOST_STEPS = 20_000
MOST_FRESH_STARTS = 5
"""Each resolves some eight more orders of singular values, so three are enough."""
_EIGH_SECONDS = 1e-10


@dataclass(frozen=True)
class Verdict:
    """How good the first `count` Ritz pairs are."""

    count: int
    error: Array
    angle: Array
    settled: bool
    """More steps would gain nothing that matters."""
    noisy: bool
    """Rounding, not convergence, keeps some pair from the goal."""


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    moments = survey(passes)
    goal = problem.goal(moments)
    if goal.rank == 0:
        return Solution.without_variance(moments, goal, None)
    search = _Search(passes, plan, problem, moments, goal)
    spectrum, prepare = search.run(), search.prepare
    del search
    if plan.tiling.across:
        rows = lift(passes, spectrum.vectors.conj(), prepare, keep=True)
        rows = orthonormal(rows if goal.live.all() else rows[:, goal.live])[0]
        spectrum = replace(spectrum, vectors=rows).spread_over(goal.live)
    return Solution(moments, goal, spectrum)


class _Search:
    """Steps until the wanted pairs pass their check, and starts afresh when more cannot help."""

    def __init__(
        self, passes: Passes, plan: Plan, problem: Problem, moments: Moments, goal: Goal
    ) -> None:
        self.passes, self.plan, self.problem = passes, plan, problem
        self.moments, self.goal = moments, goal
        self.across, self.single = plan.tiling.across, plan.setting.single
        self.prepare = problem.preparation(moments, self.single)
        weights = np.ones(plan.shape[0])
        if not self.across:
            given = problem.recipe.weights
            weights = np.where(goal.live, 1.0 if given is None else given, 0)
        seed = problem.options.random_state
        self.space = Lanczos(plan.setting.capacity, weights, double(problem.raw), seed)
        self.band = self.width = plan.setting.width
        """How many vectors wait, and how many of them a pass takes."""
        self.space.begin(None if self.across else problem.start, self.band)
        self.steps = self.fresh_starts = self.sign_steps = 0

    def run(self) -> Spectrum:
        space, setting = self.space, self.plan.setting
        usual = krylov_steps(setting)
        patience = np.clip(self.problem.patience / self.plan.seconds * usual, 3 * usual, MOST_STEPS)
        followed, spent = setting.components + SPARE, 0.0
        while self.steps < patience:
            self._step()
            full = not space.has_room(self.width)
            # Looking costs an eigendecomposition, which must not outweigh the steps between looks.
            spent += self.plan.seconds / usual
            early = space.done <= (self.goal.fixed or 0) or spent < space.done**3 * _EIGH_SECONDS
            if early and not (full or space.exhausted):
                continue
            keep, spent = max(followed, (setting.capacity - self.band) // 2), 0.0
            ritz = space.ritz(keep if full else followed + 1, self.single)
            verdict = self._judge(ritz)
            if verdict and verdict.settled:
                if self._starts_afresh(ritz, verdict):
                    continue
                if spectrum := self._answer(ritz, verdict):
                    return spectrum
            if full:
                space.shrink(
                    ritz, min(keep, setting.capacity - self.band - self.width), self.single
                )
        raise FellShort(f"the spectrum is too flat to settle in {self.steps} passes", DIRECT)

    def _step(self) -> None:
        self.steps += 1
        step = partial(
            image_of, self.space.waiting(self.width).astype(self.prepare.dtype), self.across
        )
        images = self.passes.fold(f"Krylov step {self.steps}", step, add, self.prepare)
        del step
        self.space.absorb(images.astype(double(images.dtype), copy=False))

    def _judge(self, ritz: Ritz) -> Verdict | None:
        count, room = (
            self.goal.count(ritz.values * self.prepare.unit**2),
            self.plan.setting.components,
        )
        verdict = _verdict(ritz, min(count, room), self.goal, self.space, self.single)
        if count <= room:
            return verdict
        # Until the leading values have settled, the count that they suggest is too high.
        if verdict and (verdict.settled or (verdict.error < 1e-2 * ritz.values[:room]).all()):
            start = None if self.across else self.space.vectors(ritz.coordinates[:room])
            check_room(count, self.plan, start)
        return None

    def _starts_afresh(self, ritz: Ritz, verdict: Verdict) -> bool:
        space, count = self.space, verdict.count
        if verdict.noisy:
            # Products of the Ritz vectors themselves are rounded in proportion to their own sizes.
            self.fresh_starts += 1
            if self.fresh_starts > MOST_FRESH_STARTS:
                raise FellShort("rounding hides the smallest variances", DIRECT)
            if self.single:
                self.single, self.prepare = False, self.problem.preparation(self.moments)
                self.passes.forget(growth=2)
            self.band = max(self.band, min(count + SPARE, len(ritz.values)))
            space.begin(space.vectors(ritz.coordinates[: self.band]), self.band)
            return True
        narrow = self.band < count and not space.exhausted
        if narrow and _repeats(ritz.values[:count], self.band, self.goal.tol):
            # A block finds no more copies of an eigenvalue than it has vectors.
            self.band = count + SPARE
            space.begin(None, self.band)
            return True
        return False

    def _answer(self, ritz: Ritz, verdict: Verdict) -> Spectrum | None:
        """None if another step is worth taking, so that signs agree with the direct solvers'."""
        vectors = self.space.vectors(ritz.coordinates[: verdict.count])
        if self.sign_steps < 2 and not (self.across or self.space.exhausted):
            self.sign_steps += 1
            if _sign_is_unsure(vectors, verdict.angle):
                return None
        unit = self.prepare.unit**2
        squares = ritz.values[: verdict.count] * unit
        return Spectrum(squares, vectors, verdict.error * unit, verdict.angle)


def image_of(vectors: Array, across: bool, block: Block) -> Array:
    return image(vectors, lines(block, across))


def _verdict(ritz: Ritz, count: int, goal: Goal, space: Lanczos, single: bool) -> Verdict | None:
    """None while too few pairs lie beyond the wanted ones to show the gap below them."""
    if not space.exhausted and space.done <= count:
        return None
    values, residuals, noise = (a[:count] for a in (ritz.values, ritz.residuals, ritz.noise))
    # No eigenvalue that the basis has missed is likely to lie above the first pair not followed.
    edge = min(count + SPARE, len(ritz.values) - 1)
    gap = values - ritz.values[edge] - ritz.residuals[edge] if edge >= count else 0
    angle = residuals / np.maximum(np.maximum(gap, residuals), 1e-300)
    unsettled = 2 * residuals * angle
    if single:
        noise = noise + np.finfo(np.float32).eps * values
        stray = noise * np.sqrt(space.dimension) / 3
        limit = np.zeros(count)
    else:
        stray = np.zeros(count)
        # What a float64 SVD could resolve. Below `NULL`, it is enough to know that.
        root = np.sqrt(values[0])
        limit = 24 * EPS * root * np.maximum(np.sqrt(values), NULL * root)
    allowed = np.maximum(goal.tol / 2 * values, limit)
    loose = np.sqrt(goal.tol) / 3 * values + 1e-13 * values[0]
    settled = (unsettled <= np.maximum(allowed, noise)) & (residuals <= np.maximum(loose, stray))
    noisy = (noise > allowed) | (stray > 2 * loose)
    angle = np.maximum(angle, angles(noise, ritz.values[: count + 1]))
    return Verdict(count, unsettled + noise, angle, bool(settled.all()), bool(noisy.any()))


def _repeats(values: Array, copies: int, tol: float) -> bool:
    """Whether `copies` values in a row are about equal, with a smaller one wanted after them."""
    first, last = values[:-copies], values[copies - 1 : -1]
    return bool(
        (
            (first - last < 1e-3 * first)
            & (last > values[-1] * (1 + tol))
            & (last > NULL**2 * values[0])
        ).any()
    )


def _sign_is_unsure(vectors: Array, angle: Array) -> bool:
    """Whether loadings of opposite sign tie for largest only for want of convergence."""
    for vector, own in zip(vectors, angle, strict=True):
        sizes = abs(vector)
        tied = vector[sizes >= tie_windows(sizes, 2 * own)]
        if own > 1e-6 and (abs(tied - tied[0]) > 0.01 * abs(tied[0])).any():
            return True
    return False
