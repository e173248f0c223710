"""From opened data to a matrix: freely for a fit, and by the model's labels afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from chunkpca.core.block import Array
from chunkpca.data import Data
from chunkpca.engine.matrix import Field, Matrix
from chunkpca.errors import InputError, MismatchError, OptionError
from chunkpca.labels.dims import sample_axes_of, sample_dims_of
from chunkpca.labels.features import Features, Variable
from chunkpca.labels.matching import Grid, Match
from chunkpca.labels.samples import Samples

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
    variables, fields = [], []
    for name in _sampled(data, labels, dims):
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
    matrix = Matrix(tuple(fields))
    coords = _feature_coords(labels, variables)
    coords.attrs = dict(labels.attrs) if data.kind == "dataset" else {}
    features = Features(data.kind, tuple(variables), dims, coords, labels.encoding.get("columns"))
    return Arranged(matrix, Samples.of(data, dims, matrix.sample_shape), features)


def _sampled(data: Data, labels: xr.Dataset, dims: tuple[str, ...]) -> list[str]:
    """The variables that differ from sample to sample. Others, such as a depth, are no data."""
    lacks = {n: [dim for dim in dims if dim not in labels.variables[n].dims] for n in data.arrays}
    for name, lacking in lacks.items():
        if 0 < len(lacking) < len(dims):
            raise InputError(
                f"The variable {name!r} lacks the sample dimension {lacking[0]!r}. Leave it out, "
                "or broadcast it."
            )
    if all(lacks.values()):
        raise InputError(f"No variable has the sample dimensions {list(dims)}.")
    return [name for name, lacking in lacks.items() if not lacking]


def _feature_coords(labels: xr.Dataset, variables: Sequence[Variable]) -> xr.Dataset:
    """In memory, since the model outlives its input."""
    along = {dim for variable in variables for dim in variable.sizes}
    coords = labels.coords.to_dataset()
    coords = coords.drop_dims([dim for dim in coords.dims if dim not in along])
    # Scalar coordinates belong to the samples, except the one that says where the grid lies.
    mappings = {str(v.attrs.get("grid_mapping")) for v in variables} | {"spatial_ref", "crs"}
    scalars = [
        name
        for name, v in coords.coords.items()
        if not (v.dims or name in mappings or "grid_mapping_name" in v.attrs)
    ]
    return coords.drop_vars(scalars).compute()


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
        (span, Match(Grid.of(new, mine), Grid.of(model, theirs), what).order())
        for mine, theirs, span in pairs
    ]
    starts = [span.start for span, _ in orders]
    if all(order is None for _, order in orders) and starts == sorted(starts):
        return None
    return np.concatenate(
        [np.arange(s.start, s.stop) if order is None else s.start + order for s, order in orders]
    )
