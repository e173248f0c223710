"""NetCDF files, decoded by the CF conventions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from chunkpca.data import Box, Data, Reader
from chunkpca.engine.boxes import extent, grid, run_of
from chunkpca.errors import OptionError, require
from chunkpca.labels.cf import GEOMETRY, data_among
from chunkpca.labels.dims import sample_dims_of
from chunkpca.readers.checks import LABEL_SHARE, check_labels_fit, numeric_dtype, reading
from chunkpca.readers.join import ATTACHED
from chunkpca.readers.labelled import stand_in
from chunkpca.readers.netcdf_classic import check_length
from chunkpca.readers.packing import unpacked
from chunkpca.readers.request import Request

_POINTERS = (*GEOMETRY, "cell_measures", "ancillary_variables")
"""Attributes that name variables which describe the data."""


@contextmanager
def _netcdf_file(path: str) -> Iterator[Any]:
    """The C library is not thread-safe. xarray's lock also keeps the user's own reads out."""
    netcdf4 = require("netCDF4", "netcdf")
    with reading(path), NETCDF4_PYTHON_LOCK, netcdf4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        yield file


class NetCDFReader(Reader):
    """One variable, as stored."""

    def __init__(self, path: str, variable: Any) -> None:
        self.path, self.name, self.shape = path, variable.name, variable.shape
        self.dtype = numeric_dtype(np.dtype(variable.dtype), f"{self.name} in {path}")
        chunk = variable.chunking()
        self.chunked = isinstance(chunk, list)
        chunk = chunk if self.chunked else run_of(self.shape, self.dtype.itemsize)
        self.chunks = grid(self.shape, chunk, path)
        compressed = any((variable.filters() or {}).values())
        self.overhead = 3.0 if compressed else 1.0
        self.seconds_per_byte = 6e-9 if compressed else 7e-10

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        with _netcdf_file(self.path) as file:
            variable = file.variables[self.name]
            if self.chunked:
                variable.set_var_chunk_cache(size=0)
            return np.asarray(variable[box], self.dtype).reshape(extent(box))


def open_netcdf(request: Request) -> Data:
    (path,) = request.paths
    require("netCDF4", "netcdf")
    check_length(path)
    with (
        reading(path),
        xr.open_dataset(
            path,
            engine="netcdf4",
            decode_times=False,
            decode_timedelta=False,
            create_default_indexes=False,
        ) as dataset,
    ):
        names = _choose(dataset, request)
        labels = _labels(dataset, names, request)
    with _netcdf_file(path) as file:
        arrays = {name: _reader(path, file.variables[name]) for name in names}
    return Data(arrays, labels, "dataarray" if len(names) == 1 else "dataset")


def _reader(path: str, variable: Any) -> Reader:
    stored = NetCDFReader(path, variable)
    attrs = dict(variable.__dict__)
    if stored.dtype.kind == "f":
        # What was never written reads as the format's default fill, about 1e37.
        default = require("netCDF4", "netcdf").default_fillvals[stored.dtype.str[1:]]
        if not attrs.keys() & {"_FillValue", "missing_value"}:
            attrs["_FillValue"] = stored.dtype.type(default)
    return unpacked(stored, attrs)


def _choose(dataset: xr.Dataset, request: Request) -> list[str]:
    """The variables named, else the only field."""
    numeric = [str(k) for k, v in dataset.data_vars.items() if v.ndim and v.dtype.kind in "biufc"]
    data = data_among(numeric, _POINTERS, (v.attrs for v in dataset.variables.values()))
    fields = [name for name in data if dataset[name].ndim > 1] or data
    if unknown := [name for name in request.variables if name not in numeric]:
        raise OptionError(
            f"{request.paths[0]} has no numeric variable {unknown[0]!r}. Choose among {data}."
        )
    if not request.variables and len(fields) != 1:
        raise OptionError(
            f"{request.paths[0]} holds the variables {fields}. "
            "Choose one or more with variable (--variable)."
        )
    return list(dict.fromkeys(request.variables)) or fields


def _labels(dataset: xr.Dataset, names: list[str], request: Request) -> xr.Dataset:
    chosen = dataset[names]
    # A decoded time is an object of about 120 bytes in some calendars.
    size = sum(c.size * (120 if _is_time(c) else c.dtype.itemsize) for c in chosen.coords.values())
    check_labels_fit(request.paths[0], size, request.memory)
    labels = xr.Dataset(
        {name: stand_in(chosen[name].dims, chosen[name], chosen[name].attrs) for name in names},
        {name: _decoded(coordinate.variable) for name, coordinate in chosen.coords.items()},
        dataset.attrs,
    )
    samples: tuple[str, ...] = ()
    with suppress(OptionError):  # The estimator may yet be told the sample dimensions.
        samples = sample_dims_of(labels, request.sample_dims)
    for name, other in dataset.data_vars.items():
        on_features = any(set(other.dims) < set(chosen[n].dims) for n in names)
        if name in names or not on_features or set(other.dims) & set(samples):
            continue
        if other.dtype.kind in "biuf" and size + other.nbytes < LABEL_SHARE * request.memory / 4:
            size += other.nbytes
            labels.coords[name] = xr.Variable(
                other.dims, other.values, other.attrs, {ATTACHED: True}
            )
    return labels


def _is_time(variable: Any) -> bool:
    return " since " in str(variable.attrs.get("units", ""))


def _decoded(coordinate: Any) -> Any:
    """The coordinate in memory, as dates if it holds times that can be decoded."""
    attrs = {key: value for key, value in coordinate.attrs.items() if key not in _POINTERS}
    plain = xr.Variable(coordinate.dims, coordinate.values, attrs)
    with warnings.catch_warnings(), suppress(ValueError, OverflowError):
        warnings.simplefilter("ignore", xr.SerializationWarning)
        return xr.coders.CFDatetimeCoder().decode(plain).load()
    return plain
