"""A model's features: the grids that they lie on, and results with a value for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array

if TYPE_CHECKING:
    import xarray as xr

Attrs = Callable[[Mapping[str, Any]], dict[str, Any]]
"""A result's attributes, given those of the variable that it is about."""


@dataclass(frozen=True)
class Variable:
    name: str
    dims: tuple[str, ...]
    """All of them, in the input's order."""
    sizes: Mapping[str, int]
    """Of the feature dimensions, in the order in which features are numbered."""
    attrs: Mapping[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())


@dataclass(frozen=True)
class Features:
    kind: str
    variables: tuple[Variable, ...]
    sample_dims: tuple[str, ...]
    coords: xr.Dataset | None = None
    """The coordinates along the features, and a dataset's own attributes."""
    index: Any = None
    """A pandas frame's own columns. They are not stored, since `coords` holds their values."""

    @property
    def size(self) -> int:
        return sum(prod(variable.shape) for variable in self.variables)

    def spans(self) -> Iterator[tuple[Variable, slice]]:
        stops = accumulate(prod(variable.shape) for variable in self.variables)
        for variable, stop in zip(self.variables, stops, strict=True):
            yield variable, slice(stop - prod(variable.shape), stop)

    def coords_of(self, variable: Variable) -> Any:
        if self.coords is None:
            return {}
        others = [dim for dim in self.coords.dims if dim not in variable.sizes]
        return self.coords.drop_dims(others).coords

    def name(self, feature: int) -> str:
        """A feature in words, by its labels where it has them."""
        variable, span = next((v, span) for v, span in self.spans() if feature < span.stop)
        indexes = {} if self.coords is None else self.coords.indexes
        places = np.unravel_index(feature - span.start, variable.shape)
        words = [variable.name] if self.kind == "dataset" else []
        for dim, i in zip(variable.sizes, places, strict=True):
            label = indexes[dim][i] if dim in indexes else i
            text = f"{label:g}" if isinstance(label, float | np.floating) else str(label)
            words.append(text if isinstance(label, str) and len(places) == 1 else f"{dim}={text}")
        return " ".join(words) or variable.name

    def names(self) -> set[str]:
        """All that a result's own dimensions must keep clear of."""
        coords = () if self.coords is None else map(str, self.coords.variables)
        return {*coords, *(name for v in self.variables for name in (v.name, *v.sizes))}

    def labelled(
        self, values: Array, lead: Mapping[str, Array], attrs: Attrs = lambda _: {}
    ) -> xr.Dataset:
        """Values with the features last, on each variable's grid. `lead` labels the other axes."""
        import xarray as xr

        arrays = {}
        for variable, span in self.spans():
            part = values[..., span].reshape(values.shape[:-1] + variable.shape)
            arrays[variable.name] = (*lead, *variable.sizes), part, attrs(variable.attrs)
        coords = None if self.coords is None else self.coords.coords
        return xr.Dataset(arrays, coords).assign_coords(lead)

    def wrap(
        self, values: Array, name: str, lead: Mapping[str, Array], attrs: Attrs = lambda _: {}
    ) -> Any:
        """The same, in the type that the model was fitted on."""
        first = self.variables[0]
        if self.kind == "array":
            return values.reshape(values.shape[:-1] + first.shape)
        dataset = self.labelled(values, lead, attrs)
        if self.kind == "dataset":
            return dataset
        if self.kind == "dataarray":
            return dataset[first.name].rename(name)
        frame = dataset[first.name].to_pandas()
        return frame.set_axis(self.columns(), axis=values.ndim - 1)

    def columns(self) -> Any:
        """The labels of a table's features, as pandas had them."""
        import pandas as pd

        ((dim, size),) = self.variables[0].sizes.items()
        if self.index is not None:
            return self.index
        if self.coords is None or dim not in self.coords.indexes:
            return pd.RangeIndex(size)
        index = self.coords.indexes[dim]
        if index.nlevels == 1:
            return pd.Index(index.tolist(), name=self.coords[dim].attrs.get("long_name"))
        names = [None if name == f"{dim}_{i}" else name for i, name in enumerate(index.names)]
        return pd.MultiIndex.from_tuples(index.tolist(), names=names)

    def flatten(self, arrays: Mapping[str, Array]) -> Array:
        """The inverse of `labelled`, from each variable's values."""
        parts = []
        for variable in self.variables:
            values = arrays[variable.name]
            parts.append(values.reshape(*values.shape[: values.ndim - len(variable.sizes)], -1))
        return np.concatenate(parts, axis=-1)

    def wrap_modes(self, values: Array, name: str, attrs: dict[str, Any] | None = None) -> Any:
        """One value for each mode."""
        modes = np.arange(1, len(values) + 1)
        if self.kind == "array":
            return values
        if self.kind == "frame":
            import pandas as pd

            return pd.Series(values, pd.Index(modes, name="mode"), name=name)
        import xarray as xr

        return xr.DataArray(values, {"mode": modes}, "mode", name, attrs)
