"""Real `dask scheduler` and `dask worker` processes, over TLS on loopback."""

import json
import pickle
import subprocess
import time
from contextlib import ExitStack, contextmanager

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import xarray as xr
import yaml
import zarr
from click.testing import CliRunner
from distributed import Client, Future, Security
from truth import assert_right, decaying

import chunkpca
from chunkpca import PCA
from chunkpca.cli import main
from chunkpca.engine import progress, scheduler
from chunkpca.errors import InputError, StoreError
from chunkpca.readers.zarr.reader import ZarrReader

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
TALL, SQUARE = decaying(4000, 16), decaying(1200, 1000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def start(tls, environment, folder):
    @contextmanager
    def start(role):
        flags = ["--port", "0"] if role == "scheduler" else ["--nthreads", "1", "--no-nanny"]
        command = ["dask", role, *LOOPBACK, "--protocol", "tls", *flags]
        settings = {"DASK_CONFIG": str(tls), "DASK_TEMPORARY_DIRECTORY": str(folder)}
        with (folder / "log").open("a") as log:
            process = subprocess.Popen(
                [*command, "--scheduler-file", folder / "scheduler.json"],
                env=environment | settings,
                stderr=log,
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    return start


@pytest.fixture(scope="module")
def processes(start, tls, folder):
    with ExitStack() as stack:
        started = [stack.enter_context(start(role)) for role in ("scheduler", "worker", "worker")]
        deadline = time.monotonic() + 120
        while not (folder / "scheduler.json").exists():
            assert time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.1)
        yield started


@pytest.fixture
def certified(tls, processes):
    comm = yaml.safe_load(tls.read_text())["distributed"]["comm"]
    merged = dask.config.merge(dask.config.get("distributed.comm"), comm)
    with dask.config.set({"distributed.comm": merged}):
        yield


@pytest.fixture
def client(certified, folder, monkeypatch):
    monkeypatch.setattr("chunkpca.planning.read_cost.PANEL_BYTES", 1)
    with Client(scheduler_file=folder / "scheduler.json") as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def stored(tmp_path):
    def stored(values, chunks):
        zarr.create_array(tmp_path / "x.zarr", data=values, chunks=chunks)
        return tmp_path / "x.zarr"

    return stored


@pytest.fixture
def traffic(monkeypatch):
    """Each graph that is sent, with its results. The client itself may read no data."""
    calls, run = [], scheduler._run_on_cluster

    def watched(client, graph, *rest):
        calls.append((graph, results := run(client, graph, *rest)))
        return results

    monkeypatch.setattr(scheduler, "_run_on_cluster", watched)
    monkeypatch.setattr(ZarrReader, "read", lambda *_: pytest.fail("The client read data"))
    return calls


def received(traffic):
    results = [r for _, results in traffic for r in results if not isinstance(r, Future)]
    return len(pickle.dumps(results))


def test_reduce_over_tls(client, processes, folder, stored, tmp_path):
    arguments = [stored(TALL, (500, 16)), "-k", "3", "-o", tmp_path / "out"]
    arguments += ["--scheduler", folder / "scheduler.json"]
    result = CliRunner().invoke(main, ["reduce", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "100%" in result.stderr
    assert_right(pca := chunkpca.load(tmp_path / "out"), TALL)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out").scores, pca.transform(TALL))
    sockets = [s for p in processes for s in psutil.Process(p.pid).net_connections()]
    assert {s.laddr.ip for s in sockets} == {"127.0.0.1"}


def test_a_client_without_the_certificate_is_turned_away(processes, folder, tls):
    address = json.loads((folder / "scheduler.json").read_text())["address"]
    trusting = Security(tls_ca_file=str(tls.with_name("cert.pem")), require_encryption=False)
    for where, security in (address.replace("tls:", "tcp:"), None), (address, trusting):
        with pytest.raises((OSError, TypeError)):
            Client(where, security=security, timeout=1, set_as_default=False)
    stranger = Security.temporary()
    stranger.tls_ca_file = trusting.tls_ca_file
    with pytest.raises(OSError):  # noqa: PT011
        Client(address, security=stranger, timeout=1, set_as_default=False)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("solver", ["covariance", "tsqr", "gram", "krylov", "sketch"])
def test_every_solver(client, stored, traffic, solver, lazy):
    x = {"gram": TALL.T, "krylov": SQUARE}.get(solver, TALL)
    source = stored(x, (500, 500))
    pca = PCA(3, solver=solver, scale=True).fit(da.from_zarr(source) if lazy else source)
    assert pca.solver_ == solver
    assert_right(pca, x, scale=True)
    # Gram's components, and a short triangle's rows, are themselves a fair share of these data.
    assert 0 < received(traffic) < x.nbytes * (2 if solver == "gram" else 0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gradient", "batch_size": 200, "max_iter": 2},
        {"missing": "mean"},
        {"missing": "iterate"},
    ],
)
def test_the_rest_equal_a_local_fit(client, stored, tmp_path, options):
    x = TALL.copy()
    x[::97, 3] = np.nan if "missing" in options else 0
    source = stored(x, (1000, 16))
    found = PCA(2, checkpoint=tmp_path / "checkpoint", **options).fit(source)
    with dask.config.set(scheduler="threads"):
        expected = PCA(2, **options).fit(source)
    np.testing.assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-6)


def test_an_operand_is_sent_once_and_panels_stay_on_the_workers(client, stored, traffic):
    PCA(3, solver="krylov").fit(stored(SQUARE, (100, 100)))
    assert any(isinstance(r, Future) for _, results in traffic for r in results)
    for graph, _ in traffic:
        tasks = [task for task in graph.values() if not isinstance(task, Future)]
        assert sum(len(pickle.dumps(task)) > 8000 for task in tasks) <= 1


def test_columns_are_read_in_slabs_under_a_small_budget(client, stored, traffic):
    x = decaying(100_000, 40)
    source, pca = stored(x, (100_000, 2)), PCA(3, solver="covariance", memory="40MB")
    assert pca.plan(source).tiling.slab < len(x)
    assert_right(pca.fit(source), x)
    assert received(traffic) < x.nbytes / 100


def test_workers_write_scores_and_rebuild_data(client, stored, traffic, tmp_path):
    source, told = stored(TALL, (500, 16)), []
    with progress.watching(lambda *news: told.append(news)):
        pca = PCA().partial_fit(source)
        traffic.clear()
        chunkpca.write(pca.transform(source), tmp_path / "scores", resume=True)
    chunkpca.write(pca.inverse_transform(tmp_path / "scores"), tmp_path / "back")
    assert received(traffic) < 1000
    np.testing.assert_allclose(zarr.open_array(tmp_path / "back/restored")[:], TALL, atol=1e-9)
    for stage in "Triangle", "Writing scores":
        counts = [(done, total) for name, done, total in told if name == stage]
        assert counts == [(i, counts[0][1]) for i in range(counts[0][1] + 1)]


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_errors_arrive_as_they_are(client, stored, solver):
    x = TALL.copy()
    x[3210, 5] = np.inf
    source = stored(x, (500, 16))
    with pytest.raises(InputError, match=r"row 3210, column 5.*infinite"):
        PCA(2, solver=solver).fit(source)
    zarr.open_array(source)[3210, 5] = 0
    (source / "c/2/0").write_bytes(b"damaged")
    with pytest.raises(StoreError, match="c/2/0"), progress.watching(lambda *_: None):
        PCA(2, solver=solver).fit(source)


@pytest.mark.parametrize(
    ("solver", "x", "stage"), [("covariance", TALL, "Covariance"), ("krylov", SQUARE, "step 2")]
)
def test_losing_a_worker_changes_nothing(client, start, stored, solver, x, stage):
    source = stored(x, (100, 100))
    with start("worker") as victim:
        client.wait_for_workers(3, timeout=120)
        expected = PCA(3, solver=solver).fit(source)

        def kill(name, done, total):
            if stage in name and done == 1:
                victim.kill()

        with progress.watching(kill):
            found = PCA(3, solver=solver).fit(source)
        assert victim.wait(10) == -9
    np.testing.assert_array_equal(found.explained_variance_, expected.explained_variance_)
    np.testing.assert_array_equal(found.components_, expected.components_)
    assert_right(found, x)
