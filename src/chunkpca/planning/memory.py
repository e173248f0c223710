"""The most memory that a fit adds to a process."""

from __future__ import annotations

from dataclasses import dataclass

from chunkpca.engine.tiling import Tiling
from chunkpca.planning.costs import Cost, Demand, Setting
from chunkpca.planning.read_cost import MB, ReadCost

BASE = 10 * MB
"""Python objects, and code that is paged in."""
THREAD = 5 * MB
"""A thread's stack, BLAS workspace and cache-sized tiles."""

_ARENA = 64 * MB
"""The most that glibc keeps, of what one thread has freed, out of the other threads' reach."""
_SAMPLE_BYTES = 40
"""Of index arrays and masks, for each sample in a panel."""
_MODEL_COPIES = 3
"""Of the components, while they are signed, completed and spread over the features."""
_SHARE_COPIES = 8
"""Of all possible components, which a share of variance may turn out to need."""
_HELD_HERE, _HELD_ON_CLUSTER = 1.02, 1.5
"""Bytes set aside for each byte of held panels. Workers do not get equal shares of them."""


@dataclass(frozen=True)
class Forecast:
    """The memory of one setting of a solver on one tiling."""

    reading: ReadCost
    tiling: Tiling
    setting: Setting
    demand: Demand

    def peak(self, cost: Cost) -> float:
        """Without held panels: what is always there, and the larger of the fit's two stages."""
        passes = self._in_passes(cost)
        return self._throughout() + max(passes, self._at_the_end(cost, passes))

    def held(self, cost: Cost, room: float) -> tuple[int, float]:
        """How many lines stay in memory between passes, given `room`, and the bytes they take."""
        reading, tiling, workers = self.reading, self.tiling, self.demand.workers.processes
        if not cost.held_cell or tiling.slab is not None or room <= 0:
            return 0, 0
        # Filled panels are in double precision.
        cell = cost.held_cell if self.demand.options.missing == "drop" else reading.wide
        line = reading.width * cell * (_HELD_ON_CLUSTER if workers > 1 else _HELD_HERE) / workers
        lines = int(room / line)
        lines = reading.lines if lines >= reading.lines else lines - lines % tiling.length
        return lines, lines * line

    def for_a_share(self) -> float:
        """Bytes for the components beyond `Setting.components` that a share may take."""
        most, n_features = min(self.reading.shape), self.reading.shape[1]
        if isinstance(self.demand.options.n_components, float) and self.setting.components < most:
            return _SHARE_COPIES * most * n_features * self.reading.wide
        return 0

    def _throughout(self) -> float:
        reading, demand = self.reading, self.demand
        n_samples, n_features = reading.shape
        threads = THREAD * max(self.tiling.threads, self.tiling.blas_threads)
        # Each group's shift and remainder are held three times in a merge, beside a dozen vectors.
        moments = (6 * demand.n_groups + 12) * n_features * reading.wide
        total = BASE + min(threads, n_samples * n_features * reading.wide)
        return total + demand.other_bytes + self._for_filling_rounds() + moments

    def _for_filling_rounds(self) -> float:
        if self.demand.options.missing != "iterate":
            return 0
        # The next round is extrapolated from the loadings of the last three.
        loadings = 3 * self._model()
        if not self.reading.by_columns:
            return loadings
        # Strips of features sum each sample's normal equations.
        equations = self.reading.shape[0] * self.setting.components**2 * self.reading.wide
        return loadings + (2 * self.tiling.threads + 6) * equations

    def _in_passes(self, cost: Cost) -> float:
        reading, tiling, n_groups = self.reading, self.tiling, self.demand.n_groups
        if reading.by_columns:
            n_samples, n_features = reading.width, tiling.length
        else:
            n_samples, n_features = tiling.length, reading.width
            n_groups = min(n_groups, n_samples)
        task = cost.task_bytes + _SAMPLE_BYTES * n_samples
        if self.demand.options.missing != "drop":  # A filled copy of the panel, and its masks.
            task += 2 * n_samples * n_features * reading.wide
        summary = cost.summary_bytes + (4 * n_groups + 4) * n_features * reading.wide
        # One summary for each thread, the running total, and their merger.
        n_summaries = 1 if reading.lines <= tiling.length else tiling.threads + 2
        panels = reading.bytes(tiling, self.demand.workers)
        return panels + tiling.threads * task + n_summaries * summary + cost.kept_bytes

    def _at_the_end(self, cost: Cost, in_passes: float) -> float:
        slab = (self.tiling.slab or 0) * self.reading.width * self.reading.cell
        stranded = min(in_passes / 2, _ARENA * self.tiling.threads)
        return slab + stranded + max(cost.final_bytes, self._model())

    def _model(self) -> float:
        return _MODEL_COPIES * self.setting.components * self.reading.shape[1] * self.reading.wide
