"""The sample-by-sample matrix, for few samples and many features.

A panel is a strip of features with every sample, so it is centred and scaled by itself. The
second read turns the leading eigenvectors into components, and measures how wrong they were.
`Setting.single` builds the matrix in single precision.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Any

import numpy as np
import scipy.linalg

from chunkpca.core.block import EPS, Array, Block, double, single
from chunkpca.core.convergence import SPARE
from chunkpca.core.kernels.eigen import eigh, svd
from chunkpca.core.kernels.noise import SINGLE_EPS
from chunkpca.core.kernels.products import gram_of, tile_height, tiles_of, widened
from chunkpca.core.kernels.qr import householder, triangle_of
from chunkpca.core.preparation import Preparation, Recipe
from chunkpca.core.spectrum import Goal, angles, spectrum_of_factor
from chunkpca.core.summaries.moments import Moments, Strips
from chunkpca.engine.passes import Passes
from chunkpca.engine.tiling import Tiling
from chunkpca.options import Options
from chunkpca.planning.costs import (
    DOUBLE,
    MERGEABLE_WIDTH,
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
from chunkpca.solvers.problem import (
    CheckFailed,
    Parts,
    Problem,
    Solution,
    check_room,
    lift,
    side_by_side,
)
from chunkpca.solvers.solver import Solver

_FOR_A_SUMMARY = 0.1
"""Seconds by which it must beat a solver whose model can be updated."""
_OUTLYING = 100
"""A strip is multiplied again in double if a sample's squares are so many times the median's."""
_PROBES, _MARGIN = 8, 3
"""So many random sums fall short of the true length by this factor once in a thousand fits,
and then only if all the error lies in one direction."""


@dataclass(frozen=True)
class Pairs:
    """The moments of some strips, and the products of their samples, pair by pair."""

    strips: Strips
    matrix: Array | None
    in_single: float = 0
    """The trace of the part of `matrix` that was multiplied in single precision."""

    @classmethod
    def of_block(cls, recipe: Recipe, dtype: np.dtype[Any], block: Block) -> Pairs:
        strips = Strips.of_block(block)
        moments, raw = strips.pieces[0][1], block.values.dtype
        if not moments.n_used:
            return cls(strips, None)
        prepare = Preparation.of(moments, recipe.take(block.columns), raw, dtype, block.columns)
        features = prepare.whole(block).T
        matrix = gram_of(features)
        sizes = matrix.diagonal().real
        narrow = dtype != double(dtype)
        if narrow and sizes.max() > _OUTLYING * np.median(sizes):
            del matrix, sizes
            matrix, narrow = reduce(iadd, map(gram_of, widened(features, features.shape[1]))), False
        if prepare.unit != 1:
            matrix *= prepare.unit**2
        return cls(strips, matrix, matrix.trace().real if narrow else 0)

    def merge(self, other: Pairs) -> Pairs:
        strips, in_single = self.strips.merge(other.strips), self.in_single + other.in_single
        if self.matrix is None or other.matrix is None:
            return Pairs(strips, other.matrix if self.matrix is None else self.matrix, in_single)
        return Pairs(strips, self.matrix + other.matrix, in_single)


class Gram(Solver):
    name = "gram"

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        for narrow in (True, False) if plan.setting.single else (False,):
            dtype = (single if narrow else double)(problem.raw)
            pairs = passes.fold(
                "Gram matrix", partial(Pairs.of_block, problem.recipe, dtype), Pairs.merge
            )
            moments = pairs.strips.moments(plan.shape[1])
            goal = problem.goal(moments)
            if goal.rank == 0 or pairs.matrix is None:
                return Solution.without_variance(moments, goal, None)
            squares, left = eigh(pairs.matrix, goal.fixed and goal.fixed + SPARE + 1)
            noise = EPS * squares[0] + SINGLE_EPS * min(pairs.in_single, squares[0])
            del pairs
            count = min(goal.count(squares), len(squares))
            check_room(count, plan)
            if squares[count - 1] > 50 * noise:
                left = left[: min(count + SPARE, goal.rank)].conj()
                if solution := _checked(passes, problem, moments, goal, squares, left):
                    return solution
        return _by_triangle(passes, plan, problem, moments, goal)

    def directions(self, options: Options) -> tuple[bool, ...]:
        return (True,)

    def handicapped(self, seconds: float, shape: tuple[int, int]) -> float:
        """It leaves no summary to merge."""
        return seconds + (_FOR_A_SUMMARY if shape[1] <= MERGEABLE_WIDTH else 0)

    def settings(self, reading: ReadCost, demand: Demand) -> Iterator[Setting]:
        count, in_single = demand.components(reading), gram_gains_from_single(reading, demand)
        yield Setting(count, in_single)
        while demand.is_share and (count := count // 2) >= demand.at_least:
            yield Setting(count, in_single)

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        return gram_panel_lines(reading)

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        n, d, wide, density = reading.width, reading.lines, reading.wide, reading.density
        square, count = n**2 * wide, min(setting.components + SPARE, n)
        eigh_seconds, eigh_bytes = eigh_cost(n, count, wide)
        lifted = count * d * wide
        lifting = 2 * d * n * count * DOUBLE * (1 if density is None else 8 * density)
        merging = 3 * TOUCH * n**2 * d / min(tiling.length, tile_height(n))
        product = gram_seconds(reading, setting.single)
        strip: float = tiling.length * n * wide
        if density is not None:
            strip = sparse_copy_bytes(reading, tiling) + tile_bytes(reading, tiling)
        return Cost(
            sweeps=2,
            seconds=product + 6 * touch_seconds(reading) + lifting + merging,
            final_seconds=eigh_seconds + 5 * d * count**2 * DOUBLE,
            task_bytes=1.1 * strip + 1.5 * square,
            summary_bytes=square,
            kept_bytes=lifted,
            final_bytes=max(square + eigh_bytes, 4.5 * lifted + 6 * count**2 * wide),
            held_cell=0 if reading.in_memory else reading.cell,
        )


def _checked(
    passes: Passes, problem: Problem, moments: Moments, goal: Goal, squares: Array, left: Array
) -> Solution | None:
    """Rayleigh–Ritz in double precision, whose error is of second order in the matrix's."""
    size, prepare = len(left), problem.preparation(moments)
    count = min(goal.count(squares), size)
    random = np.random.default_rng(problem.options.random_state)
    # A larger variance may have a larger residual.
    scales = np.maximum(squares[:size] / squares[count - 1], 1)
    mixing = random.standard_normal((_PROBES, size)) / np.sqrt(_PROBES) / scales
    parts, images = passes.fold("Components", partial(_lifted, left, mixing, prepare), _joined)
    rows = side_by_side(parts, passes.matrix.shape[1])
    del parts
    spectrum, found = spectrum_of_factor(rows if goal.live.all() else rows[:, goal.live], goal)
    spectrum = spectrum.spread_over(goal.live)
    # The true products of random sums of the vectors give the length of all their residuals.
    misses = images - (mixing * squares[:size]) @ left
    misses -= (misses @ left.conj().T) @ left
    least = _MARGIN * float(scipy.linalg.norm(misses.ravel()))
    residual = least * scales[: len(spectrum.squares)]
    # What the first vector misses of its own variance lies beyond them all.
    beyond = (
        squares[size] + squares[0] * (least / squares[count - 1]) ** 2 if size < goal.rank else 0
    )
    gap = spectrum.squares - beyond - residual
    error = residual * np.minimum(residual / np.maximum(gap, 1e-300), 1)
    allowed = np.sqrt(goal.tol) * spectrum.squares / 2
    if (
        goal.count(found) > size
        or (error > goal.tol * spectrum.squares).any()
        or (residual > allowed).any()
    ):
        return None
    angle = np.maximum(angles(spectrum.error, found), error / np.maximum(residual, 1e-300))
    return Solution(moments, goal, replace(spectrum, error=spectrum.error + error, angle=angle))


