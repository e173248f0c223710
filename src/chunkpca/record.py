"""Everything that a fitted `PCA` knows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.core.model import Model
from chunkpca.core.preparation import Recipe
from chunkpca.labels.features import Features
from chunkpca.labels.seen import Seen
from chunkpca.options import Options
from chunkpca.solvers.problem import Summary


@dataclass(frozen=True)
class Record:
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
