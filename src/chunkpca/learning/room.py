"""Whether a summary, and the model that comes of it, fit in the budget."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca.budget import budget
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.errors import BudgetError
from chunkpca.matrix import Field, Matrix
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.planning.search import plan_fit
from chunkpca.solvers.problem import Summary
from chunkpca.solvers.table import grower
from chunkpca.tasks.schedule import Crew

_SURELY = 24, 32 << 20
"""So many copies of the rows, and so many bytes, hold any plan. Small batches skip planning."""


def height(summary: Summary | None) -> int:
    """The rows that a summary holds."""
    if summary is None:
        return 0
    if isinstance(summary, Triangle):
        return summary.height
    return len(summary.factor if isinstance(summary, Sketch) else summary.matrix)


def check_room(rows: int, width: int, dtype: np.dtype[Any], options: Options) -> None:
    """Factorising a summary of so many rows takes what a fit of those rows would."""
    memory, (copies, spare) = budget(options.memory), _SURELY
    if not rows or copies * rows * width * dtype.itemsize + spare <= memory:
        return
    stand_in = Matrix((Field.of(np.broadcast_to(np.zeros((), dtype), (rows, width)), [0], [1]),))
    solver = grower(options)
    try:
        plan_fit(stand_in, Demand(replace(options, missing="drop"), memory, Crew(), (solver,)))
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
