"""A lazy dataset as a stream of small Arrow tables, with a row for each sample."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.data import Box
from chunkpca.engine import interrupts, progress, scheduler
from chunkpca.engine.boxes import boxes_of
from chunkpca.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

TABLE_BYTES = 4 << 20
"""A table is copied a few times on its way to a file, and is a row group in Parquet."""
_ACROSS = ("mode", "feature")
"""The dimensions that become columns."""


def score_column(mode: object) -> str:
    return f"PC{mode}"


def tables_of(dataset: xr.Dataset, as_text: bool) -> Iterator[Any]:
    """At least one table. With `as_text`, dates and durations are spelled out."""
    import pyarrow as pa

    pending: list[Any] = []
    size = 0
    for table in _pieces(dataset, as_text):
        if size >= TABLE_BYTES:
            yield pa.concat_tables(pending, promote_options="permissive")
            pending, size = [], 0
            pa.default_memory_pool().release_unused()
        pending.append(table)
        size += table.nbytes
    yield pa.concat_tables(pending, promote_options="permissive")


def _pieces(dataset: xr.Dataset, as_text: bool) -> Iterator[Any]:
    import pyarrow as pa

    dims = _row_dims(dataset)
    arrays = [array.transpose(*dims, ...) for array in dataset.data_vars.values()]
    names = [name for array in arrays for name in _column_names(array, len(dims))]
    labels = _labels(dataset, dims)
    names = [f"{name}_label" if name in names else name for name in labels] + names
    converters = [_converter(label, as_text) for label in labels.values()]
    step = max(TABLE_BYTES // (8 * len(names)), 1)
    for box, blocks in _blocks(arrays, dims):
        shape = blocks[0].shape[: len(dims)]
        place = dict(zip(dims, box, strict=True))
        sizes = dict(zip(dims, shape, strict=True))
        own = (label.isel(place, missing_dims="ignore") for label in labels.values())
        spread = [label.to_base_variable().compute().set_dims(sizes).values for label in own]
        for start in range(0, max(prod(shape), 1), step):
            rows = np.unravel_index(np.arange(start, min(start + step, prod(shape))), shape)
            columns = [convert(v[rows]) for convert, v in zip(converters, spread, strict=True)]
            for block in blocks:
                columns += [pa.array(c, from_pandas=True) for c in _columns(block[rows])]
            yield pa.table(columns, names)
        del blocks, block  # Before the next ones are computed.


def _row_dims(dataset: xr.Dataset) -> list[str]:
    found = {
        name: [str(dim) for dim in array.dims if dim not in _ACROSS] or list(map(str, array.dims))
        for name, array in dataset.data_vars.items()
    }
    dims = next(iter(found.values()), [])
    if not dims or any(set(own) != set(dims) for own in found.values()):
        raise InputError(
            f"A table needs variables along the same samples, but these have {found}. Choose "
            "among them, or write a Zarr store."
        )
    return dims


def _column_names(array: xr.DataArray, n_row_dims: int) -> list[str]:
    names = [str(array.name)]
    for dim in array.dims[n_row_dims:]:
        labels = array[dim].values.tolist()
        if names == ["scores"] and dim == "mode":
            names = list(map(score_column, labels))
        else:
            named = names == ["restored"] and all(isinstance(label, str) for label in labels)
            names = labels if named else [f"{name}_{label}" for name in names for label in labels]
    if array.dtype.kind == "c":
        return [f"{name}_{part}" for name in names for part in ("real", "imag")]
    return names


def _columns(rows: Array) -> Array:
    rows = np.ascontiguousarray(rows.reshape(len(rows), prod(rows.shape[1:])))
    return np.ascontiguousarray(rows.view(rows.real.dtype).T)


def _labels(dataset: xr.Dataset, dims: Sequence[str]) -> dict[str, Any]:
    """Among several dimensions, one without a coordinate is labelled by position."""
    labels = {dim: dataset[dim].variable for dim in dims if len(dims) > 1 or dim in dataset.coords}
    for name, coordinate in dataset.coords.items():
        grid_mapping = {"crs_wkt", "grid_mapping_name"} & coordinate.attrs.keys()
        if set(coordinate.dims) <= set(dims) and not grid_mapping:
            labels[str(name)] = coordinate.variable
    stacked = [dim for dim in dims if dim in dataset.indexes and dataset.indexes[dim].nlevels > 1]
    return {name: label for name, label in labels.items() if name not in stacked}


def _converter(label: Any, as_text: bool) -> Callable[[Array], Any]:
    import pyarrow as pa

    kind = label.dtype.kind
    if kind == "M" and as_text:
        dates = label.values[~np.isnat(label.values)]
        units = (u for u in ("D", "s", "ms", "us") if (dates.astype(f"M8[{u}]") == dates).all())
        return partial(_dates_as_text, next(units, "ns"))
    if kind in "biufM" or (kind == "m" and not as_text):
        return lambda v: pa.array(v.astype(v.dtype.newbyteorder("=")), from_pandas=True)
    return _text


def _dates_as_text(unit: Any, dates: Array) -> Any:
    import pyarrow as pa

    return pa.array(np.datetime_as_string(dates, unit), pa.string(), mask=np.isnat(dates))


def _text(values: Array) -> Any:
    import pandas as pd
    import pyarrow as pa

    items = pd.to_timedelta(values) if values.dtype.kind == "m" else values.tolist()
    words = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in items]
    return pa.array(words, pa.string(), mask=pd.isna(values))


def _blocks(arrays: Sequence[xr.DataArray], dims: Sequence[str]) -> Iterator[tuple[Box, list[Any]]]:
    """The arrays' blocks, in order. Work that they share is done once."""
    lazy = next((array for array in arrays if array.chunks), None)
    if lazy is None or not lazy.size:
        yield (slice(None),) * len(dims), [array.values for array in arrays]
        return

    from dask.highlevelgraph import HighLevelGraph

    chunks: dict[Any, Any] = {dim: lazy.chunksizes[dim] for dim in dims}
    row_bytes = sum(array.nbytes for array in arrays) // prod(lazy.shape[: len(dims)])
    # Rows then come in the input's order, and not tile by tile.
    if max(chunks[dims[0]]) * prod(lazy.shape[1 : len(dims)]) * row_bytes <= 4 * TABLE_BYTES:
        chunks |= {dim: (lazy.sizes[dim],) for dim in dims[1:]}
    data = [a.variable.chunk({dim: chunks.get(dim, -1) for dim in a.dims}).data for a in arrays]
    graph = HighLevelGraph.merge(*(array.__dask_graph__() for array in data))
    boxes = list(boxes_of(tuple(chunks.values())))
    places = list(product(*(range(len(sizes)) for sizes in chunks.values())))
    batch = _batch(chunks, row_bytes)
    progress.report("Writing rows", 0, len(places))
    for start in range(0, len(places), batch):
        due = places[start : start + batch]
        keys = [(a.name, *place, *(0,) * (a.ndim - len(dims))) for place in due for a in data]
        blocks = scheduler.run(dict(data[0].__dask_optimize__(graph, keys)), keys)
        for box in boxes[start : start + batch]:
            yield box, [np.asarray(blocks.pop(0)) for _ in data]
        progress.report("Writing rows", start + len(due), len(places))


def _batch(chunks: Mapping[Any, Sequence[int]], row_bytes: int) -> int:
    """Blocks to compute at once: one for each thread, or more if they are tiny.

    A cluster's blocks all come to this process, and one budget has room for four per thread.
    """
    workers, block = scheduler.current_workers(), prod(map(max, chunks.values())) * row_bytes
    busy = min(workers.processes, 4) * workers.threads
    return max(busy, min(TABLE_BYTES // max(block, 1), interrupts.LONGEST_STRETCH))
