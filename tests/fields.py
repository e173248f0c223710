"""Labelled data of every kind, and ways to compare them."""

import numpy as np
import pandas as pd
import xarray as xr


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def field(n=36, seed=0, **calendar):
    """Monthly temperatures, with a seasonal cycle, a pole row and one cell of land."""
    values = 280 + noise(n, 4, 5, seed=seed) + 5 * np.sin(np.arange(n) * np.pi / 6)[:, None, None]
    values[:, 1, 1] = np.nan
    coords = {
        "time": xr.date_range("2000", periods=n, freq="MS", **calendar),
        "lat": np.float32([90, 30.1, 0, -30]),
        "lon": np.arange(5) * 10.0,
    }
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K", "long_name": "SST"})


def curvilinear():
    coords = {"nav_lat": (("y", "x"), 20 * noise(3, 4)), "nav_lon": (("y", "x"), noise(3, 4) + 9)}
    return xr.DataArray(noise(20, 3, 4), coords, ("time", "y", "x"), "ice")


def two_grids():
    others = {"wind": (("y", "time"), noise(3, 36)), "index": ("time", noise(36))}
    return xr.Dataset({"sst": field(), **others}, attrs={"title": "two grids"})


def members():
    return xr.concat([field(), field(seed=1)], pd.Index([1, 2], name="member"))


def frame(**axes):
    return pd.DataFrame(noise(30, 4), **{"columns": list("abcd"), **axes})


def flat(x):
    """A field with time first as a matrix, without the cells that are always missing."""
    values = x.values.reshape(len(x), -1)
    return values[:, ~np.isnan(values).all(axis=0)]


def assert_same(found, wanted, exact=False):
    """In type, labels, attributes and values."""
    if isinstance(wanted, xr.DataArray | xr.Dataset):
        (xr.testing.assert_identical if exact else xr.testing.assert_allclose)(found, wanted)
        assert found.attrs.keys() == wanted.attrs.keys()
    elif isinstance(wanted, pd.DataFrame):
        pd.testing.assert_frame_equal(found, wanted, check_dtype=False, check_exact=exact)
    elif isinstance(wanted, pd.Series):
        pd.testing.assert_series_equal(found, wanted, check_exact=exact)
    else:
        wanted = np.ma.filled(wanted.compute() if hasattr(wanted, "dask") else wanted, np.nan)
        np.testing.assert_allclose(np.asarray(found), wanted, rtol=0, atol=0 if exact else 1e-9)


def kinds():
    """Inputs, with their options, by name."""
    import dask.array as da

    f, ds, ens = field(), two_grids(), members()
    monthly, levels = {"anomalies": "time.month"}, pd.MultiIndex.from_product
    months = pd.date_range("2000", periods=30, freq="MS", tz="Europe/Paris", name="when")
    undecoded = {"units": "days since 0000-00-00", "calendar": "365_days"}
    image = xr.DataArray(
        noise(3, 6, 7),
        {"band": list("rgb"), "y": np.arange(6), "spatial_ref": 0},
        ("band", "y", "x"),
        "light",
        {"grid_mapping": "spatial_ref"},
    )
    odd = {"a": np.arange(3), "b": None, "scale_factor": 2, "e": {"x": 1}, "units": ["K"]}
    return {
        "prepared": (f, {"weights": "coslat", "scale": True, "whiten": True, **monthly}),
        "time last, lazy": (f.transpose("lon", "lat", "time").chunk(time=20, lat=3), monthly),
        "complex": (f.copy(data=f.values + 1j * noise(36, 4, 5)), monthly),
        "uncentred": (f, {"center": False, "weights": 1 + f.lon}),
        "360 days": (field(calendar="360_day", use_cftime=True), {"anomalies": "time.season"}),
        "no leap": (field(calendar="noleap", use_cftime=True), {"anomalies": "time.dayofyear"}),
        "undecoded": (f.assign_coords(time=("time", np.arange(36.0), undecoded)), {}),
        "own groups": (f.assign_coords(phase=("time", ["a", "b"] * 18)), {"anomalies": "phase"}),
        "no coordinates": (xr.DataArray(noise(20, 3, 4), dims=("time", "y", "x")), {}),
        "curvilinear": (curvilinear(), {"weights": "coslat"}),
        "members": (ens, {"sample_dims": ("time", "member"), **monthly}),
        "stacked cells": (f.stack(cell=("lat", "lon")), {"weights": "coslat"}),
        "stacked samples": (ens.stack(s=("member", "time")), {"sample_dims": "s", **monthly}),
        "image": (image, {"sample_dims": ("y", "x")}),
        "dataset": (ds, {"weights": {"sst": "coslat", "wind": 2, "index": 3}, **monthly}),
        "dataset, partly lazy": (ds.assign(wind=ds.wind.chunk(time=20, y=2)), {}),
        "variables named as results": (ds.rename(sst="mode", wind="month"), monthly),
        "dims named as results": (f.rename(lon="mode", lat="mean"), {}),
        "coords named as results": (f.assign_coords(scale=f.lat, scores=f.time.dt.day), {}),
        "odd attributes": (f.assign_attrs(odd).assign_coords({"my c": f.lat, "z": 2.0}), {}),
        "axes": (noise(5, 3, 6), {"sample_dims": (2, 0)}),
        "lazy axes": (da.from_array(noise(3, 20, 4), (2, 10, 2)), {"sample_dims": 1}),
        "masked": (np.ma.masked_invalid(f.values), {}),
        "lazy masked": (da.ma.masked_invalid(da.from_array(f.values, (20, 2, 3))), {}),
        "frame": (frame(index=months), {"anomalies": "when.month", "weights": [1, 2, 3, 4]}),
        "bare frame": (frame(columns=None), {}),
        "frame with levels": (
            frame(index=levels([["x", "y"], range(15)]), columns=levels([["p", "q"], [1, 2]])),
            {},
        ),
    }
