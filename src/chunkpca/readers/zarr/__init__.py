"""Zarr arrays and groups, by path, by URL or as objects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import zarr

from chunkpca.data import Data
from chunkpca.digest import digest
from chunkpca.errors import InputError, OptionError, StoreError
from chunkpca.labels.dims import sample_axes_of, sample_dims_of
from chunkpca.readers.request import Request
from chunkpca.readers.zarr.members import arrays_in, data_variables_in, members_of
from chunkpca.readers.zarr.packing import dimensions_of
from chunkpca.readers.zarr.reader import ZarrReader, check_numeric
from chunkpca.readers.zarr.result_attributes import FORMAT, check_version
from chunkpca.readers.zarr.stores import location, name_of, open_node

__all__ = ["ZarrReader", "of_array", "of_group", "open_zarr"]


def open_zarr(request: Request) -> Data:
    (path,) = request.paths
    node = open_node(path, request.storage_options)
    if node is None:
        raise StoreError(
            f"{path} is not a Zarr store: it has no zarr.json, .zarray or .zgroup. "
            "Check the path; a write that did not finish also looks like this."
        )
    if isinstance(node, zarr.Group):
        return replace(of_group(node, request), paths=(path,))
    if request.variables:
        raise OptionError(f"{path} is a single array, with no variables. Leave out --variable.")
    name = path.rstrip("/").rpartition("/")[2].removesuffix(".zarr")
    return replace(_of_arrays({name: (None, node)}, request), paths=(path,))


def of_array(
    array: zarr.Array[Any],
    absent_chunks: str = "error",
    sample_dims: Sequence[str | int] | None = None,
) -> Data:
    """An array that the user opened. Without its group it has no labels."""
    check_numeric(array)
    reader = ZarrReader(array, absent_chunks, sample_axes_of(array.ndim, sample_dims))
    name = array.basename or "values"
    return Data({name: reader}, paths=reader.paths, stamp=reader.stamp, notes=reader.notes)


def of_group(group: zarr.Group, request: Request) -> Data:
    if group.attrs.get("encoding-type") == "anndata":
        from chunkpca.readers.anndata import open_anndata_group

        return open_anndata_group(group, request)
    check_version(group)
    names = request.variables or (_only_variable(group),)
    data = _of_arrays({name: _find(group, name) for name in names}, request)
    return replace(data, paths=tuple(filter(None, [location(group)])))


def _of_arrays(
    chosen: Mapping[str, tuple[zarr.Group | None, zarr.Array[Any]]], request: Request
) -> Data:
    for _, array in chosen.values():
        check_numeric(array)
    if len(chosen) == 1 and dimensions_of(array) is None:
        return of_array(array, request.absent_chunks, request.sample_dims)
    from chunkpca.readers.zarr.labels import labels_of

    labels = labels_of(chosen, request.memory)
    try:
        samples = sample_dims_of(labels, request.sample_dims)
    except OptionError:  # A fitted model may know them. If not, the fit says so.
        samples = ()
    readers = {}
    for name, (_, array) in chosen.items():
        axes = tuple(i for i, dim in enumerate(labels[name].dims) if dim in samples)
        readers[name] = ZarrReader(array, request.absent_chunks, axes or (0,))
    return Data(
        readers,
        labels,
        "dataset" if len(readers) > 1 else "dataarray",
        stamp=digest([reader.stamp for reader in readers.values()]),
        notes=tuple(note for reader in readers.values() for note in reader.notes),
    )


def _only_variable(group: zarr.Group) -> str:
    arrays = arrays_in(group)
    names = data_variables_in(group, arrays)
    if len(names) == 1:
        return names[0]
    if "X" in names and {"obs", "var"} <= members_of(group).keys():  # AnnData before 0.7
        return "X"
    if FORMAT in group.attrs and "explained_variance" in names:
        raise InputError(
            f"{name_of(group)} is a model, not data. Give the data in its place, or choose one of "
            f"its arrays with variable (--variable): {', '.join(names)}."
        )
    raise InputError(
        f"{name_of(group)} has {'several data variables' if names else 'no data variable'}. "
        f"Choose with --variable among: {', '.join(names) or _contents(group)}."
    )


def _find(root: zarr.Group, name: str) -> tuple[zarr.Group, zarr.Array[Any]]:
    parent, _, leaf = name.strip("/").rpartition("/")
    try:
        group = root.get(parent) if parent else root
        array = group.get(leaf) if isinstance(group, zarr.Group) else None
    except (ValueError, TypeError) as error:
        raise InputError(
            f"Zarr cannot open {name!r} in {name_of(root)} ({error}). Choose a numeric array."
        ) from error
    if not isinstance(group, zarr.Group) or not isinstance(array, zarr.Array):
        raise OptionError(
            f"{name_of(root)} has no array {name!r}. "
            f"Choose with --variable among: {_contents(root)}."
        )
    return group, array


def _contents(group: zarr.Group) -> str:
    def paths(group: zarr.Group, prefix: str) -> list[str]:
        return [
            path
            for name, m in members_of(group).items()
            for path in (
                paths(m, f"{prefix}{name}/") if isinstance(m, zarr.Group) else [prefix + name]
            )
        ]

    return ", ".join(paths(group, "")) or "(it holds no arrays)"
