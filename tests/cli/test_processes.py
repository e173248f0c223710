"""Workers, schedulers, terminals and signals."""

import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from truth import reference

from chunkpca import PCA
from chunkpca.cli import main
from chunkpca.engine.budget import budget
from chunkpca.engine.scheduler import current_client, current_workers


def listening():
    me = psutil.Process()
    sockets = [s for p in (me, *me.children(recursive=True)) for s in p.net_connections()]
    return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}


def test_local_workers_keep_to_loopback_and_can_be_joined(run, read, field, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    environment, before, whole, fit = dict(os.environ), listening(), budget(None), PCA.fit

    def inspecting_fit(*args, **options):
        monkeypatch.setattr(PCA, "fit", fit)
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        assert budget(None, current_workers()) == pytest.approx(whole / 2)
        assert current_workers().worker_memory is None
        client, name = current_client(), "MALLOC_TRIM_THRESHOLD_"
        assert set(client.run(os.getenv, name).values()) == {environment.get(name)}
        client.write_scheduler_file("s.json")
        run("reduce field.zarr --scheduler s.json -o s.parquet")
        return fit(*args, **options)

    monkeypatch.setattr(PCA, "fit", inspecting_fit)
    assert run("reduce field.zarr --workers 2 -q -o out.zarr").output == ""
    assert dict(os.environ) == environment
    assert not list(Path().glob("chunkpca-workers-*"))
    wanted, _ = reference(field.values.reshape(36, -1))
    np.testing.assert_allclose(read("out.zarr").scores.var("time", ddof=1), wanted)
    np.testing.assert_allclose(pd.read_parquet("s.parquet").PC1.var(), wanted[0])


def test_a_scheduler_that_is_not_there(run, x):
    with socket.socket() as deaf, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for scheduler, code, cause in [
            (address, 1, "cannot be reached"),
            (f"tls://{address}", 2, "needs a certificate"),
            ("none.json", 2, "--scheduler-file"),
        ]:
            assert cause in run(f"fit x.npy -o m.zarr --scheduler {scheduler}", code=code).stderr
    assert os.listdir() == ["x.npy"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")
def test_a_terminal_gets_a_bar_and_sigterm_leaves_no_litter(run):
    import pty
    import termios

    values = np.random.default_rng(0).random((1 << 20, 8), np.float32)
    zarr.create_array("x.zarr", data=values, chunks=(1 << 14, 8), compressors=None)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = [sys.executable, "-m", "chunkpca", "reduce", "x.zarr", "-o", "s.zarr"]
    with subprocess.Popen(command, stderr=terminal) as process, open(screen, "rb", 0) as file:
        os.close(terminal)
        shown = b""
        while b"\rWriting scores:   0%|" not in shown:
            shown += file.read(4096)
        while not list(Path().glob(".s.zarr*/new/scores")):
            assert process.poll() is None
            time.sleep(0.002)
        process.terminate()
    assert b"\n" not in shown
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir() == ["x.zarr"]


def test_two_updates_at_once_lose_neither(run, read, x):
    for i, batch in enumerate(np.split(x, 3)):
        np.save(f"{i}.npy", batch)
    run("fit 0.npy -o m.zarr")
    commands = [["update", "m.zarr", f"{i}.npy", "-q"] for i in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        assert not any(pool.map(partial(main, standalone_mode=False), commands))
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(x)[0])


def test_a_checkpoint_spares_the_second_fit(run, read, field, monkeypatch):
    def gone(*_, **__):
        raise OSError("The disk has gone.")

    command = "reduce field.zarr -k 2 --checkpoint saved -o out.zarr"
    with monkeypatch.context() as patch:
        patch.setattr(PCA, "save", gone)
        first = run(command, code=1).stderr
    run(command, "--scale", code=2)
    assert first.splitlines()[0].partition("] ")[2] not in run(command).stderr
    wanted, _ = reference(field.values.reshape(36, -1))
    np.testing.assert_allclose(read("out.zarr").scores.var("time", ddof=1), wanted[:2])
