"""An EOF analysis of a masked, lazy sea surface temperature field, and of one more year."""

import numpy as np
import xarray as xr

from chunkpca import PCA

# 31 years of a seasonal cycle, an oscillation on the equator and noise, around an island.
rng = np.random.default_rng(0)
time = xr.DataArray(xr.date_range("1990", periods=372, freq="MS"), dims="time")
lat = xr.DataArray(np.arange(-60.0, 61, 5), dims="lat")
lon = xr.DataArray(np.arange(120.0, 290, 5), dims="lon")
index = xr.DataArray(np.sin(np.arange(372) / 7) + rng.normal(0, 0.3, 372), dims="time")
sst = 290 + np.cos(time.dt.month * np.pi / 6) * lat / 15
sst = sst + 2 * index * np.exp(-((lat / 12) ** 2) - ((lon - 230) / 40) ** 2)
sst = (sst + rng.normal(0, 0.3, sst.shape)).where(np.hypot(lat + 25, lon - 135) > 15)
sst = sst.assign_coords(time=time, lat=lat, lon=lon).assign_attrs(units="K").chunk(time=120)
past, new = sst.sel(time=slice(None, "2019")), sst.sel(time="2020")

eof = PCA(4, weights="coslat", anomalies="time.month").fit(past)
print("Share of variance:", eof.explained_variance_ratio_.values.round(3))
gaps = -eof.explained_variance_.diff("mode", label="lower")
print("Apart from the next mode, by North's rule:", (gaps > eof.north_errors()).values)
pattern = eof.patterns("covariance").sel(mode=1)  # In kelvin, on the grid: try pattern.plot().
print(f"Mode 1 at 0°N 230°E: {pattern.sel(lat=0, lon=230):.2f} K for one standard deviation")

# The model holds the climatology and the weights, and matches the grid by its labels.
scores = eof.transform(new.sortby("lat", ascending=False))
agreement = np.corrcoef(scores.sel(mode=1), index[-12:])[0, 1]
print(f"Correlation of 2020's first scores with the true index: {agreement:.3f}")

# Clouds hide a third of the values, and one mode fills them.
cloudy = sst.where(rng.random(sst.shape) > 1 / 3)
filler = PCA(1, anomalies="time.month", missing="iterate").fit(cloudy)
filled = cloudy.fillna(filler.inverse_transform(filler.transform(cloudy)))
error = (filled - sst).where(cloudy.isnull()).std().compute()
print(f"Error of the filled values: {error:.2f} K, where the noise is 0.30 K")
