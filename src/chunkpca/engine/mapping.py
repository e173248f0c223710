"""Results with a row for each sample: lazy for stored data, computed for data in memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, Index
from chunkpca.data import Box
from chunkpca.digest import digest
from chunkpca.engine import scheduler
from chunkpca.engine.boxes import extent
from chunkpca.engine.graph import Builder, DaskBlocks, Job
from chunkpca.engine.loading import Buffers, Panel, Pieces
from chunkpca.engine.matrix import Matrix, Region
from chunkpca.engine.tiling import Tiling, grid, joined, side


@dataclass(frozen=True)
class RowMap:
    """``finish(merge(share(block), ...), rows, groups)``, over blocks that lie side by side."""

    name: str
    share: Callable[[Block], Any]
    merge: Callable[[Any, Any], Any] | None
    finish: Callable[[Any, Index, Array | None], Array] | None
    tail: tuple[int, ...]
    """The shape of one sample's result."""
    dtype: np.dtype[Any]


def map_rows(
    matrix: Matrix, tiling: Tiling, width: int | None, work: RowMap, token: str | None
) -> Any:
    """An array of shape ``(*samples, *tail)``. With `width`, a task reads only so many features.

    A lazy result is named after `token`, so that a later process can tell that it is the same.
    """
    cuts = grid(matrix, tiling)
    job = Job(matrix.for_tasks(), tiling, work)
    parts = _feature_parts(matrix, width)
    if matrix.in_memory:
        return _computed(matrix, job, [Region(box, parts[0]) for box in product(*cuts)])

    import dask.array as da
    from dask.highlevelgraph import HighLevelGraph

    chunks = DaskBlocks(matrix)
    build = Builder(work.name, job, chunks, token and digest((token, tiling, width)), lazy=True)
    places = product(*(range(len(own)) for own in cuts))
    for place, box in zip(places, product(*cuts), strict=True):
        key = (build.name, *place, *(0,) * len(work.tail))
        panels = [Panel.of(matrix, Region(box, part)) for part in parts]
        if len(panels) == 1 or not chunks.arrays:
            build.task(key, _rows, panels, chunks.of_region(panels[0].region))
            continue
        # Each of a Dask array's blocks is let go as soon as its share is added.
        last = None
        for j, panel in enumerate(panels):
            name = (f"share-{build.token}", *place, j)
            own = build.task(name, _share, panel, chunks.of_region(panel.region))
            name = (f"sum-{build.token}", *place, j)
            last = own if last is None else build.call(name, _merge, build.job, last, own)
        build.task(key, _finish_given, panels[0], [(0, (), last)])
    graph = HighLevelGraph.from_collections(build.name, build.graph, list(chunks.arrays.values()))
    sizes = [extent(tuple(own)) for own in cuts] + [(length,) for length in work.tail]
    meta = np.empty((0,) * len(sizes), work.dtype)
    return da.Array(graph, build.name, tuple(sizes), meta=meta)


def _feature_parts(matrix: Matrix, width: int | None) -> list[tuple[tuple[int, Box], ...]]:
    if width is None:
        return [matrix.everything().parts]
    return [
        ((i, box),)
        for i, field in enumerate(matrix.fields)
        for box in product(*joined(*side(field, True), width))
    ]


def _computed(matrix: Matrix, job: Job, regions: Sequence[Region]) -> Array:
    panels = [Panel.of(matrix, region) for region in regions]
    if len(panels) == 1:
        with job.turn():
            return _rows(job, Buffers(), panels, [])
    out = np.empty(matrix.sample_shape + job.work.tail, job.work.dtype)
    build = Builder(job.work.name, job, DaskBlocks(matrix))
    keys = [build.task((build.name, i), _into, (out, p), []) for i, p in enumerate(panels)]
    scheduler.run(build.graph, keys, threads=job.tiling.threads, here=True)
    return out


def _into(job: Job, buffers: Buffers, argument: tuple[Array, Panel], pieces: Pieces) -> None:
    out, panel = argument
    out[panel.region.samples] = _rows(job, buffers, [panel], pieces)


def _rows(job: Job, buffers: Buffers, panels: Sequence[Panel], pieces: Pieces) -> Array:
    total = _share(job, buffers, panels[0], pieces)
    for panel in panels[1:]:
        total = _merge(job, total, _share(job, buffers, panel, pieces))
    return _finish(job, panels[0], total)


def _share(job: Job, buffers: Buffers, panel: Panel, pieces: Pieces) -> Any:
    with job.block(buffers, panel, pieces) as block:
        return job.work.share(block)


def _merge(job: Job, one: Any, other: Any) -> Any:
    return job.work.merge(one, other)


def _finish_given(job: Job, buffers: Buffers, panel: Panel, pieces: Pieces) -> Array:
    return _finish(job, panel, pieces[0][2])


def _finish(job: Job, panel: Panel, total: Any) -> Array:
    if job.work.finish is not None:
        total = job.work.finish(total, job.matrix.rows(panel.region), panel.groups)
    return np.asarray(total).reshape(extent(panel.region.samples) + job.work.tail)
