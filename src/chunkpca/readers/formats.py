"""From paths to `Data`: which files are meant, and which opener reads them."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from chunkpca.data import Data
from chunkpca.digest import digest
from chunkpca.errors import InputError, MismatchError, OptionError
from chunkpca.readers.places import Pathlike, file_system, is_url
from chunkpca.readers.request import Request


@dataclass(frozen=True)
class Format:
    """A file format, whose module ``a.b`` has a function ``open_b`` that reads it."""

    name: str
    module: str
    suffixes: tuple[str, ...]
    options: tuple[str, ...] = ()
    """The fields of `Request` that mean something for it. With storage_options, it reads URLs."""


_COLUMNS = ("columns", "exclude")
ZARR = Format(
    "Zarr",
    "zarr",
    (".zarr", ".zarr.zip"),
    ("variables", *_COLUMNS, "absent_chunks", "storage_options"),
)
FORMATS = (
    ZARR,
    Format("NetCDF", "netcdf", (".nc", ".nc4", ".cdf", ".netcdf"), ("variables",)),
    Format("HDF5", "hdf5", (".h5", ".hdf5", ".hdf", ".he5"), ("variables", "absent_chunks")),
    Format("NumPy", "npy", (".npy",)),
    Format(
        "Parquet", "table.parquet", (".parquet", ".pq", ".parq"), (*_COLUMNS, "storage_options")
    ),
    Format("CSV", "table.csv", (".csv", ".tsv", ".csv.gz", ".tsv.gz"), _COLUMNS),
    Format("AnnData", "anndata", (".h5ad",), ("variables", *_COLUMNS)),
    Format("GeoTIFF", "geotiff", (".tif", ".tiff"), _COLUMNS),
)


def open_paths(
    paths: Sequence[Pathlike],
    *,
    memory: int,
    variables: Sequence[str] = (),
    columns: Sequence[str] = (),
    exclude: Sequence[str] = (),
    sample_dims: Sequence[str | int] | None = None,
    absent_chunks: Literal["error", "fill"] = "error",
    storage_options: Mapping[str, Any] | None = None,
) -> Data:
    """Open files, folders, patterns or URLs of one format as one input."""
    named = [match for path in paths for match in _matches(os.fspath(path))]
    files = [file for path in named for file in _files_in(path)]
    form = _shared_format(files)
    _refuse_repeats(files)
    request = Request(
        tuple(files),
        memory,
        tuple(variables),
        tuple(columns),
        tuple(exclude),
        None if sample_dims is None else tuple(sample_dims),
        absent_chunks,
        storage_options,
    )
    _check_options(form, request)
    module = import_module(f"chunkpca.readers.{form.module}")
    opener = getattr(module, "open_" + form.module.rpartition(".")[2])
    if len(files) == 1:
        data: Data = opener(request)
    else:
        from chunkpca.readers.join import open_joined

        data = open_joined(opener, request)
    if form is ZARR and (columns or exclude) and data.sample_dims is None:
        raise OptionError(
            f"The columns of {files[0]} have no names to choose by. "
            "Leave out columns (--columns) and exclude (--exclude)."
        )
    return replace(
        data,
        paths=tuple(dict.fromkeys([*named, *files])),
        stamp=data.stamp or _stamp(request),
        files=request.paths,
        variables=request.variables,
    )


def format_of(paths: Sequence[str]) -> Format:
    """The format in which `open_paths` would read these."""
    return _shared_format([f for path in paths for m in _matches(path) for f in _files_in(m)])


def _matches(path: str) -> list[str]:
    path = path.removeprefix("file://")
    if is_url(path):
        return [path]
    path = os.path.expanduser(path)
    # A file may have brackets in its name, so a path that exists is never a pattern.
    found = [path] if os.path.exists(path) else glob.glob(path, recursive=True)
    if not found:
        raise FileNotFoundError(f"No file or folder matches {path}. Check the path.")
    return sorted(map(os.path.abspath, found), key=_natural)


def _natural(path: str) -> list[str | int]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"(\d+)", path))]


def _is_zarr(path: str | Path) -> bool:
    return any(Path(path, name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def _by_suffix(path: str) -> Format | None:
    return next((form for form in FORMATS if path.lower().endswith(form.suffixes)), None)


def _files_in(path: str) -> list[str]:
    """The data files under a folder, without the hidden ones and those such as ``_SUCCESS``."""
    if not os.path.isdir(path) or _is_zarr(path) or _by_suffix(path) is ZARR:
        return [path]
    found = []
    for folder, folders, names in os.walk(path):
        folders[:] = [f for f in folders if f[0] not in "._" and not _is_zarr(Path(folder, f))]
        found += [os.path.join(folder, n) for n in names if n[0] not in "._" and _by_suffix(n)]
    if not found:
        raise InputError(
            f"The folder {path} is not a Zarr store and holds no data files. "
            "Name the stores or files themselves."
        )
    return sorted(found, key=_natural)


def _format_of(path: str) -> Format:
    if is_url(path):
        form = _by_suffix(path) or ZARR
        if "storage_options" not in form.options:
            raise InputError(f"{form.name} is not read from a URL. Download {path} first.")
        return form
    if found := ZARR if _is_zarr(path) else _by_suffix(path):
        return found
    known = ", ".join(suffix for form in FORMATS for suffix in form.suffixes)
    raise InputError(f"The suffix of {path} names no known format. Use one of {known}.")


def _shared_format(files: Sequence[str]) -> Format:
    if not files:
        raise InputError("No input was given. Name at least one file.")
    first = _format_of(files[0])
    for file in files[1:]:
        if (other := _format_of(file)) is not first:
            raise MismatchError(
                f"{files[0]} is {first.name} but {file} is {other.name}. Give files of one format."
            )
    return first


def _refuse_repeats(files: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for file in files:
        real = file.rstrip("/") if is_url(file) else os.path.realpath(file)
        if real in seen:
            also = "" if seen[real] == file else f", also as {seen[real]}"
            raise InputError(f"{file} is given twice{also}. Name each file once.")
        seen[real] = file


def _check_options(form: Format, request: Request) -> None:
    plain = Request(request.paths, request.memory)
    for field in ZARR.options:
        value = getattr(request, field)
        if value and value != getattr(plain, field) and field not in form.options:
            name = "variable" if field == "variables" else field
            raise OptionError(
                f"{name} (--{name.replace('_', '-')}) means nothing for {form.name} input such "
                f"as {request.paths[0]}. Leave it out."
            )


def _stamp(request: Request) -> str:
    facts: list[object] = [request.variables, request.columns, request.exclude]
    for path in request.paths:
        if is_url(path):
            system, inner = file_system(path, request.storage_options)
            facts.append((path, system.ukey(inner)))
        else:
            status = os.stat(path)
            facts.append((path, status.st_size, status.st_mtime_ns))
    return digest(facts)
