"""Using a model: scores, outlier measures and reconstructions of whole inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from chunkpca.budget import budget
from chunkpca.core.block import Array, Block, squared
from chunkpca.core.model import Model
from chunkpca.core.projection import Projection, Reconstruction, Share, check_groups
from chunkpca.data import Data, is_dask
from chunkpca.digest import digest
from chunkpca.errors import MismatchError, OptionError
from chunkpca.labels.arranging import align, arrange
from chunkpca.labels.features import Variable
from chunkpca.labels.samples import Samples
from chunkpca.mapping import RowMap, map_rows
from chunkpca.matrix import Field, Matrix, with_measured_density
from chunkpca.planning.rows import plan_rows
from chunkpca.record import Record
from chunkpca.schedule import current_crew


@dataclass(frozen=True)
class Projected:
    samples: Samples
    scores: Any
    errors: Any
    """Each sample's squared distance from its reconstruction, if that was asked for."""


def project(record: Record, data: Data, memory: int | None, residuals: bool = False) -> Projected:
    arranged, order = align(data, record.features)
    model, missing, samples = _model(record), record.options.missing, arranged.samples
    model = model if order is None else model.take(order)
    matrix = with_measured_density(Matrix(arranged.matrix.fields, None, _groups(record, samples)))
    projection = Projection.of(model, matrix.dtype, missing, residuals)
    work = RowMap(
        "scores",
        projection.share,
        Share.merge,
        projection.finish,
        (projection.width,),
        projection.dtype,
    )
    separable = not residuals and missing != "iterate"
    values = _mapped(matrix, data, work, projection, model, memory, separable)
    if residuals:
        return Projected(samples, values[..., :-1], values[..., -1].real)
    return Projected(samples, values, None)


def hotelling(record: Record, scores: Any) -> Any:
    measure = partial(_hotelling, _model(record).standardiser)
    if not is_dask(scores):
        return measure(scores)
    dtype = np.finfo(scores.dtype).dtype
    return scores.map_blocks(
        measure, drop_axis=scores.ndim - 1, meta=np.empty((0,) * (scores.ndim - 1), dtype)
    )


def _hotelling(standardiser: Array, scores: Array) -> Array:
    return np.asarray(squared(scores @ standardiser).sum(axis=-1), scores.real.dtype)


def reconstruct(
    record: Record, data: Data, memory: int | None, modes: Sequence[int] | int | None
) -> tuple[Samples, dict[str, Any]]:
    """Each variable's values, with the sample axes first."""
    model, labels = _model(record), data.labels
    (values,) = data.arrays.values()
    if labels is None:
        field = Field.of(values, range(len(values.shape) - 1), [len(values.shape) - 1])
        dims = record.features.sample_dims
        dims = (
            dims
            if len(dims) == len(field.sample_axes)
            else tuple(f"sample_{i}" for i in field.sample_axes)
        )
        samples, given = Samples("array", dims, field.sample_shape), None
    else:
        own = next(iter(labels.data_vars.values())).dims
        along = "mode" if "mode" in own or "mode" in labels.coords else own[-1]
        arranged = arrange(
            replace(data, kind="dataarray"), [str(dim) for dim in own if dim != along]
        )
        (field,), samples = arranged.matrix.fields, replace(arranged.samples, kind=data.kind)
        if samples.coords is not None:
            samples = replace(samples, coords=samples.coords.drop_vars("mode", errors="ignore"))
        given = np.atleast_1d(labels[along].values) if along in labels.coords else None
    matrix = Matrix((field,), None, _groups(record, samples))
    columns, chosen = _modes(given, matrix.shape[1], modes, len(model.variances))
    whole = Reconstruction.of(model, chosen, matrix.dtype)
    arrays = {}
    for variable, span in record.features.spans():
        part = Reconstruction(
            np.ascontiguousarray(whole.matrix[:, span]), whole.offset[:, span], whole.groups
        )
        work = RowMap(
            "restored",
            partial(_restored, part, columns),
            None,
            None,
            variable.shape,
            whole.matrix.dtype,
        )
        arrays[variable.name] = _mapped(matrix, data, work, (part, columns), model, memory, False)
    return samples, arrays


