"""What reading a matrix costs, and the ways to cut it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from chunkpca.core.block import LONGEST_BLOCK, double
from chunkpca.data import Reader, is_dask
from chunkpca.engine.matrix import Field, Matrix
from chunkpca.engine.passes import GRAPH_CHUNKS, PIECE_CELLS
from chunkpca.engine.scheduler import Workers
from chunkpca.engine.tiling import Tiling, band, leader

MB = 1 << 20
PANEL_BYTES = 16 * MB
"""Enough work to dwarf a task's own cost, and little enough to stay near the processor."""
LONGEST_PANEL = LONGEST_BLOCK
CHUNKS_IN_PANEL = 256
ARENA_BLOCK = 32 * MB
"""glibc returns larger blocks to the system as soon as they are freed."""
MOST_READS = 64
"""Of each chunk in one pass. A job that needs more is better given more memory."""


@dataclass(frozen=True)
class ReadCost:
    """A matrix as lines: rows, or columns if `by_columns`."""

    by_columns: bool
    lines: int
    width: int
    band: int
    cell: float
    """Bytes that a value takes as it is read, on average."""
    wide: int
    """Bytes of a value in double precision."""
    density: float | None
    chunk_cells: int
    n_chunks: int
    in_memory: bool
    lazy: bool
    copies: int
    """Of a panel, held while it is worked on."""
    overhead: float
    at_once: float
    pooled: bool
    """Whether Dask reads through Zarr's own pool, each of whose threads keeps what it freed."""
    seconds_per_cell: float

    @classmethod
    def of(cls, matrix: Matrix, by_columns: bool) -> ReadCost:
        fields, density = matrix.fields, matrix.density
        lines, width = matrix.shape[::-1] if by_columns else matrix.shape
        size = matrix.dtype.itemsize
        cell = size if density is None else max(density * (size + 4), 8 / max(matrix.shape[1], 1))
        readers = [f.values for f in fields if isinstance(f.values, Reader)]
        lazy = any(is_dask(f.values) for f in fields)
        chunked = [f.chunks for f in fields if f.chunks is not None]
        order = [f.sample_axes + f.feature_axes for f in fields]
        turned = any(len(axes) > 2 and axes != tuple(sorted(axes)) for axes in order)
        converted = any(_is_copied(field, by_columns) for field in fields)
        per_byte = max((r.seconds_per_byte for r in readers), default=1e-9 if lazy else 0)
        return cls(
            by_columns=by_columns,
            lines=lines,
            width=width,
            band=max(band(f, True) for f in fields) if by_columns else band(leader(matrix), False),
            cell=cell,
            wide=double(matrix.dtype).itemsize,
            density=density,
            chunk_cells=max((prod(map(max, chunks)) for chunks in chunked), default=0),
            n_chunks=sum(prod(map(len, chunks)) for chunks in chunked),
            in_memory=matrix.in_memory,
            lazy=lazy,
            copies=bool(chunked) + converted + turned + (len(fields) > 1 and not by_columns),
            # A Dask block is taken to need twice its own size while it is made.
            overhead=max((r.overhead for r in readers), default=2.0 if lazy else 0),
            at_once=max((r.at_once or np.inf for r in readers), default=np.inf),
            pooled=any(_reads_zarr(f.values) for f in fields if is_dask(f.values)),
            seconds_per_cell=per_byte * cell,
        )

    @property
    def shape(self) -> tuple[int, int]:
        """Samples and features."""
        return (self.width, self.lines) if self.by_columns else (self.lines, self.width)

    @property
    def panel_lines(self) -> int:
        return int(PANEL_BYTES / (self.width * self.cell))

    def ideal_length(self, least: int, tasks: int) -> int:
        """Lines in a panel, given the `least` that make the arithmetic efficient."""
        length = max(self.panel_lines, least)
        if self.chunk_cells:
            length = min(length, CHUNKS_IN_PANEL * self.chunk_cells // self.width)
        # A whole number of rounds, so that no thread waits on a last, lone panel.
        rounds = -(-self.lines // (max(min(length, LONGEST_PANEL), 1) * tasks))
        return max(-(-self.lines // (rounds * tasks)), 1)

    def tilings(self, least: int, threads: int, workers: Workers) -> Iterator[Tiling]:
        """Ever smaller panels of whole bands."""
        length = self.ideal_length(least, threads * workers.processes)
        while True:
            length = max(length // self.band, 1) * self.band
            busy = min(threads, -(-self.lines // (length * workers.processes)))
            yield Tiling(self.by_columns, length, None, 1, busy, max(workers.threads // busy, 1))
            if length <= self.band:
                return
            length //= 2

    def slab_tilings(self, least: int, threads: int, workers: Workers) -> Iterator[Tiling]:
        """Ever smaller slabs of bands that are longer than a panel need be."""
        ideal = self.ideal_length(least, threads * workers.processes)
        reads = 1
        while self.band > 1 and reads <= min(MOST_READS, self.band):
            slab = -(-self.band // reads)
            for share in 2, 8, 32:
                length = max(min(ideal, slab // (share * threads)), 1)
                blas = max(workers.threads // threads, 1)
                yield Tiling(self.by_columns, length, slab, reads, threads, blas)
            reads += max(reads // 4, 1)

    def bytes(self, tiling: Tiling, workers: Workers) -> float:
        """Panels, slabs, chunks being decoded, and the graph."""
        panel = min(tiling.length, self.lines) * self.width * self.cell
        # On a cluster, every thread of a worker may be computing the user's blocks.
        makers = workers.threads if self.lazy and workers.remote else tiling.threads
        graph = 5000.0 * min(self.n_chunks, GRAPH_CHUNKS) * self.lazy + 100 * self.n_chunks
        graph += 1500 * self.lines / tiling.length
        chunk = self.chunk_cells * self.cell
        if self.pooled and chunk <= ARENA_BLOCK:
            idle = min(workers.threads + 4, 32, self.n_chunks) - makers
            graph += max(idle, 0) * 2 * chunk
        if tiling.slab is not None:
            piece = max(chunk, min(PIECE_CELLS, self.lines * self.width) * self.cell)
            makers = min(makers, self.n_chunks)
            slab = tiling.slab * self.width * self.cell
            making = makers * piece * (self.overhead + (self.lazy and tiling.reads > 1))
            return graph + slab + making + tiling.threads * panel * max(self.copies, 1)
        if self.lazy:
            joins = panel > chunk
            return graph + makers * (panel * (self.copies + joins) + self.overhead * chunk)
        return graph + makers * (
            panel * self.copies + self.overhead * min(panel, self.at_once * chunk)
        )

    def seconds(self, tiling: Tiling) -> float:
        """Of one pass's reading, on one thread."""
        per_chunk = 3e-4 if self.lazy else 1e-4
        once = self.lines * self.width * self.seconds_per_cell + self.n_chunks * per_chunk
        joining = self.lines * self.width * self.cell * 2e-10 * (tiling.slab is not None)
        return once * tiling.reads + joining


def _is_copied(field: Field, by_columns: bool) -> bool:
    """Whether a panel of an array in memory is more than a view of it."""
    if field.chunks is not None:
        return False
    if type(field.values) not in (np.ndarray, np.memmap) or field.dtype != field.values.dtype:
        return True
    return len(field.shape) > 2 and (by_columns or not field.values.flags.c_contiguous)


def _reads_zarr(array: Any) -> bool:
    return any("from-zarr" in name or "open_dataset" in name for name in array.dask.layers)
