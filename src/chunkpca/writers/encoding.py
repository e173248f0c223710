"""Datasets as Zarr arrays and attributes that plain xarray reads back unchanged."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from chunkpca.data import is_dask
from chunkpca.errors import InputError
from chunkpca.labels.dims import holds_dates
from chunkpca.readers.packing import PACKING_ATTRIBUTES
from chunkpca.readers.zarr.result_attributes import (
    CFTIME,
    CONTENTS,
    COORDINATES,
    FORMAT,
    FORMAT_VERSION,
    INERT,
)

CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Layout:
    """A result before it is written."""

    documents: dict[str, bytes]
    """The metadata, by key. Nothing opens without them, so they are written last."""
    arrays: dict[str, tuple[Any, Any]]
    """The Zarr metadata and the NumPy or Dask values of each array, by path."""
    contents: list[str]
    """The paths of the subgroups and arrays."""


def lay_out(groups: Mapping[str, xr.Dataset]) -> Layout:
    # Version 3, because its root is one key, so that writing it commits a result at once, and
    # because xarray would read version 2's fill value as a gap.
    documents: dict[str, Any] = {}
    store, arrays = MemoryStore(documents), {}
    root = zarr.create_group(store, zarr_format=3)
    for path, dataset in groups.items():
        dataset = _without_multiindexes(dataset)
        group = root.require_group(path) if path else root
        group.update_attributes(_group_attributes(dataset))
        for name, variable in dataset.variables.items():
            values, attrs = _encode(variable)
            array = group.create_array(
                _checked_name(name),
                shape=values.shape,
                # Variable-length UTF-8 is the only text type that version 3 specifies.
                dtype=str if values.dtype.kind == "O" else values.dtype.newbyteorder("="),
                chunks=_chunk_shape(values),
                # Scores are noise to a compressor, which would only slow the write.
                compressors=[*([] if values.dtype.kind in "fc" else [ZstdCodec()]), Crc32cCodec()],
                fill_value=np.nan if values.dtype.kind == "f" else None,
                dimension_names=[str(dim) for dim in variable.dims],
                attributes=attrs,
            )
            arrays[array.path] = (array.metadata, values)
    contents = sorted(key.rpartition("/")[0] for key in documents if "/" in key)
    root.update_attributes({FORMAT: FORMAT_VERSION, CONTENTS: contents})
    # xarray warns without consolidated metadata, and Zarr that they are only an extension.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        for path in [*filter(None, groups), ""]:
            zarr.consolidate_metadata(store, path)
    return Layout({key: value.to_bytes() for key, value in documents.items()}, arrays, contents)


def _without_multiindexes(dataset: xr.Dataset) -> xr.Dataset:
    stacked = [d for d in dataset.dims if getattr(dataset.indexes.get(d), "nlevels", 1) > 1]
    return dataset.reset_index(stacked) if stacked else dataset


def _checked_name(name: object) -> str:
    text = str(name)
    if "/" in text or "\\" in text or text in ("", ".", "..", "zarr.json"):
        raise InputError(f"Zarr cannot store a variable called {text!r}. Rename it.")
    return text


def _chunk_shape(values: Any) -> tuple[int, ...]:
    if is_dask(values):
        return tuple(max(1, *sizes) for sizes in values.chunks)
    shape: list[int] = []
    room = CHUNK_BYTES // (64 if values.dtype.kind == "O" else values.dtype.itemsize)
    for length in reversed(values.shape):
        # Equal parts, because the last chunk is stored at full size.
        parts = max(1, math.ceil(length / room))
        shape.insert(0, max(1, math.ceil(length / parts)))
        room = max(1, room // shape[0])
    return tuple(shape)


def _encode(variable: Any) -> tuple[Any, dict[str, Any]]:
    attrs = _attributes(variable.attrs)
    if is_dask(variable.data) and variable.dtype.kind in "biufc" and variable.size:
        return variable.data, attrs
    values = variable.values
    if values.dtype.kind == "O":
        values = _inferred(values)
    bare = xr.Variable(variable.dims, values)
    if holds_dates(bare) or values.dtype.kind == "m":
        coder = (
            xr.coders.CFTimedeltaCoder if values.dtype.kind == "m" else xr.coders.CFDatetimeCoder
        )
        encoded = coder().encode(bare)
        marks = {CFTIME: True} if values.dtype.kind == "O" else {}
        return encoded.values, attrs | encoded.attrs | marks
    if values.dtype.kind not in "biufc":
        text = np.array([_text(value) for value in values.flat], object)
        return text.reshape(values.shape), attrs
    return values, attrs


def _inferred(values: Any) -> Any:
    """Objects that are all numbers or all timestamps as such, the latter in UTC."""
    import pandas as pd

    inferred = pd.Series(values.ravel(), dtype=object).infer_objects()
    if getattr(inferred.dtype, "tz", None) is not None:
        inferred = inferred.dt.tz_convert(None)
    return np.asarray(inferred).reshape(values.shape) if inferred.dtype.kind != "O" else values


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value)


def _attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The values are stored decoded, so attributes that would decode them again are set aside."""
    plain: dict[str, Any] = _json(attrs)
    active = {*PACKING_ATTRIBUTES, "coordinates", "dtype", "_Encoding", "_ARRAY_DIMENSIONS"}
    if "since" in str(plain.get("units")):
        active |= {"units", "calendar"}
    inert = {key: plain.pop(key) for key in sorted(active & plain.keys())}
    return plain | ({INERT: inert} if inert else {})


def _group_attributes(dataset: xr.Dataset) -> dict[str, Any]:
    attrs = _attributes(dataset.attrs)
    names = [str(name) for name in dataset.coords if name not in dataset.dims]
    if simple := [name for name in names if name.split() == [name]]:
        attrs["coordinates"] = " ".join(simple)
    if spaced := [name for name in names if name not in simple]:
        attrs[COORDINATES] = spaced
    return attrs


def _json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        listed = (value.astype(str) if value.dtype.kind in "mM" else value).tolist()
        return str(listed) if isinstance(listed, np.generic) else _json(listed)
    if isinstance(value, list | tuple):
        return [_json(item) for item in value]
    return value if value is None or isinstance(value, str | int | float) else _text(value)
