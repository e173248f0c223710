"""Cutting a matrix into the panels that tasks work on.

A panel is some *lines* at their full length: rows, or columns with `by_columns`. A *band* is
the fewest lines that hold only whole chunks. Small bands are joined into a panel. A band too
large for one task is read as *slabs*, parts of it that several panels share.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from math import prod

from chunkpca.core.block import runs
from chunkpca.data import Box
from chunkpca.engine.boxes import clipped, extent, whole
from chunkpca.engine.matrix import Field, Matrix, Region

Cuts = list[list[slice]]
"""How each axis is divided."""


@dataclass(frozen=True)
class Tiling:
    by_columns: bool
    length: int
    """The lines in a panel: no more, unless one band is longer and there are no slabs."""
    slab: int | None = None
    """The most lines in a slab."""
    reads: int = 1
    """How often one pass reads each chunk: once for each slab of its band."""
    threads: int = 1
    """How many panels a process works on at once."""
    blas_threads: int = 1
    held: int = 0
    """How many lines stay in memory between passes."""


def side(field: Field, by_columns: bool) -> tuple[tuple[int, ...], list[Sequence[int] | None]]:
    """The shape of a field's lines, and the chunks along each of those axes."""
    axes = field.feature_axes if by_columns else field.sample_axes
    shape = tuple(field.shape[axis] for axis in axes)
    return shape, [field.chunks[axis] if field.chunks else None for axis in axes]


def leader(matrix: Matrix) -> Field:
    """The field whose sample chunks the others follow: the one with the longest."""
    return max(matrix.fields, key=lambda field: band(field, False))


def band(field: Field, by_columns: bool) -> int:
    return prod(max(chunks, default=1) if chunks else 1 for chunks in side(field, by_columns)[1])


def joined(shape: Sequence[int], chunks: Sequence[Sequence[int] | None], lines: int) -> Cuts:
    """Join neighbouring chunks, last axis first, into boxes of up to `lines` cells."""
    longest = [max(own) if own else 1 for own in chunks]
    cuts: Cuts = [[] for _ in shape]
    for axis in reversed(range(len(shape))):
        room = max(lines // (prod(longest) // longest[axis]), 1)
        if (own := chunks[axis]) is None:
            cuts[axis] = list(runs(shape[axis], room))
        else:
            edges = [0]
            for before, after in pairwise(accumulate(own, initial=0)):
                if after - edges[-1] > room and edges[-1] < before < after:
                    edges.append(before)
            cuts[axis] = [slice(*pair) for pair in pairwise([*edges, shape[axis]])]
        longest[axis] = max(extent(tuple(cuts[axis])))
    return cuts


def split(box: Box, lines: int) -> list[Box]:
    """Cut a box into boxes of up to `lines` cells."""
    shape = extent(box)
    return [
        tuple(slice(b.start + p.start, b.start + p.stop) for b, p in zip(box, part, strict=True))
        for part in product(*joined(shape, [None] * len(shape), lines))
    ]


def grid(matrix: Matrix, tiling: Tiling) -> Cuts:
    """The samples of each panel of a lazy result. With slabs, long bands are cut up."""
    cuts = joined(*side(leader(matrix), False), tiling.length)
    if tiling.slab is None:
        return cuts
    # A regular grid, so that a store can take the blocks as they are.
    most = extent(split(whole([max(extent(tuple(own))) for own in cuts]), tiling.length)[-1])
    return [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(matrix.sample_shape, most, strict=True)
    ]


def slabs(matrix: Matrix, tiling: Tiling) -> Iterator[tuple[Region | None, list[Region]]]:
    """Every panel in order, grouped by the slab that it is cut from, if any."""
    everything = matrix.everything()
    for i, field in enumerate(matrix.fields if tiling.by_columns else [leader(matrix)]):

        def region(box: Box, i: int = i) -> Region:
            if tiling.by_columns:
                return Region(everything.samples, ((i, box),))
            return Region(box, everything.parts)

        boxes = product(*joined(*side(field, tiling.by_columns), tiling.slab or tiling.length))
        if tiling.slab is None:
            yield None, [region(box) for box in boxes]
            continue
        for slab in (part for box in boxes for part in split(box, tiling.slab)):
            yield region(slab), [region(box) for box in split(slab, tiling.length)]


def pieces(field: Field, box: Box, cells: int) -> Iterator[Box]:
    """The parts of `box` that lie in each run of chunks of about `cells` values."""
    chunks = field.chunks or [None] * len(field.shape)
    cuts = joined(field.shape, chunks, cells)
    return product(*(clipped(own, part) for own, part in zip(cuts, box, strict=True)))


def lines_in(region: Region, by_columns: bool) -> int:
    return prod(extent(region.parts[0][1] if by_columns else region.samples))
