"""Values on a grid, as a map, an image, a line or bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import xarray as xr
from matplotlib import dates
from matplotlib.ticker import MaxNLocator

from chunkpca.display import strongest
from chunkpca.errors import OptionError
from chunkpca.plots.canvas import BLUE, RED, colorbar, name_of, positions, text
from chunkpca.plots.maps import geography, regridded

MOST_BARS = 14
MOST_PIXELS = 1000
"""Along a side. A larger grid is thinned."""
TAILS = 0.005
"""Of the data's own images, where a few bright pixels would leave all the rest one colour."""
Scale = Literal["signed", "plain", "phase"]


def thinning(sizes: Mapping[Any, int], most: int = MOST_PIXELS) -> dict[Any, slice]:
    return {dim: slice(0, size, -(-size // most)) for dim, size in sizes.items()}


def plane_of(field: xr.DataArray, at: Mapping[str, Any] | None) -> tuple[dict[Any, int], str]:
    """The slice of at most two dimensions to draw, and its name: `at`, or else the strongest."""
    index = {
        dim: _place(field, dim, label) for dim, label in (at or {}).items() if dim in field.dims
    }
    free = [dim for dim in field.dims if dim not in index and field.sizes[dim] > 1]
    mapped = {dim for coordinate in geography(field) or () for dim in coordinate.dims}
    extra = sorted(free, key=lambda dim: (dim in mapped, field.sizes[dim]))[:-2]
    if extra:
        power = (abs(field.isel(index)) ** 2).sum(
            [d for d in field.dims if d not in (*extra, *index)]
        )
        best = np.unravel_index(power.values.argmax(), power.shape)
        index |= {str(dim): int(i) for dim, i in zip(power.dims, best, strict=True)}
    words = ", ".join(f"{dim}={label_of(field[dim].values[i])}" for dim, i in index.items())
    return {dim: 0 for dim in field.dims if field.sizes[dim] == 1} | index, text(words, 60)


def _place(field: xr.DataArray, dim: str, label: Any) -> int:
    places = field[dim].copy(data=np.arange(field.sizes[dim]))
    try:
        return int(places.sel({dim: label}))
    except (KeyError, IndexError, TypeError, ValueError):
        known = np.array2string(field[dim].values, separator=", ", threshold=20)
        raise OptionError(f"at names {dim}={label!r}, which is not one of {known}.") from None


def label_of(value: Any) -> str:
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto"))
    return f"{value:g}" if isinstance(value, float | np.floating) else str(value)


def draw(ax: Any, field: xr.DataArray, scale: Scale, span: Sequence[float] | None = None) -> None:
    """A real field of up to two dimensions."""
    if field.ndim < 2 and not is_map(field):
        draw_profiles(ax, [field])
        return
    low, high = span or span_of(field)
    top = max(-low, high) or 1
    colours, low, high = {
        "signed": ("RdBu_r", -top, top),
        "plain": ("viridis" if field.coords else "gray", low, high),
        "phase": ("twilight", -np.pi, np.pi),
    }[scale]
    style = {"cmap": colours, "vmin": low, "vmax": high}
    ax.set_facecolor("0.8")  # Missing values must not look like zeros.
    if colours in ("gray", "twilight"):
        ax.patch.set(hatch="xxxx", edgecolor="white")
    drawn = _draw_plane(ax, field, style) if field.ndim == 2 else _draw_stations(ax, field, style)
    units = field.attrs.get("units", "1")
    least, greatest = span_of(field)
    extend = ("neither", "min", "max", "both")[(least < low) + 2 * (greatest > high)]
    colorbar(ax, drawn, "" if units == "1" else text(units), "neither" if span is None else extend)


def is_map(field: xr.DataArray) -> bool:
    return field.ndim == 2 or geography(field) is not None


def span_of(*fields: xr.DataArray, tails: float = 0) -> tuple[float, float]:
    """The range of the values, without a share of them at each end."""
    values = np.concatenate([field.values[np.isfinite(field.values)] for field in fields])
    low, high = np.quantile(values, [tails, 1 - tails]) if len(values) else (0, 1)
    return span_of(*fields) if tails and low == high else (float(low), float(high))


def _draw_stations(ax: Any, field: xr.DataArray, style: dict[str, Any]) -> Any:
    place = geography(field)
    assert place is not None
    latitude, longitude = place
    ax.set(xlabel=name_of(longitude), ylabel=name_of(latitude))
    size = np.clip(20_000 / field.size, 1, 40)
    return ax.scatter(longitude, latitude, size, field.values, lw=0, rasterized=True, **style)


def _draw_plane(ax: Any, field: xr.DataArray, style: dict[str, Any]) -> Any:
    field = field.isel(thinning(field.sizes))
    if place := geography(field):
        latitude, longitude = place
        if latitude.ndim == 2 or longitude.ndim == 2:
            field = regridded(field, latitude, longitude)
        elif latitude.dims != longitude.dims:
            field = field.transpose(*latitude.dims, *longitude.dims)
            field = field.swap_dims({c.dims[0]: c.name for c in place})
            field = field.sortby(list(field.dims))
    elif field.dims == ("x", "y"):
        field = field.T
    rows, columns = map(str, field.dims)
    y, x = positions(field, rows), positions(field, columns)
    if y is None or x is None:
        square = max(field.shape) <= 4 * min(field.shape)
        drawn = ax.imshow(field.values, aspect="equal" if square else "auto", **style)
        for axis, dim in (ax.yaxis, rows), (ax.xaxis, columns):
            # Pixels count the thinned grid, so only labels of the data's own are worth showing.
            labels = field[dim].values if dim in field.coords else ()
            ticks = range(0, len(labels), -(-len(labels) // 8) or 1)
            axis.set_ticks(ticks, [text(label_of(labels[i]), 12) for i in ticks])
        return drawn
    ax.set(xlabel=name_of(field[columns]), ylabel=name_of(field[rows]))
    drawn = ax.pcolormesh(x, y, field.values, shading="nearest", rasterized=True, **style)
    if place or (rows, columns) == ("y", "x"):
        ax.set_aspect("equal" if 1 / 4 < np.ptp(x) / np.ptp(y) < 4 else "auto")
        if abs(x).max() > 1e4:  # Metres, whose many digits would run into each other.
            ax.locator_params(nbins=2)
            ax.ticklabel_format(style="plain", useOffset=False)
            ax.tick_params(labelsize="small")
    if place and abs(y).max() <= 90:
        ax.set_ylim(np.clip(ax.get_ylim(), -90, 90))
    return drawn


def draw_profiles(ax: Any, fields: Sequence[xr.DataArray], names: Sequence[str] = ()) -> None:
    """Fields of one dimension: bars for few or named features, else lines."""
    fields = [field if field.ndim else field.expand_dims("feature") for field in fields]
    first, dim = fields[0], str(fields[0].dims[0])
    along = positions(first, dim)
    named = dim in first.coords and along is None
    labels = names or [""] * len(fields)
    if named or first.size <= MOST_BARS:
        shown: Any = np.arange(first.size)
        if first.size > MOST_BARS:
            shown = strongest(np.nan_to_num(abs(first.values)), MOST_BARS)
            ax.set_xlabel(f"the largest {len(shown)} of {first.size:,}")
        height = 0.8 / len(fields)
        for i, (field, label) in enumerate(zip(fields, labels, strict=True)):
            values, places = field.values[shown], np.arange(len(shown)) - 0.4 + (i + 0.5) * height
            colour = (BLUE, RED)[i] if names else np.where(values < 0, BLUE, RED)
            ax.barh(places, values, height, color=colour, label=label)
        ticks = [text(label_of(label), 28) for label in first[dim].values[shown]]
        ax.set_yticks(range(len(shown)), ticks, fontsize="small")
        ax.set(ylim=(len(shown) - 0.4, -0.6), ylabel="" if named else name_of(first[dim]))
        ax.axvline(0, color="0.3", lw=0.6)
    else:
        for field, colour, label in zip(fields, (BLUE, RED), labels, strict=False):
            ax.plot(first[dim] if along is None else along, field.values, colour, lw=1, label=label)
        label_axis(ax, first[dim])
    if names:
        ax.legend(fontsize="small")


def label_axis(ax: Any, coordinate: xr.DataArray) -> None:
    ax.set_xlabel(name_of(coordinate))
    ax.margins(x=0.01)
    if coordinate.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        ax.ticklabel_format(axis="x", useOffset=False)