def _restored(reconstruction: Reconstruction, columns: Array, block: Block) -> Array:
    scores = block.dense(np.arange(block.values.shape[0]))
    return reconstruction(scores.take(columns, axis=1), block.groups)


def _modes(
    given: Array | None, width: int, wanted: Sequence[int] | int | None, count: int
) -> tuple[Array, Array]:
    """The columns of the scores to use, and the model's row for each."""
    asked = None if wanted is None else np.atleast_1d(np.asarray(wanted))
    if given is None or given.dtype.kind not in "iu":
        given = np.arange(1, count + 1) if asked is None or width == count else asked
        if width != len(given):
            raise MismatchError(
                f"The scores have {width} modes and the model has {count}. Say which they are "
                "with `modes`."
            )
    asked = given if asked is None else asked
    known = [mode for mode in given.tolist() if 1 <= mode <= count]
    if unknown := [mode for mode in asked.tolist() if mode not in known]:
        raise OptionError(
            f"Mode {unknown[0]!r} is not in both the scores and the model, whose modes run from "
            f"1 to {count}."
        )
    columns = np.flatnonzero(np.isin(given, asked))
    return columns, given[columns] - 1


def restored(record: Record, samples: Samples, arrays: dict[str, Any], labelled: bool) -> Any:
    """Reconstructions in the input's own order of dimensions, typed as the scores were."""
    features, first = record.features, record.features.variables[0]

    def order(variable: Variable) -> list[str]:
        mine = [*samples.dims, *variable.sizes]
        return list(variable.dims) if set(mine) == set(variable.dims) else mine

    if samples.kind == "array" and features.kind != "dataset" and not labelled:
        mine = [*samples.dims, *first.sizes]
        return arrays[first.name].transpose([mine.index(dim) for dim in order(first)])
    if samples.kind == "frame" and len(arrays) == 1 == len(first.sizes):
        import pandas as pd

        return pd.DataFrame(arrays[first.name], samples.index, features.columns())
    import xarray as xr

    dataset = xr.Dataset(
        {
            v.name: xr.Variable((*samples.dims, *v.sizes), arrays[v.name], dict(v.attrs)).transpose(
                *order(v)
            )
            for v in features.variables
        },
        attrs={} if features.coords is None else features.coords.attrs,
    )
    for coords in features.coords, samples.coords:
        dataset = dataset if coords is None else dataset.assign_coords(coords.coords)
    return dataset if features.kind == "dataset" else dataset[first.name]


def resume_token(results: Any) -> str | None:
    """Lazy results are named after their data and model, so their names tell jobs apart."""
    arrays = [] if results is None else [v.data for v in results.data_vars.values()]
    return digest([a.name for a in arrays if is_dask(a)]) if any(map(is_dask, arrays)) else None


def _model(record: Record) -> Model:
    assert record.model is not None
    return record.model


def _groups(record: Record, samples: Samples) -> Array | None:
    groups, model = samples.groups(record.options.anomalies), _model(record)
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
    crew = current_crew(here=matrix.in_memory)
    row_bytes = max(int(np.prod(work.tail)), 1) * work.dtype.itemsize
    model_bytes = 3 * (model.components.nbytes + model.mean.nbytes)
    tiling, width = plan_rows(matrix, row_bytes, model_bytes, budget(memory, crew), crew, separable)
    names = [
        f.values.name if is_dask(f.values) else data.paths and data.stamp for f in matrix.fields
    ]
    axes = [(f.sample_axes, f.feature_axes) for f in matrix.fields]
    token = digest((names, axes, matrix.groups, operand)) if all(names) else None
    return map_rows(matrix, tiling, width, work, token)
