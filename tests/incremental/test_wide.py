"""Wide increments: exact while they fit, refused before reading when not, or sketched."""

import re
import tracemalloc

import numpy as np
import pytest
from counting import counted
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import assert_right, decaying, reference, with_spectrum

import chunkpca
from chunkpca import PCA
from chunkpca.errors import BudgetError, MismatchError


@pytest.mark.parametrize("k", [3, None])
def test_increments_stay_in_budget_until_one_is_refused_unread(k):
    x, memory = np.random.default_rng(0).normal(size=(400, 12_000)), 80_000_000
    pca, taken = PCA(k, memory=memory), 0
    tracemalloc.start()
    try:
        with pytest.raises(BudgetError, match=r'solver="sketch".*--scheduler'):  # noqa: PT012
            for batch in np.split(x, 20):
                taken = len(pca.partial_fit(batch).explained_variance_) and pca.n_samples_
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < memory
    source, reads = counted(x[:20], (5, 12_000))
    with pytest.raises(BudgetError):
        pca.partial_fit(source)
    assert reads() == 0
    assert taken >= 40
    assert_right(pca, x[:taken])


def test_merging_and_solving_check_their_memory():
    x = decaying(300, 12_000)
    models = [PCA(3).partial_fit(part) for part in np.split(x, 3)]
    with pytest.raises(BudgetError, match="sketch"):
        chunkpca.merge(models, memory="60MB")
    pca = models[0].partial_fit(x[100:])
    pca.memory = "60MB"
    with pytest.raises(BudgetError) as refusal:
        pca.transform(x[:1])
    pca.memory = re.search(r'memory="(\w+)"', str(refusal.value))[1]
    assert_right(pca, x)


SPECTRA = {
    "flat": np.ones(90),
    "slow": np.arange(1.0, 91) ** -0.3,
    "fast": 0.7 ** np.arange(90),
    "step": np.where(np.arange(90) < 55, 1, 0.2),
}


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31), st.sampled_from(list(SPECTRA)), *[st.booleans()] * 5)
def test_the_sketch_bound_is_true(seed, spectrum, center, scale, weigh, weigh_rows, is_complex):
    rng, k = np.random.default_rng(seed), 1 + seed % 8
    x = with_spectrum(SPECTRA[spectrum], 500, 120, seed)
    if is_complex:
        x = x + 1j * with_spectrum(SPECTRA[spectrum], 500, 120, seed + 1)
    # Features that change size midway mislead the cuts that were made before.
    x[250:] *= rng.choice([0.01, 1, 30], 120) if seed % 2 else 1
    x[:200, :5] = 0
    x += rng.normal(size=120)
    options = {"center": center, "scale": scale}
    options["weights"] = rng.choice([0, 0.1, 1, 7], 120) if weigh else None
    w = rng.choice([0, 0.1, 1, 20], 500) if weigh_rows else np.ones(500)
    models = [
        PCA(k, solver="sketch", **options).partial_fit(x[rows], sample_weight=w[rows])
        for rows in np.split(np.arange(500), np.sort(rng.choice(49, 4, replace=False) + 1) * 10)
    ]
    while len(models) > 1:
        models.append(chunkpca.merge([models.pop(rng.integers(len(models))) for _ in range(2)]))
    truth = reference(x, sample_weight=w, **options)[0][:k]
    found, bound = models[0].explained_variance_, models[0].error_bound_
    assert (abs(found - truth) <= bound * truth).all()


@pytest.mark.parametrize("scale", [False, True])
def test_the_sketch_is_close_and_says_so_on_a_falling_spectrum(scale):
    x = decaying(3000, 500)
    pca = PCA(10, solver="sketch", scale=scale)
    for batch in np.split(x, 15):
        pca.partial_fit(batch)
    truth = reference(x, scale=scale)[0]
    error = 1 - pca.explained_variance_ / truth[:10]
    assert (error >= 0).all()
    assert error.max() < 1e-3
    # A factor of 58 rows must lose the 59th variance, so no bound on its loss can be less.
    assert (pca.error_bound_ * truth[:10] < 3 * truth[58]).all()
    assert len(pca._state.summary.factor) <= 2 * 58


def test_a_sketch_cannot_give_more_components_later():
    pca = PCA(2, solver="sketch").partial_fit(decaying(200, 300))
    pca.n_components = 150
    with pytest.raises(MismatchError, match="n_components"):
        pca.partial_fit(decaying(200, 300, seed=1))
