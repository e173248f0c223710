"""Joining the summaries of several models."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from chunkpca import fitting
from chunkpca.errors import InputError, MismatchError
from chunkpca.labels.arranging import order_of
from chunkpca.labels.seen import Seen
from chunkpca.learning.agreement import check_masks, check_options, check_weights
from chunkpca.learning.room import check_room, height
from chunkpca.learning.solving import naming, solved
from chunkpca.record import Record
from chunkpca.solvers.problem import Summary


def merge(records: Iterable[Record], memory: int | None = None) -> Record:
    """One record at a time, so that a job array of any size fits in memory."""
    total = None
    for i, record in enumerate(records, 1):
        summary = summary_of(record, f"Model {i}")
        if total is None:
            options = replace(record.options, memory=memory or record.options.memory)
            total = replace(record, options=options, model=None)
            continue
        seen = total.seen.joined(record.seen)
        rows = height(total.summary) + height(summary) + len(summary.moments.groups)
        check_room(rows, total.features.size, summary.moments.shift.dtype, total.options)
        total = joined(total, _aligned(record, total, f"model {i}"), seen)
    if total is None:
        raise InputError("There are no models to merge.")
    if lack := total.seen.lack():
        raise MismatchError(f"{lack} Run it on the same data, and merge all the parts at once.")
    return solved(total)


def _aligned(record: Record, first: Record, who: str) -> Record:
    """`record` with its features in the order of `first`."""
    check_options(first.options, record.options, ("n_components", "whiten"))
    summary, weights = summary_of(record, who), record.weights
    if (order := order_of(record.features, first.features, who)) is not None:
        order = np.argsort(order)
        record = replace(record, input_eps=record.input_eps[order])
        summary, weights = summary.take(order), None if weights is None else weights[order]
    check_weights(first.weights, weights)
    options = replace(first.options, tol=min(first.options.tol, record.options.tol))
    return replace(
        record, options=options, features=first.features, weights=first.weights, summary=summary
    )


def joined(one: Record, other: Record, seen: Seen) -> Record:
    """Both summaries under the options of `other`, not yet factorised."""
    mine: Any
    theirs: Any
    mine, theirs = (
        fitting.mergeable(summary_of(record, "The model"), other.options.tol)
        for record in (one, other)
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


def summary_of(record: Record, who: str) -> Summary:
    if record.summary is not None:
        return record.summary
    if record.rotation:
        why = "it is rotated. Add to the model that it came from, and rotate that"
    elif record.n_filled:
        why = "its gaps were filled, and the filling depends on all the data. Fit them all at once"
    else:
        why = (
            f"the {record.solver} solver keeps none. Fit all the data at once, or fit that model "
            'again with solver="tsqr", or with solver="sketch" if it is too wide for that'
        )
    raise MismatchError(f"{who} has no summary to add to, because {why}.")
