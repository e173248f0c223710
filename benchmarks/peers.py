"""Jobs that time the other libraries, each set up at its best."""

import tempfile
from pathlib import Path

import dask
import dask.array as da
import distributed  # noqa: F401  (Dask imports it during its first computation)
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import reading
from benchmarks.reading import OPENERS, as_dask, as_numpy, as_xarray, batches
from benchmarks.truth import RIGHT, error

reading.use_fastest_pipeline()


def _out():
    return str(Path(tempfile.mkdtemp(), "out.zarr"))


def _write_scores(pca, w):
    """Project block by block, in float32 and without the estimator's checks."""
    mean, axes = np.float32(pca.mean_), np.float32(pca.components_[: w.k].T)
    x = as_dask(w)
    with threadpool_limits(1):
        x.map_blocks(lambda b: (b - mean) @ axes, chunks=(x.chunks[0], w.k)).to_zarr(_out())


def scikit_learn(clock, w, via=None, dtype=None, loops=1, **options):
    """Load the store and fit or, with `via`, fit data that are already in memory."""
    from sklearn.decomposition import PCA

    opened = OPENERS[via](w) if via else None
    for _ in range(loops):
        with clock:
            x = opened if via else np.asarray(as_numpy(w), dtype)
            pca = PCA(w.k, random_state=0, copy=bool(via), **options).fit(x)
    return {"variances": pca.explained_variance_}


def incremental(clock, w, intel=False, dtype=None, rows=None, scores=False):
    if intel:
        from sklearnex.preview.decomposition import IncrementalPCA
    else:
        from sklearn.decomposition import IncrementalPCA

    # scikit-learn truncates after each batch, so it is exact only if it keeps every component.
    pca, blocks = IncrementalPCA(None if scores else w.k, copy=False), batches(w, rows)
    with threadpool_limits(1 if rows else None), clock:  # threads only slow tiny batches
        for i, block in enumerate(blocks):
            pca.partial_fit(np.asarray(block, dtype), check_input=i == 0)
        variances = pca.explained_variance_[: w.k]
        if scores:
            _write_scores(pca, w)
    return {} if rows else {"variances": variances}


def dask_cov(clock, w):
    with clock:
        with threadpool_limits(1):  # Dask's threads already fill the cores
            covariance = da.cov(as_dask(w), rowvar=False).compute()
        return {"variances": np.linalg.eigvalsh(covariance)[::-1][: w.k]}


def _compressed_svd(w, steps):
    x = as_dask(w)
    _, s, _ = da.linalg.svd_compressed(
        x - x.mean(axis=0), w.k, iterator="QR", n_power_iter=steps, n_oversamples=30, seed=0
    )
    return s.compute().astype(float) ** 2 / (len(x) - 1)


def tune_dask_svd(clock, w):
    """Find about the fewest power steps that are right. The error falls geometrically."""
    truth, errors, steps = w.build(), {}, 4
    with threadpool_limits(1):
        while steps not in errors:
            errors[steps] = error(_compressed_svd(w, steps), truth)
            right = [s for s in errors if errors[s] <= RIGHT]
            if right:
                steps = max(min(right) - 1, 0)
            else:
                steps = min(steps + (1 if errors[steps] < 10 * RIGHT else 3), 40)
    return {"steps": min(right) if right else min(errors, key=errors.get), "errors": errors}


def dask_svd(clock, w, steps, blas_threads=1):
    with threadpool_limits(blas_threads), clock:
        return {"variances": _compressed_svd(w, steps), "note": f"{steps} power steps"}


def dask_ml(clock, w, scores=False, **options):
    from dask_ml.decomposition import PCA

    with threadpool_limits(1), clock:
        pca = PCA(w.k, random_state=0, **options).fit(as_dask(w))
        if scores:
            _write_scores(pca, w)
    return {"variances": pca.explained_variance_}


def xeofs(clock, w):
    """Fit and scores; on the field, of the monthly anomalies with coslat weights."""
    from xeofs.single import EOF

    with clock:
        x = as_xarray(w)
        if w.kind == "field":
            # Indexing chunk by chunk keeps the chunks, which groupby arithmetic would shatter.
            climate = x.groupby("time.month").mean().compute()
            x = x.map_blocks(
                lambda b: b - climate.sel(month=b.time.dt.month).drop_vars("month"), template=x
            )
        eof = EOF(w.k, use_coslat=w.kind == "field", random_state=0).fit(x, "time")
        eof.scores().compute()
        return {"variances": eof.explained_variance().values}


def scikit_learn_method(clock, w, name):
    from sklearn.decomposition import PCA

    x = as_numpy(w)
    pca = PCA(w.k).fit(x)
    scores = pca.transform(x)
    task = {
        "transform": lambda: pca.transform(x),
        "inverse_transform": lambda: pca.inverse_transform(scores),
        "reconstruction_error": lambda: ((x - pca.inverse_transform(pca.transform(x))) ** 2).sum(1),
        "hotelling_t2": lambda: pca.transform(x) ** 2 @ (1 / pca.explained_variance_),
    }[name]
    with clock:
        task()


def xeofs_method(clock, w, name):
    from xeofs.single import EOF, EOFRotator

    x, saved = as_xarray(w).load(), _out()
    eof = EOF(w.k, random_state=0).fit(x, "time")
    if name == "load":
        eof.save(saved)
    task = {
        "transform": lambda: eof.transform(x),
        "inverse_transform": lambda: eof.inverse_transform(eof.scores()),
        "rotate": lambda: EOFRotator(10).fit(eof),
        "save": lambda: eof.save(saved),
        "load": lambda: EOF.load(saved),
    }[name]
    with clock:
        dask.compute(task())
