"""From a matrix to a model: plan, solve, check, escalate, and fill gaps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from chunkpca.core.block import Array, Block, double
from chunkpca.core.gaps import Filling, with_filling_error
from chunkpca.core.model import Model
from chunkpca.core.preparation import Recipe
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.core.summaries.sketch import Sketch, sketch_height
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.engine.budget import give_back
from chunkpca.engine.matrix import Matrix
from chunkpca.engine.passes import Journal, Passes
from chunkpca.errors import AccuracyError, BudgetError
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.planning.search import plan_fit
from chunkpca.solvers import filling, sketch, tsqr
from chunkpca.solvers.problem import CheckFailed, Problem, Solution, Summary
from chunkpca.solvers.table import DIRECT, EXACT, SOLVERS

T = TypeVar("T")

WORTH_GIVING_BACK = 32 << 20


@dataclass(frozen=True)
class Outcome:
    model: Model
    summary: Summary | None
    solver: str
    n_passes: int
    n_filled: int = 0
    history: Array | None = None


class Fit:
    """One fit of one matrix. It is refused here, before any reading, if it cannot fit."""

    def __init__(
        self, matrix: Matrix, demand: Demand, recipe: Recipe, journal: Journal | None
    ) -> None:
        self.matrix, self.demand, self.recipe, self.journal = matrix, demand, recipe, journal
        self.plan = plan_fit(matrix, demand)
        self.n_passes = 0

    def run(self) -> Outcome:
        options = self.demand.options
        if options.missing == "drop":
            return self._solve(None, None)
        means, n_values = self._raw_pass(filling.means)
        outcome = self._solve(means, None)
        n_filled = outcome.model.n_samples * int(outcome.model.present.sum()) - n_values
        if n_filled and options.missing == "iterate":
            first, outcome = outcome.model, replace(outcome, summary=None)
            model = filling.iterate(first, lambda *how: self._solve(*how).model, n_filled, options)
            outcome = Outcome(model, None, self.plan.solver, self.n_passes)
        if not n_filled:
            return outcome
        # Filled values depend on all the data, so a summary of them cannot be merged.
        model = with_filling_error(outcome.model)
        return replace(outcome, model=model, n_filled=n_filled, summary=None)

    def summarise(self) -> Triangle | Sketch:
        """A summary that is good enough for any later merge, without factorising it."""
        passes = self._passes(None)
        solver: Any = sketch if self.plan.solver == "sketch" else tsqr
        summary: Triangle | Sketch = solver.summarise(passes, self._problem(None, None))
        self.n_passes += passes.count
        return summary

    def _passes(self, fill: Filling | None, **changes: Any) -> Passes:
        tiling = replace(self.plan.tiling, **changes)
        return Passes(self.matrix, tiling, self.demand.workers, self.journal, fill)

    def _raw_pass(self, read: Callable[[Passes], T]) -> T:
        passes = self._passes(None, held=0)
        found = read(passes)
        self.n_passes += passes.count
        return found

    def _problem(self, fill: Filling | None, start: Array | None) -> Problem:
        raw = double(self.matrix.dtype) if fill else self.matrix.dtype
        return Problem(self.demand.options, self.recipe, raw, start, self._patience())

    def _patience(self) -> float:
        """The seconds of the best direct solver, if an iterative one may give way to it."""
        if self.plan.iterative and len(self.demand.solvers) > 1:
            try:
                return plan_fit(self.matrix, replace(self.demand, solvers=DIRECT)).seconds
            except BudgetError:
                pass
        return float("inf")

    def _solve(self, fill: Filling | None, start: Array | None) -> Outcome:
        spent: set[str] = set()
        while True:
            if fill is not None and self.plan.tiling.by_columns:
                fill = self._raw_pass(partial(filling.for_strips, fill))
            passes, plan = self._passes(fill), self.plan
            try:
                solution = SOLVERS[plan.solver].solve(passes, plan, self._problem(fill, start))
                break
            except CheckFailed as short:
                if short.solvers and not (plan.setting.single and plan.solver in short.solvers):
                    spent.add(plan.solver)
                self._escalate(short, spent)
                start = short.start
            finally:
                self.n_passes += passes.count
                del passes
            give_back()
        model = model_of(solution, self.recipe, self.demand.options, input_eps(self.matrix))
        if plan.peak_memory > WORTH_GIVING_BACK and not self.matrix.in_memory:
            give_back()
        return Outcome(model, solution.summary, plan.solver, self.n_passes, 0, solution.history)

    def _escalate(self, short: CheckFailed, spent: set[str]) -> None:
        """Plan again, with the solvers suggested or else with any that has not failed."""
        demand = replace(
            self.demand, at_least=max(short.at_least, self.demand.at_least), single=short.single
        )
        refusal = ""
        for choice in [SOLVERS[name] for name in short.solvers] or demand.solvers, EXACT:
            if solvers := tuple(solver for solver in choice if solver.name not in spent):
                try:
                    self.demand = replace(demand, solvers=solvers)
                    self.plan = plan_fit(self.matrix, self.demand)
                    return
                except BudgetError as error:
                    refusal = f" {error}"
        kind = AccuracyError if short.solvers else BudgetError
        raise kind(f"The fit cannot go on, because {short}.{refusal or ' Raise tol.'}") from None


def input_eps(matrix: Matrix) -> Array:
    """The precision of each feature's own type."""
    kinds = [f.dtype if f.dtype.kind in "fc" else np.float64 for f in matrix.fields]
    return np.repeat([float(np.finfo(kind).eps) for kind in kinds], np.diff(matrix.offsets))


def model_of(solution: Solution, recipe: Recipe, options: Options, eps: Array) -> Model:
    return Model.of(solution.spectrum, solution.goal, solution.moments, recipe, options.whiten, eps)


def empty_summary(matrix: Matrix, options: Options, recipe: Recipe) -> Triangle | Sketch:
    block = Block.of(np.zeros((0, matrix.shape[1]), matrix.dtype))
    if options.solver == "sketch":
        return Sketch.of_block(block, sketch_height(int(options.n_components or 0)), recipe)
    return Triangle.of_block(block, options.tol)


def mergeable(summary: Summary, tol: float) -> Triangle | Sketch:
    return Triangle.of_scatter(summary, tol) if isinstance(summary, Scatter) else summary


def finish(summary: Summary, recipe: Recipe, options: Options, eps: Array) -> tuple[Model, Summary]:
    """The model of a summary, and the summary in its most compact form."""
    summary = mergeable(summary, options.tol)
    solver: Any = sketch if isinstance(summary, Sketch) else tsqr
    solution = solver.finish(summary, Problem(options, recipe, summary.moments.shift.dtype))
    return model_of(solution, recipe, options, eps), solution.summary
