"""Locks, scratch folders and atomic renames beside a local output."""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from uuid import uuid4

from filelock import FileLock, Timeout

from chunkpca.readers.places import Pathlike, is_url, resolved
from chunkpca.writers.guards import ROOT

_held: set[tuple[int, int, Path]] = set()


@contextmanager
def locked(path: Pathlike) -> Iterator[None]:
    """Keep other writers of `path` waiting. The holder's thread may write it.

    A URL is not locked: a finished result there is never replaced.
    """
    place = resolved(path)
    holder = (os.getpid(), threading.get_ident(), Path(place))
    if is_url(place) or holder in _held:
        yield
        return
    target = Path(place)
    target.parent.mkdir(parents=True, exist_ok=True)
    with _lock(_beside(target, "lock")):
        _held.add(holder)
        try:
            _undo_broken_swap(target)
            yield
        finally:
            _held.remove(holder)


@contextmanager
def _lock(file: Path) -> Iterator[None]:
    """A lock whose holder removes its file. Whoever waited on a removed file starts again."""
    if not _has_flock(file.parent):
        with FileLock(file):  # Then the file's existence is the lock, and filelock removes it.
            yield
        return
    while True:
        with open(file, "ab") as pin, FileLock(file):
            try:
                current = os.path.samestat(os.fstat(pin.fileno()), file.stat())
            except OSError:
                current = False
            if current:
                try:
                    yield
                finally:
                    with suppress(OSError):
                        file.unlink()
                return


def _has_flock(folder: Path) -> bool:
    if sys.platform == "win32":
        return False
    import fcntl

    with TemporaryFile(dir=folder) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _beside(target: Path, suffix: str) -> Path:
    return target.with_name(f".{target.name}.chunkpca-{suffix}")


def _scratch_folders(target: Path) -> list[Path]:
    prefix = _beside(target, "work-").name
    try:
        names = os.listdir(target.parent)
    except OSError:
        return []
    return [target.parent / n for n in names if n.startswith(prefix) and len(n) == len(prefix) + 16]


@contextmanager
def scratch(target: Path, key: str | None = None) -> Iterator[Path]:
    """A hidden folder beside `target`, locked while its run lives and removed afterwards.

    With a `key`, a failure keeps it for the next run with that key. The folders of other dead
    runs are removed.
    """
    folder = _beside(target, f"work-{(key or uuid4().hex)[:16]}")
    with ExitStack() as alive:
        with locked(target):
            for other in _scratch_folders(target):
                if _is_alive(other):
                    if other == folder:
                        folder, key = _beside(target, f"work-{uuid4().hex[:16]}"), None
                elif other != folder:
                    _empty(other)
                    shutil.rmtree(other, ignore_errors=True)
            folder.mkdir(exist_ok=True)
            alive.enter_context(FileLock(folder / "alive"))
        try:
            yield folder
            key = None
        finally:
            if key is None:
                _empty(folder)  # First, for a full disk has no room even for the lock.
                with locked(target):
                    alive.close()
                    shutil.rmtree(folder, ignore_errors=True)


def _is_alive(folder: Path) -> bool:
    try:
        with FileLock(folder / "alive", timeout=0):
            return False
    except (Timeout, PermissionError):
        return True


def _empty(folder: Path) -> None:
    # Progress and metadata go first, so that what a kill leaves neither resumes nor opens.
    with suppress(OSError):
        (folder / "progress").unlink(missing_ok=True)
        for depth in range(1, 4):
            for document in folder.glob("*/" * depth + ROOT):
                document.unlink()
    for _ in range(3):  # After a failure, tasks that had started may still be writing.
        for inner in folder.glob("*/"):
            shutil.rmtree(inner, ignore_errors=True)


def swap_in(new: Path, target: Path) -> None:
    """Put a folder in `target`'s place, and what was there in the scratch folder. Hold the lock."""
    if not target.exists():
        new.rename(target)
    elif not _exchange(new, target):
        # Between these renames `target` is absent. `_undo_broken_swap` mends a kill there.
        old = new.with_name("old")
        try:
            target.rename(old)
            new.rename(target)
        finally:
            _undo_broken_swap(target)
        old.rename(new)
    flush(target.parent)


def _exchange(a: Path, b: Path) -> bool:
    """Swap two names in one step, if the system can: Linux, but not on NFS or Lustre."""
    at_cwd, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if os.name == "posix" else None
    return bool(rename and rename(at_cwd, bytes(a), at_cwd, bytes(b), exchange) == 0)


def _undo_broken_swap(target: Path) -> None:
    for folder in _scratch_folders(target):
        if (folder / "old").exists() and (folder / "new").exists() and not target.exists():
            (folder / "old").rename(target)


def recover(path: str) -> None:
    """Bring back a result that was being replaced when its writer was killed."""
    target = Path(path)
    if is_url(path) or target.exists():
        return
    if any((folder / "old").exists() for folder in _scratch_folders(target)):
        with locked(path):  # Waits for a live writer, and mends the swap of a dead one.
            pass


def flush_all(paths: Iterable[Pathlike]) -> None:
    """Flushes that wait together share one commit of the file system's journal."""
    pending = iter(paths)
    with ThreadPoolExecutor(32) as pool:
        while batch := list(islice(pending, 1024)):
            list(pool.map(flush, batch))


def flush(path: Pathlike) -> None:
    """Make a file, or the names in a folder, survive a power cut."""
    if os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Not every file system can.
            raise
    finally:
        os.close(descriptor)
