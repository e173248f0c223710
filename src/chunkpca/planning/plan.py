"""What a fit will do, or why it cannot be done."""

from __future__ import annotations

from dataclasses import dataclass

from chunkpca.budget import in_words
from chunkpca.display import plan_sheet
from chunkpca.errors import BudgetError
from chunkpca.matrix import Matrix
from chunkpca.planning.costs import Setting
from chunkpca.planning.reading import Reading
from chunkpca.tasks.tiling import Tiling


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
    iterative: bool

    def __repr__(self) -> str:
        return plan_sheet(self).text()

    def _repr_html_(self) -> str:
        return plan_sheet(self).html()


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
