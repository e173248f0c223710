"""Results as Markdown."""

import math
import os
import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.truth import RIGHT

LIBRARIES = "chunkpca numpy scipy dask zarr xarray scikit-learn scikit-learn-intelex dask-ml xeofs"
COLUMNS = ["Case", "Contender", "Seconds", "Added MB", "Error", "Forecast MB", "÷ added", "Notes"]


def machine():
    import scipy.linalg  # noqa: F401  (loads its BLAS)
    from threadpoolctl import threadpool_info

    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    blas = {
        f"{p['internal_api']} {p['version']} ({p.get('architecture')}, {p['num_threads']} threads)"
        for p in threadpool_info()
        if p["user_api"] == "blas"
    }
    installed = {d.name.replace("_", "-"): d.version for d in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in LIBRARIES.split() if name in installed]
    return (
        f"{cpu[1] if cpu else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory / 1e9:.0f} GB. BLAS: {'; '.join(sorted(blas))}. "
        f"Python {platform.python_version()}, {', '.join(versions)}."
    )


def _line(*cells):
    return "| " + " | ".join(cell.replace("|", "/") for cell in cells) + " |"


def heading(*columns):
    return _line(*columns) + "\n" + _line(*["---"] * len(columns))


def row(case, contender, result):
    memory, forecast = result.get("memory"), result.get("forecast")
    numbers = [
        (result.get("seconds"), ".3g"),
        (memory and memory / 1e6, ".0f"),
        (result.get("error"), ".0e"),
        (forecast and forecast / 1e6, ".0f"),
        (forecast / memory if forecast and memory else None, ".2f"),
    ]
    cells = ["" if value is None else format(value, style) for value, style in numbers]
    note = f"**failed**: {result['failure']}" if "failure" in result else result.get("note", "")
    return _line(case, contender, *cells, note)


def verdicts(targets, results):
    """One line for each target that these results decide, and one for chunkpca's accuracy."""
    yield heading("Target", "Wanted", "Measured", "Verdict")
    undecided = 0
    for target in targets:
        try:
            value, applies = target.value(results), target.applies(results)
        except KeyError:
            undecided += 1
            continue
        bounds = [("≥", target.least), ("≤", target.most)]
        wanted = ", ".join(f"{sign} {bound:g}" for sign, bound in bounds if math.isfinite(bound))
        verdict = "met" if target.least <= value <= target.most else "**missed**"
        if not applies and verdict != "met":
            verdict = "the floor leaves no room"
        yield _line(target.text, wanted, f"{value:.2f}", verdict)
    errors = [
        (math.inf if math.isnan(result["error"]) else result["error"], f"{case}: {name}")
        for case, contenders in results.items()
        for name, result in contenders.items()
        if name.startswith("chunkpca") and "sketch" not in name and "error" in result
    ]
    if errors:
        worst, where = max(errors)
        verdict = "met" if worst <= RIGHT else "**missed**"
        yield _line(f"worst error ({where})", f"≤ {RIGHT:g}", f"{worst:.0e}", verdict)
    if undecided:
        yield f"\nUndecided targets: {undecided} (runs left out or failed, or no right peer)."
