"""The recipes in cluster/, as far as they can run without a batch system."""

import runpy
import shutil
import signal
import subprocess
import sys
import time

import dask
import numpy as np
import pytest
import xarray as xr
import yaml
import zarr
from distributed.cli import dask_scheduler, dask_worker
from truth import assert_right, decaying

import chunkpca
from chunkpca.cli import main

X = decaying(900, 24)

# It runs each job at once, with the variables that SLURM would set, and logs its flags.
SBATCH = """#!/bin/bash
set -e
last=0
while [[ $1 == --* ]]; do
    echo "$1" >>"$LOG"
    [[ $1 == --array=* ]] && last=${1##*-}
    shift
done
export SLURM_JOB_ID=71 SLURM_CPUS_PER_TASK=1 SLURM_MEM_PER_NODE=1000
for id in $(seq 0 "$last"); do SLURM_ARRAY_TASK_ID=$id bash "$@" >&2; done
echo "71;cluster"
"""


@pytest.fixture
def source(tmp_path):
    zarr.create_array(tmp_path / "the data.zarr", data=X, chunks=(100, 24))
    return tmp_path / "the data.zarr"


@pytest.fixture
def stand_in(tmp_path, environment):
    """Put scripts first on the PATH, and give the environment."""

    def stand_in(**scripts):
        (tmp_path / "bin").mkdir()
        for name, text in scripts.items():
            (tmp_path / "bin" / name).write_text(text)
            (tmp_path / "bin" / name).chmod(0o755)
        path = f"{tmp_path / 'bin'}:{environment['PATH']}"
        return environment | {"PATH": path, "LOG": str(tmp_path / "log")}

    return stand_in


def test_shellcheck(recipes, environment):
    scripts = [*recipes.rglob("*.sh"), *recipes.rglob("*.sbatch")]
    assert len(scripts) == 4
    subprocess.run(["shellcheck", *scripts], check=True, env=environment)


def test_a_job_array_and_its_merge(recipes, source, stand_in, tmp_path):
    command = [recipes / "slurm/submit.sh", "2", source, tmp_path / "model", "-k", "3", "--scale"]
    subprocess.run(command, check=True, env=stand_in(sbatch=SBATCH), timeout=200)
    assert_right(chunkpca.load(tmp_path / "model"), X, scale=True)
    assert "--dependency=afterok:71" in (tmp_path / "log").read_text().split()


@pytest.mark.parametrize(
    ("number", "after"), [(signal.SIGUSR1, "requeue 71\n"), (signal.SIGTERM, "")]
)
def test_a_part_passes_signals_on(recipes, stand_in, tmp_path, number, after):
    environment = stand_in(
        chunkpca="#!/bin/bash\ntrap 'echo saved >>\"$LOG\"; exit 143' TERM\n"
        'sleep 0.3; touch "$LOG"; for _ in {1..300}; do sleep 0.1; done',
        scontrol='#!/bin/bash\necho "$@" >>"$LOG"',
    )
    environment |= {"SLURM_JOB_ID": "71", "SLURM_ARRAY_TASK_ID": "0"}
    command = ["bash", recipes / "slurm/part.sbatch", "2", "in", "work"]
    with subprocess.Popen(command, env=environment) as job:
        while not (tmp_path / "log").exists() and job.poll() is None:
            time.sleep(0.05)
        job.send_signal(number)
    assert job.returncode == 143
    assert (tmp_path / "log").read_text() == f"saved\n{after}"


@pytest.mark.parametrize(("system", "directive"), [("slurm", "#SBATCH"), ("pbs", "#PBS")])
def test_jobqueue_asks_for_workers_with_tls(recipes, tls, monkeypatch, system, directive):
    pytest.importorskip("dask_jobqueue")
    if sys.platform != "linux":
        pytest.skip("The loopback interface has another name")
    monkeypatch.setenv("DASK_CONFIG", str(tls))
    settings = dask.config.merge(dask.config.config, yaml.safe_load(tls.read_text()))
    make_cluster = runpy.run_path(str(recipes / "jobqueue_reduce.py"))["make_cluster"]
    with dask.config.set(settings), make_cluster(system, "lo") as cluster:
        script, http = cluster.job_script(), cluster.scheduler.http_server.address
    assert http == "127.0.0.1"
    assert directive in script
    flags = script.split("distributed.cli.dask_worker")[1].split()
    worker = dask_worker.main.make_context("worker", flags).params
    assert worker["scheduler"].startswith("tls://127.0.0.1:")
    assert (worker["dashboard"], worker["dashboard_address"]) == (False, "127.0.0.1:0")
    assert worker["tls_key"] == str(tls.with_name("key.pem"))


def test_the_kubernetes_commands_parse(recipes):
    programs = {"scheduler": dask_scheduler.main, "worker": dask_worker.main, **main.commands}
    for item in yaml.safe_load((recipes / "kubernetes.yaml").read_text())["items"][1:]:
        (container,) = item["spec"]["template"]["spec"]["containers"]
        program, name, *flags = container["command"]
        given = programs[name].make_context(name, flags).params
        assert (given.get("scheduler") or given["protocol"]).startswith("tls")
        if program == "dask":
            assert (given["dashboard"], given["dashboard_address"]) == (False, "127.0.0.1:0")


def test_mpi(recipes, tls, source, environment, tmp_path):
    pytest.importorskip("dask_mpi")
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun.openmpi"):
        pytest.skip("Debian's Open MPI is absent")
    # mpirun listens on every interface, so it gets a network that has only loopback.
    command = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*command, "true"], capture_output=True).returncode:
        pytest.skip("A private network is not allowed here")
    command += ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--timeout", "120"]
    command += ["--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1"]
    command += ["--mca", "btl", "self,vader"]
    command += ["-np", "4", sys.executable, recipes / "mpi_reduce.py"]
    settings = {"DASK_CONFIG": str(tls), "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    done = subprocess.run(
        [*command, "lo", source, tmp_path / "out"],
        env=environment | settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "tls://127.0.0.1" in done.stderr
    assert_right(pca := chunkpca.load(tmp_path / "out"), X)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out").scores, pca.transform(X))
