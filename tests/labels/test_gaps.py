"""Scattered gaps, against plain NumPy."""

import dask.array as da
import numpy as np
import pytest
from fields import field, flat, noise
from truth import reference

from chunkpca import PCA, AccuracyError, InputError

PREPARED = {"weights": "coslat", "scale": True, "anomalies": "time.month"}
COSLAT = np.delete(np.repeat(np.sqrt(np.cos(np.deg2rad([80, 30, 0, -30]))), 5), 6)


def hidden(x, share=0.1):
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.nan, x)


def gappy_field():
    x = field(120).assign_coords(lat=[80, 30, 0, -30])
    x = x + (noise(120, 2) * [3, 2] @ noise(2, 20)).reshape(x.shape)
    return x.copy(data=hidden(x.values))


def climatology(x):
    return np.tile(np.nanmean(x.reshape(-1, 12, x.shape[1]), axis=0), (len(x) // 12, 1))


def filled_by_numpy(x, k, rounds):
    """Each gap's expected value under probabilistic PCA of the filled data, round after round."""
    gaps = np.isnan(x)
    filled, seen, width = np.where(gaps, climatology(x), x), 1 - gaps.mean(), x.shape[1]
    for _ in range(rounds):
        mean = climatology(filled)
        factor = COSLAT / (filled - mean).std(axis=0, ddof=1)
        variances, vectors = reference((filled - mean) * factor)
        level = variances[k:].sum() / (seen * width - k)
        signal = vectors[:k].T * (variances[:k] - level) @ vectors[:k]
        for i, (row, gap) in enumerate(zip((x - mean) * factor, gaps, strict=True)):
            known = signal[~gap][:, ~gap] + level * np.eye((~gap).sum())
            guess = signal[gap][:, ~gap] @ np.linalg.solve(known, row[~gap])
            filled[i, gap] = mean[i, gap] + guess / factor[gap]
    anomalies = filled - climatology(filled)
    return anomalies * COSLAT / anomalies.std(axis=0, ddof=1)


@pytest.mark.parametrize("chunks", [None, {"time": 70, "lat": 3, "lon": 3}])
@pytest.mark.parametrize("missing", ["mean", "iterate"])
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gram", "krylov"])
def test_filling_agrees_with_numpy(missing, solver, chunks):
    x = gappy_field()
    prepared = filled_by_numpy(flat(x), 2, 20 * (missing == "iterate"))
    variances, vectors = reference(prepared)
    x = x.chunk(chunks) if chunks else x
    pca = PCA(2, missing=missing, solver=solver, tol=1e-12, **PREPARED).fit(x)
    # Rounds stop at a thousandth of the noise.
    tol = 1e-6 if missing == "mean" else 1e-3
    np.testing.assert_allclose(pca.explained_variance_, variances[:2], rtol=tol)
    np.testing.assert_allclose(pca.transform(x), prepared @ vectors[:2].T, atol=3 * tol)
    assert pca.components_[:, 1, 1].isnull().all()


@pytest.mark.parametrize("level", [0.1, 0])
@pytest.mark.parametrize("k", [5, 12])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_iterate_recovers_hidden_values_to_the_noise(solver, k, level):
    truth = 1e4 + noise(300, 5) @ noise(5, 80)
    x = hidden(truth + level * noise(300, 80))
    pca = PCA(k, missing="iterate", solver=solver, tol=1e-10, max_iter=25).fit(x)
    errors = (pca.inverse_transform(pca.transform(x)) - truth)[np.isnan(x)]
    assert np.sqrt((errors**2).mean()) < (level or 1e-4)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_iterate_recovers_complex_values(solver, center):
    truth = (noise(90, 2) + 1j * noise(90, 2, seed=1)) @ (noise(2, 20) + 1j * noise(2, 20, seed=1))
    pca = PCA(2, missing="iterate", center=center, solver=solver).fit(x := hidden(truth))
    for model in pca, pca.rotate(method="promax"):
        np.testing.assert_allclose(model.inverse_transform(model.transform(x)), truth, atol=1e-3)


@pytest.mark.parametrize("missing", ["mean", "iterate"])
def test_masks_are_gaps_and_empty_samples_stay_empty(missing):
    x = hidden(np.round(10 * noise(40, 6)))
    x[5], x[:, 2] = np.nan, np.nan
    masked = np.ma.masked_array(np.nan_to_num(x, nan=-99).astype(np.int16), np.isnan(x))
    wanted = PCA(2, missing=missing).fit_transform(x)
    assert np.flatnonzero(np.isnan(wanted[:, 0])).tolist() == [5]
    for source in masked, da.from_array(masked, (25, 4), asarray=False):
        np.testing.assert_allclose(PCA(2, missing=missing).fit_transform(source), wanted, atol=1e-8)


@pytest.mark.parametrize("k", [1, 2, 3])
def test_iterate_copes_with_constants_and_all_the_modes(k):
    x = hidden(np.c_[noise(40, 2), np.full(40, 0.1)])
    pca = PCA(k, missing="iterate", scale=True).fit(x)
    assert pca.total_variance_ == pytest.approx(2)
    assert PCA(1, missing="iterate").fit(x[:, 2:]).total_variance_ == 0


@pytest.mark.parametrize("missing", ["mean", "iterate"])
def test_strips_of_features_are_filled_as_whole_samples_are(missing):
    x = hidden(noise(30, 3) @ noise(3, 60_000) + noise(30, 60_000))
    x[4], x[7, :35_000], x[:, 9] = np.nan, np.nan, np.nan
    by_strips = PCA(3, missing=missing, solver="gram", memory="90MB")
    lazy = da.from_array(x, (30, 10_000))
    assert by_strips.plan(lazy).tiling.length < 35_000
    wanted = PCA(3, missing=missing, solver="tsqr").fit(x).explained_variance_
    np.testing.assert_allclose(by_strips.fit(lazy).explained_variance_, wanted, rtol=1e-6)
    assert by_strips.n_samples_ == 29


def test_gaps_are_refused_by_default_with_the_choices():
    with pytest.raises(InputError, match=r'time \d+, lat \d, lon \d.*"mean" or missing="iterate"'):
        PCA(2).fit(gappy_field())


def test_unsettled_filling_is_an_error():
    with pytest.raises(AccuracyError, match="did not settle in 1 rounds"):
        PCA(2, missing="iterate", max_iter=1).fit(gappy_field())
