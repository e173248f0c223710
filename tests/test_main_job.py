"""Known answers, and what a fit may read."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from counting import counted
from truth import assert_right, decaying, with_spectrum

import chunkpca
from chunkpca import PCA

POINTS = [(1, 2), (3, 3), (3, 5), (5, 4), (5, 6), (6, 5), (8, 7), (9, 8)]


def test_the_eight_points():
    pca = PCA(0.9).fit(POINTS)
    # Their covariance is [[50, 34], [34, 28]] / 7.
    np.testing.assert_array_equal(pca.mean_, [5, 5])
    np.testing.assert_allclose(pca.explained_variance_, [(39 + np.hypot(11, 34)) / 7])
    assert pca.total_variance_ == pytest.approx(78 / 7)
    assert (pca.n_components_, pca.n_samples_, pca.n_features_in_) == (1, 8, 2)


@pytest.mark.parametrize("name", ["tenx_counts_zarr", "iris", "wine_scaled", "dentate_gyrus_csr"])
@pytest.mark.parametrize("solver", ["auto", "tsqr", "krylov"])
def test_real_matrices_agree_with_r(realdata, references, name, solver):
    case = references[name]
    path = realdata / case["file"]
    x = pd.read_csv(path).select_dtypes("number").to_numpy() if path.suffix == ".csv" else path
    pca = PCA(0.99, scale=case["options"]["scale"], solver=solver).fit(x)
    assert pca.n_components_ == case["n_components_for_0.99"]
    assert pca.total_variance_ == pytest.approx(case["total_variance"], rel=1e-9)
    count = min(pca.n_components_, 10)
    wanted = case["explained_variance"][:count]
    np.testing.assert_allclose(pca.explained_variance_[:count], wanted, rtol=1e-6)
    np.testing.assert_allclose(pca.transform(x)[0, :3], case["scores_first_sample"], rtol=1e-4)


def test_fit_reads_once_and_scores_once_more(tmp_path):
    x = decaying(5000, 30, dtype="f4")
    source, reads = counted(x, (250, 30))
    assert PCA(5).plan(source).passes == 1
    assert reads() == 0
    pca = PCA(5).fit(source)
    scores = pca.transform(source)
    assert (reads(), pca.n_passes_) == (1, 1)
    assert (type(scores), scores.shape, scores.dtype) == (da.Array, (5000, 5), "f4")
    pca.save(tmp_path / "out.zarr", scores_of=source)
    assert reads() == 2
    wanted = (x - x.mean(axis=0, dtype="f8")) @ pca.components_.T
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out.zarr").scores, wanted, atol=2e-4)


@pytest.mark.usefixtures("small_panels")
def test_the_first_panels_show_that_a_covariance_will_not_do(monkeypatch):
    monkeypatch.setattr("chunkpca.solvers.covariance.PILOT_SHARE", 1e9)
    x = with_spectrum(np.geomspace(1, 1e-9, 5), 2400, 5)
    source, reads = counted(x, (24, 5))
    pca = PCA().fit(source)
    assert pca.solver_ == "tsqr"
    assert 1 < reads() < 1.2
    assert_right(pca, x)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_data_that_fit_in_the_budget_are_read_once(solver):
    source, reads = counted(decaying(200, 3000), (20, 3000))
    assert PCA(5, solver=solver).fit(source).n_passes_ > 1
    assert reads() == 1


def test_krylov_reads_once_a_pass_when_nothing_can_be_held():
    x = decaying(1500, 1500)
    source, reads = counted(x, (10, 1500))
    with pytest.raises(chunkpca.BudgetError) as refusal:
        PCA(5, memory=1).fit(source)
    assert reads() == 0
    pca = PCA(5, memory=str(refusal.value).split('memory="')[1].split('"')[0]).fit(source)
    assert pca.solver_ == "krylov"
    assert pca.n_passes_ * 0.85 < reads() <= pca.n_passes_
    assert_right(pca, x)


def test_a_flat_spectrum_is_handed_to_a_direct_solver():
    x = with_spectrum(np.linspace(1.001, 1, 1499), 1500, 2100)
    assert PCA(3).plan(x).solver == "krylov"
    pca = PCA(3).fit(x)
    assert pca.solver_ == "gram"
    np.testing.assert_allclose(pca.explained_variance_, np.linspace(1.001, 1, 1499)[:3] ** 2)


def test_a_share_that_needs_more_memory_than_there_is_raises():
    x = np.random.default_rng(0).normal(size=(1500, 2500)).astype("f4")
    with pytest.raises(chunkpca.BudgetError, match=r"takes at least [\d,]+ components"):
        PCA(0.99, memory="40MB").fit(x)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_sparse_data_too_large_to_be_dense(solver):
    """Two columns of the 400,000 hold a large offset, which must not cost the rest their digits."""
    rng, shape = np.random.default_rng(0), (400_000, 600)
    x = scipy.sparse.random_array(shape, density=1e-3, format="csr", rng=rng)
    x.data *= 1 / np.arange(1, 601)[x.indices]
    full = rng.normal(0, 0.01, (shape[0], 2))
    if solver == "gram":
        x, wanted = x.T, np.linalg.eigvalsh((x.T @ x).toarray())
        found = chunkpca.svd(x, 5, solver=solver, memory="400MB")[1] ** 2
    else:
        both = scipy.sparse.hstack([x, (full + 1e6) - 1e6]).tocsr()
        mean = both.mean(axis=0)
        wanted = np.linalg.eigvalsh((both.T @ both).toarray() / 4e5 - np.outer(mean, mean))
        pca = PCA(5, solver=solver, memory="300MB").fit(scipy.sparse.hstack([x, full + 1e6]))
        found = pca.explained_variance_ * (1 - 1 / 4e5)
    np.testing.assert_allclose(found, wanted[::-1][:5], rtol=1e-6)


def test_inputs_are_left_as_they_were():
    x = decaying(300, 400)
    unsorted = scipy.sparse.csr_array(([1.0, 2, 3, 4], [1, 0, 0, 0], [0, 2, 4]), shape=(2, 2))
    before = x.copy()
    for solver in "covariance", "tsqr", "gram", "krylov":
        for source in x, da.from_array(x, 100), da.from_array(x, (50, -1)).persist():
            np.asarray(PCA(3, solver=solver, scale=True).fit_transform(source))
            np.testing.assert_array_equal(source, before)
        assert_right(PCA(solver=solver).fit(unsorted), np.array([[2.0, 1], [7, 0]]))
        assert unsorted.indices.tolist() == [1, 0, 0, 0]


def test_a_dask_array_that_misstates_its_blocks():
    x = da.from_array(decaying(100, 4), (50, 4))
    with pytest.raises(chunkpca.InputError, match="chunks say"):
        PCA().fit(x.map_blocks(lambda block: block[1:]))
    with pytest.raises(chunkpca.InputError, match="holds float64"):
        PCA().fit(x.map_blocks(lambda block: block, dtype="i4", meta=np.empty((0, 0), "i4")))
