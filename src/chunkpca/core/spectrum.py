"""What a solver is asked for, and what it hands back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from chunkpca.core.block import EPS, Array, BadValue
from chunkpca.core.kernels.eigen import eigh, eigh_noise, left_vectors, right_vectors, svd
from chunkpca.core.kernels.products import gram
from chunkpca.core.preparation import Recipe
from chunkpca.core.summaries.moments import Moments
from chunkpca.errors import InputError, OptionError

NULL = 1e-13
"""Singular values below this share of the largest are zero."""


@dataclass(frozen=True)
class Spectrum:
    """The leading squared singular values of the prepared data, and the rows of Vᴴ."""

    squares: Array
    vectors: Array
    error: Array
    """The absolute error of each square."""
    angle: Array
    """The error of each vector, which says which of its loadings tie."""

    def spread_over(self, live: Array) -> Spectrum:
        """The same with a zero loading for each feature that was left out."""
        if live.all():
            return self
        vectors = np.zeros((len(self.vectors), len(live)), self.vectors.dtype)
        vectors[:, live] = self.vectors
        return Spectrum(self.squares, vectors, self.error, self.angle)


def check_size(n_components: int | float | None, n_samples: int, n_features: int) -> None:
    if n_samples < 2:
        found = "is one sample" if n_samples else "are no samples"
        raise InputError(f"There {found} with values, and a variance needs at least two.")
    if n_features < 1:
        raise InputError("The data have no features.")
    if isinstance(n_components, int) and n_components > min(n_samples, n_features):
        raise OptionError(
            f"n_components={n_components} is too large: {n_samples} samples of {n_features} "
            f"features have at most {min(n_samples, n_features)} components."
        )


@dataclass(frozen=True)
class Goal:
    """How many components are wanted of these data, and how many can have any variance."""

    n_components: int | float | None
    tol: float
    total: float
    """The sum of all the squares."""
    live: Array
    """The features that vary once prepared."""
    most: int
    rank: int
    """The rank, if nothing but the shape, the means and constant features lowers it."""

    @classmethod
    def of(
        cls, moments: Moments, recipe: Recipe, n_components: int | float | None, tol: float
    ) -> Goal:
        n_features = int(moments.present.sum())
        if not (moments.n_used or moments.n_dropped):
            raise InputError("There are no samples with a weight above zero. Give some a weight.")
        # One row of weight 2 is two samples.
        n_samples = moments.n_used + (moments.n_used == 1 and moments.weight >= 2)
        check_size(n_components, n_samples, n_features)
        if moments.weight <= 1 + 1e-9:
            raise InputError(
                f"The sample weights sum to {moments.weight:.6g}. A weight of 2 counts a row "
                "twice, so they must sum to more than 1: rescale them to sum to the sample count."
            )
        tiny = moments.squares < 1e-280
        lost = tiny & ((moments.squares > 0) | moments.remainder.any(axis=0))
        if lost.any() and (recipe.scale or tiny.all()):
            raise BadValue("range", None, int(lost.argmax()))
        with np.errstate(over="ignore"):
            squares = recipe.squares(moments)
        if not (squares < 1e300).all():
            raise BadValue("range", None, int(squares.argmax()))
        live = squares > 0
        rank = min(moments.n_used - recipe.center * len(moments.groups), int(live.sum()))
        most = min(n_samples, n_features)
        return cls(n_components, tol, float(squares.sum()), live, most, rank)

    @property
    def fixed(self) -> int | None:
        """How many a solver must find, unless that depends on their variances."""
        if isinstance(self.n_components, int):
            return min(self.n_components, self.rank)
        return self.rank if self.n_components in (None, 1.0) else None

    def count(self, squares: Array) -> int:
        """How many a solver must find. If `squares` fall short of a share, it is a lower bound."""
        if self.fixed is not None:
            return self.fixed
        assert self.n_components is not None
        sums, wanted = np.cumsum(squares), self.n_components * self.total * (1 - 1e-13)
        if sums[-1] >= wanted:
            return min(int(sums.searchsorted(wanted)) + 1, self.rank)
        more = (wanted - sums[-1]) / max(squares[-1], EPS * self.total)
        return int(min(len(squares) + np.ceil(more), self.rank))


def angles(error: Array, squares: Array) -> Array:
    """How far errors in the leading squares can turn their vectors towards a neighbour."""
    steps = -np.diff(squares, append=0)
    gaps = np.minimum(steps, np.concatenate([[np.inf], steps[:-1]]))
    gaps = gaps[: len(error)]
    return np.asarray(error / np.maximum(np.maximum(gaps, error), 1e-300))


def svd_error(squares: Array) -> Array:
    """What double precision can resolve of each square, whatever the method."""
    top = 4 * EPS * np.sqrt(squares[0])
    return np.asarray(top * (2 * np.sqrt(squares) + top))


def spectrum_of_factor(factor: Array, goal: Goal) -> tuple[Spectrum, Array]:
    """The wanted part of the SVD of a matrix in memory, and all the squares that were found."""
    wide = factor.shape[1] > 2 * len(factor)
    if wide or min(factor.shape) > 128:
        # The Gram matrix is several times faster, where it resolves the smallest square wanted.
        product = gram(factor.T if wide else factor)
        squares, vectors = eigh(product, goal.fixed and goal.fixed + 1)
        count = min(goal.count(squares), len(squares))
        error = np.full(count, 4 * eigh_noise(len(product)) * squares[0])
        if error[-1] <= goal.tol / 1000 * squares[count - 1]:
            vectors = right_vectors(factor, vectors[:count].conj()) if wide else vectors[:count]
            return Spectrum(squares[:count], vectors, error, angles(error, squares)), squares
    if wide:
        squares, left = left_vectors(factor, goal.tol / 1000)
        count = min(goal.count(squares), len(squares))
        vectors = right_vectors(factor, left[:count])
    else:
        # Large columns first, so that small ones keep their own relative accuracy.
        order = np.argsort(-np.linalg.norm(factor, axis=0), kind="stable")
        _, values, vectors = svd(factor[:, order])
        squares = values**2
        count = min(goal.count(squares), len(squares))
        vectors = vectors[:count, np.argsort(order)]
    error = svd_error(squares)[:count]
    return Spectrum(squares[:count], vectors, error, angles(error, squares)), squares
