import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import cftime
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from s3 import s3, s3_endpoint  # noqa: F401

from chunkpca.engine import blocks, interrupts
from chunkpca.errors import StoreError
from chunkpca.readers.request import Request
from chunkpca.readers.zarr import open_zarr
from chunkpca.writers import atomic
from chunkpca.writers.loading import read_groups
from chunkpca.writers.writer import check_output, locked, staged_file, write_groups

X = np.random.default_rng(0).normal(size=(40, 3))


def read_group(path, group="", **options):
    return read_groups(path, [group], **options)[0]


def result(values=X):
    return {"": xr.Dataset({"scores": (("sample", "mode"), values)})}


def scores(path, **options):
    return read_group(path, **options).scores.values


def counted(calls, chunks=(4, 3), failing=()):
    def visit(block, block_id=None):
        if block_id[0] in failing:
            raise RuntimeError("pre-empted")
        calls.append(block_id[0])
        return block

    return da.from_array(X, chunks).map_blocks(visit, meta=X[:0])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def test_every_kind_of_variable_comes_back_without_a_warning(out):
    root = xr.Dataset(
        {
            "scores": (("time", "mode"), da.from_array(X, ((3, 0, 20, 17), (1, 2)))),
            "zeros": ("mode", np.zeros(3, "i2"), {"range": np.array([0, 1])}),
            "gaps": ("mode", np.full(3, np.nan, "f4")),
            "complex": ("mode", np.array([0, 1j, np.nan])),
            "mask": ("mode", [False, False, False]),
            "swapped": ("mode", np.arange(3, dtype=">f8")),
            "count": ((), 0),
            "lazy_scalar": ((), da.ones(3).sum()),
            "nothing": ("empty", da.zeros(0)),
        },
        {
            "time": [cftime.Datetime360Day(2000 + i, 2, 30) for i in range(40)],
            "mode": [1, 2, 3],
            "name": ("mode", ["", "β", "long name"]),
            "site": "north",
            "day": ("mode", np.array(["2001-01-01T00:00:00.000000001", "NaT", "2020"], "M8[ns]")),
            "lead": ("mode", np.array([1, 2, 3], "m8[D]").astype("m8[ns]")),
            "height": ("time", da.arange(40, chunks=7)),
        },
        {"options": {"k": np.int64(3)}},
    )
    summary = xr.Dataset({"triangle": (("a", "b"), np.eye(2))})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        write_groups({"": root, "summary": summary}, out)
        plain, ours = xr.open_zarr(out).load(), read_group(out)
        xr.testing.assert_identical(xr.open_zarr(out, group="summary"), summary)
        xr.testing.assert_identical(xr.open_zarr(out / "summary"), summary)
    xr.testing.assert_equal(plain, root)
    xr.testing.assert_equal(ours, root)
    assert ours.attrs == {"options": {"k": 3}, "chunkpca_format": 1}
    assert ours["mask"].dtype == bool
    xr.testing.assert_identical(read_group(out, "summary"), summary)
    assert read_group(out, "absent") is None
    assert os.listdir(out.parent) == [out.name]


def test_awkward_labels_survive(out):
    months = xr.Variable("time", [0.0, 1.0], {"units": "months since 1960-01-01"})
    stacked = pd.MultiIndex.from_arrays([["a", "b"], [1, 2]], names=["site", "run"])
    root = xr.Dataset(
        {"mean": ("time", [2.0, 4.0], {"scale_factor": 10, "missing_value": 2.0})},
        {"time": months, "cell type": ("time", pd.Categorical(["T", "B"]))},
    ).assign_coords(xr.Coordinates.from_pandas_multiindex(stacked, "row"))
    root.coords["when"] = ("time", [cftime.DatetimeGregorian(2000, m, 1) for m in (1, 2)])
    write_groups({"": root}, out)
    assert xr.open_zarr(out)["mean"].values.tolist() == [2, 4]
    back = read_group(out)
    assert back.time.variable.identical(months)
    assert back["mean"].attrs == root["mean"].attrs
    assert back.coords["cell type"].values.tolist() == ["T", "B"]
    assert back.site.values.tolist() == ["a", "b"]
    assert back.when.values.tolist() == root.when.values.tolist()


