"""A fingerprint of values that is the same in every process."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from chunkpca.core.block import runs
from chunkpca.data import is_sparse


def digest(value: object) -> str:
    """Of arrays, dataclasses, containers, plain values and named functions, to any depth."""
    total = hashlib.sha256()
    for part in _parts(value):
        total.update(part.encode() if isinstance(part, str) else part)
    return total.hexdigest()[:32]


def _parts(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ma.MaskedArray):
        yield from _parts((value.data, value.mask))
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield f"{value.dtype.str}{value.shape}"
        value = np.atleast_1d(value)
        for rows in runs(len(value), (1 << 22) // max(value[:1].nbytes, 1)):
            yield value[rows].tobytes()
    elif is_sparse(value):
        held = value if value.format in ("csr", "csc") else value.tocsr()
        yield from _parts((held.format, held.shape, held.data, held.indices, held.indptr))
    elif isinstance(value, bytes):
        yield from (f"b{len(value)}", value)
    elif isinstance(value, np.number | np.bool_):
        # A checkpoint gives these back as Python's own numbers.
        yield f"{value.item()!r},"
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _parts([type(value).__name__, *(getattr(value, f.name) for f in fields(value))])
    elif isinstance(value, partial):
        yield from _parts((value.func, value.args, value.keywords))
    elif isinstance(value, Mapping):
        yield from _parts(list(value.items()))
    elif isinstance(value, tuple | list | np.ndarray):
        yield f"[{len(value)}"
        for item in value:
            yield from _parts(item)
    elif isinstance(value, MethodType):
        yield from _parts((value.__func__, value.__self__))
    elif hasattr(value, "__qualname__"):
        yield value.__qualname__
    else:
        yield f"{value!r},"
