"""From opened data to a matrix: freely for a fit, and by the model's labels afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.data import Data
from chunkpca.errors import InputError, MismatchError, OptionError
from chunkpca.labels.aligning import positions, same_values
from chunkpca.labels.dims import sample_axes_of, sample_dims_of
from chunkpca.labels.features import Features, Variable
from chunkpca.labels.samples import Samples
from chunkpca.matrix import Field, Matrix

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Arranged:
    matrix: Matrix
    samples: Samples
    features: Features


def arrange(data: Data, sample_dims: Sequence[str | int] | None) -> Arranged:
    if data.labels is None:
        (values,) = data.arrays.values()
        if len(values.shape) < 2:
            raise InputError(
                f"PCA needs samples by features, but this array has shape {values.shape}. Use "
                "reshape(-1, 1) for one feature, or reshape(1, -1) for one sample."
            )
        return _unlabelled(data, sample_axes_of(len(values.shape), sample_dims))
    if data.kind == "frame" and sample_dims not in (None, (0,), data.sample_dims):
        raise OptionError("A frame's samples are its rows. Transpose it instead of sample_dims.")
    return _labelled(data, data.labels, sample_dims_of(data.labels, sample_dims, data.sample_dims))


def _unlabelled(data: Data, sample_axes: tuple[int, ...]) -> Arranged:
    (values,) = data.arrays.values()
    feature_axes = tuple(axis for axis in range(len(values.shape)) if axis not in sample_axes)
    names = {
        axis: word if len(axes) == 1 else f"{word}_{axis}"
        for word, axes in (("sample", sample_axes), ("feature", feature_axes))
        for axis in axes
    }
    sizes = {names[axis]: values.shape[axis] for axis in feature_axes}
    variable = Variable("data", tuple(names[axis] for axis in sorted(names)), sizes, {})
    dims = tuple(names[axis] for axis in sample_axes)
    matrix = Matrix((Field.of(values, sample_axes, feature_axes),))
    return Arranged(
        matrix, Samples("array", dims, matrix.sample_shape), Features("array", (variable,), dims)
    )


def _labelled(data: Data, labels: xr.Dataset, dims: tuple[str, ...]) -> Arranged:
    names = [name for name in data.arrays if set(dims) <= set(labels.variables[name].dims)]
    if not names:
        raise InputError(f"No variable has all of the sample dimensions {list(dims)}.")
    variables, fields = [], []
    for name in names:
        source = labels.variables[name]
        own = tuple(map(str, source.dims))
        sizes = {dim: source.sizes[dim] for dim in own if dim not in dims}
        variables.append(Variable(name, own, sizes, dict(source.attrs)))
        index = labels.indexes.get(next(iter(sizes))) if len(sizes) == 1 else None
        texts = index is not None and index.inferred_type == "string"
        fields.append(
            Field.of(
                data.arrays[name],
                [own.index(dim) for dim in dims],
                [own.index(dim) for dim in sizes],
                dims=own,
                name=name if data.kind == "dataset" else None,
                feature_names=tuple(index) if index is not None and texts else None,
            )
        )
    along = {dim for variable in variables for dim in variable.sizes}
    coords = labels.coords.to_dataset()
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in along])
    # Scalar coordinates belong to the samples, except the one that says where the grid lies.
    mappings = {v.attrs.get("grid_mapping") for v in variables} | {"spatial_ref", "crs"}
    coords = coords.drop_vars(
        [k for k, v in coords.coords.items() if not v.dims and k not in mappings]
    )
    coords.attrs = dict(labels.attrs) if data.kind == "dataset" else {}
    matrix = Matrix(tuple(fields))
    features = Features(data.kind, tuple(variables), dims, coords)
    return Arranged(matrix, Samples.of(data, dims, matrix.sample_shape), features)


def align(data: Data, model: Features) -> tuple[Arranged, Array | None]:
    """New data as a matrix, and the model's feature for each of its columns if they differ."""
    first = model.variables[0]
    if data.labels is None:
        (values,) = data.arrays.values()
        if len(values.shape) == len(first.dims):
            found = _unlabelled(data, tuple(first.dims.index(dim) for dim in model.sample_dims))
        else:
            extra = max(len(values.shape) - len(first.sizes), 0)
            found = _unlabelled(data, tuple(range(extra)))
    elif model.coords is None or data.kind == "frame":
        found = arrange(data, None if data.sample_dims else _same_axes(data.labels, model))
    else:
        found = _by_name(data, data.labels, model)
    return found, order_of(found.features, model, "the data")


def _same_axes(labels: xr.Dataset, model: Features) -> tuple[int, ...] | None:
    dims = model.variables[0].dims
    fits = all(variable.ndim == len(dims) for variable in labels.data_vars.values())
    return tuple(dims.index(dim) for dim in model.sample_dims) if fits else None


