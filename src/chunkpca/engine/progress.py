"""Telling whoever watches how the passes advance."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Progress = Callable[[str, int, int], None]
"""Told the name of a stage, the pieces done and the pieces in all."""

_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)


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


def watched() -> bool:
    return _watcher.get() is not None
