"""From a plan to the memory that a batch job should ask for."""

from __future__ import annotations

from dataclasses import dataclass
from math import ceil

import psutil

from chunkpca.budget import in_words
from chunkpca.data import Data
from chunkpca.errors import BudgetError
from chunkpca.labels.arranging import arrange
from chunkpca.options import Options
from chunkpca.planning.plan import Plan
from chunkpca.planning.reading import MB
from chunkpca.planning.rows import plan_rows
from chunkpca.tasks.schedule import current_crew

LATER_IMPORTS = 170 * MB
"""SciPy, Dask's arrays, xarray and Arrow, which planning does not load."""
SMALLEST_BUDGET = 128 * MB
MARGIN = 1.2


@dataclass(frozen=True)
class Request:
    budget: int
    """For ``--memory``. It covers the fit and the writing of scores."""
    total: int
    """For the batch scheduler: every local process, with its interpreter and libraries."""

    def facts(self) -> dict[str, int]:
        return {"batch_request": self.total, "batch_memory": self.budget}

    def advice(self, each_worker: bool) -> str:
        return (
            f"Ask a batch scheduler for {in_words(self.total)}{' for each worker' * each_worker} "
            f"(SLURM: --mem={ceil(self.total / 2**20)}M), and pass --memory "
            f"{in_words(self.budget)}.\nWithout --memory, the budget is half of the job's limit."
        )


def request_for(plan: Plan, data: Data, options: Options, local_workers: int) -> Request:
    # The margin leaves room for a fit that finds it needs more precision.
    budget = max(min(plan.peak_memory * MARGIN, plan.memory), min(SMALLEST_BUDGET, plan.memory))
    while not _scores_fit(data, options, int(budget)):
        budget *= MARGIN
    budget = ceil(budget / 1e7) * 10**7
    process = budget + psutil.Process().memory_info().rss + LATER_IMPORTS
    return Request(budget, ceil(process * (1 + local_workers) * MARGIN / 1e8) * 10**8)


def _scores_fit(data: Data, options: Options, budget: int) -> bool:
    matrix = arrange(data, options.sample_dims).matrix
    # Until the fit, a share of variance may mean any number of modes.
    modes = options.n_components if isinstance(options.n_components, int) else min(matrix.shape)
    cell = 16 if matrix.dtype.kind == "c" else 8
    model = 3 * (modes + 1) * matrix.shape[1] * cell
    try:
        plan_rows(matrix, modes * cell, model, budget, current_crew(), options.missing != "iterate")
    except BudgetError:
        return False
    return True
