"""Reductions of lazy points, of which only a few blocks are ever in memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import delayed

from chunkpca.core.block import Array
from chunkpca.data import is_dask

T = TypeVar("T")
MOST_LABELS = 1000
"""Rarer labels are forgotten, so that a column of ids cannot fill the memory."""


@dataclass(frozen=True)
class Extent:
    """The box around some points, and the range and commonest values of their labels."""

    count: int
    low: Array
    high: Array
    span: tuple[float, float]
    labels: Counter[Any]

    @classmethod
    def of(cls, points: Array, labels: Array | None) -> Extent:
        span, counts = (np.inf, -np.inf), Counter[Any]()
        if labels is not None and labels.dtype.kind in "iuf":
            finite = labels[np.isfinite(labels)].astype(float)
            span = finite.min(initial=np.inf), finite.max(initial=-np.inf)
        if labels is not None and labels.dtype.kind != "f":
            counts.update(pd.Series(labels).value_counts().head(MOST_LABELS).to_dict())
        ends = points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
        return cls(len(points), *ends, span, counts)

    def __add__(self, other: Extent) -> Extent:
        return Extent(
            self.count + other.count,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            (min(self.span[0], other.span[0]), max(self.span[1], other.span[1])),
            Counter(dict((self.labels + other.labels).most_common(MOST_LABELS))),
        )

    def edges(self, bins: int) -> Array:
        """One row for each axis."""
        low, high = (self.low, self.high) if self.count else np.zeros((2, len(self.low)))
        margin = np.where(high > low, 0.02 * (high - low), np.maximum(abs(high), 1) / 2)
        return np.linspace(low - margin, high + margin, bins + 1, axis=1)


@dataclass(frozen=True)
class Points:
    """Coordinates along the last axis, and perhaps a label for each point."""

    values: Any
    labels: Any = None

    def extent(self) -> Extent:
        return self.fold(Extent.of)

    def binned(self, edges: Array, paint: Callable[[Array], Array] | None = None) -> Array:
        """Each bin's count, then its sums of the columns that `paint` makes of the labels."""
        return self.fold(partial(_binned, edges, paint))

    def gathered(self) -> tuple[Array, Array | None]:
        return _flat(*da.compute(self.values, self.labels))

    def fold(self, step: Callable[[Array, Array | None], T]) -> T:
        """The sum of `step` over the blocks."""
        values = self.values
        if not is_dask(values):
            values = da.from_array(values, (1 << 18, *(-1,) * (values.ndim - 1)), name=False)
        values = values.rechunk({values.ndim - 1: -1})
        blocks = values.to_delayed().ravel()
        labels = [None] * len(blocks)
        if is_dask(self.labels):
            labels = self.labels.rechunk(values.chunks[:-1]).to_delayed().ravel()
        elif self.labels is not None:
            labels = da.from_array(self.labels, values.chunks[:-1], name=False).to_delayed().ravel()
        parts = [
            delayed(partial(_stepped, step))(*pair) for pair in zip(blocks, labels, strict=True)
        ]
        while len(parts) > 1:
            odd = parts[len(parts) // 2 * 2 :]
            parts = [*map(delayed(add), parts[::2], parts[1::2]), *odd]
        total: T = parts[0].compute()
        return total


def _stepped(step: Callable[[Array, Array | None], T], values: Array, labels: Array | None) -> T:
    return step(*_flat(values, labels))


def _flat(values: Array, labels: Array | None) -> tuple[Array, Array | None]:
    """Without the samples that were dropped."""
    points = np.asarray(values.real, float).reshape(-1, values.shape[-1])
    kept = np.isfinite(points).all(axis=1)
    return points[kept], None if labels is None else np.ravel(labels)[kept]


def _binned(
    edges: Array, paint: Callable[[Array], Array] | None, points: Array, labels: Array | None
) -> Array:
    bins, low, high = edges.shape[1] - 1, edges[:, 0], edges[:, -1]
    shape = (bins,) * len(edges)
    cells = ((points - low) / (high - low) * bins).astype(np.intp)
    places = np.ravel_multi_index(tuple(cells.T), shape, mode="clip")
    columns = [None, *(() if paint is None or labels is None else paint(labels).T)]
    sums = [np.bincount(places, column, bins ** len(edges)) for column in columns]
    return np.array(sums, float).reshape(-1, *shape)