def test_a_large_numpy_variable_is_cut_into_chunks(out):
    values = np.arange(1_500_000.0).reshape(-1, 3)
    write_groups(result(values), out)
    assert zarr.open_array(out / "scores").nchunks == 3
    np.testing.assert_array_equal(scores(out), values)


@pytest.mark.parametrize("rows", [(1,) * 40, (1, 2) * 13 + (1,)])
def test_shared_blocks_are_computed_once(out, rows, monkeypatch):
    monkeypatch.setattr(interrupts, "LONGEST_STRETCH", 1)
    blocks = counted(calls := [], (rows, 3))
    both = {"scores": (("s", "m"), (2 * blocks).rechunk({1: 1})), "error": ("s", blocks.sum(1))}
    with dask.config.set(num_workers=1):
        write_groups({"": xr.Dataset(both)}, out)
    assert sorted(calls) == list(range(len(rows)))
    np.testing.assert_array_equal(scores(out), 2 * X)
    np.testing.assert_allclose(read_group(out).error, X.sum(1))


def test_workers_write_on_a_cluster(out):
    from distributed import Client

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with Client(processes=False, n_workers=2, threads_per_worker=1, **local):
        write_groups(result(da.from_array(X, ((7, 30, 3), 2))), out)
    np.testing.assert_array_equal(scores(out), X)


def test_only_an_untouched_result_is_replaced(out):
    out.mkdir()
    write_groups(result(), out)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write_groups(result(), out)
    write_groups(result(2 * X), out, overwrite=True)
    (out / "scores" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"scores/notes\.txt"):
        write_groups(result(), out, overwrite=True)
    np.testing.assert_array_equal(scores(out), 2 * X)
    zarr.create_group(other := out.with_name("other.zarr"))
    for path in (other, other / "zarr.json", out.parent):
        with pytest.raises(FileExistsError, match="not a chunkpca result"):
            check_output(path, overwrite=True)


def test_an_output_may_not_overlap_an_input(tmp_path):
    (source := tmp_path / "data" / "in.zarr").mkdir(parents=True)
    (tmp_path / "link").symlink_to(source)
    for path, relation in [("link", "is"), ("link/x", "lies inside"), ("data", "contains")]:
        with pytest.raises(StoreError, match=f"{relation} the input"):
            check_output(tmp_path / path, overwrite=True, inputs=[source])
    check_output(tmp_path / "data" / "in.zarr2", overwrite=False, inputs=[source])


@pytest.mark.parametrize("way", ["xarray", "dask", "reader"])
def test_a_store_that_the_result_reads_is_not_replaced(out, way):
    write_groups(result(), out)
    if way == "reader":
        reader = open_zarr(Request((str(out),), 10**8)).arrays["scores"]
        whole = dask.delayed(lambda: reader.read((slice(0, 40), slice(0, 3))))
        lazy = da.from_delayed(whole(), X.shape, float)
    else:
        lazy = xr.open_zarr(out).scores.data if way == "xarray" else da.from_zarr(out / "scores")
    with pytest.raises(StoreError, match="the input"):
        write_groups(result(lazy + 1), out, overwrite=True)


CHILD = """
import os, resource, signal, sys, dask.array as da, numpy as np, xarray as xr
from pathlib import Path
from chunkpca.writers import atomic
from chunkpca.writers.writer import write_groups

def die(*_): os.kill(os.getpid(), signal.SIGKILL)
def visit(block, block_id=None): return block
{fault}
values = da.ones((4000, 3), chunks=(1000, 3)).map_blocks(visit, meta=np.ones((0, 0)))
write_groups({{"": xr.Dataset({{"scores": (("s", "m"), values)}})}}, sys.argv[1], overwrite=True)
"""
FAULTS = {
    "mid-write": "def visit(block, block_id=None): return die() if block_id[0] == 2 else block",
    "mid-swap": """
        atomic._exchange, rename = lambda *_: False, Path.rename
        Path.rename = lambda a, b: die() if a.name == "new" else rename(a, b)
    """,
    "full disk": """
        sys.dont_write_bytecode = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    """,
}


