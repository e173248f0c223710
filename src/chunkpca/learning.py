"""Making and growing a `Record`: a fit, one more batch, or a merge."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any
from uuid import uuid4

import numpy as np

from chunkpca import __version__, fitting
from chunkpca.budget import budget
from chunkpca.core.block import Array, BadValue
from chunkpca.core.preparation import Recipe
from chunkpca.core.spectrum import check_size
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.data import Data, is_dask
from chunkpca.digest import digest
from chunkpca.errors import BudgetError, InputError, MismatchError, OptionError
from chunkpca.labels.arranging import Arranged, align, arrange, order_of
from chunkpca.labels.features import Features
from chunkpca.labels.seen import MOST_KEYS, Seen, keys_of
from chunkpca.labels.weighting import feature_weights
from chunkpca.matrix import Matrix, with_measured_density
from chunkpca.options import Options
from chunkpca.planning.plan import Demand, Plan, plan_fit
from chunkpca.record import Record
from chunkpca.schedule import current_crew, deferring_sigterm
from chunkpca.solvers.problem import Summary
from chunkpca.sources.slicing import part_of

_SHARED = ("center", "scale", "anomalies", "missing")
"""The options that a summary depends on."""


@dataclass(frozen=True)
class Batch:
    """Data as a matrix, with its samples' weights and groups."""

    data: Data
    arranged: Arranged
    matrix: Matrix

    @classmethod
    def of(cls, data: Data, arranged: Arranged, options: Options, sample_weight: Any) -> Batch:
        samples = arranged.samples
        vectors = samples.weights(sample_weight), samples.groups(options.anomalies)
        return cls(data, arranged, Matrix(arranged.matrix.fields, *vectors))

    def demand(self, options: Options, solvers: tuple[str, ...], kept: int = 0) -> Demand:
        matrix, labels = self.matrix, self.data.labels
        crew = current_crew(here=matrix.in_memory)
        kept += sum(v.nbytes for v in (matrix.weights, matrix.groups) if v is not None)
        if labels is not None:
            kept += sum(v.nbytes for v in labels.coords.values())
            labelled = any(dim in labels.coords for dim in self.arranged.samples.dims)
            most = MOST_KEYS if len(matrix.sample_shape) > 1 else matrix.shape[0]
            kept += 32 * min(matrix.shape[0], most) * labelled
        n_groups = 1 if matrix.groups is None else len(np.unique(matrix.groups))
        if options.missing != "drop" and (
            matrix.density is not None or matrix.dtype.kind not in "fc"
        ):
            options = replace(options, missing="drop")  # Such data cannot have gaps.
        return Demand(options, budget(options.memory, crew), crew, solvers, n_groups, kept)

    def seen(self, fresh: bool) -> Seen:
        data = self.data
        origins = [data.stamp] if data.paths and data.stamp else [uuid4().hex] * fresh
        return Seen(keys_of(self.arranged.samples), frozenset(origins))


def _start(data: Data, options: Options, sample_weight: Any) -> tuple[Batch, Recipe, Demand]:
    batch = Batch.of(data, arrange(data, options.sample_dims), options, sample_weight)
    n_samples, n_features = batch.matrix.shape
    check_size(
        options.n_components, n_samples + (n_samples == 1 and sample_weight is not None), n_features
    )
    weights = feature_weights(options.weights, batch.arranged.features, data.labels)
    solvers = fitting.EXACT if options.solver == "auto" else (options.solver,)
    return batch, Recipe(options.center, options.scale, weights), batch.demand(options, solvers)


def plan(data: Data, options: Options) -> Plan:
    batch, _, demand = _start(data, options, None)
    return plan_fit(batch.matrix, demand)


