"""Checkpoints: the summary of each pass, finished or under way, in a folder.

A resumed fit runs its solver from the start, and each pass whose operands are the same as before
takes its summary from here. So no solver has any state of its own to save.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from chunkpca.core.gaps import Tally
from chunkpca.core.kernels.products import Noise
from chunkpca.core.preparation import Recipe
from chunkpca.core.summaries.moments import Moments, Strips
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.digest import digest
from chunkpca.errors import MismatchError, StoreError
from chunkpca.solvers.gram import Pairs

_CLASSES: dict[str, Any] = {
    kind.__name__: kind
    for kind in (Moments, Strips, Scatter, Triangle, Sketch, Tally, Pairs, Noise, Recipe, slice)
}
_MARK = "chunkpca-checkpoint.json"


class Checkpoint:
    """A `chunkpca.passes.Journal`."""

    def __init__(self, folder: str, job: Mapping[str, str]) -> None:
        """`job` says what the work depends on. A folder that holds other work is refused."""
        self._folder, self._count = Path(folder), 0
        mark = self._folder / _MARK
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            if not mark.exists():
                _replace(mark, lambda file: file.write(json.dumps(job).encode()))
            found = json.loads(mark.read_bytes())
        except (OSError, ValueError) as error:
            raise StoreError(
                f"{folder} cannot hold a checkpoint ({error}). Choose another folder."
            ) from error
        if differ := [name for name in job if found.get(name) != job[name]]:
            raise MismatchError(
                f"The checkpoint in {folder} is from a job with other {differ[0]}. Delete it, or "
                "choose another folder."
            )

    def __call__(self, work: Any, layout: Any) -> Page:
        self._count += 1
        return Page(self._folder / f"chunkpca-pass-{self._count}.npz", digest(work), digest(layout))

    def discard(self) -> None:
        """Only for a folder that chunkpca named itself."""
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(frozen=True)
class Page:
    path: Path
    work: str
    layout: str

    def load(self) -> tuple[int | None, Any]:
        """A page that is damaged, as the archive's checksums show, only means doing it again."""
        try:
            with np.load(self.path) as arrays:
                work, layout, done, outline = json.loads(arrays["outline"].item())
                if work == self.work and (done is None or layout == self.layout):
                    return done, _rebuilt(outline, arrays)
        except (OSError, ValueError, KeyError, EOFError, BadZipFile):
            pass
        return 0, None

    def save(self, done: int | None, summary: Any) -> None:
        arrays: dict[str, Any] = {}
        outline = json.dumps([self.work, self.layout, done, _outline(summary, arrays)])
        _replace(self.path, lambda file: np.savez(file, outline=outline, **arrays))


def _replace(path: Path, write: Any) -> None:
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        write(file)
    os.replace(draft, path)


def _outline(value: Any, arrays: dict[str, Any]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop]}
    if is_dataclass(value):
        return {
            type(value).__name__: [_outline(getattr(value, f.name), arrays) for f in fields(value)]
        }
    if isinstance(value, tuple):
        return [_outline(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(outline: Any, arrays: Mapping[str, Any]) -> Any:
    if isinstance(outline, list):
        return tuple(_rebuilt(item, arrays) for item in outline)
    if not isinstance(outline, dict):
        return outline
    ((kind, content),) = outline.items()
    return arrays[content] if kind == "array" else _CLASSES[kind](*_rebuilt(content, arrays))
