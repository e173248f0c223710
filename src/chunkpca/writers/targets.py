"""Where a result goes: a local folder, committed by a rename, or a URL, by its root metadata."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import LocalStore

from chunkpca.errors import StoreError
from chunkpca.readers.places import file_system
from chunkpca.readers.zarr.stores import store_at
from chunkpca.writers import atomic, guards
from chunkpca.writers.guards import ROOT


@dataclass(frozen=True)
class Staging:
    """The place for a result's chunks until it is committed."""

    store: Store
    progress: dict[str, int]
    """What an earlier run saved."""
    save: Callable[[dict[str, int]], None]
    check_open: Callable[[], None]
    """Called by each task before it writes. Raises if the place is no longer this run's."""
    commit: Callable[[Mapping[str, bytes]], None]
    """Writes the metadata and publishes the result."""


@dataclass(frozen=True)
class Folder:
    path: str
    overwrite: bool

    def check(self) -> None:
        atomic.recover(self.path)
        guards.check_writable(self.path)
        target = Path(self.path)
        if not target.exists() or (target.is_dir() and not os.listdir(target)):
            return
        root = target / ROOT
        contents = guards.contents_of(root.read_bytes()) if root.is_file() else None
        if contents is None:
            raise guards.not_ours(self.path)
        if not self.overwrite:
            raise guards.exists(self.path)
        keys = (p.relative_to(target).as_posix() for p in _files(target) if p.name != ".DS_Store")
        guards.check_nothing_added(self.path, keys, contents)

    @contextmanager
    def stage(self, contents: list[str], key: str | None) -> Iterator[Staging]:
        with atomic.scratch(Path(self.path), key) as scratch:
            new, notes = scratch / "new", scratch / "progress"
            progress = json.loads(notes.read_text()) if notes.exists() and new.exists() else {}
            new.mkdir(exist_ok=True)
            flushed: set[str] = set()

            def flush_chunks() -> None:
                fresh = {str(file) for file in _files(new) if file.suffix != ".partial"} - flushed
                atomic.flush_all(fresh)
                flushed.update(fresh)

            def save(progress: dict[str, int]) -> None:
                flush_chunks()
                draft = scratch / "draft"
                draft.write_text(json.dumps(progress))
                atomic.flush(draft)
                draft.replace(notes)

            def commit(documents: Mapping[str, bytes]) -> None:
                for file in _files(new):
                    if file.suffix == ".partial":  # Zarr's temporary file, from a killed task.
                        file.unlink()
                flushed.difference_update(str(new / name) for name in documents)
                for name in documents.keys() - {ROOT}:
                    (new / name).parent.mkdir(parents=True, exist_ok=True)
                    (new / name).write_bytes(documents[name])
                flush_chunks()
                atomic.flush_all(folder for folder, _, _ in os.walk(new))
                (new / ROOT).write_bytes(documents[ROOT])
                atomic.flush_all([new / ROOT, new])
                with atomic.locked(self.path):
                    self.check()
                    # After the swap `new` holds the old result, which no run may resume.
                    notes.unlink(missing_ok=True)
                    atomic.swap_in(new, Path(self.path))

            if not progress:
                for file in _files(new):
                    file.unlink()
            # Opened here, because two threads that open it on their first write can collide.
            store = sync(LocalStore.open(new))
            yield Staging(store, progress, save, partial(_check_visible, str(new)), commit)


def _files(folder: Path) -> Iterator[Path]:
    """Everything but real folders, outer ones first. Links are not followed."""
    for parent, folders, files in os.walk(folder):
        links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
        yield from (Path(parent, name) for name in (*files, *links))


def _check_visible(folder: str) -> None:
    if not os.path.isdir(folder):
        raise StoreError(
            f"A worker cannot see {folder}. Choose an output on a file system that all workers "
            "share, or a URL."
        )


@dataclass(frozen=True)
class Bucket:
    """Chunks go straight to their place. A claim among them says whose unfinished write it is."""

    path: str
    options: Mapping[str, Any] | None

    CLAIM = ".chunkpca-unfinished"

    def _open(self) -> tuple[Any, str]:
        fs, root = file_system(self.path, self.options)
        fs.invalidate_cache()
        return fs, root

    def _claim(self) -> dict[str, Any]:
        fs, root = self._open()
        try:
            return dict(json.loads(fs.cat_file(f"{root}/{self.CLAIM}")))
        except FileNotFoundError:
            return {}

    def _keys(self) -> list[str]:
        fs, root = self._open()
        keys = (name[len(root) + 1 :] for name in fs.find(root) if not name.endswith("/"))
        return [key for key in keys if key != self.CLAIM]

    def check(self) -> None:
        keys = self._keys()
        if ROOT in keys:
            raise FileExistsError(
                f"{self.path} exists. An object store cannot replace it in one step, so "
                "--overwrite is refused there. Choose a new URL, or remove it yourself."
            )
        if keys and not (claim := self._claim()):
            raise guards.not_ours(self.path)
        if keys:
            guards.check_nothing_added(self.path, keys, claim["contents"])

    def _check_claim(self, writer: str) -> None:
        if self._claim().get("writer") != writer:
            raise StoreError(
                f"Another run has begun to write {self.path}, so this one has stopped. "
                "Give each run its own output."
            )

    def _clear(self) -> None:
        fs, root = self._open()
        keys = self._keys()
        documents = [key for key in keys if key.endswith(ROOT)]
        for batch in filter(None, (documents, sorted(set(keys) - set(documents)))):
            fs.rm([f"{root}/{key}" for key in batch])

    @contextmanager
    def stage(self, contents: list[str], key: str | None) -> Iterator[Staging]:
        fs, root = self._open()
        earlier, writer = self._claim(), uuid4().hex
        progress = earlier["progress"] if key and earlier.get("key") == key else {}
        check_open = partial(self._check_claim, writer)

        def claim(progress: dict[str, int], contents: list[str]) -> None:
            note = {"writer": writer, "key": key, "contents": contents, "progress": progress}
            fs.pipe_file(f"{root}/{self.CLAIM}", json.dumps(note).encode())

        def save(progress: dict[str, int]) -> None:
            check_open()
            claim(progress, contents)

        def commit(documents: Mapping[str, bytes]) -> None:
            check_open()
            fs.pipe({f"{root}/{name}": data for name, data in documents.items() if name != ROOT})
            fs.pipe_file(f"{root}/{ROOT}", documents[ROOT])
            fs.rm_file(f"{root}/{self.CLAIM}")

        claim(progress, [*contents, *earlier.get("contents", ())])
        if not progress:
            self._clear()
        try:
            yield Staging(
                store_at(self.path, self.options, False), progress, save, check_open, commit
            )
        except BaseException:
            # The claim stays, for tasks that had started may yet add chunks.
            with suppress(Exception):
                if key is None and ROOT not in self._keys():
                    check_open()
                    fs.pipe_file(
                        f"{root}/{self.CLAIM}", json.dumps({"contents": contents}).encode()
                    )
                    self._clear()
            raise
