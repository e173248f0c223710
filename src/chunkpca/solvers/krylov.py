"""Block Krylov, for data that are large both ways.

Each pass multiplies `Setting.width` vectors by the scatter matrix, or by the Gram matrix if the
panels are strips of features, without forming either. `Setting.capacity` vectors are kept at
most. `Setting.single` starts in single precision, which lasts if its measured error allows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from chunkpca.core.block import Array, double, single
from chunkpca.core.convergence import SPARE
from chunkpca.core.kernels.noise import error_from_rounded_values, rounding_energy
from chunkpca.core.kernels.products import image
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.kernels.sparse import FULL_FROM
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import Goal, Spectrum
from chunkpca.core.summaries.first_product import FirstProduct
from chunkpca.core.summaries.moments import Moments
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
    sparse_copy_bytes,
    touch_seconds,
)
from chunkpca.planning.plan import Plan
from chunkpca.planning.read_cost import ReadCost
from chunkpca.solvers.krylov_search import Search, usual_steps
from chunkpca.solvers.problem import CheckFailed, Problem, Solution, lift, survey
from chunkpca.solvers.solver import Solver

MOST_BIAS = 10
"""How many times less than its fair share a feature may have of the first product."""
SINGLE_FROM_VALUES = 1 << 22
"""Stored values below which single precision gains too little."""
_WIDTHS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
"""Of a block: whole vector registers, or a few of them."""
_WIDEST_SPARSE = 64
_FEWEST_FOR_A_SHARE = 64
"""Components for which there is room at first, when a share of variance is wanted."""
_DOUBT = 1.15
"""On its seconds, which rest on a guess at the spectrum."""
_FOR_A_SUMMARY, _FOR_A_DIRECT_SOLVER = 0.3, 0.05
"""Seconds by which it must beat a solver whose model can be updated, and any other."""


class Krylov(Solver):
    name, iterative = "krylov", True

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        tiling, start = plan.tiling, problem.start
        at_hand = passes.matrix.in_memory or plan.shape[0] <= (tiling.slab or tiling.held)
        if start is None and starts_early(tiling.by_columns, at_hand):
            moments, start = _survey_and_step(passes, plan, problem)
        else:
            moments = survey(passes)
        goal = problem.goal(moments)
        if goal.rank == 0:
            return Solution.without_variance(moments, goal, None)
        search = Search(passes, plan, replace(problem, start=start), moments, goal)
        del start
        spectrum = search.run(from_an_answer=problem.start is not None)
        prepare, n_roundings = search.prepare, search.n_roundings
        del search
        if plan.tiling.by_columns:
            rows = lift(passes, spectrum.vectors.conj(), prepare, keep=True)
            rows = orthonormal(rows if goal.live.all() else rows[:, goal.live])
            spectrum = replace(spectrum, vectors=rows).spread_over(goal.live)
        sizes = rounded = problem.recipe.squares(moments)
        if passes.matrix.density is not None:
            # Sparse products are long sums of uncentred values.
            of_sums = FULL_FROM * moments.error * spectrum.squares
            spectrum = replace(spectrum, error=spectrum.error + of_sums)
            rounded = sizes + prepare.left_in_sparse(moments) * problem.recipe.factor(moments) ** 2
        if n_roundings:
            energy = rounding_energy(rounded, n_roundings)
            spectrum = _with_rounded_values(spectrum, energy, sizes, goal)
        return Solution(moments, goal, spectrum)

    def directions(self, options: Options) -> tuple[bool, ...]:
        # Rounds of filling start from the last components, which helps only along rows.
        return (False,) if options.missing == "iterate" else (False, True)

    def handicapped(self, seconds: float, shape: tuple[int, int]) -> float:
        mergeable = shape[1] <= MERGEABLE_WIDTH
        return seconds * _DOUBT + (_FOR_A_SUMMARY if mergeable else _FOR_A_DIRECT_SOLVER)

    def sweeps_saved(self, by_columns: bool, at_hand: bool) -> int:
        return int(starts_early(by_columns, at_hand))

    def settings(self, reading: ReadCost, demand: Demand) -> Iterator[Setting]:
        count, most = demand.components(reading), min(reading.shape)
        if demand.is_share:
            count = min(max(2 * demand.at_least, _FEWEST_FOR_A_SHARE), most)
        large = reading.lines * reading.width * (reading.density or 1) > SINGLE_FROM_VALUES
        in_single, followed = demand.allows_single and large and count < most, count + SPARE
        # A wider block takes fewer passes and more arithmetic. Reading decides between them.
        for width in _WIDTHS:
            useful = followed / 16 <= width <= 4 * followed or width in (_WIDTHS[0], _WIDTHS[-1])
            if not useful or (reading.density is not None and width > _WIDEST_SPARSE):
                continue
            least = 2 * followed + 2 * width
            sizes = followed + 4 * width, 5 * width, 6 * width, 3 * followed + 4 * width
            for capacity in sorted({least, *(size for size in sizes if size > least)}):
                yield Setting(
                    count, in_single, min(width, reading.width), min(capacity, reading.width)
                )

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        least = int(6 * setting.width / (reading.density or 1) ** 0.5)
        # Passes over held panels are so short that longer panels save much scheduling.
        long = 4 * reading.panel_lines
        return [least, long] if long > least else [least]

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        lines, size, wide, density = reading.lines, reading.width, reading.wide, reading.density
        steps, width = usual_steps(setting), setting.width
        narrow = wide // 2 if setting.single else wide
        if density is None:
            # Even a narrow product must bring every value from memory, and pack it.
            step, cell = lines * size * (width + 28) * 4.4e-12 * narrow, float(narrow)
        else:
            step = lines * size * density * (width + 6) * 6e-11 * narrow
            cell = max(density * (narrow + 4), reading.cell)
        step = step * wide / 8 + 1.5 * TOUCH * width * size * lines / tiling.length
        eigh_seconds, eigh_bytes = eigh_cost(setting.capacity, setting.capacity, wide)
        orthogonalising = size * width * (6 * setting.capacity * DOUBLE + 30 * TOUCH)
        # By columns, one more sweep turns the samples' vectors into components.
        lifts = 1 if reading.by_columns else 0
        lifted = lifts * setting.components * lines * wide
        finishing = lifts * 5 * lines * setting.components**2 * DOUBLE
        own_buffer = density is None and not (reading.in_memory or reading.lazy)
        prepared = 0 if own_buffer and reading.cell == narrow else size * cell
        panel = tiling.length * (prepared + 2 * width * narrow) + sparse_copy_bytes(reading, tiling)
        block, basis = width * size * wide, setting.capacity * size * wide
        return Cost(
            sweeps=1 + steps + lifts,
            seconds=(steps + lifts / 2) * step + 4 * touch_seconds(reading),
            final_seconds=steps * (orthogonalising + eigh_seconds / 3) + finishing,
            task_bytes=panel + block / 2,
            summary_bytes=block * narrow / wide,
            kept_bytes=basis + 3.5 * block + eigh_bytes + lifted,
            final_bytes=basis + 3 * lifted,
            held_cell=cell if reading.in_memory else max(cell, reading.cell),
        )


def starts_early(by_columns: bool, at_hand: bool) -> bool:
    """Whether the first product shares the pass that finds the means, to save a read."""
    return not (by_columns or at_hand)


def _with_rounded_values(spectrum: Spectrum, energy: Array, sizes: Array, goal: Goal) -> Spectrum:
    """Add the error of holding the panels in single precision, which no probe can see."""
    error = error_from_rounded_values(spectrum.squares, spectrum.vectors, energy, sizes)
    error += spectrum.error
    if not (error <= goal.tol * spectrum.squares).all():
        reason = "the smallest variances are lost in single precision"
        raise CheckFailed(reason, ("krylov",), start=spectrum.vectors)
    return replace(spectrum, error=error)


def _survey_and_step(passes: Passes, plan: Plan, problem: Problem) -> tuple[Moments, Array | None]:
    """The moments, and a random block after one product, from the same read.

    That product sees the features at their raw sizes. It is dropped if they mislead.
    """
    recipe, random = problem.recipe, np.random.default_rng(problem.options.random_state)
    dtype = (single if plan.setting.single else double)(problem.raw)
    vectors = random.standard_normal((plan.setting.width, plan.shape[1]), np.float32).astype(dtype)
    step = partial(FirstProduct.of_block, vectors=vectors)
    first = passes.fold("Means", step, partial(FirstProduct.merge, vectors=vectors))
    with np.errstate(over="ignore", invalid="ignore"):  # The goal refuses what overflows.
        raw, sizes = (np.sqrt(r.squares(first.moments)) for r in (Recipe(recipe.center), recipe))
        if not (_fair(raw, sizes) <= MOST_BIAS * raw)[sizes > 0].all():
            return first.moments, None
    images = first.images
    if not recipe.center:
        images = images + image(vectors, first.moments.mean_rows)
    images *= recipe.factor(first.moments)
    return first.moments, images / (abs(images).max() or 1)


def _fair(shares: Array, sizes: Array) -> Array:
    """Each feature's share of a start, raised until none is slighted for its prepared size.

    No share is left below that of a smaller feature, or out of proportion to that of a larger
    one. A component that the start hardly holds would be missed, and no residual would show it.
    """
    order = np.argsort(sizes)
    shares, sizes, fair = shares[order], sizes[order], np.empty(len(order))
    rates = np.divide(shares, sizes, out=np.zeros(len(order)), where=sizes > 0)
    of_larger = sizes * np.maximum.accumulate(rates[::-1])[::-1]
    fair[order] = np.maximum(np.maximum.accumulate(shares), of_larger)
    return fair
