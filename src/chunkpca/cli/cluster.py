"""The Dask cluster of ``--workers`` or ``--scheduler``."""

from __future__ import annotations

import json
import logging
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from chunkpca.errors import OptionError

_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS: dict[str, Any] = {
    # Dask's MALLOC_TRIM_THRESHOLD_ makes every block page-fault anew, and tasks set BLAS threads.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def cluster(workers: int | None, scheduler: str | None, quiet: bool) -> Iterator[None]:
    if workers and scheduler:
        raise click.UsageError("--workers starts a cluster and --scheduler joins one. Give one.")
    with ExitStack() as stack:
        if workers:
            stack.enter_context(_local(workers))
        elif scheduler:
            client = stack.enter_context(_joined(scheduler))
            if not quiet and not client.nthreads():
                click.echo("Waiting for a worker to join the scheduler.", err=True)
        yield


@contextmanager
def _local(workers: int) -> Iterator[None]:
    import dask
    from distributed import Client, LocalCluster

    from chunkpca.engine.scheduler import cores

    with (
        dask.config.set(_LOCAL_SETTINGS),
        _restoring_environment(),
        TemporaryDirectory(prefix="chunkpca-workers-", ignore_cleanup_errors=True) as folder,
        dask.config.set({"temporary-directory": folder}),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=max(cores() // workers, 1),
            # The budget bounds each worker. Dask's limit could only pause or kill it sooner.
            memory_limit=0,
            host=_LOOPBACK,
            protocol="tcp://",
            # HTTP listens even without a dashboard, and by default on every interface.
            dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        ) as local,
        Client(local),
    ):
        yield


@contextmanager
def _restoring_environment() -> Iterator[None]:
    """A nanny sets its worker's variables in the process that it runs in."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _joined(scheduler: str) -> Any:
    import dask
    from dask.utils import parse_timedelta
    from distributed import Client
    from distributed.security import Security

    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    is_address = "://" in scheduler or re.fullmatch(r"[^/]+:\d+", scheduler)
    address = scheduler if is_address else _address_in(Path(scheduler), seconds)
    tls = "DASK_DISTRIBUTED__COMM__TLS__{CA_FILE,CLIENT__CERT,CLIENT__KEY}"
    try:
        certified = Security().get_connection_args("client")["ssl_context"] is not None
    except OSError as error:
        raise OptionError(f"A TLS file cannot be read ({error}). Check {tls}.") from None
    if address.startswith("tls://") and not certified:
        raise OptionError(f"The scheduler at {address} needs a certificate. Set {tls}.")
    try:
        return Client(address, timeout=seconds)
    except (ValueError, RuntimeError) as error:
        raise OptionError(f"--scheduler {address} cannot be used: {error}") from None
    except OSError as error:
        raise ConnectionError(
            f"The scheduler at {address} cannot be reached, or turned this client away "
            f"({error.__cause__ or error}). Check that it runs and, if it uses TLS, {tls}."
        ) from None


def _address_in(file: Path, seconds: float) -> str:
    """A batch script starts the scheduler just before this, so its file may still be on its way."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return str(json.loads(file.read_text())["address"])
        except (FileNotFoundError, IsADirectoryError, ValueError, KeyError, TypeError):
            if time.monotonic() > deadline:
                raise OptionError(
                    f"--scheduler {file} is neither an address, such as tls://host:8786, nor a "
                    "file that `dask scheduler --scheduler-file` wrote."
                ) from None
            time.sleep(0.1)
