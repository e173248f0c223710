"""The dimensions, coordinates and attributes of Zarr arrays that follow xarray's conventions."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
import zarr

from chunkpca.engine import boxes
from chunkpca.engine.budget import in_words
from chunkpca.errors import BudgetError, InputError
from chunkpca.readers.labelled import stand_in
from chunkpca.readers.packing import PACKING_ATTRIBUTES, Packing
from chunkpca.readers.zarr.fetch import Fetcher
from chunkpca.readers.zarr.members import arrays_in, coordinates_in
from chunkpca.readers.zarr.packing import dimensions_of, packing_of
from chunkpca.readers.zarr.result_attributes import CFTIME, CONTENTS, COORDINATES, FORMAT, INERT


def labels_of(chosen: Mapping[str, tuple[zarr.Group | None, Any]], memory: int) -> xr.Dataset:
    """Labels for arrays, each given with its group. Only coordinates are read."""
    variables, coordinates = {}, {}
    for name, (_, array) in chosen.items():
        dims = dimensions_of(array) or ("sample", *(f"{name}_{i}" for i in range(1, array.ndim)))
        attrs = _restored(_attributes(array))
        variables[name] = stand_in(dims, array, attrs, packing_of(array).dtype)
    used = {dim for variable in variables.values() for dim in variable.dims}
    groups = {group.path: group for group, _ in chosen.values() if group is not None}
    for group in groups.values():
        arrays = arrays_in(group)
        for name in coordinates_in(group, arrays):
            own = dimensions_of(arrays[name])
            if name not in variables and own is not None and used.issuperset(own):
                coordinates[name] = arrays[name]
    if (size := sum(array.nbytes for array in coordinates.values())) > memory:
        raise BudgetError(
            f"The coordinates {list(coordinates)} alone take {in_words(size)}. "
            "Raise memory (--memory) above that."
        )
    whole = any(FORMAT in group.attrs for group in groups.values())
    loaded = {name: load_variable(array, whole) for name, array in coordinates.items()}
    attrs = group_attributes(next(iter(groups.values()))) if groups else {}
    try:
        return xr.Dataset(variables, loaded, attrs)
    except ValueError as error:
        raise InputError(
            f"{list(variables)} and their coordinates do not fit together: {error}. "
            "Choose variables that have the same samples."
        ) from error


def group_attributes(group: zarr.Group) -> dict[str, Any]:
    bookkeeping = ("coordinates", COORDINATES, CONTENTS)
    return _restored(_without(group.attrs.asdict(), bookkeeping))


def load_variable(array: zarr.Array[Any], whole: bool) -> Any:
    """A whole array in memory, decoded. Time that cannot be decoded stays as numbers.

    With `whole`, an absent chunk is damage.
    """
    numeric = array.dtype.kind in "biufc"
    packing = packing_of(array) if numeric else Packing(array.dtype, array.dtype)
    values = np.empty(array.shape, object if array.dtype.kind == "T" else packing.stored)
    Fetcher(array, whole).fetch(boxes.whole(array.shape), values)
    # Integers that could have gaps but have none stay exact: a double loses nanoseconds.
    if numeric and (packing.packed or packing.signedness or np.isin(values, packing.gaps).any()):
        raw, values = values, np.empty(array.shape, packing.dtype)
        packing.decode(raw, values)
    variable = xr.Variable(dimensions_of(array) or (), values, _attributes(array))
    if "units" in variable.attrs or "dtype" in variable.attrs:
        variable = _with_times(variable, use_cftime=CFTIME in array.attrs or None)
    variable.attrs = _restored(variable.attrs)
    return variable


def _with_times(variable: Any, use_cftime: bool | None) -> Any:
    coder = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That dates beyond NumPy's range become cftime's.
        try:
            return (
                xr.decode_cf(xr.Dataset({"_": variable}), decode_times=coder).variables["_"].load()
            )
        except (ValueError, OverflowError, TypeError):
            return variable


def _attributes(array: zarr.Array[Any]) -> dict[str, Any]:
    applied = (*PACKING_ATTRIBUTES, "_ARRAY_DIMENSIONS", "coordinates", CFTIME)
    return _without(array.attrs.asdict(), applied)


def _without(attrs: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: value for key, value in attrs.items() if key not in keys}


def _restored(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return _without(attrs, [INERT]) | dict(attrs.get(INERT, {}))
