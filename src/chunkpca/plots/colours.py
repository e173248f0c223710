"""From each sample's label to a colour, and the key that explains it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgb
from matplotlib.lines import Line2D

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError, OptionError
from chunkpca.labels.dims import holds_dates
from chunkpca.plots.canvas import GREY, colorbar, name_of, text, years
from chunkpca.plots.density import Extent

MOST_CLASSES = 18
MOST_CODES = 12
"""Up to this many distinct integers are classes, and more are a quantity."""


def labels_of(color: Any, scores: xr.DataArray) -> xr.DataArray:
    """One label for each sample, on the samples' own grid."""
    samples = scores.isel(mode=0, drop=True)
    if isinstance(color, str):
        named = {c.attrs.get("long_name"): key for key, c in samples.coords.items()}
        try:
            color = samples[color if color in samples.coords else named.get(color, color)]
        except (KeyError, AttributeError):
            raise OptionError(
                f"color={color!r} is not among the labels of the scores, {list(samples.coords)}. "
                "Name one, or pass a value for each sample."
            ) from None
    elif isinstance(color, pd.Series | pd.Index | pd.Categorical):
        color = _of_pandas(color, samples)
    try:
        if not isinstance(color, xr.DataArray):
            values = color if hasattr(color, "reshape") else np.asarray(color)
            return xr.DataArray(values.reshape(samples.shape), dims=samples.dims).rename(None)
        color = xr.align(samples, color, join="left", copy=False)[1]
        spread = color.variable.to_base_variable().set_dims(dict(samples.sizes))
        return xr.DataArray(spread.transpose(*samples.dims), name=color.name)
    except ValueError:
        raise MismatchError(
            f"color has shape {np.shape(color)}, but the samples have {dict(samples.sizes)}. "
            "Give one value for each sample."
        ) from None


def _of_pandas(color: Any, samples: xr.DataArray) -> xr.DataArray:
    index = samples.indexes.get(samples.dims[0]) if samples.ndim == 1 else None
    series = pd.Series(color)
    own = isinstance(color, pd.Series) and index is not None and series.index.is_unique
    if own and index is not None and index.isin(series.index).all():
        series = series.reindex(index)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_localize(None)
    values = series.to_numpy(object if isinstance(series.dtype, pd.CategoricalDtype) else None)
    return labels_of(values, samples.expand_dims("mode")).rename(series.name)


def plain(labels: xr.DataArray) -> Any:
    """Dates become numbers."""
    if labels.dtype.kind == "M":
        return (
            labels.data.astype("M8[us]").map_blocks(dates.date2num, dtype=float)
            if labels.chunks
            else dates.date2num(labels.values)
        )
    if labels.dtype.kind == "m":
        return labels.data / np.timedelta64(1, "D")
    return years(labels.values) if not labels.chunks and holds_dates(labels) else labels.data


@dataclass(frozen=True)
class Palette:
    """A bin of classes gets the mean of their colours, and one of numbers that of their mean."""

    title: str
    classes: list[Any] | None
    others: bool
    span: tuple[float, float]
    dated: bool

    @classmethod
    def of(cls, labels: xr.DataArray, extent: Extent) -> Palette:
        counts, kind = extent.labels, labels.dtype.kind
        classes = None
        if counts and not (kind in "iu" and len(counts) > MOST_CODES):
            common = [label for label, _ in counts.most_common(MOST_CLASSES)]
            classes = sorted(
                common,
                key=lambda c: (
                    (1, c) if np.isreal(c) and not isinstance(c, str | bytes) else (0, str(c))
                ),
            )
        elif extent.span[0] > extent.span[1]:
            classes = []
        others = sum(counts[label] for label in classes or ()) < extent.count
        title = name_of(labels) if not labels.chunks else text(labels.name or "")
        return cls(title + " (days)" * (kind == "m"), classes, others, extent.span, kind == "M")

    @property
    def _table(self) -> Array:
        # Ten strong colours and their pale twins, without the greys, which are for the rest.
        pairs = np.delete(mpl.colormaps["tab20"](np.arange(20))[:, :3], [14, 15], axis=0)
        return np.vstack([pairs[::2], pairs[1::2], to_rgb(GREY)])

    @property
    def _scale(self) -> ScalarMappable:
        return ScalarMappable(
            Normalize(*self.span), mpl.colormaps["viridis"].with_extremes(bad=GREY)
        )

    def paint(self, labels: Array) -> Array:
        """Columns that can be summed over the points of a bin."""
        if self.classes is not None:
            return np.asarray(self._table[pd.Index(self.classes, dtype=object).get_indexer(labels)])
        known = np.isfinite(labels)
        return np.column_stack([np.where(known, labels, 0), known])

    def colours(self, sums: Array, counts: Array) -> Array:
        if self.classes is not None:
            return np.asarray(np.clip(sums / np.maximum(counts, 1)[..., None], 0, 1))
        means = np.ma.divide(sums[..., 0], sums[..., 1])
        return np.asarray(self._scale.to_rgba(means)[..., :3])

    def explain(self, ax: Any) -> None:
        if self.classes is None:
            bar = colorbar(ax, self._scale, self.title)
            if self.dated:
                bar.locator = locator = dates.AutoDateLocator(minticks=3, maxticks=8)
                bar.formatter = dates.ConciseDateFormatter(locator)
            else:
                bar.ax.ticklabel_format(useOffset=False)
            return
        names = [text(label) or "(blank)" for label in self.classes]
        entries = list(zip(names, self._table, strict=False))
        entries += [("other", self._table[-1])] * self.others
        ax.legend(
            [Line2D([], [], marker="o", ls="", color=colour) for _, colour in entries],
            [name for name, _ in entries],
            title=self.title,
            loc="upper left",
            bbox_to_anchor=(1.12 if ax.name == "3d" else 1, 1),
            frameon=False,
            fontsize="small",
            handletextpad=0.1,
        )
