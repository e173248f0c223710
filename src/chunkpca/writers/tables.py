"""Results as Parquet or CSV files, with a row for each sample and its labels."""

from __future__ import annotations

import os
import re
import time
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from chunkpca import __version__
from chunkpca.data import is_dask
from chunkpca.errors import OptionError, require
from chunkpca.readers.formats import FORMATS, ZARR
from chunkpca.readers.places import Pathlike
from chunkpca.writers.guards import paths_read_by
from chunkpca.writers.rows import tables_of
from chunkpca.writers.writer import check_file, staged_file

if TYPE_CHECKING:
    import xarray as xr

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_SUFFIXES = (".parquet", ".pq", ".parq", *_DELIMITERS)
_MARK = b"chunkpca"
_FORMULA = r"^([\t\r\n]|\s*[=+\-@＝＋－＠])"
"""How a cell starts if a spreadsheet would run it."""


def is_table(path: Pathlike) -> bool:
    return os.fspath(path).lower().endswith(_SUFFIXES)


def check_zarr_name(path: str, tables: bool) -> None:
    """Refuse to give a Zarr store the suffix of another format."""
    others = [suffix for form in FORMATS if form is not ZARR for suffix in form.suffixes]
    if path.lower().endswith((*others, ".zip", ".png", ".txt", ".xlsx")):
        kinds = "a Zarr store, or a .parquet, .csv or .tsv file" if tables else "a Zarr store"
        raise OptionError(f"{path} cannot be written: this output is {kinds}. End it in .zarr.")


def check_table(path: Pathlike, *, overwrite: bool, inputs: Iterable[Pathlike] = ()) -> None:
    """Refuse, before any work, an output that `write_table` would refuse."""
    require("pyarrow", "tables")
    check_file(path, overwrite=overwrite, inputs=inputs, is_ours=_is_ours)


def write_table(
    dataset: xr.Dataset, path: Pathlike, *, overwrite: bool, inputs: Iterable[Pathlike] = ()
) -> None:
    """Stream a dataset to a file, a few blocks at a time."""
    require("pyarrow", "tables")
    lazy = [v.data for v in dataset.variables.values() if v.chunks and is_dask(v.data)]
    inputs = [*inputs, *paths_read_by(lazy)]
    delimiter = _DELIMITERS.get(Path(path).suffix.lower())
    tables = tables_of(dataset, as_text=delimiter is not None)
    with staged_file(path, overwrite=overwrite, inputs=inputs, is_ours=_is_ours) as draft:
        if delimiter is None:
            _write_parquet(tables, draft)
        else:
            _write_csv(tables, draft, delimiter)


def _write_parquet(tables: Iterable[Any], path: Path) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    first = next(rest := iter(tables))
    schema = first.schema.with_metadata({_MARK: __version__})
    # Scores never repeat, so a dictionary of them would only cost time.
    repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
    with parquet.ParquetWriter(path, schema, use_dictionary=repeating) as writer:
        writer.write_table(first)
        for table in rest:
            writer.write_table(table.cast(first.schema))


def _write_csv(tables: Iterable[Any], path: Path, delimiter: str) -> None:
    from pyarrow import csv

    with path.open("wb") as file:
        for i, table in enumerate(tables):
            options = csv.WriteOptions(include_header=not i, delimiter=delimiter)
            csv.write_csv(_inert(table), file, options)
    now = time.time_ns()
    stamp = now - (now - _signature(path) * 1000) % 10**9
    os.utime(path, ns=(stamp, stamp))


def _inert(table: Any) -> Any:
    """With an apostrophe before any text that a spreadsheet would take for a formula."""
    import pyarrow as pa
    from pyarrow import compute

    columns = [
        compute.replace_substring_regex(column, _FORMULA, r"'\1", max_replacements=1)
        if pa.types.is_string(column.type)
        else column
        for column in table.columns
    ]
    return pa.table(columns, [re.sub(_FORMULA, r"'\1", name) for name in table.column_names])


def _signature(path: Path) -> int:
    """CSV has no room for a mark, so this goes in the microseconds of the modification time.

    Editing the file, which makes it the user's, undoes that.
    """
    with path.open("rb") as file:
        return 1 + zlib.crc32(file.read(1 << 16), path.stat().st_size % 2**32) % 999_999


def _is_ours(path: Path) -> bool:
    from pyarrow import parquet

    if path.suffix.lower() in _DELIMITERS:
        return path.stat().st_mtime_ns // 1000 % 10**6 == _signature(path)
    try:
        return _MARK in (parquet.read_schema(path).metadata or {})
    except (OSError, ValueError):
        return False
