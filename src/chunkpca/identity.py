"""What tells one batch from another, without reading it."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any
from uuid import uuid4

import numpy as np

from chunkpca.batch import Batch
from chunkpca.data import Data, is_sparse
from chunkpca.digest import digest
from chunkpca.labels.repeats import Seen, keys_of

_WINDOWS, _WINDOW_BYTES = 32, 2048


def seen_in(batch: Batch, fresh: bool) -> Seen:
    """A `fresh` batch starts a model, which gets a name so that it cannot be merged twice."""
    data, weights = batch.data, batch.matrix.weights
    keys = keys_of(batch.arranged.samples, weights, table=data.sample_dims is not None)
    origins = {uuid4().hex} if fresh else set()
    if data.paths and data.stamp:
        # Labels have the last word: ensemble members may start from the very same values.
        copies = [] if keys else [mark for mark, telling in _fingerprints(data) if telling]
        used = None if weights is None or weights.all() else weights > 0
        origins |= {digest((mark, used))[:16] for mark in (data.stamp, *copies)}
    return Seen(keys, frozenset(origins))


def seen_in_part(whole: Batch, number: int, count: int) -> Seen:
    """Part 0 answers for all the samples, since no result is given until every part is in.

    The stamp has no path or time in it, so nodes that each have their own copy agree on it.
    """
    data, fields = whole.data, whole.matrix.fields
    if data.paths and data.stamp:
        contents: Any = _fingerprints(data) or data.stamp
    else:
        contents = keys_of(whole.arranged.samples), [_glimpse(f.values) for f in fields]
    # Chunks decide where parts are cut, except in a table.
    shapes = [(f.shape, f.dtype, f.sample_axes, data.sample_dims or f.chunks) for f in fields]
    seen = Seen() if number else seen_in(whole, fresh=False)
    return replace(seen, parts=frozenset([(digest((contents, shapes)), number, count)]))


def _glimpse(values: Any) -> Any:
    """Some values of an array in memory."""
    if is_sparse(values):
        values = values.data
    if not isinstance(values, np.ndarray):
        return None
    return np.asarray(values).flat[:: max(values.size // 1021, 1)]


def _fingerprints(data: Data) -> list[tuple[str, bool]]:
    """For each local file or store, a digest that a copy shares, and whether it is telling.

    It covers windows spread over the bytes. Where those repeat, the file is mostly blank, and
    another may differ from it only between them.
    """
    found = []
    for path in filter(os.path.exists, data.files or data.paths):
        files = _files_in(path, data.variables)
        chosen = files[:: -(-len(files) // _WINDOWS) or 1]
        share = _WINDOWS // max(len(chosen), 1)
        windows = [window for file in chosen for window in _windows(file, share)]
        mark = digest((data.variables, len(files), list(map(os.path.getsize, chosen)), windows))
        found.append((mark, 2 * len(set(windows)) > len(windows)))
    return found


def _files_in(path: str, variables: tuple[str, ...]) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    folders = [os.path.join(path, name.strip("/")) for name in variables] or [path]
    return sorted(
        os.path.join(parent, name)
        for folder in folders
        for parent, _, names in os.walk(folder)
        for name in names
        if name != "zarr.json" and not name.startswith(".")
    )


def _windows(path: str, count: int) -> list[str]:
    """Digests of the middle of each of `count` shares of a file, or of all of a small one."""
    size = os.path.getsize(path)
    whole = size <= _WINDOWS * _WINDOW_BYTES
    starts = [0] if whole else [size * (2 * i + 1) // (2 * count) for i in range(count)]
    windows = []
    with open(path, "rb") as file:
        for start in starts:
            file.seek(start)
            windows.append(digest(file.read(size if whole else _WINDOW_BYTES)))
    return windows
