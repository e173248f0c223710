"""Jobs that time chunkpca. Importing this module does all the imports that they would pay for."""

import contextlib
import importlib
import pkgutil
import tempfile
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr

import chunkpca
from benchmarks.reading import OPENERS, as_numpy, as_path, batches
from chunkpca import PCA

for _module in pkgutil.walk_packages(chunkpca.__path__, "chunkpca."):
    if _module.name.split(".")[1] not in {"__main__", "plots", "sklearn"}:
        with contextlib.suppress(ImportError):  # an extra that is not installed
            importlib.import_module(_module.name)


def _scratch(name):
    return str(Path(tempfile.mkdtemp(), name))


def _found(pca, x=None):
    found = {"variances": np.asarray(pca.explained_variance_)}
    found["note"] = f"{pca.solver_}, passes: {pca.n_passes_}"
    return found if x is None else found | {"forecast": pca.plan(x).peak_memory}


def fit(clock, w, via="path", scores=False, checkpoint=False, loops=1, **options):
    opened = OPENERS[via](w) if via in {"numpy", "sparse"} else None
    for _ in range(loops):
        if checkpoint:
            options["checkpoint"] = _scratch("checkpoint")
        with clock:
            x = OPENERS[via](w) if opened is None else opened
            pca = PCA(w.k, **options).fit(x)
            if scores:
                dask.compute(pca.transform(x))
    return _found(pca, None if scores else x)


def fit_on_workers(clock, w, workers):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with (
        LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        client.run(_scratch, "imports")  # any function from here makes a worker do the imports
        with clock:
            pca = PCA(w.k).fit(as_path(w))
    found = _found(pca)
    return found | {"note": found["note"] + "; memory is the client's"}


def partial_fit(clock, w, rows=None):
    pca, blocks = PCA(w.k), batches(w, rows)
    with clock:
        for block in blocks:
            pca.partial_fit(block)
        found = _found(pca)  # asking for the variances is what factorises
    return {} if rows else found


def lazy_array(clock, w, until):
    """Plan and build graphs for 10 TB in 100,000 chunks, of which none can be read."""
    asked = []

    def chunk():
        asked.append(True)
        raise RuntimeError("a chunk was asked for")

    chunks = ((25_000_000 // w.shape[1],) * 100_000, (w.shape[1],))
    x = da.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0), "float32"))
    model = PCA(w.k).fit(as_path(w))
    with clock:
        if until == "graph":
            PCA(w.k).plan(x)
            model.transform(x)
            return
        try:
            PCA(w.k).fit(x)
        except Exception:
            if not asked:
                raise


def method(clock, w, name, via):
    """Time one method of a fitted model, with its result in memory."""
    x = OPENERS[via](w)
    pca = PCA(w.k).fit(x)
    if name == "inverse_transform":
        (x,) = dask.persist(pca.transform(x))
    with clock:
        dask.compute(getattr(pca, name)(x))


def model_task(clock, w, name):
    x, saved = as_numpy(w), _scratch("model.zarr")
    pca = PCA(w.k).fit(x)
    if name == "merge":
        parts = [PCA(w.k).fit(part) for part in np.array_split(x, 8)]
    elif name == "load":
        pca.save(saved)
    elif name == "iterate":
        x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    task = {
        "merge": lambda: _found(chunkpca.merge(parts)),
        "save": partial(pca.save, saved),
        "load": lambda: chunkpca.load(saved),
        "rotate": partial(pca.rotate, 10),
        "iterate": lambda: PCA(w.k, missing="iterate").fit(x),
    }[name]
    with clock:
        result = task()
    return result if name == "merge" else None


def command(clock, w, name):
    from chunkpca.cli import main

    def run(*args):
        if status := main(list(map(str, args)), standalone_mode=False):
            raise RuntimeError(f"chunkpca {args[0]} exited with {status}")

    out, inputs = _scratch("out.zarr"), [w.path, "-k", w.k]
    if name == "merge":
        models = [_scratch("part.zarr") for _ in range(2)]
        for i, model in enumerate(models):
            run("fit", *inputs, "--part", f"{i}/2", "-o", model)
        inputs = models
    elif name in {"transform", "restore"}:
        model = _scratch("model.zarr")
        run("reduce", *inputs, "-o", model)
        inputs = [model, w.path if name == "transform" else model]
    with clock:
        run(name, *inputs, "-o", out)
    if name in {"fit", "reduce", "merge"}:
        return {"variances": xr.open_zarr(out).explained_variance.values}
    return None
