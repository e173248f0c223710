"""Scores and data of any type as arrays that can be sliced without being read."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from chunkpca.data import Reader
from chunkpca.engine.budget import budget
from chunkpca.errors import MismatchError
from chunkpca.labels.scores import arrange_scores
from chunkpca.readers.objects import Files, Scores, opened, paths_in
from chunkpca.state import State


def sliceable(values: Any) -> Any:
    if not isinstance(values, Reader):
        return values
    meta = np.empty((0,) * len(values.shape), values.dtype)
    return da.map_blocks(partial(_read, values), chunks=values.chunks, dtype=meta.dtype, meta=meta)


def _read(reader: Reader, block_info: Any = None) -> Any:
    return reader.read(tuple(slice(*ends) for ends in block_info[None]["array-location"]))


def scores_of(source: Any, state: State, modes: Sequence[int]) -> xr.DataArray:
    """Some modes of what `PCA.transform` gave, or of a store's scores, with ``mode`` last."""
    if paths := paths_in(source):
        source = Files(paths, ("scores",))
    data = opened(Scores(source), budget(None), None)
    field, samples, numbers = arrange_scores(data, state.features)
    values = sliceable(field.values).transpose(field.sample_axes + field.feature_axes)
    attrs = {} if data.labels is None else data.labels[next(iter(data.arrays))].attrs
    scores = samples.labelled(values if field.feature_axes else values[..., None], "scores", attrs)
    if numbers is not None and numbers.dtype.kind in "iu":
        scores = scores.assign_coords(mode=numbers)
    assert state.model is not None
    count, given = len(state.model.variances), scores["mode"].values
    if given.max() > count or not np.isin(modes, given).all() or scores.ndim < 2 or not scores.size:
        raise MismatchError(
            f"Scores of shape {scores.shape} do not hold modes {list(modes)} of a model that has "
            f"{count}. Pass what transform gives, not the data."
        )
    return scores.sel(mode=list(modes))
