"""Reduce a store on workers that dask-jobqueue asks of SLURM or PBS.

cluster/tls.sh ~/dask-tls && export DASK_CONFIG=~/dask-tls/dask.yaml
python cluster/jobqueue_reduce.py slurm INPUT OUTPUT
"""

import os
import shlex
import sys

from dask_jobqueue import PBSCluster, SLURMCluster
from distributed import Client, Security

from chunkpca import PCA

JOBS = 10
INTERFACE = "ib0"  # One that the compute nodes share with this one.
# Dask listens for HTTP even without a dashboard, and by default on every interface.
HTTP = "127.0.0.1:0"


def make_cluster(system, interface=INTERFACE):
    return {"slurm": SLURMCluster, "pbs": PBSCluster}[system](
        cores=8,
        processes=2,
        memory="32GB",
        walltime="01:00:00",
        interface=interface,
        security=Security(require_encryption=True),
        scheduler_options={"dashboard": False, "dashboard_address": HTTP},
        worker_extra_args=["--no-dashboard", "--dashboard-address", HTTP],
        job_script_prologue=[f"export DASK_CONFIG={shlex.quote(os.environ['DASK_CONFIG'])}"],
    )


if __name__ == "__main__":
    system, source, output = sys.argv[1:]
    with make_cluster(system) as cluster, Client(cluster) as client:
        cluster.scale(jobs=JOBS)
        # A fit cuts its work to suit the workers that are there when it starts.
        client.wait_for_workers(JOBS)
        pca = PCA(20, checkpoint=f"{output}.checkpoint").fit(source)
        pca.save(output, scores_of=source)
