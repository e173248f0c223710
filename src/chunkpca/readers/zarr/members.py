"""What the arrays of a Zarr group are for."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import zarr
from zarr.core.sync import collect_aiterator

from chunkpca.labels.cf import GEOMETRY, data_among, named_by
from chunkpca.readers.zarr.packing import dimensions_of
from chunkpca.readers.zarr.result_attributes import COORDINATES


def members_of(group: zarr.Group) -> dict[str, zarr.Array[Any] | zarr.Group]:
    """The members that Zarr can open. One that it cannot, such as a pickle, hides no other."""
    if (consolidated := group.metadata.consolidated_metadata) is not None:
        names = list(consolidated.metadata)
    elif group.store.supports_listing:
        names = list(collect_aiterator(group.store.list_dir(group.path)))
    else:
        names = []
    members = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About the types of arrays that nobody asked for.
        for name in sorted(names):
            with suppress(KeyError, ValueError, TypeError, NotADirectoryError):
                members[name] = group[name]
    return members


def arrays_in(group: zarr.Group) -> dict[str, zarr.Array[Any]]:
    return {k: member for k, member in members_of(group).items() if isinstance(member, zarr.Array)}


def coordinates_in(group: zarr.Group, arrays: Mapping[str, zarr.Array[Any]]) -> list[str]:
    listed: Any = group.attrs.get(COORDINATES, ())
    named = {
        *listed,
        *named_by(["coordinates"], [group.attrs, *(a.attrs for a in arrays.values())]),
    }
    return [k for k, array in arrays.items() if k in named or dimensions_of(array) == (k,)]


def data_variables_in(group: zarr.Group, arrays: Mapping[str, zarr.Array[Any]]) -> list[str]:
    """The arrays that are no coordinates, bounds, grid mappings or cell measures."""
    coordinates = coordinates_in(group, arrays)
    names = [name for name, array in arrays.items() if array.ndim and name not in coordinates]
    return data_among(names, (*GEOMETRY, "cell_measures"), (a.attrs for a in arrays.values()))
