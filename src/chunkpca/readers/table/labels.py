"""Label columns gathered from Arrow batches, inside the budget."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.errors import require
from chunkpca.readers.checks import LABEL_SHARE, check_labels_fit
from chunkpca.readers.request import Request
from chunkpca.readers.table import listed

pa = require("pyarrow", "tables")
pc = require("pyarrow.compute", "tables")

_STRING_BYTES = 80
"""What a Python string takes besides its characters, with its entry in a hash table."""


class LabelColumns:
    """Labels that the options set aside are dropped if they do not fit. Others are an error."""

    def __init__(self, names: Sequence[str], request: Request) -> None:
        self.request = request
        self.pieces: dict[str, list[Any]] = {name: [] for name in names}
        self.sizes = dict.fromkeys(names, 0)
        self.dropped: list[str] = []

    def add(self, name: str, column: Any) -> None:
        if name not in self.pieces:
            return
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if not (pa.types.is_primitive(column.type) and not pa.types.is_time(column.type)):
            column = column.cast(pa.large_string()).fill_null("").dictionary_encode()
            self.sizes[name] += _STRING_BYTES * len(column.dictionary) + column.dictionary.nbytes
        self.pieces[name].append(column)
        self.sizes[name] += column.nbytes + 8 * len(column)
        request = self.request
        while (size := sum(self.sizes.values())) > LABEL_SHARE * request.memory:
            largest = max(self.sizes, key=self.sizes.__getitem__)
            if not (request.columns or largest in request.exclude):
                way_out = f", or drop the largest with exclude (--exclude {largest!r})"
                check_labels_fit(request.paths[0], size, request.memory, way_out)
            del self.pieces[largest], self.sizes[largest]
            self.dropped.append(largest)

    def arrays(
        self, interpret: Callable[[str, Any], Any] = lambda _, texts: texts
    ) -> dict[str, NDArray[Any]]:
        """The columns. `interpret` may give a column's distinct texts another type."""
        arrays = {}
        for name in list(self.pieces):
            column = pa.chunked_array(self.pieces.pop(name)).combine_chunks()
            if pa.types.is_dictionary(column.type):
                # Rows with equal labels share one Python string.
                distinct = interpret(name, column.dictionary).to_numpy(zero_copy_only=False)
                arrays[name] = distinct[column.indices.to_numpy()]
            else:
                values = column.to_numpy(zero_copy_only=False)
                arrays[name] = values.astype(np.float32) if values.dtype.kind == "O" else values
        pa.default_memory_pool().release_unused()
        return arrays

    def notes(self) -> list[str]:
        return [f"Too large to keep as labels: {listed(self.dropped)}."] if self.dropped else []
