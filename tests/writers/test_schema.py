"""Models and results through a store and back."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import assert_same, field, frame, kinds, noise, two_grids

import chunkpca
from chunkpca import PCA, StoreError

KINDS = kinds()
FITTED = "components_", "mean_", "scale_", "explained_variance_", "error_bound_"
pytestmark = pytest.mark.filterwarnings("error")


def assert_survives(pca, x, path):
    pca.save(path, scores_of=x)
    loaded, scores = chunkpca.load(path), pca.transform(x)
    for name in FITTED:
        assert_same(getattr(loaded, name), getattr(pca, name), exact=True)
    assert_same(loaded.transform(x), scores, exact=True)
    assert_same(loaded.inverse_transform(scores), pca.inverse_transform(scores), exact=True)
    np.testing.assert_array_equal(xr.open_zarr(path).scores, scores)
    return loaded


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_survives_and_can_be_refitted(kind, tmp_path):
    x, options = KINDS[kind]
    pca = PCA(2, **options).fit(x)
    loaded = assert_survives(pca, x, tmp_path / "model")
    assert_same(loaded.fit(x).explained_variance_, pca.explained_variance_)


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_a_rotated_model_that_fills_gaps_survives(method, tmp_path):
    x = field().where(noise(36, 4, 5, seed=2) < 1.5)
    pca = PCA(3, missing="iterate", whiten=True).fit(x).rotate(2, method)
    loaded = assert_survives(pca, x, tmp_path / "model")
    assert_same(loaded.hotelling_t2(x), pca.hotelling_t2(x), exact=True)
    assert_same(loaded.patterns(), pca.patterns(), exact=True)


@pytest.mark.parametrize("columns", [pd.interval_range(0, 4), ["a", 1, 2.5, "d"]])
def test_labels_stored_as_text_still_match(columns, tmp_path):
    x = frame(columns=columns)
    pca = PCA(2).fit(x)
    pca.save(tmp_path / "model")
    assert_same(chunkpca.load(tmp_path / "model").transform(x.iloc[:, ::-1]), pca.transform(x))


def test_plain_xarray_sees_the_original_grid(tmp_path):
    x, path = field(), tmp_path / "model"
    pca = PCA(3, anomalies="time.month").fit(x)
    pca.save(path, scores_of=x.chunk(time=20), outliers=True)
    stored = xr.open_zarr(path)
    for name in "components", "mean", "scale", "explained_variance", "singular_values":
        assert_same(stored[name], getattr(pca, f"{name}_"))
    assert_same(stored.hotelling_t2, pca.hotelling_t2(x))
    assert_same(stored.reconstruction_error, pca.reconstruction_error(x))
    assert stored.attrs["options"]["anomalies"] == "time.month"
    restored = pca.inverse_transform(pca.transform(x))
    assert_same(pca.inverse_transform(chunkpca.open(path)), restored)
    assert_same(pca.inverse_transform(stored), restored)
    assert_same(pca.inverse_transform(path), restored.values)


@pytest.mark.parametrize(
    "kind", ["time last, lazy", "no leap", "members", "lazy axes", "masked", "frame", "dataset"]
)
def test_written_scores_can_be_restored(kind, tmp_path):
    x, options = KINDS[kind]
    pca = PCA(**options).fit(x)
    chunkpca.write(pca.transform(x), tmp_path / "scores")
    restored = pca.inverse_transform(tmp_path / "scores")
    assert_same(restored, x if kind == "dataset" else getattr(x, "values", x))
    with pytest.raises(StoreError, match="no model"):
        chunkpca.load(tmp_path / "scores")


def test_every_kind_of_result_is_written_under_its_name(tmp_path):
    table, lazy = frame(), da.from_array(noise(30, 4), 20)
    tabular, plain, gridded = PCA(2).fit(table), PCA(2).fit(lazy), PCA(2).fit(two_grids())
    restored = plain.inverse_transform(plain.transform(lazy))
    results = [
        (tabular.components_, "components", ("mode", "feature")),
        (tabular.explained_variance_, "explained_variance", ("mode",)),
        (tabular.hotelling_t2(table), "hotelling_t2", ("sample",)),
        (tabular.inverse_transform(tabular.transform(table)), "restored", ("sample", "feature")),
        (restored + 1, "restored", ("sample", "feature")),
        (plain.transform(restored), "scores", ("sample", "mode")),
        (gridded.patterns(), "wind", ("mode", "y")),
        (PCA(2).fit(field().rename(lon="mean")).mean_, "mean", ("lat", "mean_label")),
    ]
    for i, (result, name, dims) in enumerate(results):
        chunkpca.write(result, tmp_path / str(i))
        stored = xr.open_zarr(tmp_path / str(i))[name]
        assert stored.dims == dims
        np.testing.assert_array_equal(stored, result[name] if name == "wind" else result)
