"""The passes that `missing="mean"` and `missing="iterate"` add to a fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, double, squared
from chunkpca.core.gaps import Filling, Tally, noise_level
from chunkpca.core.model import Model
from chunkpca.errors import AccuracyError
from chunkpca.options import Options
from chunkpca.passes import Passes

SETTLED = 1e-4
"""Filling stops once a round moves the model by this share of the noise's variance."""


def means(passes: Passes) -> tuple[Filling, int]:
    """One pass for the means of the values that are there, and how many there are."""
    if not passes.tiling.across:
        tally = passes.fold("Means", Tally.of_block, Tally.merge)
        return Filling(tally.groups, tally.mean), tally.n_values
    strips, used = passes.fold("Means", _tally_of_strip, _beside)
    groups = strips[0][1].groups
    mean = np.empty((len(groups), passes.matrix.shape[1]), double(passes.matrix.dtype))
    for columns, tally in strips:
        mean[:, columns] = tally.mean
    return Filling(groups, mean, used), sum(tally.n_values for _, tally in strips)


def _tally_of_strip(block: Block) -> tuple[Any, Array]:
    return ((block.columns, Tally.of_block(block)),), ~np.isnan(block.values).all(axis=1)


def _beside(one: tuple[Any, Array], other: tuple[Any, Array]) -> tuple[Any, Array]:
    return one[0] + other[0], one[1] | other[1]


def iterate(model: Model, refit: Callable[[Filling, Array], Model], options: Options) -> Model:
    """Fill from the model and fit again, until the model stays where it is."""
    for _ in range(options.max_iter):
        before, model = model, refit(Filling.of(model, iterate=True), model.components)
        kept = squared(model.components @ before.components.conj().T).sum(axis=1)
        moved = abs(model.variances - before.variances) + model.variances * abs(1 - kept)
        noise = noise_level(model, model.variances)
        enough = 4 * options.tol * model.variances + 1e-12 * model.variances[0]
        if (moved <= np.maximum(SETTLED * noise, enough)).all():
            return model
    raise AccuracyError(
        f"The filled values did not settle in {options.max_iter} rounds. Ask for fewer "
        "components, since those that only fit noise settle slowly, or raise max_iter."
    )
