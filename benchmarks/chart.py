"""Draw time, error and memory on the five main workloads, from the files that --json wrote."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmarks.suites import CONTENDERS, OURS
from benchmarks.truth import RIGHT
from benchmarks.workloads import MAIN

COLOURS = {
    "chunkpca": "#0072b2",
    "peer, right to 1e-6": "#6b6b6b",
    "peer, not right": "#e69f00",
    "reading alone": "#d0d0d0",
}
ERRORS = (1e-16, 1e4)  # the ends of the axis


def _kind(name, result):
    if name.startswith(OURS):
        return "chunkpca"
    if "error" not in result:
        return "reading alone"
    return "peer, right to 1e-6" if result["error"] <= RIGHT else "peer, not right"


def draw(results):
    shown = {*CONTENDERS, f"{OURS} 512MB"}
    tables = {
        w: sorted(
            ((name, r) for name, r in results[w.name].items() if name in shown and "seconds" in r),
            key=lambda item: -item[1]["seconds"],
        )
        for w in MAIN
        if w.name in results
    }
    heights = [len(table) + 0.5 for table in tables.values()]
    figure = Figure((11, 1.2 + 0.29 * sum(heights)), layout="constrained")
    grid = figure.subplots(
        len(tables), 3, squeeze=False, height_ratios=heights, width_ratios=[3, 2, 2]
    )
    for (time, error, memory), (w, table) in zip(grid, tables.items(), strict=True):
        for y, (name, r) in enumerate(table):
            colour = COLOURS[_kind(name, r)]
            time.bar_label(time.barh(y, r["seconds"], color=colour), fmt="%.3g s", padding=3)
            memory.bar_label(
                memory.barh(y, r["memory"] / 1e9, color=colour), fmt="%.2f GB", padding=3
            )
            if "error" in r:
                error.plot(np.clip(r["error"], *ERRORS), y, "o", color=colour, clip_on=False)
        for axes in (time, error, memory):
            axes.set(ylim=(-0.6, len(table) - 0.4), xticks=[], yticks=[], xmargin=0.25)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
        time.set_yticks(range(len(table)), [name for name, _ in table])
        time.set_ylabel(w.name, weight="bold", size=12)
        error.set(xscale="log", xlim=ERRORS, xticks=[1e-12, RIGHT, 1])
        error.minorticks_off()
        error.tick_params(labelbottom=error is grid[-1, 1], length=0)
        error.hlines(range(len(table)), *ERRORS, color="0.92", zorder=0)
        error.axvline(RIGHT, color="0.4", linestyle=":")
    for axes, title in zip(
        grid[0], ["Time", "Worst error of a variance", "Added memory"], strict=True
    ):
        axes.set_title(title, loc="left")
    figure.align_ylabels()
    handles = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="later files take precedence")
    parser.add_argument("picture")
    args, merged = parser.parse_args(), {}
    for file in args.results:
        for case, contenders in json.loads(file.read_text())["results"].items():
            merged.setdefault(case, {}).update(contenders)
    draw(merged).savefig(args.picture, dpi=130)
