"""Eigenvectors and singular vectors of the small matrices that the passes leave.

Vectors are rows, conjugated as in the Vᴴ of an SVD, and values descend.
"""

from __future__ import annotations

import numpy as np
import scipy.linalg

from chunkpca.core.block import EPS, Array
from chunkpca.core.kernels.products import tile_height, tiles_of
from chunkpca.core.kernels.qr import orthonormal, triangle_of


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    try:
        return tuple(np.linalg.svd(matrix, full_matrices=False))  # type: ignore[return-value]
    except np.linalg.LinAlgError:
        left, values, right = scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
        return left, values, right


def eigh(matrix: Array, count: int | None = None) -> tuple[Array, Array]:
    """At least the `count` largest eigenpairs of a Hermitian matrix, from its upper triangle.

    Each value is good to about `eigh_noise` of the largest.
    """
    size = len(matrix)
    try:
        if count is not None and size > 256 and count < size / 6:
            top = (size - count, size - 1)
            values, vectors = scipy.linalg.eigh(
                matrix, lower=False, subset_by_index=top, check_finite=False
            )
            if len(values) < count:  # bisection can miss members of a tight cluster
                return eigh(matrix)
        else:
            values, vectors = np.linalg.eigh(matrix, UPLO="U")
    except np.linalg.LinAlgError:
        values, vectors = scipy.linalg.eigh(matrix, lower=False, driver="ev")
    return np.maximum(values[::-1], 0), vectors[:, ::-1].T.conj()


def eigh_noise(size: int) -> float:
    return float((4 + np.sqrt(size)) * EPS)


def root_of(matrix: Array) -> Array:
    """A factor whose Gram matrix is `matrix`, each column as accurate as its own size allows."""
    size = np.sqrt(np.maximum(matrix.diagonal().real, 0))
    divisor = np.where(size > 0, size, 1)
    values, vectors = eigh(matrix / divisor / divisor[:, None])
    return np.asarray(np.sqrt(values)[:, None] * vectors * size)


def graded_eigh(matrix: Array) -> tuple[Array, Array]:
    """All eigenpairs, the small ones too where they are small because their columns are.

    They are those of a pivoted Cholesky factor, whose rows fall in size (Demmel and Veselić, 1992).
    """
    pstrf = scipy.linalg.get_lapack_funcs("pstrf", (matrix,))
    packed, pivots, rank, _ = pstrf(matrix, tol=0.0)
    upper = np.triu(packed)
    # No entry of such a factor exceeds its row's pivot, until only rounding error is left.
    sound = abs(upper).max(axis=1) <= 2 * abs(upper.diagonal())
    upper[min(rank, int(np.append(sound, False).argmin())) :] = 0
    _, values, vectors = svd(upper)
    return values**2, vectors[:, np.argsort(pivots)]


def left_vectors(factor: Array, allowed: float) -> tuple[Array, Array, float]:
    """The squared singular values of a wide matrix, rows uᴴ, and the squares' relative error.

    The matrix is not copied.
    """
    height = tile_height(len(factor))
    triangle, error = triangle_of(lambda: tiles_of(factor.T, height), factor.shape[::-1], allowed)
    _, values, vectors = svd(triangle)
    return values**2, vectors.conj(), error


def right_vectors(factor: Array, left: Array) -> Array:
    """The rows vᴴ that go with `left`. Those of tiny singular values need straightening."""
    return orthonormal(left @ factor)
