"""After a kill, the same call repeats little and gives the same result."""

import shutil
from signal import SIGKILL, SIGTERM

import dask.array as da
import killing
import numpy as np
import pytest
import xarray as xr
import zarr
from counting import counted
from truth import assert_right, decaying

import chunkpca
from chunkpca import PCA
from chunkpca.engine.checkpoint import Checkpoint
from chunkpca.errors import MismatchError, StoreError

TALL = decaying(6000, 12)
GAPPY = np.where(np.random.default_rng(0).random(TALL.shape) < 0.01, np.nan, TALL)
CASES = {
    "covariance": (TALL, (200, 12), {"solver": "covariance"}),
    "tsqr": (TALL, (200, 12), {"solver": "tsqr"}),
    "sketch": (decaying(3000, 80), (100, 80), {"solver": "sketch"}),
    "gram": (TALL.T, (12, 200), {"solver": "gram"}),
    "krylov": (decaying(1600, 1000), (200, 200), {"solver": "krylov"}),
    "gradient": (TALL, (600, 12), {"solver": "gradient", "batch_size": 100, "max_iter": 3}),
    "filled": (GAPPY, (300, 12), {"missing": "mean"}),
}


def stored(path, values, chunks):
    zarr.create_array(path, data=values, chunks=chunks, overwrite=True)
    return path


def exit_code(signal):
    return -SIGKILL if signal == SIGKILL else 128 + SIGTERM


@pytest.mark.parametrize("case", CASES)
def test_a_killed_fit_resumes(case, tmp_path):
    values, chunks, options = CASES[case]
    source = stored(tmp_path / "x.zarr", values, chunks)

    def run(name, **how):
        own = options | {"n_components": 2, "checkpoint": tmp_path / f"{name}.checkpoint"}
        return killing.run(killing.fit, source, tmp_path / name, own, **how)

    whole = run("whole")
    assert (whole.code, whole.pieces >= 20) == (0, True)
    # One job gets both signals, each after two fifths of the work.
    runs = [run("killed", signal=s, after=whole.pieces * 2 // 5) for s in (SIGKILL, SIGTERM)]
    assert [each.code for each in runs] == [exit_code(SIGKILL), exit_code(SIGTERM)]
    assert not (tmp_path / "killed").exists()
    last = run("killed")
    assert last.code == 0
    assert last.pieces <= whole.pieces / 2
    if case in ("covariance", "tsqr", "sketch"):
        assert sum(each.rows for each in [*runs, last]) <= whole.rows + 2 * chunks[0]
    expected, found = (chunkpca.load(tmp_path / name) for name in ("whole", "killed"))
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-12)
    np.testing.assert_allclose(found.components_, expected.components_, atol=1e-10)


@pytest.mark.parametrize("job", [killing.fit, killing.fit_part])
def test_sigterm_saves_what_is_not_yet_due(job, tmp_path):
    source = stored(tmp_path / "x.zarr", TALL, (200, 12))
    call = job, source, tmp_path / "model", {"checkpoint": tmp_path / "checkpoint"}
    first, second = killing.run(*call, signal=SIGTERM, after=3, often=False), killing.run(*call)
    assert (first.code, second.code) == (exit_code(SIGTERM), 0)
    assert 0 < first.rows < len(TALL) == first.rows + second.rows
    assert_right(chunkpca.load(tmp_path / "model"), TALL)


def test_sigterm_does_not_wait_for_work_that_is_stuck():
    assert killing.run(killing.hang, signal=SIGTERM, after=1).code == exit_code(SIGTERM)


@pytest.mark.parametrize("signal", [SIGKILL, SIGTERM])
def test_a_killed_write_resumes(signal, tmp_path):
    source, pca = stored(tmp_path / "x.zarr", TALL, (200, 12)), PCA(3).fit(TALL)
    pca.save(tmp_path / "model")
    call = killing.score, tmp_path / "model", source, tmp_path / "scores"
    first = killing.run(*call, signal=signal, after=4)
    assert first.code == exit_code(signal)
    assert not (tmp_path / "scores").exists()
    second = killing.run(*call)
    assert second.code == 0
    assert first.rows + second.rows <= len(TALL) + first.rows / 4
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "scores").scores, pca.transform(TALL))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "scores", "x.zarr"]


