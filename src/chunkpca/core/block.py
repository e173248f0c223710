"""A rectangle of the data matrix, and which of its samples and features count."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import NDArray

from chunkpca.errors import InputError

Array = NDArray[Any]
Index = slice | Array

EPS = float(np.finfo(np.float64).eps)
CACHED = 1 << 16
"""Elements that stay in a core's own cache between two operations."""
LONGEST_BLOCK = 1 << 18
"""The most lines that are joined into one block."""


@dataclass(frozen=True)
class Block:
    """Some samples by some features, dense or CSR, and their places in the whole matrix."""

    values: Any
    rows: Index
    columns: Index
    weights: Array | None = None
    groups: Array | None = None
    """The label of each row's anomaly group."""
    start: int = 0
    """How many lines came before this block in the pass."""
    owned: bool = False
    """Whether `values` may be overwritten."""

    @classmethod
    def of(cls, values: Any, weights: Array | None = None, groups: Array | None = None) -> Block:
        return cls(values, slice(0, values.shape[0]), slice(0, values.shape[1]), weights, groups)

    @property
    def sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    def dense(self, rows: Array, columns: slice = slice(None)) -> Array:
        """Some rows, given in ascending order: a view where they are neighbours."""
        run = len(rows) > 0 and rows[-1] - rows[0] + 1 == len(rows)
        part = self.values[slice(rows[0], rows[-1] + 1) if run else rows, columns]
        return np.asarray(part.toarray() if self.sparse else part)

    def bad(self, problem: Defect, row: int, column: int) -> BadValue:
        return BadValue(problem, place(self.rows, row), place(self.columns, column))


Defect = Literal["gap", "infinity", "range", "weight", "sparse gap"]


class BadValue(InputError):
    """A value that stops the analysis, at a row and a column of the whole matrix."""

    def __init__(self, problem: Defect, row: int | None, column: int) -> None:
        super().__init__(problem, row, column)
        self.problem, self.row, self.column = problem, row, column

    def explain(self, where: str) -> str:
        return {
            "gap": f"A value is missing (NaN) at {where}, though that feature has values in "
            'other samples. Fill gaps with missing="mean" or missing="iterate" (--missing).',
            "sparse gap": f"A sparse matrix holds NaN at {where}. Store a number there, or "
            "pass dense data, whose gaps can be filled.",
            "infinity": f"The value at {where} is infinite. Replace it with a number, or with "
            "NaN to mark it as missing.",
            "range": f"The values at {where} are too large or too small for double precision "
            "to hold their squares. Rescale them.",
            "weight": f"The weight at {where} is not finite, but that feature has values. Give "
            "it a weight, or mask the feature in the data.",
        }[self.problem]

    def __str__(self) -> str:
        row = "" if self.row is None else f"row {self.row}, "
        return self.explain(f"{row}column {self.column}")


def place(index: Index, position: int) -> int:
    return int(index.start + position if isinstance(index, slice) else index[position])


def double(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.complex128 if np.dtype(dtype).kind == "c" else np.float64)


def single(dtype: Any) -> np.dtype[Any]:
    return np.dtype(np.complex64 if np.dtype(dtype).kind == "c" else np.float32)


def squared(values: Array) -> Array:
    """Each value's squared magnitude."""
    return np.asarray(values.real**2 + values.imag**2 if values.dtype.kind == "c" else values**2)


def runs(length: int, most: int) -> Iterator[slice]:
    """Cut ``range(length)`` into the fewest near-equal runs of at most `most`."""
    count = -(-length // max(most, 1))
    return (slice(i * length // count, (i + 1) * length // count) for i in range(count))


def patches(height: int, width: int) -> Iterator[tuple[slice, slice]]:
    """Cut a matrix into pieces that stay in cache. Smaller ones would only queue for the GIL."""
    for columns in runs(width, 2 * CACHED // min(max(height, 1), 8)):
        for rows in runs(height, 2 * CACHED // (columns.stop - columns.start)):
            yield rows, columns


@dataclass(frozen=True)
class Coverage:
    """The rows that count, and the columns that have values in them."""

    used: Array
    present: Array
    n_dropped: int
    """Rows that are wholly missing. Those of weight zero are neither used nor dropped."""


def coverage(block: Block) -> Coverage:
    """Find the wholly missing rows and columns, from the first row and column that have values.

    A gap among the rest would cost a look at every value. It shows in any sum, and `diagnose`
    then finds it.
    """
    height, width = block.values.shape
    rows = np.arange(height) if block.weights is None else np.flatnonzero(block.weights)
    if block.sparse or block.values.dtype.kind not in "fc":
        return Coverage(rows, np.full(width, len(rows) > 0), 0)
    first = _first_with_values(block, rows)
    if first is None:
        return Coverage(rows[:0], np.zeros(width, bool), len(rows))
    present = ~np.isnan(block.values[first])
    column = int(present.argmax())
    blank = np.isnan(block.dense(rows, slice(column, column + 1))[:, 0])
    used = rows
    if blank.any():
        used = rows[~blank]
        if (row := _first_with_values(block, rows[blank])) is not None:
            raise block.bad("gap", row, column)
    if not present.all():
        for some, columns in patches(len(used), width):
            filled = ~np.isnan(block.dense(used[some], columns)).all(axis=0)
            if (stray := filled > present[columns]).any():
                raise block.bad("gap", first, columns.start + int(stray.argmax()))
    return Coverage(used, present, len(rows) - len(used))


def _first_with_values(block: Block, rows: Array) -> int | None:
    if len(rows) and not np.isnan(block.values[rows[0], 0]):
        return int(rows[0])
    for some in runs(len(rows), CACHED // block.values.shape[1]):
        filled = ~np.isnan(block.dense(rows[some])).all(axis=1)
        if filled.any():
            return int(rows[some][filled.argmax()])
    return None


def diagnose(block: Block, rows: Array, suspects: Array) -> NoReturn:
    """Raise the reason why sums over `rows` were not finite in the `suspects` columns."""
    for some in runs(len(rows), CACHED // len(suspects)):
        tile = block.dense(rows[some])
        if (bad := ~np.isfinite(tile) & suspects).any():
            row, column = map(int, np.unravel_index(bad.argmax(), bad.shape))
            gap: Defect = "sparse gap" if block.sparse else "gap"
            problem = gap if np.isnan(tile[row, column]) else "infinity"
            raise block.bad(problem, int(rows[some][row]), column)
    raise BadValue("range", None, place(block.columns, int(suspects.argmax())))


def by_group(block: Block, rows: Array) -> tuple[Array, list[Array]]:
    """The sorted labels among `rows`, and the rows of each. Without groups, the label is 0."""
    if block.groups is None or len(rows) == 0:
        return np.zeros(min(len(rows), 1), np.int64), [rows] if len(rows) else []
    order = np.argsort(block.groups[rows], kind="stable")
    labels, starts = np.unique(block.groups[rows][order], return_index=True)
    return labels, np.split(rows[order], starts[1:])


def group_rows(known: Array, labels: Array | None, rows: Index = slice(None)) -> Array | int:
    """Where the labels of `rows` stand among the sorted `known` ones: one number if they agree.

    An unknown label gets some other's place. Only a wholly missing sample may have one.
    """
    if labels is None or len(labels := labels[rows]) == 0:
        return 0
    places = np.minimum(known.searchsorted(labels), len(known) - 1)
    return int(places[0]) if (places == places[0]).all() else places
