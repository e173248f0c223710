"""What each solver costs in time and memory.

The rates are those of one current core. Only their ratios steer the choice of solver.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from chunkpca.core.convergence import SPARE
from chunkpca.core.kernels.dither import dithered_height
from chunkpca.core.kernels.products import tile_height
from chunkpca.core.kernels.sparse import DENSE_FROM
from chunkpca.core.summaries.sketch import sketch_height
from chunkpca.core.summaries.triangle import tallest_stack
from chunkpca.planning.reading import MB, Reading
from chunkpca.tasks.tiling import Tiling

SINGLE, DOUBLE = 1 / 150e9, 1 / 65e9
"""Seconds for a floating-point operation in a large product."""
TOUCH = 4e-10
"""Seconds to centre, add or copy a value."""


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
    """Of arithmetic between and after the passes."""
    task_bytes: float
    summary_bytes: float
    """Of each summary on its way to being merged."""
    kept_bytes: float
    """Kept by the solver during the passes."""
    final_bytes: float
    held_cell: float = 0
    """Bytes of each value that stays in memory between passes."""


def _eigh(size: int, count: int, wide: int) -> tuple[float, float]:
    partial = size > 256 and count < size / 6
    seconds = size**3 * (3e-11 if partial else 8e-11) * (wide / 8) ** 2
    return seconds, wide * size * (size + 3 * count if partial else 4.2 * size)


def _product(r: Reading, single: bool) -> float:
    """Seconds for the Gram matrix of all the lines."""
    if r.density is not None and r.density < DENSE_FROM:
        return r.lines * (r.width * r.density) ** 2 * 5e-9
    return r.lines * r.width**2 * (SINGLE if single else DOUBLE) * (r.wide / 8) ** 2


def _touches(r: Reading) -> float:
    """Seconds to look at each stored value once."""
    return r.lines * r.width * TOUCH * (1 if r.density is None else 4 * r.density)


def _tile(r: Reading, t: Tiling) -> float:
    return min(t.length, tile_height(r.width)) * r.width * r.wide


def _sparse_copy(r: Reading, t: Tiling) -> float:
    return 0 if r.density is None else 3 * t.length * r.width * r.cell


def covariance(r: Reading, t: Tiling, s: Setting) -> Cost:
    square = r.width**2 * r.wide
    seconds, room = _eigh(r.width, s.components, r.wide)
    merging = 4 * TOUCH * r.width**2 * (r.lines / t.length + r.lines / tile_height(r.width))
    task = _tile(r, t) + 2 * square
    if s.single:  # A tile that is redone is held in both precisions, with half its columns again.
        task = 2 * min(t.length, dithered_height(r.width)) * r.width * r.wide + 3 * square
    return Cost(
        sweeps=1,
        seconds=_product(r, s.single) + _touches(r) + merging,
        final_seconds=seconds,
        task_bytes=task + _sparse_copy(r, t),
        summary_bytes=square,
        kept_bytes=0,
        final_bytes=2 * square + room,
    )


def tsqr(r: Reading, t: Tiling, s: Setting) -> Cost:
    line, rank = r.width * r.wide, min(r.lines, r.width)
    waits = t.length <= tallest_stack(r.width)
    stack = min(r.lines + r.lines / t.length, tallest_stack(r.width) + (t.length if waits else 1))
    factorises = r.lines > r.width
    return Cost(
        sweeps=1,
        seconds=3 * r.lines * r.width * rank * DOUBLE * factorises + 5 * r.lines * r.width * TOUCH,
        final_seconds=rank**2 * r.width * DOUBLE + _eigh(rank, s.components, r.wide)[0],
        task_bytes=(0 if waits else 2 * _tile(r, t) + 4 * rank * line) + _sparse_copy(r, t),
        summary_bytes=line * (t.length if waits else r.width),
        kept_bytes=stack * line * (2.5 if factorises else 1),
        final_bytes=max(3 * rank * line + 6 * rank**2 * r.wide, 3 * stack * line * factorises),
    )


def sketch(r: Reading, t: Tiling, s: Setting) -> Cost:
    height = sketch_height(s.components)
    factor = min(height, r.lines + 1) * r.width * r.wide
    tile = min(3 * height, t.length) * r.width * r.wide
    small = 6 * (4 * height) ** 2 * r.wide
    return Cost(
        sweeps=1,
        seconds=r.lines * r.width * (8 * height * DOUBLE + 5 * TOUCH),
        final_seconds=0,
        task_bytes=3 * tile + 4 * factor + small + _sparse_copy(r, t),
        summary_bytes=2 * factor,
        kept_bytes=4 * factor,
        final_bytes=7 * factor + small,
    )


def gram(r: Reading, t: Tiling, s: Setting) -> Cost:
    square, count = r.width**2 * r.wide, min(s.components + SPARE, r.width)
    seconds, room = _eigh(r.width, count, r.wide)
    lifted = count * r.lines * r.wide
    lifting = 2 * r.lines * r.width * count * DOUBLE * (1 if r.density is None else 8 * r.density)
    merging = 3 * TOUCH * r.width**2 * r.lines / min(t.length, tile_height(r.width))
    dense = r.density is None
    strip = t.length * r.width * r.wide if dense else _sparse_copy(r, t) + _tile(r, t)
    return Cost(
        sweeps=2,
        seconds=_product(r, s.single) + 6 * _touches(r) + lifting + merging,
        final_seconds=seconds + 5 * r.lines * count**2 * DOUBLE,
        task_bytes=1.1 * strip + 1.5 * square,
        summary_bytes=square,
        kept_bytes=lifted,
        final_bytes=max(square + room, 4.5 * lifted + 6 * count**2 * r.wide),
        held_cell=0 if r.in_memory else r.cell,
    )


def krylov(r: Reading, t: Tiling, s: Setting) -> Cost:
    steps = krylov_steps(s)
    narrow = r.wide // 2 if s.single else r.wide
    if r.density is None:
        # Even a narrow product must bring every value from memory, and pack it.
        step = r.lines * r.width * (s.width + 28) * 4.4e-12 * narrow
        cell = float(narrow)
    else:
        step = r.lines * r.width * r.density * (s.width + 6) * 6e-11 * narrow
        cell = max(r.density * (narrow + 4), r.cell)
    block, basis = s.width * r.width * r.wide, s.capacity * r.width * r.wide
    merging = 1.5 * TOUCH * s.width * r.width * r.lines / t.length
    seconds, room = _eigh(s.capacity, s.capacity, r.wide)
    in_place = r.density is None and not (r.in_memory or r.lazy) and r.cell == narrow
    lifted = r.across * s.components * r.lines * r.wide
    return Cost(
        sweeps=1 + steps + r.across,
        seconds=(steps + r.across / 2) * (step * r.wide / 8 + merging) + 4 * _touches(r),
        final_seconds=steps
        * (r.width * s.width * (6 * s.capacity * DOUBLE + 30 * TOUCH) + seconds / 3)
        + r.across * 5 * r.lines * s.components**2 * DOUBLE,
        task_bytes=t.length * (r.width * cell * (not in_place) + 2 * s.width * narrow)
        + _sparse_copy(r, t)
        + block / 2,
        summary_bytes=block * narrow / r.wide,
        kept_bytes=basis + 3.5 * block + room + lifted,
        final_bytes=basis + 3 * lifted,
        held_cell=cell if r.in_memory else max(cell, r.cell),
    )


def krylov_steps(s: Setting) -> int:
    """On a spectrum that falls as real ones do. A flat one takes more."""
    followed = s.components + SPARE
    steps = round(4 + 2.1 * followed / s.width)
    # Each restart loses a little, and a basis with little room beside the kept vectors has many.
    restarts = s.capacity < min(steps * s.width, 3 * followed + 4 * s.width)
    cramped = s.capacity < max(followed + 4 * s.width, 3 * followed)
    return round(steps * 1.3) + 1 if cramped else steps + restarts


def gradient(r: Reading, t: Tiling, s: Setting) -> Cost:
    block = s.width * r.width * r.wide
    return Cost(
        sweeps=21,
        seconds=80 * r.lines * r.width * s.width * DOUBLE,
        final_seconds=0,
        task_bytes=2 * t.length * r.width * r.wide + 5 * block + MB,
        summary_bytes=block,
        kept_bytes=5 * block,
        final_bytes=5 * block,
    )


COSTS: dict[str, Callable[[Reading, Tiling, Setting], Cost]] = {
    "covariance": covariance,
    "tsqr": tsqr,
    "gram": gram,
    "krylov": krylov,
    "sketch": sketch,
    "gradient": gradient,
}
