"""Datasets in HDF5 files."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Box, Data, Reader
from chunkpca.engine.boxes import extent, grid, run_of
from chunkpca.errors import OptionError, StoreError, require
from chunkpca.readers.checks import numeric_dtype, reading
from chunkpca.readers.packing import unpacked
from chunkpca.readers.request import Request


@contextmanager
def hdf5_file(path: str) -> Iterator[Any]:
    """The open file, without a chunk cache. h5py serialises its own calls across threads."""
    h5py = require("h5py", "hdf5")
    with reading(path), h5py.File(path, "r", rdcc_nbytes=0) as file:
        yield file


class HDF5Reader(Reader):
    """One dataset, as stored."""

    def __init__(self, dataset: Any) -> None:
        self.path, self.name, self.shape = dataset.file.filename, dataset.name, dataset.shape
        self.dtype = numeric_dtype(dataset.dtype, f"{self.name} in {self.path}")
        chunk = dataset.chunks or run_of(self.shape, self.dtype.itemsize)
        self.chunks = grid(self.shape, chunk, self.path)
        self.overhead = 2.0 if dataset.compression else 1.0 if dataset.chunks else 0.0
        self.seconds_per_byte = 6e-9 if dataset.compression else 3e-10

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            out = np.empty(extent(box), self.dtype)
        if out.size:
            with hdf5_file(self.path) as file:
                file[self.name].read_direct(out, box)
        return out


def open_hdf5(request: Request) -> Data:
    (path,) = request.paths
    with hdf5_file(path) as file:
        dataset = _choose(file, request)
        reader = unpacked(HDF5Reader(dataset), dataset.attrs)
        if request.absent_chunks == "error" and not _is_whole(dataset):
            raise StoreError(
                f"Parts of {dataset.name} in {path} were never written, or lie in files that are "
                f"absent. If they do stand for its fill value, {dataset.fillvalue}, pass "
                'absent_chunks="fill" (--absent-chunks fill).'
            )
        return Data({dataset.name.rpartition("/")[2]: reader})


def _choose(file: Any, request: Request) -> Any:
    """The dataset named, else the only numeric one of two or more dimensions."""

    def is_array(name: str, ndim: int) -> bool:
        return bool(getattr(file.get(name), "ndim", 0) >= ndim)

    if len(request.variables) == 1 and is_array(request.variables[0], 1):
        return file[request.variables[0]]
    names: list[str] = []
    file.visit(names.append)
    names = [name for name in names if is_array(name, 1) and file[name].dtype.kind in "biufc"]
    matrices = [name for name in names if is_array(name, 2)]
    if len(matrices) == 1 and not request.variables:
        return file[matrices[0]]
    asked = f", not {', '.join(request.variables)}" if request.variables else ""
    raise OptionError(
        f"Choose one dataset of {file.filename} with variable (--variable). "
        f"Its numeric ones are {matrices or names}{asked}."
    )


def _is_whole(dataset: Any) -> bool:
    """HDF5 gives the fill value, usually 0, for anything that it does not find."""
    if dataset.is_virtual:
        folder = os.path.dirname(dataset.file.filename)
        sources = {source.file_name for source in dataset.virtual_sources()}
        return all(os.path.exists(os.path.join(folder, s)) or os.path.exists(s) for s in sources)
    if dataset.chunks:
        count = prod(-(-n // c) for n, c in zip(dataset.shape, dataset.chunks, strict=True))
        return bool(dataset.id.get_num_chunks() >= count)
    return bool(dataset.id.get_storage_size() >= dataset.nbytes)