def fit(data: Data, options: Options, sample_weight: Any) -> Record:
    batch, recipe, demand = _start(data, options, sample_weight)
    with _running(batch, demand, recipe, own_folder=False) as job:
        outcome = job.run()
    return Record(
        options,
        batch.arranged.features,
        recipe.weights,
        outcome.model,
        outcome.summary,
        Seen() if outcome.summary is None else batch.seen(fresh=True),
        outcome.solver,
        outcome.n_passes,
        outcome.model.input_eps,
        outcome.n_filled,
        outcome.history,
        paths=data.paths,
    )


@contextmanager
def _running(
    batch: Batch, demand: Demand, recipe: Recipe, own_folder: bool
) -> Iterator[fitting.Fit]:
    """With `own_folder`, the checkpoint is a subfolder that goes when the batch is done."""
    job = fitting.Fit(with_measured_density(batch.matrix), demand, recipe, None)
    if folder := demand.options.checkpoint:
        from chunkpca.store.checkpoint import Checkpoint
        from chunkpca.store.guards import check_apart

        check_apart(os.path.realpath(folder), batch.data.paths)
        facts = _facts(batch, demand.options, recipe)
        folder = os.path.join(folder, f"chunkpca-batch-{digest(facts)}") if own_folder else folder
        job.journal = checkpoint = Checkpoint(folder, facts)
    try:
        with deferring_sigterm() if folder else nullcontext():
            yield job
    except BadValue as bad:
        raise batch.matrix.explain(bad) from None
    if folder and own_folder:
        checkpoint.discard()


def _facts(batch: Batch, options: Options, recipe: Recipe) -> dict[str, str]:
    """What a checkpoint must share with the job that resumes from it."""
    matrix, data = batch.matrix, batch.data
    shapes = [(f.shape, f.dtype, f.sample_axes) for f in matrix.fields]
    local = ("memory", "checkpoint", "weights")
    return {
        "data": digest(
            (
                shapes,
                matrix.weights,
                data.stamp,
                data.paths,
                [_contents(f.values, data) for f in matrix.fields],
            )
        ),
        **{
            f"options ({f.name})": repr(getattr(options, f.name))
            for f in fields(options)
            if f.name not in local
        },
        "options (weights)": digest(recipe.weights),
        "labels": digest(matrix.groups),
        "version of chunkpca": __version__,
    }


def _contents(values: Any, data: Data) -> Any:
    """A name says nothing of what a Dask array's files now hold, so its ends are read too."""
    if is_dask(values):
        ends = [values.blocks[(end,) * values.ndim].compute() for end in (0, -1)]
        return values.name, ends
    if not hasattr(values, "read"):
        return values
    if data.stamp and data.paths:
        return None
    first = tuple(slice(0, sizes[0]) for sizes in values.chunks)
    last = tuple(
        slice(n - sizes[-1], n) for n, sizes in zip(values.shape, values.chunks, strict=True)
    )
    return (
        values.read(first),
        values.read(last),
        [os.stat(p).st_mtime_ns for p in data.paths if os.path.exists(p)],
    )


def extend(
    record: Record | None,
    data: Data,
    options: Options,
    sample_weight: Any,
    part: tuple[int, int] | None,
) -> Record:
    """`record` and one more batch. The factorisation waits until a result is asked for."""
    _check_incremental(options)
    old = None if record is None else _summary_of(record, "The model")
    order = None
    if record is None:
        arranged = arrange(data, options.sample_dims)
        features = arranged.features
        weights = feature_weights(options.weights, features, data.labels)
    else:
        arranged, order = align(data, record.features)
        features, weights = record.features, record.weights
        _check_options(record.options, options, _SHARED)
        if options.weights is not record.options.weights:
            _check_weights(weights, feature_weights(options.weights, features, features.coords))
    batch = Batch.of(data, arranged, options, sample_weight)
    seen = batch.seen(fresh=record is None)
    if part is not None:
        batch, seen = _part(batch, part)
    if record is not None:
        seen = record.seen.joined(seen)
    if isinstance(options.n_components, int) or not features.size:
        check_size(options.n_components, max(features.size, 2), features.size)
    if not batch.matrix.shape[0] and part is None:
        raise InputError("The batch has no samples.")

    recipe = Recipe(options.center, options.scale, weights)
    solver = "sketch" if options.solver == "sketch" else "tsqr"
    new, n_passes = _summarise(
        batch, options, recipe if order is None else recipe.take(order), solver, old
    )
    if order is not None:
        new = new.take(np.argsort(order))
    eps = fitting.input_eps(batch.matrix)
    grown = Record(
        options, features, weights, None, new, seen, solver, n_passes, eps, paths=data.paths
    )
    return (
        grown
        if record is None or old is None
        else _joined(replace(record, summary=old), grown, seen)
    )


