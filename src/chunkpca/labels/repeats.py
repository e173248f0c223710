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
_DISTINCT = 0.9
"""Labels name samples if this share of them differ, which allows for a stray duplicate."""
_FEWEST_NAMES = 16
"""Fewer rows than this may all be of different classes by chance."""


@dataclass(frozen=True)
class Seen:
    keys: tuple[Array, ...] = ()
    """Hashes of the samples' coordinates, in sorted runs of falling length."""
    origins: frozenset[str] = frozenset()
    """Stamps of the stored inputs, and a random name for each model that went into this one."""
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
        if self.origins & other.origins:
            raise MismatchError(
                "The model has already seen these same samples, or a copy of them. Give them once."
            )
        keys = sorted((*self.keys, *other.keys), key=len, reverse=True)
        while len(keys) > 1 and 2 * len(keys[-1]) > len(keys[-2]):
            keys.append(np.sort(np.concatenate([keys.pop(), keys.pop()]), kind="stable"))
        return Seen(tuple(keys), self.origins | other.origins, self.parts | other.parts)

    def missing_parts(self) -> list[str]:
        jobs = sorted({(stamp, count) for stamp, _, count in self.parts})
        return [
            f"{i}/{n}" for stamp, n in jobs for i in range(n) if (stamp, i, n) not in self.parts
        ]

    def lack(self) -> str:
        """A sentence that names the missing parts. Empty if there are none."""
        if not (missing := self.missing_parts()):
            return ""
        several = len({stamp for stamp, _, _ in self.parts}) > 1
        return (
            f"Part {', '.join(missing[:10])}{' and more' * (len(missing) > 10)} is missing."
            + " The parts that are here come from different data." * several
        )


def _among(one: Array, other: Array) -> int:
    few, many = sorted((one, other), key=len)
    return int((many[np.minimum(many.searchsorted(few), len(many) - 1)] == few).sum())


def keys_of(
    samples: Samples, weights: Array | None = None, table: bool = False
) -> tuple[Array, ...]:
    """None at all unless labels, and not mere positions or classes, tell the samples apart."""
    coords = samples.coords
    if coords is None or not samples.size or not _is_labelled(samples, table):
        return ()
    from pandas.util import hash_array

    folded = samples.dims[-1] if len(samples.dims) > 1 and samples.size > MOST_KEYS else None
    sizes = {d: n for d, n in zip(samples.dims, samples.shape, strict=True) if d != folded}
    keys = np.zeros(tuple(sizes.values()), np.uint64)
    for name in sorted(coords.coords, key=str):
        if name in coords.dims and (
            getattr(coords.indexes.get(name), "nlevels", 1) > 1  # Its levels are coordinates too.
            or (len(samples.dims) == 1 and _only_counts(coords[name], table))
        ):
            continue
        own = coords.variables[name].to_base_variable().copy(data=_hashes_of(coords[name]))
        if folded in own.dims:
            own = own.sum(folded)
        mixed = keys ^ own.set_dims(sizes).transpose(*sizes).values
        keys = hash_array(mixed.ravel()).reshape(keys.shape)
    keys = keys.ravel()
    if weights is not None:
        keys = keys[weights.reshape(len(keys), -1).any(axis=1)]
    distinct = np.unique(keys)
    return (distinct,) if len(distinct) > _DISTINCT * len(keys) else ()


def _is_labelled(samples: Samples, table: bool) -> bool:
    assert samples.coords is not None
    coords = samples.coords.coords
    if not samples.dims:
        return any(map(_is_date, coords.values()))
    named = [
        any(_names_samples(v, table) for v in coords.values() if v.dims == (dim,))
        for dim in samples.dims
    ]
    # Members numbered from 0 are labels beside a time, but a grid of mere positions has none.
    return any(named) and all(n or d in coords for n, d in zip(named, samples.dims, strict=True))


def _names_samples(coordinate: Any, table: bool) -> bool:
    """An index does. So do dates or many texts, unless rows share them, as they do a class."""
    if coordinate.name in coordinate.dims:
        return not _only_counts(coordinate, table)
    texts = coordinate.dtype.kind in "OSUT" and coordinate.size >= _FEWEST_NAMES
    if not (_is_date(coordinate) or (texts and not _only_counts(coordinate, table))):
        return False
    import pandas as pd

    return bool(len(pd.unique(coordinate.values)) > _DISTINCT * coordinate.size)


def _only_counts(coordinate: Any, table: bool) -> bool:
    """Whether labels are row numbers, which start again in each file and at each site."""
    values = coordinate.values
    if _is_date(coordinate):
        return False
    if values.dtype.kind in "OUT" and all(isinstance(v, str) and v.isdecimal() for v in values):
        values = values.astype(np.float64)  # AnnData and R number their rows in text.
    elif values.dtype.kind not in "iu":
        return False
    if table and coordinate.name == "sample" and "long_name" not in coordinate.attrs:
        return True  # What is left of a default index after a slice or a shuffle
    return bool(len(values) > 1 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _hashes_of(coordinate: Any) -> Array:
    """Times that were not decoded count from the date in their units."""
    hashes, units = _hashes(coordinate.values), str(coordinate.attrs.get("units", ""))
    return np.asarray(hashes ^ _hashes(np.array(units))) if " since " in units else hashes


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
