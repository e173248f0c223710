"""Cutting a matrix for a result with a row for each sample, inside a budget."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from chunkpca.core.block import CACHED
from chunkpca.matrix import Matrix
from chunkpca.planning.plan import BASE, THREAD, refusal
from chunkpca.planning.reading import MB, Reading
from chunkpca.schedule import Crew
from chunkpca.tiling import Tiling

RESULT_BYTES = 32 * MB
"""A comfortable block of a result, where the input's chunks leave the choice open."""


def plan_rows(
    matrix: Matrix, row_bytes: int, model_bytes: int, memory: int, crew: Crew, separable: bool
) -> tuple[Tiling, int | None]:
    """The tiling, and the most features that a task reads at once if that is not all of them.

    `separable` says that a sample's features may be taken a few at a time.
    """
    r = Reading.of(matrix, False)
    fixed = BASE + model_bytes + r.in_memory * r.lines * row_bytes
    smallest = float("inf")
    for tiling, width in _choices(matrix, r, row_bytes, crew, separable):
        part = replace(r, width=width or r.width)
        read = part.bytes(replace(tiling, slab=None), crew)
        if tiling.slab is not None:
            # Panels of a stored band each decode its chunks; those of a Dask band share them.
            chunks = r.band * part.width if r.lazy else r.chunk_cells
            read += tiling.threads * chunks * r.cell * max(r.overhead, 1)
        tile = min(tiling.length * part.width, max(4 * CACHED, 256 * part.width)) * r.wide
        # A block of the result is copied and compressed on its way to a store.
        result = tiling.length * (row_bytes * (1 if r.in_memory else 4) + 24)
        peak = fixed + read + tiling.threads * (THREAD + tile * (1 if separable else 5) + result)
        if peak <= memory:
            return tiling, width
        smallest = min(smallest, peak)
    advice = "pass a Dask array, whose result is lazy" if r.in_memory else ""
    raise refusal(matrix, smallest, memory, advice)


def _choices(
    matrix: Matrix, r: Reading, row_bytes: int, crew: Crew, separable: bool
) -> Iterator[tuple[Tiling, int | None]]:
    threads = crew.threads if r.lines * (r.width + row_bytes) > 1 << 19 else 1
    counts = [threads >> i for i in range(threads.bit_length())]
    comfortable = max(RESULT_BYTES // row_bytes, 1)
    grows = row_bytes > r.width * r.cell
    widths: list[int | None] = [None]
    if separable and not r.in_memory:
        band = Reading.of(matrix, True).band
        widths += [r.width >> i for i in range(1, 40) if r.width >> i > band] + [band]
    whole_bands = (
        (tiling, width)
        for count in counts
        for width in widths
        for tiling in r.tilings(64, count, crew)
        if not grows or tiling.length <= comfortable
    )
    yield from whole_bands
    length = min(r.band, comfortable if grows else r.band // 2)
    while length >= (1 if grows else max(r.band // 64, 1)):
        for count in counts:
            tiling = Tiling(False, length, length, 1, count, max(crew.threads // count, 1))
            yield from ((tiling, width) for width in widths)
        length //= 2