def _part(batch: Batch, part: tuple[int, int]) -> tuple[Batch, Seen]:
    number, count = part
    if not 0 <= number < count:
        raise OptionError(f"There is no part {number}/{count}. Parts run from 0/N to N-1/N.")
    data, whole, samples = batch.data, batch.matrix, batch.arranged.samples
    names = (
        [v.name for v in batch.arranged.features.variables]
        if data.labels is not None
        else data.arrays
    )
    axes = {name: field.sample_axes[0] for name, field in zip(names, whole.fields, strict=True)}
    own, run = part_of(data, samples.dims[0], axes, number, count)
    arranged, _ = align(own, batch.arranged.features)
    line = samples.size // max(samples.shape[0], 1)
    rows = slice(run.start * line, run.stop * line)
    weights, groups = (None if v is None else v[rows] for v in (whole.weights, whole.groups))
    stamp = data.stamp or digest([(f.shape, f.dtype) for f in whole.fields])
    keys = keys_of(arranged.samples) if keys_of(samples) else ()
    own = replace(own, stamp=f"{stamp} part {number}/{count}")
    matrix = Matrix(arranged.matrix.fields, weights, groups)
    return Batch(own, arranged, matrix), Seen(keys, parts=frozenset([(stamp, number, count)]))


def _summarise(
    batch: Batch, options: Options, recipe: Recipe, solver: str, old: Triangle | Sketch | None
) -> tuple[Triangle | Sketch, int]:
    n_samples, width = batch.matrix.shape
    if not n_samples:
        return fitting.empty_summary(batch.matrix, options, recipe), 0
    kept = 0 if old is None else (old.height if isinstance(old, Triangle) else len(old.factor))
    # Earlier rows are stacked with the new ones, and copied twice more when they are factorised.
    demand = batch.demand(options, (solver,), 3 * kept * width * 8)
    try:
        with _running(batch, demand, recipe, own_folder=True) as job:
            return job.summarise(), job.n_passes
    except BudgetError as error:
        if solver == "sketch":
            raise
        raise BudgetError(
            f"{error} An exact summary that can be merged is too large here. For an approximate "
            'one use solver="sketch" (--solver sketch), or fit all the data at once on a cluster '
            "(--scheduler)."
        ) from None


def merge(records: Iterable[Record]) -> Record:
    """One record at a time, so that a job array of any size fits in memory."""
    total = None
    for i, record in enumerate(records, 1):
        record = replace(record, model=None, summary=_summary_of(record, f"Model {i}"))
        if total is not None:
            seen = total.seen.joined(record.seen)
            record = _joined(total, _aligned(record, total, f"model {i}"), seen, check=False)
        total = record
    if total is None:
        raise InputError("There are no models to merge.")
    if missing := total.seen.missing_parts():
        raise MismatchError(
            f"Part {', '.join(missing[:10])}{' and more' * (len(missing) > 10)} is missing. "
            "Run it on the same data, and merge all the parts at once."
        )
    return solved(total)


