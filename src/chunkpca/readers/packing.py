"""What stored numbers mean under the CF conventions: fill values, scales and offsets."""

from __future__ import annotations

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.core.block import runs
from chunkpca.data import Box, Reader

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_TILE = 1 << 16
"""Values decoded at a time, so that they stay in the cache and their masks stay small."""


@dataclass(frozen=True)
class Packing:
    """Decodes as xarray does, without importing it."""

    stored: np.dtype[Any]
    dtype: np.dtype[Any]
    gaps: tuple[Any, ...] = ()
    """Stored values that mean "missing", besides NaN."""
    scale: float | None = None
    offset: float | None = None
    signedness: str | None = None
    """The integer kind that the stored bits really have."""

    @classmethod
    def of(cls, stored: np.dtype[Any], attrs: Mapping[str, Any]) -> Packing:
        stored = stored.newbyteorder("=")
        integer = stored.kind in "iu"
        factors = attrs.get("scale_factor"), attrs.get("add_offset")
        scale, offset = (None if f is None else float(np.ravel(f)[0]) for f in factors)
        marks = _numbers([attrs.get("_FillValue"), attrs.get("missing_value")])
        marks = [mark for mark in marks if mark == mark and stored.kind != "b"]
        signedness = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        signedness = signedness if integer else None
        dtype = meant = np.dtype(f"{signedness}{stored.itemsize}") if signedness else stored
        if scale is not None or offset is not None:
            dtype = _unpacked_dtype(stored, *factors)
        elif marks and integer:
            dtype = np.dtype(np.float32 if stored.itemsize <= 2 else np.float64)
        elif attrs.get("dtype") == "bool":
            dtype = np.dtype(bool)
        with np.errstate(all="ignore"):
            cast = [np.asarray(mark).astype(stored) for mark in marks]
        # A mark that an integer type cannot hold, such as 1e20, would be cast to a real value.
        gaps = tuple(
            gap[()]
            for gap, mark in zip(cast, marks, strict=True)
            if not integer or mark in (gap.item(), gap.view(meant).item())
        )
        return cls(stored, dtype, gaps, scale, offset, signedness)

    @property
    def packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    def is_gap(self, value: Any) -> bool:
        return value is not None and bool(value != value or value in self.gaps)

    def decode(self, raw: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill `out`, which is C-ordered and may be `raw` itself."""
        if out is raw and not (self.gaps or self.packed):
            return
        source, target = raw.reshape(-1), out.reshape(-1)
        meant = source.view(f"{self.signedness}{raw.itemsize}") if self.signedness else source
        for run in runs(raw.size, _TILE) if raw.size else ():
            tile, masks = target[run], [source[run] == gap for gap in self.gaps]
            if out is not raw:
                tile[...] = meant[run]
            for mask in masks:
                if mask.any():
                    np.copyto(tile, np.nan, where=mask)
            if self.scale is not None:
                tile *= self.scale
            if self.offset is not None:
                tile += self.offset


def _unpacked_dtype(stored: np.dtype[Any], scale: Any, offset: Any) -> np.dtype[Any]:
    """That of the attributes, as CF has it. Those from JSON are always double."""
    single = isinstance(scale, np.float32) and stored.kind != "c"
    if offset is not None:
        single &= isinstance(offset, np.float32) and stored not in (np.int32, np.uint32)
    return np.dtype(np.float32) if single else np.result_type(stored, np.float64)


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list):
        return [number for item in value for number in _numbers(item)]
    if not isinstance(value, str | bytes):
        return [] if value is None else [value]
    try:
        return [float(value)]
    except ValueError:
        pass
    try:  # In Zarr 3, xarray writes a floating _FillValue as a double in base 64.
        return list(struct.unpack("<d", base64.b64decode(value)))
    except (ValueError, struct.error):
        return []


def unpacked(stored: Reader, attrs: Mapping[str, Any]) -> Reader:
    """A reader of the values that `stored` stands for, given its attributes."""
    own = {key: attrs[key] for key in PACKING_ATTRIBUTES if key in attrs}
    return _Unpacked(stored, Packing.of(stored.dtype, own)) if own else stored


class _Unpacked(Reader):
    def __init__(self, stored: Reader, packing: Packing) -> None:
        self.stored, self.packing = stored, packing
        self.shape, self.chunks, self.dtype = stored.shape, stored.chunks, packing.dtype
        self.overhead = stored.overhead + 1.25
        # Values of another type are all in hand before any is decoded.
        self.at_once = stored.at_once if self.dtype == stored.dtype else None
        self.seconds_per_byte = stored.seconds_per_byte + 3e-10

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        if self.dtype == self.stored.dtype:
            raw = values = self.stored.read(box, out)
        else:
            raw = self.stored.read(box)
            values = np.empty(raw.shape, self.dtype) if out is None else out
        self.packing.decode(raw, values)
        return np.asarray(values)
