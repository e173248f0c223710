"""Draw the solver that each shape gets: ``python -m benchmarks.solver_map OUT.png``."""

import sys

import dask
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from chunkpca import PCA, BudgetError

COLOURS = {
    "covariance": "#4477aa",
    "tsqr": "#66ccee",
    "gram": "#228833",
    "krylov": "#ee8833",
    "refused": "#dddddd",
}
SAMPLES, FEATURES = np.geomspace(30, 1e7, 45), np.geomspace(30, 1e6, 37)


def choice(n, d, k):
    x = da.empty((n, d), dtype="float32", chunks=(max(8_000_000 // d, n // 2000), d))
    try:
        return PCA(k, memory="8GB").plan(x).solver
    except BudgetError:
        return "refused"


def main(out):
    figure, axes = plt.subplots(1, 2, figsize=(9, 4.2), sharey=True, layout="constrained")
    for ax, k, title in zip(axes, [20, None], ["20 components", "All components"], strict=True):
        names = [[choice(int(n), int(d), k) for d in FEATURES] for n in SAMPLES]
        codes = [[list(COLOURS).index(name) for name in row] for row in names]
        colours = ListedColormap(list(COLOURS.values()))
        x, y = np.log10(FEATURES), np.log10(SAMPLES)
        ax.pcolormesh(x, y, codes, cmap=colours, vmin=-0.5, vmax=len(COLOURS) - 0.5)
        ax.set(title=title, xlabel="features")
        for axis in ax.xaxis, ax.yaxis:
            axis.set_major_locator(plt.MultipleLocator(1))
            axis.set_major_formatter(lambda power, _: f"$10^{power:.0f}$")
    axes[0].set_ylabel("samples")
    patches = [Patch(color=colour, label=name) for name, colour in COLOURS.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=len(patches), frameon=False)
    figure.savefig(out, dpi=100)


if __name__ == "__main__":
    with dask.config.set(num_workers=2):
        main(sys.argv[1])
