"""Block Krylov, for data that are large both ways.

Each pass multiplies `Setting.width` vectors by the scatter matrix, or by the Gram matrix if the
panels are strips of features, without forming either. `Setting.capacity` vectors are kept at
most. `Setting.single` starts in single precision, which lasts while its measured error allows.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from chunkpca.core.block import EPS, Array, Block, double
from chunkpca.core.kernels.products import image
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.lanczos import Lanczos, Ritz
from chunkpca.core.model import tie_windows
from chunkpca.core.spectrum import NULL, Goal, Spectrum, angles
from chunkpca.passes import Passes
from chunkpca.planning.costs import SPARE, krylov_steps
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import FellShort, Problem, Solution, check_room, lift, lines, survey

DIRECT = ("covariance", "tsqr", "gram")
MOST_STEPS = 20_000
MOST_FRESH_STARTS = 5
"""Each resolves some eight more orders of singular values, so three are enough."""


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
    across, single, width = plan.tiling.across, plan.setting.single, plan.setting.width
    weights = np.where(
        goal.live, 1.0 if problem.recipe.weights is None else problem.recipe.weights, 0
    )
    weights = np.ones(plan.shape[0]) if across else weights
    space = Lanczos(
        plan.setting.capacity, weights, double(problem.raw), problem.options.random_state
    )
    space.begin(None if across else problem.start, width)
    prepare = problem.preparation(moments, single)
    followed = plan.setting.components + SPARE
    patience = min(problem.patience / plan.seconds * krylov_steps(plan.setting), MOST_STEPS)
    fresh_starts, sign_steps, steps, band = 0, 0, 0, width

    while True:
        step = partial(image_of, space.waiting(width).astype(prepare.dtype), across)
        images = passes.fold(f"Krylov step {(steps := steps + 1)}", step, add, prepare)
        space.absorb(images.astype(double(problem.raw), copy=False))
        del step, images
        keep = max(followed, (plan.setting.capacity - space.held + space.done) // 2)
        ritz = space.ritz(followed + 1 if space.has_room(width) else keep, single)
        count = goal.count(ritz.values * prepare.unit**2)
        # Until the leading values have settled, the count that they suggest is too high.
        sure = _verdict(ritz, min(count, plan.setting.components), goal, space, single)
        if sure and (sure.error < 1e-2 * ritz.values[: sure.count]).all():
            check_room(count, plan, None if across else space.vectors(ritz.coordinates[:followed]))
        verdict = sure if count <= plan.setting.components else None

        if verdict and verdict.settled and verdict.noisy:
            if not single and (fresh_starts := fresh_starts + 1) > MOST_FRESH_STARTS:
                raise FellShort("rounding hides the smallest variances", DIRECT)
            if single:
                single, prepare = False, problem.preparation(moments)
                passes.forget(growth=2)
            band = max(band, min(count + SPARE, len(ritz.values)))
            space.begin(space.vectors(ritz.coordinates[:band]), band)
            continue
        if verdict and verdict.settled:
            exhausted = space.done == space.held
            if band < count and not exhausted and _repeats(ritz.values[:count], band, goal.tol):
                # A block finds no more copies of an eigenvalue than it has vectors.
                band = count + SPARE
                space.begin(None, band)
                continue
            vectors = space.vectors(ritz.coordinates[:count])
            unsure = not (across or exhausted) and _sign_is_unsure(vectors, verdict.angle)
            if not unsure or (sign_steps := sign_steps + 1) > 2:
                break
        if steps > max(patience, 3 * krylov_steps(plan.setting)):
            raise FellShort(f"the spectrum is too flat to settle in {steps} passes", DIRECT)
        if not space.has_room(width):
            space.shrink(ritz, min(keep, plan.setting.capacity - band - width), single)

    del space
    if across:
        rows = lift(passes, vectors.conj(), prepare, keep=True)[:, goal.live]
        vectors = np.zeros((count, plan.shape[1]), rows.dtype)
        vectors[:, goal.live] = orthonormal(rows)[0]
    squares, error = ritz.values[:count] * prepare.unit**2, verdict.error * prepare.unit**2
    return Solution(moments, goal, Spectrum(squares, vectors, error, verdict.angle))


def image_of(vectors: Array, across: bool, block: Block) -> Array:
    return image(vectors, lines(block, across))


def _verdict(ritz: Ritz, count: int, goal: Goal, space: Lanczos, single: bool) -> Verdict | None:
    """None while too few pairs lie beyond the wanted ones to show the gap below them."""
    exhausted = space.done == space.held
    if not exhausted and space.done <= count:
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
