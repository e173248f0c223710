"""Arrays of any dimensions seen as one matrix of samples by features, without reshaping them.

Samples and features are numbered in C order, whatever the chunking. A box of either kind of axis
becomes rows or columns only once it is in memory, so no Dask array is ever rechunked.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from chunkpca.core.block import Array, BadValue, Index
from chunkpca.data import Box, Chunks, Reader, is_dask, is_sparse
from chunkpca.engine.boxes import flat_index, whole
from chunkpca.errors import InputError

ASSUMED_DENSITY = 0.1
"""Of a Dask array's sparse blocks, until one has been computed."""


@dataclass(frozen=True)
class Field:
    """One array, and which of its axes are samples."""

    values: Any
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: Chunks | None
    """None for an array in memory, of which any box is as cheap as any other."""
    density: float | None
    sample_axes: tuple[int, ...]
    feature_axes: tuple[int, ...]
    dims: tuple[str, ...] | None = None
    name: str | None = None
    feature_names: tuple[str, ...] | None = None

    @classmethod
    def of(
        cls, values: Any, sample_axes: Sequence[int], feature_axes: Sequence[int], **names: Any
    ) -> Field:
        dtype, density = np.dtype(values.dtype), None
        if dtype.kind not in "biufc":
            what = "text" if dtype.kind in "SUT" else f"values of type {dtype}"
            raise InputError(f"The data hold {what}, and PCA needs numbers. Convert or omit them.")
        sample = values._meta if is_dask(values) else values
        if isinstance(values, Reader):
            density = values.density
        elif is_sparse(values):
            density = values.nnz / max(prod(values.shape), 1)
        elif is_sparse(sample) or hasattr(sample, "to_scipy_sparse"):
            density = ASSUMED_DENSITY
        if isinstance(sample, np.ma.MaskedArray) and dtype.kind not in "fc":
            dtype = np.dtype(np.float64)
        if dtype.itemsize > (16 if dtype.kind == "c" else 8):
            dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
        chunks = values.chunks if is_dask(values) or isinstance(values, Reader) else None
        axes = tuple(sample_axes), tuple(feature_axes)
        return cls(
            values, tuple(values.shape), dtype.newbyteorder("="), chunks, density, *axes, **names
        )

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.sample_axes)

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.feature_axes)

    def box(self, samples: Box, features: Box) -> Box:
        """The two boxes as one, in the array's own order of axes."""
        parts = dict(zip(self.sample_axes + self.feature_axes, samples + features, strict=True))
        return tuple(parts[axis] for axis in range(len(self.shape)))

    def flatten(self, piece: Any) -> Any:
        """A box of values as rows and columns."""
        axes = self.sample_axes + self.feature_axes
        if is_sparse(piece):
            return (piece if axes == (0, 1) else piece.T).tocsr()
        height = prod(piece.shape[axis] for axis in self.sample_axes)
        return piece.transpose(axes).reshape(height, -1)

    def describe(self, row: int | None, column: int) -> str:
        places: dict[int, Any] = {}
        if row is not None:
            places |= zip(self.sample_axes, np.unravel_index(row, self.sample_shape), strict=True)
        places |= zip(self.feature_axes, np.unravel_index(column, self.feature_shape), strict=True)
        plain = ("row", "column") if len(self.shape) == 2 else None
        dims = self.dims or plain or [f"axis {axis} index" for axis in range(len(self.shape))]
        text = ", ".join(f"{dims[axis]} {places[axis]}" for axis in sorted(places))
        if self.feature_names:
            text += f" ({self.feature_names[column]!r})"
        return f"{text}{f' of {self.name!r}' if self.name else ''} (counting from 0)"


@dataclass(frozen=True)
class Region:
    """Some samples, and some features of each of some fields."""

    samples: Box
    parts: tuple[tuple[int, Box], ...]


@dataclass(frozen=True)
class Matrix:
    """Fields that share their samples, side by side."""

    fields: tuple[Field, ...]
    weights: Array | None = None
    groups: Array | None = None

    @cached_property
    def sample_shape(self) -> tuple[int, ...]:
        return self.fields[0].sample_shape

    @cached_property
    def offsets(self) -> list[int]:
        """The first column of each field, and the width."""
        sizes = [prod(field.feature_shape) for field in self.fields]
        return [sum(sizes[:i]) for i in range(len(sizes) + 1)]

    @property
    def shape(self) -> tuple[int, int]:
        return prod(self.sample_shape), self.offsets[-1]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(field.dtype for field in self.fields))

    @property
    def in_memory(self) -> bool:
        return all(field.chunks is None for field in self.fields)

    @property
    def density(self) -> float | None:
        return self.fields[0].density if len(self.fields) == 1 else None

    def everything(self) -> Region:
        parts = tuple((i, whole(field.feature_shape)) for i, field in enumerate(self.fields))
        return Region(whole(self.sample_shape), parts)

    def rows(self, region: Region) -> Index:
        return flat_index(region.samples, self.sample_shape)

    def columns(self, region: Region) -> Index:
        if len(region.parts) > 1:
            return slice(0, self.offsets[-1])
        ((i, box),) = region.parts
        return flat_index(box, self.fields[i].feature_shape, self.offsets[i])

    def for_tasks(self) -> Matrix:
        """Without Dask graphs and per-sample vectors, of which each task is given its share."""
        fields = (replace(f, values=None) if is_dask(f.values) else f for f in self.fields)
        return Matrix(tuple(fields))

    def explain(self, bad: BadValue) -> InputError:
        """The error, with its position in the user's own terms."""
        i = int(np.searchsorted(self.offsets, bad.column, side="right")) - 1
        return InputError(
            bad.explain(self.fields[i].describe(bad.row, bad.column - self.offsets[i]))
        )


def with_measured_density(matrix: Matrix) -> Matrix:
    """Compute one block of a sparse Dask array, since nothing else tells how full they are."""
    field = matrix.fields[0]
    if matrix.density is None or not is_dask(field.values):
        return matrix
    block = field.values.blocks[tuple(int(np.argmax(sizes)) for sizes in field.values.chunks)]
    density = min(1.25 * block.compute().nnz / max(block.size, 1), 1)
    return replace(matrix, fields=(replace(field, density=density),))
