"""Samples among the modes: as points when they are few, and as a density when they are many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke

from chunkpca.core.block import Array
from chunkpca.display import strongest
from chunkpca.errors import OptionError
from chunkpca.pca import PCA
from chunkpca.plots import canvas
from chunkpca.plots.colours import Palette, labels_of, plain
from chunkpca.plots.density import Extent, Points
from chunkpca.plots.inputs import scores_of

MOST_POINTS = 50_000
BINS = {2: 256, 3: 48}


def scores(
    pca: PCA,
    scores: Any,
    color: Any = None,
    *,
    modes: Sequence[int] = (1, 2),
    density: bool | None = None,
    ax: Any = None,
) -> Figure:
    """The samples on two or three modes. Of complex scores, the real parts.

    Parameters
    ----------
    scores : array, frame, DataArray or path
        What `PCA.transform` gave, or a store that holds it.
    color : str or array, optional
        A label of the scores, such as ``"species"`` or ``"time.month"``, or a value for each
        sample: classes, numbers or dates.
    density : bool, optional
        Count the samples in bins, and never hold them all. By default when there are over 50,000.
    """
    state, model = canvas.fitted(pca)
    chosen = canvas.chosen_modes(modes, model, 2)
    if len(chosen) not in BINS or (ax is not None and (ax.name == "3d") != (len(chosen) == 3)):
        raise OptionError('Give two modes, or three and no axes but those of projection="3d".')
    array = scores_of(scores, state, chosen)
    labels = None if color is None else labels_of(color, array)
    points = Points(array.data, None if labels is None else plain(labels))
    if density is None:
        density = array.size > MOST_POINTS * len(chosen)
    few = None if density else points.gathered()
    extent = points.extent() if few is None else Extent.of(*few)
    palette = None if labels is None else Palette.of(labels, extent)

    ax = canvas.axes(ax, "3d" if len(chosen) == 3 else None)
    if few is None:
        edges = extent.edges(BINS[len(chosen)])
        _draw_density(ax, edges, points.binned(edges, palette.paint if palette else None), palette)
    else:
        _draw_points(ax, *few, palette)
    if palette:
        palette.explain(ax)
    part = "real part of " * (array.dtype.kind == "c")
    names = [part + canvas.mode_name(model, mode) for mode in chosen]
    ax.set(**dict(zip(("xlabel", "ylabel", "zlabel"), names, strict=False)))
    ax.set_title(f"{'Density' if density else 'Scores'} of {extent.count:,} samples")
    if len(chosen) == 3:
        ax.set_box_aspect(None, zoom=0.9)
        ax.locator_params(nbins=4)
    return canvas.figure_of(ax)


def _draw_points(ax: Any, points: Array, labels: Array | None, palette: Palette | None) -> None:
    # Shuffled, so that the last class does not cover the others.
    order = np.random.default_rng(0).permutation(len(points))
    colours: Any = canvas.BLUE
    if palette and labels is not None:
        colours = palette.colours(palette.paint(labels[order]), np.ones(len(order)))
    size = float(np.clip(500 / np.sqrt(len(points) + 1), 3, 26))
    alpha, many = (0.85, False) if len(points) < 3000 else (0.5, True)
    ax.scatter(*points[order].T, s=size, color=colours, alpha=alpha, lw=0, rasterized=many)


def _draw_density(ax: Any, edges: Array, sums: Array, palette: Palette | None) -> None:
    counts = sums[0]
    norm = LogNorm(1, max(counts.max(), 10))
    weight = norm(np.maximum(counts, 1).ravel()).filled().reshape(counts.shape)
    style: dict[str, Any] = {"cmap": "viridis", "norm": norm}
    shown: Any = np.ma.masked_equal(counts, 0)
    if palette:
        # A lone sample stays visible, since it may be the outlier that someone is looking for.
        opacity = np.where(counts > 0, 0.3 + 0.7 * weight, 0)[..., None]
        colours = palette.colours(np.moveaxis(sums[1:], 0, -1), counts)
        shown, style = np.concatenate([colours, opacity], axis=-1), {}
    if len(edges) == 2:
        box = tuple(edges[:, [0, -1]].ravel())
        style |= {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        drawn = ax.imshow(shown.swapaxes(0, 1), extent=box, **style)
    else:
        # Thin bins are faint and small, or they would hide the core behind them.
        cells, centres = np.nonzero(counts), (edges[:, 1:] + edges[:, :-1]) / 2
        places = [axis[i] for axis, i in zip(centres, cells, strict=True)]
        style |= {"s": 2 + 30 * weight[cells] ** 2, "alpha": 0.1 + 0.7 * weight[cells] ** 3}
        drawn = ax.scatter(*places, c=shown[cells], lw=0, depthshade=False, **style)
    if not palette:
        key = ScalarMappable(norm, drawn.get_cmap())
        canvas.colorbar(ax, key, "samples in a bin")


_draw_scores = scores


def biplot(
    pca: PCA,
    scores: Any,
    color: Any = None,
    *,
    modes: Sequence[int] = (1, 2),
    features: int = 10,
    ax: Any = None,
) -> Figure:
    """`scores`, with an arrow for each of the `features` features that load most on two modes.

    A sample's projection on an arrow, times the arrow's length, is in proportion to the prepared
    feature as those two modes rebuild it.
    """
    state, model = canvas.fitted(pca)
    rows = np.array(canvas.chosen_modes(modes, model, 2)) - 1
    if len(rows) != 2 or model.components.dtype.kind == "c":
        raise OptionError("A biplot needs two modes of real data. Use scores or components.")
    ax = canvas.axes(ax)
    _draw_scores(pca, scores, color, modes=modes, ax=ax)
    loadings = (model.components[rows] * (model.real_spread[rows, None] if model.whiten else 1)).T
    lengths = np.hypot(*loadings.T)
    shown = strongest(lengths, features)
    reach = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1).max() / 2
    tips = loadings[shown] * (0.8 * reach / (lengths.max() or 1))
    places = _apart(tips * 1.04, 0.075 * reach, 0.6 * reach)
    names = [canvas.text(state.features.name(feature), 20) for feature in shown]
    for name, tip, place in zip(names, tips, places, strict=True):
        arrow = {"arrowstyle": "-|>", "color": "0.15", "lw": 1, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tip, (0, 0), arrowprops=arrow)
        ax.plot(*np.transpose([tip, place]), color="0.5", lw=0.5, ls=":")
        ax.text(
            *place,
            name,
            ha="left" if tip[0] >= 0 else "right",
            va="center",
            fontsize="small",
            path_effects=[withStroke(linewidth=2.5, foreground="white")],
        )
        ax.update_datalim([place + np.copysign([0.045 * reach * len(name), 0], tip)])
    ax.autoscale()
    # Angles mean nothing unless both axes have one scale.
    ax.set_aspect("equal", "datalim")
    which = f"the {len(shown)} strongest " if len(shown) < np.count_nonzero(lengths) else ""
    ax.set_title(f"Scores and {which}loadings")
    return canvas.figure_of(ax)


def _apart(places: Array, height: float, width: float) -> Array:
    """Move labels away from the horizontal axis until none covers another."""
    done: list[int] = []
    for i in np.argsort(abs(places[:, 1])):
        side = [j for j in done if places[j, 0] * places[i, 0] >= 0]
        while (abs(places[side] - places[i]) < [width, height]).all(axis=1).any():
            places[i, 1] += np.copysign(height / 4, places[i, 1])
        done.append(i)
    return places
