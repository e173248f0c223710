"""Using a model: scores, outlier measures and reconstructions of whole inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from chunkpca.core.block import Array, Block, squared
from chunkpca.core.model import Model
from chunkpca.core.projection import Projection, Reconstruction, Share, check_groups, score_type
from chunkpca.data import Data, is_dask
from chunkpca.digest import digest
from chunkpca.engine.budget import budget
from chunkpca.engine.mapping import RowMap, map_rows
from chunkpca.engine.matrix import Matrix, with_measured_density
from chunkpca.engine.scheduler import current_workers
from chunkpca.labels.arranging import align
from chunkpca.labels.samples import Samples
from chunkpca.labels.scores import arrange_scores, as_input, choose_modes
from chunkpca.planning.rows import plan_rows
from chunkpca.state import State


@dataclass(frozen=True)
class Projected:
    samples: Samples
    scores: Any
    errors: Any
    """Each sample's squared distance from its reconstruction, if that was asked for."""


def project(state: State, data: Data, memory: int | None, residuals: bool = False) -> Projected:
    arranged, order = align(data, state.features)
    model, missing, samples = _model(state), state.options.missing, arranged.samples
    model = model if order is None else model.take(order)
    matrix = with_measured_density(Matrix(arranged.matrix.fields, None, _groups(state, samples)))
    projection = Projection.of(model, matrix.dtype, missing, residuals, state.n_filled)
    steps = projection.share, Share.merge, projection.finish
    work = RowMap("scores", *steps, (projection.width,), projection.dtype)
    separable = not residuals and missing != "iterate"
    values = _mapped(matrix, data, work, projection, model, memory, separable)
    if residuals:
        scores = values[..., :-1].astype(score_type(matrix.dtype, model), copy=False)
        return Projected(samples, scores, values[..., -1].real)
    return Projected(samples, values, None)


def hotelling(state: State, scores: Any) -> Any:
    measure = partial(_hotelling, _model(state).standardiser)
    if not is_dask(scores):
        return measure(scores)
    meta = np.empty((0,) * (scores.ndim - 1), np.finfo(scores.dtype).dtype)
    return scores.map_blocks(measure, drop_axis=scores.ndim - 1, meta=meta)


def _hotelling(standardiser: Array, scores: Array) -> Array:
    return np.asarray(squared(scores @ standardiser).sum(axis=-1), scores.real.dtype)


def reconstruct(
    state: State, data: Data, memory: int | None, modes: Sequence[int] | int | None
) -> tuple[Samples, dict[str, Any]]:
    """Each variable's values, with the sample axes first."""
    model = _model(state)
    field, samples, given = arrange_scores(data, state.features)
    matrix = Matrix((field,), None, _groups(state, samples))
    columns, chosen = choose_modes(given, matrix.shape[1], modes, len(model.variances))
    whole = Reconstruction.of(model, chosen, matrix.dtype)
    arrays = {}
    for variable, span in state.features.spans():
        part = whole.take(span)
        step = partial(_restored, part, columns)
        work = RowMap("restored", step, None, None, variable.shape, whole.matrix.dtype)
        arrays[variable.name] = _mapped(matrix, data, work, (part, columns), model, memory, False)
    return samples, arrays


def _restored(reconstruction: Reconstruction, columns: Array, block: Block) -> Array:
    scores = block.dense(np.arange(block.values.shape[0]))
    return reconstruction(scores.take(columns, axis=1), block.groups)


def restored(state: State, samples: Samples, arrays: dict[str, Any], labelled: bool) -> Any:
    """Reconstructions in the input's own order of dimensions, typed as the scores were."""
    return as_input(state.features, samples, arrays, labelled)


def resume_token(results: Any) -> str | None:
    """Lazy results are named after their data and model, so their names tell jobs apart."""
    arrays = [] if results is None else [v.data for v in results.data_vars.values()]
    return digest([a.name for a in arrays if is_dask(a)]) if any(map(is_dask, arrays)) else None


def _model(state: State) -> Model:
    assert state.model is not None
    return state.model


def _groups(state: State, samples: Samples) -> Array | None:
    groups, model = samples.groups(state.options.anomalies), _model(state)
    # A group of wholly missing samples has no mean and needs none, which only their values show.
    if groups is not None and not model.n_dropped:
        check_groups(groups, model.groups)
    return groups


def _mapped(
    matrix: Matrix,
    data: Data,
    work: RowMap,
    operand: Any,
    model: Model,
    memory: int | None,
    separable: bool,
) -> Any:
    if not matrix.shape[0]:
        return np.empty(matrix.sample_shape + work.tail, work.dtype)
    workers = current_workers(here=matrix.in_memory)
    row_bytes = max(prod(work.tail), 1) * work.dtype.itemsize
    model_bytes = 3 * (model.components.nbytes + model.mean.nbytes)
    tiling, width = plan_rows(
        matrix, row_bytes, model_bytes, budget(memory, workers), workers, separable
    )
    names = [
        f.values.name if is_dask(f.values) else data.paths and data.stamp for f in matrix.fields
    ]
    axes = [(f.sample_axes, f.feature_axes) for f in matrix.fields]
    token = digest((names, axes, matrix.groups, operand)) if all(names) else None
    return map_rows(matrix, tiling, width, work, token)
