"""What all tables share: which columns are features, and the labels of their rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from chunkpca.data import Data, Reader
from chunkpca.errors import InputError, OptionError
from chunkpca.readers.labelled import stand_in
from chunkpca.readers.request import Request

_ID_NAME = re.compile(
    r"(?i:(.*[\W_])?(id|uid|idx)|id[\W_].*|index|key|row|row_?(id|num|number)|unnamed: 0)"
    r"|.*[a-z](Id|ID)"
)
_FEWEST_COUNTED = 8
"""Fewer rows than this may count up by chance."""
_RESERVED = ("data", "feature", "mode", "sample")


def choose_features(
    names: Sequence[str], numeric: Sequence[str], request: Request, noun: str = "column"
) -> list[str]:
    """The columns asked for, else the `numeric` ones, without those excluded."""
    path, known, excluded = request.paths[0], set(names), set(request.exclude)
    for name in (*request.columns, *request.exclude):
        if name not in known:
            near = get_close_matches(name, names)
            hint = f"The closest: {listed(near)}" if near else f"It has {listed(names)}"
            raise OptionError(f"{path} has no {noun} {name!r}. {hint}.")
    features = [name for name in dict.fromkeys(request.columns or numeric) if name not in excluded]
    if not features:
        raise InputError(
            f"{path} has no numeric {noun} to analyse among {listed(names)}. "
            "Check the file, and columns (--columns) and exclude (--exclude)."
        )
    return features


def refuse_repeated(names: Sequence[str], path: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} has several columns named {repeated[0]!r}. Rename them.")


def refuse_id(name: str, head: NDArray[Any], request: Request) -> None:
    """Refuse an integer feature, given its first values, if it only tells rows apart."""
    counts = len(head) >= _FEWEST_COUNTED and bool((np.diff(np.sort(head)) == 1).all())
    if not request.columns and (counts or _ID_NAME.fullmatch(name)):
        raise InputError(
            f"The column {name!r} of {request.paths[0]} looks like an id, which would swamp the "
            f"variance. Keep it as a label with exclude (--exclude {name!r}), or list the "
            "features with columns (--columns)."
        )


def table_data(
    reader: Reader,
    features: Collection[Any] | None,
    labels: Mapping[str, NDArray[Any]],
    index: str | None,
    notes: Sequence[str] = (),
) -> Data:
    """A table of `features`. `index` names the one of `labels` that identifies the rows."""
    if index is None and "sample" in labels:
        index = "sample"
    coords: dict[str, Any] = {}
    if features is not None:
        coords["feature"] = np.array(features, object)
    for name, values in labels.items():
        if name == index:
            coords["sample"] = ("sample", values, {"long_name": name} if name else {})
        else:
            while name in _RESERVED or name in coords:
                name += "_"
            coords[name] = ("sample", values)
    if labels:
        notes = [*notes, f"Sample labels: {listed([name or '(index)' for name in labels])}."]
    dataset = xr.Dataset({"data": stand_in(("sample", "feature"), reader)}, coords)
    return Data({"data": reader}, dataset, "dataarray", ("sample",), notes=tuple(notes))


def listed(names: Sequence[str], most: int = 20) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
