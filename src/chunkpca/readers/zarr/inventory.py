"""Which chunks of a Zarr array are stored. Zarr reads an absent one as its fill value."""

from __future__ import annotations

import asyncio
import hashlib
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore

from chunkpca.data import Chunks
from chunkpca.engine.boxes import regular
from chunkpca.errors import StoreError
from chunkpca.readers.zarr.stores import complete, is_plain, list_keys, name_of

MOST_REMOTE_SHARDS = 1000
"""Beyond this, a request for each shard's index would delay every start."""


def chunks_of(array: zarr.Array[Any], files: bool = False) -> Chunks:
    """The pieces that are decoded alone, or with `files` those that have a key of their own."""
    sizes = getattr(array, "write_chunk_sizes" if files else "read_chunk_sizes", None)
    if sizes is not None and array.size:
        return tuple(map(tuple, sizes))
    return regular(array.shape, (files and array.shards) or array.chunks)


def damaged_chunk(array: zarr.Array[Any], key: str, fault: str) -> StoreError:
    return StoreError(
        f"Chunk {key} of {name_of(array)} is {fault}, so the store is damaged or incomplete. "
        "Copy or write it again."
    )


@dataclass(frozen=True)
class Inventory:
    present: NDArray[np.bool_] | None
    """For each of `chunks_of`. None if the store cannot be listed."""
    stamp: str

    @classmethod
    def of(cls, array: zarr.Array[Any]) -> Inventory:
        listing = list_keys(array.store, array.path)
        digest = hashlib.sha256(repr((name_of(array), array.shape)).encode())
        for item in sorted(listing.items()):
            digest.update(repr(item).encode())
        if not listing or not array.size:
            return cls(None, digest.hexdigest())
        present = np.zeros([len(sizes) for sizes in chunks_of(array, files=True)], bool)
        for index in itertools.product(*map(range, present.shape)):
            if (key := array.metadata.encode_chunk_key(index)) in listing:
                if listing[key][0] == 0:
                    raise damaged_chunk(array, key, "empty")
                present[index] = True
        if _is_sharded(array):
            present = _inside_shards(array, present)
        return cls(present, digest.hexdigest())


def unwritten_samples(present: NDArray[np.bool_], chunks: Chunks, axes: tuple[int, ...]) -> str:
    """Name the samples of which no chunk is stored. Empty if there are none."""
    axes = tuple(sorted(axes))
    written = present.any(axis=tuple(a for a in range(present.ndim) if a not in axes))
    edges = [np.cumsum((0, *chunks[axis])) for axis in axes]
    if len(axes) == 1:
        steps = np.flatnonzero(np.diff(written, prepend=True, append=True))
        names = [f"{start} to {stop - 1}" for start, stop in edges[0][steps].reshape(-1, 2)]
    else:
        names = [
            " × ".join(f"{e[i]} to {e[i + 1] - 1}" for e, i in zip(edges, index, strict=True))
            for index in np.argwhere(~written)[:6]
        ]
    return ", ".join(names[:5]) + (" and more" if len(names) > 5 else "")


def _is_sharded(array: zarr.Array[Any]) -> bool:
    return chunks_of(array) != chunks_of(array, files=True)


def _inside_shards(array: zarr.Array[Any], shards: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Spread each shard's presence over its chunks, and consult its index where that is cheap."""
    owners = [
        np.searchsorted(np.cumsum(outer), np.cumsum(inner))
        for outer, inner in zip(chunks_of(array, files=True), chunks_of(array), strict=True)
    ]
    present = shards[np.ix_(*owners)]
    store, metadata = array.store, array.metadata
    described: Any = metadata.to_dict()
    codec = described["codecs"][0].get("configuration", {})
    cheap = is_plain(store) or (type(store) is FsspecStore and shards.size <= MOST_REMOTE_SHARDS)
    if not (
        cheap
        and described["chunk_grid"]["name"] == "regular"
        and len(described["codecs"]) == 1
        and [c["name"] for c in codec["index_codecs"]] == ["bytes", "crc32c"]
    ):
        return present
    counts = [s // c for s, c in zip(array.shards or (), array.chunks, strict=True)]
    # An index has an offset and a length for each chunk, all ones if it is absent.
    size = 16 * math.prod(counts) + 4
    at_start = codec["index_location"] == "start"
    where = RangeByteRequest(0, size) if at_start else SuffixByteRequest(size)

    async def consult(index: tuple[int, ...]) -> None:
        path = array.store_path / metadata.encode_chunk_key(index)
        found = await path.get(default_buffer_prototype(), where)
        if found is not None and len(found) == size:
            stored = (found.as_numpy_array()[:-4].reshape(*counts, 16) != 255).any(axis=-1)
            box = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, counts, strict=True))
            present[box] = stored[tuple(map(slice, present[box].shape))]

    async def consult_all() -> None:
        indices = np.argwhere(shards).tolist()
        for start in range(0, len(indices), 32):
            await asyncio.gather(*(consult(tuple(i)) for i in indices[start : start + 32]))

    complete(consult_all(), store)
    return present