def _by_name(data: Data, labels: xr.Dataset, model: Features) -> Arranged:
    """Whichever dimensions are not the model's features hold the samples."""
    wanted = [variable.name for variable in model.variables]
    if len(data.arrays) == 1 == len(wanted):
        wanted = list(data.arrays)
    if missing := [name for name in wanted if name not in data.arrays]:
        raise MismatchError(f"The model has a variable {missing[0]!r}, which the data lack.")
    sizes, own = model.variables[0].sizes, tuple(map(str, labels.variables[wanted[0]].dims))
    if lacking := [dim for dim in sizes if dim not in own]:
        if data.sample_dims and len(sizes) == 1:
            return arrange(data, None)
        raise MismatchError(
            f"The model's features lie along {list(sizes)}, but the data have dimensions "
            f"{list(own)}, without {lacking[0]!r}."
        )
    dims = [dim for dim in model.sample_dims if dim in own]
    dims += [dim for dim in own if dim not in sizes and dim not in dims]
    chosen = Data({name: data.arrays[name] for name in wanted}, labels, data.kind)
    return _labelled(chosen, labels, tuple(dims))


def order_of(new: Features, model: Features, what: str) -> Array | None:
    """The model's feature for each of `new`'s, or None if they are the same."""
    if len(new.variables) == 1 == len(model.variables):
        pairs = [(new.variables[0], *next(model.spans()))]
    else:
        known = {variable.name: (variable, span) for variable, span in model.spans()}
        if (names := [variable.name for variable in new.variables]) and set(names) != set(known):
            raise MismatchError(f"The model has the variables {list(known)}, but {what} {names}.")
        pairs = [(variable, *known[variable.name]) for variable in new.variables]
    orders = [
        (span, _order_within(variable, new, other, model, what), other)
        for variable, other, span in pairs
    ]
    starts = [span.start for span, _, _ in orders]
    if all(order is None for _, order, _ in orders) and starts == sorted(starts):
        return None
    return np.concatenate(
        [s.start + (np.arange(prod(v.shape)) if o is None else o) for s, o, v in orders]
    )


def _order_within(
    mine: Variable, new: Features, theirs: Variable, model: Features, what: str
) -> Array | None:
    counts = f"The model has {prod(theirs.shape):,} features and {what} {prod(mine.shape):,}"
    by_place = new.coords is None or model.coords is None or len(mine.sizes) == 1
    if len(mine.sizes) != len(theirs.sizes) or not (
        by_place or mine.sizes.keys() == theirs.sizes.keys()
    ):
        raise MismatchError(f"{counts}, on the grids {dict(theirs.sizes)} and {dict(mine.sizes)}.")
    names = dict(zip(mine.sizes, theirs.sizes if by_place else mine.sizes, strict=True))
    ours, known = new.coords_of(mine), model.coords_of(theirs)
    picks = {}
    for dim, twin in names.items():
        pick = _positions_along(ours, dim, known, twin, counts, what)
        if mine.sizes[dim] != theirs.sizes[twin]:
            grids = f", of shapes {theirs.shape} and {mine.shape}" * (len(names) > 1)
            raise MismatchError(f"{counts}{grids}. They must be the same features.")
        if pick is not None and (pick != np.arange(len(pick))).any():
            picks[twin] = pick
    _check_other_coords(ours, known, names, picks, what)
    if not picks and list(names.values()) == list(theirs.sizes):
        return None
    numbers = np.arange(prod(theirs.shape)).reshape(theirs.shape)
    for axis, twin in enumerate(theirs.sizes):
        if twin in picks:
            numbers = numbers.take(picks[twin], axis)
    return numbers.transpose([list(theirs.sizes).index(twin) for twin in names.values()]).ravel()


def _positions_along(
    ours: Any, dim: str, known: Any, twin: str, counts: str, what: str
) -> Array | None:
    if not (dim in ours and twin in known):
        return None
    index, labels = known.indexes[twin], ours.indexes[dim]
    found = positions(index, labels)
    if (found < 0).any():
        label = labels.tolist()[int(found.argmin())]
        raise MismatchError(
            f"{counts}, and {twin}={label!r} is not one of the model's. Regrid or select so that "
            "both have the same labels."
        )
    if len(unused := np.setdiff1d(np.arange(len(index)), found)):
        label = index.tolist()[unused[0]]
        raise MismatchError(f"{counts}, without the model's {twin}={label!r}. Add it.")
    return found


def _check_other_coords(
    ours: Any, known: Any, names: dict[str, str], picks: dict[str, Array], what: str
) -> None:
    """A dimension without an index is matched by position, so its coordinates must agree."""
    for dim, twin in names.items():
        if dim in ours and twin in known:
            continue
        along = [name for name in known if twin in known[name].dims]
        shared = [name for name in along if name in ours and dim in ours[name].dims]
        if along and not shared:
            raise MismatchError(
                f"The model labels its features with {along[0]!r}, but {what} cannot be matched "
                "by that label. Pass a DataArray or frame that has it."
            )
        for name in shared:
            mine = ours[name].variable
            theirs = known[name].variable.isel(picks, missing_dims="ignore")
            dims = [names[d] for d in mine.dims]
            if set(dims) != set(theirs.dims) or not same_values(
                theirs.transpose(*dims).values, mine.values
            ):
                raise MismatchError(
                    f"The coordinate {name!r} differs between the model and {what}, so they lie "
                    "on different grids. Regrid or reorder to the model's."
                )
