"""What a release stored still loads, transforms, updates and merges."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from fields import assert_same
from released import KINDS, MERGEABLE, K, field, gappy, plain, table
from truth import assert_bounded, assert_right

import chunkpca
from chunkpca import PCA, AccuracyError, MismatchError, NotFittedError

ARCHIVES = {path.name: path for path in Path(__file__).with_name("released").glob("*.tar.xz")}


@pytest.fixture(scope="module", params=["0.1.0"])
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVES[f"{request.param}.tar.xz"]) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_gives_the_answers_that_it_gave(stored, kind, tmp_path):
    chunkpca.load(stored / kind).save(tmp_path / "again")
    with np.load(stored / "answers.npz") as answers:
        for pca in chunkpca.load(stored / kind), chunkpca.load(tmp_path / "again"):
            np.testing.assert_array_equal(pca.explained_variance_, answers[f"{kind} variances"])
            scores, wanted = np.asarray(pca.transform(KINDS[kind][0]())), answers[f"{kind} scores"]
            close = 1e-5 if wanted.dtype == np.float32 else 1e-9
            np.testing.assert_allclose(scores[:40], wanted, atol=close)


@pytest.mark.parametrize("kind", MERGEABLE)
def test_a_model_grows_into_one_fit_of_all_the_data(stored, kind):
    data, options = KINDS[kind]
    old, new = data(), data(len(np.asarray(data().sst if kind == "dataset" else data())))
    if isinstance(old, np.ndarray | pd.DataFrame):
        both = np.vstack([old, new])
    else:
        both = xr.concat([old, new], "time")
    wanted = np.asarray(PCA(K, **options | {"solver": "tsqr"}).fit(both).explained_variance_)
    updated = chunkpca.load(stored / kind).partial_fit(new)
    merged = chunkpca.merge([stored / kind, PCA(K, **options).fit(new)])
    for pca in updated, merged:
        error = abs(np.asarray(pca.explained_variance_) / wanted - 1)
        np.testing.assert_array_less(error, np.minimum(np.asarray(pca.error_bound_) + 1e-11, 1e-6))


def test_a_single_precision_summary_keeps_its_error(stored):
    assert "audit" in xr.open_zarr(stored / "updated", group="summary")
    pca = chunkpca.load(stored / "updated").partial_fit(table(40, 64, 50_040).astype("f4"))
    assert_bounded(pca, table(50_080, 64).astype("f4"))
    assert pca.error_bound_.min() > 1e-7


def test_a_summary_whose_error_was_never_measured_is_not_trusted(stored):
    """0.1.0 checked a few of its single-precision tiles, and these data are stuck in others."""
    pca = chunkpca.load(stored / "stuck")
    with pytest.raises(AccuracyError, match="tsqr"):
        pca.partial_fit(table(40, 64, 50_000).astype("f4"))


def test_a_model_still_knows_its_samples(stored):
    with pytest.raises(MismatchError, match="already"):
        chunkpca.load(stored / "field").partial_fit(field())


def test_parts_and_a_model_of_one_sample_are_finished(stored):
    with pytest.raises(NotFittedError, match="only part"):
        chunkpca.load(stored / "part 0").transform(plain())
    assert_right(chunkpca.merge([stored / "part 1", stored / "part 0"]), plain())
    assert_right(chunkpca.load(stored / "one sample").partial_fit(plain()[1:]), plain())


def test_stored_scores_are_restored(stored):
    pca = chunkpca.load(stored / "with scores")
    restored = pca.inverse_transform(chunkpca.open(stored / "with scores"))
    assert_same(restored, pca.inverse_transform(pca.transform(field())))


def test_a_checkpoint_is_not_misread(stored):
    resumed = PCA(K, missing="mean", checkpoint=stored / "checkpoint").fit(gappy())
    assert_right(resumed, np.where(np.isnan(gappy()), np.nanmean(gappy(), axis=0), gappy()))
