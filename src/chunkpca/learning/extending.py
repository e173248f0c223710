"""Adding one batch to a model, or starting a model from one."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca import fitting
from chunkpca.core.block import double
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import check_size
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.data import Data
from chunkpca.errors import BudgetError, InputError, OptionError
from chunkpca.labels.arranging import align, arrange
from chunkpca.labels.seen import Seen
from chunkpca.labels.weighting import feature_weights
from chunkpca.learning.agreement import check_options, check_weights
from chunkpca.learning.batch import Batch
from chunkpca.learning.identity import seen_in, seen_in_part
from chunkpca.learning.merging import joined, summary_of
from chunkpca.learning.room import check_room, height, too_large
from chunkpca.learning.running import running
from chunkpca.learning.solving import factorised
from chunkpca.options import Options
from chunkpca.record import Record
from chunkpca.solvers.solver import Solver
from chunkpca.solvers.table import candidates, grower

_ONE_GO = "fit in one go, on a cluster (--scheduler) if need be."


def extend(
    record: Record | None,
    data: Data,
    options: Options,
    sample_weight: Any,
    part: tuple[int, int] | None,
) -> Record:
    """`record` and one more batch. The factorisation waits until a result is asked for."""
    solvers = candidates(options)
    if record is None:
        _check_incremental(options, solvers)
        arranged, order = arrange(data, options.sample_dims), None
        features, kept, before = arranged.features, 0, Seen()
        weights = feature_weights(options.weights, features, data.labels)
    else:
        kept = height(summary_of(record, "The model"))
        features, weights, before = record.features, record.weights, record.seen
        arranged, order = align(data, features)
        check_options(record.options, options)
        if options.weights is not record.options.weights:
            check_weights(weights, feature_weights(options.weights, features, features.coords))
    check_size(options.n_components, max(features.size, 2), features.size)
    batch = Batch.of(data, arranged, options, sample_weight)
    if not batch.matrix.shape[0]:
        raise InputError("The batch has no samples. Leave it out.")
    if part is None:
        seen = before.joined(seen_in(batch, fresh=not before.origins))
    else:
        batch, seen = batch.part(*part), before.joined(seen_in_part(batch, *part))

    recipe = Recipe(options.center, options.scale, weights)
    own_recipe = recipe if order is None else recipe.take(order)
    new, n_passes = _summarise(batch, options, own_recipe, kept, part)
    solver, eps = grower(options).name, fitting.input_eps(batch.matrix)
    if order is not None:
        new, eps = new.take(np.argsort(order)), eps[np.argsort(order)]
    if not new.moments.n_used and part is None:
        seen = before  # Samples that were wholly missing may yet arrive.
    grown = Record(
        options, features, weights, None, new, seen, solver, n_passes, eps, paths=data.paths
    )
    return grown if record is None else _checked(joined(record, grown, seen))


def _checked(record: Record) -> Record:
    """Whether a doubtful summary will do depends on the result, and a refusal cannot wait."""
    summary = record.summary
    if isinstance(summary, Triangle) and (summary.noise or summary.error > record.options.tol / 2):
        checked = factorised(record)
        return replace(checked, model=None) if record.seen.lack() else checked
    return record


def _summarise(
    batch: Batch, options: Options, recipe: Recipe, kept: int, part: tuple[int, int] | None
) -> tuple[Triangle | Sketch, int]:
    """The summary of a batch that will join `kept` rows, and the passes that it took."""
    (n_samples, width), dtype = batch.matrix.shape, double(batch.matrix.dtype)
    if not n_samples:
        return fitting.empty_summary(batch.matrix, options, recipe), 0
    check_room(kept + min(n_samples, width) + batch.n_groups, width, dtype, options)
    demand = batch.demand(options, (grower(options),), kept * width * dtype.itemsize)
    # A part's pages outlast its pass, for a job may be killed while it writes its model.
    subfolder = "batch" if part is None else f"part-{part[0]}-of-{part[1]}"
    try:
        with running(batch, demand, recipe, subfolder, keep=part is not None) as job:
            return job.summarise(), job.n_passes
    except BudgetError as error:
        raise too_large(error, options) from None
    except InputError as error:
        gap, advice, _ = str(error).partition(" Fill gaps with")
        if not advice:
            raise
        raise InputError(
            f"{gap} Filled values depend on all the data, so a batch with gaps cannot be added. "
            f'Fill them yourself, or use missing="mean" or missing="iterate" and {_ONE_GO}'
        ) from None


def _check_incremental(options: Options, solvers: tuple[Solver, ...]) -> None:
    if options.missing != "drop" or not any(solver.mergeable for solver in solvers):
        name = "solver" if options.missing == "drop" else "missing"
        way_out = "Leave it out" + ', use solver="sketch"' * (name == "solver")
        raise OptionError(
            f'{name}="{getattr(options, name)}" needs all the data at once, so it keeps no summary '
            f"to add to. {way_out}, or {_ONE_GO}"
        )
