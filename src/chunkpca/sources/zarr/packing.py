"""What a Zarr array's stored numbers mean under the CF conventions."""

from __future__ import annotations

import base64
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


def dimensions_of(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    """The dimension names that xarray would find, if any."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if len(names) == array.ndim and all(names) else None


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
    def of(cls, array: zarr.Array[Any]) -> Packing:
        attrs: dict[str, Any] = dict(array.attrs)
        stored = array.dtype.newbyteorder("=")
        scale, offset = (
            None if attrs.get(key) is None else float(np.ravel(attrs[key])[0])
            for key in ("scale_factor", "add_offset")
        )
        packed = scale is not None or offset is not None
        marks = [*_numbers(attrs.get("_FillValue")), *_numbers(attrs.get("missing_value"))]
        if array.metadata.zarr_format == 2 and "_FillValue" not in attrs:
            # xarray keeps _FillValue as version 2's fill value. But 0 is also Zarr's default,
            # so it marks gaps only where both signs of the CF conventions are present.
            signs = (packed, dimensions_of(array) is not None)
            if all(signs) if array.fill_value == 0 else any(signs):
                marks += _numbers(array.fill_value)
        gaps = tuple(mark for mark in marks if mark == mark) if stored.kind != "b" else ()
        signedness = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        signedness = signedness if stored.kind in "iu" else None
        dtype = np.dtype(f"{signedness}{stored.itemsize}") if signedness else stored
        if packed:
            dtype = np.result_type(stored, np.float64)
        elif gaps and stored.kind in "iu":
            dtype = np.dtype(np.float32 if stored.itemsize <= 2 else np.float64)
        elif attrs.get("dtype") == "bool":
            dtype = np.dtype(bool)
        with np.errstate(all="ignore"):
            gaps = tuple(np.asarray(gap).astype(stored)[()] for gap in gaps)
        return cls(stored, dtype, gaps, scale, offset, signedness)

    @property
    def packed(self) -> bool:
        return self.scale is not None or self.offset is not None

    def is_gap(self, value: Any) -> bool:
        return value is not None and bool(value != value or value in self.gaps)

    def decode(self, raw: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill `out`, which may be `raw` itself."""
        masks = [raw == gap for gap in self.gaps]
        if out is not raw:
            out[...] = raw.view(f"{self.signedness}{raw.itemsize}") if self.signedness else raw
        for mask in masks:
            np.copyto(out, np.nan, where=mask)
        if self.scale is not None:
            out *= self.scale
        if self.offset is not None:
            out += self.offset


def _numbers(value: Any) -> list[Any]:
    if isinstance(value, list):
        return [number for item in value for number in _numbers(item)]
    if not isinstance(value, str):
        return [] if value is None else [value]
    try:
        return [float(value)]
    except ValueError:
        pass
    try:  # In version 3, xarray writes a floating _FillValue as a double in base 64.
        return list(struct.unpack("<d", base64.b64decode(value)))
    except (ValueError, struct.error):
        return []
