"""The attributes by which a chunkpca result is known."""

from __future__ import annotations

from typing import Any

import zarr

from chunkpca.errors import StoreError
from chunkpca.readers.zarr.stores import location, name_of, open_node, unwrapped

FORMAT_VERSION = 1

FORMAT = "chunkpca_format"
"""On the root: the format version."""
CONTENTS = "chunkpca_contents"
"""On the root: the paths of the subgroups and arrays that chunkpca wrote."""
COORDINATES = "chunkpca_coordinates"
"""On a group: the coordinates whose names xarray's space-separated list cannot hold."""
INERT = "chunkpca_inert"
"""The user's attributes that a reader must not act on, such as units of undecoded time."""
CFTIME = "chunkpca_cftime"
"""On an array: its dates were cftime objects, though NumPy might hold them too."""


def check_version(root: zarr.Group) -> None:
    version = root.attrs.get(FORMAT, FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise StoreError(
            f"{name_of(root)} has format version {version}, newer than this chunkpca's "
            f"{FORMAT_VERSION}. Upgrade chunkpca to read it."
        )


def lies_in_result(array: zarr.Array[Any]) -> bool:
    """Whether chunkpca wrote an array, and so every chunk of it."""
    root: Any = None
    try:
        if array.path:
            root = zarr.open_group(array.store, mode="r")
        elif (place := location(array)) is not None:
            options = getattr(getattr(unwrapped(array.store), "fs", None), "storage_options", {})
            root = open_node(place.rpartition("/")[0] or "/", options)
    except (OSError, ValueError):
        return False
    return root is not None and FORMAT in root.attrs
