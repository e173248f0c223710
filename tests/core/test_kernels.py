import numpy as np
import pytest
from truth import with_spectrum

from chunkpca.core.kernels import products, qr
from chunkpca.core.kernels.dither import dithered_gram
from chunkpca.core.kernels.products import gram_of_tiles, tiles_of

RNG = np.random.default_rng(0)
GRADED = with_spectrum(np.geomspace(1, 1e-10, 24), 6000, 24)
TALL = {
    "well conditioned": (RNG.normal(size=(6000, 24)) * np.geomspace(1, 1e12, 24), False),
    "graded": (GRADED, False),
    "dependent columns": (RNG.normal(size=(6000, 3)) @ RNG.normal(size=(3, 24)), False),
    "duplicate and zero columns": (GRADED[:, [0, 1, 1, 2, 0]] * [1, 1, 1, 0, -2], False),
    "the first rows mislead": (np.vstack([GRADED[:3000], GRADED[3000:, ::-1]]), True),
}


@pytest.mark.parametrize("name", TALL)
def test_triangles_keep_every_singular_value_and_use_householder_last(name, monkeypatch):
    x, needs_householder = TALL[name]
    calls, householder = [], qr.householder
    monkeypatch.setattr(qr, "householder", lambda *parts: calls.append(1) or householder(*parts))
    factor, error = qr.triangle_of(lambda: tiles_of(x, 1000), x.shape, 1e-9)
    assert bool(calls) == needs_householder
    assert error <= 1e-9
    sizes = np.maximum(np.linalg.norm(x, axis=0), 1e-300)
    found, wanted = (np.linalg.svd(a / sizes, compute_uv=False) for a in (factor, x))
    np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=2e-15 * wanted[0])


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-12])
def test_straightening_is_gram_schmidt(spread):
    rows = np.tril(RNG.normal(size=(6, 6)), -1) + np.diag([1, 1, 1, 1, 1, spread])
    basis = np.linalg.qr(RNG.normal(size=(50, 6)) + 1j * RNG.normal(size=(50, 6)))[0].T
    found = (rows * np.geomspace(1, 1e-20, 6)[:, None]) @ basis
    lengths = qr.straighten(found)
    np.testing.assert_allclose(abs(found @ basis.conj().T), np.eye(6), atol=1e-14 / spread**1.1)
    np.testing.assert_allclose(lengths, rows.diagonal() * np.geomspace(1, 1e-20, 6), rtol=1e-3)


def dithered(x, by_window):
    def tiles(dtype):
        return (x[i : i + 2048].astype(dtype) for i in range(0, len(x), 2048))

    wide = np.result_type(x, float)
    return dithered_gram(lambda: tiles(x.dtype), lambda: tiles(wide), 0, by_window)


def _few_values(rng, shape):
    return np.where(rng.random(shape) < 0.2, 0.7, -0.175)


def _stuck_in_each_tile(rng, shape):
    signs = rng.choice([-1, 1], (shape[0] // 2048, 1))
    return np.repeat(signs * rng.uniform(1, 2, shape[1]), 2048, axis=0)


def _spike_in_each_tile(rng, shape):
    x = rng.normal(size=shape)
    x[::2048] = rng.uniform(3e3, 4e3, x[::2048].shape)
    return x


NOT_RANDOM = {
    "few values": _few_values,
    "stuck": _stuck_in_each_tile,
    "spikes": _spike_in_each_tile,
    "squares of integers": lambda rng, shape: rng.integers(-700, 700, shape),
}


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("name", NOT_RANDOM)
def test_dither_makes_rounding_that_repeats_average_out(name, by_window):
    """The plain product is further off than the dithered one's noise allows."""
    x = NOT_RANDOM[name](np.random.default_rng(0), (2048 * 200, 8)).astype("f4")
    wanted = x.T.astype("f8") @ x
    found, sums, noise = dithered(x, by_window)
    assert noise.all()
    allowed = np.sqrt(np.outer(noise, noise))
    np.testing.assert_array_less(abs(found - wanted), allowed)
    assert (abs(gram_of_tiles(tiles_of(x, 2048)) - wanted) > allowed).any()
    sizes = np.sqrt(wanted.diagonal() * len(x))
    np.testing.assert_array_less(abs(sums - x.sum(axis=0, dtype="f8")), 3e-8 * sizes)


@pytest.mark.parametrize("by_window", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "c8"])
@pytest.mark.parametrize("rows", [slice(7, 8), slice(31_000, 31_001), slice(9000, 9700)])
def test_only_the_column_of_an_outlier_is_redone_in_double(rows, dtype, by_window):
    x = (RNG.normal(size=(40_001, 12)) * (1 + 2j if dtype == "c8" else 1)).astype(dtype)
    x[rows, 5] = -9999.9
    wide = x.astype(np.result_type(x, float))
    found, _, noise = dithered(x, by_window)
    np.testing.assert_array_equal(np.flatnonzero(noise == 0), [5])
    wanted = wide.conj().T @ wide
    sizes = np.sqrt(wanted.diagonal().real)
    allowed = np.sqrt(np.outer(noise, noise)) + 1e-13 * np.outer(sizes, sizes)
    np.testing.assert_array_less(abs(found - wanted), allowed)


def test_a_blas_that_adds_more_terms_in_a_row_is_allowed_more_noise(monkeypatch):
    def one_long_sum(tile):
        return np.add.accumulate(tile[:, :1] ** 2, dtype="f4")[-1:]

    monkeypatch.setattr(products, "gram", one_long_sum)
    assert products.blas_run.__wrapped__() == 4096


@pytest.mark.parametrize("shape", [(130, 2048), (61, 3000), (1, 2049)])
def test_scores_in_pieces_are_the_plain_product(shape, monkeypatch):
    monkeypatch.setattr(products, "blas_run", lambda: products.AVX512_RUN)
    x, vectors = RNG.standard_normal(shape, "f4"), RNG.standard_normal((shape[1], 32), "f4").T
    wanted = x.astype("f8") @ vectors.T
    np.testing.assert_allclose(products.scores_of(x, vectors), wanted, atol=3e-4)
