"""The rotation that maximises Kaiser's (1958) varimax criterion.

The criterion is the variance of the squared loadings, summed over the modes. Three methods take
turns. Gradient steps go the way that R's do, and so choose the same one of several maxima.
Newton's method follows the long, flat ridges that one dominant mode makes. Turning two axes at a
time places the modes that are too weak to show in the sum, and leaves saddles.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from chunkpca.core.block import EPS, Array, squared
from chunkpca.core.kernels.eigen import svd
from chunkpca.errors import AccuracyError

_MOST_ROUNDS = 500
_MOST_STEPS = 200
"""Of Newton's method in a round, and of conjugate gradients in one of its steps."""
_MOST_GRADIENT_STEPS = 3000
_LEVEL = 1e-10
"""A gradient this small, for the size of its two modes, counts as none."""


def varimax(loadings: Array) -> Array:
    """The unitary matrix by which `loadings`, features by modes, are multiplied."""
    turn = _gradient_steps(loadings)
    for _ in range(_MOST_ROUNDS):
        turn = _newton_steps(loadings, turn)
        if not _turn_pairs(loadings, turn):
            return turn
    raise AccuracyError(f"Varimax did not settle in {_MOST_ROUNDS} rounds. Rotate fewer modes.")


def nearest_rotation(matrix: Array) -> Array:
    left, _, right = svd(matrix)
    return np.asarray(left @ right)


class _Criterion:
    """A quarter of the criterion, and its derivatives as the axes turn by exp(K), for skew K."""

    def __init__(self, loadings: Array, turn: Array) -> None:
        self._turned = loadings @ turn
        self._power = squared(self._turned)
        sizes = self._power @ np.ones(len(turn))
        self.rounding = 200 * EPS * _dot(sizes, sizes)
        self._power -= self._power.mean(axis=0)
        self.value = _dot(self._power, self._power) / 4
        self.slope = self._turned.conj().T @ (self._turned * self._power)
        self.gradient = _skew(self.slope)
        own = abs(self.slope.diagonal())
        self.level = _LEVEL / 2 * (own + own[:, None]) + self.rounding
        """Each pair of axes is judged by its own size."""

    @property
    def is_level(self) -> bool:
        return bool((abs(self.gradient) <= self.level).all())

    def hessian_times(self, skew: Array) -> Array:
        change = self._turned @ skew
        of_power = 2 * (self._turned.conj() * change).real
        of_power -= of_power.mean(axis=0)
        along = self._turned.conj().T @ (change * self._power + self._turned * of_power)
        return _skew(along - skew @ (self.slope - self.gradient))


def _gradient_steps(loadings: Array) -> Array:
    """The climb starts as R's does, and gains momentum near the top."""
    previous = turn = identity = np.eye(loadings.shape[1], dtype=loadings.dtype)
    run, near = 0, False
    for _ in range(_MOST_GRADIENT_STEPS):
        here = _Criterion(loadings, turn)
        if here.is_level:
            break
        # A shift to positive definite keeps the plain step from jumping between two rotations,
        # and leaves alone the modes that are too weak to show in the slope.
        lowest = np.linalg.eigvalsh(here.slope - here.gradient)[0]
        shift = abs(lowest) + max(-lowest, 0) + here.rounding
        latest = turn @ nearest_rotation(here.slope + shift * identity)
        near = near or 2 * abs(here.gradient).max() < 1e-2 * abs(here.slope).max()
        if near:
            # A whole step may overshoot, and momentum would make that grow. Half a step cannot.
            latest = nearest_rotation(latest + turn)
            run = run + 1 if _dot(latest - turn, latest - previous) > 0 else 0
        turn, previous = nearest_rotation(latest + run / (run + 3) * (latest - previous)), latest
    return turn


def _newton_steps(loadings: Array, turn: Array) -> Array:
    """Newton's method within a trust region (Absil, Baker and Gallivan, 2007)."""
    here, radius = _Criterion(loadings, turn), 0.1
    for _ in range(_MOST_STEPS):
        if here.is_level:
            break
        step = _best_step(here, radius)
        tried = turn @ nearest_rotation(np.eye(len(turn)) + step)
        there = _Criterion(loadings, tried)
        promised = _dot(step, here.gradient + here.hessian_times(step) / 2)
        # A gain that is lost in the criterion's rounding is taken on trust.
        share = (there.value - here.value + here.rounding) / (promised + here.rounding)
        if share > 0.1:
            turn, here = tried, there
        if share < 0.25:
            radius = _dot(step, step) ** 0.5 / 4
        elif share > 0.75:
            radius = min(2 * radius, 0.5)
    return turn


def _best_step(here: _Criterion, radius: float) -> Array:
    """Conjugate gradients on the quadratic model, stopped at `radius` (Steihaug, 1983)."""
    step, residual, direction = np.zeros_like(here.gradient), here.gradient, here.gradient
    enough = np.maximum(abs(residual).max() / 100, here.level / 4)
    for _ in range(_MOST_STEPS):
        image = here.hessian_times(direction)
        left, fall = _dot(residual, residual), -_dot(direction, image)
        length, along = _dot(direction, direction), _dot(step, direction)
        to_edge = (np.sqrt(along**2 + length * (radius**2 - _dot(step, step))) - along) / length
        if left >= to_edge * fall:
            return np.asarray(step + to_edge * direction)
        step, residual = step + left / fall * direction, residual + left / fall * image
        if (abs(residual) <= enough).all():
            break
        direction = residual + _dot(residual, residual) / left * direction
    return step


def _turn_pairs(loadings: Array, turn: Array) -> bool:
    """Turn each pair of axes to its best position, in place. Returns whether any moved."""
    axes, moved = turn.T @ loadings.T, False
    for pair in map(list, combinations(range(len(turn)), 2)):
        if (best := _best_turn(*axes[pair])) is not None:
            axes[pair], turn[:, pair], moved = best.T @ axes[pair], turn[:, pair] @ best, True
    return moved


def _best_turn(x: Array, y: Array) -> Array | None:
    """The 2 × 2 rotation that is best for two modes' loadings, or None if they are there.

    Turning them by θ turns the vector (|x|² − |y|², 2 x ȳ) by 2θ, and the criterion is the
    variance of its first coordinate. So the best turn is to that vector's principal axis.
    """
    cross = 2 * x * y.conj()
    imaginary = [cross.imag] if x.dtype.kind == "c" else []
    parts = np.array([squared(x) - squared(y), cross.real, *imaginary])
    size = _dot(parts, parts)
    level = 4 * _LEVEL * np.sqrt(size * _dot(cross, cross)) + 256 * EPS * size
    parts -= parts.mean(axis=1, keepdims=True)
    scatter = parts @ parts.T
    values, vectors = np.linalg.eigh(scatter)
    # Symmetric data start on a saddle, which is level although a turn would gain.
    if abs(scatter[0, 1:]).max() <= level and values[-1] - scatter[0, 0] <= _LEVEL * size:
        return None
    axis = vectors[:, -1] * np.copysign(1, vectors[0, -1])
    cosine = np.sqrt((1 + axis[0]) / 2)
    sine = (axis[1] + 1j * axis[2] if imaginary else axis[1]) / (2 * cosine)
    return np.array([[cosine, -sine.conj()], [sine, cosine]])


def _skew(matrix: Array) -> Array:
    return np.asarray((matrix - matrix.conj().T) / 2)


def _dot(one: Array, other: Array) -> float:
    return float(np.vdot(one, other).real)
