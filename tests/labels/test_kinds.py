"""Labels, types and laziness, from the input to every result."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from counting import counted
from fields import assert_same, field, flat, frame, kinds, members, noise, two_grids
from truth import reference

from chunkpca import PCA, InputError, OptionError

KINDS = kinds()
SOLVERS = "covariance", "tsqr", "gram", "krylov"
PREPARED = {"weights": "coslat", "scale": True, "anomalies": "time.month"}


@pytest.mark.parametrize("kind", KINDS)
def test_all_modes_rebuild_the_input(kind):
    x, options = KINDS[kind]
    pca = PCA(**options).fit(x)
    restored = pca.inverse_transform(pca.transform(x))
    assert_same(restored, x)
    assert dask.is_dask_collection(restored) == dask.is_dask_collection(x)


@pytest.mark.parametrize("seed", range(12))
def test_any_order_and_chunking_of_a_dataset_gives_the_joined_matrix(seed):
    rng, sst = np.random.default_rng(seed), members()
    sst[0, 7] = np.nan
    wind = xr.DataArray(noise(2, 36, 3), dims=("member", "time", "y")).where(sst[..., 0, 0] > 0)
    data = xr.Dataset({"sst": sst, "wind": wind, "depth": sst[1, 0].drop_vars(["time", "member"])})
    joined = np.hstack([v.values.reshape(72, -1) for v in (sst, wind)])
    used = np.arange(72) != 7
    joined, months = joined[used], np.tile(sst.time.dt.month, 2)[used]
    joined = joined[:, ~np.isnan(joined[0])]
    for month in range(1, 13):
        joined[months == month] -= joined[months == month].mean(axis=0)
    variances, vectors = reference(joined, scale=True)
    for name, v in data.items():
        v = v.transpose(*rng.permutation(v.dims).tolist())
        data[name] = v.chunk({d: int(rng.integers(-(-n // 3), n + 1)) for d, n in v.sizes.items()})
    options = {"sample_dims": ["time", "member"], "scale": True, "anomalies": "time.month"}
    pca = PCA(3, solver=SOLVERS[seed % 4], tol=1e-12, **options).fit(data)
    np.testing.assert_allclose(pca.explained_variance_, variances[:3], rtol=1e-10)
    assert list(pca.components_) == ["sst", "wind"]
    scores = pca.transform(data).transpose("member", "time", "mode").values.reshape(72, 3)
    wanted = joined / joined.std(axis=0, ddof=1) @ vectors[:3].T
    np.testing.assert_allclose(scores[used], wanted, atol=1e-5)
    assert np.isnan(scores[7]).all()


def test_bounds_and_text_are_no_data():
    extras = {"time_bnds": (("time", "nb"), noise(36, 2)), "note": ("time", ["x"] * 36)}
    pca = PCA(2).fit(two_grids().assign(extras))
    assert pca.n_features_in_ == 20 + 3 + 1
    assert pca.components_.wind.dims == ("mode", "y")
    assert_same(pca.transform(two_grids().isel(time=3)), pca.transform(two_grids())[3])


def test_results_have_labels_and_units():
    x = field()
    pca = PCA(3, weights="coslat", anomalies="time.month").fit(x.transpose("lat", "lon", "time"))
    assert pca.components_.dims == ("mode", "lat", "lon")
    assert pca.components_.mode.values.tolist() == [1, 2, 3]
    xr.testing.assert_allclose(pca.mean_, x.groupby("time.month").mean())
    results = pca.transform(x), pca.mean_, pca.explained_variance_, pca.patterns(), pca.components_
    assert [result.attrs["units"] for result in results] == ["K", "K", "K^2", "1", "1"]
    assert pca.inverse_transform(results[0]).attrs == x.attrs


@pytest.mark.parametrize("name", ["lat", "latitude", "nav_lat"])
def test_coslat_is_finite_at_the_pole(name):
    x = field().rename(lat=name)
    weights = np.delete(np.repeat(np.sqrt(np.cos(np.deg2rad([90, 30.1, 0, -30]))), 5), 6)
    found = PCA(3, weights="coslat").fit(x).explained_variance_
    np.testing.assert_allclose(found, reference(flat(x), weights=weights)[0][:3], rtol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        pd.CategoricalIndex(list("abcd")),
        pd.period_range("2000", periods=4),
        pd.Index(["a", "a", 1, 2.5], name="what"),
    ],
)
def test_a_frame_keeps_its_own_index_and_columns(columns):
    x = frame(columns=columns, index=pd.period_range("2000", periods=30, freq="M"))
    pca = PCA(anomalies="time.month").fit(x)
    assert_same(pca.inverse_transform(pca.transform(x)), x)
    assert_same(pca.mean_, x.groupby(x.index.month.astype(int)).mean().rename_axis("month"))
    scores = pca.transform(x)
    assert_same(pca.inverse_transform(scores[2]), pca.inverse_transform(scores, 2))
    assert pca.hotelling_t2(x).index.equals(x.index)


def test_float32_gives_float32_results_and_a_double_model():
    x = field().astype(np.float32)
    pca = PCA(2).fit(x)
    results = pca.transform(x), pca.inverse_transform(pca.transform(x)), pca.hotelling_t2(x)
    assert {result.dtype for result in results} == {np.dtype(np.float32)}
    assert pca.components_.dtype == np.float64


def test_chosen_modes_rebuild_their_share():
    x = noise(30, 5)
    pca, vectors = PCA(4).fit(x), reference(x)[1][[0, 2]]
    wanted, scores = (x - x.mean(0)) @ vectors.T @ vectors + x.mean(0), pca.transform(x)
    labelled = xr.DataArray(scores, {"mode": [1, 2, 3, 4]}, ("sample", "mode"))
    for given, modes in (scores, [3, 1]), (scores[:, [2, 0]], [3, 1]), (labelled[:, [2, 0]], None):
        np.testing.assert_allclose(pca.inverse_transform(given, modes), wanted, atol=1e-12)
    assert_same(pca.inverse_transform(labelled.sel(mode=2)), pca.inverse_transform(labelled, 2))
    for modes in 0, 5, [], [1.5]:
        with pytest.raises(OptionError, match="from 1 to 4"):
            pca.inverse_transform(scores, modes)
    with pytest.raises(InputError, match="2 modes and the model has 4"):
        pca.inverse_transform(scores[:, :2])


@pytest.mark.parametrize("dask_backed", [True, False])
def test_results_are_lazy_and_never_rechunked(dask_backed):
    x = field().assign_coords(height=field().variable, phase=("time", noise(36)))
    pca = PCA(2, **PREPARED).fit(x)
    lazy, reads = counted(x, {"time": 20, "lat": 3, "lon": 2}, dask_backed)
    pca.plan(lazy)
    scores = pca.transform(lazy)
    results = scores, pca.inverse_transform(scores), pca.reconstruction_error(lazy)
    assert reads() == 0
    for result in (*results, pca.hotelling_t2(lazy)):
        assert not any("rechunk" in layer for layer in result.data.__dask_graph__().layers)
    assert_same(scores.compute(), pca.transform(x))
    assert reads() == 1


def test_coordinates_that_label_no_feature_are_not_computed():
    def fail(block):
        raise AssertionError("computed")

    x = field().chunk(time=20)
    height = da.zeros(x.shape).map_blocks(fail, meta=np.empty((0, 0, 0)))
    x = x.assign_coords(height=(x.dims, height), note=("time", height[:, 0, 0]))
    assert PCA(2, solver="gram").fit_transform(x).note.chunks


@pytest.mark.parametrize("solver", SOLVERS)
def test_preparation_adds_no_read(solver):
    counts = []
    for x, options in (field().fillna(280), {}), (field(), PREPARED):
        lazy, reads = counted(x, {"time": 20, "lat": 3, "lon": 2})
        PCA(2, solver=solver, **options).fit(lazy)
        counts.append(reads())
    assert counts == [1, 1] if solver in SOLVERS[:2] else counts[1] <= counts[0] + 1


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (field().rename(time="z").drop_vars("z"), {}, "none of them are time"),
        (field(), {"sample_dims": "t"}, "names 't'"),
        (noise(9, 3), {"sample_dims": "time"}, "axis numbers"),
        (field().assign_coords(time=range(36)), {"anomalies": "time.month"}, "needs dates"),
        (field(), {"anomalies": "time.moon"}, "no 'moon'"),
        (field().drop_vars("lat"), {"weights": "coslat"}, "needs a latitude"),
        (field(), {"weights": np.ones(7)}, "has shape"),
        (field(), {"weights": field().lat}, "lat=-30 lon=0 is -30"),
        (two_grids(), {"sample_dims": ("time", "y")}, "'sst' lacks the sample dimension 'y'"),
        (frame().assign(e="text"), {}, "column 'e' holds text"),
        (frame(), {"weights": {"a": 1}}, "no single value for 'b'"),
    ],
)
def test_bad_input_is_named(x, options, message):
    with pytest.raises((InputError, OptionError), match=message):
        PCA(2, **options).fit(x)
