"""Oja's rule: gradient ascent on the variance kept. It is for teaching, and is approximate.

Each step moves `Setting.width` vectors along the gradient that one batch gives, and makes them
orthonormal again. After each epoch one more pass measures the loss and the residuals.
"""

from __future__ import annotations

from functools import partial
from operator import add

import numpy as np

from chunkpca.core.block import Array, Block, double, squared
from chunkpca.core.kernels.eigen import eigh
from chunkpca.core.kernels.products import image, tiles_of
from chunkpca.core.spectrum import Spectrum
from chunkpca.passes import Passes
from chunkpca.planning.plan import Plan
from chunkpca.solvers.krylov import image_of
from chunkpca.solvers.problem import Problem, Solution, survey

ENOUGH = 5e-3
"""A relative residual this small puts a true variance within as much of the one found."""
RATE = 4.0
"""A step is this over the variance that its vector has met so far, so it has no units."""


def solve(passes: Passes, plan: Plan, problem: Problem) -> Solution:
    options, moments = problem.options, survey(passes)
    goal = problem.goal(moments)
    if goal.rank == 0:
        return Solution.without_variance(moments, goal, None)
    prepare, count = problem.preparation(moments), goal.count(np.zeros(0))
    shape = min(plan.setting.width, goal.rank), plan.shape[1]
    start = np.random.default_rng(options.random_state).standard_normal(shape) * goal.live
    vectors, met, losses = _straight(start.astype(double(problem.raw))), np.zeros(shape[0]), []

    for epoch in range(options.max_iter + 1):
        images = passes.fold(f"Loss {epoch}", partial(image_of, vectors, False), add, prepare)
        squares, turn = eigh(images @ vectors.conj().T)
        vectors, images = turn @ vectors, turn @ images
        residuals = np.linalg.norm(images - squares[:, None] * vectors, axis=1)[:count]
        losses.append(max(goal.total - squares[:count].sum(), 0) / (moments.weight - 1))
        if (
            epoch == options.max_iter
            or (residuals <= ENOUGH * squares[:count] + 1e-12 * squares[0]).all()
        ):
            break
        if options.batch_size is None:
            vectors = _step(vectors, images, squares / RATE)
        else:
            descend = partial(_descend, options.batch_size)
            met = np.maximum(met, 1e-3 * squares.mean())
            vectors, met = passes.scan(f"Epoch {epoch + 1}", descend, (vectors, met), prepare)
    spectrum = Spectrum(squares[:count], vectors[:count], residuals, np.zeros(count))
    return Solution(moments, goal, spectrum, history=np.array(losses))


def _descend(batch_size: int, state: tuple[Array, Array], block: Block) -> tuple[Array, Array]:
    vectors, met = state
    for batch in tiles_of(block.values, batch_size):
        met = met + squared(batch @ vectors.conj().T).sum(axis=0)
        vectors = _step(vectors, image(vectors, batch), met)
    return vectors, met


def _step(vectors: Array, gradient: Array, met: Array) -> Array:
    return _straight(met[:, None] * vectors + RATE * gradient)


def _straight(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows.T)[0].T)
