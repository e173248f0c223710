"""Matching labels along one dimension, and arrays to a grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError
from chunkpca.labels.dims import INPUT_MODE

if TYPE_CHECKING:
    import xarray as xr

_SINGLE = 3e-7
"""Coordinates that were stored in single precision differ from their doubles by this share."""


def positions(index: Any, labels: Any) -> Array:
    """Where each of `labels` stands in a pandas `index`, or -1."""
    if labels.nlevels == index.nlevels > 1 and set(labels.names) == set(index.names):
        labels = labels.reorder_levels(index.names)
    if index.equals(labels):
        return np.arange(len(index))
    if [index.inferred_type, labels.inferred_type].count("string") == 1:
        # Labels of a type that Zarr lacks, such as intervals, are stored as text.
        index, labels = (e.to_flat_index().astype(object).map(str) for e in (index, labels))
    if not index.is_unique or index.nlevels != labels.nlevels:
        return np.full(len(labels), -1)
    found: Array = index.get_indexer(labels)
    kinds = {getattr(each.dtype, "kind", "O") for each in (index, labels)}
    if (found < 0).any() and "f" in kinds and kinds <= set("iuf") and not index.hasnans:
        return _nearest(index, labels)
    return found


def _nearest(index: Any, labels: Any) -> Array:
    order = np.argsort(index.values)
    rising = index[order].astype(float)
    # Never so loose that a grid shifted by a fraction of a cell could pass.
    tolerance = min(_SINGLE * abs(rising.values).max(), np.diff(rising).min(initial=np.inf) / 20)
    near = rising.get_indexer(labels.astype(float), method="nearest", tolerance=tolerance)
    return np.where(near < 0, -1, order[near])


def same_values(one: Array, other: Array) -> bool:
    if one.dtype.kind in "iuf" and other.dtype.kind in "iuf":
        size = np.abs(one[np.isfinite(one)]).max(initial=0)
        return bool(np.allclose(one, other, rtol=0, atol=_SINGLE * size, equal_nan=True))
    return bool((one.astype(str) == other.astype(str)).all())


def by_index(series: Any, index: Any, what: str) -> Array:
    """The values of a Series at the labels of a frame's rows or columns."""
    found = positions(series.index, index)
    if (found < 0).any():
        raise MismatchError(f"{what} has no single value for {index[found < 0][0]!r}. Give it one.")
    return np.asarray(series.to_numpy()[found])


def is_labelled(given: Any, sizes: Mapping[str, int]) -> bool:
    """Whether `spread_over` can match it."""
    return hasattr(given, "dims") or (hasattr(given, "iloc") and given.ndim == 1 == len(sizes))


def spread_over(array: Any, sizes: Mapping[str, int], coords: xr.Dataset, what: str) -> Array:
    """The values of a DataArray, or of a Series along one dimension, at each point of a grid."""
    if not hasattr(array, "dims"):
        array = _of_series(array, next(iter(sizes)))
    if INPUT_MODE in sizes and "mode" in array.dims:
        array = array.rename(mode=INPUT_MODE)
    array = array.squeeze([d for d in array.dims if d not in sizes and array.sizes[d] == 1])
    for dim in array.dims:
        if dim not in sizes:
            raise MismatchError(f"{what} varies along {dim!r}, which is not among {list(sizes)}.")
        if dim in array.indexes and dim in coords.indexes:
            found = positions(array.indexes[dim], coords.indexes[dim])
            if (found < 0).any():
                label = coords.indexes[dim].tolist()[int(found.argmin())]
                raise MismatchError(f"{what} has no single value for {dim}={label!r}. Give it one.")
            array = array.isel({dim: found})
        elif array.sizes[dim] != sizes[dim]:
            raise MismatchError(
                f"{what} has {array.sizes[dim]} values along {dim!r}, and the data {sizes[dim]}."
            )
    return np.asarray(array.variable.set_dims(dict(sizes)).transpose(*sizes).values)


def _of_series(series: Any, dim: str) -> xr.DataArray:
    import xarray as xr

    if series.index.nlevels > 1:
        return xr.DataArray(series, dims=dim)
    return xr.DataArray(series.to_numpy(), {dim: series.index.to_numpy()}, dim)
