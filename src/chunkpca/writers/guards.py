"""What may be written, and what may be replaced."""

from __future__ import annotations

import gc
import json
import os
import re
import types
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import zarr

from chunkpca.data import Reader
from chunkpca.digest import digest
from chunkpca.errors import StoreError
from chunkpca.readers.places import Pathlike, is_url, resolved
from chunkpca.readers.zarr.result_attributes import CONTENTS, FORMAT
from chunkpca.readers.zarr.stores import location

ROOT = "zarr.json"
_KEY = re.compile(r"(?:(?P<node>.*)/)?zarr\.json|(?P<array>.*)/c(?:/\d+)*")


def check_apart(path: str, inputs: Iterable[Pathlike]) -> None:
    for source in map(resolved, inputs):
        inside, contains = _within(path, source), _within(source, path)
        if inside or contains:
            relation = "is" if inside and contains else "lies inside" if inside else "contains"
            raise StoreError(
                f"The output {path} {relation} the input {source}, and chunkpca never changes "
                "an input. Choose another output."
            )


def _within(inner: str, outer: str) -> bool:
    if f"{inner}/".startswith(outer.rstrip("/") + "/"):
        return True
    if is_url(inner) or is_url(outer) or not os.path.exists(outer):
        return False
    # Mounts, hard links and disks that ignore case give one place several names.
    while not (os.path.exists(inner) and os.path.samefile(inner, outer)):
        if inner == (inner := os.path.dirname(inner)):
            return False
    return True


def check_writable(path: str) -> None:
    folder = os.path.dirname(path)
    while not os.path.exists(folder):
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        raise StoreError(f"{folder} is not a folder that you can write in. Choose another output.")


def exists(path: str) -> FileExistsError:
    return FileExistsError(
        f"{path} exists. Choose another output, or replace it with --overwrite (overwrite=True)."
    )


def not_ours(path: str, why: str = "is not a chunkpca result") -> FileExistsError:
    return FileExistsError(
        f"{path} exists and {why}, so even --overwrite will not replace it. "
        "Choose another output, or remove it yourself."
    )


def contents_of(root_document: bytes) -> list[str] | None:
    """The paths that chunkpca wrote under a root. None if the root is not a result's."""
    try:
        attributes = json.loads(root_document)["attributes"]
        return list(attributes[CONTENTS]) if FORMAT in attributes else None
    except (ValueError, KeyError, TypeError):
        return None


def check_nothing_added(path: str, keys: Iterable[str], contents: Iterable[str]) -> None:
    ours = {None, *contents}
    for key in keys:
        match = _KEY.fullmatch(key)
        if not (match and (match["node"] or match["array"]) in ours):
            raise not_ours(path, f"holds {key}, which chunkpca did not write")


def listing(paths: Iterable[str]) -> str:
    """A digest of the sizes and times of all the local files at or under `paths`."""
    found = set()
    for path in set(paths):
        inside = (os.path.join(at, name) for at, _, names in os.walk(path) for name in names)
        for file in inside if os.path.isdir(path) else [path]:
            with suppress(OSError):
                status = os.stat(file)
                found.add(f"{file} {status.st_size} {status.st_mtime_ns}")
    return digest(sorted(found))


def paths_read_by(lazy: Iterable[Any]) -> Iterator[str]:
    """The stores and files behind Dask arrays, as far as the objects in their graphs show."""
    stack = [array.__dask_graph__() for array in lazy]
    seen = set()
    while stack:
        item = stack.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, zarr.Array | zarr.AsyncArray | zarr.Group):
            yield from filter(None, [location(item)])
            continue
        if isinstance(item, Reader):
            named = (*getattr(item, "paths", ()), getattr(item, "path", None))
            yield from (os.fspath(p) for p in named if isinstance(p, str | os.PathLike))
        if isinstance(item, types.FunctionType):
            stack.extend(filter(None, (item.__closure__, item.__defaults__)))
        elif not _leads_everywhere(item):
            stack.extend(x for x in gc.get_referents(item) if not isinstance(x, str | int | slice))


def _leads_everywhere(item: object) -> bool:
    """Whether an object refers to the state of the process, not to what a task reads."""
    package = str(type(item).__module__).partition(".")[0]
    return isinstance(item, type | types.ModuleType | types.FrameType) or package in (
        "asyncio",
        "distributed",
        "fsspec",
        "logging",
        "threading",
    )
