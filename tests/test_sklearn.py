import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks as checks
from truth import decaying

import chunkpca
from chunkpca.sklearn import PCA


@pytest.fixture(scope="module")
def iris():
    return load_iris(return_X_y=True, as_frame=True)


def expected_failures(pca):
    reason = (
        "n_components=None gives one mode for each row of wide data, so repeated rows add modes of "
        "no variance that weights do not. With a count or a share, the same check passes."
    )
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names if pca.n_components is None else (), reason)


@checks.parametrize_with_checks(
    [PCA(), PCA(0.99, scale=True, whiten=True)], expected_failed_checks=expected_failures
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_get_feature_names_out_error,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
    ],
)
def test_checks_of_names_and_output(check):
    check("PCA", PCA(2))


def test_a_frame_gives_what_scikit_learn_gives(iris):
    x, _ = iris
    ours, theirs = PCA(3, whiten=True).fit(x), decomposition.PCA(3, whiten=True).fit(x)
    for name in "components_", "mean_", "explained_variance_ratio_", "singular_values_":
        assert type(getattr(ours, name)) is np.ndarray
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert type(ours.transform(x)) is type(ours.hotelling_t2(x)) is np.ndarray
    np.testing.assert_allclose(ours.transform(x), theirs.transform(x), atol=1e-9)
    assert list(ours.feature_names_in_) == list(ours.rotate().feature_names_in_) == list(x)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())
    assert not hasattr(ours.fit(x.to_numpy()), "feature_names_in_")


def test_a_search_over_a_pipeline(iris):
    def search(pca):
        pipeline = make_pipeline(pca, LogisticRegression())
        return GridSearchCV(pipeline, {"pca__n_components": [1, 3]}, cv=3).fit(*iris)

    ours, theirs = search(PCA()), search(decomposition.PCA())
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert "PCA(n_components=3)" in repr(ours.best_estimator_)
    assert "n_components" in ours._repr_html_()


def test_clones_forget_and_pickles_remember(iris):
    x, _ = iris
    pca = PCA(2, memory="200MB").set_output(transform="pandas").fit(x)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(pca)).transform(x), pca.transform(x))
    assert clone(pca).get_params() == pca.get_params()
    with pytest.raises(NotFittedError):
        clone(pca).transform(x)


def test_reordered_columns_are_never_taken_by_position(iris, tmp_path):
    x, _ = iris
    turned, path = x.iloc[:, ::-1], tmp_path / "turned.parquet"
    turned.to_parquet(path)
    pca = PCA(2).fit(x)
    for method in pca.transform, pca.partial_fit, pca.reconstruction_error, pca.hotelling_t2:
        with pytest.raises(ValueError, match="same order"):
            method(turned)
    np.testing.assert_allclose(pca.transform(path), pca.transform(x), atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        PCA(2).fit(path).transform(x)
    scores = pca.set_output(transform="pandas").transform(x)
    np.testing.assert_array_equal(
        pca.inverse_transform(scores.iloc[:, ::-1]), pca.inverse_transform(scores.to_numpy())
    )


@pytest.mark.parametrize("kind", ["dask", "zarr", "path"])
def test_stored_data_are_streamed(kind, tmp_path, monkeypatch):
    x, path = decaying(400, 6), tmp_path / "x.zarr"
    stored = zarr.create_array(path, data=x, chunks=(100, 6))
    source = {"dask": da.from_array(x, (100, 6)), "zarr": stored, "path": path}[kind]
    for array in da.Array, zarr.Array:
        monkeypatch.setattr(array, "__array__", lambda *_, **__: pytest.fail("read whole"))
    scores = make_pipeline(PCA(2)).fit_transform(source)
    assert isinstance(scores, da.Array)
    np.testing.assert_allclose(scores.compute(), decomposition.PCA(2).fit_transform(x), atol=1e-8)


def test_a_mask_marks_gaps():
    x = np.ma.masked_greater(decaying(50, 4), 100)
    assert x.mask.any()
    with pytest.raises(chunkpca.InputError, match="missing"):
        PCA(2).fit(x)
    np.testing.assert_allclose(PCA(2, missing="mean").fit(x).mean_, x.mean(axis=0))


def test_a_saved_model_loads_without_scikit_learn(iris, tmp_path):
    x, _ = iris
    pca = PCA(2).fit(x)
    pca.save(tmp_path / "model.zarr")
    loaded = chunkpca.load(tmp_path / "model.zarr")
    np.testing.assert_allclose(loaded.transform(x.iloc[:, ::-1]), pca.transform(x), atol=1e-12)
