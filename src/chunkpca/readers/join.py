"""Several files as one input, joined along the sample dimension."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from sys import getsizeof
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from chunkpca.data import Box, Data, Reader
from chunkpca.digest import digest
from chunkpca.engine.boxes import extent, overlaps
from chunkpca.errors import InputError, MismatchError
from chunkpca.labels.dims import holds_dates, sample_axes_of, sample_dims_of
from chunkpca.readers.checks import check_labels_fit
from chunkpca.readers.labelled import stand_in
from chunkpca.readers.request import Request

ATTACHED = "attached"
"""Marks the encoding of a coordinate that is no part of the grid, so that files may differ."""


class JoinedReader(Reader):
    """Readers end to end along one axis."""

    def __init__(self, parts: Sequence[Reader], axis: int) -> None:
        self.parts, self.axis = parts, axis
        self.lengths = [part.shape[axis] for part in parts]
        self.shape = _with(parts[0].shape, axis, sum(self.lengths))
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.chunks = tuple(
            tuple(n for part in parts for n in part.chunks[axis] if n) or (0,)
            if i == axis
            else _coarsest([part.chunks[i] for part in parts])
            for i in range(len(self.shape))
        )
        if parts[0].density is not None:
            self.density = max(part.density or 0.0 for part in parts)
        self.overhead = max(part.overhead for part in parts) + 1
        # Only along the first axis, and in one type, does each part fill its share in place.
        if axis == 0 and all(part.at_once and part.dtype == self.dtype for part in parts):
            self.at_once = max(part.at_once or 0 for part in parts)
        self.seconds_per_byte = max(part.seconds_per_byte for part in parts)

    def read(self, box: Box, out: NDArray[Any] | None = None) -> Any:
        axis = self.axis
        pieces = [
            (self.parts[i], _with(box, axis, inner), outer)
            for i, inner, outer in overlaps(self.lengths, box[axis])
        ] or [(self.parts[0], _with(box, axis, slice(0, 0)), slice(0, 0))]
        if len(pieces) == 1 and pieces[0][0].dtype == self.dtype:
            return pieces[0][0].read(pieces[0][1], out)
        if self.density is not None:
            from scipy.sparse import hstack, vstack

            blocks = [part.read(inner) for part, inner, _ in pieces]
            return (hstack if axis else vstack)(blocks, "csr", self.dtype)
        if out is None:
            out = np.empty(extent(box), self.dtype)
        for part, inner, outer in pieces:
            target = out[(slice(None),) * axis + (outer,)]
            direct = target.flags.c_contiguous and part.dtype == self.dtype
            if (values := part.read(inner, target if direct else None)) is not target:
                target[...] = values
        return out


def _with(items: tuple[Any, ...], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


def _coarsest(chunkings: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Chunks that cut none of those given."""
    ends = set.intersection(*(set(accumulate(chunks)) for chunks in set(chunkings)))
    return tuple(end - begin for begin, end in pairwise([0, *sorted(ends)]))


@dataclass(frozen=True)
class _Part:
    """What is kept of one file. Its grid is not: hundreds of copies would add up."""

    path: str
    data: Data
    coords: Mapping[Hashable, Any]
    """Those along the joined dimension, and the scalar ones."""
    length: int


def open_joined(opener: Callable[[Request], Data], request: Request) -> Data:
    """Open each of the request's files, and join them."""
    first = opener(replace(request, paths=request.paths[:1]))
    dim = None
    if first.labels is not None:
        dim = sample_dims_of(first.labels, request.sample_dims, first.sample_dims)[0]
    axes = _axes(first, dim, request)
    parts: list[_Part] = []
    size = 0
    unshared: set[Hashable] = set()
    for path in request.paths:
        data = opener(replace(request, paths=(path,))) if parts else first
        if difference := _difference(first, data, dim, axes):
            raise MismatchError(
                f"{path} and {request.paths[0]} disagree in {difference}. "
                "Give files that differ only in their samples."
            )
        coords, length = {}, 0
        if first.labels is not None and data.labels is not None:
            length = data.labels.sizes[dim]
            for name, coordinate in data.labels.coords.variables.items():
                if dim in coordinate.dims or not coordinate.dims:
                    coords[name] = coordinate
                    size += coordinate.nbytes + _bytes_of(coordinate)  # Joining copies it.
            for name, coordinate in first.labels.coords.variables.items():
                other = data.labels.variables.get(name)
                if _is_attached(coordinate) and not (
                    other is not None and coordinate.equals(other)
                ):
                    unshared.add(name)
            check_labels_fit(f"the files up to {path}", size, request.memory)
        parts.append(_Part(path, replace(data, labels=None), coords, length))
    # A table's index numbers its own rows, and commonly starts again in each file.
    if dim in parts[0].coords and first.sample_dims != ("sample",):
        parts = _in_order(parts, str(dim))
    arrays = {
        name: JoinedReader([part.data.arrays[name] for part in parts], axis)
        for name, axis in axes.items()
    }
    labels = None
    if first.labels is not None:
        labels = _joined_labels(first.labels.drop_vars(unshared), parts, arrays, str(dim))
    stamps = "".join(part.data.stamp for part in parts)
    return replace(
        first,
        arrays=arrays,
        labels=labels,
        stamp=stamps and digest(stamps),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.data.notes)),
    )


