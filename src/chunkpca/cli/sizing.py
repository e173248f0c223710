"""The memory that a fit and its scores need together, and that a batch job should ask for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import ceil

import psutil

from chunkpca import fit
from chunkpca.data import Data
from chunkpca.engine.budget import budget as budget_of
from chunkpca.engine.budget import in_words
from chunkpca.engine.matrix import Matrix
from chunkpca.engine.scheduler import current_workers
from chunkpca.errors import BudgetError
from chunkpca.labels.arranging import arrange
from chunkpca.options import Options
from chunkpca.planning.plan import Plan, refusal
from chunkpca.planning.read_cost import MB
from chunkpca.planning.rows import plan_rows

LATER_IMPORTS = 170 * MB
"""SciPy, Dask's arrays, xarray and Arrow, which planning does not load."""
SMALLEST_BUDGET = 128 * MB
MARGIN = 1.2


@dataclass(frozen=True)
class BatchRequest:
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


def request_for(plan: Plan, data: Data, options: Options, local_workers: int) -> BatchRequest:
    # The margin leaves room for a fit that finds it needs more precision.
    budget = max(min(plan.peak_memory * MARGIN, plan.memory), min(SMALLEST_BUDGET, plan.memory))
    budget = ceil(_raised_for_scores(int(budget), _matrix(data, options), options) / 1e7) * 10**7
    process = budget + psutil.Process().memory_info().rss + LATER_IMPORTS
    return BatchRequest(budget, ceil(process * (1 + local_workers) * MARGIN / 1e8) * 10**8)


def check_scores_fit(data: Data, options: Options) -> None:
    """Refuse before the fit a budget in which its scores could not be written."""
    matrix, given = _matrix(data, options), budget_of(options.memory, current_workers())
    fewest = 1 if isinstance(options.n_components, float) else options.n_components
    if (needed := _raised_for_scores(given, matrix, replace(options, n_components=fewest))) > given:
        try:
            fit.plan(data, replace(options, memory=needed))
        except BudgetError:
            return  # The fit needs more still, and will say so.
        raise refusal(matrix, needed, given)


def _matrix(data: Data, options: Options) -> Matrix:
    return arrange(data, options.sample_dims).matrix


def _raised_for_scores(budget: int, matrix: Matrix, options: Options) -> int:
    # Until the fit, a share of variance may mean any number of modes.
    count, most = options.n_components, min(matrix.shape)
    modes = min(count, most) if isinstance(count, int) else most
    cell = 16 if matrix.dtype.kind == "c" else 8
    row = modes * (cell // 2 if matrix.dtype.char in "efF" else cell)
    model = 3 * (modes + 1) * matrix.shape[1] * cell
    while matrix.shape[0] * modes:
        try:
            plan_rows(matrix, row, model, budget, current_workers(), options.missing != "iterate")
            break
        except BudgetError:
            budget = ceil(budget * 1.02 / 1e6) * 10**6
    return budget
