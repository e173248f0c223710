"""Reduce a Zarr store that is four times its memory budget. It needs 400 MB of temporary disk."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr
import zarr

from chunkpca import PCA, plots

rng = np.random.default_rng(0)
rows, columns, chunk = 1_000_000, 100, 10_000
centres = rng.normal(size=(4, columns))

with TemporaryDirectory() as folder:
    data, result = Path(folder, "data.zarr"), Path(folder, "result.zarr")
    store = zarr.create_array(
        data, shape=(rows, columns), chunks=(chunk, columns), dtype="f4", compressors=None
    )
    for start in range(0, rows, chunk):
        noise = rng.standard_normal((chunk, columns), "f4")
        store[start : start + chunk] = noise + centres[rng.integers(4, size=chunk)]
    print(f"The store holds {store.nbytes / 1e6:.0f}MB: four clusters, which span three axes.")

    pca = PCA(3, memory="100MB")
    print(pca.plan(data))  # Nothing has been read yet.
    print(pca.fit(data))

    pca.save(result, scores_of=data)  # The scores stream from one store to the other.
    print("Scores on disk:", xr.open_zarr(result).scores.shape)
    plots.summary(result).savefig("larger_than_memory.png")