def _bytes_of(coordinate: Any) -> int:
    if coordinate.dtype.kind != "O" or not coordinate.size:
        return int(coordinate.nbytes)
    # Repeated labels share one object.
    some = coordinate.values.flat[:1000]
    own = sum(getsizeof(item) for item in {id(item): item for item in some}.values())
    return int(coordinate.nbytes + own * coordinate.size // len(some))


def _axes(first: Data, dim: str | None, request: Request) -> dict[str, int]:
    """The axis along which each array is joined."""
    if first.labels is None:
        return {
            name: sample_axes_of(len(array.shape), request.sample_dims)[0]
            for name, array in first.arrays.items()
        }
    if lacking := [name for name in first.arrays if dim not in first.labels[name].dims]:
        raise InputError(
            f"{lacking[0]} in {request.paths[0]} has no dimension {dim} to join the files along. "
            "Leave it out, or name another with sample_dims (--sample-dims)."
        )
    return {name: first.labels[name].dims.index(dim) for name in first.arrays}


def _is_attached(coordinate: Any) -> bool:
    return ATTACHED in coordinate.encoding


def _difference(first: Data, other: Data, dim: str | None, axes: Mapping[str, int]) -> str | None:
    """What keeps two files from being joined, with the other's side first."""
    if other.arrays.keys() != first.arrays.keys():
        return f"their variables, {list(other.arrays)} against {list(first.arrays)}"
    if first.labels is not None and other.labels is not None:
        if difference := _label_difference(first.labels, other.labels, dim):
            return difference
    elif first.labels is not other.labels:
        return "whether their dimensions have names"
    for name, axis in axes.items():
        a, b = first.arrays[name], other.arrays[name]
        if len(a.shape) != len(b.shape) or _with(a.shape, axis, 0) != _with(b.shape, axis, 0):
            return f"shape, {b.shape} against {a.shape}"
        if (a.density is None) != (b.density is None):
            return "storage: one is sparse and one dense"
    return None


def _label_difference(first: xr.Dataset, other: xr.Dataset, dim: str | None) -> str | None:
    for name in dict.fromkeys([*first.variables, *other.variables]):
        a, b = first.variables.get(name), other.variables.get(name)
        if any(v is not None and _is_attached(v) for v in (a, b)):
            continue
        if a is None or b is None:
            return f"{name!r}, which only one of them has as a label"
        if a.dims != b.dims:
            return f"the dimensions of {name}, {b.dims} against {a.dims}"
        for key in ("units", "calendar", "crs"):
            if str(a.attrs.get(key)) != str(b.attrs.get(key)):
                return f"the {key} of {name}, {b.attrs.get(key)!r} against {a.attrs.get(key)!r}"
        if name in first.coords and a.dims and dim not in a.dims and not a.equals(b):
            what = "their columns" if name == "feature" else f"the coordinate {name}"
            odd = sorted(map(str, set(a.values.flat) ^ set(b.values.flat)))
            return f"{what}: " + (f"only one has {', '.join(odd[:5])}" if odd else "order differs")
    return None


def _in_order(parts: list[_Part], dim: str) -> list[_Part]:
    """The files in the order of their coordinate, falling if it falls within them."""
    parts = [part for part in parts if part.length] or parts[:1]
    values = {part.path: part.coords[dim].values for part in parts}
    coordinate = parts[0].coords[dim]
    if len(parts) < 2 or not (coordinate.dtype.kind in "iufm" or holds_dates(coordinate)):
        return parts
    for part in parts:
        if _scale_of(part.coords[dim]) != _scale_of(coordinate):
            raise MismatchError(
                f"{part.path} and {parts[0].path} count {dim} in different calendars or types. "
                "Convert them to one."
            )
    parts = sorted(parts, key=lambda part: values[part.path].min())
    for before, after in pairwise(parts):
        if values[after.path].min() <= values[before.path].max():
            raise MismatchError(
                f"{before.path} and {after.path} overlap in {dim}, from "
                f"{values[after.path].min()}. Give each sample once."
            )
    return parts[::-1] if any(v[0] > v[-1] for v in values.values()) else parts


def _scale_of(coordinate: Any) -> object:
    """Equal for coordinates whose values can be compared."""
    kind = coordinate.dtype.kind
    return type(coordinate.values.flat[0]) if kind == "O" else "f" if kind in "iu" else kind


def _joined_labels(
    first: xr.Dataset, parts: Sequence[_Part], arrays: Mapping[str, Reader], dim: str
) -> xr.Dataset:
    coords = dict(first.coords.variables)
    for name, coordinate in first.coords.variables.items():
        if name not in parts[0].coords or _is_attached(coordinate):
            continue
        pieces = [part.coords[name] for part in parts]
        if not coordinate.dims:
            if all(coordinate.equals(piece) for piece in pieces):
                continue
            pieces = [part.coords[name].set_dims({dim: part.length}) for part in parts]
        pieces = [piece.to_base_variable() for piece in pieces]
        if len({_scale_of(piece) for piece in pieces if piece.size}) > 1:
            # A label may look like numbers or dates in some files only.
            pieces = [piece.astype(str).astype(object) for piece in pieces]
        coords[name] = type(pieces[0]).concat(pieces, dim)
    variables = {k: stand_in(first[k].dims, array, first[k].attrs) for k, array in arrays.items()}
    return xr.Dataset(variables, coords, first.attrs)
