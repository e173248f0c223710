"""Each mode's pattern over the features, beside its scores."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from chunkpca.core.block import Array
from chunkpca.core.model import PatternKind
from chunkpca.errors import OptionError
from chunkpca.pca import PCA
from chunkpca.plots import canvas, fields
from chunkpca.plots.inputs import scores_of
from chunkpca.plots.series import draw_scores
from chunkpca.state import State, no_units, own_units

WIDTH, HEIGHT = 5.6, 2.7
"""Of a panel, in inches."""
MOST_VARIABLES = 4


@dataclass(frozen=True)
class Subplot:
    title: str
    field: xr.DataArray
    scale: fields.Scale


def components(
    pca: PCA,
    scores: Any = None,
    *,
    modes: Sequence[int] | int | None = None,
    kind: Literal["components"] | PatternKind = "components",
    at: Mapping[str, Any] | None = None,
) -> Figure:
    """Components as maps, images, lines or bars. Complex ones as amplitude and phase.

    Parameters
    ----------
    scores : array, frame, DataArray or path, optional
        Drawn beside each component: as a time series, as an image if the samples are pixels, or
        else as a histogram.
    modes : int or sequence of int, optional
        By default the first four.
    kind : {"components", "correlation", "covariance", "regression"}
        The last three are `PCA.patterns`, which are free of the features' scale and weights.
    at : mapping, optional
        The slice of features with three or more dimensions, such as ``{"level": 500}``. By
        default, the one where each mode is strongest.
    """
    state, model = canvas.fitted(pca)
    chosen = canvas.chosen_modes(modes, model, 4)
    array = None if scores is None else scores_of(scores, state, chosen)
    rows = panels_of(state, chosen, kind, at)
    height, width = grid_of(rows, array)
    figure = canvas.figure(WIDTH * width, HEIGHT * height + 0.2)
    draw_modes(figure, rows, array)
    return figure


def variables_of(
    state: State, values: Array, units: Any, at: Mapping[str, Any] | None
) -> list[xr.DataArray]:
    """One value for each feature, on the grids of the variables that fit in a picture."""
    dataset = state.features.labelled(values, {}, units)
    if unknown := [dim for dim in at or () if dim not in dataset.dims]:
        raise OptionError(
            f"at names {unknown[0]!r}, but the features lie along {list(dataset.dims)}."
        )
    arrays = list(dataset.data_vars.values())
    if len(arrays) > 1 and not dataset.dims:
        return [dataset.to_dataarray("variable")]
    return arrays[:MOST_VARIABLES]


def panels_of(
    state: State,
    modes: Sequence[int],
    kind: Any = "components",
    at: Mapping[str, Any] | None = None,
) -> list[list[Subplot]]:
    model, kinds = state.model, ("components", *get_args(PatternKind))
    assert model is not None
    if kind not in kinds:
        raise OptionError(f"kind={kind!r} is not one of {', '.join(kinds)}.")
    values = model.components if kind == "components" else model.patterns(kind)
    units = own_units if kind == "covariance" else no_units
    rows = []
    for mode in modes:
        arrays = variables_of(state, np.where(model.present, values[mode - 1], np.nan), units, at)
        title = [canvas.mode_name(model, mode), "" if kind == "components" else kind]
        rows.append([p for array in arrays for p in _panels(array, title, len(arrays) > 1, at)])
    return rows


def _panels(
    array: xr.DataArray, title: list[str], named: bool, at: Mapping[str, Any] | None
) -> Iterator[Subplot]:
    index, where = fields.plane_of(array, at)
    field = array.isel(index, drop=True)
    name = ", ".join(filter(None, [*title, canvas.text(array.name) * named, where]))
    if field.dtype.kind != "c":
        yield Subplot(name, field, "signed")
        return
    yield Subplot(f"{name}: amplitude", field.copy(data=abs(field.values)), "plain")
    phase = field.copy(data=np.angle(field.values)).assign_attrs(units="radians")
    yield Subplot(f"{name}: phase", phase, "phase")


def grid_of(rows: Sequence[Sequence[Subplot]], scores: xr.DataArray | None) -> tuple[int, int]:
    """A row for each mode, unless each has only one panel."""
    width = len(rows[0]) + (scores is not None)
    if width > 1 or len(rows) == 1:
        return len(rows), width
    width = 2 if len(rows) <= 6 else 3
    return -(-len(rows) // width), width


def draw_modes(figure: Any, rows: Sequence[Sequence[Subplot]], scores: xr.DataArray | None) -> None:
    places = iter(figure.add_gridspec(*grid_of(rows, scores)))
    for i, row in enumerate(rows):
        for panel in row:
            ax = figure.add_subplot(next(places))
            fields.draw(ax, panel.field, panel.scale)
            ax.set_title(panel.title, fontsize="medium")
        if scores is not None:
            ax = figure.add_subplot(next(places))
            draw_scores(ax, scores.isel(mode=i, drop=True))
            ax.set_title(f"scores of mode {int(scores['mode'][i])}", fontsize="medium")
