"""What the planner asks of a solver, and the estimates that several solvers share.

The rates are those of one current core. Only their ratios steer the choice of solver.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar

from chunkpca.core.kernels.products import tile_height
from chunkpca.core.kernels.sparse import DENSE_FROM
from chunkpca.engine.scheduler import Workers
from chunkpca.engine.tiling import Tiling
from chunkpca.options import Options
from chunkpca.planning.read_cost import ReadCost

SINGLE, DOUBLE = 1 / 150e9, 1 / 65e9
"""Seconds for a floating-point operation in a large product, such as a tile's Gram matrix."""
TOUCH = 4e-10
"""Seconds to centre, add or copy a value that comes from memory."""
SINGLE_FROM = 0.15
"""Seconds of arithmetic below which single precision gains too little."""
MERGEABLE_WIDTH = 2048
"""Up to this many features, a model that can be updated is worth some speed."""

_SPARSE_TOUCHES = 4
"""A non-zero takes as long to handle as so many dense values."""
_SPARSE_TERM = 5e-9
"""Seconds for each term of a product of two sparse matrices."""
_SPARSE_COPIES = 3
"""Of a panel's non-zeros, while they are scaled, weighted and converted."""
_ALL_EIGENPAIRS, _FEW_EIGENPAIRS = 8e-11, 3e-11
"""Seconds for the eigenvectors of a real matrix, over the cube of its size."""
_EIGH_MATRICES = 4.2
"""Copies of a matrix that LAPACK holds while it finds all its eigenvectors."""


@dataclass(frozen=True)
class Setting:
    """How a solver is run. What its fields mean for each is in that solver's own file."""

    components: int
    """The most that there is room for."""
    single: bool = False
    width: int = 0
    capacity: int = 0


@dataclass(frozen=True)
class Cost:
    sweeps: int
    seconds: float
    """Of arithmetic in tasks, on one thread."""
    final_seconds: float
    """Of arithmetic between and after the passes. It does not depend on the tiling."""
    task_bytes: float
    summary_bytes: float
    """Of each summary on its way to being merged."""
    kept_bytes: float
    """Kept by the solver during the passes."""
    final_bytes: float
    held_cell: float = 0
    """Bytes of each value that stays in memory between passes."""


@dataclass(frozen=True)
class Demand:
    """A job, apart from its matrix."""

    options: Options
    memory: int
    workers: Workers
    solvers: tuple[Costed, ...]
    n_groups: int = 1
    other_bytes: int = 0
    """Labels, weights and earlier summaries."""
    at_least: int = 1
    """Components that a share of variance is known to need."""
    single: bool = True
    """False once single precision has fallen short."""

    @property
    def is_share(self) -> bool:
        """Whether the count of components depends on their variances."""
        return isinstance(self.options.n_components, float) and self.options.n_components < 1

    @property
    def allows_single(self) -> bool:
        return self.single and self.options.tol >= 1e-6

    def components(self, reading: ReadCost) -> int:
        """The most that the job can want."""
        asked, most = self.options.n_components, min(reading.lines, reading.width)
        return min(asked, most) if isinstance(asked, int) else most


class Costed(ABC):
    """A solver as the planner sees it: the ways in which it can run, and what each costs."""

    name: ClassVar[str]
    iterative: ClassVar[bool] = False
    """Whether it goes on until it converges, so that its passes are only a usual count."""

    @abstractmethod
    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        """The least lines that dwarf the work on a panel's summary, and any other length to try."""

    @abstractmethod
    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost: ...

    def settings(self, reading: ReadCost, demand: Demand) -> Iterator[Setting]:
        """Every setting that is worth planning."""
        yield Setting(demand.components(reading))

    def directions(self, options: Options) -> tuple[bool, ...]:
        """The values of `ReadCost.by_columns` that it can work with."""
        return (False,)

    def is_outdone(self, shape: tuple[int, int], rivals: Collection[str]) -> bool:
        """Whether one of `rivals` is sure to be the better choice for this shape."""
        return False

    def handicapped(self, seconds: float, shape: tuple[int, int]) -> float:
        """A plan's seconds as they count in the choice among solvers."""
        return seconds

    def fallback_cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost | None:
        """The cost of a solver that may take over, if the forecast should cover it too."""
        return None

    def sweeps_saved(self, by_columns: bool, at_hand: bool) -> int:
        """Of `Cost.sweeps`, once it is known whether all the data stay in memory."""
        return 0


def eigh_cost(size: int, count: int, wide: int) -> tuple[float, float]:
    """The seconds and bytes for `count` eigenpairs of a matrix with values of `wide` bytes."""
    few = size > 256 and count < size / 6
    seconds = size**3 * (_FEW_EIGENPAIRS if few else _ALL_EIGENPAIRS) * (wide / 8) ** 2
    return seconds, wide * size * (size + 3 * count if few else _EIGH_MATRICES * size)


def gram_seconds(reading: ReadCost, single: bool) -> float:
    """For the Gram matrix of all the lines."""
    lines, width, density = reading.lines, reading.width, reading.density
    if density is not None and density < DENSE_FROM:
        return lines * (width * density) ** 2 * _SPARSE_TERM
    return lines * width**2 * (SINGLE if single else DOUBLE) * (reading.wide / 8) ** 2


def gram_gains_from_single(reading: ReadCost, demand: Demand) -> bool:
    """Whether the Gram matrix of all the lines is worth trying in single precision."""
    slow = reading.lines * reading.width * (reading.width * DOUBLE + TOUCH) > SINGLE_FROM
    # The last variance of all is seldom within reach.
    some = demand.is_share or demand.components(reading) < min(reading.lines, reading.width)
    return demand.allows_single and slow and some


def gram_panel_lines(reading: ReadCost) -> list[int]:
    """Enough lines to dwarf the merging of their Gram matrix."""
    return [min(10 * reading.width, 8192)]


def touch_seconds(reading: ReadCost) -> float:
    """To look at each stored value once."""
    share = 1 if reading.density is None else _SPARSE_TOUCHES * reading.density
    return reading.lines * reading.width * TOUCH * share


def tile_bytes(reading: ReadCost, tiling: Tiling) -> float:
    return min(tiling.length, tile_height(reading.width)) * reading.width * reading.wide


def sparse_copy_bytes(reading: ReadCost, tiling: Tiling) -> float:
    if reading.density is None:
        return 0
    return _SPARSE_COPIES * tiling.length * reading.width * reading.cell
