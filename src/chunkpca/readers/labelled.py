"""xarray and pandas objects."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from chunkpca.data import Data
from chunkpca.errors import InputError
from chunkpca.labels.cf import GEOMETRY, data_among
from chunkpca.readers.arrays import plain
from chunkpca.readers.slicing import Sliced


def stand_in(
    dims: Sequence[Hashable], like: Any, attrs: Mapping[Any, Any] | None = None, dtype: Any = None
) -> Any:
    """A data variable for `Data.labels`, of the shape and type of `like`, that takes no memory."""
    zero = np.zeros((), like.dtype if dtype is None else dtype)
    return xr.Variable(dims, np.broadcast_to(zero, like.shape), attrs)


def of_xarray(source: xr.DataArray | xr.Dataset) -> Data:
    if isinstance(source, xr.DataArray):
        name = "data" if source.name is None else str(source.name)
        while name in source.coords or name in source.dims:
            name += "_values"
        labels, names = source.to_dataset(name=name), [name]
    else:
        labels, names = source, _data_variables(source)
    if not all(isinstance(key, str) for key in (*names, *labels.dims)):
        raise InputError("The names of variables and dimensions must be text. Rename them.")
    variables = [labels.variables[name] for name in names]
    paths = (item.encoding.get("source") for item in (source, *variables))
    return Data(
        {name: _values(variable) for name, variable in zip(names, variables, strict=True)},
        labels[names],
        "dataarray" if isinstance(source, xr.DataArray) else "dataset",
        paths=tuple({path for path in paths if isinstance(path, str)}),
    )


def _data_variables(dataset: xr.Dataset) -> list[Any]:
    """Without cell bounds, grid mappings and whatever is not a number."""
    numeric = [name for name, array in dataset.data_vars.items() if array.dtype.kind in "biufc"]
    names = data_among(
        numeric, GEOMETRY, (v.encoding | v.attrs for v in dataset.variables.values())
    )
    if not names:
        raise InputError(
            f"The dataset has no numeric data variable among {list(dataset.variables)}."
        )
    return names


def _values(variable: Any) -> Any:
    # xarray has no public way to ask this without loading the values.
    if variable.chunks is not None or variable._in_memory:
        return plain(variable.data)
    stored = variable.encoding.get("preferred_chunks")
    return Sliced(variable, stored and [stored.get(dim, 1) for dim in variable.dims])


def of_pandas(source: Any) -> Data:
    frame = source.to_frame().T if isinstance(source, pd.Series) else source
    values = _numbers(frame)
    labels = xr.Dataset({"data": stand_in(("sample", "feature"), values)})
    for dim, index in ("sample", frame.index), ("feature", frame.columns):
        taken = {None, "mode", *labels.dims, *labels.variables}
        labels = labels.assign_coords(_coordinates(index, dim, taken))
    labels.encoding = {"index": frame.index, "columns": frame.columns}
    return Data({"data": values}, labels, "frame", ("sample",))


def _numbers(frame: Any) -> Any:
    numeric = pd.api.types.is_numeric_dtype
    frame = frame if all(map(numeric, frame.dtypes)) else frame.infer_objects()
    if text := [name for name, kind in frame.dtypes.items() if not numeric(kind)]:
        raise InputError(
            f"The column {text[0]!r} holds text or dates, and PCA needs numbers. Move it to "
            "the index with set_index, or drop it."
        )
    kinds = set(frame.dtypes)
    if all(isinstance(kind, np.dtype) for kind in kinds):
        return frame.to_numpy(np.result_type(*kinds) if kinds else float)
    if all(isinstance(kind, pd.SparseDtype) and kind.fill_value == 0 for kind in kinds):
        return frame.sparse.to_coo().tocsr()
    return frame.to_numpy(float, na_value=np.nan)


def _coordinates(index: Any, dim: str, taken: set[Any]) -> Any:
    """An index in types that can be stored. A default one labels nothing."""
    if isinstance(index, pd.MultiIndex):
        names = [f"{dim}_{i}" if n in taken else str(n) for i, n in enumerate(index.names)]
        return xr.Coordinates.from_pandas_multiindex(index.set_names(names), dim)
    if index.name is None and index.equals(pd.RangeIndex(len(index))):
        return {}
    if getattr(index, "tz", None) is not None:
        index = index.tz_localize(None)  # Months and hours are those of the local clock.
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    attrs = {} if index.name is None else {"long_name": str(index.name)}
    return {dim: (dim, index.to_numpy(), attrs)}
