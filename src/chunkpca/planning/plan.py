"""The cheapest way to fit a matrix inside a budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from chunkpca.budget import in_words
from chunkpca.core.convergence import SPARE
from chunkpca.core.kernels.dither import dithered_height
from chunkpca.core.kernels.products import tile_height
from chunkpca.display import plan_sheet
from chunkpca.errors import BudgetError
from chunkpca.matrix import Matrix
from chunkpca.options import Options
from chunkpca.planning.costs import COSTS, TOUCH, Cost, Setting
from chunkpca.planning.reading import MB, Reading
from chunkpca.tasks.schedule import Crew
from chunkpca.tasks.tiling import Tiling

BASE = 10 * MB
"""Python objects, and code that is paged in."""
THREAD = 5 * MB
"""A thread's stack, BLAS workspace and cache-sized tiles."""
MERGEABLE_WIDTH = 2048
"""Up to this many features, a model that can be updated is worth some speed."""
TASK_SECONDS = 5e-4
"""Of scheduling for each panel, which no thread can share."""
THREADS_FROM = 1 << 19
"""Fewer values than this are one task."""
SINGLE_FROM = 0.15
"""Seconds of arithmetic below which single precision gains too little."""
SINGLE_FROM_TILES = 12
"""With fewer tiles, too little of a single-precision covariance's rounding averages out."""
SINGLE_FROM_WIDTH, SINGLE_FROM_WIDTH_BY_WINDOW = 10, 40
"""With fewer features, a single-precision covariance's dither costs more than is saved."""
WHOLE_TILES_FROM = 256
"""Tiles from which the looser bound, by whole tiles, leaves most of 1e-6 unused."""
WINDOWS_FROM = 256
"""Features from which the product dwarfs a look at each window of its tiles."""
SINGLE_FROM_VALUES = 1 << 22
"""Stored values below which Krylov gains too little from single precision."""
WIDTHS = (8, 16, 32, 48, 64, 96, 128, 192, 256)
"""Of a Krylov block: whole vector registers, or a few of them."""
ITERATIONS = 12
"""A usual count for filling gaps from the model."""


@dataclass(frozen=True)
class Demand:
    """A job, apart from its matrix."""

    options: Options
    memory: int
    crew: Crew
    solvers: tuple[str, ...]
    n_groups: int = 1
    other_bytes: int = 0
    """Labels, weights and earlier summaries."""
    at_least: int = 1
    """Components that a share of variance is known to need."""
    single: bool = True


@dataclass(frozen=True)
class Plan:
    """What a fit will do, forecast before any data are read.

    Attributes
    ----------
    solver : str
    passes : int
        Sweeps over the data, from storage or from memory. For ``krylov``, ``gradient`` and
        ``missing="iterate"`` it is a usual count: they go on until they converge.
    peak_memory : int
        The most bytes that the fit adds to a process.
    memory : int
        The budget, in bytes.
    shape : tuple of int
        Samples and features.
    """

    solver: str
    passes: int
    peak_memory: int
    memory: int
    shape: tuple[int, int]
    tiling: Tiling
    setting: Setting
    seconds: float
    """A rough cost, to compare plans."""
    final_seconds: float

    def __repr__(self) -> str:
        return plan_sheet(self).text()

    def _repr_html_(self) -> str:
        return plan_sheet(self).html()


def plan_fit(matrix: Matrix, demand: Demand) -> Plan:
    """Raises `BudgetError`, with the smallest budget that would do, if nothing fits."""
    best, smallest = None, float("inf")
    for solver, reading in _methods(matrix, demand):
        if best and _preference(best) <= _handicap(solver, matrix.shape):
            continue
        for plans in _families(solver, reading, demand):
            for plan in plans:
                # The arithmetic between passes is the same however the panels are cut.
                if best and _preference(best) <= plan.final_seconds + _handicap(solver, plan.shape):
                    break
                smallest = min(smallest, plan.peak_memory)
                if plan.peak_memory <= demand.memory:
                    best = plan if best is None else min(best, plan, key=_preference)
                    break
    if best is None:
        raise refusal(matrix, smallest, demand.memory)
    return best


def refusal(matrix: Matrix, needed: float, memory: int, advice: str = "") -> BudgetError:
    reading = Reading.of(matrix, False)
    chunk = reading.chunk_cells * reading.cell
    if not advice:
        advice = "ask for fewer components"
        if chunk * 8 > needed:
            advice = f"store the data in smaller chunks (one is {in_words(chunk)})"
        if reading.pooled:
            advice += ", or pass the Zarr store itself, which takes less memory than Dask does"
    return BudgetError(
        f"{matrix.shape[0]:,} samples of {matrix.shape[1]:,} features do not fit in a memory "
        f'budget of {in_words(memory)}. The smallest that would do is memory="{in_words(needed)}" '
        f"(--memory). Give that, or {advice}."
    )


