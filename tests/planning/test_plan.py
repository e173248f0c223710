import json
import subprocess
import sys
import threading
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from dask.callbacks import Callback
from hypothesis import given, settings
from hypothesis import strategies as st
from truth import assert_right, decaying

from chunkpca import PCA, BudgetError, write
from chunkpca.engine import budget


def unreadable(shape, chunks, dtype="f4"):
    def refuse():
        raise AssertionError("a plan read data")

    chunks = da.core.normalize_chunks(chunks, shape)
    return da.map_blocks(refuse, chunks=chunks, meta=np.empty((0,) * len(shape), dtype))


@pytest.mark.parametrize(
    ("shape", "chunks", "k", "solver"),
    [
        ((4_000_000, 128), (50_000, -1), 16, "covariance"),
        ((4_000_000, 128), (-1, 1), 16, "covariance"),
        ((500_000, 768), (10_000, -1), 128, "covariance"),
        ((40, 1500), (10, -1), 5, "tsqr"),
        ((500, 10_000), (100, -1), 0.99, "gram"),
        ((3650, 64_800), (100, -1), 20, "krylov"),
        ((3650, 64_800), (100, -1), None, "gram"),
        ((24_000, 20_000), (500, -1), 50, "krylov"),
    ],
)
def test_each_shape_gets_its_solver(shape, chunks, k, solver):
    assert PCA(k, memory="12GB").plan(unreadable(shape, chunks)).solver == solver


def test_more_cores_do_not_raise_the_smallest_budget():
    x = unreadable((200_000, 128), (10_000, -1))
    with dask.config.set(num_workers=64):
        assert PCA(10, memory="48MB").plan(x).peak_memory <= 48e6


def test_writing_uses_only_the_threads_that_the_budget_has_room_for(tmp_path):
    x, threads = decaying(24_000, 64, dtype="f4"), set()

    def note(block):
        threads.add(threading.get_ident())
        return block

    lazy = da.from_array(x, (1000, -1)).map_blocks(note, meta=x[:0])
    with dask.config.set(num_workers=16):
        write(PCA(2, memory="40MB").fit(x).transform(lazy), tmp_path / "scores.zarr")
    assert len(threads) <= 2