def _lifted(left: Array, mixing: Array, prepare: Preparation, block: Block) -> tuple[Parts, Array]:
    """A strip's share of the components, and of the products of ``mixing @ left``."""
    strip = prepare(block).values
    rows = left @ strip
    return ((block.columns, rows),), (strip @ (mixing @ rows).conj().T).conj().T


def _joined(one: tuple[Parts, Array], other: tuple[Parts, Array]) -> tuple[Parts, Array]:
    return one[0] + other[0], one[1] + other[1]


def _by_triangle(
    passes: Passes, plan: Plan, problem: Problem, moments: Moments, goal: Goal
) -> Solution:
    """The triangle of the transpose, which squares nothing."""
    n_samples = plan.shape[0]
    if plan.peak_memory + 4 * n_samples**2 * double(problem.raw).itemsize > max(
        plan.memory, plan.peak_memory + (4 << 20)
    ):
        raise CheckFailed("the smallest variances are lost in a Gram matrix", ("tsqr",))
    prepare = problem.preparation(moments)
    step: Callable[[Block], Array] = partial(_triangle, prepare, goal.tol / 1000)
    _, values, left = svd(passes.fold("Triangle", step, householder))
    count = min(goal.count(values**2), len(values))
    check_room(count, plan)
    rows = lift(passes, left[: count + SPARE].conj(), prepare, keep=False)
    spectrum, _ = spectrum_of_factor(rows[:, goal.live], goal)
    return Solution(moments, goal, spectrum.spread_over(goal.live))


def _triangle(prepare: Preparation, allowed: float, block: Block) -> Array:
    lines = prepare(block).values.T
    height = tile_height(lines.shape[1])
    return triangle_of(lambda: tiles_of(lines, height), lines.shape, allowed)[0]
