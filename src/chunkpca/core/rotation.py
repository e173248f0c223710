"""Varimax (Kaiser, 1958) and promax (Hendrickson and White, 1964) rotation of a model."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from chunkpca.core.block import Array, squared
from chunkpca.core.kernels.eigen import svd
from chunkpca.core.model import Model, phases
from chunkpca.errors import AccuracyError, OptionError

Method = Literal["varimax", "promax"]

_SETTLED = 1e-10
_MOST_STEPS = 20_000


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
    sizes = np.linalg.norm(loadings, axis=1, keepdims=True)
    # A feature that these modes do not touch has no direction to normalise.
    counts = sizes[:, 0] > 1e-12 * sizes.max()
    turn = _varimax((loadings / np.where(counts[:, None] & normalize, sizes, 1))[counts])
    if method == "promax":
        turn = turn @ _promax(loadings[counts] @ turn, power)

    # rotated components = mixing @ components, so rotated scores = scores @ inverse(mixing)
    mixing = turn.T * spread
    variances = squared(mixing).sum(axis=1)
    order = np.argsort(-variances, kind="stable")
    mixing = mixing[order] / np.sqrt(variances[order])[:, None]
    mixing *= phases(mixing @ model.components[:count], np.full(count, 1e4 * _SETTLED))[:, None]
    standard = spread[:, None] * np.linalg.inv(mixing)
    return replace(
        model,
        components=mixing @ model.components[:count],
        variances=variances[order],
        error=np.full(count, model.error[:count].max()),
        score_covariance=standard.conj().T @ standard,
    )


def _varimax(loadings: Array) -> Array:
    """The climb starts as R's does, to reach the same maximum, and gains momentum near the top."""
    previous = turn = np.eye(loadings.shape[1], dtype=loadings.dtype)
    floor, run, near = 1e-13 * (squared(loadings).sum(axis=1) ** 2).sum(), 0, False
    for _ in range(_MOST_STEPS):
        turned = loadings @ turn
        power = squared(turned)
        gradient = loadings.conj().T @ (turned * (power - power.mean(axis=0)))
        # At a stationary point the gradient, seen from the current axes, is Hermitian.
        slope = turn.conj().T @ gradient
        # Each pair of axes is judged by its own size, or weak modes would never be placed.
        tilt, sizes = abs(slope - slope.conj().T), abs(slope.diagonal())
        if (tilt <= _SETTLED * (sizes + sizes[:, None]) + floor).all():
            if (pair := _saddle(turned, floor)) is None:
                return turn
            turn[:, pair] = turn[:, pair] @ np.array([[1, -1], [1, 1]]) / np.sqrt(2)
            previous, run, near = turn, 0, False
            continue
        # A shift to positive definite keeps the plain step from jumping between two rotations.
        lowest = np.linalg.eigvalsh(slope + slope.conj().T)[0] / 2
        latest = nearest_rotation(gradient + (abs(lowest) + max(-lowest, 0)) * turn)
        near = near or tilt.max() < 1e-2 * abs(slope).max()
        if near:
            # A whole step may overshoot, and momentum would make that grow. Half a step cannot.
            latest = nearest_rotation(latest + turn)
            run = run + 1 if np.vdot(latest - turn, latest - previous).real > 0 else 0
        turn, previous = nearest_rotation(latest + run / (run + 3) * (latest - previous)), latest
    raise AccuracyError(f"Varimax did not settle in {_MOST_STEPS} steps. Rotate fewer modes.")


def nearest_rotation(matrix: Array) -> Array:
    left, _, right = svd(matrix)
    return np.asarray(left @ right)


def _saddle(loadings: Array, floor: float) -> list[int] | None:
    """Two axes that an eighth of a turn would improve. Symmetric data start at such a point."""
    power, squares = squared(loadings), loadings**2
    products, sums = power.T @ power, power.sum(axis=0)
    scatter = products - np.outer(sums, sums) / len(power)
    # For columns x and y, the scatter of |x|² - |y|² now, and of 2 Re(x ȳ) after the turn.
    now = scatter.diagonal() + scatter.diagonal()[:, None] - 2 * scatter
    overlap = (loadings.conj().T @ loadings).real
    after = 2 * (products + (squares.conj().T @ squares).real) - 4 * overlap**2 / len(power)
    gain = np.triu(after - now, 1)
    pair = np.unravel_index(gain.argmax(), gain.shape)
    return [int(axis) for axis in pair] if gain[pair] > 1e6 * floor else None


def _promax(loadings: Array, power: float) -> Array:
    target = loadings * abs(loadings) ** (power - 1)
    fit = np.linalg.lstsq(loadings, target / abs(target).max(axis=0))[0]
    return np.asarray(fit * np.sqrt(np.linalg.inv(fit.conj().T @ fit).diagonal().real))
