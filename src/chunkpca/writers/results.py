"""Any result that a user may hold, as a dataset to store."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from chunkpca.data import is_dask, is_sparse
from chunkpca.errors import InputError
from chunkpca.labels.dims import clear_of
from chunkpca.readers.labelled import of_pandas


def as_dataset(result: Any) -> xr.Dataset:
    if isinstance(result, xr.Dataset):
        return result
    if not isinstance(result, xr.DataArray):
        result = _of_pandas(result) if hasattr(result, "iloc") else _of_array(result)
    name = (
        _name(result.data if result.chunks else None) if result.name is None else str(result.name)
    )
    dataset: xr.Dataset = clear_of(result, [name]).to_dataset(name=name)
    return dataset


def _of_pandas(result: Any) -> xr.DataArray:
    frame = result.to_frame() if result.ndim == 1 else result
    data = of_pandas(frame)
    assert data.labels is not None
    values = data.arrays["data"]
    array = data.labels["data"].copy(data=values.toarray() if is_sparse(values) else values)
    if frame.index.name == "mode":
        array = array.rename("components").rename(sample="mode")
    elif frame.columns.name == "mode":
        array = array.rename("scores").rename(feature="mode")
    else:
        array = array.rename("restored")
    if result.ndim == 1:
        return array.isel({array.dims[1]: 0}, drop=True).rename(str(result.name or "scores"))
    return array


def _of_array(result: Any) -> xr.DataArray:
    values: Any = result if is_dask(result) else np.asarray(result)
    if values.dtype.kind not in "biufc" or not values.ndim:
        raise InputError(f"There is no array of numbers to write in this {type(result).__name__}.")
    if np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    name = _name(values)
    if name == "restored" or values.ndim == 1:
        dims = ["sample", *_axes("feature", range(1, values.ndim))]
        return xr.DataArray(values, None, dims, name)
    dims = [*_axes("sample", range(values.ndim - 1)), "mode"]
    return xr.DataArray(values, {"mode": np.arange(1, values.shape[-1] + 1)}, dims, name)


def _axes(word: str, axes: range) -> list[str]:
    return [word] if len(axes) == 1 else [f"{word}_{axis}" for axis in axes]


def _name(values: Any) -> str:
    """After the latest step of chunkpca's in a lazy array's graph."""
    if not is_dask(values):
        return "scores"
    needs, layers = values.__dask_graph__().dependencies, {values.name}
    while layers and not any(layer.startswith("scores-") for layer in layers):
        if any(layer.startswith("restored-") for layer in layers):
            return "restored"
        layers = {earlier for layer in layers for earlier in needs.get(layer, ())}
    return "scores"
