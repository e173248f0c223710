"""Patterns, outlier measures and rotations, against their definitions."""

from itertools import combinations

import numpy as np
import pytest
from fields import noise
from truth import decaying, prepared, reference

from chunkpca import PCA, OptionError

WEIGHTS = np.linspace(0.5, 2, 12)


def data(complex_values=False):
    x = decaying(80, 12)
    return x + 1j * decaying(80, 12, seed=1) if complex_values else x


@pytest.mark.parametrize("complex_values", [False, True])
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("method", [None, "varimax", "promax"])
def test_diagnostics_follow_their_formulas(method, whiten, complex_values):
    x = data(complex_values)
    pca = PCA(4, scale=True, weights=WEIGHTS, whiten=whiten).fit(x)
    pca = pca.rotate(method=method) if method else pca
    a = prepared(x, scale=True, weights=WEIGHTS) * np.sqrt(79)
    variances, vectors = (part[:4] for part in reference(a))
    plain, scores, centred = a @ vectors.conj().T, pca.transform(x), x - x.mean(axis=0)
    spread = scores.std(axis=0, ddof=1)[:, None]
    covariance = scores.conj().T @ centred / 79 / spread
    rebuilt = plain @ vectors / WEIGHTS * x.std(axis=0, ddof=1) + x.mean(axis=0)
    for found, wanted in (
        (spread[:, 0] ** 2, 1 if whiten else pca.explained_variance_),
        (pca.hotelling_t2(x), (abs(plain) ** 2 / variances).sum(axis=1)),
        (pca.reconstruction_error(x), (abs(a - plain @ vectors) ** 2).sum(axis=1)),
        (pca.inverse_transform(scores), rebuilt),
        (pca.patterns("covariance"), covariance),
        (pca.patterns("correlation"), covariance / x.std(axis=0, ddof=1)),
        (pca.patterns("regression"), covariance / spread),
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)
    leaders = pca.components_[np.arange(4), abs(pca.components_).argmax(axis=1)]
    np.testing.assert_allclose(leaders, abs(leaders), atol=1e-12)


def kaiser(loadings, normalize):
    """Varimax by turning one pair of axes at a time (Kaiser, 1958)."""
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True) if normalize else 1
    turned, k = loadings / sizes, loadings.shape[1]
    for i, j in list(combinations(range(k), 2)) * 200:
        z = turned[:, i] + 1j * turned[:, j]
        z *= np.exp(-0.25j * np.angle((z**4).sum() - (z**2).sum() ** 2 / len(z)))
        turned[:, i], turned[:, j] = z.real, z.imag
    return turned * sizes


def assert_loadings(pca, wanted):
    wanted = wanted[:, np.argsort(-(wanted**2).sum(axis=0))]
    found = pca.components_.T * np.sqrt(pca.explained_variance_)
    signs = np.sign((found * wanted).sum(axis=0))
    np.testing.assert_allclose(found, wanted * signs, atol=1e-6 * abs(wanted).max())


@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_rotations_agree_with_the_classic_algorithms(seed, normalize):
    x = decaying(80, 30, seed)
    variances, vectors = reference(x)
    wanted, pca = kaiser(vectors[:3].T * np.sqrt(variances[:3]), normalize), PCA(5).fit(x)
    assert_loadings(pca.rotate(3, normalize=normalize), wanted)
    fit = np.linalg.lstsq(wanted, wanted * abs(wanted) ** 3)[0]
    oblique = wanted @ fit * np.sqrt(np.linalg.inv(fit.T @ fit).diagonal())
    assert_loadings(pca.rotate(3, "promax", normalize=normalize), oblique)


def test_varimax_leaves_a_symmetric_start():
    x = noise(50, 2) @ [[1, 0.5], [0, 1]]
    found = PCA(scale=True).fit(x).rotate()
    np.testing.assert_allclose(found.explained_variance_, [1, 1])
    angle = np.arcsin(np.corrcoef(x.T)[0, 1]) / 2
    np.testing.assert_allclose(np.sort(found.components_), [[np.sin(angle), np.cos(angle)]] * 2)


@pytest.mark.parametrize("seed", range(20))
def test_varimax_settles_in_few_steps(seed, monkeypatch):
    monkeypatch.setattr("chunkpca.core.varimax._MOST_ROUNDS", 10)
    x = noise(60, 40, seed=seed) / np.arange(1, 41) ** (seed % 3) @ noise(40, 40)
    x = x + 1j * x[::-1] @ noise(40, 40) if seed % 4 == 0 else x
    pca = PCA(2 + seed % 7).fit(x)
    rotated = pca.rotate(normalize=seed % 5 > 0)
    assert rotated.explained_variance_.sum() == pytest.approx(pca.explained_variance_.sum())


def test_bad_requests_are_refused():
    pca = PCA(4).fit(noise(30, 2) @ noise(2, 6))
    for request, message in (
        (lambda: pca.rotate(5), "from 1 to 4"),
        (lambda: pca.rotate(3), "Only 2 of these 3"),
        (lambda: pca.rotate(2).rotate(), "already rotated"),
        (lambda: pca.rotate(2, "quartimax"), "varimax"),
        (lambda: pca.patterns("loadings"), "correlation, covariance"),
        (lambda: pca.rotate(2, "promax", power="4"), "power at least 1"),
        (lambda: pca.north_errors(0), "positive"),
    ):
        with pytest.raises(OptionError, match=message):
            request()
