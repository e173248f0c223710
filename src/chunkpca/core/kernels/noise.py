"""How much a scatter matrix was rounded, and what that does to its eigenpairs."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from chunkpca.core.block import EPS, Array, Index, squared

SINGLE_EPS = float(np.finfo(np.float32).eps)
DOUBLE_NOISE = 96 * EPS
"""Of an entry of a dense Gram matrix in double precision. BLAS adds a few hundred terms in a row,
and equal terms all round the same way."""


@dataclass(frozen=True)
class Noise:
    """Three kinds of error, each with a value for each feature in the units of its squares."""

    random: Array
    """Entry (i, j) is off by up to ``sqrt(random[i] * random[j])``, independently of other
    entries and of other blocks of samples. This is what dithered products leave."""
    steady: Array
    """The same for errors that may repeat from block to block, and so do not average out."""
    rounded: Array
    """The sum of the squared changes to the values themselves, from `rounding_energy`."""

    @classmethod
    def of_steady(cls, steady: Array) -> Noise:
        return cls(np.zeros_like(steady), steady, np.zeros_like(steady))

    def merge(self, other: Noise) -> Noise:
        random = np.hypot(self.random, other.random)
        return Noise(random, self.steady + other.steady, self.rounded + other.rounded)

    def take(self, columns: Index) -> Noise:
        return Noise(*(getattr(self, field.name)[columns] for field in fields(self)))

    @property
    def of_sums(self) -> Array:
        """The error that adding the products leaves in each feature's sum of squares."""
        return np.asarray(self.random + self.steady)


def rounding_energy(squares: Array, n_roundings: int) -> Array:
    """The most that the squared changes sum to, in values rounded so often to single precision."""
    return np.asarray((n_roundings * SINGLE_EPS / 2) ** 2 * squares)


def error_from_rounded_values(squares: Array, vectors: Array, energy: Array, sizes: Array) -> Array:
    """How far each eigenvalue moves when the data's values are rounded.

    `squares` and `vectors` are the eigenpairs. For each prepared feature, `energy` is the sum of
    its squared changes and `sizes` its own sum of squares.

    To first order an eigenvalue moves by twice the product of its scores with their change.
    Features are rounded independently, unless they are copies of each other; then the scores
    change by no more than the same share as the values.
    """
    weights = squared(vectors)
    share = np.divide(energy, sizes, out=np.zeros_like(energy), where=sizes > 0)
    change = np.maximum(weights @ energy, squares * (weights @ share))
    return np.asarray(2 * np.sqrt(squares) * np.sqrt(change))
