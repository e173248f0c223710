"""Block Lanczos with full orthogonalisation and thick restarts, for a matrix seen only by products.

Vectors are rows. The basis holds those that have been multiplied, then those that wait to be.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from chunkpca.core.block import EPS, Array, runs, squared
from chunkpca.core.kernels.eigen import eigh, eigh_noise, graded_eigh
from chunkpca.core.kernels.noise import DOUBLE_NOISE
from chunkpca.core.kernels.qr import straighten

_STRIP = 2048
"""Coordinates that are updated at a time, so that no second copy of the vectors is made."""


@dataclass(frozen=True)
class Ritz:
    """The best eigenpairs within the basis."""

    values: Array
    coordinates: Array
    residuals: Array
    noise: Array
    """How far rounding in double-precision products may have moved each value."""


def resolution(largest: float, sizes: Array) -> Array:
    """The rounding in a value, if its vector is made of vectors with scores of these `sizes`."""
    return np.asarray(24 * EPS * np.sqrt(largest) * sizes)


class Lanczos:
    def __init__(self, capacity: int, weights: Array, dtype: np.dtype[Any], seed: int) -> None:
        """Random vectors are multiplied by `weights`, as the matrix's own rows are, so that a
        coordinate of tiny weight is as accurate for its size as any other."""
        support = weights != 0
        self._weights = weights / abs(weights).max()
        self.dimension = int(support.sum())
        capacity = min(capacity, self.dimension)
        self._support, self._random = support, np.random.default_rng(seed)
        self._basis = np.empty((capacity, len(support)), dtype)
        self._projected = np.zeros((capacity, capacity), dtype)
        self._sizes = np.zeros(capacity)
        """The length that each vector's product with the data had, which its rounding follows."""
        self.done = self.held = 0

    def begin(self, vectors: Array | None, count: int) -> None:
        """Forget all products, and start from `vectors` and random ones, `count` in all."""
        self.done = self.held = 0
        self._projected[:] = 0
        if vectors is not None and len(vectors):
            self._append(vectors[: len(self._basis)] * self._support)
        self.widen(count)

    def widen(self, count: int) -> None:
        """Add random vectors until `count` wait."""
        count = min(count + self.done, len(self._basis)) - self.held
        if count > 0:
            self._append(self._noise(count, self._weights))

    def waiting(self, count: int) -> Array:
        return self._basis[self.done : min(self.done + count, self.held)]

    @property
    def exhausted(self) -> bool:
        """Whether the multiplied vectors span everything, so that the Ritz pairs are exact."""
        return self.done == self.held

    def has_room(self, count: int) -> bool:
        return len(self._basis) == self.dimension or self.held + count <= len(self._basis)

    def absorb(self, images: Array) -> None:
        """Take the products of the first waiting vectors. What is new in them waits next."""
        rows, before = slice(self.done, self.done + len(images)), self.held
        known = self._overlaps(images, self._basis[:before])
        self._projected[rows, :before] = known
        self._sizes[rows] = np.sqrt(abs(known[:, rows].diagonal()))
        room = len(self._basis) - before
        if room:
            # With less room than that, the new vectors span all that is left, so any will do.
            self._append(images, known) if room >= len(images) else self._append(
                self._noise(room, self._support)
            )
            new = self._basis[before : self.held]
            self._projected[rows, before : self.held] = self._overlaps(images, new)
        self.done = rows.stop

    def ritz(self, count: int, tol: float) -> Ritz:
        """At least `count` pairs, if the basis has that many, for a relative error of `tol`."""
        square = self._projected[: self.done, : self.done]
        # Of two mirrored entries, the one in the smaller vector's row was rounded less.
        rank = np.argsort(np.argsort(self._sizes[: self.done], kind="stable"))
        half = np.where(rank[:, None] < rank, square, 0)
        matrix = half + half.conj().T + np.diag(square.diagonal().real)
        values, coordinates = eigh(matrix, count)
        of_eigh = eigh_noise(len(matrix)) * values[0]
        if of_eigh > tol / 200 * values[min(count, len(values)) - 1]:
            (values, coordinates), of_eigh = graded_eigh(matrix), 0
        sizes = np.sqrt(squared(coordinates) @ self._sizes[: self.done] ** 2)
        noise = of_eigh + resolution(values[0], sizes + 3 * EPS * np.sqrt(values[0]))
        noise += DOUBLE_NOISE * sizes**2
        # A later value could be as large as its own noise allows, and take this one's place.
        noise = np.maximum(noise, np.maximum.accumulate((values + noise)[::-1])[::-1] - values)
        beyond = self._projected[: self.done, self.done : self.held]
        return Ritz(values, coordinates, np.linalg.norm(coordinates @ beyond, axis=1), noise)

    def vectors(self, coordinates: Array) -> Array:
        return np.asarray(coordinates @ self._basis[: self.done])

    def residuals(self, coordinates: Array) -> Array:
        """The part of the products of the vectors with these `coordinates` that still waits.

        For a Ritz vector v that is vC − λv, as the steps so far give it.
        """
        beyond = coordinates @ self._projected[: self.done, self.done : self.held]
        return np.asarray(beyond @ self._basis[self.done : self.held])

    def along(self, block: Array, coordinates: Array) -> Array:
        """The overlap of each row of `block` with each vector that has these `coordinates`."""
        return np.asarray(self._overlaps(block, self._basis[: self.done]) @ coordinates.conj().T)

    def shrink(self, ritz: Ritz, count: int) -> None:
        """Keep only the best `count` of the multiplied vectors, and those that wait."""
        best, done, waiting = ritz.coordinates[:count], self.done, self.held - self.done
        count = len(best)
        kept = np.diag(ritz.values[:count])
        beyond = best @ self._projected[:done, done : self.held]
        self._sizes[:count] = np.sqrt(squared(best) @ self._sizes[:done] ** 2)
        for columns in runs(self._basis.shape[1], _STRIP):
            part = self._basis[:, columns]
            part[:count] = best @ part[:done]
            part[count : count + waiting] = part[done : self.held]
        self.done, self.held = count, count + waiting
        self._projected[:] = 0
        self._projected[:count, :count], self._projected[:count, count : self.held] = kept, beyond

    def _append(self, block: Array, overlaps: Array | None = None) -> None:
        """Gram–Schmidt in the basis's own memory, repeated until a round changes little."""
        basis, new = self._basis[: self.held], self._basis[self.held : self.held + len(block)]
        new[:] = block
        for round_ in range(8):
            if overlaps is None:
                overlaps = self._overlaps(new, basis)
            for columns in runs(new.shape[1] if self.held else 0, _STRIP):
                new[:, columns] -= overlaps @ basis[:, columns]
            lengths, overlaps = straighten(new, rough=not round_), None
            if self.dimension < len(self._support):
                new *= self._support
            if round_ and lengths.min() > 0.7:
                break
            if round_ and (spent := lengths < 1e-6).any():
                new[spent] = self._noise(int(spent.sum()), self._support)
        self.held += len(new)

    def _noise(self, count: int, weights: Array) -> Array:
        noise = self._random.standard_normal((count, len(self._support)), np.float32)
        return np.asarray((noise * weights).astype(self._basis.dtype))

    @staticmethod
    def _overlaps(block: Array, basis: Array) -> Array:
        return np.asarray((block.conj() @ basis.T).conj())
