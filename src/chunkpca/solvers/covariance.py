"""One read into a scatter matrix, whose eigenvectors are the components.

Squaring costs small variances their digits, so each one's error is estimated afterwards.
`Setting.single` multiplies the tiles in single precision: see `core.kernels.dither`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import Array, squared
from chunkpca.core.kernels.eigen import eigh, eigh_noise, graded_eigh
from chunkpca.core.kernels.noise import Noise, error_from_rounded_values
from chunkpca.core.kernels.products import gram
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import Goal, Spectrum, angles, svd_error
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.errors import ChunkPCAError
from chunkpca.planning.plan import Plan, needs_windows
from chunkpca.solvers.problem import FellShort, Problem, Solution
from chunkpca.tasks.passes import Passes

PILOT_SHARE = 0.02
"""Of the whole cost, the most that an early look may take."""


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    by_window = needs_windows(*plan.shape, plan.setting.components)
    step = partial(Scatter.of_block, in_single=plan.setting.single, by_window=by_window)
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
        # Random errors will average out further over the rest of the panels.
        random = scatter.noise.random * np.sqrt(seen / plan.shape[0])
        noise = replace(scatter.noise, random=random)
        spectrum, excess = _spectrum(replace(scatter, noise=noise), goal, problem)
        _judge(excess / 1.5, spectrum, plan)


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
    bare = Spectrum(squares[:count], vectors[:count], floor, angles(floor, squares))
    if bare.dwarfs_some_feature(sizes):
        bare = bare.mended(sizes, bare.residuals(bare.vectors @ matrix))
    return with_noise(
        bare.spread_over(live), squares, scatter.noise, scatter.moments, problem.recipe, goal
    )


def with_noise(
    spectrum: Spectrum, squares: Array, noise: Noise, moments: Moments, recipe: Recipe, goal: Goal
) -> tuple[Spectrum, float]:
    """The spectrum with a scatter matrix's rounding added to its errors, and the worst of those
    as a multiple of what is allowed. `squares` are all the eigenvalues that were found."""
    wanted, weights = spectrum.squares, squared(spectrum.vectors)
    units, sizes = recipe.factor(moments) ** 2, recipe.squares(moments)
    of_sums, energy = noise.of_sums * units, noise.rounded * units
    direct = weights @ of_sums
    # Eigenvalues closer together than the noise push each other apart.
    reach, rising = direct * np.sqrt(len(units)), squares[::-1]
    crowd = rising.searchsorted(wanted + reach, "right") - rising.searchsorted(wanted - reach)
    crowd[wanted - reach <= squares[-1]] += max(goal.rank - len(squares), 0)
    error = spectrum.error + direct * np.sqrt(np.maximum(crowd, 1))
    error += error_from_rounded_values(wanted, spectrum.vectors, energy, sizes)
    if recipe.scale:
        # The divisors come from the same sums.
        varies = moments.squares > 0
        error += wanted * (weights[:, varies] @ (noise.of_sums[varies] / moments.squares[varies]))
    residual = np.sqrt(direct) * np.sqrt(of_sums.sum())
    residual += np.sqrt(weights @ energy) * np.sqrt(wanted[0])
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.maximum(error / (goal.tol * wanted), residual / goal.allowed_residuals(wanted))
    return Spectrum(wanted, spectrum.vectors, error, angles(error, squares)), float(excess.max())
