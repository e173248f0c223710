"""A Zarr array as a `Reader`."""

from __future__ import annotations

from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from chunkpca.data import Box, Reader
from chunkpca.engine.boxes import extent
from chunkpca.errors import InputError, StoreError
from chunkpca.readers.zarr.fetch import Fetcher, chunks_at_once
from chunkpca.readers.zarr.inventory import Inventory, chunks_of, damaged_chunk, unwritten_samples
from chunkpca.readers.zarr.packing import packing_of
from chunkpca.readers.zarr.pipeline import sole_compressor
from chunkpca.readers.zarr.result_attributes import lies_in_result
from chunkpca.readers.zarr.stores import is_remote, location, name_of


def check_numeric(array: zarr.Array[Any]) -> None:
    if array.dtype.kind not in "biufc":
        held = {"V": "records", "M": "dates", "m": "durations"}.get(array.dtype.kind, "text")
        raise InputError(
            f"{name_of(array)} holds {held} ({array.dtype}), not numbers. "
            "Choose a numeric array with --variable."
        )
    if array.ndim == 0:
        raise InputError(f"{name_of(array)} is a single number. Choose an array with --variable.")


class ZarrReader(Reader):
    """Decoded values of a Zarr array. Making one lists the chunks and judges the absent ones."""

    def __init__(
        self,
        array: zarr.Array[Any],
        absent_chunks: str = "error",
        sample_axes: tuple[int, ...] = (0,),
    ) -> None:
        check_numeric(array)
        packing = self._packing = packing_of(array)
        self.shape, self.dtype, self.chunks = array.shape, packing.dtype, chunks_of(array)
        # The stored bytes and the decoded chunk, twice over for codecs that decode in steps.
        # A shard's share is assembled once more.
        stored = (
            2 if sole_compressor(array.metadata) or array.shards or not array.compressors else 4
        )
        stored += (self.chunks != chunks_of(array, files=True)) + (packing.stored != self.dtype)
        self.overhead = (stored * packing.stored.itemsize + len(packing.gaps)) / self.dtype.itemsize
        self.at_once = None if packing.stored != self.dtype else chunks_at_once(array)
        self.seconds_per_byte = 1e-8 if is_remote(array.store) else 1e-9
        self.paths = tuple(filter(None, [location(array)]))

        inventory = Inventory.of(array)
        self.stamp = inventory.stamp
        self.notes: tuple[str, ...] = ()
        strict = absent_chunks != "fill"
        gap, fill = packing.is_gap(array.fill_value), None
        if strict and packing.packed and packing.gaps and array.metadata.zarr_format == 3:
            # xarray leaves version 3's fill value at 0, which would unpack to `add_offset`.
            gap, fill = True, packing.gaps[0].item()
        if inventory.present is None:
            whole = (strict and not gap) or lies_in_result(array)
        elif not (whole := bool(inventory.present.all())):
            if lies_in_result(array):
                first = tuple(np.argwhere(~inventory.present)[0].tolist())
                raise damaged_chunk(array, array.metadata.encode_chunk_key(first), "missing")
            value = "missing data" if gap else f"the fill value {array.fill_value or 0}"
            count = f"{np.count_nonzero(~inventory.present):,} of {inventory.present.size:,} chunks"
            self.notes = (f"{count} of {name_of(array)} are absent and were read as {value}.",)
            samples = unwritten_samples(inventory.present, self.chunks, sample_axes)
            if samples and strict and not gap:
                raise StoreError(
                    f"Samples {samples} of {name_of(array)} were never written: {count} are "
                    "absent. If this is an unfinished copy, finish it. If those samples really "
                    f'hold {value}, pass --absent-chunks fill (absent_chunks="fill").'
                )
        self._fetcher = Fetcher(array, whole, fill)

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if out is None:
            out = np.empty(extent(box), self.dtype)
        stored = self._packing.stored
        raw = out if stored == out.dtype else np.empty(out.shape, stored)
        self._fetcher.fetch(box, raw)
        self._packing.decode(raw, out)
        return out
