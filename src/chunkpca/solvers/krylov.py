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

from chunkpca.core.block import EPS, Array, Block, double, single
from chunkpca.core.kernels.eigen import graded_eigh
from chunkpca.core.kernels.products import gram, image
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.lanczos import Lanczos, Ritz
from chunkpca.core.model import tie_windows
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.spectrum import NULL, Goal, Spectrum, angles
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.probe import Probe
from chunkpca.planning.costs import SPARE, krylov_steps
from chunkpca.planning.plan import Plan, starts_early
from chunkpca.solvers.problem import FellShort, Problem, Solution, check_room, lift, lines, survey
from chunkpca.tasks.passes import Passes

DIRECT = ("covariance", "tsqr", "gram")
MOST_STEPS = 20_000
MOST_FRESH_STARTS = 5
"""Each resolves some eight more orders of singular values, so three are enough."""
FEWEST_FLAT_STEPS = 5
"""On a flat spectrum any vector has a small residual, even before a lone peak has grown into
view. Each step multiplies the share of a peak that matters by six or more."""
MOST_BIAS = 10
"""How many times less than its fair share a feature may have of the first product."""
_EIGH_SECONDS = 1e-10
_SINGLE = float(np.finfo(np.float32).eps)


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
    rough: bool
    """The vectors are good, but the values need one more pass."""


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    tiling, start = plan.tiling, problem.start
    at_hand = passes.matrix.in_memory or plan.shape[0] <= (tiling.slab or tiling.held)
    if start is None and starts_early(tiling.across, at_hand):
        moments, start = _survey_and_step(passes, plan, problem)
    else:
        moments = survey(passes)
    goal = problem.goal(moments)
    if goal.rank == 0:
        return Solution.without_variance(moments, goal, None)
    search = _Search(passes, plan, replace(problem, start=start), moments, goal)
    del start
    spectrum, prepare, rough = search.run(), search.prepare, search.rough
    del search
    if rough:
        spectrum = _polished(passes, spectrum, prepare)
    if plan.tiling.across:
        rows = lift(passes, spectrum.vectors.conj(), prepare, keep=True)
        rows = orthonormal(rows if goal.live.all() else rows[:, goal.live])
        spectrum = replace(spectrum, vectors=rows).spread_over(goal.live)
    return Solution(moments, goal, spectrum)


def _survey_and_step(passes: Passes, plan: Plan, problem: Problem) -> tuple[Moments, Array | None]:
    """The moments, and a random block after one product, from the same read.

    That product sees the features at their raw sizes. It is dropped if they mislead.
    """
    recipe, random = problem.recipe, np.random.default_rng(problem.options.random_state)
    dtype = (single if plan.setting.single else double)(problem.raw)
    vectors = random.standard_normal((plan.setting.width, plan.shape[1]), np.float32).astype(dtype)
    step = partial(Probe.of_block, vectors=vectors)
    probe = passes.fold("Means", step, partial(Probe.merge, vectors=vectors))
    with np.errstate(over="ignore", invalid="ignore"):  # The goal refuses what overflows.
        raw, sizes = (np.sqrt(r.squares(probe.moments)) for r in (Recipe(recipe.center), recipe))
        if not (_fair(raw, sizes) <= MOST_BIAS * raw)[sizes > 0].all():
            return probe.moments, None
    images = probe.images
    if not recipe.center:
        images = images + image(vectors, probe.moments.mean_rows)
    images *= recipe.factor(probe.moments)
    return probe.moments, images / (abs(images).max() or 1)


def _fair(shares: Array, sizes: Array) -> Array:
    """Each feature's share of a start, raised until none is slighted for its prepared size.

    No share is left below that of a smaller feature, or out of proportion to that of a larger
    one. A component that the start hardly holds would be missed, and no residual would show it.
    """
    order = np.argsort(sizes)
    shares, sizes, fair = shares[order], sizes[order], np.empty(len(order))
    rates = np.divide(shares, sizes, out=np.zeros(len(order)), where=sizes > 0)
    of_larger = sizes * np.maximum.accumulate(rates[::-1])[::-1]
    fair[order] = np.maximum(np.maximum.accumulate(shares), of_larger)
    return fair


