"""A Gram matrix at the speed of single precision, with an error that is known.

Rounding errors average out only while the low bits of the terms are random. They are not when
values repeat, or when one large term swamps those that follow it: then hundreds of errors in a
row have the same sign. So each tile gets a random rank-one matrix added to it, a quarter as large
as each column, whose share is taken out again in double precision. Every error is then random,
and its size follows from the tile's sums of squares, in which every value counts. Columns for
which it is too large are found again in double precision.
"""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

import numpy as np

from chunkpca.core.block import CACHED, Array, double, squared
from chunkpca.core.kernels.noise import SINGLE_EPS
from chunkpca.core.kernels.products import (
    AVX512_RUN,
    Tiles,
    blas_run,
    gram,
    gram_of_tiles,
    tile_height,
)

_DITHER = 0.25
"""The size of the dither, beside each column's root mean square in the tiles before."""
_WINDOW = 256
"""Rows in a window: about as many terms as BLAS adds before it starts a new partial sum."""
_NOISE = 20 * SINGLE_EPS
"""The error allowed for in a sum. `AVX512_RUN` dithered terms give a standard deviation of 2.5 ε
if they are alike, and 3.1 ε on average if one of them is most of the sum."""
_OUTGROWN = _DITHER**2 / 8 / SINGLE_EPS
"""A sum of this many mean squares has steps so coarse that the dither spans only a few."""
SWAMPED = AVX512_RUN * SINGLE_EPS / 2
"""The error allowed for in a sum that outgrew its dither: all its roundings may go one way."""


