"""From whatever a user passes to `Data`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from chunkpca.data import Data, is_dask
from chunkpca.labels.dims import INPUT_MODE
from chunkpca.readers.arrays import plain
from chunkpca.readers.places import Pathlike


@dataclass(frozen=True)
class Files:
    """Files and what to take from them; see `chunkpca.open`. Nothing has been read yet."""

    paths: tuple[Pathlike, ...]
    variables: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    absent_chunks: Literal["error", "fill"] = "error"
    storage_options: Mapping[str, Any] | None = None


def paths_in(source: Any) -> tuple[Pathlike, ...]:
    """The paths that a bare path, or a list of them, consists of."""
    items = source if isinstance(source, list | tuple) else [source]
    return tuple(items) if all(isinstance(item, str | os.PathLike) for item in items) else ()


def opened(source: Any, memory: int, sample_dims: Sequence[str | int] | None) -> Data:
    data = _opened(source, memory, sample_dims)
    # A Dask array's chunk sizes are unknown after a filter, and only computing it tells them.
    arrays = {
        name: values.copy().compute_chunk_sizes()
        for name, values in data.arrays.items()
        if is_dask(values) and np.isnan(values.shape).any()
    }
    data = replace(data, arrays={**data.arrays, **arrays}) if arrays else data
    return data if isinstance(source, Scores) else _without_mode(data)


def _without_mode(data: Data) -> Data:
    """Results need that name for themselves."""
    labels = data.labels
    if labels is None or not ("mode" in labels.dims or "mode" in labels.variables):
        return data
    arrays = {INPUT_MODE if name == "mode" else name: v for name, v in data.arrays.items()}
    return replace(data, arrays=arrays, labels=labels.rename({"mode": INPUT_MODE}))


@dataclass(frozen=True)
class Scores:
    """Marks an input whose ``mode`` dimension means the model's own modes."""

    source: Any

    def chosen(self) -> Any:
        """The scores among a store's results, or one mode's column as a frame."""
        source = Files(paths) if (paths := paths_in(self.source)) else self.source
        if isinstance(source, Files):
            decided = source.variables or source.columns
            return source if decided else replace(source, variables=("scores",))
        if _is_a(source, "xarray", "Dataset") and "scores" in source:
            return source["scores"]
        if _is_a(source, "pandas", "Series") and source.index.name != "mode":
            return source.to_frame().rename_axis(columns="mode")
        return source


def _opened(source: Any, memory: int, sample_dims: Sequence[str | int] | None) -> Data:
    if isinstance(source, Scores):
        source = source.chosen()
    if isinstance(source, Data):
        return source
    if paths := paths_in(source):
        source = Files(paths)
    if isinstance(source, Files):
        from chunkpca.readers.formats import open_paths

        choices = {name: value for name, value in vars(source).items() if name != "paths"}
        return open_paths(source.paths, memory=memory, sample_dims=sample_dims, **choices)
    if _is_a(source, "zarr", "Array", "Group"):
        from chunkpca.readers import zarr
        from chunkpca.readers.request import Request

        if _is_a(source, "zarr", "Array"):
            return zarr.of_array(source, sample_dims=sample_dims)
        dims = None if sample_dims is None else tuple(sample_dims)
        return zarr.of_group(source, Request((), memory, sample_dims=dims))
    if _is_a(source, "xarray", "DataArray", "Dataset") or _is_a(
        source, "pandas", "DataFrame", "Series"
    ):
        from chunkpca.readers import labelled

        return labelled.of_pandas(source) if hasattr(source, "iloc") else labelled.of_xarray(source)
    if _is_a(source, "h5py", "Dataset"):
        from chunkpca.readers.slicing import Sliced

        return Data({"data": Sliced(source, source.chunks)})
    return Data({"data": plain(source)})


def _is_a(source: Any, module: str, *names: str) -> bool:
    """Without importing a library that the user has not."""
    return module in sys.modules and isinstance(
        source, tuple(getattr(sys.modules[module], n) for n in names)
    )
