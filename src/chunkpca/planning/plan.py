"""What a fit will do, or why it cannot be done."""

from __future__ import annotations

from dataclasses import dataclass

from chunkpca.engine.budget import in_words
from chunkpca.engine.matrix import Matrix
from chunkpca.engine.tiling import Tiling
from chunkpca.errors import BudgetError
from chunkpca.planning.costs import Setting
from chunkpca.planning.read_cost import ReadCost
from chunkpca.sheet import Sheet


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
        return self._sheet().text()

    def _repr_html_(self) -> str:
        return self._sheet().html()

    def _sheet(self) -> Sheet:
        peak, budget = in_words(self.peak_memory), in_words(self.memory)
        return Sheet(
            f"Plan for {self.shape[0]:,} samples × {self.shape[1]:,} features",
            {
                "solver": self.solver,
                "passes": f"about {self.passes}" if self.iterative else str(self.passes),
                "peak memory": f"{peak}, in a budget of {budget}",
            },
        )


def refusal(matrix: Matrix, needed: float, memory: int, advice: str = "") -> BudgetError:
    reading = ReadCost.of(matrix, False)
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