def _polished(passes: Passes, spectrum: Spectrum, prepare: Preparation) -> Spectrum:
    """Rayleigh–Ritz on the data's own products with the vectors, summed in double precision.

    Rounding in the steps that found the vectors then matters only to second order.
    """
    step = partial(_gram_of_scores, spectrum.vectors.astype(prepare.dtype), passes.tiling.across)
    squares, turn = graded_eigh(passes.fold("Variances", step, add, prepare))
    return replace(spectrum, squares=squares * prepare.unit**2, vectors=turn @ spectrum.vectors)


def _gram_of_scores(vectors: Array, across: bool, block: Block) -> Array:
    return gram((lines(block, across) @ vectors.conj().T).astype(double(vectors.dtype)))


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
            given, sizes = problem.recipe.weights, np.sqrt(problem.recipe.squares(moments))
            weights = _fair(np.where(goal.live, 1.0 if given is None else abs(given), 0), sizes)
        seed = problem.options.random_state
        self.space = Lanczos(plan.setting.capacity, weights, double(problem.raw), seed)
        self.band = self.width = plan.setting.width
        """How many vectors wait, and how many of them a pass takes."""
        self.space.begin(None if self.across else problem.start, self.band)
        self.problem = replace(problem, start=None)
        self.steps = self.fresh_starts = self.sign_steps = 0
        self.rough = False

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
        """None if another step may show a peak, or make signs agree with the direct solvers'."""
        if (
            self.steps < FEWEST_FLAT_STEPS
            and verdict.angle.max() > 0.1
            and not self.space.exhausted
        ):
            return None
        vectors = self.space.vectors(ritz.coordinates[: verdict.count])
        if self.sign_steps < 2 and not (self.across or self.space.exhausted):
            self.sign_steps += 1
            if _sign_is_unsure(vectors, verdict.angle):
                return None
        unit, self.rough = self.prepare.unit**2, verdict.rough
        squares = ritz.values[: verdict.count] * unit
        return Spectrum(squares, vectors, verdict.error * unit, verdict.angle)


def image_of(vectors: Array, across: bool, block: Block) -> Array:
    return image(vectors, lines(block, across))


def _verdict(ritz: Ritz, count: int, goal: Goal, space: Lanczos, narrow: bool) -> Verdict | None:
    """None while too few pairs lie beyond the wanted ones to show the gap below them."""
    if not space.exhausted and space.done <= count:
        return None
    values, residuals, noise = (a[:count] for a in (ritz.values, ritz.residuals, ritz.noise))
    # No eigenvalue that the basis has missed is likely to lie above the first pair not followed.
    edge = min(count + SPARE, len(ritz.values) - 1)
    gap = values - ritz.values[edge] - ritz.residuals[edge] if edge >= count else 0

    def drift(residuals: Array) -> Array:
        """How far vectors are from their own, and values by that times twice the residual."""
        return np.asarray(residuals / np.maximum(np.maximum(gap, residuals), 1e-300))

    allowed = goal.tol / 2 * values
    loose = np.sqrt(goal.tol) / 3 * values + 1e-13 * values[0]
    unsettled, rough = 2 * residuals * drift(residuals), False
    error = unsettled + noise
    if narrow:
        # Rounding adds to a residual in every direction, of which `noise` measures one.
        stray, floor = noise * np.sqrt(space.dimension) / 3, _SINGLE * values
        error, whole = error + floor, np.hypot(residuals, stray)
        second = 2 * whole * drift(whole) + floor
        hopeless = (stray > 2 * loose) | (np.minimum(noise, 2 * stray * drift(stray)) > allowed)
        settled = (unsettled <= np.maximum(allowed, noise * hopeless)) & (
            residuals <= np.maximum(loose, stray)
        )
        if (error > goal.tol * values).any() and not hopeless.any():
            rough = bool((second <= goal.tol * values).all())
            error = second if rough else error
            # Neither bound holds yet. Steps help while the residuals are what spoils them.
            spent = (unsettled <= allowed / 20).all()
            settled &= rough or spent
            hopeless |= not rough
    else:
        # What a float64 SVD could resolve. Below `NULL`, it is enough to know that.
        root = np.sqrt(values[0])
        allowed = np.maximum(allowed, 24 * EPS * root * np.maximum(np.sqrt(values), NULL * root))
        settled = (unsettled <= np.maximum(allowed, noise)) & (residuals <= loose)
        hopeless = noise > allowed
    angle = np.maximum(drift(residuals), angles(noise, ritz.values[: count + 1]))
    return Verdict(count, error, angle, bool(settled.all()), bool(hopeless.any()), rough)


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
