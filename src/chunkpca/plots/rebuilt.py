"""The original beside what the model makes of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from chunkpca.core.block import Array, Block, double
from chunkpca.core.projection import Projection, Reconstruction
from chunkpca.data import Box, is_dask
from chunkpca.engine.matrix import Field
from chunkpca.errors import OptionError
from chunkpca.labels.arranging import Arranged, align
from chunkpca.pca import PCA
from chunkpca.plots import canvas, fields
from chunkpca.plots.inputs import sliceable
from chunkpca.plots.modes import HEIGHT, variables_of
from chunkpca.state import State, own_units

Read = Callable[[Box], tuple[Array, Array]]
Row = tuple[str, xr.DataArray, xr.DataArray]
"""A name, the original and its reconstruction."""
MOST_VALUES = 1 << 22
"""That are read to draw one feature. More samples than that allows are thinned."""


def reconstruction(
    pca: PCA,
    data: Any,
    sample: int | Sequence[int] = 0,
    *,
    feature: int | None = None,
    modes: Sequence[int] | int | None = None,
    at: Mapping[str, Any] | None = None,
) -> Figure:
    """Samples as they are and as the model rebuilds them. Of complex data, the real parts.

    Parameters
    ----------
    data : anything that `PCA.transform` takes
        Only the chunks that hold what is drawn are read.
    sample : int or sequence of int
        Positions, counted from 0.
    feature : int, optional
        Draw this feature over all the samples instead, such as one band of an image.
    modes : int or sequence of int, optional
        The modes to rebuild from, by default all.
    at : mapping, optional
        As for `components`.
    """
    state, model = canvas.fitted(pca)
    chosen = np.array(canvas.chosen_modes(modes, model, len(model.variances))) - 1
    arranged, order = align(pca._open(data), state.features)
    samples = arranged.samples
    places = samples.labelled(np.broadcast_to(np.nan, samples.shape), "")
    read = partial(_pair, state, arranged, order, chosen)
    if feature is None:
        positions = np.atleast_1d(sample).tolist()
        rows = [row for i in positions for row in _of_sample(state, places, read, i, at)]
    else:
        rows = [_of_feature(state, places, read, feature)]
    return _draw(rows, len(chosen), at)


def _of_sample(
    state: State, places: xr.DataArray, read: Read, sample: int, at: Mapping[str, Any] | None
) -> Iterator[Row]:
    index = np.unravel_index(_position(sample, places.size, "sample"), places.shape)
    values = read(tuple(slice(i, i + 1) for i in index))
    originals, rebuilt = (variables_of(state, v[0], own_units, at) for v in values)
    where = ", ".join(
        f"{dim}={fields.label_of(places[dim].values[i])}"
        for dim, i in zip(places.dims, index, strict=True)
    )
    for one, other in zip(originals, rebuilt, strict=True):
        yield f"{one.name}, {where}" if len(originals) > 1 else where, one, other


def _of_feature(state: State, places: xr.DataArray, read: Read, feature: int) -> Row:
    column = _position(feature, state.features.size, "feature")
    side = max(int((MOST_VALUES / state.features.size) ** (1 / max(places.ndim, 1))), 2)
    box = tuple(fields.thinning(places.sizes, side).values())
    grid = places[box]
    original, rebuilt = (grid.copy(data=v[:, column].reshape(grid.shape)) for v in read(box))
    return state.features.name(column) + ", thinned" * (grid.size < places.size), original, rebuilt


def _position(position: Any, size: int, name: str) -> int:
    if not isinstance(position, int | np.integer) or not -size <= position < size:
        raise OptionError(f"{name}={position!r} is not a position from 0 to {size - 1}.")
    return int(position) % size


def _pair(
    state: State, arranged: Arranged, order: Array | None, modes: Array, box: Box
) -> tuple[Array, Array]:
    """A box of samples as rows in the model's order of features, and their reconstructions."""
    model, samples = state.model, arranged.samples
    assert model is not None
    values = np.hstack([_rows(field, box) for field in arranged.matrix.fields])
    values = values if order is None else values[:, np.argsort(order)]
    groups = samples.groups(state.options.anomalies)
    groups = None if groups is None else groups.reshape(samples.shape)[box].ravel()
    block = Block.of(values, groups=groups)
    projection = Projection.of(model, values.dtype, state.options.missing, False, state.n_filled)
    scores = projection.finish(projection.share(block), block.rows, groups)
    return values.real, Reconstruction.of(model, modes, scores.dtype)(scores[:, modes], groups).real


def _rows(field: Field, samples: Box) -> Array:
    piece = sliceable(field.values)[field.box(samples, (slice(None),) * len(field.feature_axes))]
    piece = piece.compute() if is_dask(piece) else piece
    piece = piece.toarray() if hasattr(piece, "toarray") else piece
    piece = piece.todense() if hasattr(piece, "todense") else piece
    return np.asarray(field.flatten(np.ma.filled(piece.astype(double(field.dtype)), np.nan)))


def _draw(rows: Sequence[Row], count: int, at: Mapping[str, Any] | None) -> Figure:
    figure = canvas.figure(13, (HEIGHT + 0.6) * len(rows))
    grid = figure.add_gridspec(len(rows), 3)
    source = f"from {count} mode{'s' * (count > 1)}"
    for i, (name, original, rebuilt) in enumerate(rows):
        index, where = fields.plane_of(original, at)
        original, rebuilt = original.isel(index, drop=True), rebuilt.isel(index, drop=True)
        title = ", ".join(filter(None, [canvas.text(name, 60), where]))
        if not fields.is_map(original):
            ax = figure.add_subplot(grid[i, :])
            fields.draw_profiles(ax, [original, rebuilt], ["original", source])
            ax.set_title(title, fontsize="medium")
            continue
        # One colour scale for the pair, or they could not be compared.
        span = fields.span_of(original, rebuilt, tails=fields.TAILS)
        difference = original.copy(data=original.values - rebuilt.values)
        panels = {
            f"original: {title}": original,
            source: rebuilt,
            "original − reconstruction": difference,
        }
        for j, (heading, field) in enumerate(panels.items()):
            ax = figure.add_subplot(grid[i, j])
            fields.draw(ax, field, "plain" if j < 2 else "signed", span if j < 2 else None)
            ax.set_title(heading, fontsize="medium")
    return figure
