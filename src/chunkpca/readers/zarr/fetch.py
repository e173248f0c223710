"""Reading a Zarr array's stored values, so that damage is an error that names the chunk."""

from __future__ import annotations

import itertools
import traceback
from contextlib import nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.abc.store import Store
from zarr.buffer.cpu import Buffer, NDBuffer
from zarr.storage import LocalStore, StorePath, WrapperStore

from chunkpca.data import Box
from chunkpca.engine.boxes import extent, overlaps
from chunkpca.errors import StoreError
from chunkpca.readers.zarr.inventory import chunks_of, damaged_chunk
from chunkpca.readers.zarr.pipeline import FUSED, in_place, sole_compressor
from chunkpca.readers.zarr.stores import complete, is_plain


def chunks_at_once(array: zarr.Array[Any]) -> int | None:
    """How many chunks a read decodes at a time. A shard's are all gathered first."""
    if chunks_of(array) != chunks_of(array, files=True):
        return None
    alone = is_plain(array.store) and (FUSED or sole_compressor(array.metadata))
    return 1 if alone else int(zarr.config.get("async.concurrency"))


class Fetcher:
    """Reads boxes of stored values. With `whole`, an absent chunk is damage.

    `fill` replaces the array's fill value.
    """

    def __init__(self, array: zarr.Array[Any], whole: bool, fill: Any = None) -> None:
        self.array, self.whole, self.fill = array, whole, fill

    def __reduce__(self) -> tuple[Any, ...]:
        return Fetcher, (self.array, self.whole, self.fill)

    def fetch(self, box: Box, out: NDArray[Any]) -> None:
        try:
            complete(self._fetch(box, out), self.array.store)
        except (StoreError, MemoryError):
            raise
        except Exception:
            self._blame(box, out)
            raise

    async def _fetch(self, box: Box, out: Any) -> None:
        if not box:
            out[...] = await self._guarded.getitem(())
        elif out.size:
            await self._guarded.get_orthogonal_selection(box, out=NDBuffer(out))

    def _blame(self, box: Box, out: NDArray[Any]) -> None:
        """Codecs do not say which chunk they failed on, so try each alone."""
        axes = [
            [
                (i, slice(side.start + cut.start, side.start + cut.stop))
                for i, _, cut in overlaps(sizes, side)
            ]
            for sizes, side in zip(chunks_of(self.array, files=True), box, strict=True)
        ]
        for piece in itertools.product(*axes):
            part = tuple(cut for _, cut in piece)
            scratch = np.empty(extent(part), out.dtype)
            try:
                complete(self._fetch(part, scratch), self.array.store)
            except (StoreError, MemoryError):
                raise
            except Exception as error:
                if _is_the_stores(error):
                    raise
                key = self.array.metadata.encode_chunk_key(tuple(i for i, _ in piece))
                raise damaged_chunk(self.array, key, f"truncated or corrupt ({error})") from error

    @cached_property
    def _guarded(self) -> Any:
        array = self.array
        metadata: Any = array.metadata
        if self.fill is not None:
            metadata = metadata.to_dict() | {"fill_value": self.fill}
        path = StorePath(_Guard(array.store, array, self.whole), array.path)
        # A subclass of a store may do more in its `get`, which the fused pipeline would go round.
        with in_place() if is_plain(array.store) else nullcontext():
            return zarr.AsyncArray(metadata, path)


def _is_the_stores(error: BaseException) -> bool:
    """Whether an error came from getting the bytes, as a timeout does, not from decoding them."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code in _GETTERS for frame, _ in frames)


class _Guard(WrapperStore[Store]):
    """Refuses the chunks that Zarr would read as fill values or as garbage."""

    def __init__(self, store: Store, array: zarr.Array[Any], whole: bool) -> None:
        super().__init__(store)
        self._array, self._whole = array, whole
        metadata: Any = array.metadata
        last = metadata.compressor if metadata.zarr_format == 2 else metadata.codecs[-1]
        self.compressor = sole_compressor(metadata)
        self._blosc = "blosc" in type(last).__name__.lower()

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        if type(self._store) is LocalStore and byte_range is None:
            return self._checked(key, _read_file(self._store.root / key))
        return self._checked(key, await self._store.get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        store: Any = self._store
        if type(store) is LocalStore and options.get("byte_range") is None:
            return self._checked(key, _read_file(store.root / key))
        return self._checked(key, store.get_sync(key, **options))

    def _checked(self, key: str, found: Any) -> Any:
        if found is None:
            fault = "missing" if self._whole else None
        elif len(found) == 0:
            fault = "empty"
        elif self._blosc:
            # Old Blosc trusts the length in its header and reads beyond a shorter chunk.
            promised = int.from_bytes(found.as_numpy_array()[12:16].tobytes(), "little")
            fault = "truncated" if len(found) < max(promised, 16) else None
        else:
            fault = None
        if fault:
            raise damaged_chunk(self._array, key.removeprefix(self._array.path).lstrip("/"), fault)
        return found


def _read_file(path: Path) -> Buffer | None:
    """Into NumPy's memory, whose large pages cost far fewer faults than a `bytes` object's."""
    try:
        with path.open("rb", buffering=0) as file:
            return Buffer(np.fromfile(file, np.uint8))
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None


_GETTERS = (_Guard.get.__code__, _Guard.get_sync.__code__)
