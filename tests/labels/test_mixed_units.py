"""Patterns, rotations, whitening and outlier measures when features differ widely in size."""

import numpy as np
import pytest
import xarray as xr
from truth import decaying, with_spectrum

import chunkpca
from chunkpca import PCA, AccuracyError

RNG = np.random.default_rng(0)


def correlations(x, scores):
    x, scores = (a - a.mean(axis=0) for a in (x.astype("f8"), scores.astype("f8")))
    return (scores / np.linalg.norm(scores, axis=0)).T @ (x / np.linalg.norm(x, axis=0))


@pytest.mark.parametrize("in_single", [False, True])
@pytest.mark.parametrize("ratio", [1e-4, 1e-9, 1e-25])
@pytest.mark.parametrize(("n_large", "k"), [(100, 3), (2, 2)])
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gram", "krylov"])
def test_correlation_maps(solver, n_large, k, ratio, in_single, request):
    if in_single:
        request.getfixturevalue("single_precision")
    x = decaying(300, 200)
    x[:, :-n_large] *= ratio
    pca = PCA(k, solver=solver).fit(x)
    wanted = correlations(x, pca.transform(x))
    np.testing.assert_allclose(pca.patterns("correlation"), wanted, atol=3e-4)


@pytest.mark.parametrize(("solver", "error"), [("sketch", 1e-2), ("gradient", 5e-2)])
def test_correlation_maps_of_the_approximate_solvers(solver, error):
    x = decaying(300, 200)
    x[:, :100] *= 1e-9
    pca = PCA(2, solver=solver).fit(x)
    wanted = correlations(x, pca.transform(x))
    np.testing.assert_allclose(pca.patterns("correlation"), wanted, atol=error)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gram", "krylov"])
def test_varimax_of_modes_that_differ_by_1e9(solver, normalize, dtype, tmp_path):
    x = (decaying(300, 12) * np.r_[np.ones(5), 1e9, np.ones(6)]).astype(dtype)
    pca = PCA(4, solver=solver).fit(x)
    pca.rotate(normalize=normalize).save(tmp_path / "rotated.zarr")
    rotated = chunkpca.load(tmp_path / "rotated.zarr")
    scores = rotated.transform(x).astype("f8")
    standard = scores / np.sqrt(rotated.explained_variance_)
    np.testing.assert_allclose(np.cov(standard.T), np.eye(4), atol=1e-5)
    np.testing.assert_allclose(rotated.patterns(), correlations(x, scores), atol=1e-4)
    np.testing.assert_allclose(rotated.hotelling_t2(x), pca.hotelling_t2(x), rtol=1e-4)
    errors = rotated.reconstruction_error(x), pca.reconstruction_error(x)
    np.testing.assert_allclose(*errors, rtol=1e-5)
    moved = rotated.inverse_transform(scores) - pca.inverse_transform(pca.transform(x))
    np.testing.assert_allclose(moved / x.std(axis=0), 0, atol=1e-4)


@pytest.mark.usefixtures("single_precision")
@pytest.mark.parametrize(
    ("solver", "shape"),
    [
        ("covariance", (20_000, 30)),
        ("gram", (60, 3000)),
        ("krylov", (400, 300)),
        ("krylov", (60, 3000)),
    ],
)
def test_residuals_beside_large_columns_and_their_total(solver, shape):
    x = RNG.normal(size=shape)
    x[:, :2] *= 1e9
    x[:, 2] = x[:, 0] + x[:, 1]
    centred = x - x.mean(axis=0)
    large = np.linalg.qr(centred[:, :2])[0]
    wanted = ((centred - large @ (large.T @ centred))[:, 3:] ** 2).sum(axis=1)
    found = PCA(2, solver=solver).fit(x).reconstruction_error(x)
    np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.parametrize("k", [2, 3, 6, 13])
