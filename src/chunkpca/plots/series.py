"""One mode's scores in the form that suits the samples: a time series, an image or a histogram."""

from __future__ import annotations

from typing import Any

import numpy as np
import xarray as xr

from chunkpca.labels.dims import holds_dates
from chunkpca.plots import fields
from chunkpca.plots.canvas import BLUE, name_of, positions
from chunkpca.plots.density import Points

MOST_STEPS = 4000
"""A longer series is drawn as the band between the least and the greatest of each run."""


def time_of(scores: xr.DataArray) -> xr.DataArray | None:
    """The coordinate, or the bare dimension, that says when each sample is from."""
    dims = [str(dim) for dim in scores.dims if dim != "mode"]
    found = [c for c in scores.coords.values() if c.ndim == 1 and not c.chunks and holds_dates(c)]
    found += [scores[dim] for dim in dims if dim.lower().startswith("time")]
    return found[0] if found else None


def draw_scores(ax: Any, scores: xr.DataArray) -> None:
    scores = scores.squeeze(drop=True) if scores.size > 1 else scores
    time = time_of(scores)
    if time is not None and scores.ndim == 1:
        plain = xr.DataArray(scores.data, {"time": time.values}, "time")
        if (along := positions(plain, "time")) is not None:
            _draw_series(ax, along, plain.drop_vars("time"))
            ax.set_ylabel(name_of(scores.rename("score").assign_attrs(long_name="")))
            fields.label_axis(ax, time)
            return
    if time is None and scores.ndim == 2:
        image = scores.isel(fields.thinning(scores.sizes)).real.compute()
        fields.draw(ax, image, "signed", fields.span_of(image, tails=fields.TAILS))
    else:
        draw_histogram(ax, scores)


def _draw_series(ax: Any, along: Any, scores: xr.DataArray) -> None:
    ax.axhline(0, color="0.6", lw=0.6)
    if scores.size > MOST_STEPS:
        step = -(-2 * scores.size // MOST_STEPS)
        runs: Any = scores.real.coarsen(time=step, boundary="pad")
        band = xr.Dataset({"low": runs.min(), "high": runs.max()}).compute()
        ax.fill_between(along[::step], band["low"], band["high"], color=BLUE, lw=0.4)
        return
    values = scores.values
    ax.plot(along, values.real, BLUE, lw=0.9, marker="." * (len(values) < 60), label="real")
    if values.dtype.kind == "c":
        ax.plot(along, values.imag, "0.5", lw=0.7, label="imaginary")
        ax.legend(fontsize="small", ncols=2)


def draw_histogram(ax: Any, scores: xr.DataArray) -> None:
    points = Points(scores.data[..., None])
    extent = points.extent()
    edges = extent.edges(int(np.clip(np.sqrt(2 * extent.count), 5, 100)))
    ax.stairs(points.binned(edges)[0], edges[0], fill=True, color=BLUE)
    ax.set(
        xlabel="real part of the score" if scores.dtype.kind == "c" else "score", ylabel="samples"
    )
