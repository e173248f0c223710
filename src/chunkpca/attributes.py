"""A model's fitted attributes, with their labels and units."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.labels.features import Attrs
from chunkpca.record import Record, no_units, own_units


def fitted(record: Record, name: str) -> Any:
    """In the type that the model was fitted on."""
    model, features = record.model, record.features
    assert model is not None
    if name == "components":
        return per_feature(record, model.components, name, record.modes(), no_units)
    if name == "mean":
        groups = record.groups()
        return per_feature(record, model.offset if groups else model.offset[0], name, groups)
    if name == "scale":
        units = own_units if record.options.scale else no_units
        return per_feature(record, model.scale, name, {}, units)
    values, units_of = {
        "explained_variance": (model.variances, record.units(2)),
        "explained_variance_ratio": (model.ratios, {"units": "1"}),
        "singular_values": (model.singular_values, record.units()),
        "error_bound": (model.error, {"units": "1"}),
    }[name]
    return features.wrap_modes(_frozen(values), name, units_of)


def labelled(record: Record, name: str) -> Any:
    """As xarray, whatever the model was fitted on: a dataset if it has a value for each feature."""
    return fitted(replace(record, features=replace(record.features, kind="dataset")), name)


def per_feature(
    record: Record, values: Array, name: str, lead: dict[str, Array], attrs: Attrs = own_units
) -> Any:
    """Dropped features come back as NaN."""
    assert record.model is not None
    present = record.model.present
    values = _frozen(values) if present.all() else np.where(present, values, np.nan)
    return record.features.wrap(values, name, lead, attrs)


def _frozen(values: Array) -> Array:
    """A view through which the model cannot be changed by accident."""
    view = values.view()
    view.flags.writeable = False
    return view
