"""One read into a scatter matrix, whose eigenvectors are the components.

Squaring costs small variances their digits, so each one's error is estimated afterwards.
`Setting.single` multiplies the tiles in single precision.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from chunkpca.core.block import Array, squared
from chunkpca.core.kernels.eigen import eigh, eigh_noise, graded_eigh
from chunkpca.core.kernels.products import Noise, gram, tile_height
from chunkpca.core.spectrum import Goal, Spectrum, angles, svd_error
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.errors import ChunkPCAError
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import FellShort, Problem, Solution
from chunkpca.tasks.passes import Passes

PILOT_SHARE = 0.02
"""Of the whole cost, the most that an early look may take."""


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    n_samples, width = plan.shape
    audits = int(np.clip(n_samples / tile_height(width) / 20, 3, 8))
    step = partial(Scatter.of_block, stride=n_samples // audits if plan.setting.single else 0)
    cheap = plan.final_seconds < PILOT_SHARE * plan.seconds
    pilot = partial(_pilot, problem, plan) if cheap else None
    scatter = passes.fold("Covariance", step, Scatter.merge, pilot=pilot)
    goal = problem.goal(scatter.moments)
    if goal.rank == 0:
        return Solution.without_variance(scatter.moments, goal, scatter)
    spectrum, excess = _spectrum(scatter, goal, problem)
    _judge(excess, spectrum, plan)
    return Solution(scatter.moments, goal, spectrum, scatter)


def _pilot(problem: Problem, plan: Plan, scatter: Scatter) -> None:
    """Give up after the first panels if they show that the whole will fall far short."""
    seen = scatter.moments.n_used
    try:
        goal = problem.goal(scatter.moments)
    except ChunkPCAError:  # The rest of the data may put that right.
        return
    if goal.rank and seen > 4 * plan.shape[1]:
        unaudited = Scatter(scatter.moments, scatter.matrix, Noise(scatter.noise.spread))
        spectrum, excess = _spectrum(unaudited, goal, problem)
        _judge(excess * np.sqrt(seen / plan.shape[0]) / 1.5, spectrum, plan)


def _judge(excess: float, spectrum: Spectrum, plan: Plan) -> None:
    if not excess <= 1:
        resolved = plan.setting.single and (spectrum.error < spectrum.squares / 4).all()
        reason = "the smallest variances are lost in a covariance matrix"
        raise FellShort(reason, ("covariance",) if resolved else ("tsqr",))


def _spectrum(scatter: Scatter, goal: Goal, problem: Problem) -> tuple[Spectrum, float]:
    """The spectrum, and its worst error as a multiple of what is allowed."""
    factor, live = problem.recipe.factor(scatter.moments), goal.live
    matrix = scatter.matrix
    if not problem.recipe.center:
        matrix = matrix + gram(scatter.moments.mean_rows)
    if not live.all():
        matrix = matrix[np.ix_(live, live)]
    if (factor[live] != 1).any():
        matrix = matrix * factor[live]
        matrix *= factor[live, None]

    rounding, sizes = eigh_noise(len(matrix)), matrix.diagonal().real
    squares, vectors = eigh(matrix, goal.fixed and goal.fixed + 1)
    count = min(goal.count(squares), len(squares))
    floor = np.full(count, rounding * squares[0])
    if floor[-1] > goal.tol / 4 * squares[count - 1] and sizes.max() > 1e3 * sizes.min():
        squares, vectors = graded_eigh(matrix)
        count = goal.count(squares)
        floor = 4 * rounding * (squared(vectors[:count]) @ sizes) + svd_error(squares)[:count]
    bare = Spectrum(squares[:count], vectors[:count], floor, floor).spread_over(live)
    return with_noise(bare, squares, scatter.noise, factor, goal)


def with_noise(
    spectrum: Spectrum, squares: Array, noise: Noise, factor: Array, goal: Goal
) -> tuple[Spectrum, float]:
    """Add the rounding of a scatter matrix to the errors, and compare them with `goal.tol`."""
    random, audited, residual = noise.along(spectrum.vectors, factor)
    # Eigenvalues closer together than the noise push each other apart.
    reach, rising, mine = random * np.sqrt(len(factor)), squares[::-1], spectrum.squares
    crowd = rising.searchsorted(mine + reach, "right") - rising.searchsorted(mine - reach)
    crowd += (goal.rank - len(squares)) * (mine - reach <= squares[-1]) * (len(squares) < goal.rank)
    error = spectrum.error + random * np.sqrt(np.maximum(crowd, 1)) + audited
    with np.errstate(divide="ignore", invalid="ignore"):
        allowed = np.sqrt(goal.tol) * mine + 1e-12 * mine[0]
        excess = np.maximum(error / (goal.tol * mine), residual / allowed).max()
    return Spectrum(mine, spectrum.vectors, error, angles(error, squares)), float(excess)
