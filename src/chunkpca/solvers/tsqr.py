"""One read into the triangle of a tall-skinny QR factorisation, whose SVD gives the components."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import Array
from chunkpca.core.spectrum import Goal, Spectrum, spectrum_of_factor
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.errors import AccuracyError
from chunkpca.planning.plan import Plan
from chunkpca.solvers.covariance import with_noise
from chunkpca.solvers.problem import Problem, Solution
from chunkpca.tasks.passes import Passes


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    return finish(summarise(passes, problem), problem)


def summarise(passes: Passes, problem: Problem) -> Triangle:
    step = partial(Triangle.of_block, tol=problem.options.tol)
    return passes.fold("Triangle", step, Triangle.merge)


def finish(triangle: Triangle, problem: Problem) -> Solution:
    moments, goal = triangle.moments, problem.goal(triangle.moments)
    triangle = triangle.settled()
    if goal.rank == 0:
        return Solution.without_variance(moments, goal, triangle)
    spectrum, squares = spectrum_of_rows(triangle.stack[0], moments, goal, problem)
    spectrum = replace(spectrum, error=spectrum.error + triangle.error * spectrum.squares)
    excess = triangle.error / goal.tol
    if triangle.noise is not None:
        spectrum, excess = with_noise(
            spectrum, squares, triangle.noise, moments, problem.recipe, goal
        )
    if not excess <= 1:
        raise AccuracyError(
            "A model's summary is not accurate enough for the variances now wanted, and its data "
            'cannot be read again. Fit that model with solver="tsqr" (--solver tsqr).'
        )
    return Solution(moments, goal, spectrum, triangle)


def spectrum_of_rows(
    rows: Array, moments: Moments, goal: Goal, problem: Problem
) -> tuple[Spectrum, Array]:
    """Prepare a factor of the centred scatter as the data would be, and decompose it."""
    if not problem.recipe.center:
        rows = np.vstack([moments.mean_rows, rows])
    factor = problem.recipe.factor(moments)[goal.live]
    if not goal.live.all():
        rows = rows[:, goal.live]
    spectrum, squares = spectrum_of_factor(rows if (factor == 1).all() else rows * factor, goal)
    return spectrum.spread_over(goal.live), squares
