"""CSV and TSV tables. They have no random access, so they are parsed once into a binary file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Data
from chunkpca.engine.budget import in_words
from chunkpca.errors import BudgetError, InputError, require
from chunkpca.readers.checks import reading
from chunkpca.readers.raw import RawReader, Scratch
from chunkpca.readers.request import Request
from chunkpca.readers.table import choose_features, refuse_id, refuse_repeated, table_data
from chunkpca.readers.table.csv_layout import GAPS, CsvLayout, layout_of, open_text
from chunkpca.readers.table.labels import LabelColumns, pa, pc

arrow_csv = require("pyarrow.csv", "tables")

_COLUMN_BYTES = 20_000
"""What Arrow's parser takes for each column, measured at 10,000 columns."""
_TOTALS = ("total", "totals", "grand total", "sum")


class _Unparsed(InputError):
    """Some line is not a row of the table."""


def open_csv(request: Request) -> Data:
    (path,) = request.paths
    with reading(path):
        try:
            return _parse(layout_of(path), request)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def _parse(layout: CsvLayout, request: Request) -> Data:
    path = request.paths[0]
    if (needed := _COLUMN_BYTES * len(layout.names)) > request.memory:
        raise BudgetError(
            f"Parsing the {len(layout.names):,} columns of {path} takes {in_words(needed)}. "
            "Raise memory (--memory) above that, or store the table as .npy or Zarr."
        )
    refuse_repeated(layout.names, path)
    features = choose_features(layout.names, [name for name in layout.numeric if name], request)
    for name in features:
        if name in layout.integers:
            refuse_id(name, np.array(layout.integers[name]), request)
    unlabelled = {*features, *layout.blank}
    others = [name for name in layout.names if name not in unlabelled]
    labels, scratch, n = LabelColumns(others, request), Scratch(), 0
    with scratch.filling() as file:
        try:
            for batch in _batches(path, layout, request.memory):
                values = _numbers(batch, features, layout)
                if np.isnan(values[:, 0]).any():
                    filled = _filled(batch.columns)
                    batch, values = batch.filter(filled), values[filled]
                if layout.blank and _filled(batch.select(layout.blank).columns).any():
                    raise _Unparsed("a column without a name has values")
                for name in others:
                    labels.add(name, pc.utf8_trim_whitespace(batch.column(name)))
                file.write(np.ascontiguousarray(values).data)
                n += len(values)
        except (pa.ArrowInvalid, _Unparsed) as error:
            raise InputError(
                _first_fault(path, layout, features, n) or f"{path}: {error}"
            ) from None
    reader = RawReader(scratch, (n, len(features)), np.dtype(np.float64))
    arrays = labels.arrays(lambda name, texts: _typed(texts, name in layout.numeric, layout))
    _refuse_totals(arrays, path)
    index = "" if "" in arrays else None
    return table_data(reader, features, arrays, index, [*layout.notes, *labels.notes()])


def _refuse_totals(labels: dict[str, NDArray[Any]], path: str) -> None:
    """A spreadsheet's closing row of sums would pass for a sample, and dominate the rest."""
    for values in labels.values():
        last = values[-1] if len(values) else None
        if str(last).lower() in _TOTALS and (values == last).sum() == 1:
            raise InputError(f"The last row of {path} is a {last!r}, not a sample. Remove it.")


def _batches(path: str, layout: CsvLayout, memory: int) -> Iterator[Any]:
    """The cells as text. Arrow streams in less memory than DuckDB, whose batches are 2,048 rows."""
    dialect = layout.dialect
    # Arrow reads up to 32 blocks ahead. Wide tables need long blocks to be fast.
    block = min(max(1 << 20, 256 * layout.line_bytes), memory // 256)
    block = max(block, 1 << 16, 2 * (layout.skip + 2) * layout.line_bytes)
    with (
        reading(path),
        pa.input_stream(path, "gzip" if path.lower().endswith(".gz") else None) as stream,
    ):
        try:
            yield from arrow_csv.open_csv(
                stream,
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=block,
                    skip_rows=layout.skip,
                    column_names=layout.names,
                ),
                arrow_csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: (
                        "error" if row.text.strip(f" \t{dialect.delimiter}") else "skip"
                    ),
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string())),
            )
        except pa.ArrowInvalid as error:
            raise _Unparsed(str(error)) from error


def _filled(columns: list[Any]) -> NDArray[np.bool_]:
    """Which rows have anything at all in these columns."""
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(columns))
    return np.asarray(pc.binary_length(cells).to_numpy().reshape(len(columns), -1).any(axis=0))


def _numbers(batch: Any, features: list[str], layout: CsvLayout) -> NDArray[np.float64]:
    cells = pa.concat_arrays(batch.select(features).columns)
    numbers = _cast(cells, layout).to_numpy(zero_copy_only=False)
    return np.asarray(numbers.reshape(len(features), -1).T)


def _cast(cells: Any, layout: CsvLayout) -> Any:
    if layout.decimal_comma:
        # Beside decimal commas a point may group thousands, so it must not parse.
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    cells = pc.utf8_trim_whitespace(cells)
    gaps = pc.is_in(pc.ascii_lower(cells), pa.array(GAPS, cells.type))
    return pc.if_else(gaps, None, cells).cast(pa.float64())


def _typed(texts: Any, numeric: bool, layout: CsvLayout) -> Any:
    """A label's distinct texts as numbers or dates, if all of them are. 007 stays text."""
    if not numeric:
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.equal(texts, ""), None, texts).cast(pa.timestamp("us"))
    elif not pc.any(pc.match_substring_regex(texts, r"^0\d|^\d{19}")).as_py():
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.int64())
        with suppress(pa.ArrowInvalid):
            return _cast(texts, layout)
    return texts


def _first_fault(path: str, layout: CsvLayout, features: list[str], sound: int) -> str | None:
    """Find the line at fault after `sound` good rows. Arrow counts rows, and people lines."""
    width = len(layout.names)
    with open_text(path) as file:
        rows = (row for row in layout.dialect.rows(file) if row[0] > layout.skip and any(row[1]))
        for count, (line, cells) in enumerate(rows):
            where = f"Line {line} of {path}"
            if len(cells) != width:
                return f"{where} has {len(cells)} fields, not {width}. Correct or remove it."
            if count < sound:
                continue
            row = dict(zip(layout.names, cells, strict=True))
            if stray := [row[name] for name in layout.blank if row[name]]:
                return f"{where} has {stray[0]!r} in a column without a name. Name the column."
            if not _parses([row[name] for name in features], layout):
                name = next(name for name in features if not _parses([row[name]], layout))
                mark = "comma" if layout.decimal_comma else "point"
                hint = f" (with a decimal {mark}, and no units or grouping of thousands)"
                return (
                    f"{where} has {row[name][:60]!r} in the column {name!r}, where a number"
                    f"{hint if re.search('[0-9]', row[name]) else ''} should be. Correct it, "
                    f"or keep the column as a label with exclude (--exclude {name!r})."
                )
    return None


def _parses(cells: list[str], layout: CsvLayout) -> bool:
    with suppress(pa.ArrowInvalid):
        _cast(pa.array(cells), layout)
        return True
    return False