def dithered_height(n_rows: int, width: int) -> int:
    """Rows in each tile of a block: whole windows, and far too few to outgrow their dither.

    Tiles of 4 MB dwarf their many calls, but errors average out only over several of them.
    """
    height = max(min(16 * CACHED // width, n_rows // 4), tile_height(width))
    return min(height // _WINDOW * _WINDOW, int(_OUTGROWN / 4))


def dithered_gram(
    tiles: Tiles, exact_tiles: Tiles, seed: int, by_window: bool
) -> tuple[Array, Array, Array]:
    """The Gram matrix of single-precision tiles, their column sums, and `Noise.random`.

    The tiles are overwritten, and none may be taller than the first. `exact_tiles` are the same
    before they were rounded. Columns that are redone come from those, and have no noise at all.
    Looking at the tiles `by_window` takes a few more operations for each value, and makes the
    noise about four times as small.
    """
    rest = iter(tiles())
    summer = _Summer(first := next(rest), seed, by_window)
    for tile in chain([first], rest):
        summer.add(tile)
    matrix, sums = summer.undithered()
    noise, n_windows = summer.noise()
    centred = matrix.diagonal().real - squared(sums) / summer.n_rows
    # A column's error averages out unless a few windows hold most of its variance.
    doubtful = noise > np.clip(1.5 / np.sqrt(n_windows), 0.1, 0.6) * _NOISE * centred
    del summer, first, tile
    if doubtful.any():
        columns = np.flatnonzero(doubtful | (doubtful.mean() > 1 / 2))
        _redo_in_double(tiles, exact_tiles, columns, matrix, sums)
        noise[columns] = 0
    return matrix, sums, noise


class _Summer:
    """Sums the Gram matrices of tiles that each have ``outer(rows, columns)`` added to them.

    `rows` stay the same, and `columns` are drawn for each tile. Unless it is looked at
    `by_window`, a tile repeats one window's dither, and counts as one long window.
    """

    def __init__(self, first: Array, seed: int, by_window: bool) -> None:
        height, width = first.shape
        self._random, self._by_window = np.random.default_rng(seed), by_window
        rows = self._draw(height if by_window else _WINDOW, np.dtype(np.float32))
        self._ones_and_rows = np.stack([np.ones_like(rows), rows])
        strip = max(2 * CACHED // (_WINDOW * width), 1) * _WINDOW if by_window else _WINDOW
        self._buffer = np.empty((strip, width), first.dtype)
        self._product = np.empty((width, width), first.dtype)
        self._total = np.zeros((width, width), double(first.dtype))
        self._mean_square = _window_squares(first).sum(axis=0) / height
        self._tiles: list[_Tile] = []
        self.n_rows = 0

    def add(self, tile: Array) -> None:
        columns = self._draw(tile.shape[1], tile.dtype)
        columns *= _DITHER * np.sqrt(self._mean_square)
        if self._by_window:
            # A strip stays in cache from its dither to its sums.
            starts = range(0, len(tile), len(self._buffer))
            strips = [tile[start : start + len(self._buffer)] for start in starts]
            parts = [
                (self._dither(strip, columns, start), _window_squares(strip))
                for start, strip in zip(starts, strips, strict=True)
            ]
            sums, windows = sum(part[0] for part in parts), np.vstack([part[1] for part in parts])
            gram(tile, self._product)
        else:
            sums = self._dither(tile, columns, 0)
            windows = gram(tile, self._product).diagonal().real[None].copy()
        self._total += self._product
        self._tiles.append(_Tile(len(tile), columns, np.asarray(sums), windows, self._mean_square))
        self.n_rows += len(tile)
        self._mean_square = self._total.diagonal().real / self.n_rows

    def _dither(self, part: Array, columns: Array, start: int) -> Array:
        """Add the dither from row `start` on, repeated if it is short. Returns `_Tile.sums`."""
        weights = self._ones_and_rows[:, start : start + min(len(part), len(self._buffer))]
        dither = np.dot(weights[1, :, None], columns[None], out=self._buffer[: len(part)])
        return _sums_in_runs(weights, _add_repeated(part, dither))

    def undithered(self) -> tuple[Array, Array]:
        """The Gram matrix and the column sums of the tiles as they came."""
        columns = np.array([tile.columns for tile in self._tiles], self._total.dtype)
        sums, crossed = np.stack([tile.sums for tile in self._tiles], axis=1)
        # Each tile's sum of the `rows` that it was given, and of their squares.
        powers = self._ones_and_rows * self._ones_and_rows[1].astype(np.float64)
        running = np.vstack([np.zeros(2), powers.T.cumsum(axis=0)])
        count, rest = np.divmod([tile.height for tile in self._tiles], powers.shape[1])
        of_rows, of_squares = (count[:, None] * running[-1] + running[rest]).T
        crossed -= of_squares[:, None] / 2 * columns
        self._total -= np.vstack([columns, crossed]).conj().T @ np.vstack([crossed, columns])
        return self._total, sums.sum(axis=0) - of_rows @ columns

    def noise(self) -> tuple[Array, int]:
        """Each column's `Noise.random`, and the count of windows behind it."""
        windows = np.vstack([tile.windows for tile in self._tiles], dtype=np.float64)
        counts = [len(tile.windows) for tile in self._tiles]
        expected = np.repeat([tile.mean_square for tile in self._tiles], counts, axis=0)
        errors = windows * np.where(windows > _OUTGROWN * expected, SWAMPED, _NOISE)
        return np.linalg.norm(errors, axis=0) * max(blas_run() / AVX512_RUN, 1), len(windows)

    def _draw(self, count: int, dtype: np.dtype[np.generic]) -> Array:
        """Of either sign and never near zero, so that no term is too small to be added."""
        draws = self._random.random(count * dtype.itemsize // 4, np.float32) - np.float32(0.5)
        draws += np.copysign(np.float32(0.6), draws)
        return draws.view(dtype)


class _Tile(NamedTuple):
    """What is kept of a dithered tile."""

    height: int
    columns: Array
    sums: Array
    """Two rows: its column sums, and its product with the dither's `rows`."""
    windows: Array
    """Each window's sums of squares."""
    mean_square: Array
    """The size that each column was expected to have."""


def _add_repeated(tile: Array, dither: Array) -> Array:
    """Add `dither` to each run of rows, in place, and return the sum of those runs.

    `dither` is overwritten.
    """
    count, rest = divmod(len(tile), len(dither))
    runs, tail = tile[: len(tile) - rest].reshape(count, -1), tile[len(tile) - rest :]
    runs += dither.ravel()
    if len(tile) == len(dither):
        return tile
    if rest:
        tail += dither[:rest]
    np.dot(np.ones(count, tile.dtype), runs, out=dither.ravel())
    if rest:
        dither[:rest] += tail
    return dither


def _window_squares(tile: Array) -> Array:
    """Each column's sum of squares in each window of rows."""
    parts, bulk = tile.view(np.float32), len(tile) - len(tile) % _WINDOW
    # Laying rows end to end makes NumPy's inner loop long.
    laid = parts[:bulk].reshape(-1, _WINDOW // 8, 8 * parts.shape[1])
    windows = np.einsum("wri,wri->wi", laid, laid).reshape(-1, 8, parts.shape[1]).sum(axis=1)
    if bulk < len(tile):
        windows = np.vstack([windows, np.einsum("ri,ri->i", parts[bulk:], parts[bulk:])])
    return np.asarray(
        windows.reshape(len(windows), tile.shape[1], -1).sum(axis=2, dtype=np.float64)
    )


def _sums_in_runs(weights: Array, tile: Array) -> Array:
    """``weights @ tile`` in double precision, from sums of 64 terms in single."""
    bulk, width = len(tile) - len(tile) % 64, tile.shape[1]
    stacked = weights[:, :bulk].reshape(len(weights), -1, 64).transpose(1, 0, 2)
    sums = (stacked @ tile[:bulk].reshape(-1, 64, width)).sum(axis=0, dtype=double(tile.dtype))
    return np.asarray(sums + weights[:, bulk:] @ tile[bulk:] if bulk < len(tile) else sums)


def _redo_in_double(
    tiles: Tiles, exact_tiles: Tiles, columns: Array, matrix: Array, sums: Array
) -> None:
    """Replace the rows and columns of `matrix`, and the `sums`, that belong to `columns`."""
    sums[columns] = 0

    def summed(tile: Array) -> Array:
        sums[columns] += np.dot(np.ones(len(tile)), tile)
        return tile

    if len(columns) == len(matrix):
        matrix[:] = gram_of_tiles(map(summed, exact_tiles()))
        return
    rows = np.zeros((len(columns), len(matrix)), matrix.dtype)
    for rounded, tile in zip(tiles(), exact_tiles(), strict=True):
        # The other columns keep their rounded values, so that it is all one matrix's product.
        exact = summed(tile[:, columns])
        tile[:] = rounded
        tile[:, columns] = exact
        rows += exact.conj().T @ tile
    matrix[:, columns] = rows.conj().T
    matrix[columns] = rows
