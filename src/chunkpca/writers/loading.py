"""Loading a result, with every chunk accounted for."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import Any

import xarray as xr
import zarr

from chunkpca.errors import StoreError
from chunkpca.readers.places import Pathlike, is_url, resolved
from chunkpca.readers.zarr.labels import group_attributes, load_variable
from chunkpca.readers.zarr.members import arrays_in, coordinates_in
from chunkpca.readers.zarr.packing import dimensions_of
from chunkpca.readers.zarr.result_attributes import FORMAT, check_version
from chunkpca.readers.zarr.stores import open_node
from chunkpca.writers.atomic import recover


def read_groups(
    path: Pathlike,
    groups: Collection[str] = ("",),
    storage_options: Mapping[str, Any] | None = None,
    drop: Collection[str] = (),
) -> list[xr.Dataset | None]:
    """Groups of one result, in memory. None for an absent subgroup.

    The variables in `drop` are not read, nor the coordinates along dimensions that only they have.
    """
    place = resolved(path)
    while True:
        recover(place)
        # A read across a replacement would mix two results, so it is done again.
        before = _identity(place)
        try:
            datasets = [_read(place, group, storage_options, drop) for group in groups]
        except (StoreError, FileNotFoundError):
            if _identity(place) == before:
                raise
        else:
            if _identity(place) == before:
                return datasets


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = None if is_url(path) else os.stat(path)
    except OSError:
        return None
    return status and (status.st_ino, status.st_ctime_ns)


def _read(
    path: str, name: str, options: Mapping[str, Any] | None, drop: Collection[str]
) -> xr.Dataset | None:
    root = open_node(path, options)
    if not isinstance(root, zarr.Group) or FORMAT not in root.attrs:
        raise StoreError(
            f"{path} is not a chunkpca result, or its write did not finish. "
            "Give the output of `chunkpca fit`, `chunkpca reduce` or `PCA.save`."
        )
    check_version(root)
    group = root.get(name) if name else root
    if not isinstance(group, zarr.Group):
        return None
    arrays = arrays_in(group)
    coordinates = coordinates_in(group, arrays)
    dims = {key: set(dimensions_of(array) or ()) for key, array in arrays.items()}
    kept = [key for key in arrays if key not in coordinates and key not in drop]
    unused = {d for key in drop for d in dims.get(key, ())} - {d for k in kept for d in dims[k]}
    coordinates = [key for key in coordinates if key not in drop and not dims[key] & unused]
    variables, coords = (
        {key: load_variable(arrays[key], whole=True) for key in keys}
        for keys in (kept, coordinates)
    )
    return xr.Dataset(variables, coords, group_attributes(group))
