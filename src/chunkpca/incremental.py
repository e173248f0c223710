"""Adding batches to a model, and merging models. Both work on summaries."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca.agreement import check_masks, check_options, check_weights
from chunkpca.batch import Batch
from chunkpca.core.block import double
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import check_size
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.data import Data
from chunkpca.errors import BudgetError, InputError, MismatchError, OptionError
from chunkpca.fit import running
from chunkpca.identity import seen_in, seen_in_part
from chunkpca.labels.arranging import align, arrange, order_of
from chunkpca.labels.repeats import Seen
from chunkpca.labels.weighting import feature_weights
from chunkpca.options import Options
from chunkpca.solvers import driver
from chunkpca.solvers.problem import Summary
from chunkpca.solvers.solver import Solver
from chunkpca.solvers.table import candidates, grower
from chunkpca.state import State
from chunkpca.summarised import check_summary_fits, factorised, height, naming, solved, too_large

_ONE_GO = "fit in one go, on a cluster (--scheduler) if need be."


def extend(
    state: State | None,
    data: Data,
    options: Options,
    sample_weight: Any,
    part: tuple[int, int] | None,
) -> State:
    """`state` and one more batch. The factorisation waits until a result is asked for."""
    solvers = candidates(options)
    if state is None:
        _check_incremental(options, solvers)
        arranged, order = arrange(data, options.sample_dims), None
        features, kept, before = arranged.features, 0, Seen()
        weights = feature_weights(options.weights, features, data.labels)
    else:
        kept = height(summary_of(state, "The model"))
        features, weights, before = state.features, state.weights, state.seen
        arranged, order = align(data, features)
        check_options(state.options, options)
        if options.weights is not state.options.weights:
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
    solver, eps = grower(options).name, driver.input_eps(batch.matrix)
    if order is not None:
        new, eps = new.take(np.argsort(order)), eps[np.argsort(order)]
    if not new.moments.n_used and part is None:
        seen = before  # Samples that were wholly missing may yet arrive.
    grown = State(
        options, features, weights, None, new, seen, solver, n_passes, eps, paths=data.paths
    )
    return grown if state is None else _checked(joined(state, grown, seen))


def _checked(state: State) -> State:
    """Whether a doubtful summary will do depends on the result, and a refusal cannot wait."""
    summary = state.summary
    if isinstance(summary, Triangle) and (summary.noise or summary.error > state.options.tol / 2):
        checked = factorised(state)
        return replace(checked, model=None) if state.seen.lack() else checked
    return state


def _summarise(
    batch: Batch, options: Options, recipe: Recipe, kept: int, part: tuple[int, int] | None
) -> tuple[Triangle | Sketch, int]:
    """The summary of a batch that will join `kept` rows, and the passes that it took."""
    (n_samples, width), dtype = batch.matrix.shape, double(batch.matrix.dtype)
    if not n_samples:
        return driver.empty_summary(batch.matrix, options, recipe), 0
    check_summary_fits(kept + min(n_samples, width) + batch.n_groups, width, dtype, options)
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


def merge(states: Iterable[State], memory: int | None = None) -> State:
    """One model at a time, so that a job array of any size fits in memory."""
    total = None
    for i, state in enumerate(states, 1):
        summary = summary_of(state, f"Model {i}")
        if total is None:
            options = replace(state.options, memory=memory or state.options.memory)
            total = replace(state, options=options, model=None)
            continue
        seen = total.seen.joined(state.seen)
        rows = height(total.summary) + height(summary) + len(summary.moments.groups)
        check_summary_fits(rows, total.features.size, summary.moments.shift.dtype, total.options)
        total = joined(total, _aligned(state, total, f"model {i}"), seen)
    if total is None:
        raise InputError("There are no models to merge.")
    if lack := total.seen.lack():
        raise MismatchError(f"{lack} Run it on the same data, and merge all the parts at once.")
    return solved(total)


def _aligned(state: State, first: State, who: str) -> State:
    """`state` with its features in the order of `first`."""
    check_options(first.options, state.options, ("n_components", "whiten"))
    summary, weights = summary_of(state, who), state.weights
    if (order := order_of(state.features, first.features, who)) is not None:
        order = np.argsort(order)
        state = replace(state, input_eps=state.input_eps[order])
        summary, weights = summary.take(order), None if weights is None else weights[order]
    check_weights(first.weights, weights)
    options = replace(first.options, tol=min(first.options.tol, state.options.tol))
    return replace(
        state, options=options, features=first.features, weights=first.weights, summary=summary
    )


def joined(one: State, other: State, seen: Seen) -> State:
    """Both summaries under the options of `other`, not yet factorised."""
    mine: Any
    theirs: Any
    mine, theirs = (
        driver.mergeable(summary_of(state, "The model"), other.options.tol)
        for state in (one, other)
    )
    check_masks(mine.moments, theirs.moments, one.features)
    with naming(one.features):
        summary = mine.merge(theirs)
    return replace(
        other,
        model=None,
        summary=summary,
        seen=seen,
        n_passes=max(one.n_passes, other.n_passes),
        input_eps=np.maximum(one.input_eps, other.input_eps),
        paths=tuple({*one.paths, *other.paths}),
    )


def summary_of(state: State, who: str) -> Summary:
    if state.summary is not None:
        return state.summary
    if state.rotation:
        why = "it is rotated. Add to the model that it came from, and rotate that"
    elif state.n_filled:
        why = "its gaps were filled, and the filling depends on all the data. Fit them all at once"
    else:
        why = (
            f"the {state.solver} solver keeps none. Fit all the data at once, or fit that model "
            'again with solver="tsqr", or with solver="sketch" if it is too wide for that'
        )
    raise MismatchError(f"{who} has no summary to add to, because {why}.")
