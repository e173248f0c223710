"""AnnData, in HDF5 or Zarr: cells are the samples and genes the features."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from chunkpca.data import Box, Data, Reader
from chunkpca.digest import digest
from chunkpca.engine.boxes import RUN_BYTES, extent, grid, overlaps
from chunkpca.errors import OptionError, require
from chunkpca.readers.checks import LABEL_SHARE, check_labels_fit, damaged, reading
from chunkpca.readers.hdf5 import HDF5Reader, hdf5_file
from chunkpca.readers.request import Request
from chunkpca.readers.table import choose_features, table_data

_NAME_BYTES = 200
"""A cell's or a gene's name, as read and as kept."""
_ANNOTATION_BYTES = 20


def open_anndata(request: Request) -> Data:
    require("anndata", "anndata")
    with hdf5_file(request.paths[0]) as file:
        return _open(file, HDF5Reader, request)


def open_anndata_group(group: Any, request: Request) -> Data:
    """Open a Zarr group that holds AnnData."""
    from chunkpca.readers.zarr.reader import ZarrReader
    from chunkpca.readers.zarr.stores import location, name_of

    readers = []

    def reader_of(array: Any) -> Reader:
        readers.append(ZarrReader(array, request.absent_chunks))
        return readers[-1]

    with reading(name_of(group)):
        data = _open(group, reader_of, replace(request, paths=(name_of(group),)))
    facts = [request.columns, request.exclude, *(reader.stamp for reader in readers)]
    return replace(
        data,
        paths=tuple(filter(None, [location(group)])),
        stamp=digest(facts),
        notes=(*data.notes, *(note for reader in readers for note in reader.notes)),
    )


def _open(group: Any, reader_of: Callable[[Any], Reader], request: Request) -> Data:
    path, key = request.paths[0], _choose(group, request)
    element = group[key]
    dense = hasattr(element, "dtype")
    reader = reader_of(element) if dense else CompressedReader(element, reader_of, path)
    var = {"obsm": None, "raw": "raw/var"}.get(key.partition("/")[0], "var")
    names = _NAME_BYTES * (reader.shape[0] + reader.shape[1] * bool(var))
    check_labels_fit(path, names, request.memory)
    labels, index, notes = {}, None, []
    if "obs" in group:
        room = (LABEL_SHARE * request.memory - names) / max(1, reader.shape[0])
        whole = _ANNOTATION_BYTES * len(group["obs"].attrs.get("column-order", ())) <= room
        obs = _frame(group["obs"], whole, reader.shape[0], path)
        index = "" if obs.index.name in (None, "index", "_index") else str(obs.index.name)
        labels = {str(name): _label(obs[name]) for name in obs} | {index: _label(obs.index)}
        notes = [] if whole else ["The columns of obs are too large to keep as labels."]
    genes = None
    if var and var in group:
        genes = _label(_frame(group[var], False, reader.shape[1], path).index)
    if request.columns or request.exclude:
        if genes is None:
            raise OptionError(f"The columns of {key} in {path} have no names to choose by.")
        chosen = set(choose_features(list(genes), list(genes), request, "gene"))
        keep = np.flatnonzero([gene in chosen for gene in genes])
        reader, genes = _Chosen(reader, keep), genes[keep]
    return table_data(reader, genes, labels, index, notes)


def _choose(group: Any, request: Request) -> str:
    """X, or the matrix named by its path or, in layers or obsm, by its own name."""
    keys = [key for key in ("X", "raw/X") if key in group]
    keys += [f"{part}/{key}" for part in ("layers", "obsm") if part in group for key in group[part]]
    keys = [key for key in keys if group[key].attrs.get("encoding-type") != "dataframe"]
    name, *more = request.variables or ("X",)
    for key in (name, f"layers/{name}", f"obsm/{name}"):
        if key in keys and not more:
            return key
    raise OptionError(
        f"Choose one matrix of {request.paths[0]} with variable (--variable). "
        f"It has {keys}, not {' and '.join([name, *more])} as one."
    )


def _frame(element: Any, whole: bool, length: int, path: str) -> Any:
    """obs or var as a DataFrame: all of it, or only its index."""
    legacy = hasattr(element, "dtype")
    names = element if legacy else element[element.attrs["_index"]]
    if getattr(names, "shape", (length,)) != (length,):
        raise damaged(path, f"{element.name} has {names.shape[0]} rows, not {length}")
    if legacy:
        records = element[...]
        columns = {name: records[name] for name in records.dtype.names}
        columns = {k: np.char.decode(v) if v.dtype.kind == "S" else v for k, v in columns.items()}
        return pd.DataFrame(columns).set_index(records.dtype.names[0])
    anndata = require("anndata", "anndata")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anndata.OldFormatWarning)
        if whole:
            return anndata.io.read_elem(element)
        return pd.DataFrame(index=anndata.io.read_elem(names))


def _label(column: Any) -> NDArray[Any]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return np.asarray(column)
    if pd.api.types.is_numeric_dtype(column.dtype):
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    codes, distinct = pd.factorize(column)
    return np.asarray(np.array([*map(str, distinct), ""], object)[codes])


class CompressedReader(Reader):
    """A CSR or CSC matrix. Only runs of whole rows, or of whole columns, can be read."""

    def __init__(self, group: Any, reader_of: Callable[[Any], Reader], path: str) -> None:
        attrs, self.path = group.attrs, path
        layout = attrs.get("encoding-type") or attrs["h5sparse_format"]
        self.major = {"csr": 0, "csc": 1}[layout[:3]]
        self.shape = tuple(map(int, attrs["shape" if "shape" in attrs else "h5sparse_shape"]))
        self.data, self.indices, self.indptr = (
            reader_of(group[name]) for name in ("data", "indices", "indptr")
        )
        lines, stored = self.shape[self.major], self.data.shape[0]
        if self.indptr.shape != (lines + 1,) or self.indices.shape != (stored,):
            raise damaged(path, f"the parts of {group.name} do not fit its shape {self.shape}")
        # SciPy has no sparse float16.
        self.dtype = np.dtype("f4") if self.data.dtype == np.float16 else self.data.dtype
        self.density = stored / max(1, self.shape[0] * self.shape[1])
        run = max(RUN_BYTES // 8, *self.data.chunks[0][:1], *self.indices.chunks[0][:1])
        chunk = [max(1, n) for n in self.shape]
        chunk[self.major] = max(1, min(lines, run * lines // max(1, stored)))
        self.chunks = grid(self.shape, chunk, path)
        self.seconds_per_byte = self.data.seconds_per_byte + 5e-10

    def read(self, box: Box, out: NDArray[Any] | None = None) -> Any:
        lines, across = box[self.major], box[1 - self.major]
        length = self.shape[1 - self.major]
        indptr = self.indptr.read((slice(lines.start, lines.stop + 1),)).astype(np.int64)
        span = slice(int(indptr[0]), int(indptr[-1]))
        if span.start < 0 or span.stop > self.data.shape[0] or (np.diff(indptr) < 0).any():
            raise damaged(self.path, "its sparse matrix has pointers out of order")
        indices = self.indices.read((span,))
        # SciPy's kernels trust the indices, and would write out of bounds.
        if indices.size and not 0 <= indices.min() <= indices.max() < length:
            raise damaged(self.path, "its sparse matrix has indices out of range")
        data = self.data.read((span,)).astype(self.dtype, copy=False)
        narrow = np.int32 if max(length, len(data)) < 2**31 else np.int64
        parts = data, indices.astype(narrow, copy=False), (indptr - span.start).astype(narrow)
        block = sparse.csr_array(parts, (len(indptr) - 1, length))
        block.sum_duplicates()
        if across.stop - across.start < length:
            block = block[:, across]
        return block.T if self.major else block


class _Chosen(Reader):
    """Some columns of a matrix, in their stored order."""

    def __init__(self, whole: Reader, keep: NDArray[np.intp]) -> None:
        self.whole, self.dtype, self.density = whole, whole.dtype, whole.density
        self.shape = (whole.shape[0], len(keep))
        cuts = np.searchsorted(keep, list(accumulate(whole.chunks[1])))
        self.groups = [group for group in np.split(keep, cuts) if group.size]
        self.chunks = (whole.chunks[0], tuple(map(len, self.groups)))
        waste = max(whole.chunks[1]) / max(self.chunks[1])
        self.overhead = (whole.overhead + 1) * waste
        self.seconds_per_byte = whole.seconds_per_byte * waste

    def read(self, box: Box, out: NDArray[Any] | None = None) -> Any:
        blocks = []
        for i, inner, _ in overlaps(self.chunks[1], box[1]):
            keep = self.groups[i][inner]
            span = slice(int(keep[0]), int(keep[-1]) + 1)
            blocks.append(self.whole.read((box[0], span))[:, keep - span.start])
        if self.density is None:
            return np.hstack(blocks) if blocks else np.empty(extent(box), self.dtype)
        return sparse.hstack(blocks) if blocks else sparse.csr_array(extent(box), dtype=self.dtype)
