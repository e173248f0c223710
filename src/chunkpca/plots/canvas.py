"""What the pictures share: figures, colours, and labels that are safe to draw."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from chunkpca.core.block import Array
from chunkpca.core.model import Model
from chunkpca.display import percent
from chunkpca.errors import InputError, OptionError
from chunkpca.labels.dims import holds_dates
from chunkpca.pca import PCA
from chunkpca.sheet import printable
from chunkpca.state import State

BLUE, RED, GREY = "#2b6cb0", "#c0392b", "#b8bec6"


def fitted(pca: PCA) -> tuple[State, Model]:
    if not isinstance(pca, PCA):
        raise InputError(f"Pictures need a fitted PCA first, not {type(pca).__name__}.")
    return pca._solved(), pca._model()


def chosen_modes(modes: Sequence[int] | int | None, model: Model, default: int) -> list[int]:
    count = len(model.variances)
    if modes is None:
        return list(range(1, min(default, count) + 1))
    asked = np.atleast_1d(modes).tolist()
    if not asked or not all(
        isinstance(mode, Integral) and 1 <= int(mode) <= count for mode in asked
    ):
        raise OptionError(f"modes={modes!r} must be among the model's modes, from 1 to {count}.")
    return list(asked)


def figure(width: float, height: float) -> Figure:
    return plt.figure(figsize=(width, height), layout="constrained")


def axes(ax: Any, projection: str | None = None) -> Any:
    return figure(6.8, 5).add_subplot(projection=projection) if ax is None else ax


def figure_of(ax: Any) -> Figure:
    whole: Figure = ax.figure.figure  # The first may be a subfigure.
    return whole


def colorbar(ax: Any, mappable: Any, label: str = "", extend: str = "neither") -> Any:
    """Inset, so that it is as tall as an image whose aspect is fixed."""
    box = (1.17, 0.15, 0.03, 0.7) if ax.name == "3d" else (1.025, 0, 0.035, 1)
    return ax.figure.colorbar(mappable, cax=ax.inset_axes(box), label=label, extend=extend)


def text(value: Any, width: int = 40) -> str:
    """Someone else's words, which matplotlib must not read as mathematics."""
    return printable(value, width).replace("$", r"\$")


def mode_name(model: Model, mode: int) -> str:
    return f"mode {mode} ({percent(model.ratios[mode - 1], 1)})"


def name_of(array: Any) -> str:
    """A variable's name and units."""
    long_name = str(array.attrs.get("long_name", ""))
    name = long_name if 0 < len(long_name) <= 24 else "" if array.name is None else array.name
    units = "year" if array.dtype.kind == "O" and holds_dates(array) else array.attrs.get("units")
    return text(name if units in (None, "", "1") else f"{name} ({units})".strip())


def years(dates: Array) -> Array:
    """Dates of a model's calendar as fractional years, since matplotlib knows only the real one."""

    def year(date: Any) -> float:
        start = date.replace(month=1, day=1, hour=0, minute=0, second=0, microsecond=0)
        length = start.replace(month=12, day=30).dayofyr + (date.calendar != "360_day")
        return float(date.year + (date - start).total_seconds() / (86400 * length))

    return np.array([year(date) for date in dates.flat]).reshape(dates.shape)


def positions(array: Any, dim: str) -> Array | None:
    """Where a dimension's values lie on an axis, if its labels are numbers or dates in order."""
    if dim not in array.coords:
        return None
    labels = array[dim]
    values = (
        years(labels.values) if labels.dtype.kind == "O" and holds_dates(labels) else labels.values
    )
    if values.dtype.kind not in "iufM":
        return None
    ordered = (values[1:] > values[:-1]).all() or (values[1:] < values[:-1]).all()
    return np.asarray(values) if ordered else None
