"""Running task graphs on whichever Dask scheduler is current."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

Graph = dict[Any, Any]
Progress = Callable[[str, int, int], None]
"""Told the name of a stage, the pieces done and the pieces in all."""

LONGEST_STRETCH = 512
"""Pieces in one graph. Ordering a chain of merges costs Dask time quadratic in its length."""
STRETCH_SECONDS = 1.5
WORK_PER_SAVE = 50
"""The least time between saves, in multiples of what a save takes."""
GRACE_SECONDS = 10.0
"""The longest that SIGTERM waits for a save. Batch systems commonly send SIGKILL after 30."""

_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)
_terminated = threading.Event()


@contextmanager
def watching(progress: Progress) -> Iterator[None]:
    """Tell `progress` how each pass over the data advances."""
    token = _watcher.set(progress)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(stage: str, done: int, total: int) -> None:
    if (progress := _watcher.get()) is not None:
        progress(stage, done, total)


@dataclass(frozen=True)
class Crew:
    """The processes that run tasks, and the threads of each."""

    workers: int = 1
    threads: int = 1
    remote: bool = False
    """Whether tasks run outside this process."""
    worker_memory: int | None = None
    """The lowest memory limit among a cluster's workers."""


def current_client() -> Any:
    """The `distributed` client that Dask would use, if any."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@cache
def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def current_crew(here: bool = False) -> Crew:
    """With `here`, this process's threads: data in its memory are not worth sending away."""
    if here and "dask" not in sys.modules:
        return Crew(threads=cores())
    import dask
    import dask.local
    import dask.multiprocessing
    from dask.base import get_scheduler
    from dask.system import CPU_COUNT

    if not here and (client := current_client()) is not None:
        while not (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
            # Waiting is not enough: an adaptive cluster starts workers only once it has a task.
            client.submit(nothing, None, pure=False).result()
        limit = min((w["memory_limit"] for w in workers if w["memory_limit"]), default=None)
        return Crew(len(workers), max(w["nthreads"] for w in workers), True, limit)
    get = get_scheduler()
    count = dask.config.get("num_workers", None) or CPU_COUNT
    if not here and get is dask.multiprocessing.get:
        return Crew(workers=count, remote=True)
    return Crew(threads=1 if get is dask.local.get_sync else count)


def run(
    graph: Graph,
    keys: Sequence[Any],
    *,
    threads: int | None = None,
    ticks: Collection[Any] = (),
    tick: Callable[[], None] = lambda: None,
    gather: bool = True,
    here: bool = False,
    pool: Any = None,
) -> list[Any]:
    """Compute `keys`, calling `tick` as each of `ticks` finishes.

    Without `gather`, a cluster keeps the results and futures stand for them.
    """
    import dask.threaded
    from dask.base import get_scheduler
    from dask.callbacks import Callback

    ticks = set(ticks) if _watcher.get() is not None else set()
    if not here and (client := current_client()) is not None:
        return _run_on_cluster(client, graph, keys, ticks, tick, gather)
    get = (None if here else get_scheduler()) or dask.threaded.get
    limit = {"num_workers": threads, "pool": pool} if get is dask.threaded.get else {}
    with Callback(posttask=lambda key, *_: tick() if key in ticks else None):
        return list(get(graph, list(keys), **limit))


def _run_on_cluster(
    client: Any,
    graph: Graph,
    keys: Sequence[Any],
    ticks: Collection[Any],
    tick: Callable[[], None],
    gather: bool,
) -> list[Any]:
    import dask
    from dask.task_spec import Task, TaskRef
    from distributed import as_completed, wait

    # Waiting on the ticks themselves would keep their results in the workers' memory.
    marks = {(f"done-{key[0]}", *key[1:]): key for key in ticks}
    graph = graph | {mark: Task(mark, nothing, TaskRef(key)) for mark, key in marks.items()}
    # An operand is one node of the graph. Unlike scattered data, it outlives its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
        futures = client.get(graph, [*keys, *marks], sync=False)
    results = futures[: len(keys)]
    for mark in as_completed(futures[len(keys) :]):
        if mark.status != "finished":
            break
        tick()
    if gather:
        return list(client.gather(results))
    wait(results)
    return list(results)


def nothing(_: object) -> None:
    return None


def stretches(
    start: int,
    total: int,
    unit: int,
    save: Callable[[int], None] | None = None,
    most: int = LONGEST_STRETCH,
) -> Iterator[range]:
    """Cut ``range(start, total)`` into runs of whole units, one for each graph.

    With `save`, a run lasts a second or two, and `save` is told how many pieces are done as often
    as that is cheap. SIGTERM then ends the process after the run in hand, with a save.
    """
    longest = unit * max(most // unit, 8)
    length = longest if save is None else unit
    saved, save_seconds = time.monotonic(), 0.0
    while start < total:
        stop = min(start + length, total)
        began = time.monotonic()
        yield range(start, stop)
        if save is not None:
            now = time.monotonic()
            units = (stop - start) / unit * STRETCH_SECONDS / max(now - began, 1e-3)
            length = min(longest, 4 * length, unit * max(1, round(units)))
            if now - saved > max(STRETCH_SECONDS / 2, WORK_PER_SAVE * save_seconds) or terminated():
                save(stop)
                saved = time.monotonic()
                save_seconds = saved - now
                exit_if_terminated()
        start = stop


@contextmanager
def deferring_sigterm() -> Iterator[None]:
    """Hold SIGTERM back until work is saved. Only the main thread can.

    A second signal is not held back, and one is sent after `GRACE_SECONDS`: the first may have
    ended the workers too, and then the work in hand will never be done.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    impatience = threading.Timer(GRACE_SECONDS, os.kill, (os.getpid(), signal.SIGTERM))

    def defer(*_: object) -> None:
        exit_if_terminated()
        _terminated.set()
        if impatience.ident is None:
            impatience.start()

    previous = signal.signal(signal.SIGTERM, defer)
    try:
        yield
    finally:
        impatience.cancel()
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)
        exit_if_terminated()


def terminated() -> bool:
    return _terminated.is_set()


def exit_if_terminated() -> None:
    if terminated():
        _terminated.clear()
        raise SystemExit(128 + signal.SIGTERM)


class _Turns:
    """Lets only so many of a process's tasks work at once, and shares BLAS threads among them.

    The limits live in the tasks, so they hold on any scheduler, and for a lazy result that the
    user computes later.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = 0
        self._limit: Any = None

    @contextmanager
    def take(self, slots: int, blas_threads: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._running < slots)
            if self._running == 0:
                blas = _blas("scipy.linalg" in sys.modules)
                allowed = min((lib.num_threads for lib in blas.lib_controllers), default=1)
                self._limit = blas.limit(limits=min(blas_threads, allowed))
            self._running += 1
        try:
            yield
        finally:
            with self._changed:
                self._running -= 1
                if self._running == 0:
                    self._limit.restore_original_limits()
                self._changed.notify_all()


@cache
def _blas(with_scipy: bool) -> Any:
    """The loaded BLAS libraries. Finding them is slow, and SciPy brings its own."""
    return ThreadpoolController().select(user_api="blas")


turn = _Turns().take


def for_each_block(
    array: Any,
    action: Callable[[Any, tuple[slice, ...]], None],
    stage: str,
    start: int = 0,
    save: Callable[[int], None] | None = None,
) -> None:
    """Call ``action(block, box)`` in a task for each block of a Dask array, from block `start`."""
    for_each_block_together([(array, action)], stage, start, save)


def for_each_block_together(
    jobs: Sequence[tuple[Any, Callable[[Any, tuple[slice, ...]], None]]],
    stage: str,
    start: int = 0,
    save: Callable[[int], None] | None = None,
    entangled: bool = False,
) -> None:
    """`for_each_block` for several arrays, so that work they share is done once.

    They advance in step: a piece is the same share of each array's blocks, and `start` and
    `save` count pieces. `entangled` says that neighbouring pieces share work too. They then go
    in one graph, unless `save` needs pauses.
    """
    from math import gcd
    from uuid import uuid4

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
    name, crew = f"store-{uuid4().hex}", current_crew()
    unit = pieces if entangled and save is None else crew.workers * crew.threads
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
        with ContextAwareThreadPoolExecutor(crew.threads) as pool:
            run(graph, keys, ticks=keys, tick=tick, pool=pool)


def graph_of(array: Any, keys: Sequence[Any]) -> Graph:
    """The optimised tasks behind some blocks of a Dask array."""
    return dict(array.__dask_optimize__(array.__dask_graph__(), list(keys)))
