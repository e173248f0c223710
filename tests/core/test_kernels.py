import numpy as np
import pytest
from truth import with_spectrum

from chunkpca.core.kernels import qr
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


def test_the_audit_sees_rounding_that_repeats():
    """Equal terms round the same way, so their error does not average out over the tiles."""
    tile = np.where(RNG.random((2048, 4)) < 0.01, 0.7, 0.1).astype("f4")
    found, noise = gram_of_tiles([tile] * 400, stride=2048 * 50)
    error = 400 * tile.T.astype("f8") @ tile - found
    np.testing.assert_allclose(noise.audit, error, rtol=1e-6)
    assert abs(error.diagonal()).max() > noise.spread.max()
