"""What a Zarr array's stored numbers mean under the CF conventions."""

from __future__ import annotations

from typing import Any

import zarr

from chunkpca.readers.packing import Packing


def dimensions_of(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    """The dimension names that xarray would find, if any."""
    names: Any = getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if len(names) == array.ndim and all(names) else None


def packing_of(array: zarr.Array[Any]) -> Packing:
    attrs: dict[str, Any] = dict(array.attrs)
    if array.metadata.zarr_format == 2 and "_FillValue" not in attrs:
        # xarray keeps _FillValue as version 2's fill value. But 0 is also Zarr's default,
        # so it marks gaps only where both signs of the CF conventions are present.
        signs = (Packing.of(array.dtype, attrs).packed, dimensions_of(array) is not None)
        if all(signs) if array.fill_value == 0 else any(signs):
            attrs["_FillValue"] = array.fill_value
    return Packing.of(array.dtype, attrs)
