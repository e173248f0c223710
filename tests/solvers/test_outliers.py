"""Data on which rounding does not average out: the variances, their bounds, and the reads."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from truth import assert_bounded, decaying

import chunkpca
from chunkpca import PCA

pytestmark = pytest.mark.usefixtures("single_precision")


def spoilt(x, name):
    x, n = x.copy(), len(x)
    if name == "answers and one odd code":
        x = (x > np.median(x)).astype("i2")
        x[n // 10, 2] = 2100
    elif name == "one sentinel":
        x[n // 8, 7] = -9999
    elif name == "one huge cell":
        x[n // 8, 7] = -999_999
    elif name == "a row of sentinels":
        x[n // 3] = -9999
    elif name == "a stuck sensor":
        x[n // 10 : n // 7, 7] = -999.9
    elif name == "two stuck sensors":
        x[n // 10 : n // 7, [3, 7]] = -999.9, 777.7
    return x


FAULTS = ["answers and one odd code", "one sentinel", "a row of sentinels"]
STUCK = ["a stuck sensor", "two stuck sensors"]


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("k", [2, 12])
@pytest.mark.parametrize("name", FAULTS + STUCK)
def test_covariance_mends_an_outlier_within_its_one_read(name, k, scale):
    x = spoilt(np.random.default_rng(0).standard_normal((200_000, 24)), name)
    pca = PCA(k, scale=scale, solver="covariance")
    assert pca.plan(x).setting.single
    assert_bounded(pca.fit(x), x, scale=scale)
    assert pca.n_passes_ == 1
    np.testing.assert_allclose(pca.mean_, x.mean(axis=0), atol=1e-7 * x.std(axis=0).max())


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("name", FAULTS + STUCK)
@pytest.mark.parametrize(("solver", "shape"), [("krylov", (700, 600)), ("gram", (80, 6000))])
def test_solvers_of_several_passes(solver, shape, name, form):
    x = spoilt(decaying(*shape), name)
    pca = PCA(3, solver=solver)
    assert pca.plan(form(x)).setting.single
    assert_bounded(pca.fit(form(x)), x)


def test_one_outlier_costs_krylov_no_pass():
    x = decaying(2000, 900)
    clean, pca = (PCA(3, solver="krylov").fit(a) for a in (x, spoilt(x, "one sentinel")))
    assert pca.n_passes_ <= clean.n_passes_
    assert 1e-7 < pca.error_bound_.min() < 1e-6  # It stayed in single precision.


@pytest.mark.parametrize("name", ["a row of sentinels", "one huge cell"])
def test_one_outlier_costs_gram_no_pass(name):
    x = spoilt(decaying(100, 20_000, dtype="f4"), name)
    pca = PCA(3, solver="gram").fit(x)
    assert_bounded(pca, x)
    assert pca.n_passes_ == 2


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("solver", "n"), [("krylov", 1000), ("covariance", 100_000)])
def test_sparse_values_are_rounded_with_their_mean_in_them(solver, n, seed, weighted):
    rng = np.random.default_rng(seed)
    x = (rng.random((n, 40)) < 0.05) * 0.5
    x[:, 0] = rng.uniform(8, 8.6) + (rng.random(n) < 0.5) * rng.uniform(4.2, 4.5)
    options = {"weights": rng.uniform(0.9, 1.1, 40)} if weighted else {}
    assert_bounded(PCA(1, solver=solver, **options).fit(scipy.sparse.csr_array(x)), x, **options)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_huge_sample_weights(solver):
    x, weights = decaying(300, 200, dtype="f4"), np.full(300, 1e40)
    assert_bounded(PCA(3, solver=solver).fit(x, sample_weight=weights), x, sample_weight=weights)


@pytest.mark.parametrize("k", [1, 2])
def test_word_counts_with_one_spam_document(k):
    rng = np.random.default_rng(0)
    x = rng.poisson(3 / np.arange(1, 301), (30_000, 300)).astype("f4")
    x[0, 0] = 20_000
    assert_bounded(PCA(k, solver="krylov").fit(scipy.sparse.csr_array(x)), x)


@pytest.mark.parametrize("few_values", [False, True])
def test_thin_sparse_columns_that_nearly_repeat(few_values):
    rng = np.random.default_rng(0)
    net = scipy.sparse.random_array((20_000, 20), density=0.01, rng=rng, format="csr")
    gross = net.copy()
    gross.data *= 1 + 2e-3 * rng.standard_normal(net.nnz)
    if few_values:
        net.data[:] = rng.choice([9.99, 19.99], net.nnz)
        gross.data[:] = np.round(net.data * 1.19, 2) - 0.1
    x = scipy.sparse.hstack([net, gross], format="csr")
    assert_bounded(PCA(30).fit(x), x.toarray())


@pytest.mark.parametrize("solver", ["covariance", "tsqr", "krylov"])
def test_the_bound_covers_gaps_filled_under_an_offset(solver):
    x = decaying(20_000, 8) / 50 + 1e9
    x[np.random.default_rng(0).random(x.shape) < 0.2] = np.nan
    centred = x - 1e9
    filled = np.where(np.isnan(x), np.nanmean(centred, axis=0), centred)
    assert_bounded(PCA(4, missing="mean", solver=solver).fit(x), filled)


def test_the_bound_survives_saving_and_merging(tmp_path):
    x = spoilt(decaying(90_000, 24, dtype="f4"), "a stuck sensor")
    for i, part in enumerate(np.array_split(x, 3)):
        PCA(3, scale=True, solver="covariance").fit(part).save(tmp_path / f"{i}.zarr")
    assert_bounded(chunkpca.merge(sorted(tmp_path.glob("*.zarr"))), x, scale=True)


def test_sparse_dask_blocks_are_rebuilt_from_their_lazy_scores():
    x = decaying(60, 20)
    lazy = da.from_array(x, (10, -1)).map_blocks(scipy.sparse.csr_matrix)
    pca = PCA().fit(lazy)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(lazy)), x, atol=1e-9)
