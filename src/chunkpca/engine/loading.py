"""Turning a region of a matrix into a block, inside a task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, double
from chunkpca.core.kernels.sparse import run_of, sharing
from chunkpca.data import Box, Reader, is_sparse
from chunkpca.engine.boxes import extent, overlap, whole, within
from chunkpca.engine.matrix import Field, Matrix, Region
from chunkpca.errors import InputError

Pieces = Sequence[tuple[int, Box, Any]]
"""Values that other tasks computed: the field, the box of it, and the array."""


@dataclass(frozen=True)
class Panel:
    """A region, with its share of the per-sample vectors."""

    region: Region
    weights: Array | None
    groups: Array | None
    start: int = 0

    @classmethod
    def of(cls, matrix: Matrix, region: Region, start: int = 0) -> Panel:
        vectors = matrix.weights, matrix.groups
        weights, groups = (None if v is None else v[matrix.rows(region)] for v in vectors)
        return cls(region, weights, groups, start)


class Buffers:
    """Memory that tasks read into in turn, since fresh pages cost as much as decoding does."""

    def __init__(self) -> None:
        self._free: list[Array] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Buffers, ()

    @contextmanager
    def lend(self, size: int) -> Iterator[Array]:
        try:
            buffer = self._free.pop()
        except IndexError:
            buffer = np.empty(0, np.uint8)
        if len(buffer) < size:
            buffer = np.empty(size, np.uint8)
        yield buffer[:size]
        self._free.append(buffer)


def buffer_size(matrix: Matrix, region: Region) -> int:
    fields = [(matrix.fields[i], box) for i, box in region.parts]
    width = sum(prod(extent(box)) * field.dtype.itemsize for field, box in fields)
    stored = not matrix.in_memory and matrix.density is None
    return prod(extent(region.samples)) * width + 16 * len(fields) if stored else 0


def load(matrix: Matrix, panel: Panel, pieces: Pieces, buffer: Array | None = None) -> Block:
    """Read a panel, or put it together from `pieces`. It may be a view of `buffer`."""
    region, flat, owned = panel.region, [], False
    for i, features in region.parts:
        field = matrix.fields[i]
        box, out = field.box(region.samples, features), None
        if buffer is not None and len(buffer):
            size = prod(extent(box)) * field.dtype.itemsize
            out = buffer[:size].view(field.dtype).reshape(extent(box))
            buffer = buffer[size + -size % 16 :]
        values, owned = fetch(field, box, [(b, v) for j, b, v in pieces if j == i], out)
        flat.append(field.flatten(values))
    if len(flat) > 1:
        flat, owned = [np.hstack([p.toarray() if is_sparse(p) else p for p in flat])], True
    places = matrix.rows(region), matrix.columns(region)
    return Block(flat[0], *places, panel.weights, panel.groups, panel.start, owned)


def fetch(
    field: Field, box: Box, pieces: Sequence[tuple[Box, Any]], out: Array | None = None
) -> tuple[Any, bool]:
    """A box of one field, and whether its memory is the caller's to overwrite."""
    if not pieces:
        if isinstance(field.values, Reader):
            return _plain(field.values.read(box, out), field), True
        pieces = [(whole(field.shape), field.values)]
    parts = []
    for place, values in pieces:
        if np.shape(values) != extent(place):
            raise InputError(
                f"A block of the Dask array has shape {np.shape(values)}, but its chunks say "
                f"{extent(place)}. Give `chunks` to the map_blocks call that made it."
            )
        if (shared := overlap(box, place)) is not None:
            parts.append((shared, _plain(_crop(values, within(shared, place)), field)))
    if len(parts) == 1:
        return parts[0][1], False
    if is_sparse(parts[0][1]):
        from scipy.sparse import block_array

        rows: dict[int, list[Any]] = {}
        for shared, values in sorted(parts, key=lambda part: [s.start for s in part[0]]):
            rows.setdefault(shared[0].start, []).append(values)
        return block_array(list(rows.values()), format="csr"), True
    out = np.empty(extent(box), field.dtype) if out is None else out
    for shared, values in parts:
        out[within(shared, box)] = values
    return out, True


def _crop(values: Any, box: Box) -> Any:
    if hasattr(values, "to_scipy_sparse"):
        values = values.to_scipy_sparse()
    if is_sparse(values):
        values = values if values.format in ("csr", "csc") else values.tocsr()
        major, minor = (0, 1) if values.format == "csr" else (1, 0)
        if extent(box)[minor] < values.shape[minor]:
            return values[box]
        part = run_of(values, box[major])
        part.has_canonical_format = values.has_canonical_format
        return part
    return np.asanyarray(values)[(*box, ...)]


def _plain(values: Any, field: Field) -> Any:
    """As a NumPy array with NaN for masked values, or as CSR with each entry stored once."""
    if is_sparse(values):
        from scipy.sparse import csr_array

        if values.format == "csr" and values.has_canonical_format:
            return sharing(
                csr_array((1, 1)), values.data, values.indices, values.indptr, values.shape
            )
        values = csr_array(values, copy=values.format == "csr")
        values.sum_duplicates()
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.result_type(field.dtype, np.float16)), np.nan)
    values = np.asarray(values)
    if field.dtype != double(values.dtype) and not np.can_cast(values.dtype, field.dtype):
        raise InputError(
            f"A block of the Dask array holds {values.dtype}, but the array says {field.dtype}. "
            "Give `dtype` to the map_blocks call that made it."
        )
    return values.astype(field.dtype, copy=False)
