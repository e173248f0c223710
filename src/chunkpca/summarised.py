"""Factorising a model's summary, which waits until a result is asked for, within the budget."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca.core.block import BadValue
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.engine.budget import budget
from chunkpca.engine.matrix import Field, Matrix
from chunkpca.engine.scheduler import Workers
from chunkpca.errors import BudgetError, InputError, NotFittedError
from chunkpca.labels.features import Features
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.planning.search import plan_fit
from chunkpca.solvers import driver
from chunkpca.solvers.problem import Summary
from chunkpca.solvers.table import grower
from chunkpca.state import State

_SURELY = 24, 32 << 20
"""So many copies of the rows, and so many bytes, hold any plan. Small batches skip planning."""


def solved(state: State, memory: int | None = None) -> State:
    """`memory` takes the place of the budget that the summary was made under."""
    if state.model is not None:
        return state
    if lack := state.seen.lack():
        raise NotFittedError(
            f"This model holds only part of its data, so it has no results. {lack} Merge all the "
            "parts first (chunkpca merge)."
        )
    return factorised(state, memory)


def factorised(state: State, memory: int | None = None) -> State:
    summary, options = state.summary, state.options
    assert summary is not None
    allowed = replace(options, memory=memory or options.memory)
    check_summary_fits(height(summary), state.features.size, summary.moments.shift.dtype, allowed)
    with naming(state.features):
        model, summary = driver.finish(summary, state.recipe, options, state.input_eps)
    solver = "sketch" if isinstance(summary, Sketch) else "tsqr"
    return replace(state, model=model, summary=summary, solver=solver)


@contextmanager
def naming(features: Features) -> Iterator[None]:
    """Give a bad value's feature its name."""
    try:
        yield
    except BadValue as bad:
        raise InputError(bad.explain(features.name(bad.column))) from None


def height(summary: Summary | None) -> int:
    """The rows that a summary holds."""
    if summary is None:
        return 0
    if isinstance(summary, Triangle):
        return summary.height
    return len(summary.factor if isinstance(summary, Sketch) else summary.matrix)


def check_summary_fits(rows: int, width: int, dtype: np.dtype[Any], options: Options) -> None:
    """Factorising a summary of so many rows takes what a fit of those rows would."""
    memory, (copies, spare) = budget(options.memory), _SURELY
    if not rows or copies * rows * width * dtype.itemsize + spare <= memory:
        return
    stand_in = Matrix((Field.of(np.broadcast_to(np.zeros((), dtype), (rows, width)), [0], [1]),))
    solver = grower(options)
    try:
        plan_fit(stand_in, Demand(replace(options, missing="drop"), memory, Workers(), (solver,)))
    except BudgetError as error:
        reworded = str(error).replace(f"{rows:,} samples", f"A summary's {rows:,} rows", 1)
        raise too_large(BudgetError(reworded), options) from None


def too_large(error: BudgetError, options: Options) -> BudgetError:
    if not grower(options).exact:
        return error
    return BudgetError(
        f"{error} An exact summary that can be merged is too large here. For an approximate one "
        'start again with solver="sketch" (--solver sketch), or fit all the data at once on a '
        "cluster (--scheduler)."
    )