def run_child(fault, path):
    script = CHILD.format(fault=textwrap.dedent(FAULTS[fault]))
    command = [sys.executable, "-c", script, str(path)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_leaves_the_old_result(out, fault):
    write_groups(result(), out)
    child = run_child(fault, out)
    if fault == "full disk":
        assert "File too large" in child.stderr
    else:
        assert child.returncode == -signal.SIGKILL, child.stderr
    np.testing.assert_array_equal(scores(out), X)
    if fault != "mid-swap":
        assert not list(out.parent.glob(".*/**/zarr.json"))
    write_groups(result(2 * X), out, overwrite=True)
    np.testing.assert_array_equal(scores(out), 2 * X)
    assert os.listdir(out.parent) == [out.name]


def test_replacing_works_without_an_atomic_exchange(out, monkeypatch):
    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    write_groups(result(), out)
    write_groups(result(2 * X), out, overwrite=True)
    np.testing.assert_array_equal(scores(out), 2 * X)
    assert os.listdir(out.parent) == [out.name]


@pytest.fixture(params=["disk", "s3"])
def anywhere(request, out):
    if request.param == "disk":
        return out, {}
    bucket = request.getfixturevalue("s3")
    return f"{bucket.url}/out.zarr", {"storage_options": bucket.options}


def test_of_two_writers_one_wins_whole_and_the_other_is_told(anywhere):
    path, options = anywhere
    started, go_on = threading.Event(), threading.Event()

    def slow(block):
        started.set()
        assert go_on.wait(30)
        return block

    with ThreadPoolExecutor() as pool:
        lazy = da.from_array(X).map_blocks(slow, meta=X[:0])
        first = pool.submit(write_groups, result(lazy), path, **options)
        assert started.wait(30)
        write_groups(result(2 * X), path, **options)
        go_on.set()
        with pytest.raises(StoreError if options else FileExistsError):
            first.result()
    np.testing.assert_array_equal(scores(path, **options), 2 * X)


@pytest.mark.filterwarnings("ignore:.*flock")
@pytest.mark.parametrize("with_flock", [True, False])
def test_locked_updates_lose_nothing(out, with_flock, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "as on some Lustre mounts")

    if not with_flock:
        monkeypatch.setattr("fcntl.flock", unsupported)
    write_groups(result(np.zeros((1, 1))), out)

    def update(_):
        with locked(out):
            old = scores(out)
            time.sleep(0.01)
            write_groups(result(old + 1), out, overwrite=True)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, range(8)))
    assert scores(out) == 8
    assert os.listdir(out.parent) == [out.name]


@pytest.mark.parametrize("token", ["same", "other"])
def test_resume(anywhere, token, monkeypatch):
    path, options = anywhere

    def one_at_a_time(start, total, unit, save):
        for i in range(start, total):
            yield range(i, i + 1)
            save(i + 1)

    monkeypatch.setattr(blocks, "stretches", one_at_a_time)
    with pytest.raises(RuntimeError, match="pre-empted"):
        write_groups(result(counted([], failing=[6])), path, resume="same", **options)
    with pytest.raises((FileNotFoundError, StoreError)):
        read_group(path, **options)
    write_groups(result(counted(calls := [])), path, resume=token, **options)
    assert Counter(calls) == Counter(range(6 if token == "same" else 0, 10))
    np.testing.assert_array_equal(scores(path, **options), X)


def test_chunks_lost_between_runs_are_noticed(out):
    def purge(block, block_id=None):
        for chunk in out.parent.glob(".*/new/scores/c/0/0"):
            chunk.unlink()
        return block

    lazy = da.from_array(X, 4).map_blocks(purge, meta=X[:0])
    with dask.config.set(scheduler="sync"), pytest.raises(StoreError, match="c/0/0 vanished"):
        write_groups(result(lazy), out, resume="same")
    write_groups(result(da.from_array(X, 4)), out, resume="same")
    np.testing.assert_array_equal(scores(out), X)


