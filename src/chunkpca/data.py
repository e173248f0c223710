"""What every input becomes: named arrays that can be read in pieces, and their labels."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import xarray as xr

Box = tuple[slice, ...]
"""One ``slice(start, stop)`` for each axis of an array, within its bounds."""

Chunks = tuple[tuple[int, ...], ...]
"""The length of each chunk along each axis, as in Dask."""


class Reader(ABC):
    """A stored array that tasks read themselves, a box at a time.

    A reader pickles to a few names, not to its data, and several threads may read at once.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """Of the decoded values. Gaps are NaN, so data that can have gaps are floating."""
    chunks: Chunks
    """Reading part of a chunk costs as much as reading all of it."""
    density: float | None = None
    """The share of non-zeros if `read` gives SciPy sparse arrays, else None."""
    overhead: float = 2.0
    """Memory that a read takes besides its result, in multiples of the chunks it touches."""
    at_once: int | None = None
    """The most chunks that a read has in hand at a time, if not all that it touches."""
    seconds_per_byte: float = 1e-9
    """A rough cost of reading, per decoded byte on one thread. It steers the planner."""

    @abstractmethod
    def read(self, box: Box, out: NDArray[Any] | None = None) -> Any:
        """The decoded values in `box`, which the caller may overwrite.

        `out` is a C-ordered buffer of the box's shape and of `dtype`. Filling and returning
        it saves page faults, but a reader is free to ignore it.
        """


@dataclass(frozen=True)
class Data:
    """An opened input. No values have been read."""

    arrays: Mapping[str, Any]
    """Each a `Reader`, or a NumPy, Dask or SciPy sparse array. Only a dataset has several."""
    labels: xr.Dataset | None = None
    """Dimensions, coordinates and attributes: one data variable for each of `arrays`, of the
    same name and shape, whose own values are never used. None for an unlabelled array."""
    kind: Literal["array", "dataarray", "dataset", "frame"] = "array"
    """The type in which results go back to the user."""
    sample_dims: tuple[str, ...] | None = None
    """The sample dimensions, where the format fixes them: a table's rows, an image's pixels."""
    paths: tuple[str, ...] = ()
    """The absolute paths or URLs that the values come from. No output may overlap them."""
    stamp: str = ""
    """A digest of the stored files' names, sizes and times, and of what was chosen from them."""
    notes: tuple[str, ...] = ()
    """Lines for the closing summary, such as the columns that became labels."""
    files: tuple[str, ...] = ()
    """The files or stores that were joined, without the folders that were searched for them."""
    variables: tuple[str, ...] = ()
    """The arrays that were chosen from them by name."""


# Dask and scipy.sparse are slow to import, and nobody holds one of their arrays without them.


def is_dask(values: object) -> bool:
    return "dask.array" in sys.modules and isinstance(values, sys.modules["dask.array"].Array)


def is_sparse(values: object) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(values))
