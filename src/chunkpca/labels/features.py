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
        words = [variable.name] * (self.kind == "dataset")
        for dim, i in zip(
            variable.sizes, np.unravel_index(feature - span.start, variable.shape), strict=True
        ):
            label = indexes[dim][i] if dim in indexes else i
            named = isinstance(label, str) and len(variable.sizes) == 1
            words.append(
                label
                if named
                else f"{dim}={label:g}"
                if isinstance(label, float | np.floating)
                else f"{dim}={label}"
            )
        return " ".join(words) or variable.name

    def labelled(
        self, values: Array, lead: Mapping[str, Array], attrs: Attrs = lambda _: {}
    ) -> xr.Dataset:
        """Values with the features last, on each variable's grid. `lead` labels the other axes."""
        import xarray as xr

        arrays = {
            v.name: (
                (*lead, *v.sizes),
                values[..., span].reshape(values.shape[:-1] + v.shape),
                attrs(v.attrs),
            )
            for v, span in self.spans()
        }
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
        if self.coords is None or dim not in self.coords.indexes:
            return pd.RangeIndex(size)
        index = self.coords.indexes[dim]
        return index if index.nlevels > 1 else index.rename(self.coords[dim].attrs.get("long_name"))

    def flatten(self, arrays: Mapping[str, Any]) -> Array:
        """The inverse of `labelled`."""
        parts = []
        for variable in self.variables:
            values = arrays[variable.name].transpose(..., *variable.sizes).values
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