def _preference(plan: Plan) -> float:
    """Krylov's cost is a guess at the spectrum, and only two solvers leave a summary to merge."""
    return plan.seconds * (1.15 if plan.solver == "krylov" else 1) + _handicap(
        plan.solver, plan.shape
    )


def _handicap(solver: str, shape: tuple[int, int]) -> float:
    if shape[1] <= MERGEABLE_WIDTH:
        return {"krylov": 0.3, "gram": 0.1}.get(solver, 0)
    return 0.05 * (solver == "krylov")


def _methods(matrix: Matrix, demand: Demand) -> Iterator[tuple[str, Reading]]:
    along = Reading.of(matrix, False)
    (n, d), solvers = matrix.shape, demand.solvers
    if len(solvers) > 1:
        # Each is the other's exact twin, and the cheaper on its own side of the diagonal.
        idle = "tsqr" if n > d else "covariance"
        twins = {"tsqr", "covariance"} <= set(solvers)
        solvers = tuple(s for s in solvers if not (twins and s == idle))
        if d > MERGEABLE_WIDTH and twins and "gram" in solvers:
            solvers = tuple(s for s in solvers if s != "tsqr")
    for solver in solvers:
        if solver != "gram":
            yield solver, along
        # Rounds of filling start from the last components, which helps Krylov only along rows.
        if solver == "gram" or (solver == "krylov" and demand.options.missing != "iterate"):
            yield solver, Reading.of(matrix, True)


def _families(solver: str, reading: Reading, demand: Demand) -> Iterator[Iterator[Plan]]:
    """Runs of plans, each in order of rising time and falling memory."""
    crew = demand.crew
    threads = crew.threads if reading.lines * reading.width > THREADS_FROM or crew.remote else 1
    while threads:
        for cut in (reading.tilings, reading.slab_tilings)[: 1 + (reading.band > 1)]:
            for setting in _settings(solver, reading, demand):
                least = _least_lines(solver, reading, setting, demand.options)
                # Passes over held panels are so short that longer panels save much scheduling.
                long = 4 * reading.panel_lines
                for lines in [least, long] if solver == "krylov" and long > least else [least]:
                    tilings = cut(lines, threads, crew)
                    yield (_plan(solver, reading, t, setting, demand) for t in tilings)
        threads //= 2


def _least_lines(solver: str, reading: Reading, setting: Setting, options: Options) -> int:
    """Enough lines to dwarf the work that each panel's summary costs."""
    if solver == "krylov":
        return int(6 * setting.width / (reading.density or 1) ** 0.5)
    if solver in ("sketch", "gradient"):
        return max(24 * setting.components, options.batch_size or 1)
    if solver == "tsqr":
        return 16 * reading.width if reading.lines > reading.width else 1
    return min(10 * reading.width, 8192)


