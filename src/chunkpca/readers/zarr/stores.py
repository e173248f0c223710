"""Finding, listing and calling Zarr stores."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any
from zipfile import BadZipFile

import zarr
from zarr.abc.store import Store
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore, ZipStore

from chunkpca.errors import StoreError, require
from chunkpca.readers.places import is_url, resolved

Listing = dict[str, tuple[int | None, object]]
"""The size and the version (a time or a tag) of each key, where the store tells them."""


def store_at(path: str, storage_options: Mapping[str, Any] | None, read_only: bool = True) -> Store:
    if is_url(path):
        if path.startswith("s3://"):
            require("s3fs", "s3")
        store = FsspecStore.from_url(path, dict(storage_options or {}), read_only=read_only)
        store.fs.invalidate_cache()
        return store
    path = path.removeprefix("file://")
    if os.path.isfile(path):
        return ZipStore(path, mode="r")
    return LocalStore(path, read_only=read_only)


def open_node(
    path: str, storage_options: Mapping[str, Any] | None
) -> zarr.Array[Any] | zarr.Group | None:
    """The array or group at `path`, read-only. None if something else is there."""
    store = store_at(path, storage_options)
    try:
        return zarr.open(store, mode="r")
    except BadZipFile:
        return None
    except FileNotFoundError:
        if isinstance(store, FsspecStore):
            present = sync(store.fs._exists(store.path))
        else:
            present = os.path.exists(resolved(path))
        if not present:
            raise FileNotFoundError(f"{path} does not exist.") from None
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(
            f"The Zarr metadata of {path} are damaged or unsupported ({error}). "
            "Copy or write the store again."
        ) from error


def unwrapped(store: Store) -> Store:
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def location(node: Any) -> str | None:
    """The path or URL of an array or group, if it has one."""
    store = unwrapped(node.store)
    if isinstance(store, LocalStore):
        return os.path.abspath(store.root / str(node.path))
    if isinstance(store, ZipStore) and store.path:
        return os.path.abspath(store.path)
    if isinstance(store, FsspecStore):
        fs = getattr(store.fs, "sync_fs", store.fs)
        return resolved(fs.unstrip_protocol(f"{store.path}/{node.path}"))
    return None


def name_of(node: Any) -> str:
    return location(node) or str(node.store_path)


def is_remote(store: Store) -> bool:
    return not isinstance(unwrapped(store), LocalStore | MemoryStore | ZipStore)


def is_plain(store: Store) -> bool:
    """Whether a store is known to work on any event loop. A user's subclass may not."""
    return type(store) in (LocalStore, MemoryStore)


def list_keys(store: Store, path: str) -> Listing:
    """Everything under `path`, relative to it, in one sweep. Empty if the store cannot list."""
    inner = unwrapped(store)
    if isinstance(inner, LocalStore):
        return {key: (s.st_size, s.st_mtime_ns) for key, s in walk(str(inner.root / path))}
    if isinstance(inner, FsspecStore):
        if "http" in inner.fs.protocol:  # A web server's index pages need not be complete.
            return {}
        root = f"{inner.path}/{path}".rstrip("/")
        inner.fs.invalidate_cache()
        return {
            key[len(root) + 1 :]: (info["size"], info.get("ETag") or info.get("mtime"))
            for key, info in sync(inner.fs._find(root, detail=True)).items()
        }
    prefix = f"{path}/" if path else ""
    archive = inner.path if isinstance(inner, ZipStore) else None
    version = os.stat(archive).st_mtime_ns if archive else None

    async def collect() -> Listing:
        return {key[len(prefix) :]: (None, version) async for key in store.list_prefix(prefix)}

    return sync(collect()) if store.supports_listing else {}


def walk(folder: str, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """The files under a folder. Linked folders are followed, as Zarr follows them."""
    try:
        entries = os.scandir(folder)
    except FileNotFoundError:
        return
    with entries:
        for entry in entries:
            if entry.is_dir():
                yield from walk(entry.path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                yield prefix + entry.name, entry.stat()


def complete(work: Coroutine[Any, Any, None], store: Store) -> None:
    """Run work on a store to its end, on the calling thread alone if the store allows.

    Zarr's own loop makes all copies on one thread, and each thread of its pool keeps freed
    chunks in a malloc arena: hundreds of megabytes that no budget would count.
    """
    if not is_plain(store) or _inside_a_loop():
        sync(work)
        return
    with asyncio.Runner(loop_factory=_InlineLoop) as runner:
        runner.run(work)


def _inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


class _InlineLoop(asyncio.SelectorEventLoop):
    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        future = self.create_future()
        future.set_result(func(*args))
        return future
