"""Which samples a model has seen, so that none is counted twice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError
from chunkpca.labels.dims import holds_dates
from chunkpca.labels.samples import Samples

MOST_KEYS = 1 << 22
"""A larger grid of samples, such as an image's pixels, gets one key for each line of it."""


@dataclass(frozen=True)
class Seen:
    keys: tuple[Array, ...] = ()
    """Hashes of the samples' coordinates, in sorted runs of falling length."""
    origins: frozenset[str] = frozenset()
    """A stamp for each stored input, and a random name for each fit of data in memory."""
    parts: frozenset[tuple[str, int, int]] = frozenset()
    """The input, the number and the count of each part of a job array."""

    def joined(self, other: Seen) -> Seen:
        if twice := sorted(self.parts & other.parts):
            _, i, count = twice[0]
            raise MismatchError(f"Part {i}/{count} is given twice. Give each part once.")
        counts = {stamp: count for stamp, _, count in self.parts}
        if any(counts.get(stamp, count) != count for stamp, _, count in other.parts):
            raise MismatchError("These parts split the same data in different ways. Use one N.")
        repeats = sum(_among(mine, theirs) for mine in self.keys for theirs in other.keys)
        if repeats:
            raise MismatchError(
                f"{repeats:,} of these samples have the same coordinates as samples that the model "
                "has already seen. Leave them out, or add a coordinate that tells them apart."
            )
        theirs = other.origins | {stamp for stamp, _, _ in other.parts}
        if self.origins & theirs or other.origins & counts.keys():
            raise MismatchError("The model has already seen these same samples. Give them once.")
        keys = sorted((*self.keys, *other.keys), key=len, reverse=True)
        while len(keys) > 1 and 2 * len(keys[-1]) > len(keys[-2]):
            keys.append(np.sort(np.concatenate([keys.pop(), keys.pop()]), kind="stable"))
        return Seen(tuple(keys), self.origins | other.origins, self.parts | other.parts)

    def missing_parts(self) -> list[str]:
        jobs = sorted({(stamp, count) for stamp, _, count in self.parts})
        return [
            f"{i}/{n}" for stamp, n in jobs for i in range(n) if (stamp, i, n) not in self.parts
        ]


def _among(one: Array, other: Array) -> int:
    few, many = sorted((one, other), key=len)
    return int((many[np.minimum(many.searchsorted(few), len(many) - 1)] == few).sum())


def keys_of(samples: Samples) -> tuple[Array, ...]:
    """None at all unless labels, and not mere positions, tell the samples apart."""
    coords = samples.coords
    if coords is None or not coords.coords or not samples.size:
        return ()
    if not all(_is_labelled(samples, dim) for dim in samples.dims):
        return ()
    if not samples.dims and not any(map(_is_date, coords.coords.values())):
        return ()
    from pandas.util import hash_array

    folded = samples.dims[-1] if len(samples.dims) > 1 and samples.size > MOST_KEYS else None
    sizes = {d: n for d, n in zip(samples.dims, samples.shape, strict=True) if d != folded}
    keys = np.zeros(tuple(sizes.values()), np.uint64)
    for name in sorted(coords.coords, key=str):
        variable = coords.variables[name]
        if name in coords.dims and not _tells_apart(samples, str(name)):
            continue
        own = variable.to_base_variable().copy(data=_hashes(variable.values))
        if folded in own.dims:
            own = own.sum(folded)
        keys = hash_array((keys ^ own.set_dims(sizes).transpose(*sizes).values).ravel()).reshape(
            keys.shape
        )
    return (np.unique(keys),)


def _is_labelled(samples: Samples, dim: str) -> bool:
    """Other labels, such as a class or a date that many rows share, need not mean a repeat."""
    assert samples.coords is not None
    if _tells_apart(samples, dim):
        return True
    along = [v for v in samples.coords.coords.values() if v.dims == (dim,) and _is_date(v)]
    return any(len(np.unique(_hashes(v.values))) == v.size for v in along)


def _tells_apart(samples: Samples, dim: str) -> bool:
    """Whether a dimension has an index, and not one that only counts."""
    assert samples.coords is not None
    index = samples.coords.indexes.get(dim)
    if index is None or type(index).__name__ == "RangeIndex":
        return False
    if index.inferred_type not in ("integer", "string") or dim.lower().startswith("time"):
        return True
    if (
        index.inferred_type == "integer"
        and dim == "sample"
        and "long_name" not in samples.coords[dim].attrs
    ):
        return False
    counting = np.arange(len(index))
    if index.inferred_type == "string":  # AnnData numbers its rows in text
        return not (index[0] == "0" and (index == counting.astype(str)).all())
    return len(index) == 1 or len(samples.dims) > 1 or not np.array_equal(index, counting)


def _is_date(coordinate: Any) -> bool:
    return holds_dates(coordinate) or str(coordinate.name).lower().startswith("time")


def _hashes(values: Array) -> Array:
    from pandas.util import hash_array

    flat = values.ravel()
    if flat.dtype.kind in "mM":
        flat = flat.astype(f"{flat.dtype.kind}8[us]")
    elif flat.dtype.kind in "biu" or (
        flat.dtype.kind == "f" and ((flat == flat.round()) & (abs(flat) < 2.0**62)).all()
    ):
        flat = flat.astype(np.int64)
    elif flat.dtype.kind == "f":
        flat = flat.astype(np.float64)
    else:
        flat = np.array([str(value) for value in flat], object)
    return np.asarray(hash_array(flat, categorize=False)).reshape(values.shape)
