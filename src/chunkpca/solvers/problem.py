"""What every solver is given and returns, and the passes that several of them share."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, Index, double, single
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.spectrum import Goal, Spectrum
from chunkpca.core.summaries.moments import Moments, Strips
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.engine.passes import Passes
from chunkpca.options import Options
from chunkpca.planning.plan import Plan

Summary = Scatter | Triangle | Sketch
Parts = tuple[tuple[Index, Array], ...]
"""Some columns of a matrix, each run with its place."""


@dataclass(frozen=True)
class Problem:
    options: Options
    recipe: Recipe
    raw: np.dtype[Any]
    """The type of the blocks."""
    start: Array | None = None
    """Components near the answer, if any are known."""
    patience: float = float("inf")
    """The cost, as in `Plan.seconds`, of a direct solver that an iterative one may give way to."""

    def goal(self, moments: Moments) -> Goal:
        return Goal.of(moments, self.recipe, self.options.n_components, self.options.tol)

    def preparation(self, moments: Moments, narrow: bool = False) -> Preparation:
        dtype = single(self.raw) if narrow else double(self.raw)
        return Preparation.of(moments, self.recipe, self.raw, dtype)


@dataclass(frozen=True)
class Solution:
    moments: Moments
    goal: Goal
    spectrum: Spectrum
    summary: Summary | None = None
    history: Array | None = None
    """The loss after each epoch of gradient descent."""

    @classmethod
    def without_variance(cls, moments: Moments, goal: Goal, summary: Summary | None) -> Solution:
        vectors, none = np.zeros((0, len(goal.live)), moments.shift.dtype), np.zeros(0)
        return cls(moments, goal, Spectrum(none, vectors, none, none), summary)


class CheckFailed(Exception):
    """A solver's own check failed. It says which solvers may do better, and with what."""

    def __init__(
        self,
        reason: str,
        solvers: tuple[str, ...],
        at_least: int = 1,
        single: bool = False,
        start: Array | None = None,
    ) -> None:
        super().__init__(reason)
        self.solvers, self.at_least, self.single, self.start = solvers, at_least, single, start


def check_room(count: int, plan: Plan, start: Array | None = None) -> None:
    if count > plan.setting.components:
        reason = f"that share of variance takes at least {count:,} components"
        raise CheckFailed(reason, (), count, plan.setting.single, start)


def survey(passes: Passes) -> Moments:
    """One pass for the means and spreads, which also finds masks and bad values."""
    if passes.tiling.by_columns:
        strips = passes.fold("Means", Strips.of_block, Strips.merge)
        return strips.moments(passes.matrix.shape[1])
    return passes.fold("Means", Moments.of_block, Moments.merge)


def lift(passes: Passes, left: Array, prepare: Preparation, keep: bool) -> Array:
    """One pass for `left` times the prepared matrix: from samples' vectors to features'.

    `keep` lets the panels in memory stay prepared.
    """
    step = partial(_lifted, left.astype(prepare.dtype), None if keep else prepare)
    parts = passes.fold("Components", step, add, prepare if keep else None)
    return side_by_side(parts, passes.matrix.shape[1])


def side_by_side(parts: Parts, width: int) -> Array:
    """The matrix whose columns are `parts`, in double precision."""
    rows = np.empty((len(parts[0][1]), width), double(parts[0][1].dtype))
    for columns, part in parts:
        rows[:, columns] = part
    return rows


def _lifted(left: Array, prepare: Preparation | None, block: Block) -> Parts:
    return ((block.columns, left @ (prepare(block) if prepare else block).values),)


def lines(block: Block, by_columns: bool) -> Any:
    """A prepared block with the lines of its pass as rows."""
    return block.values.T if by_columns else block.values
