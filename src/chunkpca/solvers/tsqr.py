"""One read into the triangle of a tall-skinny QR factorisation, whose SVD gives the components."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import Array
from chunkpca.core.spectrum import Goal, Spectrum, spectrum_of_factor, with_noise
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.triangle import Triangle, tallest_stack
from chunkpca.engine.passes import Passes
from chunkpca.engine.tiling import Tiling
from chunkpca.errors import AccuracyError
from chunkpca.options import Options
from chunkpca.planning.costs import (
    DOUBLE,
    MERGEABLE_WIDTH,
    TOUCH,
    Cost,
    Setting,
    eigh_cost,
    sparse_copy_bytes,
    tile_bytes,
)
from chunkpca.planning.plan import Plan
from chunkpca.planning.read_cost import ReadCost
from chunkpca.solvers.problem import Problem, Solution
from chunkpca.solvers.solver import Solver


class Tsqr(Solver):
    name, mergeable = "tsqr", True

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        return finish(summarise(passes, problem), problem)

    def is_outdone(self, shape: tuple[int, int], rivals: Collection[str]) -> bool:
        """It is the cheaper twin of `covariance` on wide data, until a summary stops mattering."""
        too_wide = shape[1] > MERGEABLE_WIDTH and "gram" in rivals
        return "covariance" in rivals and (shape[0] > shape[1] or too_wide)

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        return [16 * reading.width if reading.lines > reading.width else 1]

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        n, d, length = reading.lines, reading.width, tiling.length
        row, rank = d * reading.wide, min(n, d)
        # Short panels are stacked as they are, until there are enough rows to factorise.
        waits = length <= tallest_stack(d)
        stack = row * min(n + n / length, tallest_stack(d) + (length if waits else 1))
        task = 0 if waits else 2 * tile_bytes(reading, tiling) + 4 * rank * row
        eigh_seconds, _ = eigh_cost(rank, setting.components, reading.wide)
        return Cost(
            sweeps=1,
            seconds=(3 * n * d * rank * DOUBLE if n > d else 0) + 5 * n * d * TOUCH,
            final_seconds=rank**2 * d * DOUBLE + eigh_seconds,
            task_bytes=task + sparse_copy_bytes(reading, tiling),
            summary_bytes=row * (length if waits else d),
            kept_bytes=2.5 * stack if n > d else stack,
            final_bytes=max(3 * rank * row + 6 * rank**2 * reading.wide, 3 * stack if n > d else 0),
        )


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
