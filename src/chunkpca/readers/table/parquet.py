"""Parquet tables: numeric columns, or one column of lists."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Box, Data, Reader
from chunkpca.engine.boxes import RUN_BYTES, extent, overlaps
from chunkpca.errors import InputError, OptionError, require
from chunkpca.readers.checks import reading
from chunkpca.readers.places import file_system, is_url
from chunkpca.readers.raw import RawReader, Scratch
from chunkpca.readers.request import Request
from chunkpca.readers.table import choose_features, listed, refuse_id, refuse_repeated, table_data
from chunkpca.readers.table.labels import LabelColumns, pa, pc

pq = require("pyarrow.parquet", "tables")

_COLUMNS_AT_ONCE = 16
"""Each column being decoded holds a page and a dictionary, of a megabyte each."""
_GROUP_SHARE = 1 / 8
"""The part of the budget that a row group may take. Larger ones go through a temporary file."""


class _File:
    """A Parquet file, here or at a URL, that is open only while it is read."""

    def __init__(self, request: Request) -> None:
        self.path, self.options = request.paths[0], dict(request.storage_options or {})
        self.token = uuid4().hex

    @contextmanager
    def open(self) -> Iterator[Any]:
        with reading(self.path), ExitStack() as stack:
            if is_url(self.path):
                system, inner = file_system(self.path, self.options)
                source = stack.enter_context(system.open(inner))
            else:
                source = stack.enter_context(pa.OSFile(self.path))
            footer = _footer_of(self.token)
            file = pq.ParquetFile(
                source,
                metadata=footer.get("metadata"),
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            footer["metadata"] = file.metadata
            yield file


@lru_cache(maxsize=4)
def _footer_of(token: str) -> dict[str, Any]:
    """A place for a file's parsed footer, which grows with row groups times columns."""
    return {}


def _batches(file: Any, group: int, names: Sequence[str], rows: int) -> Iterator[Any]:
    for batch in file.iter_batches(rows, [group], names, use_threads=False):
        yield batch.select(names)


class ParquetReader(Reader):
    """Numeric columns, or the lists of length `width` in one column."""

    overhead = 1.0
    seconds_per_byte = 3e-9

    def __init__(
        self,
        file: _File,
        groups: tuple[int, ...],
        names: Sequence[str],
        dtype: np.dtype[Any],
        width: int | None,
    ) -> None:
        self.file, self.names, self.dtype, self.width = file, names, dtype, width
        self.groups = groups
        self.shape = (sum(groups), width or len(names))
        self.chunks = (tuple(filter(None, groups)), (width,) if width else (1,) * len(names))

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            out = np.empty(extent(box), self.dtype)
        for row, column, tile in self.tiles(box, _COLUMNS_AT_ONCE):
            out[row : row + tile.shape[0], column : column + tile.shape[1]] = tile
        return out

    def tiles(self, box: Box, at_once: int) -> Iterator[tuple[int, int, NDArray[Any]]]:
        """Small pieces that cover `box`, each with the row and column of its corner there."""
        names = self.names if self.width else self.names[box[1]]
        step = max(1, RUN_BYTES // 4 // (self.dtype.itemsize * (self.width or at_once)))
        with self.file.open() as file:
            for group, inner, outer in overlaps(self.groups, box[0]):
                for column in range(0, len(names), at_once):
                    row = 0
                    some = names[column : column + at_once]
                    for batch in _batches(file, group, some, step):
                        low, high = max(row, inner.start), min(row + len(batch), inner.stop)
                        if low < high:
                            at = outer.start + low - inner.start
                            yield at, column, self._tile(batch[low - row : high - row], box, at)
                        if (row := row + len(batch)) >= inner.stop:
                            break
                    else:
                        raise EOFError(f"row group {group} has fewer rows than it claims")

    def _tile(self, batch: Any, box: Box, at: int) -> NDArray[Any]:
        if not self.width:
            return np.stack([self._numbers(column) for column in batch.columns]).T
        lists = batch.column(0)
        lengths = pc.list_value_length(lists).fill_null(self.width).to_numpy()
        if (odd := np.flatnonzero(lengths != self.width)).size:
            raise InputError(
                f"Row {box[0].start + at + odd[0]} of {self.file.path} has {lengths[odd[0]]} "
                f"values in {self.names[0]!r}, not {self.width}. Give lists of one length."
            )
        tile = self._numbers(lists.flatten()).reshape(-1, self.width)[:, box[1]]
        if not lists.null_count:
            return tile
        padded = np.full((len(lists), tile.shape[1]), np.nan, self.dtype)
        padded[lists.is_valid().to_numpy(zero_copy_only=False)] = tile
        return padded

    def _numbers(self, column: Any) -> NDArray[Any]:
        if not pa.types.is_floating(column.type):
            column = column.cast(pa.from_numpy_dtype(self.dtype), safe=False)
        return np.asarray(column.to_numpy(zero_copy_only=False), self.dtype)


def open_parquet(request: Request) -> Data:
    source = _File(request)
    with source.open() as file:
        schema, metadata = file.schema_arrow, file.metadata
        refuse_repeated(schema.names, source.path)
        types = {field.name: field.type for field in schema}
        groups = tuple(metadata.row_group(i).num_rows for i in range(metadata.num_row_groups))
        # pandas lists its index: the names of columns, or the description of a range.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        features = _features(types, indexes, request)
        width = _width(file, features[0]) if _is_list(types[features[0]]) else None
        for name in features:
            if pa.types.is_integer(types[name]) and sum(groups):
                head = next(file.iter_batches(1000, columns=[name], use_threads=False))
                refuse_id(name, head.column(name).drop_null().to_numpy(), request)
        others = [name for name in types if name not in set(features)]
        kept = [name for name in others if _is_label(types[name])]
        labels, notes = _labels(file, kept, types, request)
    if unusable := [name for name in others if name not in kept]:
        notes.append(f"Left out, being nested or binary: {listed(unusable)}.")
    index = None
    if len(indexes) == 1 and isinstance(index := indexes[0], dict):
        span, index = range(index["start"], index["stop"], index["step"]), index["name"]
        if index and len(span) == sum(groups):
            labels[str(index)] = np.arange(span.start, span.stop, span.step)
    if index in labels and str(index).startswith("__"):
        labels[""], index = labels.pop(str(index)), ""
    stored = [types[name].value_type if width else types[name] for name in features]
    small = all(t.bit_width <= (32 if pa.types.is_floating(t) else 16) for t in stored)
    parquet = ParquetReader(source, groups, features, np.dtype("f4" if small else "f8"), width)
    largest = max(groups, default=0) * parquet.shape[1] * parquet.dtype.itemsize
    reader = _spilled(parquet) if largest > _GROUP_SHARE * request.memory else parquet
    return table_data(reader, None if width else features, labels, index, notes)


def _is_number(kind: Any) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _is_list(kind: Any) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists) and _is_number(kind.value_type)


