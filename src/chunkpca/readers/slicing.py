"""Readers over objects that can be sliced, and over part of another reader."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Box, Data, Reader
from chunkpca.engine.boxes import grid, run_of


class Sliced(Reader):
    """An open HDF5 dataset, or an xarray variable that reads from its file when it is indexed."""

    overhead = 3.0

    def __init__(self, values: Any, chunk: Sequence[int] | None) -> None:
        self._values, self.shape, self.dtype = values, tuple(values.shape), values.dtype
        self.chunks = grid(
            self.shape, chunk or run_of(self.shape, self.dtype.itemsize), "The array"
        )

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        part = self._values[box]
        # A copy, because xarray may hand back its own cache.
        out = np.empty(part.shape, self.dtype) if out is None else out
        out[...] = getattr(part, "values", part)
        return out


class Window(Reader):
    """A run of another reader's values along one axis."""

    def __init__(self, inner: Reader, axis: int, run: slice) -> None:
        self._inner, self._axis, self._start = inner, axis, run.start
        edges = np.clip([0, *accumulate(inner.chunks[axis])], run.start, run.stop)
        sizes = tuple(int(b - a) for a, b in pairwise(edges) if a < b) or (0,)
        self.chunks = (*inner.chunks[:axis], sizes, *inner.chunks[axis + 1 :])
        self.shape = tuple(map(sum, self.chunks))
        self.dtype, self.density = inner.dtype, inner.density
        self.overhead, self.seconds_per_byte = inner.overhead, inner.seconds_per_byte
        # Chunks that the run cuts short are still decoded whole, so they are no measure of that.
        if max(sizes) == max(inner.chunks[axis]):
            self.at_once = inner.at_once

    def read(self, box: Box, out: NDArray[Any] | None = None) -> Any:
        axis, part = self._axis, box[self._axis]
        shifted = slice(part.start + self._start, part.stop + self._start)
        return self._inner.read((*box[:axis], shifted, *box[axis + 1 :]), out)


def part_of(
    data: Data, dim: str, axes: dict[str, int], number: int, count: int
) -> tuple[Data, slice]:
    """One of `count` runs of samples, cut between chunks where there are enough of them."""
    name, axis = next(iter(axes.items()))
    first = data.arrays[name]
    # A table's chunks can depend on the memory budget, which differs from node to node.
    sizes = first.chunks[axis] if hasattr(first, "chunks") and not data.sample_dims else ()
    edges = [0, *accumulate(sizes)] if len(sizes) >= 4 * count else range(first.shape[axis] + 1)
    run = slice(*(edges[i * (len(edges) - 1) // count] for i in (number, number + 1)))
    arrays = {
        name: Window(values, axis, run)
        if isinstance(values := data.arrays[name], Reader)
        else values[(slice(None),) * axis + (run,)]
        for name, axis in axes.items()
    }
    labels = data.labels
    if labels is not None:
        labels = labels.isel({dim: run})
        if "index" in labels.encoding:
            labels.encoding = {**labels.encoding, "index": labels.encoding["index"][run]}
    return replace(data, arrays=arrays, labels=labels), run
