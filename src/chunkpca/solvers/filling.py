"""The passes that `missing="mean"` and `missing="iterate"` add to a fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, double
from chunkpca.core.gaps import Factors, Filling, Tally
from chunkpca.core.model import Model
from chunkpca.core.varimax import nearest_rotation
from chunkpca.engine.passes import Passes
from chunkpca.errors import AccuracyError
from chunkpca.options import Options

SETTLED = 1e-3
"""Filling stops once a round moves the fitted values by this share of the noise's spread."""


def means(passes: Passes) -> tuple[Filling, int]:
    """One pass for the means of the values that are there, and how many there are."""
    if not passes.tiling.by_columns:
        tally = passes.fold("Means", Tally.of_block, Tally.merge)
        return Filling(tally.groups, tally.mean), tally.n_values
    strips, used = passes.fold("Means", _tally_of_strip, _beside)
    groups = strips[0][1].groups
    mean = np.empty((len(groups), passes.matrix.shape[1]), double(passes.matrix.dtype))
    for columns, tally in strips:
        mean[:, columns] = tally.mean
    return Filling(groups, mean, used), sum(tally.n_values for _, tally in strips)


def _tally_of_strip(block: Block) -> tuple[Any, Array]:
    return ((block.columns, Tally.of_block(block)),), _has_values(block)


def _has_values(block: Block) -> Array:
    return np.asarray(~np.isnan(block.values).all(axis=1))


def _beside(one: tuple[Any, Array], other: tuple[Any, Array]) -> tuple[Any, Array]:
    return one[0] + other[0], one[1] | other[1]


def for_strips(fill: Filling, passes: Passes) -> Filling:
    """With what strips of features cannot tell about their samples, from one pass if need be."""
    if fill.used is not None:
        return fill
    used, *equations = passes.fold("Gaps", partial(_evidence, fill), _summed)
    scores = None if fill.low_rank is None else fill.low_rank.scores(*equations)
    return replace(fill, used=used, scores=scores)


def _evidence(fill: Filling, block: Block) -> tuple[Array, ...]:
    equations = () if fill.low_rank is None else fill.low_rank.equations(block, fill.groups)
    return _has_values(block), *equations


def _summed(one: tuple[Array, ...], other: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(map(np.add, one, other))


def iterate(
    model: Model, refit: Callable[[Filling, Array], Model], n_filled: int, options: Options
) -> Model:
    """Fill from the model and fit again, until the model stays where it is.

    Each round fills from a little beyond the latest model, as in Nesterov's method, which starts
    afresh whenever that overshoots (O'Donoghue and Candès, 2015).
    """
    previous = used = Factors.of(model, n_filled)
    run = 0
    for _ in range(options.max_iter):
        before, model = model, refit(Filling.of(model, used), model.components)
        units = model.factor * before.inverse_factor
        used, previous = (replace(f, loadings=f.loadings * units) for f in (used, previous))
        latest = _turned_to(Factors.of(model, n_filled), used)
        step = _difference(latest, used, model)
        if np.vdot(step, step).real <= _negligible(latest, model, options.tol):
            return model
        run = 0 if np.vdot(step, _difference(latest, previous, model)).real < 0 else run + 1
        used, previous = _beyond(previous, latest, run / (run + 3)), latest
    raise AccuracyError(
        f"The filled values did not settle in {options.max_iter} rounds. Ask for fewer "
        "components, since those that only fit noise settle slowly, or raise max_iter (--max-iter)."
    )


def _negligible(factors: Factors, model: Model, tol: float) -> float:
    """A squared step that is lost in the noise or, where there is none, in the solver's error."""
    noise = factors.noise * np.count_nonzero(model.spread * model.factor)
    # The noise is a difference of variances, so their errors keep its root from standing still.
    doubt = model.error @ model.variances + 1e-13 * model.total_variance
    jitter = doubt * (doubt / (noise + doubt)) if doubt else 0
    return float(max(SETTLED**2 * noise, (10 * tol) ** 2 * model.total_variance, jitter))


def _turned_to(factors: Factors, target: Factors) -> Factors:
    """The same signal, with its loadings as near to the target's as a rotation brings them."""
    turn = nearest_rotation(target.loadings @ factors.loadings.conj().T)
    return replace(factors, loadings=turn @ factors.loadings)


def _difference(one: Factors, other: Factors, model: Model) -> Array:
    """Its squares sum to about the squared change in one sample's prepared reconstruction."""
    offset = (one.offset - other.offset) * model.factor / np.sqrt(len(one.offset))
    noise = [np.sqrt(one.noise) - np.sqrt(other.noise)] * model.present[None]
    return np.vstack([one.loadings - other.loadings, offset, noise])


def _beyond(start: Factors, end: Factors, share: float) -> Factors:
    return Factors(
        end.loadings + share * (end.loadings - start.loadings),
        end.offset + share * (end.offset - start.offset),
        end.noise,
    )