def _is_label(kind: Any) -> bool:
    opaque = isinstance(kind, pa.BaseExtensionType) or "binary" in str(kind)
    return not (opaque or pa.types.is_nested(kind))


def _features(types: dict[str, Any], indexes: list[Any], request: Request) -> list[str]:
    path = request.paths[0]
    lists = [name for name, kind in types.items() if _is_list(kind) and name not in request.exclude]
    numeric = [name for name, kind in types.items() if _is_number(kind) and name not in indexes]
    features = choose_features(list(types), lists or numeric, request)
    for name in features:
        if name in lists and len(features) > 1:
            raise OptionError(
                f"The list column {name!r} of {path} cannot be combined with others "
                f"({listed(features)}). Choose one with columns (--columns)."
            )
        if not (name in lists or _is_number(types[name]) or pa.types.is_boolean(types[name])):
            raise InputError(
                f"The column {name!r} of {path} holds {types[name]}, not numbers. "
                "Leave it out of columns (--columns)."
            )
    return features


def _width(file: Any, name: str) -> int:
    for batch in file.iter_batches(16, columns=[name], use_threads=False):
        if width := pc.max(pc.list_value_length(batch.column(name))).as_py():
            return int(width)
    raise InputError(f"The list column {name!r} is empty. Exclude it (--exclude {name!r}).")


def _labels(
    file: Any, names: list[str], types: dict[str, Any], request: Request
) -> tuple[dict[str, NDArray[Any]], list[str]]:
    labels = LabelColumns(names, request)
    for name in names:
        labels.add(name, pa.array([], types[name]))
        for batch in file.iter_batches(8192, columns=[name], use_threads=False):
            labels.add(name, batch.column(name))
            if name in labels.dropped:
                break
    return labels.arrays(), labels.notes()


def _spilled(parquet: ParquetReader) -> RawReader:
    """Decode the file once. A row group can only be read from its start, so not in pieces."""
    (n, d), itemsize, scratch = parquet.shape, parquet.dtype.itemsize, Scratch()
    with scratch.filling() as file:
        for row, column, tile in parquet.tiles((slice(0, n), slice(0, d)), at_once=1):
            file.seek(itemsize * (row * d if parquet.width else column * n + row))
            file.write(np.ascontiguousarray(tile).data)
    pa.default_memory_pool().release_unused()
    return RawReader(scratch, (n, d), parquet.dtype, fortran=not parquet.width)
