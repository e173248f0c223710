"""What only Krylov can get wrong: a start that misses a component, and single precision."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from truth import assert_bounded, assert_right, decaying, reference, with_spectrum

from chunkpca import PCA
from chunkpca.core.convergence import Next
from chunkpca.core.summaries.images import Images
from chunkpca.solvers import driver, krylov


@pytest.fixture
def out_of_core(monkeypatch, single_precision):
    """Small data take the path of large ones: an early first product, in single precision."""
    monkeypatch.setattr(krylov, "starts_early", lambda by_columns, at_hand: not by_columns)


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("option", ["scale", "weights"])
def test_unrelated_features_in_other_units_are_not_missed(option, early, request):
    if early:
        request.getfixturevalue("out_of_core")
    one, other = (x - x.mean(axis=0) for x in (decaying(300, 200, seed) for seed in (1, 2)))
    x = scipy.linalg.block_diag(one * 1e12, other)
    options = {"scale": True} if option == "scale" else {"weights": 1 / x.std(axis=0)}
    assert_right(PCA(2, solver="krylov", **options).fit(x), x, **options)


def test_a_lone_peak_on_a_flat_spectrum_is_found():
    squares = 1 - 1e-3 * np.random.default_rng(0).random(50_000)
    squares[5] = 1.05
    x = scipy.sparse.diags_array(np.sqrt(squares), format="csr")
    pca = PCA(1, center=False, tol=0.01, solver="krylov").fit(x)
    np.testing.assert_allclose(pca.singular_values_**2, 1.05, rtol=0.01)


@pytest.mark.parametrize("size", [1e-25, 1e25j])
@pytest.mark.parametrize("shape", [(900, 120), (120, 900)])
def test_polishing_mends_rough_values(shape, size, out_of_core, monkeypatch):
    answer = krylov.Search._answer

    def rough(search, ritz, verdict):
        assert search.single
        return answer(
            search, replace(ritz, values=ritz.values * 1.01), replace(verdict, next=Next.POLISH)
        )

    monkeypatch.setattr(krylov.Search, "_answer", rough)
    x = (decaying(*shape) * size).astype(np.result_type(np.float32, size))
    assert_right(PCA(5, solver="krylov").fit(da.from_array(x, (60, 60))), x)


@pytest.mark.parametrize("width", [1e-11, 1e-5, 1e-4])
def test_a_cluster_wider_than_the_block_is_not_taken_for_a_gap(width):
    cluster = 1 + width * np.random.default_rng(0).random(40)
    x = with_spectrum([*cluster, *np.linspace(0.1, 0.01, 100)], 600, 400)
    pca = PCA(3, solver="krylov")
    assert pca.plan(x).setting.width < len(cluster)
    assert_bounded(pca.fit(x), x)


@pytest.mark.parametrize("seed", range(12))
def test_modes_without_variance_have_no_residual(seed):
    rng = np.random.default_rng(seed)
    x, weights = rng.standard_normal((5, 36)), 10 ** rng.uniform(-3, 3, 36)
    assert_right(PCA(5, solver="krylov", weights=weights).fit(x), x, weights=weights)


@pytest.mark.parametrize("seed", range(10))
def test_the_bound_covers_long_sums_of_equal_terms(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 4))[:, rng.choice(4, 30_000, p=[0.99, 0.005, 0.003, 0.002])]
    pca = PCA(2, solver="krylov").fit(x)
    centred = (x - x.mean(axis=0)).astype(np.longdouble)
    products = (centred[:, None] * centred).sum(axis=2) / 2
    wanted = np.linalg.eigvalsh(products.astype(float))[:0:-1]
    error = abs(pca.explained_variance_ - wanted)
    np.testing.assert_array_less(error, pca.error_bound_ * wanted + 1e-15 * wanted[0])


def test_a_start_near_the_answer_does_not_hide_a_close_neighbour(monkeypatch):
    x = with_spectrum([1, 0.999, *np.full(298, 0.1)], 600, 300)
    vectors = reference(x)[1]
    start = (vectors[0] + 0.05 * vectors[1])[None]
    problem = driver.Fit._problem
    monkeypatch.setattr(driver.Fit, "_problem", lambda fit, fill, _: problem(fit, fill, start))
    monkeypatch.setattr(krylov.Krylov, "directions", lambda *_: (False,))
    assert_bounded(PCA(1, solver="krylov").fit(x), x)


def test_probes_see_rounding_that_the_steps_cannot(out_of_core, monkeypatch):
    """A product that loses the same share of everything is as symmetric as an exact one."""
    whole = Images.whole

    def lossy(images, vectors):
        return whole(images, vectors) * (1 - 1e-5 * (images.total.dtype == np.float32))

    monkeypatch.setattr(Images, "whole", lossy)
    x = decaying(900, 300).astype("f4")
    assert_bounded(PCA(3, solver="krylov").fit(x), x)
