"""One read into a factor of fixed height. It is approximate, and says by how much at most."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import EPS, squared
from chunkpca.core.summaries.sketch import Sketch, sketch_height
from chunkpca.planning.plan import Plan
from chunkpca.solvers.problem import Problem, Solution
from chunkpca.solvers.tsqr import spectrum_of_rows
from chunkpca.tasks.passes import Passes


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    return finish(summarise(passes, problem), problem)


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
