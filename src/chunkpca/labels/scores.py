"""Scores that come back from the user: their samples and modes, and the data they stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.data import Data
from chunkpca.engine.matrix import Field
from chunkpca.errors import InputError, MismatchError, OptionError
from chunkpca.labels.arranging import arrange
from chunkpca.labels.dims import INPUT_MODE
from chunkpca.labels.features import Features, Variable
from chunkpca.labels.samples import Samples


def arrange_scores(data: Data, features: Features) -> tuple[Field, Samples, Array | None]:
    """The scores as samples by modes, and the modes' numbers if they are labelled."""
    if len(data.arrays) > 1:
        raise InputError(f"Scores are one array, but these are {list(data.arrays)}. Select it.")
    ((name, values),), labels = data.arrays.items(), data.labels
    if not values.shape and (labels is None or "mode" not in labels.coords):
        raise InputError("Scores need an axis of modes, and this is a single number.")
    if labels is None:
        last = len(values.shape) - 1
        field, dims = Field.of(values, range(last), [last]), features.sample_dims
        dims = dims if len(dims) == last else tuple(f"sample_{axis}" for axis in range(last))
        return field, Samples("array", dims, field.sample_shape), None
    own = [str(dim) for dim in labels.variables[name].dims]
    along = "mode" if "mode" in own or "mode" in labels.coords else own[-1]
    arranged = arrange(replace(data, kind="dataarray"), [dim for dim in own if dim != along])
    coords = arranged.samples.coords
    coords = None if coords is None else coords.drop_vars("mode", errors="ignore")
    numbers = np.atleast_1d(labels[along].values) if along in labels.coords else None
    samples = replace(arranged.samples, kind=data.kind, coords=coords)
    return arranged.matrix.fields[0], samples, numbers


def choose_modes(
    given: Array | None, width: int, wanted: Sequence[int] | int | None, count: int
) -> tuple[Array, Array]:
    """Of `width` columns of scores, those to use, and which of the model's `count` rows each is."""
    asked = None if wanted is None else np.atleast_1d(np.asarray(wanted))
    if asked is not None and (asked.dtype.kind not in "iu" or asked.ndim > 1 or not asked.size):
        raise OptionError(f"modes must be one or more numbers from 1 to {count}, not {wanted!r}.")
    if given is None or given.dtype.kind not in "iu":
        given = np.arange(1, count + 1) if asked is None or width == count else asked
    if width != len(given) or not width:
        raise MismatchError(
            f"The scores have {width} modes and the model has {count}. Say which they are "
            "with `modes`."
        )
    asked = given if asked is None else asked
    if len(unknown := np.setdiff1d(asked, given[(given >= 1) & (given <= count)])):
        raise OptionError(
            f"Mode {unknown[0]} is not in both the scores and the model, whose modes run from "
            f"1 to {count}."
        )
    columns = np.flatnonzero(np.isin(given, asked))
    return columns, given[columns] - 1


def as_input(
    features: Features, samples: Samples, arrays: Mapping[str, Any], labelled: bool
) -> Any:
    """Each variable's values, given with the sample axes first, as the input had them."""
    first = features.variables[0]
    if samples.kind == "array" and features.kind != "dataset" and not labelled:
        given = [*samples.dims, *first.sizes]
        return arrays[first.name].transpose([given.index(dim) for dim in _dims(first, samples)])
    if samples.kind == "frame" and len(arrays) == 1 == len(first.sizes):
        import pandas as pd

        return pd.DataFrame(arrays[first.name], samples.index, features.columns())
    import xarray as xr

    dataset = xr.Dataset(attrs=None if features.coords is None else features.coords.attrs)
    for variable in features.variables:
        dims, attrs = (*samples.dims, *variable.sizes), dict(variable.attrs)
        values = xr.Variable(dims, arrays[variable.name], attrs)
        dataset[variable.name] = values.transpose(*_dims(variable, samples))
    for coords in features.coords, samples.coords:
        dataset = dataset if coords is None else dataset.assign_coords(coords.coords)
    if INPUT_MODE in dataset.dims or INPUT_MODE in dataset.variables:
        dataset = dataset.rename({INPUT_MODE: "mode"})
    return dataset if features.kind == "dataset" else next(iter(dataset.values()))


def _dims(variable: Variable, samples: Samples) -> list[str]:
    """The input's own order, unless these samples lie along other dimensions."""
    given = [*samples.dims, *variable.sizes]
    return list(variable.dims) if set(given) == set(variable.dims) else given
