"""Running task graphs on whichever Dask scheduler is current."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from chunkpca.engine.progress import watched

Graph = dict[Any, Any]


@dataclass(frozen=True)
class Workers:
    """The processes that run tasks, and the threads of each."""

    processes: int = 1
    threads: int = 1
    remote: bool = False
    """Whether tasks run outside this process."""
    worker_memory: int | None = None
    """The lowest memory limit among a cluster's workers."""


def current_client() -> Any:
    """The `distributed` client that Dask would use, if any."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(_chosen(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


def _chosen() -> Any:
    """The scheduler that the user chose, if any. Asking Dask would import all of `distributed`."""
    import dask
    from dask.base import get_scheduler

    unset = "distributed" not in sys.modules and dask.config.get("scheduler", None) is None
    return None if unset else get_scheduler()


@cache
def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def current_workers(here: bool = False) -> Workers:
    """With `here`, this process's threads: data in its memory are not worth sending away."""
    if here and "dask" not in sys.modules:
        return Workers(threads=cores())
    import dask
    import dask.local
    import dask.multiprocessing
    from dask.system import CPU_COUNT

    if not here and (client := current_client()) is not None:
        while not (workers := client.scheduler_info(n_workers=-1)["workers"].values()):
            # Waiting is not enough: an adaptive cluster starts workers only once it has a task.
            client.submit(nothing, None, pure=False).result()
        limit = min((w["memory_limit"] for w in workers if w["memory_limit"]), default=None)
        return Workers(len(workers), max(w["nthreads"] for w in workers), True, limit)
    get = _chosen()
    count = dask.config.get("num_workers", None) or CPU_COUNT
    if not here and get is dask.multiprocessing.get:
        return Workers(processes=count, remote=True)
    return Workers(threads=1 if get is dask.local.get_sync else count)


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
    from dask.callbacks import Callback

    ticks = set(ticks) if watched() else set()
    if not here and (client := current_client()) is not None:
        return _run_on_cluster(client, graph, keys, ticks, tick, gather)
    get = (None if here else _chosen()) or dask.threaded.get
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