def test_an_object_store(s3):  # noqa: F811
    url, options = f"{s3.url}/out.zarr", {"storage_options": s3.options}
    with pytest.raises(FileNotFoundError):
        read_group(url, **options)
    assert run_child("mid-write", url).returncode == -signal.SIGKILL
    assert s3.fs.find(url)
    assert not s3.fs.glob(f"{url}/**/zarr.json")
    write_groups(result(da.from_array(X, 25)), url, **options)
    assert len(s3.fs.find(url)) == 4
    np.testing.assert_array_equal(xr.open_zarr(url, **options).scores, X)
    with pytest.raises(FileExistsError, match="new URL"):
        check_output(url, overwrite=True, **options)
    s3.fs.pipe(f"{s3.url}/mine/notes.txt", b"mine")
    with pytest.raises(FileExistsError, match="not a chunkpca result"):
        check_output(f"{s3.url}/mine", overwrite=True, **options)
    s3.fs.rm(f"{url}/scores/c/1/0")
    for path in (url, f"{url}/scores"):
        with pytest.raises(StoreError, match=r"c/1/0 .* missing"):
            open_zarr(Request((path,), 10**8, **options))


def test_staged_file(tmp_path):
    path = tmp_path / "scores.csv"
    ours = {"is_ours": lambda file: file.read_text().startswith("PC")}

    def write(text, **options):
        with staged_file(path, **options) as draft:
            draft.write_text(text)
            if not text:
                raise KeyboardInterrupt

    write("PC1", overwrite=False)
    with pytest.raises(FileExistsError, match="--overwrite"):
        write("PC2", overwrite=False, **ours)
    with pytest.raises(KeyboardInterrupt):
        write("", overwrite=True, **ours)
    assert path.read_text() == "PC1"
    write("someone's", overwrite=True, **ours)
    with pytest.raises(FileExistsError, match="not a chunkpca result"):
        write("PC3", overwrite=True, **ours)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("fault", ["missing", "empty", "corrupt"])
def test_a_damaged_chunk_is_named(out, fault):
    write_groups(result(da.from_array(X, 10)), out)
    chunk = out / "scores/c/2/0"
    data = chunk.read_bytes()
    chunk.unlink()
    if fault != "missing":
        chunk.write_bytes(b"" if fault == "empty" else bytes([data[0] ^ 1]) + data[1:])
    with pytest.raises(StoreError, match=f"c/2/0 of .*scores is .*{fault}"):
        read_group(out)
    request = Request((str(out),), 10**8, absent_chunks="fill")
    with pytest.raises(StoreError, match=f"c/2/0 of .*scores is .*{fault}"):
        open_zarr(request).arrays["scores"].read((slice(0, 40), slice(0, 3)))


def test_dropped_variables_and_their_coordinates_are_not_read(out):
    root = result()[""].assign(variance=("mode", [3, 2, 1]))
    write_groups({"": root.assign_coords(sample=range(40), mode=[1, 2, 3], site=7)}, out)
    shutil.rmtree(out / "scores")
    shutil.rmtree(out / "sample")
    assert set(read_group(out, drop=["scores"]).variables) == {"variance", "mode", "site"}


def test_what_is_no_readable_result_is_refused(out):
    with pytest.raises(FileNotFoundError):
        read_group(out)
    with pytest.raises(StoreError, match="not a chunkpca result"):
        read_group(out.parent)
    write_groups(result(), out)
    root = json.loads((out / "zarr.json").read_text())
    root["attributes"]["chunkpca_format"] = 2
    (out / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(StoreError, match="version 2, newer"):
        read_group(out)
    (out / "zarr.json").write_text("{")
    with pytest.raises(StoreError, match="damaged"):
        read_group(out)
