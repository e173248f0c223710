"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964) rotation of a model."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from chunkpca.core.block import Array, squared
from chunkpca.core.kernels.noise import SINGLE_EPS
from chunkpca.core.model import Model, phases
from chunkpca.core.varimax import varimax
from chunkpca.errors import AccuracyError, OptionError

Method = Literal["varimax", "promax"]

_TIE = 1e-6
"""Rotated loadings this close in size tie for the choice of sign."""
_UNTOUCHED = 1e-10
"""A feature whose correlation with the modes is below this has no direction among them."""
_MOST_OBLIQUE, _MOST_OBLIQUE_IN_SINGLE = 1e5, 300
"""The condition number of promax's axes. Their scores' correlations lose its square in double
precision, and float32 scores a few times the number itself, which must leave four digits."""
_NEAREST_PARALLEL = 1e11
"""The condition number of promax's components, which their scores lose in double precision."""


def rotated(model: Model, count: int, method: Method, power: float, normalize: bool) -> Model:
    """The first `count` modes, rotated as √λ-scaled loadings and sorted by their new variances."""
    if model.score_covariance is not None:
        raise OptionError("This model is already rotated. Rotate the one that it came from.")
    spread = model.real_spread[:count]
    if not spread.all():
        raise OptionError(
            f"Only {np.count_nonzero(spread)} of these {count} modes have any variance. "
            "Rotate no more than that."
        )
    loadings = model.components[:count].T * (spread / spread[0])
    sizes = np.linalg.norm(loadings, axis=1)
    own = model.spread * model.factor / spread[0]
    touched = (own > 0) & (sizes > _UNTOUCHED * own)
    loadings = loadings[touched]
    turn = varimax(loadings / sizes[touched, None] if normalize else loadings)
    if method == "promax":
        turn = turn @ _promax(loadings @ turn, power, model)
        _check_apart(np.linalg.cond(_unit_columns(turn * spread[:, None])), _NEAREST_PARALLEL)

    # The new loadings are the old ones times `turn`, so the new scores, scaled to variance 1,
    # are the old ones times the inverse of its transpose.
    variances = spread**2 @ squared(turn)
    order = np.argsort(-variances, kind="stable")
    turn, new_spread = turn[:, order], np.sqrt(variances[order])
    components = (turn.T * spread / new_spread[:, None]) @ model.components[:count]
    signs = phases(components, np.full(count, _TIE))
    scores = np.linalg.inv((turn * signs).T) * new_spread
    return replace(
        model,
        components=components * signs[:, None],
        variances=variances[order],
        error=np.full(count, model.error[:count].max()),
        score_covariance=scores.conj().T @ scores,
    )


def _promax(loadings: Array, power: float, model: Model) -> Array:
    """The oblique turn that best fits the loadings raised to `power`, for scores of variance 1."""
    largest = abs(loadings).max(axis=0)
    loadings = loadings / largest
    fit = np.linalg.lstsq(loadings, loadings * abs(loadings) ** (power - 1))[0] / largest[:, None]
    in_single = model.input_eps.max() >= SINGLE_EPS
    limit = _MOST_OBLIQUE_IN_SINGLE if in_single else _MOST_OBLIQUE
    _check_apart(np.linalg.cond(fit := _unit_columns(fit)), limit * len(fit))
    fit *= np.linalg.norm(np.linalg.inv(fit), axis=1)
    _check_apart(np.linalg.cond(fit), limit)
    return np.asarray(fit)


def _unit_columns(matrix: Array) -> Array:
    return np.asarray(matrix / np.linalg.norm(matrix, axis=0))


def _check_apart(condition: float, limit: float) -> None:
    if not condition <= limit:
        raise AccuracyError(
            "Promax makes some of these modes so nearly the same that their scores would be "
            "lost in rounding, as happens when features differ widely in size. Fit with "
            'scale=True (--scale), rotate fewer modes, or use "varimax".'
        )
