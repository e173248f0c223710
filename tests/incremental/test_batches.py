"""Any batches, in any order, equal one fit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import assert_right, decaying, with_spectrum

import chunkpca
from chunkpca import PCA
from chunkpca.errors import AccuracyError, InputError, MismatchError, OptionError

rng = np.random.default_rng(0)
DATA = {
    "plain": decaying(120, 7),
    "offset": with_spectrum(np.logspace(0, -2, 7), 120, 7) + 1e8,
    "drifting": decaying(120, 7) + np.linspace(0, 1e6, 120)[:, None],
    "ill-conditioned": with_spectrum(np.logspace(0, -8, 7), 120, 7),
    "rank two": with_spectrum([3, 1], 120, 7),
    "complex": decaying(120, 7) + 1j * decaying(120, 7, seed=1),
    "float32": decaying(120, 7, dtype=np.float32) + np.float32(1e4),
    "int8": rng.integers(-128, 127, (120, 7), np.int8),
    "wide": decaying(30, 200),
}


@pytest.mark.parametrize("name", DATA)
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**31), st.integers(1, 30), *[st.booleans()] * 5)
def test_any_batches_equal_one_fit(name, seed, count, center, scale, weigh, weigh_rows, merging):
    x, rng = DATA[name], np.random.default_rng(seed)
    options = {"center": center, "scale": scale}
    options["weights"] = rng.uniform(0.5, 2, x.shape[1]) if weigh else None
    w = rng.choice([0, 0.25, 1, 3], len(x)) if weigh_rows else None
    k = 2 if name == "rank two" else 7
    cuts = np.sort(rng.choice(np.arange(1, len(x)), count - 1, replace=False))
    models = [PCA(k, **options) for _ in range(min(3, count) if merging else 1)]
    for i, rows in enumerate(np.split(rng.permutation(len(x)), cuts)):
        models[i % len(models)].partial_fit(x[rows], sample_weight=w if w is None else w[rows])
    assert_right(chunkpca.merge(models), x, sample_weight=w, **options)


@pytest.mark.parametrize("name", ["offset", "ill-conditioned", "complex"])
def test_saving_between_batches(name, tmp_path):
    x, path = DATA[name], tmp_path / "model.zarr"
    PCA().partial_fit(x[:1]).save(path)
    for batch in x[1:3], x[3:]:
        chunkpca.load(path).partial_fit(batch).save(path, overwrite=True)
    assert_right(chunkpca.load(path), x)


def test_many_rows_one_at_a_time_and_then_in_bulk():
    x = with_spectrum(np.logspace(0, -7, 5), 9000, 5) + 3
    pca = PCA()
    for batch in [*x[:1100, None], *np.split(x[1100:], 2)]:
        pca.partial_fit(batch)
    assert_right(pca, x)


def test_batches_of_different_types():
    parts = [DATA["int8"], DATA["float32"], DATA["complex"], DATA["plain"]]
    pca = PCA().partial_fit(scipy.sparse.csr_array(parts[0]))
    for part in parts[1:]:
        pca.partial_fit(part)
    assert_right(pca, np.vstack(parts))


@pytest.mark.parametrize("solver", ["auto", "sketch"])
def test_wholly_missing_batches(solver, tmp_path):
    x, blank = DATA["plain"], np.full((4, 7), np.nan)
    PCA(3, solver=solver).partial_fit(blank).save(tmp_path / "blank")
    pca = chunkpca.load(tmp_path / "blank").partial_fit(x[:50]).partial_fit(blank)
    pca = chunkpca.merge([tmp_path / "blank", pca.partial_fit(x[50:])])
    assert pca.n_samples_ == 120
    assert_right(pca, x)


def climate():
    values = decaying(48, 30).reshape(48, 5, 6) + 280
    values[:, 1, 2] = np.nan
    time = pd.date_range("2000-01-01", periods=48, freq="MS")
    coords = {"time": time, "lat": np.linspace(-60, 80, 5), "lon": np.arange(6) * 60.0}
    return xr.DataArray(values, coords, name="sst")


@pytest.mark.parametrize("solver", ["auto", "sketch"])
def test_months_on_flipped_grids_with_a_mask_weights_and_anomalies(solver, tmp_path):
    field = climate()
    flipped = field.isel(lat=slice(None, None, -1)).transpose("lon", "time", "lat")
    options = {"weights": "coslat", "anomalies": "time.month", "scale": True, "solver": solver}
    PCA(4, **options).partial_fit(field[40:45]).save(tmp_path / "a")
    one = chunkpca.load(tmp_path / "a").partial_fit(flipped.isel(time=slice(0, 17)))
    for month in 47, 45, 46:
        one.partial_fit(flipped.isel(time=month))
    both = chunkpca.merge([one, PCA(4, **options).fit(flipped.isel(time=slice(17, 40)))])

    monthly = field.groupby("time.month")
    anomalies = monthly - monthly.mean()
    prepared = anomalies / anomalies.std("time", ddof=1, skipna=False)
    prepared = (prepared * np.sqrt(np.cos(np.deg2rad(field.lat)))).fillna(0).values.reshape(48, -1)
    _, values, vectors = np.linalg.svd(prepared, full_matrices=False)
    np.testing.assert_allclose(both.explained_variance_, values[:4] ** 2 / 47, rtol=1e-9)
    found = both.components_.fillna(0).values.reshape(4, -1)
    np.testing.assert_allclose(abs(found @ vectors[:4].T), np.eye(4), atol=1e-8)
    np.testing.assert_allclose(both.mean_, monthly.mean())


@pytest.mark.parametrize("name", [name for name in DATA if name != "wide"])
def test_fit_then_more(name):
    x, k = DATA[name], 2 if name == "rank two" else None
    assert_right(PCA(k).fit(x[:60]).partial_fit(x[60:]), x)
    assert_right(chunkpca.merge([PCA(k).fit(x[:60]), PCA(k).fit(x[60:])]), x)


@pytest.mark.parametrize("k", [None, 2, 0.999])
@pytest.mark.parametrize("scale", [False, True])
def test_a_rank_deficient_fit_takes_data_in_new_directions(k, scale):
    x = np.vstack([DATA["rank two"], with_spectrum([1e-1, 1e-3, 1e-6], 60, 7, seed=1)])
    x[:, 3] = 0.1
    assert_right(PCA(k, scale=scale).fit(x[:120]).partial_fit(x[120:]), x, scale=scale)


def test_a_single_precision_covariance_is_used_while_it_is_good_enough(tmp_path, monkeypatch):
    monkeypatch.setattr("chunkpca.planning.costs.SINGLE_FROM", 0)
    x = decaying(100_000, 80, dtype=np.float32)
    first = PCA(5, solver="covariance").fit(x[:90_000])
    assert first._state.summary.noise.rounded.any()
    first.save(tmp_path / "first")
    pca = chunkpca.load(tmp_path / "first").partial_fit(x[90_000:95_000]).partial_fit(x[95_000:])
    merged = chunkpca.merge([PCA(5).fit(x[90_000:]), first])
    centred = x - x.mean(axis=0, dtype=float)
    truth = np.linalg.eigvalsh(centred.T @ centred)[::-1][:5] / (len(x) - 1)
    for model in pca, merged:
        np.testing.assert_allclose(model.explained_variance_, truth, rtol=1e-6)
        assert (abs(model.explained_variance_ / truth - 1) <= model.error_bound_).all()

    first.n_components, before = None, first._state
    with pytest.raises(AccuracyError, match="tsqr"):
        first.partial_fit(x[90_000:])
    assert first._state is before


def test_a_model_that_would_fill_gaps_takes_batches_without_any():
    x = DATA["plain"].copy()
    pca = PCA(missing="mean").fit(x[:60]).partial_fit(x[60:])
    assert_right(pca, x)
    x[3, 2] = np.nan
    with pytest.raises(InputError, match=r"row 3, column 2.*cannot be added"):
        pca.partial_fit(x)
    assert pca.n_samples_ == 120
    with pytest.raises(MismatchError, match="gaps were filled"):
        PCA(missing="mean").fit(x).partial_fit(DATA["plain"])


@pytest.mark.parametrize("options", [{"missing": "mean"}, {"solver": "gram"}, {"solver": "krylov"}])
def test_options_without_a_summary_are_refused(options):
    with pytest.raises(OptionError, match="--scheduler"):
        PCA(2, **options).partial_fit(DATA["plain"])


@pytest.mark.parametrize("solver", ["gram", "krylov", "gradient"])
def test_models_without_a_summary_are_refused(solver):
    x = DATA["wide"]
    pca = PCA(2, solver=solver).fit(x)
    with pytest.raises(MismatchError, match=f"the {solver} solver keeps none"):
        pca.partial_fit(x)
    with pytest.raises(MismatchError, match="Model 2 has no summary"):
        chunkpca.merge([PCA(2).partial_fit(x), pca])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda f: f.isel(lat=slice(1, None)), "lat=-60"),
        (lambda f: f.assign_coords(lon=f.lon + 1), "lon=1"),
        (lambda f: f.fillna(0), "masks differ"),
        (lambda f: f.where(f < f.max(), np.inf).where(f.notnull()), "infinite"),
        (lambda f: f.where(f < f.max()), "missing"),
        (lambda f: f[:0], "no samples"),
    ],
)
def test_a_failed_batch_changes_nothing(spoil, words):
    field = climate()
    pca = PCA(3).partial_fit(field[:24])
    with pytest.raises(InputError, match=words):
        pca.partial_fit(spoil(field[24:]))
    found = pca.partial_fit(field[24:]).explained_variance_
    np.testing.assert_allclose(found, PCA(3).fit(field).explained_variance_, rtol=1e-9)


@pytest.mark.parametrize(
    "other",
    [
        {"scale": True},
        {"center": False},
        {"weights": np.arange(1, 8)},
        {"solver": "sketch"},
        {"n_components": 3},
        {"whiten": True},
    ],
)
def test_merging_names_the_option_that_differs(other):
    x = DATA["plain"]
    with pytest.raises(MismatchError, match=next(iter(other))):
        chunkpca.merge([PCA(2).fit(x[:60]), PCA(**{"n_components": 2} | other).fit(x[60:])])