def test_reduce_goes_on_with_its_scores(tmp_path):
    source, output = stored(tmp_path / "x.zarr", TALL, (200, 12)), tmp_path / "out"
    words = ["reduce", source, "-k", 3, "-o", output, "--checkpoint", tmp_path / "c", "-q"]
    words = list(map(str, words))
    first = killing.run(killing.command, words, signal=SIGKILL, after=30 + 16)
    second = killing.run(killing.command, words)
    assert (first.code, second.code) == (-SIGKILL, 0)
    assert first.rows + second.rows <= 2 * len(TALL) + 200
    np.testing.assert_allclose(xr.open_zarr(output).scores, chunkpca.load(output).transform(TALL))


@pytest.mark.parametrize("job", [killing.score, killing.score_lazily])
def test_a_write_starts_again_if_its_store_changed(job, tmp_path):
    source, pca = stored(tmp_path / "x.zarr", TALL, (600, 12)), PCA(3).fit(TALL)
    pca.save(tmp_path / "model")
    call = job, tmp_path / "model", source, tmp_path / "scores"
    assert killing.run(*call, signal=SIGKILL, after=6).code == -SIGKILL
    zarr.open_array(source)[:] = -TALL
    assert killing.run(*call).code == 0
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "scores").scores, pca.transform(-TALL))


@pytest.mark.parametrize(
    "open_", [str, zarr.open_array, da.from_zarr, lambda path: zarr.open_array(path)[:]]
)
def test_a_store_that_changed_is_refused(open_, tmp_path):
    source, pca = stored(tmp_path / "x.zarr", TALL, (1000, 12)), PCA(checkpoint=tmp_path / "c")
    assert_right(pca.fit(open_(source)).fit(open_(source)), TALL)
    zarr.open_array(source)[3000] = 1
    with pytest.raises(MismatchError, match="other data"):
        pca.fit(open_(source))


@pytest.mark.parametrize("other", [{"scale": True}, {"n_components": 3}, {"weights": np.ones(12)}])
def test_other_options_are_refused(other, tmp_path):
    PCA(checkpoint=tmp_path).fit(TALL)
    PCA(checkpoint=tmp_path, memory="500MB").fit(TALL)
    with pytest.raises(MismatchError, match=next(iter(other))):
        PCA(checkpoint=tmp_path, **other).fit(TALL)
    with pytest.raises(MismatchError, match="sample weights"):
        PCA(checkpoint=tmp_path).fit(TALL, sample_weight=2)


def test_a_finished_fit_reads_only_enough_to_know_its_data(tmp_path):
    source, reads = counted(TALL, (100, 12))
    PCA(checkpoint=tmp_path).fit(source)
    assert_right(PCA(checkpoint=tmp_path).fit(source), TALL)
    assert reads() < 1.1


def test_a_damaged_page_is_never_believed(tmp_path):
    page, summary = Checkpoint(str(tmp_path), {})("work", "layout"), np.arange(600.0)
    page.save(7, (summary, 3))
    sound = page.path.read_bytes()
    for i in [*range(0, 700, 3), *range(700, len(sound), 41)]:
        for damaged in sound[:i], sound[:i] + bytes([sound[i] ^ 4]) + sound[i + 1 :]:
            page.path.write_bytes(damaged)
            done, found = page.load()
            assert found is None or (done, found[0].tolist()) == (7, summary.tolist())


def test_a_damaged_mark_lets_no_other_pages_in(tmp_path):
    PCA(checkpoint=tmp_path).fit(TALL)
    (tmp_path / "chunkpca-checkpoint.json").write_bytes(b"")
    assert_right(PCA(checkpoint=tmp_path).fit(TALL**2), TALL**2)


def test_batches_share_a_folder_and_leave_nothing(tmp_path):
    pca = PCA(checkpoint=tmp_path)
    assert_right(pca.partial_fit(TALL[:100]).partial_fit(TALL[100:]), TALL)
    assert not list(tmp_path.iterdir())


def test_unusable_folders_are_refused(tmp_path):
    source = stored(tmp_path / "x.zarr", TALL, (1000, 12))
    with pytest.raises(StoreError, match="inside the input"):
        PCA(checkpoint=source / "checkpoint").fit(source)
    with pytest.raises(StoreError, match="cannot hold a checkpoint"):
        PCA(checkpoint=shutil.copy(source / "zarr.json", tmp_path)).fit(TALL)