def _aligned(record: Record, first: Record, who: str) -> Record:
    _check_options(first.options, record.options, (*_SHARED, "n_components", "whiten"))
    summary, weights = record.summary, record.weights
    if summary and (order := order_of(record.features, first.features, who)) is not None:
        order = np.argsort(order)
        summary, weights = summary.take(order), None if weights is None else weights[order]
    _check_weights(first.weights, weights)
    options = replace(first.options, tol=min(first.options.tol, record.options.tol))
    return replace(
        record, options=options, features=first.features, weights=first.weights, summary=summary
    )


def solved(record: Record) -> Record:
    if record.model is not None:
        return record
    assert record.summary is not None
    with _naming(record.features):
        model, summary = fitting.finish(
            record.summary, record.recipe, record.options, record.input_eps
        )
    return replace(
        record,
        model=model,
        summary=summary,
        solver="sketch" if isinstance(summary, Sketch) else "tsqr",
    )


def _joined(one: Record, other: Record, seen: Seen, check: bool = True) -> Record:
    mine: Any = one.summary
    theirs: Any = other.summary
    if type(mine) is not type(theirs):
        raise MismatchError('The options differ: only one of them has solver="sketch".')
    _check_masks(mine.moments, theirs.moments, one.features)
    with _naming(one.features):
        summary = mine.merge(theirs)
    both = replace(
        other,
        summary=summary,
        seen=seen,
        n_passes=max(one.n_passes, other.n_passes),
        input_eps=max(one.input_eps, other.input_eps),
        paths=tuple({*one.paths, *other.paths}),
    )
    # Whether a covariance was accurate enough depends on the result, so that cannot wait.
    return solved(both) if check and getattr(summary, "noise", None) else both


@contextmanager
def _naming(features: Features) -> Iterator[None]:
    try:
        yield
    except BadValue as bad:
        raise InputError(bad.explain(features.name(bad.column))) from None


def _summary_of(record: Record, who: str) -> Triangle | Sketch:
    summary: Summary | None = record.summary
    if summary is None:
        why = (
            "it is rotated"
            if record.rotation
            else "its gaps were filled"
            if record.n_filled
            else f"the {record.solver} solver keeps none"
            if record.solver in ("gram", "krylov", "gradient")
            else "it was saved without one"
        )
        raise MismatchError(
            f"{who} has no summary to add to, because {why}. Fit all the data at once, or start "
            'from partial_fit, --part, solver="tsqr" or solver="sketch".'
        )
    return fitting.mergeable(summary, record.options.tol)


def _check_incremental(options: Options) -> None:
    if options.missing != "drop" or options.solver in ("gram", "krylov", "gradient"):
        name = "solver" if options.missing == "drop" else "missing"
        raise OptionError(
            f'{name}="{getattr(options, name)}" needs all the data at once, so it keeps no summary '
            'to add to. Leave it out, use solver="sketch", or fit in one go, on a cluster '
            "(--scheduler) if need be."
        )


def _check_options(one: Options, other: Options, names: Sequence[str]) -> None:
    for name in names:
        mine, theirs = getattr(one, name), getattr(other, name)
        if mine != theirs or type(mine) is not type(theirs):
            raise MismatchError(
                f"The options differ: {name} is {mine!r} in one and {theirs!r} in the other."
            )


def _check_weights(one: Array | None, other: Array | None) -> None:
    if one is None or other is None:
        same = one is other
    else:
        same = np.allclose(
            one, other, rtol=1e-6, atol=1e-6 * np.nanmax(one, initial=0), equal_nan=True
        )
    if not same:
        raise MismatchError("The options differ: the features' weights are not the same.")


def _check_masks(one: Moments, other: Moments, features: Features) -> None:
    if one.n_used and other.n_used and (differ := one.present != other.present).any():
        raise MismatchError(
            f"The masks differ: {features.name(int(differ.argmax()))} is missing (NaN) in some "
            "batches and has values in others. Mask it in all of them, or fit all the data at "
            'once with missing="mean" or missing="iterate".'
        )
