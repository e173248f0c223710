"""A centred sparse block that stays sparse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import Array, double, runs

DENSE_FROM = 0.025
"""The density above which BLAS on dense tiles beats a sparse-by-sparse product."""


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
        return CentredSparse(self.sparse.T, self.right.T, self.left.T)

    @property
    def thin(self) -> bool:
        return bool(self.sparse.nnz < DENSE_FROM * self.shape[0] * self.shape[1])

    def __matmul__(self, other: Array) -> Array:
        product: Array = self.sparse @ np.ascontiguousarray(other)
        product -= self.left @ (self.right @ other)
        return product

    def __rmatmul__(self, other: Array) -> Array:
        return (self.T @ other.T).T

    def tiles(self, height: int) -> Iterator[Array]:
        for rows in runs(self.shape[0], height):
            tile = self.sparse[rows].toarray()
            tile -= self.left[rows] @ self.right
            yield tile

    def gram(self) -> Array:
        """The conjugate transpose times the matrix, at a cost that follows the non-zeros."""
        wide = double(self.dtype)
        sparse, left, right = (a.astype(wide) for a in (self.sparse, self.left, self.right))
        product: Array = (sparse.conj().T @ sparse).toarray()
        half = left.conj().T @ sparse - (left.conj().T @ left) @ right / 2
        product -= np.vstack([right, half]).conj().T @ np.vstack([half, right])
        return product
