"""Run one job in this process, and print its forecast and the peak memory that it added."""

import json
import sys
from pathlib import Path

import dask.array as da
import scipy.sparse
import xarray  # noqa: F401
import zarr

import chunkpca
import chunkpca.readers.formats
import chunkpca.readers.zarr
import chunkpca.writers.encoding
import chunkpca.writers.results
import chunkpca.writers.writer


def status(field):
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) * 1024


def main(path, via, job, options):
    x = {
        "path": lambda: path,
        "numpy": lambda: zarr.open_array(path)[...],
        "dask": lambda: da.from_zarr(path),
        "sparse": lambda: scipy.sparse.load_npz(path),
    }[via]()
    pca = chunkpca.PCA(**options)
    forecast = pca.plan(x).peak_memory
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before = status("VmRSS")
    pca.fit(x)
    if job != "fit":
        result = pca.transform(x)
        chunkpca.write(pca.inverse_transform(result) if job == "restore" else result, f"{job}.zarr")
    added = status("VmHWM") - before
    print(json.dumps({"forecast": forecast, "added": added, "solver": pca.solver_}))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
