"""Reduce a store in one MPI job: rank 0 schedules, rank 1 runs this, and the rest work.

cluster/tls.sh ~/dask-tls && export DASK_CONFIG=~/dask-tls/dask.yaml
mpirun -np 34 -x DASK_CONFIG python cluster/mpi_reduce.py ib0 INPUT OUTPUT
"""

import sys

import dask
from dask_mpi import initialize, send_close_signal
from distributed import Client
from mpi4py import MPI

from chunkpca import PCA

# Dask listens for HTTP even without a dashboard, and by default on every interface.
HTTP = "127.0.0.1:0"

interface, source, output = sys.argv[1:]
# dask-mpi takes its certificates only from Dask's settings.
if not dask.config.get("distributed.comm.require-encryption"):
    sys.exit("Set DASK_CONFIG to the settings that cluster/tls.sh writes.")
is_client = initialize(
    interface=interface,
    protocol="tls",
    nthreads=1,
    memory_limit="4GB",  # Each rank's share of its node.
    dashboard=False,
    dashboard_address=HTTP,
    worker_options={"dashboard": False, "dashboard_address": HTTP},
    # Its own way out starts a thread at exit, which Python 3.12 forbids, and the job then hangs.
    exit=False,
)
if is_client:
    try:
        with Client() as client:
            client.wait_for_workers(MPI.COMM_WORLD.size - 2)
            pca = PCA(20, checkpoint=f"{output}.checkpoint").fit(source)
            pca.save(output, scores_of=source)
    finally:
        send_close_signal()
