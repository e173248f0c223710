"""New data are aligned by label or refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import assert_same, curvilinear, field, frame, members, noise, two_grids
from truth import reference

from chunkpca import PCA, InputError, MismatchError


@pytest.mark.parametrize("seed", range(8))
def test_features_in_any_order_give_the_same_scores(seed):
    rng, x = np.random.default_rng(seed), two_grids().assign_coords(y=list("abc"))
    missing = "iterate" if seed % 2 else "drop"
    pca = PCA(3, scale=True, anomalies="time.month", missing=missing).fit(x)
    x.sst[3, 0, 0] = np.nan if seed % 2 else 1
    other = x.isel({dim: rng.permutation(x.sizes[dim]) for dim in ("lat", "lon", "y")})
    other = other.transpose(*rng.permutation(list(x.dims)).tolist())[rng.permutation(list(x))]
    other = other.chunk(lat=3, lon=2, time=20) if seed % 4 > 1 else other
    assert_same(pca.transform(other), pca.transform(x))
    assert_same(pca.reconstruction_error(other), pca.reconstruction_error(x))


@pytest.mark.parametrize("columns", [list("abcd"), None, [10, 11, 12, 13]])
def test_columns_are_matched_by_label(columns):
    x = frame(columns=columns)
    shuffled = x.iloc[:, [2, 0, 3, 1]]
    for pca in PCA(2).fit(x), PCA(2).fit(shuffled):
        assert_same(pca.transform(shuffled), pca.transform(x))
        assert_same(pca.transform(shuffled.iloc[3]), pca.transform(x.iloc[[3]]))
        with pytest.raises(MismatchError, match="'w' is not one of the model's"):
            pca.transform(x.set_axis(list("wxyz"), axis=1))


def test_levels_are_matched_by_name():
    x = xr.DataArray(noise(9, 3, 3), {"y": [0, 1, 2], "x": [0, 1, 2]}, ("time", "y", "x"))
    one, other = x.stack(cell=("y", "x")), x.stack(cell=("x", "y"))
    pca = PCA(2).fit(one)
    assert_same(pca.transform(other), pca.transform(one))


def test_single_precision_coordinates_match_their_doubles():
    x = field()
    pca = PCA(2).fit(x)
    assert_same(pca.transform(x.assign_coords(lat=[90, 30.1, 0, -30])), pca.transform(x))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.assign_coords(lon=x.lon + 0.01), "lon=0.01 is not one of the model's"),
        (lambda x: x.isel(lon=slice(4)), "20 features and the data 16, without .* lon=40"),
        (lambda x: x.isel(lon=[0, 1, 2, 3, 4, 4]), "20 features and the data 24"),
        (lambda x: x.rename(lon="x"), "without 'lon'"),
        (lambda x: x.drop_vars("lat"), "labels its features with 'lat'"),
        (lambda x: x.values, "labels its features with 'lat'"),
        (lambda x: x.where(x.lon != 20), "missing .* time 0, lat 0, lon 2"),
    ],
)
def test_another_grid_or_mask_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        PCA(2).fit(field()).transform(change(field()))


@pytest.mark.parametrize("counted", [False, True])
def test_a_curvilinear_grid_is_told_by_its_latitudes(counted):
    x = curvilinear()
    x = x.assign_coords(y=range(3), x=range(4)) if counted else x
    pca = PCA(2).fit(x)
    assert_same(pca.transform(x[0].T), pca.transform(x)[0])
    with pytest.raises(MismatchError, match="'nav_lat' differs"):
        pca.transform(x.assign_coords(nav_lat=x.nav_lat + 1))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("step", [40, [40]])
def test_one_new_month_uses_the_stored_climatology(step, lazy):
    x = field(48)
    pca, new = PCA(2, anomalies="time.month").fit(x[:36]), x.isel(time=step)
    wanted = xr.dot(
        (new - x[4:36:12].mean("time")).fillna(0), pca.components_.fillna(0), dim=x.dims[1:]
    )
    new = new.chunk(lat=2) if lazy else new
    scores = pca.transform(new)
    assert_same(scores, wanted.drop_attrs().assign_attrs(units="K"))
    assert pca.inverse_transform(scores).dims == new.dims
    assert pca.hotelling_t2(new).compute().shape == new.time.shape
    assert pca.reconstruction_error(new).compute().shape == new.time.shape


def test_an_unseen_month_is_named():
    x = field()
    pca = PCA(2, anomalies="time.month").fit(x[x.time.dt.month != 7])
    with pytest.raises(MismatchError, match="anomaly group 7"):
        pca.transform(x)


def test_a_new_dimension_holds_samples():
    pca, x = PCA(2, anomalies="time.month").fit(field()), members()
    assert_same(pca.transform(x).sel(member=1, drop=True), pca.transform(field()))


def test_weights_are_matched_by_label():
    x = frame(index=[f"row {i}" for i in range(30)])
    by_row, by_column = pd.Series(np.arange(30.0), x.index), pd.Series([1, 2, 3, 4], x.columns)
    wanted = reference(x.values, weights=by_column.values, sample_weight=by_row.values)[0]
    for data, weights in (
        (x, by_column[::-1]),
        (x, dict(by_column)),
        (xr.DataArray(x), by_column[::-1]),
    ):
        pca = PCA(weights=weights).fit(data, sample_weight=by_row[::-1])
        np.testing.assert_allclose(pca.explained_variance_, wanted)
