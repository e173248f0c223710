"""Workers, schedulers, terminals and signals."""

import os
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
import zarr
from truth import reference

from chunkpca.budget import budget
from chunkpca.cli.cluster import cluster
from chunkpca.schedule import current_client, current_crew

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and terminals")


def listening():
    me = psutil.Process()
    sockets = [s for p in (me, *me.children(recursive=True)) for s in p.net_connections()]
    return {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}


def test_local_workers_keep_to_loopback_and_can_be_joined(run, read, field):
    environment, before, whole = dict(os.environ), listening(), budget(None)
    with cluster(2, None, quiet=True):
        assert {address.ip for address in listening() - before} == {"127.0.0.1"}
        assert budget(None, current_crew()) == pytest.approx(whole / 2)
        assert current_crew().worker_memory is None
        client, name = current_client(), "MALLOC_TRIM_THRESHOLD_"
        assert set(client.run(os.getenv, name).values()) == {environment.get(name)}
        client.write_scheduler_file("scheduler.json")
        run("reduce field.zarr --scheduler scheduler.json -o s.parquet --model out.zarr")
    assert dict(os.environ) == environment
    wanted, _ = reference(field.values.reshape(36, -1))
    np.testing.assert_allclose(read("out.zarr").explained_variance, wanted)


def test_workers_reduce_quietly(start, read, field, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"TMPDIR": str(scratch)}
    process = start("reduce field.zarr -k 1 --workers 2 -q -o out.zarr", env=environment)
    assert process.communicate(timeout=120) == ("", "")
    wanted, _ = reference(field.values.reshape(36, -1))
    np.testing.assert_allclose(read("out.zarr").scores.var(ddof=1), wanted[0])
    assert not os.listdir(scratch)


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


@posix
def test_a_terminal_gets_a_bar(start, field):
    import pty
    import termios

    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    process = start("reduce field.zarr -o out.zarr", stderr=terminal)
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):
        while more := file.read(4096):
            shown += more
    assert process.wait() == 0
    assert b"\rwriting scores:   0%|" in shown
    assert b"\n" not in shown


@posix
def test_sigterm_leaves_no_litter(start):
    values = np.random.default_rng(0).random((1 << 18, 8), np.float32)
    zarr.create_array("x.zarr", data=values, chunks=(1 << 14, 8))
    process = start("reduce x.zarr -o s.csv -q")
    while not list(Path().glob(".s.csv*/file/*")):
        assert process.poll() is None
        time.sleep(0.002)
    process.terminate()
    assert process.communicate(timeout=60) == ("", "")
    assert process.returncode == 128 + signal.SIGTERM
    assert os.listdir() == ["x.zarr"]


def test_two_updates_at_once_lose_neither(run, start, read, x):
    for i, batch in enumerate(np.split(x, 3)):
        np.save(f"{i}.npy", batch)
    run("fit 0.npy -o m.zarr")
    assert [p.wait(120) for p in [start(f"update m.zarr {i}.npy") for i in (1, 2)]] == [0, 0]
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(x)[0])
