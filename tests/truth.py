"""Answers from outside chunkpca, and data with known spectra."""

import numpy as np


def prepared(x, center=True, scale=False, weights=None, sample_weight=None):
    """The matrix whose SVD is the answer, in float64, divided by the root of n - 1."""
    x = np.asarray(x, np.result_type(x.dtype, np.float64))
    w = np.ones(len(x)) if sample_weight is None else np.asarray(sample_weight, float)
    centred = x - x[0]
    for _ in range(2):
        centred = centred - w @ centred / w.sum()
    x = centred if center else x
    if scale:
        spread = np.sqrt(w @ abs(centred) ** 2 / (w.sum() - 1))
        x = x / np.where(spread > 0, spread, 1)
    return x * (1 if weights is None else weights) * np.sqrt(w / (w.sum() - 1))[:, None]


def reference(x, **options):
    """Variances and signed components, by NumPy's SVD."""
    _, values, vectors = np.linalg.svd(prepared(x, **options), full_matrices=False)
    leaders = vectors[np.arange(len(vectors)), abs(vectors).argmax(axis=1)]
    return values**2, vectors * (abs(leaders) / leaders)[:, None]


def assert_right(pca, x, tol=1e-6, **options):
    """The first promise: variances, residuals and orthonormal components."""
    a = prepared(x, **options)
    found = np.asarray(pca.explained_variance_)
    vectors = np.asarray(pca.components_).reshape(len(found), -1)
    values = np.linalg.svd(a, compute_uv=False)[: len(found)]
    # An SVD in float64 resolves a singular value to some ε of the largest, and no better.
    unresolved = 2e-15 * values[0] * values
    wanted = np.where(values < 1e-13 * values[0], 0, values**2)
    np.testing.assert_array_less(abs(found - wanted), tol * wanted + unresolved + 1e-300)
    images = (a @ vectors.conj().T).conj().T @ a
    residuals = np.linalg.norm((images - found[:, None] * vectors) / (found[0] or 1), axis=1)
    np.testing.assert_array_less(residuals, np.sqrt(tol) * found / (found[0] or 1) + 1e-12)
    np.testing.assert_allclose(vectors @ vectors.conj().T, np.eye(len(found)), atol=1e-8)
    np.testing.assert_allclose(pca.total_variance_, (abs(a) ** 2).sum(), rtol=tol)


def assert_bounded(pca, x, **options):
    """`assert_right`, and each variance within its own `error_bound_`."""
    assert_right(pca, x, **options)
    found = np.asarray(pca.explained_variance_)
    values = np.linalg.svd(prepared(x, **options), compute_uv=False)[: len(found)]
    allowed = np.asarray(pca.error_bound_) * found + 4e-15 * values[0] * values
    np.testing.assert_array_less(abs(found - values**2), allowed)


def with_spectrum(spreads, n_samples, n_features, seed=0):
    """Centred data whose principal standard deviations are exactly `spreads`."""
    rng = np.random.default_rng(seed)
    left = rng.standard_normal((n_samples, len(spreads)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(rng.standard_normal((n_features, len(spreads))))[0]
    return (left * (np.asarray(spreads) * np.sqrt(n_samples - 1))) @ right.T


def decaying(n_samples, n_features, seed=0, dtype=np.float64):
    """A falling spectrum, noise and a mean, as real data have."""
    rng = np.random.default_rng(seed)
    rank = min(n_samples, n_features, 60)
    left = rng.standard_normal((n_samples, rank)) * 100 / np.arange(1, rank + 1) ** 0.75
    right = np.linalg.qr(rng.standard_normal((n_features, rank)))[0]
    noise = rng.normal(0, 0.5, (n_samples, n_features)) + rng.normal(5, 1, n_features)
    return (left @ right.T + noise).astype(dtype)
