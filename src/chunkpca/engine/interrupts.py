"""Pauses between graphs, at which work is saved and SIGTERM is obeyed."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LONGEST_STRETCH = 512
"""Pieces in one graph. Ordering a chain of merges costs Dask time quadratic in its length."""
STRETCH_SECONDS = 1.5
WORK_PER_SAVE = 50
"""The least time between saves, in multiples of what a save takes."""
GRACE_SECONDS = 10.0
"""The longest that SIGTERM waits for a save. Batch systems commonly send SIGKILL after 30."""

_terminated = threading.Event()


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
