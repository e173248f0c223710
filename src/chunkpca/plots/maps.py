"""Grids that have a latitude and a longitude."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

PIXELS = 480
_NAMES = {
    "latitude": ("lat", "latitude", "nav_lat", "lats", "xlat", "tlat", "geolat", "lat_rho"),
    "longitude": ("lon", "longitude", "nav_lon", "lons", "xlong", "tlong", "geolon", "lon_rho"),
}
_UNITS = {"latitude": ("degrees_n", "degree_n"), "longitude": ("degrees_e", "degree_e")}


def geography(field: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray] | None:
    """A field's latitude and longitude."""

    def find(kind: str) -> list[xr.DataArray]:
        return [
            coordinate
            for name, coordinate in field.coords.items()
            if coordinate.ndim
            and coordinate.dtype.kind in "iuf"
            and (
                str(name).lower() in _NAMES[kind]
                or coordinate.attrs.get("standard_name") == kind
                or str(coordinate.attrs.get("units", "")).lower().startswith(_UNITS[kind])
            )
        ]

    latitudes, longitudes = find("latitude"), find("longitude")
    return (latitudes[0], longitudes[0]) if latitudes and longitudes else None


def regridded(field: xr.DataArray, latitude: Any, longitude: Any) -> xr.DataArray:
    """A curvilinear field on a regular grid, each pixel taking the nearest cell's value.

    Drawn cell by cell, such a grid smears across the map at its seam and its displaced poles.
    """
    lat, lon = (
        c.broadcast_like(field).transpose(*field.dims).values for c in (latitude, longitude)
    )
    placed = (abs(lat) <= 90) & np.isfinite(lon)
    cells = _on_sphere(np.where(placed, lat, np.nan), lon)
    reach = np.hypot(*(np.linalg.norm(np.gradient(cells, axis=a), axis=-1) for a in (0, 1)))
    reach = 0.75 * np.where(np.isfinite(reach), reach, np.nanmedian(reach))[placed]
    lat, lon = lat[placed], lon[placed]
    lon = min((lon + 180) % 360 - 180, lon % 360, key=lambda turned: round(np.ptp(turned) / 10))
    y, x = np.linspace(lat.min(), lat.max(), PIXELS // 2), np.linspace(lon.min(), lon.max(), PIXELS)
    pixels = _on_sphere(*np.meshgrid(y, x, indexing="ij"))
    distance, nearest = KDTree(cells[placed]).query(pixels, distance_upper_bound=reach.max())
    nearest = np.minimum(nearest, len(reach) - 1)
    values = np.where(distance <= reach[nearest], field.values[placed][nearest], np.nan)
    return xr.DataArray(values, {"latitude": y, "longitude": x}, name=field.name, attrs=field.attrs)


def _on_sphere(lat: Any, lon: Any) -> Any:
    lat, lon = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
