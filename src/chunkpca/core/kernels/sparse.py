"""A centred sparse block that stays sparse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import Array, double, runs

DENSE_FROM = 0.025
"""The density above which BLAS on dense tiles beats a sparse-by-sparse product."""
FULL_FROM = 25
"""The squared mean, in variances, above which a column is centred before it is multiplied. Such a
column has hardly any zeros."""
_SHORTEST_RUN = 2048


def sharing(matrix: Any, data: Array, indices: Array, indptr: Array, shape: Any = None) -> Any:
    """A compressed matrix of the same kind on these arrays. SciPy would copy any that are views."""
    like = type(matrix)(shape or matrix.shape, dtype=data.dtype)
    like.data, like.indices, like.indptr = data, indices, indptr
    return like


def with_data(matrix: Any, data: Array) -> Any:
    return sharing(matrix, data, matrix.indices, matrix.indptr)


def run_of(matrix: Any, run: slice) -> Any:
    """Some rows of a CSR matrix, or columns of a CSC one, without a copy."""
    indptr, count = matrix.indptr[run.start : run.stop + 1], run.stop - run.start
    stored = slice(indptr[0], indptr[-1])
    shape = (count, matrix.shape[1]) if matrix.format == "csr" else (matrix.shape[0], count)
    return sharing(matrix, matrix.data[stored], matrix.indices[stored], indptr - indptr[0], shape)


def is_thin(matrix: Any) -> bool:
    """Whether its Gram matrix is quicker to find from the non-zeros than from dense tiles."""
    return bool(matrix.nnz < DENSE_FROM * matrix.shape[0] * matrix.shape[1])


def transposed(matrix: Any) -> Any:
    twin = type(matrix)((1, 1)).T
    return sharing(twin, matrix.data, matrix.indices, matrix.indptr, matrix.shape[::-1])


@dataclass(frozen=True)
class CentredSparse:
    """The matrix ``sparse - left @ right``, with the few products that the solvers need."""

    sparse: Any
    left: Array
    right: Array

    __array_ufunc__ = None  # so that NumPy leaves ``array @ self`` to this class

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.right.dtype

    @property
    def T(self) -> CentredSparse:
        return CentredSparse(transposed(self.sparse), self.right.T, self.left.T)

    @property
    def thin(self) -> bool:
        return is_thin(self.sparse)

    def __matmul__(self, other: Array) -> Array:
        product: Array = self.sparse @ np.ascontiguousarray(other)
        product -= self.left @ (self.right @ other)
        return product

    def __rmatmul__(self, other: Array) -> Array:
        if len(cuts := self._cuts()) == 1:
            return (self.T @ other.T).T
        columns, other = transposed(self.sparse), np.ascontiguousarray(other.T)
        total = np.zeros((self.shape[1], other.shape[1]), double(self.dtype))
        for rows in cuts:
            total += run_of(columns, rows) @ other[rows]
        total -= self.right.T @ (self.left.T @ other)
        return total.T.astype(np.result_type(self.dtype, other))

    def parts(self) -> Iterator[CentredSparse]:
        """The matrix in runs of rows, if it is stored by rows."""
        if len(cuts := self._cuts()) == 1:
            yield self
            return
        for rows in cuts:
            yield CentredSparse(run_of(self.sparse, rows), self.left[rows], self.right)

    def _cuts(self) -> list[slice]:
        """Runs of rows that keep sums short, for SciPy adds one term after another.

        Each has enough non-zeros to dwarf the work of adding up the runs.
        """
        height, width = self.shape
        most = max(_SHORTEST_RUN, 32 * width * height // max(self.sparse.nnz, 1))
        return list(runs(height, most if self.sparse.format == "csr" else height))

    def __getitem__(self, rows: Array) -> CentredSparse:
        return CentredSparse(self.sparse[rows], self.left[rows], self.right)

    def astype(self, dtype: np.dtype[Any]) -> CentredSparse:
        parts = self.sparse.data, self.left, self.right
        data, left, right = (part.astype(dtype, copy=False) for part in parts)
        return CentredSparse(with_data(self.sparse, data), left, right)

    def tiles(self, height: int) -> Iterator[Array]:
        by_rows = self.sparse.tocsr()
        for start in range(0, self.shape[0], height):
            rows = slice(start, min(start + height, self.shape[0]))
            tile = run_of(by_rows, rows).toarray()
            tile -= self.left[rows] @ self.right
            yield tile

    def gram(self) -> Array:
        """The conjugate transpose times the matrix, at a cost that follows the non-zeros."""
        wide = self.astype(double(self.dtype))
        sparse, left, right = wide.sparse, wide.left, wide.right
        product: Array = (sparse.conj().T @ sparse).toarray()
        half = left.conj().T @ sparse - (left.conj().T @ left) @ right / 2
        product -= np.vstack([right, half]).conj().T @ np.vstack([half, right])
        return product
