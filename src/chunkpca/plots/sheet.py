"""One sheet that suits the data."""

from __future__ import annotations

import os
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from chunkpca.errors import OptionError
from chunkpca.functions import load
from chunkpca.labels.dims import holds_dates
from chunkpca.pca import PCA
from chunkpca.plots import canvas, clouds
from chunkpca.plots.colours import MOST_CLASSES
from chunkpca.plots.inputs import scores_of
from chunkpca.plots.modes import HEIGHT, WIDTH, draw_modes, grid_of, panels_of
from chunkpca.plots.series import time_of
from chunkpca.plots.variance import scree
from chunkpca.readers.places import Pathlike, resolved
from chunkpca.readers.zarr.stores import open_node

TOP = 4.2
"""The height of the first row, in inches."""


def summary(model: PCA | Pathlike, scores: Any = None, color: Any = None) -> Figure:
    """The scree plot, the scores, and the first components beside their own scores.

    Parameters
    ----------
    model : PCA or path
        The scores in a result store are used if it has any.
    scores, color
        As for `scores`. By default, samples are coloured by their first label that is a class,
        or else by time.
    """
    pca = load(model) if isinstance(model, str | os.PathLike) else model
    if isinstance(model, str | os.PathLike) and scores is None:
        store: Any = open_node(resolved(model), None)
        scores = model if "scores" in store else None
    state, fit = canvas.fitted(pca)
    if scores is None and color is not None:
        raise OptionError(
            "This model holds no scores to colour. Leave out color (--color), or give a Zarr "
            "output of reduce or transform."
        )
    modes = canvas.chosen_modes(None, fit, 4 if scores is None else 3)
    array = None if scores is None else scores_of(scores, state, modes)
    if array is not None and array.size <= clouds.MOST_POINTS * len(modes):
        array = array.compute()  # Once, and not for each panel.

    rows = panels_of(state, modes)
    height, width = grid_of(rows, array)
    figure = canvas.figure(WIDTH * max(width, 2) + 0.8, TOP + HEIGHT * height)
    parts = figure.add_gridspec(2, height_ratios=[TOP, HEIGHT * height])
    top, bottom = map(figure.add_subfigure, (parts[0], parts[1]))
    paired = array is not None and len(modes) > 1
    scree(pca, ax=top.add_subplot(1, 1 + paired, 1))
    if array is not None and paired:
        color = _telling_label(array) if color is None else color
        table = (
            rows[0][0].field.ndim == 1
            and state.features.size <= 30
            and fit.components.dtype.kind != "c"
        )
        draw = clouds.biplot if table else clouds.scores
        draw(pca, array, color, ax=top.add_subplot(1, 2, 2))
    draw_modes(bottom, rows, array)
    samples, features = f"{fit.n_samples:,} samples", f"{int(fit.present.sum()):,} features"
    figure.suptitle(f"Principal components of {samples} × {features}", fontweight="bold")
    return figure


def _telling_label(scores: xr.DataArray) -> Any:
    for label in scores.coords.values():
        if label.ndim == 1 and label.dtype.kind in "OUTb":
            first = label[:10_000].compute()
            count = first.to_index().nunique()
            if not holds_dates(first) and 1 < count <= min(2 * MOST_CLASSES, first.size // 2):
                return label
    return time_of(scores)
