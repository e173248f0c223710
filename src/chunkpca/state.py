"""Everything that a fitted `PCA` knows, and its fitted attributes with their labels and units."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.core.model import Model
from chunkpca.core.preparation import Recipe
from chunkpca.labels.features import Attrs, Features
from chunkpca.labels.repeats import Seen
from chunkpca.options import Options
from chunkpca.solvers.problem import Summary


@dataclass(frozen=True)
class State:
    options: Options
    features: Features
    weights: Array | None
    model: Model | None
    """None until a result is asked of a summary that has grown."""
    summary: Summary | None
    seen: Seen
    solver: str
    n_passes: int
    input_eps: Array
    n_filled: int = 0
    history: Array | None = None
    rotation: str | None = None
    paths: tuple[str, ...] = ()
    """The inputs, which an output must keep clear of."""

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.options.center, self.options.scale, self.weights)

    def modes(self) -> dict[str, Array]:
        assert self.model is not None
        return {"mode": np.arange(1, len(self.model.variances) + 1)}

    def groups(self) -> dict[str, Array]:
        """The dimension along which the means lie, if there are anomaly groups."""
        assert self.model is not None
        if self.options.anomalies is None:
            return {}
        name = self.options.anomalies.rpartition(".")[2]
        # A grouping coordinate keeps its own name for the scores.
        taken = {self.options.anomalies, "mode", *self.features.names()}
        return {f"{name}_group" if name in taken else name: self.model.groups}

    def units(self, power: int = 1) -> dict[str, Any]:
        """Of the prepared data, where they are the variables' own or none at all."""
        weights = self.options.weights
        if self.weights is not None and not (isinstance(weights, str) and weights == "coslat"):
            return {}
        if self.options.scale:
            return {"units": "1"}
        unit, *others = {str(v.attrs.get("units", "")) for v in self.features.variables}
        if others or not unit:
            return {}
        if power == 1 or unit == "1":
            return {"units": unit}
        return {"units": f"{unit}^{power}" if unit.isalpha() else f"({unit})^{power}"}


def own_units(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a mean or a pattern shares with its variable."""
    return {key: attrs[key] for key in ("units", "grid_mapping") if key in attrs}


def no_units(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return own_units(attrs) | {"units": "1"}


def fitted(state: State, name: str) -> Any:
    """In the type that the model was fitted on."""
    model, features = state.model, state.features
    assert model is not None
    if name == "components":
        return per_feature(state, model.components, name, state.modes(), no_units)
    if name == "mean":
        groups = state.groups()
        return per_feature(state, model.offset if groups else model.offset[0], name, groups)
    if name == "scale":
        units = own_units if state.options.scale else no_units
        return per_feature(state, model.scale, name, {}, units)
    values, units_of = {
        "explained_variance": (model.variances, state.units(2)),
        "explained_variance_ratio": (model.ratios, {"units": "1"}),
        "singular_values": (model.singular_values, state.units()),
        "error_bound": (model.error, {"units": "1"}),
    }[name]
    return features.wrap_modes(_frozen(values), name, units_of)


def labelled(state: State, name: str) -> Any:
    """As xarray, whatever the model was fitted on: a dataset if it has a value for each feature."""
    return fitted(replace(state, features=replace(state.features, kind="dataset")), name)


def per_feature(
    state: State, values: Array, name: str, lead: dict[str, Array], attrs: Attrs = own_units
) -> Any:
    """Dropped features come back as NaN."""
    assert state.model is not None
    present = state.model.present
    values = _frozen(values) if present.all() else np.where(present, values, np.nan)
    return state.features.wrap(values, name, lead, attrs)


def _frozen(values: Array) -> Array:
    """A view through which the model cannot be changed by accident."""
    view = values.view()
    view.flags.writeable = False
    return view
