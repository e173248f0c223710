"""Ways to open a workload, and the least that reading and multiplying it can cost."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import zarr
from zarr.core import codec_pipeline
from zarr.core.buffer.cpu import NDBuffer
from zarr.storage import LocalStore, WrapperStore


class ThrottledStore(WrapperStore):
    """A store at the end of one 200 MB/s link with 20 ms of latency."""

    _supports_sync_io = False  # so that every read comes through `get`
    _busy_until = 0.0

    async def get(self, key, prototype, byte_range=None):
        value = await super().get(key, prototype, byte_range)
        now = time.monotonic()
        self._busy_until = max(self._busy_until, now + 0.02) + len(value or b"") / 200e6
        await asyncio.sleep(self._busy_until - now)
        return value


def use_fastest_pipeline():
    """For the floor and the peers. chunkpca has to make this choice by itself."""
    if hasattr(codec_pipeline, "FusedCodecPipeline"):
        zarr.config.set({"codec_pipeline.path": f"{codec_pipeline.__name__}.FusedCodecPipeline"})


def as_zarr(w):
    store = LocalStore(w.path, read_only=True)
    return zarr.open_array(ThrottledStore(store) if w.throttled else store, mode="r")


def as_path(w):
    return as_zarr(w) if w.throttled else str(w.path)


def as_numpy(w):
    return as_zarr(w)[:]


def as_dask(w):
    return da.from_zarr(as_zarr(w), chunks=(band(w), w.shape[1]))


def as_xarray(w):
    import xarray as xr

    if w.kind == "field":
        return xr.open_zarr(w.path, consolidated=False).sst
    coords = {"time": np.arange(w.shape[0]), "station": np.arange(w.shape[1])}
    return xr.DataArray(as_dask(w), coords, name="x")


def as_sparse(w):
    from scipy import sparse

    return sparse.load_npz(w.path)


OPENERS = {
    "path": as_path,
    "numpy": as_numpy,
    "dask": as_dask,
    "xarray": as_xarray,
    "sparse": as_sparse,
}


def band(w):
    """Rows worth reading at once: a chunk's, or those of several small chunks."""
    return w.chunks[0] * max(1, 2**22 // (w.chunks[0] * w.shape[1]))


def batches(w, rows=None):
    """The bands as they are read or, from memory, the first 20,000 rows, `rows` at a time."""
    x = as_zarr(w)
    if rows:  # IncrementalPCA needs k rows in its first batch
        x = x[:20_000]
        return np.split(x, range(max(rows, w.k), len(x), rows))
    return (x[i : i + band(w)] for i in range(0, x.shape[0], band(w)))


def plain_read(clock, w):
    """Decode every chunk on two threads, each into one reused buffer."""
    use_fastest_pipeline()
    rows, columns, local = band(w), w.chunks[1], threading.local()

    def read(corner):
        if not hasattr(local, "buffer"):
            local.buffer = np.empty((rows, columns), x.dtype)
        i, j = corner
        out = NDBuffer.from_numpy_array(local.buffer[: x.shape[0] - i, : x.shape[1] - j])
        x.get_basic_selection(np.s_[i : i + rows, j : j + columns], out=out)

    with clock, ThreadPoolExecutor(2) as pool:
        x = as_zarr(w)
        n, d = x.shape
        list(pool.map(read, [(i, j) for i in range(0, n, rows) for j in range(0, d, columns)]))


def floor(clock, w):
    """A plain read, plus one symmetric product or four passes of width k at the BLAS rate."""
    plain_read(clock, w)
    read = clock.seconds
    a = np.ones((2000, 2000), "float64" if w.dtype == "float64" else "float32")
    timer = type(clock)()
    for _ in range(4):
        with timer:
            a @ a
    rate = 2 * len(a) ** 3 / timer.seconds
    operations = w.shape[0] * w.shape[1] * min(*w.shape, 4 * 4 * w.k)
    note = f"read {read:.2f} s, {rate / 1e9:.0f} GFLOP/s"
    return {"seconds": read + operations / rate, "note": note}
