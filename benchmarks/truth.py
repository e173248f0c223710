"""True variances, in float64, by textbook methods that share no code with chunkpca."""

import numpy as np

RIGHT = 1e-6


def error(found, true):
    """The worst relative error among the variances."""
    return float(np.max(np.abs(np.asarray(found, float) / true - 1)))


def variances(w):
    """The k largest variances of a built workload."""
    import zarr

    n, d = w.shape
    if w.kind == "sparse":
        squares = _lanczos(w)
    elif w.kind == "field":
        squares = _gram(_prepared_latitudes(w))
    elif n < min(d, 4096):
        x = zarr.open_array(w.path)[:n]
        squares = _gram(x[:, j : j + 2048].astype(float) for j in range(0, d, 2048))
    else:
        x, step = zarr.open_array(w.path), w.chunks[0] * max(1, 2**22 // (w.chunks[0] * d))

        def blocks(mean=0.0):
            return (x[i : min(i + step, n)].astype(float) - mean for i in range(0, n, step))

        mean = sum(block.sum(axis=0) for block in blocks()) / n
        if w.kind == "illcond":  # squaring would lose the small variances
            triangles = [np.linalg.qr(block, mode="r") for block in blocks(mean)]
            squares = np.linalg.svd(np.vstack(triangles), compute_uv=False) ** 2
        elif d <= 4096:
            squares = np.linalg.eigvalsh(sum(block.T @ block for block in blocks(mean)))
        else:
            squares = _subspace_iteration(lambda q: sum(b.T @ (b @ q) for b in blocks(mean)), w)
    # Repeating the rows keeps the mean and multiplies the scatter.
    return np.sort(squares)[::-1][: w.k] * w.copies / (n * w.copies - 1)


def _gram(column_blocks):
    centred = (block - block.mean(axis=0) for block in column_blocks)
    return np.linalg.eigvalsh(sum(block @ block.T for block in centred))


def _prepared_latitudes(w):
    import xarray as xr

    field = xr.open_zarr(w.path, consolidated=False, chunks=None).sst.load()
    months = field.time.dt.month.values
    for row, lat in enumerate(field.lat.values):
        block = field.values[:, row].astype(float)
        block = block[:, ~np.isnan(block[0])]
        for month in np.unique(months):
            block[months == month] -= block[months == month].mean(axis=0)
        yield block * np.sqrt(np.cos(np.radians(lat)))


def _subspace_iteration(scatter_times, w):
    image = np.random.default_rng(0).standard_normal((w.shape[1], 2 * w.k + 80))
    previous = 0
    for _ in range(200):
        basis = np.linalg.qr(image)[0]
        image = scatter_times(basis)
        values = np.linalg.eigvalsh(basis.T @ image)[-w.k :]
        if np.allclose(values, previous, rtol=1e-10, atol=0):
            return values
        previous = values
    raise RuntimeError(f"the true variances of {w.name} did not converge")


def _lanczos(w):
    from scipy import sparse
    from scipy.sparse.linalg import LinearOperator, eigsh

    x = sparse.load_npz(w.path).astype(float)
    mean = x.mean(axis=0)
    scatter = LinearOperator((w.shape[1],) * 2, lambda v: x.T @ (x @ v - mean @ v), dtype=float)
    return eigsh(scatter, w.k, tol=1e-11, return_eigenvectors=False)
