"""Matching labels along one dimension, and arrays to a grid."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError

if TYPE_CHECKING:
    import xarray as xr

_SINGLE = 3e-7
"""Coordinates that were stored in single precision differ from their doubles by this share."""


def positions(index: Any, labels: Any) -> Array:
    """Where each of `labels` stands in a pandas `index`, or -1."""
    if index.equals(labels):
        return np.arange(len(index))
    if not index.is_unique:
        return np.full(len(labels), -1)
    found: Array = index.get_indexer(labels)
    kinds = {getattr(each.dtype, "kind", "O") for each in (index, labels)}
    if (found < 0).any() and "f" in kinds and kinds <= set("iuf") and not index.hasnans:
        order = np.argsort(index.values)
        rising = index[order].astype(float)
        # Never so loose that a grid shifted by a fraction of a cell could pass.
        tolerance = min(
            _SINGLE * abs(rising.values).max(), np.diff(rising).min(initial=np.inf) / 20
        )
        near = rising.get_indexer(labels.astype(float), method="nearest", tolerance=tolerance)
        found = np.where(near < 0, -1, order[near])
    return found


def same_values(one: Array, other: Array) -> bool:
    if one.dtype.kind in "iuf" and other.dtype.kind in "iuf":
        size = np.abs(one[np.isfinite(one)]).max(initial=0)
        return bool(np.allclose(one, other, rtol=0, atol=_SINGLE * size, equal_nan=True))
    return bool((one.astype(str) == other.astype(str)).all())


def spread_over(array: Any, sizes: Mapping[str, int], coords: xr.Dataset, what: str) -> Array:
    """The values of a DataArray at each point of a grid, matched by label."""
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