def test_promax_of_unscaled_wine_is_right_or_asks_for_scale(k):
    from sklearn.datasets import load_wine

    x = load_wine().data
    if k > 2:
        with pytest.raises(AccuracyError, match="scale=True"):
            PCA(k).fit(x).rotate(method="promax")
    pca = PCA(k, scale=k > 2).fit(x)
    rotated = pca.rotate(method="promax")
    scores = rotated.transform(x)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), rotated.explained_variance_, rtol=1e-8)
    wanted = pca.inverse_transform(pca.transform(x))
    np.testing.assert_allclose(rotated.inverse_transform(scores), wanted, atol=1e-7)


@pytest.mark.parametrize("second", [0.05, 0.01, 1e-4])
@pytest.mark.parametrize("seed", range(10))
def test_varimax_reaches_the_top_of_a_flat_ridge(seed, second):
    pca = PCA(3).fit(with_spectrum([1, second, second / 20], 200, 3, seed)).rotate()
    loadings = pca.components_.T * np.sqrt(pca.explained_variance_)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True)
    for i, j in (0, 1), (0, 2), (1, 2):
        z = (loadings[:, i] + 1j * loadings[:, j]) ** 2
        moment = ((z - z.mean()) ** 2).sum()
        assert abs(moment) - moment.real < 1e-9


@pytest.mark.parametrize(("dtype", "mean", "spread"), [("f2", 1013, 2.5), ("f4", 1e4, 2e-3)])
def test_a_spread_of_a_few_steps_is_whitened(dtype, mean, spread):
    x = (mean + spread * RNG.standard_normal((5000, 6))).astype(dtype)
    pca = PCA(3, whiten=True).fit(x)
    np.testing.assert_allclose(pca.transform(x).std(axis=0, ddof=1, dtype="f8"), 1, rtol=1e-4)
    assert pca.hotelling_t2(x).mean() == pytest.approx(3, rel=1e-3)
    assert pca.rotate(2).n_components_ == 2


@pytest.mark.parametrize("shape", [(2000, 8), (20, 5000)])
def test_modes_of_rounding_alone_are_not_whitened(shape):
    x = (with_spectrum([30, 10], *shape) * np.sqrt(shape[1]) + 1013).astype("f2")
    scores = PCA(6, whiten=True).fit_transform(x)
    np.testing.assert_array_equal(scores.any(axis=0), [True, True, False, False, False, False])


def test_each_variable_is_judged_by_its_own_type(tmp_path):
    coarse, fine = RNG.normal(size=(2, 500, 2))
    dims = "time", "station"
    data = xr.Dataset({"wind": (dims, coarse.astype("f2")), "pressure": (dims, 1e5 + fine / 10)})
    PCA(whiten=True).fit(data).save(tmp_path / "model.zarr")
    scores = chunkpca.load(tmp_path / "model.zarr").transform(data)
    np.testing.assert_allclose(scores.std("time", ddof=1), 1, rtol=1e-6)


@pytest.mark.parametrize("size", [1e-25, 1e19, 1e36])
def test_float32_results_neither_overflow_nor_vanish(size):
    x = (decaying(200, 400) * size).astype("f4")
    pca, centred = PCA(3).fit(x), x - x.mean(axis=0, dtype="f8")
    scores = centred @ pca.components_.T
    np.testing.assert_allclose(pca.transform(x), scores, atol=1e-5 * abs(scores).max())
    wanted = ((centred - scores @ pca.components_) ** 2).sum(axis=1)
    np.testing.assert_allclose(pca.reconstruction_error(x), wanted, rtol=1e-9)


def test_float32_scores_of_a_mode_that_is_a_small_difference():
    x = with_spectrum([1, 1, 3e-6], 2000, 30).astype("f4")
    pca = PCA(3, whiten=True).fit(x)
    wanted = (x - x.mean(axis=0, dtype="f8")) @ pca.components_.T / np.sqrt(pca.explained_variance_)
    np.testing.assert_allclose(pca.transform(x), wanted, atol=1e-5)
