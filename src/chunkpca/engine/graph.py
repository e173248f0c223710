"""The Dask tasks that load panels: shared by the passes of a fit and by lazy results."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any
from uuid import uuid4

from chunkpca.core.block import BadValue, Block
from chunkpca.data import Box, is_dask
from chunkpca.engine.loading import Buffers, Panel, Pieces, buffer_size, load
from chunkpca.engine.matrix import Matrix, Region
from chunkpca.engine.scheduler import Graph
from chunkpca.engine.thread_limits import turn
from chunkpca.engine.tiling import Tiling

Needs = list[tuple[int, Box, Any]]
"""The field, the box and the key of each value that a task takes from others."""


@dataclass(frozen=True)
class Job:
    """What all the tasks of a pass share. It is one node of the graph, so it is sent once."""

    matrix: Matrix
    tiling: Tiling
    work: Any

    @contextmanager
    def turn(self) -> Iterator[None]:
        try:
            with turn(self.tiling.threads, self.tiling.blas_threads):
                yield
        except BadValue as bad:
            raise self.matrix.explain(bad) from None

    @contextmanager
    def block(self, buffers: Buffers, panel: Panel, pieces: Pieces) -> Iterator[Block]:
        """The panel's values, in memory that another panel will use next."""
        with buffers.lend(buffer_size(self.matrix, panel.region)) as buffer:
            yield load(self.matrix, panel, pieces, buffer)


class DaskBlocks:
    """Finds the blocks of a matrix's Dask arrays."""

    def __init__(self, matrix: Matrix) -> None:
        self._fields = matrix.fields
        self.arrays = {i: f.values for i, f in enumerate(matrix.fields) if is_dask(f.values)}
        self._edges = {
            i: [list(accumulate(sizes, initial=0)) for sizes in array.chunks]
            for i, array in self.arrays.items()
        }

    def of_box(self, i: int, box: Box) -> Needs:
        if i not in self.arrays:
            return []
        spans = [
            [
                (j, slice(edges[j], edges[j + 1]))
                for j in range(bisect_right(edges, part.start) - 1, bisect_left(edges, part.stop))
                if edges[j] < edges[j + 1]
            ]
            for edges, part in zip(self._edges[i], box, strict=True)
        ]
        name = self.arrays[i].name
        return [
            (i, tuple(cut for _, cut in chunk), (name, *(j for j, _ in chunk)))
            for chunk in product(*spans)
        ]

    def of_region(self, region: Region) -> Needs:
        return [
            need
            for i, features in region.parts
            for need in self.of_box(i, self._fields[i].box(region.samples, features))
        ]


class Builder:
    """One graph in the making. Its tasks are ``function(job, buffers, argument, pieces)``."""

    def __init__(
        self, name: str, job: Job, chunks: DaskBlocks, token: str | None = None, lazy: bool = False
    ) -> None:
        from dask.task_spec import DataNode, Task

        self.token = token or uuid4().hex
        self.name = f"{name}-{self.token}"
        self.job = f"job-{self.token}"
        # Lazy results share one root task. With a root each, Dask's local scheduler computes and
        # holds every block of scores before it starts the reconstruction that uses them.
        self._buffers = "buffers-chunkpca" if lazy else f"buffers-{self.token}"
        self.graph: Graph = {
            self.job: DataNode(self.job, job),
            self._buffers: Task(self._buffers, Buffers),
        }
        self._chunks = chunks
        self._wanted: dict[int, dict[Any, None]] = {}

    def value(self, key: Any, value: Any) -> Any:
        """Put a value, or a cluster's future of one, in the graph. Return its key."""
        from dask.task_spec import DataNode, TaskRef

        if isinstance(value, TaskRef):
            self.graph[value.key] = value
            return value.key
        self.graph[key] = DataNode(key, value)
        return key

    def call(self, key: Any, function: Callable[..., Any], *keys: Any) -> Any:
        from dask.task_spec import Task, TaskRef

        self.graph[key] = Task(key, function, *map(TaskRef, keys))
        return key

    def task(
        self, key: Any, function: Callable[..., Any], argument: Any, needs: Needs, after: Any = None
    ) -> Any:
        from dask.task_spec import DataNode, Task, TaskRef

        for i, _, need in needs:
            if need not in self.graph:
                self._wanted.setdefault(i, {})[need] = None
        keys = [self.job, self._buffers, *(need for *_, need in needs), *filter(None, [after])]
        fixed = DataNode(None, (function, argument, [need[:2] for need in needs]))
        self.graph[key] = Task(key, _apply, fixed, *map(TaskRef, keys))
        return key

    def complete(self) -> Graph:
        """With the user's own tasks for the blocks that are needed."""
        for i, keys in self._wanted.items():
            self.graph |= _graph_of(self._chunks.arrays[i], list(keys))
        return self.graph


def planned_threads(graph: Any) -> list[int]:
    """How many threads the budget has room for, for each lazy result in a high-level graph."""
    from dask.highlevelgraph import MaterializedLayer

    return [
        node.value.tiling.threads
        for name, layer in graph.layers.items()
        if isinstance(layer, MaterializedLayer)
        and (node := layer.get(f"job-{str(name).rpartition('-')[2]}")) is not None
    ]


def _apply(fixed: tuple[Any, Any, list[Any]], job: Job, buffers: Buffers, *values: Any) -> Any:
    function, argument, places = fixed
    pieces = [(*place, value) for place, value in zip(places, values, strict=False)]
    with job.turn():
        return function(job, buffers, argument, pieces)


def _graph_of(array: Any, keys: list[Any]) -> Graph:
    """The optimised tasks behind some blocks of a Dask array."""
    return dict(array.__dask_optimize__(array.__dask_graph__(), keys))
