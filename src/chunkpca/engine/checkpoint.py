"""Checkpoints: the summary of each pass, finished or under way, in a folder.

A resumed fit runs its solver from the start, and each pass whose operands are the same as before
takes its summary from here. So no solver has any state of its own to save.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from chunkpca import __version__
from chunkpca.digest import digest
from chunkpca.errors import MismatchError, StoreError

_MARK = "chunkpca-checkpoint.json"
_PAGE_FORMAT = 2
"""Raise this when a summary's fields or their meaning change. Pages of another format, or from
another version of chunkpca, are computed again."""


class Checkpoint:
    """A `chunkpca.engine.passes.Journal`."""

    def __init__(self, folder: str, job: Mapping[str, str]) -> None:
        """`job` says what the work depends on. A folder that holds other work is refused."""
        self._folder, self._job, self._count = Path(folder), digest(job), 0
        mark = self._folder / _MARK
        try:
            found = dict(json.loads(mark.read_bytes()))
        except (OSError, ValueError, TypeError):
            # Each page names its job too, so a damaged mark cannot let another's pages in.
            _replace(mark, lambda file: file.write(json.dumps(job).encode()))
            return
        if differ := [name for name in job if found.get(name) != job[name]]:
            raise MismatchError(
                f"The checkpoint in {folder} is from a job with other {differ[0]}. Delete it, or "
                "choose another folder."
            )

    def __call__(self, work: Any, layout: Any) -> StoredPage:
        self._count += 1
        path = self._folder / f"chunkpca-pass-{self._count}.npz"
        return StoredPage(
            path, digest((__version__, _PAGE_FORMAT, self._job, work)), digest(layout)
        )

    def discard(self) -> None:
        """Only for a folder that chunkpca named itself."""
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(frozen=True)
class StoredPage:
    path: Path
    work: str
    layout: str

    def load(self) -> tuple[int | None, Any]:
        """A page that is damaged, as the archive's checksums show, only means doing it again."""
        # Damage in an archive's headers can raise nearly anything.
        with suppress(Exception), open(self.path, "rb") as file, np.load(file) as arrays:
            work, layout, done, outline = json.loads(arrays["outline"].item())
            wanted = work == self.work and (done is None or layout == self.layout)
            if wanted and arrays.zip.testzip() is None:
                return done, _rebuilt(outline, arrays)
        return 0, None

    def save(self, done: int | None, summary: Any) -> None:
        arrays: dict[str, Any] = {}
        outline = json.dumps([self.work, self.layout, done, _outline(summary, arrays)])
        _replace(self.path, lambda file: np.savez(file, outline=outline, **arrays))


def _replace(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    draft = path.with_suffix(".draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            write(file)
        with suppress(FileNotFoundError):  # A requeued twin of this job got there first.
            os.replace(draft, path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StoreError(
            f"{path.parent} cannot hold a checkpoint ({error.strerror}). Make room, or choose "
            "another folder."
        ) from error


def _outline(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, slice):
        return {"slice": _outline((value.start, value.stop), arrays)}
    if is_dataclass(value):
        kind = f"{type(value).__module__}.{type(value).__name__}"
        return {kind: [_outline(getattr(value, f.name), arrays) for f in fields(value)]}
    if isinstance(value, tuple):
        return [_outline(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(outline: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(outline, list):
        return tuple(_rebuilt(item, arrays) for item in outline)
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    if kind == "array":
        return arrays[content]
    return (slice if kind == "slice" else _summary_class(kind))(*_rebuilt(content, arrays))


def _summary_class(kind: str) -> Any:
    """Only chunkpca's own dataclasses, so that a page can run no code."""
    module, _, name = kind.rpartition(".")
    found = getattr(sys.modules[module], name)
    if not (found.__module__.startswith("chunkpca.") and is_dataclass(found)):
        raise KeyError(kind)
    return found
