"""The steps of block Krylov, from a start to a checked spectrum."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from chunkpca.core.block import Array, Block, double, runs
from chunkpca.core.convergence import SPARE, Check, Miss, Next, Probes, Verdict
from chunkpca.core.kernels.eigen import graded_eigh
from chunkpca.core.kernels.products import gram_of_scores, image_in_double
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.lanczos import Lanczos, Ritz
from chunkpca.core.model import tie_windows
from chunkpca.core.spectrum import NULL, Goal, Spectrum
from chunkpca.core.summaries.images import Images
from chunkpca.core.summaries.moments import Moments
from chunkpca.engine.passes import Passes
from chunkpca.planning.costs import Setting
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import CheckFailed, Problem, check_room, lines

DIRECT = ("covariance", "tsqr", "gram")
"""The solvers that may take over."""
MOST_STEPS = 20_000
MOST_FRESH_STARTS = 5
"""Each resolves some eight more orders of singular values, so three are enough."""
FEWEST_FLAT_STEPS = 5
"""On a flat spectrum any vector has a small residual, even before a lone peak has grown into
view. Each step multiplies the share of a peak that matters by six or more."""
_STEPS_FOR_A_GAP = 3
"""Vectors that come nearly converged can pass their check at once, while the random ones beside
them still lie far below the next eigenvalue and so show a gap that is not there."""
_SMALLEST_FEATURE = 1e-10
"""Beside the first mode's spread. The basis is too coarse for the loadings of smaller ones."""
_EIGH_SECONDS = 1e-10


def usual_steps(setting: Setting) -> int:
    """The steps taken on a spectrum that falls as real ones do. A flat one takes more."""
    followed = setting.components + SPARE
    steps = round(4 + 2.1 * followed / setting.width)
    # Each restart loses a little, and a basis with little room beside the kept vectors has many.
    restarts = setting.capacity < min(steps * setting.width, 3 * followed + 4 * setting.width)
    cramped = setting.capacity < max(followed + 4 * setting.width, 3 * followed)
    return round(steps * 1.3) + 1 if cramped else steps + restarts


