"""How many tasks, and BLAS threads, work in a process at once."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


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
