"""Arithmetic on boxes and chunks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product, starmap
from math import prod

import numpy as np

from chunkpca.core.block import Index
from chunkpca.data import Box, Chunks
from chunkpca.errors import BudgetError

RUN_BYTES = 4 << 20
"""A read of this size makes the cost of opening a file negligible."""
MOST_CHUNKS = 10_000_000


def regular(shape: Sequence[int], chunk: Sequence[int]) -> Chunks:
    """Chunks of one shape, cut short at the array's ends."""
    return tuple(
        (c,) * (n // c) + ((n % c,) if n % c else ()) if n else (0,)
        for n, c in zip(shape, chunk, strict=True)
    )


def grid(shape: Sequence[int], chunk: Sequence[int], path: str) -> Chunks:
    """`regular` chunks, for a shape that a file claims."""
    if sum(n // c for n, c in zip(shape, chunk, strict=True)) > MOST_CHUNKS:
        raise BudgetError(
            f"{path} claims shape {tuple(shape)} in chunks of {tuple(chunk)}, too many to list. "
            "If that is true, store it in larger chunks."
        )
    return regular(shape, chunk)


def boxes_of(chunks: Chunks) -> Iterator[Box]:
    """The box of each chunk, in C order."""
    return product(*(starmap(slice, pairwise(accumulate(sizes, initial=0))) for sizes in chunks))


def run_of(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """The shape of a few contiguous megabytes of a C-ordered array."""
    return tuple(
        max(1, min(n, RUN_BYTES // max(1, itemsize * prod(shape[axis + 1 :]))))
        for axis, n in enumerate(shape)
    )


def overlaps(lengths: Sequence[int], side: slice) -> Iterator[tuple[int, slice, slice]]:
    """Each piece that `side` touches: its number, and their overlap in the piece and in `side`."""
    for i, end in enumerate(accumulate(lengths)):
        begin = end - lengths[i]
        if begin >= side.stop:
            return
        low, high = max(begin, side.start), min(end, side.stop)
        if low < high:
            yield i, slice(low - begin, high - begin), slice(low - side.start, high - side.start)


def whole(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def extent(box: Box) -> tuple[int, ...]:
    return tuple(part.stop - part.start for part in box)


def flat_index(box: Box, shape: Sequence[int], offset: int = 0) -> Index:
    """The C-order numbers of a box's cells: a slice where they are consecutive."""
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    first = offset + sum(part.start * step for part, step in zip(box, strides, strict=True))
    last = offset + sum((part.stop - 1) * step for part, step in zip(box, strides, strict=True))
    if last - first + 1 == prod(extent(box)):
        return slice(first, last + 1)
    return np.asarray(offset + np.ravel_multi_index(np.ogrid[box], tuple(shape)).ravel())


def clipped(cuts: list[slice], part: slice) -> list[slice]:
    shared = (slice(max(cut.start, part.start), min(cut.stop, part.stop)) for cut in cuts)
    return [cut for cut in shared if cut.start < cut.stop]


def overlap(one: Box, other: Box) -> Box | None:
    shared = [clipped([a], b) for a, b in zip(one, other, strict=True)]
    return tuple(cut[0] for cut in shared) if all(shared) else None


def within(box: Box, outer: Box) -> Box:
    """`box`, counted from the corner of `outer`."""
    return tuple(
        slice(b.start - o.start, b.stop - o.start) for b, o in zip(box, outer, strict=True)
    )
