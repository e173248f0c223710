"""What a solver is asked for, and what it hands back."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from chunkpca.core.block import EPS, Array, BadValue, squared
from chunkpca.core.kernels.eigen import eigh, eigh_noise, left_vectors, right_vectors, svd
from chunkpca.core.kernels.noise import DOUBLE_NOISE, Noise, error_from_rounded_values
from chunkpca.core.kernels.products import gram, image
from chunkpca.core.kernels.qr import orthonormal
from chunkpca.core.preparation import Recipe
from chunkpca.core.summaries.moments import Moments
from chunkpca.errors import InputError, OptionError

NULL = 1e-13
"""Singular values below this share of the largest are zero."""
_TOTAL_ERROR = 1e-10
"""Of the sum of all the squares: a few times the most that `Moments.error` can be."""
CORRELATION_ERROR = 1e-4
"""A loading is mended if its error could move its feature's correlation by more than this."""


@dataclass(frozen=True)
class Spectrum:
    """The leading squared singular values of the prepared data, and the rows of Vᴴ."""

    squares: Array
    vectors: Array
    error: Array
    """The absolute error of each square."""
    angle: Array
    """The error of each vector, which says which of its loadings tie."""

    def dwarfs_some_feature(self, sizes: Array) -> bool:
        """Whether even a residual of rounding alone could call for `mended`."""
        real = self.squares[self.squares > NULL**2 * self.squares[0]]
        smallest = np.sqrt(sizes[sizes > 0].min()) * np.sqrt(real[-1])
        return bool(1e3 * EPS * real[0] > CORRELATION_ERROR * smallest)

    def mended(self, sizes: Array, residuals: Array) -> Spectrum:
        """The same, with the loadings of small features as accurate for their size as any other.

        A vector's error is much the same in every loading, so it can dwarf that of a feature in
        small units. The eigenvalue equation v = vC/λ gives such a loading again, with an error
        in proportion to the feature. `sizes` is the diagonal of the scatter matrix C, and the
        rows of `residuals` are vC − λv.
        """
        vectors = self.vectors
        for i in np.flatnonzero(self.squares > NULL**2 * self.squares[0]):
            value = self.squares[i]
            wrong = squared(residuals[i] / value) * value > CORRELATION_ERROR**2 * sizes
            if (wrong := wrong & (sizes < value)).any():
                vectors = vectors.copy() if vectors is self.vectors else vectors
                vectors[i, wrong] += residuals[i, wrong] / value
        return self if vectors is self.vectors else replace(self, vectors=orthonormal(vectors))

    def residuals(self, images: Array) -> Array:
        """vC − λv for each vector v, given vC."""
        return np.asarray(images - self.squares[:, None] * self.vectors)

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

    def allowed_residuals(self, squares: Array, error: Array) -> Array:
        """The largest ‖Cv − λv‖ for each of the leading `squares`, which are good to `error`.

        A residual r leaks about r²/λ of a component's variance into what the model leaves, which
        `reconstruction_error` measures and components of no variance span. So a component that
        is larger than all that is left must be more accurate than its variance alone requires.
        """
        left = max(self.total * (1 - _TOTAL_ERROR) - (squares + error).sum(), 0)
        beside = squares if len(squares) == self.live.sum() else np.minimum(squares, left)
        return np.asarray(np.sqrt(self.tol * squares) * np.sqrt(beside) + 1e-12 * squares[0])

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
    squares, vectors, error = _by_gram(factor, wide, goal) or _by_svd(factor, wide, goal)
    spectrum = Spectrum(squares[: len(error)], vectors, error, angles(error, squares))
    # The vectors of a wide factor are sums of its rows, so each loading is accurate already.
    if not wide and spectrum.dwarfs_some_feature(sizes := squared(factor).sum(axis=0)):
        spectrum = spectrum.mended(sizes, spectrum.residuals(image(vectors, factor)))
    return spectrum, squares


def _by_gram(factor: Array, wide: bool, goal: Goal) -> tuple[Array, Array, Array] | None:
    """All the squares found, and the vectors and errors of those wanted. It is several times
    faster than an SVD, but gives None where it cannot resolve the smallest square wanted."""
    if not wide and min(factor.shape) <= 128:
        return None
    product = gram(factor.T if wide else factor)
    squares, vectors = eigh(product, goal.fixed and goal.fixed + 1)
    count = min(goal.count(squares), len(squares))
    error = np.full(count, (4 * eigh_noise(len(product)) + DOUBLE_NOISE) * squares[0])
    if error[-1] > goal.tol / 1000 * squares[count - 1]:
        return None
    vectors = right_vectors(factor, vectors[:count].conj()) if wide else vectors[:count]
    return squares, vectors, error


def _by_svd(factor: Array, wide: bool, goal: Goal) -> tuple[Array, Array, Array]:
    relative = 0.0
    if wide:
        squares, left, relative = left_vectors(factor, goal.tol / 1000)
        count = min(goal.count(squares), len(squares))
        vectors = right_vectors(factor, left[:count])
    else:
        # Large columns first, so that small ones keep their own relative accuracy.
        order = np.argsort(-np.linalg.norm(factor, axis=0), kind="stable")
        _, values, vectors = svd(factor[:, order])
        squares = values**2
        count = min(goal.count(squares), len(squares))
        vectors = vectors[:count, np.argsort(order)]
    return squares, vectors, (svd_error(squares) + relative * squares)[:count]


def with_noise(
    spectrum: Spectrum, squares: Array, noise: Noise, moments: Moments, recipe: Recipe, goal: Goal
) -> tuple[Spectrum, float]:
    """The spectrum with a scatter matrix's rounding added to its errors, and the worst of those
    as a multiple of what is allowed. `squares` are all the eigenvalues that were found."""
    wanted, weights = spectrum.squares, squared(spectrum.vectors)
    units, sizes = recipe.factor(moments) ** 2, recipe.squares(moments)
    of_sums, energy = noise.of_sums * units, noise.rounded * units
    direct = weights @ of_sums
    # Eigenvalues closer together than the noise push each other apart.
    reach, rising = direct * np.sqrt(len(units)), squares[::-1]
    crowd = rising.searchsorted(wanted + reach, "right") - rising.searchsorted(wanted - reach)
    crowd[wanted - reach <= squares[-1]] += max(goal.rank - len(squares), 0)
    error = spectrum.error + direct * np.sqrt(np.maximum(crowd, 1))
    error += error_from_rounded_values(wanted, spectrum.vectors, energy, sizes)
    if recipe.scale:
        # The divisors come from the same sums.
        varies = moments.squares > 0
        error += wanted * (weights[:, varies] @ (noise.of_sums[varies] / moments.squares[varies]))
    residual = np.sqrt(direct) * np.sqrt(of_sums.sum())
    residual += np.sqrt(weights @ energy) * np.sqrt(wanted[0])
    # The total comes from the same sums.
    allowed = goal.allowed_residuals(wanted, error + of_sums.sum() / len(wanted))
    with np.errstate(divide="ignore", invalid="ignore"):
        excess = np.maximum(error / (goal.tol * wanted), residual / allowed)
    return Spectrum(wanted, spectrum.vectors, error, angles(error, squares)), float(excess.max())