def _settings(solver: str, r: Reading, demand: Demand) -> Iterator[Setting]:
    asked, most = demand.options.n_components, min(r.lines, r.width)
    share = isinstance(asked, float) and asked < 1
    k = min(asked, most) if isinstance(asked, int) else most
    single = demand.single and demand.options.tol >= 1e-6
    if solver in ("covariance", "gram"):
        slow = r.lines * r.width * (r.width / 65e9 + TOUCH) > SINGLE_FROM
        many = r.lines >= SINGLE_FROM_TILES * tile_height(r.width)
        least = (
            SINGLE_FROM_WIDTH_BY_WINDOW if needs_windows(r.lines, r.width, k) else SINGLE_FROM_WIDTH
        )
        reach = solver == "gram" or (many and r.width >= least)
        # The last variance of all is seldom within reach.
        single = single and slow and reach and (share or k < most)
        yield Setting(k, single)
        while share and solver == "gram" and (k := k // 2) >= demand.at_least:
            yield Setting(k, single)
    elif solver == "krylov":
        k = min(max(2 * demand.at_least, 64), most) if share else k
        single = single and k < most and r.lines * r.width * (r.density or 1) > SINGLE_FROM_VALUES
        followed = k + SPARE
        # A wider block takes fewer passes and more arithmetic. Reading decides between them.
        widths = [w for w in WIDTHS if followed / 16 <= w <= 4 * followed or w in (8, 256)]
        for width in widths if r.density is None else [w for w in widths if w <= 64]:
            least = 2 * followed + 2 * width
            sizes = followed + 4 * width, 5 * width, 6 * width, 3 * followed + 4 * width
            for capacity in sorted({least, *(size for size in sizes if size > least)}):
                yield Setting(k, single, min(width, r.width), min(capacity, r.width))
    else:
        yield Setting(k, width=min(k + 2, r.width))


def _plan(solver: str, r: Reading, tiling: Tiling, setting: Setting, demand: Demand) -> Plan:
    crew, missing = demand.crew, demand.options.missing
    cost = COSTS[solver](r, tiling, setting)
    # Idle cores help BLAS only as far as the budget has room for their workspace.
    while (peak := _peak(r, tiling, setting, cost, demand)) > demand.memory:
        if tiling.blas_threads <= tiling.threads:
            break
        tiling = replace(tiling, blas_threads=max(tiling.blas_threads // 2, tiling.threads))
    if solver == "covariance" and r.width <= 512:
        # It may fall short, and its exact twin should then keep to the forecast.
        twin = _peak(r, tiling, setting, COSTS["tsqr"](r, tiling, setting), demand)
        peak = max(peak, min(twin, demand.memory))

    line = r.width * (r.wide if missing != "drop" and cost.held_cell else cost.held_cell)
    held = 0
    if line and tiling.slab is None and peak < demand.memory:
        room = (demand.memory - peak) * crew.workers / (1.5 if crew.workers > 1 else 1.02)
        held = min(int(room / line), r.lines)
        held -= held % tiling.length * (held < r.lines)
        peak += held * line * (1.5 / crew.workers if crew.workers > 1 else 1.02)
    stays = 1 if tiling.slab is not None and tiling.slab >= r.lines else held / r.lines

    if solver == "krylov" and starts_early(tiling.across, stays == 1 or r.in_memory):
        cost = replace(cost, sweeps=cost.sweeps - 1)
    again = (cost.sweeps - 1) * (1 - stays)
    preparing = (cost.sweeps - 1) * (1 - held / r.lines) * r.lines * r.width * TOUCH
    preparing *= 1 if r.density is None else 4 * r.density
    tasks = tiling.threads * crew.workers
    seconds = (r.seconds(tiling) * (1 + again) + preparing) / tasks
    # BLAS threads within one task share only part of its work.
    seconds += cost.seconds / (tasks * tiling.blas_threads**0.6)
    seconds += TASK_SECONDS * cost.sweeps * r.lines / tiling.length
    final_seconds = cost.final_seconds / crew.threads**0.5

    shape = (r.width, r.lines) if r.across else (r.lines, r.width)
    asked = demand.options.n_components
    if isinstance(asked, float) and setting.components < min(shape) and peak <= demand.memory:
        # Nobody knows yet how many components a share takes, so any number must be allowed for.
        peak = min(peak + 8 * min(shape) * shape[1] * r.wide, demand.memory)
    rounds = {"drop": 1, "mean": 1, "iterate": ITERATIONS}[missing]
    sweeps = cost.sweeps + (r.across and missing == "iterate")
    passes = (sweeps * rounds + (missing != "drop")) * tiling.reads
    return Plan(
        solver,
        passes,
        int(peak),
        demand.memory,
        shape,
        replace(tiling, held=held),
        setting,
        seconds + final_seconds,
        final_seconds,
    )


def needs_windows(lines: int, width: int, components: int) -> bool:
    """Whether a single-precision covariance takes the tighter, slower bound on its rounding.

    The later a component, the smaller its variance beside that rounding, and the fewer
    the tiles, the less of it averages out.
    """
    few = lines < WHOLE_TILES_FROM * dithered_height(width)
    return few or width >= WINDOWS_FROM or components > width / 4


def starts_early(across: bool, at_hand: bool) -> bool:
    """Whether Krylov's first product shares the pass that finds the means, to save a read."""
    return not (across or at_hand)


def _peak(r: Reading, tiling: Tiling, setting: Setting, cost: Cost, demand: Demand) -> float:
    n, d = (r.width, r.lines) if r.across else (r.lines, r.width)
    alone = r.lines <= tiling.length
    task = cost.task_bytes + 40 * (n if r.across else tiling.length)
    if demand.options.missing != "drop":
        task += 2 * tiling.length * r.width * r.wide
    # Means and sums: of all the features, and of those in each panel.
    groups = demand.n_groups if r.across else min(demand.n_groups, tiling.length)
    moments = (6 * demand.n_groups + 12) * d * r.wide
    own = (4 * groups + 4) * r.wide * (tiling.length if r.across else d)
    waiting = (cost.summary_bytes + own) * (1 if alone else tiling.threads + 2)
    during = r.bytes(tiling, demand.crew) + tiling.threads * task + waiting + cost.kept_bytes
    model = 3 * setting.components * d * r.wide
    slab = (tiling.slab or 0) * r.width * r.cell
    # What threads free stays in their own malloc arenas, out of the last step's reach.
    after = slab + min(during / 2, 64 * MB * tiling.threads) + max(cost.final_bytes, model)
    threads = THREAD * max(tiling.threads, tiling.blas_threads)
    fixed = BASE + min(threads, n * d * r.wide) + demand.other_bytes
    if demand.options.missing == "iterate":
        fixed += 3 * model  # Earlier rounds' loadings, from which the next is extrapolated.
        fixed += r.across * (2 * tiling.threads + 6) * n * setting.components**2 * r.wide
    return fixed + moments + max(during, after)
