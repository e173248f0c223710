"""A fit of one batch, under its checkpoint if it has one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import fields
from typing import Any

from chunkpca import fitting
from chunkpca.core.block import BadValue
from chunkpca.core.preparation import Recipe
from chunkpca.data import Data, Reader, is_dask
from chunkpca.digest import digest
from chunkpca.learning.batch import Batch
from chunkpca.matrix import with_measured_density
from chunkpca.options import Options
from chunkpca.planning.costs import Demand
from chunkpca.tasks.pausing import deferring_sigterm


@contextmanager
def running(
    batch: Batch, demand: Demand, recipe: Recipe, subfolder: str | None = None, keep: bool = True
) -> Iterator[fitting.Fit]:
    """Batches that share a checkpoint each take a `subfolder`, and need not `keep` it."""
    job = fitting.Fit(with_measured_density(batch.matrix), demand, recipe, None)
    if folder := demand.options.checkpoint:
        from chunkpca.store.checkpoint import Checkpoint
        from chunkpca.store.guards import check_apart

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
    from chunkpca.store.guards import listing, paths_read_by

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