def test_scores_do_not_pile_up_on_their_way_to_a_reconstruction(tmp_path):
    x, order = decaying(40_000, 128, dtype="f4"), []
    pca = PCA(120, memory="48MB").fit(x[:1000])
    stored = zarr.create_array({}, data=x, chunks=(5000, 128), compressors=None)
    restored = pca.inverse_transform(pca.transform(stored))
    with Callback(pretask=lambda key, *_: order.append(key[0].split("-")[0])):
        write(restored, tmp_path / "restored.zarr")
    assert order[: order.index("restored")].count("scores") <= order.count("scores") / 2


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    sizes=st.tuples(st.floats(1, 7), st.floats(1, 6)),
    cuts=st.tuples(st.integers(1, 200), st.sampled_from([1, 1, 7, 60])),
    k=st.sampled_from([1, 10, 0.9, None]),
)
def test_a_refusal_names_the_smallest_budget_that_does(sizes, cuts, k):
    shape = tuple(int(10**size) for size in sizes)
    x = unreadable(shape, tuple(max(n // cut, 1) for n, cut in zip(shape, cuts, strict=True)))
    with pytest.raises(BudgetError) as refusal:
        PCA(k, memory=1000).fit(x)
    smallest = str(refusal.value).split('memory="')[1].split('"')[0]
    plan = PCA(k, memory=smallest).plan(x)
    assert plan.peak_memory <= plan.memory
    with pytest.raises(BudgetError):
        PCA(k, memory=plan.memory * 0.98 - 1e6).plan(x)


def test_a_stored_chunk_above_the_budget_is_refused():
    with pytest.raises(BudgetError, match=r"smaller chunks \(one is 400MB\)"):
        PCA(2, memory="300MB").fit(unreadable((1_000_000, 100), -1))


def test_only_the_list_of_chunks_follows_the_number_of_samples():
    few, many = (PCA(9).plan(unreadable((n, 100), (50_000, -1))) for n in (10**7, 10**9))
    assert many.peak_memory - few.peak_memory < 3000 * 10**9 / 50_000


def test_many_tiny_chunks():
    x = decaying(6000, 3)
    assert_right(PCA().fit(da.from_array(x, (1, -1))), x)


@pytest.mark.parametrize(
    ("variables", "mebibytes"),
    [
        ({"SLURM_MEM_PER_NODE": "600"}, 300),
        ({"SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_PER_TASK": "4"}, 200),
        ({"SLURM_MEM_PER_NODE": "0", "SLURM_MEM_PER_CPU": "100", "SLURM_CPUS_ON_NODE": "8"}, 400),
    ],
)
def test_the_default_budget_is_half_of_a_slurm_job(monkeypatch, variables, mebibytes):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert PCA().plan(np.eye(3)).memory == mebibytes << 20


@pytest.mark.parametrize(
    ("line", "files"),
    [
        ("0::/slurm/job/step", {"slurm/job/memory.max": "777", "slurm/job/step/memory.max": "max"}),
        ("0::/", {"memory.max": "777"}),
        ("5:memory:/job\n4:cpu:/x", {"memory/job/memory.limit_in_bytes": "777"}),
    ],
)
def test_nested_control_groups_are_seen(tmp_path, line, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": line}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert budget.cgroup_limits(tmp_path) == [777]


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("stores"), np.random.default_rng(0)
    tall = np.tile(decaying(20_000, 64, dtype="f4"), (30, 1))
    zarr.create_array(folder / "tall.zarr", data=tall, chunks=(20_000, 64), compressors=None)
    wide = np.tile(decaying(600, 3000, dtype="f4"), (1, 20))
    zarr.create_array(folder / "wide.zarr", data=wide, chunks=(20, 60_000), compressors=None)
    sparse = scipy.sparse.random_array((30_000, 8000), density=0.02, format="csr", rng=rng)
    sparse.data /= 1 + sparse.indices
    scipy.sparse.save_npz(folder / "sparse.npz", sparse, compressed=False)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="the probe reads /proc")
@pytest.mark.parametrize(
    ("name", "via", "job", "options"),
    [
        ("tall.zarr", "path", "fit", {"solver": "covariance"}),
        ("tall.zarr", "numpy", "fit", {"solver": "covariance"}),
        ("tall.zarr", "dask", "fit", {"solver": "tsqr"}),
        ("tall.zarr", "path", "fit", {"solver": "sketch"}),
        ("tall.zarr", "path", "fit", {"solver": "gradient", "max_iter": 2}),
        ("wide.zarr", "path", "fit", {"solver": "gram"}),
        ("wide.zarr", "path", "fit", {"solver": "gram", "memory": 100_000_000}),
        ("wide.zarr", "path", "fit", {"solver": "krylov"}),
        ("wide.zarr", "path", "fit", {"solver": "krylov", "memory": 100_000_000}),
        ("sparse.npz", "sparse", "fit", {"solver": "krylov", "memory": 60_000_000}),
        ("tall.zarr", "path", "restore", {"memory": 100_000_000}),
        ("wide.zarr", "path", "restore", {"memory": 130_000_000}),
    ],
)
def test_measured_memory_keeps_to_the_forecast(stores, tmp_path, name, via, job, options):
    order = json.dumps([str(stores / name), via, job, {"n_components": 8} | options])
    probe = [sys.executable, Path(__file__).with_name("memory_probe.py"), order]
    found = json.loads(subprocess.check_output(probe, cwd=tmp_path, timeout=120))
    assert found["solver"] == options.get("solver", found["solver"])
    assert found["forecast"] <= options.get("memory", found["forecast"])
    assert found["added"] <= (found["forecast"] if job == "fit" else options["memory"])
