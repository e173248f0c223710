"""One read into a scatter matrix, whose eigenvectors are the components.

Squaring costs small variances their digits, so each one's error is estimated afterwards.
`Setting.single` multiplies the tiles in single precision: see `core.kernels.dither`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import squared
from chunkpca.core.kernels.dither import dithered_height
from chunkpca.core.kernels.eigen import eigh, eigh_noise, graded_eigh
from chunkpca.core.kernels.products import gram, tile_height
from chunkpca.core.spectrum import Goal, Spectrum, angles, svd_error, with_noise
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.engine.passes import Passes
from chunkpca.engine.tiling import Tiling
from chunkpca.errors import ChunkPCAError
from chunkpca.options import Options
from chunkpca.planning.costs import (
    TOUCH,
    Cost,
    Demand,
    Setting,
    eigh_cost,
    gram_gains_from_single,
    gram_panel_lines,
    gram_seconds,
    sparse_copy_bytes,
    tile_bytes,
    touch_seconds,
)
from chunkpca.planning.plan import Plan
from chunkpca.planning.read_cost import ReadCost
from chunkpca.solvers.problem import CheckFailed, Problem, Solution
from chunkpca.solvers.solver import Solver
from chunkpca.solvers.tsqr import Tsqr

PILOT_SHARE = 0.02
"""Of the whole cost, the most that an early look may take."""
SINGLE_FROM_TILES = 12
"""With fewer tiles, too little of single precision's rounding averages out."""
SINGLE_FROM_WIDTH, SINGLE_FROM_WIDTH_BY_WINDOW = 10, 40
"""With fewer features, dithering a tile takes longer than single precision saves."""
WHOLE_TILES_FROM = 128
"""Tiles from which the looser bound, by whole tiles, leaves most of 1e-6 unused."""
WINDOWS_FROM = 256
"""Features from which the product dwarfs a look at each window of its tiles."""
_WIDEST_FALLBACK = 512
"""Up to this many features, the forecast covers `tsqr` too, in case it must take over."""


class Covariance(Solver):
    name, mergeable = "covariance", True

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        by_window = _needs_windows(*plan.shape, plan.setting.components)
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

    def is_outdone(self, shape: tuple[int, int], rivals: Collection[str]) -> bool:
        return shape[0] <= shape[1] and "tsqr" in rivals

    def settings(self, reading: ReadCost, demand: Demand) -> Iterator[Setting]:
        (n_samples, width), count = reading.shape, demand.components(reading)
        by_window = _needs_windows(n_samples, width, count)
        wide = width >= (SINGLE_FROM_WIDTH_BY_WINDOW if by_window else SINGLE_FROM_WIDTH)
        tall = n_samples >= SINGLE_FROM_TILES * tile_height(width)
        yield Setting(count, wide and tall and gram_gains_from_single(reading, demand))

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        return gram_panel_lines(reading)

    def fallback_cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost | None:
        return Tsqr().cost(reading, tiling, setting) if reading.width <= _WIDEST_FALLBACK else None

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        n, d, wide = reading.lines, reading.width, reading.wide
        square = d**2 * wide
        eigh_seconds, eigh_bytes = eigh_cost(d, setting.components, wide)
        merging = 4 * TOUCH * d**2 * (n / tiling.length + n / tile_height(d))
        task = tile_bytes(reading, tiling) + 2 * square
        if setting.single:
            # A tile that is redone is held in both precisions, with half its columns again.
            task = 2 * min(tiling.length, dithered_height(tiling.length, d)) * d * wide + 3 * square
        return Cost(
            sweeps=1,
            seconds=gram_seconds(reading, setting.single) + touch_seconds(reading) + merging,
            final_seconds=eigh_seconds,
            task_bytes=task + sparse_copy_bytes(reading, tiling),
            summary_bytes=square,
            kept_bytes=0,
            final_bytes=2 * square + eigh_bytes,
        )


def _needs_windows(n_samples: int, n_features: int, components: int) -> bool:
    """Whether single precision takes the tighter, slower bound on its rounding.

    The later a component, the smaller its variance beside that rounding, and the fewer
    the tiles, the less of it averages out.
    """
    few = n_samples < WHOLE_TILES_FROM * dithered_height(n_samples, n_features)
    return few or n_features >= WINDOWS_FROM or components > n_features / 4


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
        raise CheckFailed(reason, ("covariance",) if resolved else ("tsqr",))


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
