"""The `weights` option, as one number for each feature."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError, OptionError
from chunkpca.labels.aligning import by_index, is_labelled, spread_over
from chunkpca.labels.features import Features, Variable

if TYPE_CHECKING:
    import xarray as xr

_LATITUDES = ("lat", "latitude", "nav_lat", "lats", "xlat", "tlat", "ulat", "geolat", "lat_rho")
_NORTH = ("degrees_north", "degree_north", "degrees_n", "degree_n", "degreesn", "degreen")


def feature_weights(given: Any, features: Features, labels: xr.Dataset | None) -> Array | None:
    if given is None:
        return None
    plain = not (isinstance(given, str | Mapping) or hasattr(given, "dims"))
    if plain and len(features.variables) > 1 and np.shape(given) == (features.size,):
        weights = np.asarray(given)
    else:
        parts = [_of_variable(given, v, features, labels).ravel() for v in features.variables]
        weights = np.concatenate(parts)
    if weights.dtype.kind not in "biuf":
        raise OptionError(f"weights must be real numbers, not {weights.dtype}.")
    if (bad := (weights < 0) | np.isinf(weights)).any():
        feature = int(bad.argmax())
        raise OptionError(
            f"The weight of {features.name(feature)} is {weights[feature]}. Weights must be "
            "finite and not negative."
        )
    return weights.astype(np.float64)


def _of_variable(
    given: Any, variable: Variable, features: Features, labels: xr.Dataset | None
) -> Array:
    if features.kind == "frame" and (isinstance(given, dict) or hasattr(given, "iloc")):
        import pandas as pd

        return by_index(pd.Series(given), features.columns(), "weights")
    if isinstance(given, Mapping):
        if variable.name not in given:
            raise OptionError(f"weights has no entry for the variable {variable.name!r}.")
        given = given[variable.name]
    if isinstance(given, str):
        given = _named(given, variable, labels)
    if features.coords is not None and is_labelled(given, variable.sizes):
        return spread_over(given, variable.sizes, features.coords, "weights")
    masked = np.ma.isMaskedArray(given)
    values = np.asarray(given.astype(float).filled(np.nan) if masked else given)
    if values.shape == (np.prod(variable.shape),):
        return values
    try:
        return np.broadcast_to(values, variable.shape)
    except ValueError:
        raise MismatchError(
            f"weights has shape {values.shape}, but the features have shape {variable.shape}."
        ) from None


def _named(name: str, variable: Variable, labels: xr.Dataset | None) -> Any:
    """``"coslat"``, a coordinate's name, or ``"sqrt:"`` and one."""
    coords = {} if labels is None else labels.coords
    usable = {str(k): v for k, v in coords.items() if set(v.dims) <= variable.sizes.keys()}
    if name == "coslat":
        latitude = _latitude(usable, variable)
        radians = str(latitude.attrs.get("units", "")).lower().startswith("rad")
        angle = latitude.astype(np.float64) * (1 if radians else np.pi / 180)
        if (abs(angle) > np.pi / 2 + 1e-5).any():
            raise OptionError(
                f"{latitude.name!r} has values beyond the poles, so it is no latitude."
            )
        return np.sqrt(np.maximum(np.cos(angle), 0))
    plain = name.removeprefix("sqrt:")
    if plain not in usable:
        raise OptionError(
            f'weights={name!r} is neither "coslat" nor a coordinate of the features, which are '
            f"{list(usable)}. Name one. In xarray, set_coords makes a variable one."
        )
    values = usable[plain].astype(np.float64)
    return values if plain == name else np.sign(values) * np.sqrt(abs(values))


def _latitude(coords: Mapping[str, Any], variable: Variable) -> Any:
    found = [
        coordinate
        for name, coordinate in coords.items()
        if name.lower() in _LATITUDES
        or coordinate.attrs.get("standard_name") == "latitude"
        or str(coordinate.attrs.get("units", "")).lower() in _NORTH
    ]
    if not found:
        raise OptionError(
            f'weights="coslat" needs a latitude among the features, but {variable.name!r} has '
            f"the coordinates {list(coords)}. Name one lat, or pass weights for each variable."
        )
    return max(found, key=lambda coordinate: coordinate.ndim)
