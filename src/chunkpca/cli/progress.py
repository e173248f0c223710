"""Progress on stderr: a bar on a terminal, and a few plain lines in a batch log."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import click

QUIET_SECONDS = 30
"""The least time between two lines about the same kind of work."""


@contextmanager
def progress() -> Iterator[None]:
    from chunkpca.engine.progress import watching

    if sys.stderr.isatty():
        with closing(_Bar()) as bar, watching(bar):
            yield
    else:
        with watching(_Lines()):
            yield


class _Bar:
    def __init__(self) -> None:
        self._bar: Any = None
        self._stage = ""

    def __call__(self, stage: str, done: int, total: int) -> None:
        from tqdm import tqdm

        if self._bar is None or stage != self._stage or done < self._bar.n:
            self.close()
            form = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
            self._stage = stage
            self._bar = tqdm(
                desc=stage,
                total=total,
                initial=done,
                leave=False,
                dynamic_ncols=True,
                bar_format=form,
            )
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class _Lines:
    def __init__(self) -> None:
        self._began = self._printed = time.monotonic()
        self._told: set[tuple[str, bool]] = set()

    def __call__(self, stage: str, done: int, total: int) -> None:
        # An iterative solver numbers its passes, and there may be hundreds.
        event, now = (re.sub(r"\d+", "", stage), done >= total), time.monotonic()
        if event not in self._told or now - self._printed >= QUIET_SECONDS:
            self._told.add(event)
            self._printed = now
            share = 100 * done // max(total, 1)
            click.echo(f"[{now - self._began:7.1f} s] {stage}: {share}%", err=True)
