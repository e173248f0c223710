"""Zarr's codec pipeline, made to decompress into the memory that it is asked to fill.

Zarr decodes each chunk into fresh pages and copies it from there. For large chunks the page
faults cost as much as the decoding, and the spare copies count against the budget.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, ZstdCodec
from zarr.core import codec_pipeline
from zarr.registry import register_pipeline

# Since Zarr 3.3. It spends no coroutine on each chunk.
_Base: Any = getattr(codec_pipeline, "FusedCodecPipeline", codec_pipeline.BatchedCodecPipeline)
FUSED = _Base is not codec_pipeline.BatchedCodecPipeline
_CANARY = np.frombuffer(b"\x9d\xf1\x07\xc4\x5b\xe2\xf9\x7f", np.uint8)
_configuring = threading.Lock()


def sole_compressor(metadata: Any) -> Any:
    """The codec, if a chunk is native C-ordered values under Zstandard or Blosc, and no more."""
    if metadata.zarr_format == 2:
        plain = not metadata.filters and metadata.order == "C"
        known = type(metadata.compressor) in (numcodecs.Zstd, numcodecs.Blosc)
        native = metadata.dtype.to_native_dtype().isnative
        return metadata.compressor if plain and known and native else None
    first, *rest = metadata.codecs
    if type(first) is not BytesCodec or len(rest) != 1:
        return None
    native = getattr(first.endian, "value", first.endian) in (None, sys.byteorder)
    twin = {ZstdCodec: numcodecs.Zstd, BloscCodec: numcodecs.Blosc}.get(type(rest[0]))
    return twin() if twin and native else None


class InPlacePipeline(_Base):  # type: ignore[misc]
    """For one thread. Whatever is out of the ordinary is left to Zarr's own code."""

    async def read(self, batch_info: Any, out: Any, drop_axes: Any = ()) -> Any:
        values = out.as_numpy_array()
        rest = [item for item in batch_info if not await _decoded(item, values)]
        return await super().read(rest, out, drop_axes)

    def read_sync(self, batch_info: Any, out: Any, drop_axes: Any = (), **_: Any) -> Any:
        return super().read_sync(batch_info, out, drop_axes, max_workers=1)


async def _decoded(item: Any, out: NDArray[Any]) -> bool:
    source, spec, part, place, _ = item
    compressor = source.store.compressor
    if compressor is None or out.dtype.kind not in "biufc":
        return False
    stored = await source.get(spec.prototype)
    if stored is None:
        return False
    target = out[place]
    in_place = target.shape == spec.shape and target.flags.c_contiguous
    chunk = target if in_place else np.empty(spec.shape, out.dtype)
    # A chunk that is too short would leave the last panel's values behind it.
    end = chunk.reshape(-1).view(np.uint8)[-len(_CANARY) :]
    end[:] = _CANARY[: len(end)]
    compressor.decode(stored.as_numpy_array(), out=chunk)
    if (end == _CANARY[: len(end)]).all():
        return False
    if not in_place:
        target[...] = chunk[part]
    return True


register_pipeline(InPlacePipeline)


@contextmanager
def in_place() -> Iterator[None]:
    """An array takes its pipeline from the global settings, once, as it is made."""
    with _configuring, zarr.config.set({"codec_pipeline.path": f"{__name__}.InPlacePipeline"}):
        yield
