"""The CF conventions' fill values, scales and offsets, applied to what a reader gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from chunkpca.data import Box, Reader

_KEYS = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def unpacked(stored: Reader, attrs: Mapping[str, Any]) -> Reader:
    """A reader of the values that `stored` stands for, given its attributes."""
    packing = {key: attrs[key] for key in _KEYS if key in attrs}
    return _Unpacked(stored, packing) if packing else stored


class _Unpacked(Reader):
    def __init__(self, stored: Reader, packing: Mapping[str, Any]) -> None:
        self.stored, self.packing = stored, packing
        self.shape, self.chunks = stored.shape, stored.chunks
        self.dtype = self._decode(np.zeros(1, stored.dtype)).dtype
        self.overhead = stored.overhead + 1.25
        self.seconds_per_byte = stored.seconds_per_byte + 3e-10

    def read(self, box: Box, out: NDArray[Any] | None = None) -> NDArray[Any]:
        values = self.stored.read(box, out if self.dtype == self.stored.dtype else None)
        if values.dtype.kind != "f" or self.packing.keys() - _KEYS[:2]:
            return self._decode(values)
        # The usual case needs no copy.
        for fills in self.packing.values():
            for fill in np.ravel(fills).astype(values.dtype):
                if not np.isnan(fill):
                    np.putmask(values, values == fill, np.nan)
        return np.asarray(values)

    def _decode(self, values: NDArray[Any]) -> NDArray[Any]:
        import xarray as xr

        packed = xr.Variable("value", values.reshape(-1), self.packing)
        decoded = xr.conventions.decode_cf_variable("value", packed, decode_times=False)
        return decoded.values.reshape(values.shape)
