"""Gram matrices and their products with vectors, a tile at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np

from chunkpca.core.block import CACHED, Array, double, runs
from chunkpca.core.kernels.sparse import CentredSparse

Prepared = Array | CentredSparse
"""A prepared block, dense or sparse."""
Tiles = Callable[[], Iterable[Array]]
"""Gives a matrix's rows, some at a time, as often as it is called."""

AVX512_RUN = 448
"""The `blas_run` of OpenBLAS's kernels for AVX-512, which is the longest on x86."""
_UNPACKED = 1_000_000
"""Those kernels do a product of up to so many multiplications without first copying its parts."""
_STRIP = 512


def tile_height(width: int) -> int:
    """Rows that stay in cache, or enough of them to dwarf the work on a width × width sum."""
    return max(4 * CACHED // width, min(4 * width, 4096), 2048)


def tiles_of(matrix: Prepared, height: int) -> Iterator[Array]:
    if isinstance(matrix, CentredSparse):
        return matrix.tiles(height)
    return (matrix[rows] for rows in runs(len(matrix), height))


def gram(tile: Array, out: Array | None = None) -> Array:
    """The conjugate transpose of `tile` times `tile`.

    NumPy sees the symmetry in a real product, and `dot` frees the GIL at any width.
    """
    return np.asarray(np.dot(tile.conj().T if tile.dtype.kind == "c" else tile.T, tile, out=out))


@cache
def blas_run() -> int:
    """How many terms this BLAS adds in a row, found from how many one large term swamps."""
    tile = np.ones((4096, 32), np.float32)
    tile[0] = 2**12
    return int(2**24 + len(tile) - float(gram(tile)[0, 0]))


def gram_of_tiles(tiles: Iterable[Array]) -> Array:
    """The sum of the tiles' Gram matrices, each found in its own precision and added in double."""
    total = product = None
    for tile in tiles:
        product = gram(tile, product)
        if total is None:
            total = product.astype(double(tile.dtype), copy=False)
            product = None if total is product else product
        else:
            total += product
    assert total is not None
    return total


def gram_of(matrix: Prepared) -> Array:
    """The Gram matrix of a whole prepared block."""
    if isinstance(matrix, CentredSparse) and matrix.thin:
        return matrix.gram()
    return gram_of_tiles(tiles_of(matrix, tile_height(matrix.shape[1])))


def scores_of(matrix: Prepared, vectors: Array) -> Array:
    """``matrix @ vectorsᴴ``. It is quickest if `vectors` are in Fortran order.

    Copying a wide matrix takes as long as multiplying it by a few vectors, so the product is cut
    into pieces that BLAS does not copy, where it has such a path.
    """
    columns = vectors.conj().T
    height = _UNPACKED // (_STRIP * len(vectors))
    if not (
        isinstance(matrix, np.ndarray)
        and matrix.dtype == columns.dtype == np.float32
        and matrix.flags.c_contiguous
        and columns.flags.c_contiguous
        and matrix.shape[1] >= 4 * _STRIP
        and height >= 32
        and blas_run() == AVX512_RUN
    ):
        return np.asarray(matrix @ columns)
    bulk = len(columns) - len(columns) % _STRIP
    strips = columns[:bulk].reshape(-1, _STRIP, len(vectors))
    scores: Array = matrix[:, bulk:] @ columns[bulk:]
    for rows in runs(len(matrix), height):
        pieces = matrix[rows, :bulk].reshape(-1, len(strips), _STRIP).transpose(1, 0, 2)
        scores[rows] += (pieces @ strips).sum(axis=0)
    return scores


def image(vectors: Array, matrix: Prepared) -> Array:
    """Each row of `vectors` times the matrix's own Gram matrix, which is never formed."""
    return np.asarray((matrix @ vectors.conj().T).conj().T @ matrix)


def image_in_double(vectors: Array, matrix: Prepared) -> Array:
    """`image` of double-precision `vectors`, whatever the matrix's own precision."""
    images = np.zeros_like(vectors)
    for tile in widened(matrix, len(vectors)):
        images += image(vectors, tile)
    return images


def gram_of_scores(vectors: Array, matrix: Prepared) -> Array:
    """The Gram matrix of ``matrix @ vectorsᴴ``, for double-precision `vectors`."""
    return gram_of_tiles(tile @ vectors.conj().T for tile in widened(matrix, len(vectors)))


def widened(matrix: Prepared, n_vectors: int) -> Iterator[Prepared]:
    """Runs of rows in double precision, tall enough for a quick product with so many vectors."""
    if isinstance(matrix, CentredSparse):
        yield from (part.astype(double(part.dtype)) for part in matrix.parts())
        return
    height = min(max(4 * CACHED // matrix.shape[1], 2 * n_vectors), -(-len(matrix) // 4))
    buffer = np.empty_like(matrix[:height], double(matrix.dtype))
    for tile in tiles_of(matrix, height):
        buffer[: len(tile)] = tile
        yield buffer[: len(tile)]
