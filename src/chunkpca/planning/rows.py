"""Cutting a matrix for a result with a row for each sample, inside a budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from chunkpca.core.block import CACHED
from chunkpca.engine.matrix import Matrix
from chunkpca.engine.scheduler import Workers
from chunkpca.engine.tiling import Tiling
from chunkpca.planning.memory import BASE, THREAD
from chunkpca.planning.plan import refusal
from chunkpca.planning.read_cost import MB, ReadCost

RESULT_BYTES = 32 * MB
"""A comfortable block of a result, where the input's chunks leave the choice open."""
WRITER = 32 * MB
"""Left for the labels, buffers and code of whatever stores a lazy result."""


def plan_rows(
    matrix: Matrix, row_bytes: int, model_bytes: int, memory: int, workers: Workers, separable: bool
) -> tuple[Tiling, int | None]:
    """The tiling, and the most features that a task reads at once if that is not all of them.

    `separable` says that a sample's features may be taken a few at a time.
    """
    r = ReadCost.of(matrix, False)
    held = r.lines * row_bytes if r.in_memory else min(memory / 8, WRITER)
    fixed = BASE + model_bytes + held
    smallest, first = float("inf"), None
    for tiling, width in _choices(matrix, r, row_bytes, memory, workers, separable):
        part = replace(r, width=width or r.width)
        read = part.bytes(replace(tiling, slab=None), workers)
        if tiling.slab is not None:
            # Panels of a stored band each decode its chunks; those of a Dask band share them.
            chunks = r.band * part.width if r.lazy else r.chunk_cells
            read += tiling.threads * chunks * r.cell * max(r.overhead, 1)
        tile = min(tiling.length * part.width, max(4 * CACHED, 256 * part.width)) * r.wide
        # A block of the result is copied and compressed on its way to a store.
        result = tiling.length * (row_bytes * (1 if r.in_memory else 4) + 24)
        # Shares of the result wait to be added, and each sum is a new array.
        read += (width is not None) * (tiling.threads + 2) * tiling.length * (row_bytes + 8)
        peak = fixed + read + tiling.threads * (THREAD + tile * (1 if separable else 5) + result)
        # Where there is a choice, leave room for whatever takes the result.
        if peak <= memory * 0.6 and (tiling.slab is None or first is None):
            return tiling, width
        smallest = min(smallest, peak)
        if first is None and peak <= memory:
            first = tiling, width
    if first is not None:
        return first
    if not r.in_memory:  # The writer's share grows with the budget.
        smallest += min((smallest - held) / 7, WRITER) - held
    advice = "pass a Dask array, whose result is lazy" if r.in_memory else ""
    raise refusal(matrix, smallest, memory, advice)


def _choices(
    matrix: Matrix, r: ReadCost, row_bytes: int, memory: int, workers: Workers, separable: bool
) -> Iterator[tuple[Tiling, int | None]]:
    threads = workers.threads if r.lines * (r.width + row_bytes) > 1 << 19 else 1
    counts = [threads >> i for i in range(threads.bit_length())]
    # Scores may be lazy themselves, so a reconstruction leaves most of the budget to them.
    comfortable = max(min(RESULT_BYTES, memory // (16 * threads)) // row_bytes, 1)
    grows = row_bytes > r.width * r.cell
    widths: list[int | None] = [None]
    if separable and not r.in_memory:
        band = ReadCost.of(matrix, True).band
        widths += [r.width >> i for i in range(1, 40) if r.width >> i > band] + [band]
    whole_bands = (
        (tiling, width)
        for count in counts
        for width in widths
        for tiling in r.tilings(64, count, workers)
        if not grows or tiling.length <= comfortable
    )
    yield from whole_bands
    length = min(r.band, comfortable if grows else r.band // 2)
    while length >= (1 if grows else max(r.band // 64, 1)):
        for count in counts:
            tiling = Tiling(False, length, length, 1, count, max(workers.threads // count, 1))
            yield from ((tiling, width) for width in widths)
        length //= 2
