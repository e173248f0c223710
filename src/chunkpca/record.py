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
    input_eps: float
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
        coords = () if self.features.coords is None else self.features.coords.variables
        # A grouping coordinate keeps its own name for the scores.
        taken = name == self.options.anomalies or name in coords
        return {f"{name}_group" if taken else name: self.model.groups}

    def units(self, power: int = 1) -> dict[str, Any]:
        """Of the prepared data, where they are the variables' own or none at all."""
        options, units = self.options, {v.attrs.get("units") for v in self.features.variables}
        if self.weights is not None and not (
            isinstance(options.weights, str) and options.weights == "coslat"
        ):
            return {}
        if options.scale:
            return {"units": "1"}
        if len(units) > 1 or (unit := units.pop()) is None:
            return {}
        return {
            "units": unit if power == 1 else f"{unit}^2" if str(unit).isalpha() else f"({unit})^2"
        }


def own_units(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a mean or a pattern shares with its variable."""
    return {key: attrs[key] for key in ("units", "grid_mapping") if key in attrs}


def no_units(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return own_units(attrs) | {"units": "1"}
