"""Arrays that are already in memory or in Dask."""

from typing import Any

import numpy as np

from chunkpca.data import is_dask, is_sparse
from chunkpca.errors import InputError


def plain(values: Any) -> Any:
    """A NumPy, Dask or compressed sparse array."""
    if hasattr(values, "to_scipy_sparse"):
        values = values.to_scipy_sparse()
    if is_sparse(values):
        return (
            values if values.format in ("csr", "csc") and values.ndim == 2 else _compressed(values)
        )
    if is_dask(values) or isinstance(values, np.ma.MaskedArray):
        return values
    try:
        array = np.asarray(values)
        # Objects that are all numbers, as a mixed table gives.
        return array.astype(np.float64) if array.dtype.kind == "O" and array.ndim else array
    except (ValueError, TypeError) as error:
        raise InputError(f"The data are not a rectangular array of numbers: {error}.") from error


def _compressed(values: Any) -> Any:
    return values.tocsr() if values.ndim == 2 else values.toarray()
