"""Acting on each block of lazy results, as a writer does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any
from uuid import uuid4

from chunkpca.engine.graph import planned_threads
from chunkpca.engine.interrupts import stretches
from chunkpca.engine.progress import report
from chunkpca.engine.scheduler import current_workers, run


def for_each_block(
    jobs: Sequence[tuple[Any, Callable[[Any, tuple[slice, ...]], None]]],
    stage: str,
    start: int = 0,
    save: Callable[[int], None] | None = None,
    entangled: bool = False,
) -> None:
    """Call ``action(block, box)`` for each block of some Dask arrays, doing shared work once.

    They advance in step: a piece is the same share of each array's blocks, and `start` and
    `save` count pieces. `entangled` says that neighbouring pieces share work too. They then go
    in one graph, unless `save` needs pauses.
    """
    from dask.array.core import slices_from_chunks
    from dask.core import flatten
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import DataNode, Task, TaskRef
    from dask.threaded import ContextAwareThreadPoolExecutor

    arrays = [array for array, _ in jobs]
    blocks = [list(flatten(array.__dask_keys__())) for array in arrays]
    boxes = [slices_from_chunks(array.chunks) for array in arrays]
    merged = HighLevelGraph.merge(*(array.__dask_graph__() for array in arrays))
    pieces, total = gcd(*map(len, blocks)), sum(map(len, blocks))
    name, workers = f"store-{uuid4().hex}", current_workers()
    unit = pieces if entangled and save is None else workers.processes * workers.threads
    # A thread that waits its turn still holds its input, and keeps the memory that it has freed.
    threads = min([workers.threads, *planned_threads(merged)])
    done = start * total // pieces

    def tick() -> None:
        nonlocal done
        done += 1
        report(stage, done, total)

    report(stage, done, total)
    for stretch in stretches(start, pieces, unit, save):
        shares = [len(keys) // pieces for keys in blocks]
        due = [
            (j, i) for j, n in enumerate(shares) for i in range(stretch.start * n, stretch.stop * n)
        ]
        graph = dict(arrays[0].__dask_optimize__(merged, [blocks[j][i] for j, i in due]))
        keys = [(name, i, j) for j, i in due]
        for key, (j, i) in zip(keys, due, strict=True):
            graph[key] = Task(key, jobs[j][1], TaskRef(blocks[j][i]), DataNode(None, boxes[j][i]))
        # Closing the pool waits for running tasks, so none writes after a failure is tidied up.
        with ContextAwareThreadPoolExecutor(threads) as pool:
            run(graph, keys, ticks=keys, tick=tick, pool=pool)
