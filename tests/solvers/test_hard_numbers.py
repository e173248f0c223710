"""Inputs that break PCA libraries."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from truth import assert_right, decaying, reference, with_spectrum

from chunkpca import PCA, InputError, OptionError

pytestmark = pytest.mark.parametrize("solver", ["auto", "covariance", "tsqr", "gram", "krylov"])
RNG = np.random.default_rng(0)
BASE = decaying(300, 20) / 50


def one_large_column():
    return RNG.normal(size=(300, 20)) * np.r_[1, 1e8, np.ones(18)]


HARD = {
    "float32 plus 1e4": (BASE + 1e4).astype("f4"),
    "float64 plus 1e8": BASE + 1e8,
    "small variances under 1e8": with_spectrum(np.geomspace(1, 1e-5, 20), 300, 20) + 1e8,
    "drifting mean": (BASE + np.linspace(0, 1e4, 300)[:, None]).astype("f4"),
    "jumping mean": BASE + 1e7 * (np.arange(300) >= 100)[:, None] * RNG.normal(size=20),
    "float32 near 1e-25": (BASE * 1e-25).astype("f4"),
    "float32 near 1e25": (BASE * 1e25).astype("f4"),
    "one column 1e8 times the others": one_large_column(),
    "the same in float32": one_large_column().astype("f4"),
    "an outlier first": np.vstack([np.full(20, 1e6), BASE]),
    "int8": RNG.integers(-128, 128, (300, 20)).astype("i1"),
    "uint8": RNG.integers(0, 256, (300, 20)).astype("u1"),
    "int64": RNG.integers(0, 1000, (300, 20)) + 2**40,
    "bool": RNG.random((300, 20)) < 0.3,
    "float16": (BASE * 1000).astype("f2"),
    "big-endian": BASE.astype(">f4"),
    "long double": BASE.astype(np.longdouble),
    "complex": BASE + 1j * decaying(300, 20, seed=1) / 50,
    "complex64": (BASE + 1j * BASE[::-1] + 100j).astype("c8"),
    "duplicate columns": np.hstack([BASE[:, :10], -BASE[:, :10]]),
    "repeated variances": with_spectrum([2.0] * 12 + [1.0] * 8, 300, 20),
}


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("name", HARD)
def test_all_components_are_right(solver, name):
    x = HARD[name]
    pca = PCA(solver=solver).fit(da.from_array(x, (50, -1)))
    assert_right(pca, x.astype("f8") if name == "long double" else x)
    rebuilt = pca.inverse_transform(pca.transform(x))
    precision = 1e-5 if x.dtype.kind in "fc" and x.real.itemsize <= 4 else 1e-12
    np.testing.assert_allclose(rebuilt, x, rtol=0, atol=precision * abs(x.astype(complex)).max())


def test_singular_values_down_to_1e_minus_10(solver):
    spreads = np.geomspace(1, 1e-10, 30)
    x = with_spectrum(spreads, 3000, 30) if solver != "gram" else with_spectrum(spreads, 31, 3000)
    pca = PCA(30, solver=solver).fit(da.from_array(x, (1000, 1000)))
    assert_right(pca, x)
    np.testing.assert_allclose(pca.explained_variance_, spreads**2, rtol=1e-6)


def test_pure_noise(solver):
    x = np.random.default_rng(1).normal(size=(600, 600))
    assert_right(PCA(5, solver=solver).fit(x), x)


def test_more_copies_of_a_variance_than_a_sparse_block_has_vectors(solver):
    x = with_spectrum([3.0] * 25 + list(np.linspace(2, 1, 150)), 400, 300)
    assert_right(PCA(30, solver=solver).fit(scipy.sparse.csr_array(x)), x)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("offset", [0, 100])
def test_whitening_gives_zero_beyond_the_rank(solver, dtype, offset):
    x = (with_spectrum([3, 1], 200, 8) + offset).astype(dtype)
    scores = PCA(whiten=True, solver=solver).fit_transform(x)
    assert scores.dtype == dtype
    np.testing.assert_array_equal(scores[:, 2:], 0)
    np.testing.assert_allclose(scores[:, :2].std(axis=0, ddof=1), 1, rtol=1e-4)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("constant", [0, 0.1])
def test_a_scaled_constant_column_has_no_loading(solver, constant, form):
    x = BASE.copy()
    x[:, 3] = constant
    pca = PCA(19, scale=True, solver=solver).fit(form(x))
    np.testing.assert_array_equal(pca.components_[:, 3], 0)
    assert pca.explained_variance_.sum() == pytest.approx(19)


def test_data_that_never_vary(solver):
    pca = PCA(2, solver=solver, whiten=True).fit(np.full((5, 3), 0.1))
    np.testing.assert_array_equal(pca.explained_variance_ratio_, 0)
    np.testing.assert_array_equal(pca.transform(np.full((1, 3), 0.1)), 0)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("rows", [7, 50, 300])
def test_tied_loadings_give_the_first_the_positive_sign(solver, rows):
    x = BASE[:, :2] * [1, -37]
    pca = PCA(scale=True, solver=solver).fit(da.from_array(x, (rows, 1)))
    np.testing.assert_allclose(pca.components_[:, 0], np.sqrt(0.5))


@pytest.mark.parametrize("shape", [(10, 70_000), (500, 1), (2, 2)])
def test_extreme_shapes(solver, shape):
    x = np.random.default_rng(2).normal(size=shape)
    if solver == "covariance" and shape[1] > 10_000:
        with pytest.raises(ValueError, match="smallest that would do"):
            PCA(solver=solver, memory="2GB").fit(x)
    else:
        assert_right(PCA(solver=solver).fit(x), x)


def test_the_slower_lapack_drivers_take_over(solver, monkeypatch):
    x = with_spectrum(np.geomspace(1, 1e-7, 20), 100, 20)
    wanted = reference(x)[0]

    def fail(*args, **kwargs):
        raise np.linalg.LinAlgError("did not converge")

    monkeypatch.setattr(np.linalg, "svd", fail)
    monkeypatch.setattr(np.linalg, "eigh", fail)
    np.testing.assert_allclose(PCA(solver=solver).fit(x).explained_variance_, wanted, rtol=1e-6)


@pytest.mark.usefixtures("small_panels")
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.inf, "infinite"), (np.nan, "NaN")])
@pytest.mark.parametrize("place", [(0, 0), (0, 7), (123, 0), (123, 7), (299, 19)])
def test_a_bad_value_is_named_with_its_place(solver, value, word, place, form):
    x = BASE.copy()
    x[place] = value
    with pytest.raises(InputError, match=word) as error:
        PCA(2, solver=solver).fit(form(x))
    assert f"row {place[0]}, column {place[1]} " in str(error.value)


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (np.array([["a", "b"], ["c", "d"]]), {}, "text"),
        ([[1, "a"], [2, None]], {}, "not a rectangular array of numbers"),
        (BASE[:1], {}, "one sample"),
        (BASE[:0], {}, "no samples"),
        (BASE[:, :0], {}, "no features"),
        (BASE[:, 0], {}, "reshape"),
        (np.full((5, 3), np.nan), {}, "no samples"),
        (BASE * 1e170, {}, "too large or too small"),
        (BASE * 1e-170, {}, "too large or too small"),
        (BASE, {"n_components": 21}, "at most 20"),
        (BASE, {"n_components": 0}, "n_components=0"),
        (BASE, {"n_components": 1.5}, "n_components=1.5"),
        (BASE, {"memory": "lots"}, "must be bytes"),
        (BASE, {"weights": -np.ones(20)}, "not negative"),
    ],
)
def test_bad_input_names_its_cause(solver, x, options, words):
    with pytest.raises((InputError, OptionError), match=words):
        PCA(solver=solver, **options).fit(x)


def test_bad_sample_weights(solver):
    with pytest.raises(InputError, match="position 4 is -1"):
        PCA(solver=solver).fit(BASE, sample_weight=np.where(np.arange(300) == 4, -1, 1))
    with pytest.raises(InputError, match="sum to more than 1"):
        PCA(solver=solver).fit(BASE, sample_weight=np.full(300, 1 / 300))


def test_new_data(solver):
    pca = PCA(3, solver=solver).fit(BASE)
    np.testing.assert_allclose(pca.transform(BASE[5:6]), pca.transform(BASE)[5:6], atol=1e-12)
    np.testing.assert_allclose(pca.transform(BASE[5]), pca.transform(BASE)[5], atol=1e-12)
    with pytest.raises(InputError, match="20 features and the data 19"):
        pca.transform(BASE[:, 1:])


SINGLE = {
    "ordinary": lambda n, d: decaying(n, d),
    "offset": lambda n, d: decaying(n, d) + 1e4,
    "tiny": lambda n, d: decaying(n, d) * 1e-25,
    "huge": lambda n, d: decaying(n, d) * 1e25,
    "two values": lambda n, d: np.where(RNG.random((n, d)) < np.geomspace(0.5, 1e-3, d), 0.7, 0.1),
    "steep": lambda n, d: with_spectrum(np.geomspace(1, 1e-6, 12), n, d),
}


@pytest.mark.parametrize("name", SINGLE)
def test_single_precision_is_checked(solver, name, single_precision):
    """Data large enough for single precision, some of which it cannot handle."""
    shape = {"gram": (60, 20_000), "krylov": (400, 11_000)}.get(solver, (110_000, 32))
    x = SINGLE[name](*shape).astype("f4")
    pca = PCA(8, solver=solver)
    assert pca.plan(x).setting.single == (solver != "tsqr")
    assert_right(pca.fit(x), x)
    errors = abs(pca.explained_variance_ / reference(x)[0][:8] - 1)
    np.testing.assert_array_less(errors, pca.error_bound_ + 1e-10)
