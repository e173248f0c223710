"""The samples of one input: their labels, groups and weights, and results with a row for each."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.data import Data
from chunkpca.errors import InputError, OptionError
from chunkpca.labels.aligning import by_index, is_labelled, spread_over
from chunkpca.labels.dims import holds_dates

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Samples:
    kind: str
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: xr.Dataset | None = None
    """The coordinates along the samples, and the scalar ones."""
    index: Any = None
    """A pandas frame's own index."""

    @classmethod
    def of(cls, data: Data, dims: tuple[str, ...], shape: tuple[int, ...]) -> Samples:
        if data.labels is None:
            return cls(data.kind, dims, shape)
        coords = data.labels.coords.to_dataset()
        coords = coords.drop_dims([dim for dim in coords.dims if dim not in dims])
        return cls(data.kind, dims, shape, coords, data.labels.encoding.get("index"))

    @property
    def size(self) -> int:
        return prod(self.shape)

    def groups(self, anomalies: str | None) -> Array | None:
        """Each sample's label, as numbers, dates or text."""
        if anomalies is None:
            return None
        name, _, part = anomalies.partition(".")
        if self.coords is not None and anomalies in self.coords.variables:
            name, part = anomalies, ""
        coordinate = self._coordinate(name, anomalies)
        if part and not (holds_dates(coordinate) or coordinate.dtype.kind == "m"):
            raise InputError(
                f"anomalies={anomalies!r} needs dates, but {name!r} holds {coordinate.dtype} "
                "values. Decode the time, or add a coordinate that names each sample's group."
            )
        if coordinate.isnull().any():
            raise InputError(f"{name!r} has missing labels, so those samples have no group.")
        if part:
            if not hasattr(getattr(coordinate.dt, part, None), "dims"):
                raise OptionError(f"Dates have no {part!r}. Try month, dayofyear, season or hour.")
            coordinate = getattr(coordinate.dt, part)
        labels = coordinate.variable.set_dims(dict(zip(self.dims, self.shape, strict=True)))
        labels = labels.transpose(*self.dims).values.ravel()
        return np.asarray(
            labels if labels.dtype.kind in "biufmM" else np.array(labels.tolist(), str)
        )

    def _coordinate(self, name: str, anomalies: str) -> xr.DataArray:
        coords = {} if self.coords is None else {str(k): v for k, v in self.coords.coords.items()}
        found: list[xr.DataArray] = (
            [coords[name]]
            if name in coords
            else [v for v in coords.values() if v.attrs.get("long_name") == name]
            or [v for v in coords.values() if name == "time" and holds_dates(v)]
        )
        dated = [key for key, v in coords.items() if holds_dates(v) and hasattr(v.dt, name)]
        if not found and dated:
            raise InputError(f"{name!r} is a part of a date. Give anomalies='{dated[0]}.{name}'.")
        if len(found) != 1:
            raise InputError(
                f"anomalies={anomalies!r} needs a sample coordinate {name!r}, but these data "
                f"have {list(coords) or 'no labels'}. Pass labelled data that have it."
            )
        return found[0]

    def weights(self, given: Any) -> Array | None:
        if given is None:
            return None
        sizes = dict(zip(self.dims, self.shape, strict=True))
        if self.index is not None and hasattr(given, "iloc"):
            given = by_index(given, self.index, "sample_weight")
        elif self.coords is not None and is_labelled(given, sizes):
            given = spread_over(given, sizes, self.coords, "sample_weight")
        weights = np.asarray(given)
        if weights.dtype.kind not in "biuf":
            raise InputError(f"sample_weight must be real numbers, not {weights.dtype}.")
        if weights.shape not in (self.shape, (self.size,), ()):
            raise InputError(
                f"sample_weight has shape {weights.shape}, but the samples have {self.shape}."
            )
        weights = np.broadcast_to(weights.astype(np.float64, copy=False).ravel(), self.size)
        if not (good := (weights >= 0) & (weights < np.inf)).all():
            i = int(good.argmin())
            raise InputError(
                f"The sample weight at position {i} is {weights[i]}. Each sample needs a finite "
                "weight that is not negative."
            )
        return weights

    def labelled(self, values: Any, name: str, attrs: dict[str, Any] | None = None) -> xr.DataArray:
        """One value for each sample, or one for each sample and mode."""
        import xarray as xr

        dims = (*self.dims, "mode")[: values.ndim]
        array = xr.DataArray(
            values, None if self.coords is None else self.coords.coords, dims, name, attrs
        )
        if values.ndim > len(self.dims):
            array = array.assign_coords(mode=np.arange(1, values.shape[-1] + 1))
        return array

    def wrap(self, values: Any, name: str, attrs: dict[str, Any] | None = None) -> Any:
        """The same, in the type that the data came in."""
        if self.kind == "array":
            return values
        if self.kind != "frame":
            return self.labelled(values, name, attrs)
        import pandas as pd

        if values.ndim == 1:
            return pd.Series(values, self.index, name=name)
        return pd.DataFrame(values, self.index, pd.RangeIndex(1, values.shape[1] + 1, name="mode"))
