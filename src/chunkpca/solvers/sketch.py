"""One read into a factor of fixed height. It is approximate, and says by how much at most."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import EPS, squared
from chunkpca.core.summaries.sketch import Sketch, sketch_height
from chunkpca.engine.passes import Passes
from chunkpca.engine.tiling import Tiling
from chunkpca.options import Options
from chunkpca.planning.costs import (
    DOUBLE,
    TOUCH,
    Cost,
    Setting,
    sparse_copy_bytes,
)
from chunkpca.planning.plan import Plan
from chunkpca.planning.read_cost import ReadCost
from chunkpca.solvers.problem import Problem, Solution
from chunkpca.solvers.solver import Solver
from chunkpca.solvers.tsqr import spectrum_of_rows


class Sketching(Solver):
    name, exact, mergeable = "sketch", False, True

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        return finish(summarise(passes, problem), problem)

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        return [24 * setting.components]

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        height = sketch_height(setting.components)
        factor = min(height, reading.lines + 1) * reading.width * reading.wide
        tile = min(3 * height, tiling.length) * reading.width * reading.wide
        small = 6 * (4 * height) ** 2 * reading.wide
        return Cost(
            sweeps=1,
            seconds=reading.lines * reading.width * (8 * height * DOUBLE + 5 * TOUCH),
            final_seconds=0,
            task_bytes=3 * tile + 4 * factor + small + sparse_copy_bytes(reading, tiling),
            summary_bytes=2 * factor,
            kept_bytes=4 * factor,
            final_bytes=7 * factor + small,
        )


def summarise(passes: Passes, problem: Problem) -> Sketch:
    height = sketch_height(int(problem.options.n_components or 0))
    step = partial(Sketch.of_block, height=height, recipe=problem.recipe)
    return passes.fold("Sketch", step, Sketch.merge)


def finish(sketch: Sketch, problem: Problem) -> Solution:
    moments, goal = sketch.moments, problem.goal(sketch.moments)
    if goal.rank == 0:
        return Solution.without_variance(moments, goal, sketch)
    spectrum, _ = spectrum_of_rows(sketch.factor, moments, goal, problem)
    # What was cut is no larger than the cuts' own bound, nor than its trace.
    weights = problem.recipe.factor(moments) ** 2
    trace = weights @ (moments.squares - squared(sketch.factor).sum(axis=0))
    rounding = 64 * EPS * np.sqrt(moments.n_used) * goal.total
    lost = min((weights * sketch.lost).max(), max(trace, 0)) + rounding
    return Solution(moments, goal, replace(spectrum, error=spectrum.error + lost), sketch)
