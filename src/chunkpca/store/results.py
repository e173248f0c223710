"""Any result that a user may hold, as a dataset to store."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from chunkpca.data import is_dask
from chunkpca.errors import InputError
from chunkpca.sources.labelled import of_pandas


def as_dataset(result: Any) -> xr.Dataset:
    if isinstance(result, xr.Dataset):
        return result
    if isinstance(result, xr.DataArray):
        return result.to_dataset(name=result.name or _name(result.data))
    if hasattr(result, "iloc"):
        frame = result.to_frame() if result.ndim == 1 else result
        data = of_pandas(frame)
        assert data.labels is not None
        array = data.labels["data"].copy(data=data.arrays["data"])
        if result.ndim == 1:
            return array.isel(feature=0, drop=True).to_dataset(name=result.name or "scores")
        if frame.columns.name == "mode":
            return array.rename(feature="mode").to_dataset(name="scores")
        return array.to_dataset(name="restored")
    values: Any = result if is_dask(result) else np.asarray(result)
    if values.dtype.kind not in "biufc" or not values.ndim:
        raise InputError(f"There is no array of numbers to write in this {type(result).__name__}.")
    if np.isnan(values.shape).any():
        values = values.copy().compute_chunk_sizes()
    name = _name(values)
    if name == "restored" or values.ndim == 1:
        others = [f"feature_{axis}" for axis in range(1, values.ndim)]
        return xr.Dataset(
            {name: (["sample", *(["feature"] if len(others) == 1 else others)], values)}
        )
    samples = ["sample"] if values.ndim == 2 else [f"sample_{i}" for i in range(values.ndim - 1)]
    modes = np.arange(1, values.shape[-1] + 1)
    return xr.Dataset({name: ([*samples, "mode"], values)}, {"mode": modes})


def _name(values: Any) -> str:
    layers = values.__dask_graph__().layers if is_dask(values) else ()
    return "restored" if any(layer.startswith("restored-") for layer in layers) else "scores"
