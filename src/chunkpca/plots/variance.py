"""The scree plot."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from chunkpca.core.block import Array
from chunkpca.display import percent
from chunkpca.errors import ChunkPCAError
from chunkpca.pca import PCA
from chunkpca.plots import canvas
from chunkpca.solvers.table import SOLVERS
from chunkpca.state import State
from chunkpca.summarised import solved

QUICK = 1024
"""Up to this many features, factorising a summary again takes no time to speak of."""
MOST_BARS = 100


def scree(pca: PCA, *, log: bool = False, ax: Any = None) -> Figure:
    """Each mode's share of the variance, their running total, and the cut.

    Some modes beyond the cut are shown in grey, where the model's summary still holds them.
    """
    state, model = canvas.fitted(pca)
    kept = len(model.variances)
    shares = np.concatenate([model.ratios, _beyond(state, kept)])
    modes, totals = np.arange(1, len(shares) + 1), shares.cumsum()
    ax = canvas.axes(ax)
    for part, colour in (slice(kept), canvas.BLUE), (slice(kept, None), canvas.GREY):
        if len(shares) <= MOST_BARS:
            ax.bar(modes[part], shares[part], color=colour)
        elif len(modes[part]):
            edges = np.append(modes[part], modes[part][-1] + 1) - 0.5
            ax.stairs(shares[part], edges, fill=True, color=colour)
    ax.set(xlabel="mode", ylabel="share of variance", xlim=(0.4, len(shares) + 0.6))
    ax.set_yscale("log" if log and shares.any() else "linear")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.yaxis.set_major_formatter(_in_percent)
    narrow = ax.get_ylim()[1] < 20 * ax.get_ylim()[0]
    ax.yaxis.set_minor_formatter(_in_percent if narrow else "")

    right = ax.twinx()
    right.plot(modes, totals, canvas.RED, marker="o" * (len(shares) <= 40), ms=4)
    right.set_ylim(0, 1.04)
    right.set_ylabel("cumulative share", color=canvas.RED)
    right.tick_params(axis="y", colors=canvas.RED)
    right.yaxis.set_major_formatter(PercentFormatter(1))
    if totals[kept - 1] < 1 - 1e-12:
        right.axvline(kept + 0.5, color="0.2", ls="--", lw=1)
    if isinstance(asked := state.options.n_components, float) and asked < 1:
        right.axhline(asked, color=canvas.RED, ls=":", lw=1)
    holds = "mode holds" if kept == 1 else "modes hold"
    ax.set_title(f"{kept:,} {holds} {percent(totals[kept - 1], 1)} of the variance")
    return canvas.figure_of(ax)


def _in_percent(share: float, _: Any) -> str:
    return f"{100 * share:g}%"


def _beyond(state: State, kept: int) -> Array:
    summary = state.summary
    if summary is not None and SOLVERS[state.solver].exact and state.features.size <= QUICK:
        most = min(summary.moments.n_used, int(summary.moments.present.sum()))
        count = min(kept + max(kept // 2, 8), most)
        # A picture needs few digits, and can do without modes that the summary cannot resolve.
        options = replace(state.options, n_components=count, tol=1e-2)
        with suppress(ChunkPCAError):
            wider = state if count <= kept else solved(replace(state, model=None, options=options))
            assert wider.model is not None
            return wider.model.ratios[kept:]
    return np.zeros(0)
