import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from truth import prepared, reference, with_spectrum

from chunkpca import PCA

X = with_spectrum([10, 6, 3.5] + [1] * 9, 600, 12) + 5
RNG = np.random.default_rng(0)
CASES = {
    "plain": X,
    "sorted": X[np.argsort(X @ reference(X)[1][0])],
    "drifting": X + np.linspace(0, 8, len(X))[:, None] * RNG.normal(size=12),
    "steep": with_spectrum([1000, 10, 0.1] + [0.01] * 9, 600, 12),
    "heavy tails": RNG.standard_t(2.5, X.shape) * ([10, 6, 3.5] + [1] * 9),
    "tiny": X * 1e-100,
    "huge": X * 1e100,
    "offset": X + 1e8,
    "single": X.astype(np.float32),
    "complex": X + 1j * with_spectrum([3, 2, 1], 600, 12, seed=1),
}
batches = pytest.mark.parametrize("batch_size", [None, 32, 1])


def descend(x, batch_size, sample_weight=None, **options):
    return PCA(3, solver="gradient", batch_size=batch_size, **options).fit(x, None, sample_weight)


def assert_near(pca, x, **options):
    wanted, vectors = (part[:3] for part in reference(x, **options))
    assert (abs(wanted / pca.explained_variance_ - 1) <= pca.error_bound_).all()
    assert (pca.error_bound_ <= 0.01).all()
    found = pca.components_[:, ~np.isnan(pca.components_[0])]
    assert (abs((found * vectors.conj()).sum(axis=1)) > 0.999).all()
    assert len(pca.loss_history_) <= 12


@batches
@pytest.mark.parametrize("case", CASES)
def test_finds_separate_variances_in_few_epochs(case, batch_size):
    assert_near(descend(CASES[case], batch_size), CASES[case])


@batches
def test_sparse_and_chunked_data(batch_size):
    x = np.where(RNG.random(X.shape) < 0.3, RNG.normal(size=X.shape), 0) * ([10, 6, 3.5] + [1] * 9)
    assert_near(descend(scipy.sparse.csr_array(x), batch_size), x)
    assert_near(descend(da.from_array(x, (170, 5)), batch_size), x)


@batches
def test_scale_weights_and_masks(batch_size):
    weights, counts = np.linspace(0.5, 2, 12), RNG.integers(0, 4, len(X))
    masked = np.insert(np.insert(X, 4, np.nan, axis=1), 7, np.nan, axis=0)
    own = {"scale": True, "weights": np.insert(weights, 4, np.nan)}
    pca = descend(masked, batch_size, np.insert(counts, 7, 1), **own)
    assert_near(pca, X, scale=True, weights=weights, sample_weight=counts)


@batches
def test_an_early_stop_reports_its_residual_and_loss(batch_size):
    x = with_spectrum(np.linspace(3, 1, 30), 200, 30)
    pca, a = descend(x, batch_size, max_iter=1), prepared(x)
    vectors, variances = pca.components_, pca.explained_variance_
    residuals = np.linalg.norm(vectors @ a.T @ a - variances[:, None] * vectors, axis=1)
    np.testing.assert_allclose(pca.error_bound_, residuals / variances, rtol=1e-9)
    assert pca.error_bound_.max() > 0.01
    before, after = pca.loss_history_
    assert before > after == pytest.approx(((a - a @ vectors.T @ vectors) ** 2).sum())


@batches
def test_modes_beyond_the_rank_have_no_variance(batch_size):
    pca = descend(with_spectrum([3, 1], 200, 10), batch_size)
    np.testing.assert_allclose(pca.explained_variance_, [9, 1, 0], rtol=0.01, atol=0)
    np.testing.assert_allclose(pca.components_ @ pca.components_.T, np.eye(3), atol=1e-12)


def test_the_seed_decides_the_answer():
    first, again, other = (descend(X, 32, random_state=seed).components_ for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
