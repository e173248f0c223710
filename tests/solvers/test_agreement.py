"""One suite through every exact solver and many chunkings."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from truth import assert_right, decaying, prepared, reference, with_spectrum

import chunkpca
from chunkpca import PCA

SOLVERS = ["auto", "covariance", "tsqr", "gram", "krylov"]
X = decaying(210, 130)


def stored(x, **layout):
    return zarr.create_array({}, data=x, config={"write_empty_chunks": True}, **layout)


def filtered(x):
    """Chunks of unknown size, some of which turn out to be empty."""
    padded = np.vstack([np.full((30, x.shape[1]), -1e9), x])
    lazy = da.from_array(padded, (15, -1))
    return lazy[lazy[:, 0] > -1e9]


FORMS = {
    "numpy": lambda x: x,
    "fortran": np.asfortranarray,
    "rows": lambda x: da.from_array(x, (50, -1)),
    "single rows": lambda x: da.from_array(x, (1, -1)),
    "columns": lambda x: da.from_array(x, (-1, 17)),
    "both": lambda x: da.from_array(x, (64, 50)),
    "ragged": lambda x: da.from_array(x, ((3, 0, 1, 150, 56), (1, 100, 0, 29))),
    "unknown": filtered,
    "zarr": lambda x: stored(x, chunks=(40, 130)),
    "zarr columns": lambda x: stored(x, chunks=(210, 9)),
    "one chunk": lambda x: stored(x, chunks=x.shape),
    "sharded": lambda x: stored(x, chunks=(10, 65), shards=(70, 130)),
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
    "coo": scipy.sparse.coo_array,
    "sparse blocks": lambda x: da.from_array(x, (60, 70)).map_blocks(scipy.sparse.csr_matrix),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_variances_components_signs_and_scores(solver, form):
    source = FORMS[form](X)
    pca = PCA(6, solver=solver).fit(source)
    assert solver in ("auto", pca.solver_)
    assert_right(pca, X)
    np.testing.assert_allclose(pca.components_, reference(X)[1][:6], atol=2e-4)
    scores = pca.transform(source)
    assert scores.shape == (210, 6)
    np.testing.assert_allclose(scores, (X - X.mean(axis=0)) @ pca.components_.T, atol=1e-9)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("form", ["numpy", "rows", "columns", "both", "zarr", "one chunk", "csr"])
@pytest.mark.parametrize("solver", SOLVERS[1:])
def test_every_preparation_in_many_panels(solver, form):
    rng = np.random.default_rng(1)
    options = {"scale": True, "weights": rng.uniform(0.1, 2, 130)}
    counts = rng.integers(0, 4, 210)
    pca = PCA(5, solver=solver, **options).fit(FORMS[form](X), sample_weight=counts)
    assert_right(pca, np.repeat(X, counts, axis=0), **options)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("share", [0.5, 0.99, 1.0])
def test_a_share_takes_the_fewest_components_that_hold_it(solver, share):
    x = with_spectrum(np.geomspace(1, 0.05, 90), 200, 120)
    ratios = np.cumsum(reference(x)[0]) / reference(x)[0].sum()
    pca = PCA(share, solver=solver).fit(x)
    assert pca.n_components_ == (90 if share == 1 else (ratios < share).sum() + 1)
    assert_right(pca, x)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", ["numpy", "both", "csr"])
def test_svd_is_not_centred(solver, form):
    source = FORMS[form](X)
    u, s, vt = chunkpca.svd(source, 5, solver=solver)
    left, values, right = np.linalg.svd(X, full_matrices=False)
    assert isinstance(u, da.Array) == (form == "both")
    np.testing.assert_allclose(s, values[:5], rtol=1e-6)
    np.testing.assert_allclose(np.asarray(u.T @ u), np.eye(5), atol=1e-6)
    best = left[:, :5] * values[:5] @ right[:5]
    np.testing.assert_allclose(np.asarray(u) * s @ vt, best, atol=1e-4 * abs(best).max())


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_field_chunked_on_every_axis(solver):
    field = da.from_array(X.reshape(210, 10, 13), (70, 4, 5))
    pca = PCA(4, solver=solver).fit(field)
    assert pca.components_.shape == (4, 10, 13)
    assert_right(pca, X)
    wanted = prepared(X) @ reference(X)[1][:4].T * np.sqrt(209)
    np.testing.assert_allclose(pca.transform(field), wanted, atol=0.05)


@pytest.mark.parametrize("solver", ["gram", "covariance", "krylov"])
@pytest.mark.parametrize("lazy", [False, True])
def test_reading_across_the_chunks_in_slabs(solver, lazy):
    """The budget holds neither the array nor a band of it, so chunks are read more than once."""
    x = decaying(60, 40_000) if solver == "gram" else decaying(60_000, 40)
    chunks = {"gram": (2, -1), "covariance": (-1, 1), "krylov": (-1, 1)}[solver]
    source = da.from_array(x, chunks)
    source = source if lazy else stored(x, chunks=source.chunksize)
    with pytest.raises(chunkpca.BudgetError) as refusal:
        PCA(3, solver=solver, memory="1MB").plan(source)
    memory = str(refusal.value).split('memory="')[1].split('"')[0]
    pca = PCA(3, solver=solver, memory=memory)
    assert pca.plan(source).tiling.reads > 1
    assert_right(pca.fit(source), x)


def test_row_order_and_threads_change_nothing():
    import dask

    shuffled = X[np.random.default_rng(0).permutation(len(X))]
    first = PCA(6).fit(X)
    for config in {"scheduler": "sync"}, {"num_workers": 9}:
        with dask.config.set(config):
            again = PCA(6).fit(da.from_array(shuffled, (7, -1)))
        np.testing.assert_allclose(again.components_, first.components_, atol=1e-10)
