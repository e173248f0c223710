"""Oja's rule: gradient ascent on the variance kept. It is for teaching, and is approximate.

Each step moves `Setting.width` vectors along the gradient that one batch gives, and makes them
orthonormal again. After each epoch one more pass measures the loss and the residuals.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import add

import numpy as np

from chunkpca.core.block import CACHED, Array, Block, double, squared
from chunkpca.core.kernels.eigen import eigh, eigh_noise
from chunkpca.core.kernels.products import image, tiles_of
from chunkpca.core.spectrum import Spectrum
from chunkpca.engine.passes import Passes
from chunkpca.engine.tiling import Tiling
from chunkpca.options import Options
from chunkpca.planning.costs import (
    DOUBLE,
    Cost,
    Demand,
    Setting,
)
from chunkpca.planning.plan import Plan
from chunkpca.planning.read_cost import MB, ReadCost
from chunkpca.solvers.problem import Problem, Solution, survey
from chunkpca.solvers.solver import Solver

ENOUGH = 1e-2
"""A relative residual this small puts a true variance within as much of the one found."""
RATE = 4.0
"""A step is this over the variance that its vector has met so far, so it has no units."""
HEAD_START = 0.05
"""Epochs of variance that a vector has met before its first step, so that no row sweeps it away."""


class Gradient(Solver):
    name, exact, iterative, stochastic = "gradient", False, True, True

    def solve(self, passes: Passes, plan: Plan, problem: Problem) -> Solution:
        options, moments = problem.options, survey(passes)
        goal = problem.goal(moments)
        if goal.rank == 0:
            return Solution.without_variance(moments, goal, None)
        prepare, count = problem.preparation(moments), goal.count(np.zeros(0))
        shape = min(plan.setting.width, goal.rank), plan.shape[1]
        # In proportion to each feature, or the start would dwarf the loading of a small one.
        sizes = np.sqrt(problem.recipe.squares(moments) / goal.total)
        start = np.random.default_rng(options.random_state).standard_normal(shape) * sizes
        vectors, losses = _straight(start.astype(double(problem.raw))), []

        for epoch in range(options.max_iter + 1):
            images = passes.fold(f"Loss {epoch}", partial(_image, vectors), add, prepare)
            # As shares of the total, whose squares can neither overflow nor vanish.
            images = images / goal.total
            shares, turn = eigh(images @ vectors.conj().T)
            vectors, images = turn @ vectors, turn @ images
            residuals = np.linalg.norm(images - shares[:, None] * vectors, axis=1)[:count]
            losses.append(max(1 - shares[:count].sum(), 0) * goal.total / (moments.weight - 1))
            noise = 4 * eigh_noise(shape[1]) * shares[0]
            if epoch == options.max_iter or (residuals <= ENOUGH * shares[:count] + noise).all():
                break
            met = np.maximum(shares, noise)
            if options.batch_size is None:
                vectors = _step(vectors, images, met / RATE)
            else:
                state = vectors, met * goal.total * (epoch + HEAD_START)
                descend = partial(_descend, options.batch_size)
                vectors, _ = passes.scan(f"Epoch {epoch + 1}", descend, state, prepare)
        squares = np.where(shares > noise, shares, 0)[:count] * goal.total
        spectrum = Spectrum(
            squares, vectors[:count], (residuals + noise) * goal.total, np.zeros(count)
        )
        return Solution(moments, goal, spectrum, history=np.array(losses))

    def settings(self, reading: ReadCost, demand: Demand) -> Iterator[Setting]:
        count = demand.components(reading)
        yield Setting(count, width=min(count + 2, reading.width))

    def panel_lines(self, reading: ReadCost, setting: Setting, options: Options) -> list[int]:
        return [max(24 * setting.components, options.batch_size or 1)]

    def cost(self, reading: ReadCost, tiling: Tiling, setting: Setting) -> Cost:
        block = setting.width * reading.width * reading.wide
        return Cost(
            sweeps=21,
            seconds=80 * reading.lines * reading.width * setting.width * DOUBLE,
            final_seconds=0,
            task_bytes=2 * tiling.length * reading.width * reading.wide + 5 * block + MB,
            summary_bytes=block,
            kept_bytes=5 * block,
            final_bytes=5 * block,
        )


def _image(vectors: Array, block: Block) -> Array:
    return image(vectors, block.values)


def _descend(batch_size: int, state: tuple[Array, Array], block: Block) -> tuple[Array, Array]:
    vectors, met = state
    # Sparse rows are made dense many batches at a time.
    height = batch_size * max(CACHED // (batch_size * vectors.shape[1]), 1)
    for tile in tiles_of(block.values, height):
        for batch in tiles_of(tile, batch_size):
            scores = batch @ vectors.conj().T
            met = met + squared(scores).sum(axis=0)
            vectors = _step(vectors, scores.conj().T @ batch, met)
    return vectors, met


def _step(vectors: Array, gradient: Array, met: Array) -> Array:
    return _straight(vectors + RATE * gradient / met[:, None])


def _straight(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows.T)[0].T)