class Search:
    """Steps until the wanted pairs pass their check, and starts afresh when more cannot help."""

    def __init__(
        self, passes: Passes, plan: Plan, problem: Problem, moments: Moments, goal: Goal
    ) -> None:
        self.passes, self.plan, self.problem = passes, plan, replace(problem, start=None)
        self.moments, self.goal = moments, goal
        self.by_columns, self.single = plan.tiling.by_columns, plan.setting.single
        self.prepare = problem.preparation(moments, self.single)
        seed = problem.options.random_state
        self.random = np.random.default_rng(seed)
        weights = (
            np.ones(plan.shape[0]) if self.by_columns else np.sqrt(problem.recipe.squares(moments))
        )
        self.space = Lanczos(plan.setting.capacity, weights, double(problem.raw), seed)
        self.band = self.width = plan.setting.width
        """How many vectors wait, and how many of them a pass takes."""
        self.probes: Probes | None = None
        """What the next step multiplies in double precision too."""
        self.miss: Miss | None = None
        self._begin(None if self.by_columns else problem.start)
        self.steps = self.fresh_starts = self.sign_steps = 0

    @property
    def n_roundings(self) -> int:
        """How often each value of the panels has been rounded to single precision."""
        weighted = self.passes.matrix.weights is not None
        return self.prepare.n_roundings(weighted) if self.single else 0

    def run(self, from_an_answer: bool) -> Spectrum:
        """`from_an_answer` says that the start holds components from an earlier fit."""
        space, setting = self.space, self.plan.setting
        usual = usual_steps(setting)
        patience = np.clip(self.problem.patience / self.plan.seconds * usual, 3 * usual, MOST_STEPS)
        followed, spent = setting.components + SPARE, 0.0
        while self.steps < patience:
            self._step()
            full = not space.has_room(self.width)
            # Looking costs an eigendecomposition, which must not outweigh the steps between looks.
            spent += self.plan.seconds / usual
            early = space.done <= (self.goal.fixed or 0) or spent < space.done**3 * _EIGH_SECONDS
            early = early or (from_an_answer and self.steps < _STEPS_FOR_A_GAP)
            if early and not (full or space.exhausted):
                continue
            keep, spent = max(followed, (setting.capacity - self.band) // 2), 0.0
            ritz = space.ritz(keep if full else followed + 1, self.goal.tol)
            verdict = self._judge(ritz)
            if verdict and verdict.next is not Next.STEP:
                if self._starts_afresh(ritz, verdict):
                    continue
                if spectrum := self._answer(ritz, verdict):
                    return spectrum
            if full:
                space.shrink(ritz, min(keep, setting.capacity - self.band - self.width))
        raise CheckFailed(f"the spectrum is too flat to settle in {self.steps} passes", DIRECT)

    def _begin(self, vectors: Array | None) -> None:
        self.probes = self.miss = None
        self.space.begin(vectors, self.band)

    def _step(self) -> None:
        self.steps += 1
        waiting = self.space.waiting(self.width)
        vectors = waiting.astype(self.prepare.dtype, order="F")
        probes = self.probes.vectors if self.probes else waiting[:0].copy()
        images = self.passes.fold(
            f"Krylov step {self.steps}",
            partial(_images, vectors, probes, self.by_columns),
            partial(Images.merge, vectors=vectors),
            self.prepare,
        )
        if self.probes:
            self.miss, self.probes = self.probes.miss(images.exact), None
        products = images.whole(waiting)
        del vectors, images
        self.space.absorb(products)

    def _judge(self, ritz: Ritz) -> Verdict | None:
        """None while there are too few pairs to judge."""
        count = self.goal.count(ritz.values * self.prepare.unit**2)
        room = self.plan.setting.components
        # Pairs beyond the wanted ones show the gap below them.
        if not self.space.exhausted and self.space.done <= min(count, room):
            return None
        verdict = self._verdict(ritz, min(count, room))
        if count <= room:
            return verdict
        # Until the leading values have settled, the count that they suggest is too high.
        if verdict.next is not Next.STEP or (verdict.error < 1e-2 * ritz.values[:room]).all():
            start = None if self.by_columns else self.space.vectors(ritz.coordinates[:room])
            check_room(count, self.plan, start)
        return None

    def _verdict(self, ritz: Ritz, count: int) -> Verdict:
        goal = replace(self.goal, total=self.goal.total / self.prepare.unit**2)
        check = Check(self.space, ritz, count, self.band, goal, self.single)
        if not self.single:
            return check.in_double(self.plan.tiling.length)
        if self.miss and not self.miss.covers(check.values):
            self.miss = None
        verdict = check.in_single(self.miss, self.n_roundings)
        if verdict.next is Next.PROBE:
            probes = Probes.of(self.space, ritz, len(check.values), self.random)
            self.miss = probes.miss(self._exact_images("Check", probes.vectors))
            return check.in_single(self.miss, self.n_roundings)
        if self.miss is None and check.is_near:
            # Probes that go with the next step cost no pass of their own.
            self.probes = Probes.of(self.space, ritz, len(check.values), self.random)
        return verdict

    def _starts_afresh(self, ritz: Ritz, verdict: Verdict) -> bool:
        space, count = self.space, verdict.count
        if verdict.next is Next.RESTART:
            # Products of the Ritz vectors themselves are rounded in proportion to their own sizes.
            self.fresh_starts += 1
            if self.fresh_starts > MOST_FRESH_STARTS:
                raise CheckFailed("rounding hides the smallest variances", DIRECT)
            if self.single:
                self.single, self.prepare = False, self.problem.preparation(self.moments)
                self.passes.forget(growth=2)
            self.band = max(self.band, min(count + SPARE, len(ritz.values)))
            self._begin(space.vectors(ritz.coordinates[: self.band]))
            return True
        narrow = self.band < count and not space.exhausted
        if narrow and _repeats(ritz.values[:count], self.band, self.goal.tol):
            # A block finds no more copies of an eigenvalue than it has vectors.
            self.band = count + SPARE
            self._begin(None)
            return True
        return False

    def _answer(self, ritz: Ritz, verdict: Verdict) -> Spectrum | None:
        """None if another step may show a peak, or make signs agree with the direct solvers'."""
        space, count = self.space, verdict.count
        if self.steps < FEWEST_FLAT_STEPS and verdict.angle.max() > 0.1 and not space.exhausted:
            return None
        vectors = space.vectors(ritz.coordinates[:count])
        if self.sign_steps < 2 and not (self.by_columns or space.exhausted):
            self.sign_steps += 1
            if _sign_is_unsure(vectors, verdict.angle):
                return None
        spectrum = Spectrum(ritz.values[:count], vectors, verdict.error, verdict.angle)
        del vectors
        # The steps give the residuals that mend small loadings, unless rounding dwarfs a feature.
        unit = self.prepare.unit**2
        sizes = self.problem.recipe.squares(self.moments) / unit
        dwarfed = not self.by_columns and self._dwarfs_some_feature(sizes, ritz.values[0])
        if not (self.by_columns or dwarfed):
            spectrum = spectrum.mended(sizes, space.residuals(ritz.coordinates[:count]))
        if verdict.next is Next.POLISH:
            spare = space.vectors(ritz.coordinates[count : count + SPARE])
            spectrum = self._polished(spectrum, spare)
        if dwarfed:
            # Half a block in double precision takes the room of a whole one in single.
            blocks = (spectrum.vectors[some] for some in runs(count, self.width // 2))
            images = np.vstack([self._exact_images("Loadings", block) for block in blocks])
            spectrum = spectrum.mended(sizes, spectrum.residuals(images))
        return replace(spectrum, squares=spectrum.squares * unit, error=spectrum.error * unit)

    def _dwarfs_some_feature(self, sizes: Array, first: float) -> bool:
        """Whether rounding in the basis or in the products is large beside the least of `sizes`."""
        if sizes[self.goal.live].min() < _SMALLEST_FEATURE**2 * first:
            return True
        return self.miss is not None and self.miss.spoils_loadings(sizes)

    def _exact_images(self, name: str, vectors: Array) -> Array:
        step = partial(_exact_images, vectors, self.by_columns)
        return self.passes.fold(name, step, add, self.prepare)

    def _polished(self, spectrum: Spectrum, spare: Array) -> Spectrum:
        """Rayleigh–Ritz on the data's own products with the vectors, in double precision.

        Rounding in the steps that found the vectors then matters only to second order.
        """
        vectors, count = orthonormal(np.vstack([spectrum.vectors, spare])), len(spectrum.squares)
        step = partial(_gram_of_scores, vectors, self.by_columns)
        squares, turn = graded_eigh(self.passes.fold("Variances", step, add, self.prepare))
        return replace(spectrum, squares=squares[:count], vectors=turn[:count] @ vectors)


def _images(vectors: Array, probes: Array, by_columns: bool, block: Block) -> Images:
    return Images.of_lines(lines(block, by_columns), vectors, probes)


def _exact_images(probes: Array, by_columns: bool, block: Block) -> Array:
    return image_in_double(probes, lines(block, by_columns))


def _gram_of_scores(vectors: Array, by_columns: bool, block: Block) -> Array:
    return gram_of_scores(vectors, lines(block, by_columns))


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
