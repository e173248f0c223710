"""The cheapest way to fit a matrix inside a budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from chunkpca.engine.matrix import Matrix
from chunkpca.engine.tiling import Tiling
from chunkpca.planning.costs import Cost, Costed, Demand, Setting, touch_seconds
from chunkpca.planning.memory import Forecast
from chunkpca.planning.plan import Plan, refusal
from chunkpca.planning.read_cost import ReadCost

THREADS_FROM = 1 << 19
"""Fewer values than this are one task."""
_TASK_SECONDS = 5e-4
"""Of scheduling for each panel, which no thread can share."""
_BLAS_SCALING, _FINAL_SCALING = 0.6, 0.5
"""The power of their count by which BLAS threads speed up a task, and the work between passes."""
_FILLING_ROUNDS = 12
"""A usual count for filling gaps from the model."""


def plan_fit(matrix: Matrix, demand: Demand) -> Plan:
    """Raises `BudgetError`, with the smallest budget that would do, if nothing fits."""
    best, lowest, smallest = None, float("inf"), float("inf")
    for solver, reading in _methods(matrix, demand):
        if solver.handicapped(0, matrix.shape) >= lowest:
            continue
        for plans in _families(solver, reading, demand):
            for plan in plans:
                # The arithmetic between passes is the same however the panels are cut.
                if solver.handicapped(plan.final_seconds, matrix.shape) >= lowest:
                    break
                smallest = min(smallest, plan.peak_memory)
                if plan.peak_memory <= demand.memory:
                    if (seconds := solver.handicapped(plan.seconds, matrix.shape)) < lowest:
                        best, lowest = plan, seconds
                    break
    if best is None:
        raise refusal(matrix, smallest, demand.memory)
    return best


def _methods(matrix: Matrix, demand: Demand) -> Iterator[tuple[Costed, ReadCost]]:
    """Each solver that could be the best, with each direction in which it can read."""
    by_rows, names = ReadCost.of(matrix, False), [solver.name for solver in demand.solvers]
    for solver in demand.solvers:
        if not solver.is_outdone(matrix.shape, names):
            for by_columns in solver.directions(demand.options):
                yield solver, ReadCost.of(matrix, True) if by_columns else by_rows


def _families(solver: Costed, reading: ReadCost, demand: Demand) -> Iterator[Iterator[Plan]]:
    """Runs of plans, each in order of rising time and falling memory."""
    workers = demand.workers
    threads = (
        workers.threads if reading.lines * reading.width > THREADS_FROM or workers.remote else 1
    )
    cuts = [reading.tilings, reading.slab_tilings] if reading.band > 1 else [reading.tilings]
    while threads:
        for cut in cuts:
            for setting in solver.settings(reading, demand):
                for lines in solver.panel_lines(reading, setting, demand.options):
                    tilings = cut(lines, threads, workers)
                    yield (_plan(solver, reading, t, setting, demand) for t in tilings)
        threads //= 2


def _plan(
    solver: Costed, reading: ReadCost, tiling: Tiling, setting: Setting, demand: Demand
) -> Plan:
    cost = solver.cost(reading, tiling, setting)
    forecast, working = _with_affordable_blas(Forecast(reading, tiling, setting, demand), cost)
    if fallback := solver.fallback_cost(reading, tiling, setting):
        working = max(working, min(forecast.peak(fallback), demand.memory))
    held, held_bytes = forecast.held(cost, demand.memory - working)
    tiling = replace(forecast.tiling, held=held)
    needed = working + held_bytes
    # Room for a share of variance is taken only from what the budget has to spare.
    peak = max(needed, min(needed + forecast.for_a_share(), demand.memory))

    at_hand = reading.in_memory or _share_in_memory(reading, tiling) == 1
    sweeps = cost.sweeps - solver.sweeps_saved(reading.by_columns, at_hand)
    final_seconds = cost.final_seconds / demand.workers.threads**_FINAL_SCALING
    return Plan(
        solver=solver.name,
        passes=_with_filling(sweeps, reading, demand) * tiling.reads,
        peak_memory=int(peak),
        memory=demand.memory,
        shape=reading.shape,
        tiling=tiling,
        setting=setting,
        seconds=_pass_seconds(reading, tiling, cost, sweeps, demand) + final_seconds,
        final_seconds=final_seconds,
        iterative=solver.iterative,
    )


def _with_affordable_blas(forecast: Forecast, cost: Cost) -> tuple[Forecast, float]:
    """The forecast with only as many BLAS threads as the budget has room for, and its peak."""
    while (peak := forecast.peak(cost)) > forecast.demand.memory:
        tiling = forecast.tiling
        if tiling.blas_threads <= tiling.threads:
            break
        fewer = max(tiling.blas_threads // 2, tiling.threads)
        forecast = replace(forecast, tiling=replace(tiling, blas_threads=fewer))
    return forecast, peak


def _share_in_memory(reading: ReadCost, tiling: Tiling) -> float:
    """Of the lines, those that need not be read again for a later pass."""
    if tiling.slab is not None and tiling.slab >= reading.lines:
        return 1
    return tiling.held / reading.lines


def _pass_seconds(
    reading: ReadCost, tiling: Tiling, cost: Cost, sweeps: int, demand: Demand
) -> float:
    """Of all the passes: reading and preparing, arithmetic, and scheduling."""
    reads = 1 + (sweeps - 1) * (1 - _share_in_memory(reading, tiling))
    preparations = (sweeps - 1) * (1 - tiling.held / reading.lines)
    on_one_thread = reading.seconds(tiling) * reads + touch_seconds(reading) * preparations
    on_one_thread += cost.seconds / tiling.blas_threads**_BLAS_SCALING
    scheduling = _TASK_SECONDS * sweeps * reading.lines / tiling.length
    return float(on_one_thread / (tiling.threads * demand.workers.processes) + scheduling)


def _with_filling(sweeps: int, reading: ReadCost, demand: Demand) -> int:
    """The sweeps of a whole fit, with those that find the means and fill gaps from the model."""
    if demand.options.missing == "drop":
        return sweeps
    if demand.options.missing == "mean":
        return 1 + sweeps
    # Strips of features need a sweep in each round to find the samples' scores.
    return 1 + _FILLING_ROUNDS * (sweeps + 1 if reading.by_columns else sweeps)
