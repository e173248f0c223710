"""From a summary to its model, which waits until a result is asked for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from chunkpca import fitting
from chunkpca.core.block import BadValue
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.errors import InputError, NotFittedError
from chunkpca.labels.features import Features
from chunkpca.learning.room import check_room, height
from chunkpca.record import Record


def solved(record: Record, memory: int | None = None) -> Record:
    """`memory` takes the place of the budget that the record was made under."""
    if record.model is not None:
        return record
    if lack := record.seen.lack():
        raise NotFittedError(
            f"This model holds only part of its data, so it has no results. {lack} Merge all the "
            "parts first (chunkpca merge)."
        )
    return factorised(record, memory)


def factorised(record: Record, memory: int | None = None) -> Record:
    summary, options = record.summary, record.options
    assert summary is not None
    allowed = replace(options, memory=memory or options.memory)
    check_room(height(summary), record.features.size, summary.moments.shift.dtype, allowed)
    with naming(record.features):
        model, summary = fitting.finish(summary, record.recipe, options, record.input_eps)
    solver = "sketch" if isinstance(summary, Sketch) else "tsqr"
    return replace(record, model=model, summary=summary, solver=solver)


@contextmanager
def naming(features: Features) -> Iterator[None]:
    """Give a bad value's feature its name."""
    try:
        yield
    except BadValue as bad:
        raise InputError(bad.explain(features.name(bad.column))) from None
