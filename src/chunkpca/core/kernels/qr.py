"""The triangle of a tall matrix that comes in tiles, by the fastest method that is accurate."""

from __future__ import annotations

import numpy as np
import scipy.linalg

from chunkpca.core.block import EPS, Array, runs, squared
from chunkpca.core.kernels.noise import DOUBLE_NOISE
from chunkpca.core.kernels.products import Tiles, gram, gram_of_tiles

_WIDEST_PRECONDITIONED = 640
"""Past this, pivoting costs more than it saves, and Householder runs near BLAS-3 speed."""


def triangle_of(tiles: Tiles, shape: tuple[int, int], allowed: float) -> tuple[Array, float]:
    """A factor with the Gram matrix of `tiles`, and the relative error of that in any direction.

    The factor is triangular up to the order of its columns. Cholesky is accurate while the
    columns are far from dependent, whatever their sizes. Where they are not, the triangle of the
    first rows makes them so. Both are checked against `allowed`; Householder needs no check.
    """
    height, width = shape
    if width <= height < 8 * width and (found := _by_cholesky(gram_of_tiles(tiles()), allowed)):
        return found
    if height >= 8 * width:
        pilot = next(iter(tiles()))[: 4 * width + 64]
        promising = _by_cholesky(gram(pilot), allowed)
        if promising and (found := _by_cholesky(gram_of_tiles(tiles()), allowed)):
            return found
        if width <= _WIDEST_PRECONDITIONED and (found := _preconditioned(tiles, pilot, allowed)):
            return found
        del pilot
    factor = None
    for tile in tiles():
        factor = householder(tile) if factor is None else householder(factor, tile)
    assert factor is not None
    return factor, 0.0


def _by_cholesky(product: Array, allowed: float) -> tuple[Array, float] | None:
    """`cholesky` of a Gram matrix that was summed from many rows."""
    return cholesky(product, allowed, DOUBLE_NOISE)


def cholesky(product: Array, allowed: float, noise: float = 0) -> tuple[Array, float] | None:
    """The upper factor of a Gram matrix and its relative error, if that is within `allowed`.

    `noise` is the relative error that the matrix has already.
    """
    size = np.sqrt(product.diagonal().real)
    divisor = np.where(size > 0, size, 1)
    scaled = product / divisor
    scaled /= divisor[:, None]
    np.fill_diagonal(scaled, 1)
    try:
        lower = np.linalg.cholesky(scaled)
    except np.linalg.LinAlgError:
        return None
    estimate = scipy.linalg.get_lapack_funcs("pocon", (lower,))
    smallest = float(estimate(lower.T, 1.0)[0])
    error = (noise + 4 * EPS * np.sqrt(len(size))) / max(smallest, EPS)
    if not error <= allowed:
        return None
    lower *= size[:, None]
    return lower.conj().T, float(error)


def _preconditioned(tiles: Tiles, pilot: Array, allowed: float) -> tuple[Array, float] | None:
    width = pilot.shape[1]
    size = np.linalg.norm(pilot, axis=0)
    size[size == 0] = size.max() or 1
    upper, order = scipy.linalg.qr(pilot / size, mode="r", pivoting=True, check_finite=False)
    # Pivoting bounds the entries of the unit triangle by 1, which keeps its inverse small.
    pivots = upper.diagonal()
    live = abs(pivots) > 64 * EPS
    unit = np.eye(width, dtype=pilot.dtype)
    unit[: len(pivots)][live] = upper[:width][live] / pivots[live, None]
    forward = unit[:, np.argsort(order)] * size
    backward = np.linalg.inv(unit)[np.argsort(order)] / size[:, None]

    product = gram_of_tiles(tile @ backward for tile in tiles())
    sizes = np.sqrt(abs(((product @ forward) * forward.conj()).sum(axis=0)))
    rounding = sizes**2 @ squared(backward)
    # A dependent column comes out as rounding error, itself perhaps dependent on the others.
    product[np.diag_indices(width)] += EPS**2 / 4 * rounding * (product.diagonal() != 0)
    growth = np.sqrt(rounding @ squared(forward))
    if (growth > 100 * sizes)[sizes > 0].any() or not (found := _by_cholesky(product, allowed)):
        return None
    return found[0] @ forward, found[1]


def householder(*parts: Array) -> Array:
    """The triangle R of the stacked `parts`. Of LAPACK's routines, `geqrf` frees the GIL."""
    # Large rows first, so that the small ones keep their own relative accuracy.
    sizes = np.concatenate([np.einsum("ij,ij->i", part, part.conj()).real for part in parts])
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    work = np.empty((len(sizes), parts[0].shape[1]), np.result_type(*parts), order="F")
    for part in parts:
        work[places[: len(part)]], places = part, places[len(part) :]
    geqrf = scipy.linalg.get_lapack_funcs("geqrf", (work,))
    packed = geqrf(work, lwork=64 * max(work.shape[1], 1), overwrite_a=True)[0]
    return np.asarray(np.triu(packed[: packed.shape[1]]))


def straighten(rows: Array, rough: bool = False) -> Array:
    """Gram–Schmidt on `rows`, in their order and in place. Returns the length that each had left.

    With `rough`, they may be left orthogonal to only six digits.
    """
    product = gram(rows.T).conj()
    if product.diagonal().all() and (found := cholesky(product, 1e-6)):
        upper, error = found
        lengths = upper.diagonal().real
        inverse = np.linalg.inv(upper / lengths).conj().T / lengths
        for columns in runs(rows.shape[1], 2048):
            rows[:, columns] = inverse @ rows[:, columns]
        if not rough and error > 64 * EPS * len(rows):
            straighten(rows)
        return np.asarray(lengths)
    basis, upper = np.linalg.qr(rows.T)
    rows[:] = basis.T
    return np.asarray(abs(upper.diagonal()))


def orthonormal(rows: Array) -> Array:
    """`straighten`, for rows that are the caller's to overwrite."""
    straighten(rows)
    return rows
