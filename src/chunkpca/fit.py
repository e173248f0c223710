"""A fit of all the data at once, under its checkpoint if it has one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

from chunkpca.batch import Batch
from chunkpca.core.block import BadValue
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import check_size
from chunkpca.data import Data, Reader, is_dask
from chunkpca.digest import digest
from chunkpca.engine.interrupts import deferring_sigterm
from chunkpca.engine.matrix import with_measured_density
from chunkpca.identity import seen_in
from chunkpca.labels.arranging import arrange
from chunkpca.labels.repeats import Seen
from chunkpca.labels.weighting import feature_weights
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.planning.plan import Plan
from chunkpca.planning.search import plan_fit
from chunkpca.solvers import driver
from chunkpca.solvers.table import candidates
from chunkpca.state import State


def plan(data: Data, options: Options) -> Plan:
    batch, _, demand = _start(data, options, None)
    return plan_fit(batch.matrix, demand)


def fit(data: Data, options: Options, sample_weight: Any) -> State:
    batch, recipe, demand = _start(data, options, sample_weight)
    with running(batch, demand, recipe) as job:
        outcome = job.run()
    return State(
        options,
        batch.arranged.features,
        recipe.weights,
        outcome.model,
        outcome.summary,
        Seen() if outcome.summary is None else seen_in(batch, fresh=True),
        outcome.solver,
        outcome.n_passes,
        outcome.model.input_eps,
        outcome.n_filled,
        outcome.history,
        paths=data.paths,
    )


def _start(data: Data, options: Options, sample_weight: Any) -> tuple[Batch, Recipe, Demand]:
    solvers = candidates(options)
    batch = Batch.of(data, arrange(data, options.sample_dims), options, sample_weight)
    n_samples, n_features = batch.matrix.shape
    check_size(
        options.n_components, n_samples + (n_samples == 1 and sample_weight is not None), n_features
    )
    weights = feature_weights(options.weights, batch.arranged.features, data.labels)
    return batch, Recipe(options.center, options.scale, weights), batch.demand(options, solvers)


@contextmanager
def running(
    batch: Batch, demand: Demand, recipe: Recipe, subfolder: str | None = None, keep: bool = True
) -> Iterator[driver.Fit]:
    """Batches that share a checkpoint each take a `subfolder`, and need not `keep` it."""
    job = driver.Fit(with_measured_density(batch.matrix), demand, recipe, None)
    if folder := demand.options.checkpoint:
        from chunkpca.engine.checkpoint import Checkpoint
        from chunkpca.writers.guards import check_apart

        check_apart(os.path.realpath(folder), batch.data.paths)
        facts = _facts(batch, demand.options, recipe)
        if subfolder:
            folder = os.path.join(folder, f"chunkpca-{subfolder}-{digest(facts)}")
        job.journal = checkpoint = Checkpoint(folder, facts)
    try:
        with deferring_sigterm() if folder else nullcontext():
            yield job
    except BadValue as bad:
        raise batch.matrix.explain(bad) from None
    if folder and subfolder and not keep:
        checkpoint.discard()


def _facts(batch: Batch, options: Options, recipe: Recipe) -> dict[str, str]:
    """What a checkpoint must share with the job that resumes from it."""
    matrix, data = batch.matrix, batch.data
    arrays = [(f.shape, f.dtype, f.sample_axes, _contents(f.values, data)) for f in matrix.fields]
    shared = [f.name for f in fields(options) if f.name not in ("memory", "checkpoint", "weights")]
    return {
        "data": digest((arrays, data.stamp, data.paths)),
        **{f"options ({name})": repr(getattr(options, name)) for name in shared},
        "options (weights)": digest(recipe.weights),
        "sample weights": digest(matrix.weights),
        "labels": digest(matrix.groups),
    }


def _contents(values: Any, data: Data) -> Any:
    """A name says nothing of what an array now holds, so its files and its ends are looked at."""
    from chunkpca.writers.guards import listing, paths_read_by

    if is_dask(values):
        ends = [values.blocks[(end,) * values.ndim].compute() for end in (0, -1)]
        return values.name, ends, listing([*data.paths, *paths_read_by([values])])
    if not isinstance(values, Reader):
        return values
    if data.stamp and data.paths:
        return None
    axes = list(zip(values.shape, values.chunks, strict=True))
    first = tuple(slice(0, sizes[0]) for _, sizes in axes)
    last = tuple(slice(n - sizes[-1], n) for n, sizes in axes)
    return values.read(first), values.read(last), listing(data.paths)
