"""The one safe writer: a result appears whole or not at all."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.storage import StorePath

from chunkpca.data import Box, is_dask
from chunkpca.digest import digest
from chunkpca.engine.blocks import for_each_block
from chunkpca.engine.boxes import boxes_of, extent, regular
from chunkpca.engine.interrupts import deferring_sigterm
from chunkpca.errors import StoreError
from chunkpca.readers.places import Pathlike, is_url, resolved
from chunkpca.readers.zarr.stores import complete, list_keys
from chunkpca.writers import atomic, guards
from chunkpca.writers.atomic import locked
from chunkpca.writers.targets import Bucket, Folder, Staging

if TYPE_CHECKING:
    import xarray as xr

__all__ = ["check_file", "check_output", "locked", "staged_file", "write_groups"]


def check_output(
    path: Pathlike,
    *,
    overwrite: bool,
    inputs: Iterable[Pathlike] = (),
    storage_options: Mapping[str, Any] | None = None,
) -> None:
    """Refuse, before any work, an output that `write_groups` would refuse."""
    guards.check_apart(resolved(path), inputs)
    _target(path, overwrite, storage_options).check()


def _target(path: Pathlike, overwrite: bool, options: Mapping[str, Any] | None) -> Folder | Bucket:
    place = resolved(path)
    return Bucket(place, options) if is_url(place) else Folder(place, overwrite)


def write_groups(
    groups: Mapping[str, xr.Dataset],
    path: Pathlike,
    *,
    overwrite: bool = False,
    inputs: Iterable[Pathlike] = (),
    storage_options: Mapping[str, Any] | None = None,
    resume: str | None = None,
) -> None:
    """Write datasets as one result: the key ``""`` is the root and the others are subgroups.

    `resume` is a token of the data and options. After a failure, a call with the same token
    skips the blocks already written.
    """
    from chunkpca.writers.encoding import lay_out

    variables = [v for dataset in groups.values() for v in dataset.variables.values()]
    read = set(guards.paths_read_by(v.data for v in variables if v.chunks and is_dask(v.data)))
    check_output(
        path, overwrite=overwrite, inputs=[*inputs, *read], storage_options=storage_options
    )
    layout = lay_out(groups)
    lazy = {name: item for name, item in layout.arrays.items() if is_dask(item[1])}
    key = None
    if resume is not None:
        grids = [(n, v.shape, v.chunks, v.dtype.str) for n, (_, v) in lazy.items()]
        # A Dask array keeps its name when the store behind it is rewritten.
        stores = guards.listing(filter(os.path.isdir, read))
        key = digest((resume, layout.contents, grids, stores))
    with _target(path, overwrite, storage_options).stage(layout.contents, key) as staging:
        with deferring_sigterm() if key else nullcontext():
            _stream(lazy, staging, saving=key is not None)
        for name, (metadata, values) in layout.arrays.items():
            if name not in lazy and values.size:
                write = _ChunkWriter(metadata, StorePath(staging.store, name), staging.check_open)
                for box in boxes_of(regular(values.shape, metadata.chunks)):
                    write(values[(*box, ...)], box)
        _check_whole(layout.arrays, staging, path)
        staging.commit(layout.documents)


def _check_whole(arrays: Mapping[str, tuple[Any, Any]], staging: Staging, path: Pathlike) -> None:
    """A purge of scratch space may have taken chunks that an earlier run wrote."""
    stored = list_keys(staging.store, "")
    for name, (metadata, values) in arrays.items():
        counts = (math.ceil(n / c) for n, c in zip(values.shape, metadata.chunks, strict=True))
        for index in itertools.product(*map(range, counts)):
            if (key := f"{name}/{metadata.encode_chunk_key(index)}") not in stored:
                staging.save({})
                raise StoreError(f"Chunk {key} vanished while {path} was written. Run this again.")


@dataclass(frozen=True)
class _ChunkWriter:
    """Writes one whole chunk. It carries the metadata, which the store does not have yet."""

    metadata: Any
    path: StorePath
    check_open: Callable[[], None]

    def __call__(self, block: Any, box: Box) -> None:
        self.check_open()
        array = zarr.AsyncArray(self.metadata, self.path, {"write_empty_chunks": True})
        block = np.asarray(block)
        if block.shape != (shape := extent(box)):
            raise StoreError(
                f"A block of {self.path.path} has shape {block.shape}, but its Dask array "
                f"declares {shape}. Correct the array's chunks."
            )
        complete(array.setitem(box, block), self.path.store)


def _stream(lazy: Mapping[str, tuple[Any, Any]], staging: Staging, saving: bool) -> None:
    progress = dict(staging.progress)

    def save(family: str, done: int) -> None:
        progress[family] = done
        staging.save(progress)

    for names in _families({name: values for name, (_, values) in lazy.items()}):
        jobs, ragged = [], False
        for name in names:
            metadata, values = lazy[name]
            # Two tasks that write into one stored chunk would lose each other's rows.
            grid = regular(values.shape, metadata.chunks)
            ragged |= grid != values.chunks
            write = _ChunkWriter(metadata, StorePath(staging.store, name), staging.check_open)
            jobs.append((values.rechunk(grid, method="tasks"), write))
        family = ", ".join(names)
        on_pause = partial(save, family) if saving else None
        for_each_block(jobs, f"Writing {family}", progress.get(family, 0), on_pause, ragged)


def _families(arrays: Mapping[str, Any]) -> list[list[str]]:
    """The names of Dask arrays, in sets that share no tasks with each other."""
    families: list[tuple[list[str], set[str]]] = []
    for name, array in arrays.items():
        names, layers = [name], set(array.__dask_graph__().layers)
        for other in [family for family in families if family[1] & layers]:
            families.remove(other)
            names, layers = other[0] + names, other[1] | layers
        families.append((names, layers))
    return [names for names, _ in families]


def check_file(
    path: Pathlike,
    *,
    overwrite: bool,
    inputs: Iterable[Pathlike] = (),
    is_ours: Callable[[Path], bool] = lambda _: False,
) -> None:
    """Refuse, before any work, an output that `staged_file` would refuse."""
    place = resolved(path)
    if is_url(place):
        raise StoreError(f"Only Zarr can be written to a URL such as {place}. Give a local path.")
    guards.check_apart(place, inputs)
    guards.check_writable(place)
    if os.path.exists(place):
        if not (os.path.isfile(place) and is_ours(Path(place))):
            raise guards.not_ours(place)
        if not overwrite:
            raise guards.exists(place)


@contextmanager
def staged_file(
    path: Pathlike,
    *,
    overwrite: bool,
    inputs: Iterable[Pathlike] = (),
    is_ours: Callable[[Path], bool] = lambda _: False,
) -> Iterator[Path]:
    """Give a temporary path, with the same name, that becomes `path` if nothing is raised.

    `overwrite` replaces only a file of which `is_ours` says that chunkpca wrote it.
    """
    check_file(path, overwrite=overwrite, inputs=inputs, is_ours=is_ours)
    target = Path(resolved(path))
    with atomic.scratch(target) as scratch:
        draft = scratch / "file" / Path(path).name
        draft.parent.mkdir()
        yield draft
        atomic.flush(draft)
        with locked(target):
            check_file(target, overwrite=overwrite, is_ours=is_ours)
            draft.replace(target)
        atomic.flush(target.parent)
