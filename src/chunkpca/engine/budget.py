"""The memory budget: what a user asked for, or half of what the machine or batch job allows."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

if TYPE_CHECKING:
    from chunkpca.engine.scheduler import Workers

_MIB = 1 << 20


def budget(asked: int | None, workers: Workers | None = None) -> int:
    """Bytes for each process. Processes on one machine share the default."""
    if asked is not None:
        return asked
    allowed = min([_machine_limit(), *slurm_limits()])
    if workers is not None:
        allowed = min(allowed, workers.worker_memory or allowed // workers.processes)
    return allowed // 2


def slurm_limits() -> list[int]:
    """SLURM states memory in MiB, for the node or for each CPU; zero means all of it."""

    def number(name: str) -> int:
        return int(found[0]) if (found := re.match(r"\d+", os.environ.get(name, ""))) else 0

    cpus = number("SLURM_CPUS_PER_TASK") or number("SLURM_CPUS_ON_NODE") or 1
    limits = number("SLURM_MEM_PER_NODE"), number("SLURM_MEM_PER_CPU") * cpus
    return [limit * _MIB for limit in limits if limit]


def cgroup_limits(root: Path = Path("/")) -> list[int]:
    """The limits of this process's control group and of those above it, in versions 1 and 2.

    Dask reads only the topmost, and a batch job's limit lies further down.
    """
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            names = ["memory.limit_in_bytes"] if controllers else ["memory.max", "memory.high"]
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                for name in names:
                    with suppress(OSError, ValueError):
                        file = root / "sys/fs/cgroup" / controllers / folder / name
                        limits.append(int(file.read_text()))
    return limits


@cache
def _machine_limit() -> int:
    limits = [psutil.virtual_memory().total, *cgroup_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        limits += [process.rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_RSS)]
    return int(min(limit for limit in limits if limit > 0))


def give_back() -> None:
    """Return freed memory to the system. glibc keeps it for the thread that used it, so the next
    stage of a job would otherwise come on top of the last."""
    if trim := getattr(_c_library(), "malloc_trim", None):
        trim(0)


@cache
def _c_library() -> object:
    return ctypes.CDLL(None) if sys.platform == "linux" else None


def in_words(size: float) -> str:
    """Rounded up, in a form that `memory` accepts."""
    if size >= 1e9:
        return f"{-(-size // 1e7) / 100:.12g}GB"
    return f"{-(-size // 1e6):.0f}MB"
