"""Models and plans in words: as facts for JSON, as text for a terminal, as HTML for a notebook.

Nothing here reads data or factorises anything.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from chunkpca.core.block import Array
from chunkpca.options import Options
from chunkpca.planning.plan import Plan
from chunkpca.sheet import Sheet, printable
from chunkpca.state import State

_DEFAULTS = {field.name: field.default for field in fields(Options)}


def strongest(sizes: Array, count: int) -> list[int]:
    """The places of the largest values that are not zero, in falling order."""
    if count < 1:
        return []
    top = np.argpartition(-sizes, count)[:count] if count < len(sizes) else range(len(sizes))
    return sorted((int(i) for i in top if sizes[i] > 0), key=lambda i: (-sizes[i], i))


def model_facts(state: State, modes: int | None = None, loadings: int = 5) -> dict[str, Any]:
    """What is known of a model, ready for `json.dumps`.

    The first `modes` modes are listed, by default all, each with its `loadings` strongest
    loadings. A complex loading is a magnitude and a ``phase`` in radians. A model with only a
    summary has no modes, and None for ``n_components`` and ``total_variance``.
    """
    model, features = state.model, state.features
    if model is not None:
        n_samples, n_dropped, present = model.n_samples, model.n_dropped, model.present
    else:
        assert state.summary is not None
        moments = state.summary.moments
        n_samples, n_dropped, present = moments.n_used, moments.n_dropped, moments.present
    options = {name: getattr(state.options, name) for name in _DEFAULTS}
    if not isinstance(options["weights"], str | None):
        options["weights"] = "array"
    if options["sample_dims"] is not None:
        options["sample_dims"] = list(options["sample_dims"])
    return {
        "options": options,
        "solver": state.solver,
        "n_passes": int(state.n_passes),
        "n_samples": int(n_samples),
        "n_dropped_samples": int(n_dropped),
        "n_features": int(features.size),
        "n_dropped_features": int((~present).sum()) if n_samples else 0,
        "n_filled_values": int(state.n_filled),
        "sample_dims": [str(dim) for dim in features.sample_dims],
        "variables": {
            str(v.name): {str(dim): int(size) for dim, size in v.sizes.items()}
            for v in features.variables
        },
        "n_components": None if model is None else len(model.variances),
        "total_variance": None if model is None else float(model.total_variance),
        "variance_kept": None if model is None else float(model.ratios.sum()),
        "variance_units": None if (units := state.units(2).get("units")) is None else str(units),
        "rotation": state.rotation,
        "mergeable": state.summary is not None,
        "missing_parts": state.seen.missing_parts(),
        "modes": _modes(state, modes, loadings),
    }


def _modes(state: State, count: int | None, loadings: int) -> list[dict[str, Any]]:
    if (model := state.model) is None:
        return []
    return [
        {
            "mode": i + 1,
            "variance": float(model.variances[i]),
            "share": float(share),
            "cumulative_share": float(total),
            "error_bound": float(model.error[i]) if np.isfinite(model.error[i]) else None,
            # The direction of a mode without variance is arbitrary.
            "loadings": _loadings(state, model.components[i], loadings if share else 0),
        }
        for i, (share, total) in enumerate(
            zip(model.ratios[:count], model.ratios.cumsum(), strict=False)
        )
    ]


def _loadings(state: State, vector: Array, count: int) -> list[dict[str, Any]]:
    def value(loading: Any) -> dict[str, float]:
        if vector.dtype.kind == "c":
            return {"loading": float(abs(loading)), "phase": float(np.angle(loading))}
        return {"loading": float(loading)}

    return [
        {"feature": str(state.features.name(i)), "index": i, **value(vector[i])}
        for i in strongest(abs(vector), count)
    ]


def plan_facts(plan: Plan) -> dict[str, Any]:
    """A plan, ready for `json.dumps`. Memory is in bytes."""
    return {
        "n_samples": int(plan.shape[0]),
        "n_features": int(plan.shape[1]),
        "solver": plan.solver,
        "passes": int(plan.passes),
        "peak_memory": int(plan.peak_memory),
        "memory": int(plan.memory),
    }


def call(options: Mapping[str, Any]) -> str:
    """The call that makes a `PCA` with these options, which need not be valid."""
    words = []
    for name, default in _DEFAULTS.items():
        value = options.get(name, default)
        if type(value) is not type(default) or value != default:
            array = name == "weights" and not isinstance(value, str)
            words.append(f"{name}={'<array>' if array else printable(repr(value), 60)}")
    return f"PCA({', '.join(words)})"


def model_sheet(
    state: State | None,
    modes: int | None = 10,
    loadings: int = 3,
    options: Mapping[str, Any] | None = None,
) -> Sheet:
    """`options` are the estimator's own, which may have changed since the fit."""
    if state is None:
        return Sheet(call(options or {}), {})
    facts = model_facts(state, modes, loadings)
    title = call(vars(state.options) if options is None else options)
    units = facts["variance_units"]
    unit = "" if units in (None, "1") else f" ({printable(units, 20)})"
    table = [["mode", f"variance{unit}", "share", "cumulative", "error", "strongest loadings"]]
    table += map(_mode_row, facts["modes"])
    table = [row[: 5 + (loadings > 0)] for row in table] if facts["modes"] else []
    hidden = (facts["n_components"] or 0) - len(facts["modes"])
    note = f"and {_counted(hidden, 'more mode')}" if hidden else ""
    return Sheet(title, _overview(facts), table, 5, note)


def _overview(facts: Mapping[str, Any]) -> dict[str, str]:
    def used(what: str) -> str:
        dropped = facts[f"n_dropped_{what}"]
        return f"; {dropped:,} missing throughout and dropped" if dropped else ""

    grids = [" × ".join(f"{n} {dim}" for dim, n in v.items()) for v in facts["variables"].values()]
    if len(grids) > 1:
        grids = [f"{name}: {grid}" for name, grid in zip(facts["variables"], grids, strict=True)]
    flat = [len(sizes) for sizes in facts["variables"].values()] in ([0], [1])
    grid = "" if flat else f" ({printable('; '.join(grids), 80)})"
    passes = _counted(facts["n_passes"], "pass", "passes")
    lines = {
        "samples": f"{facts['n_samples']:,} used{used('samples')}",
        "features": f"{facts['n_features']:,}{grid}{used('features')}",
        "gaps": facts["n_filled_values"] and f"{facts['n_filled_values']:,} values filled",
        "solver": f"{printable(facts['solver'])}, {passes}",
        "parts": facts["missing_parts"] and printable(f"lacks {', '.join(facts['missing_parts'])}"),
        "rotation": facts["rotation"] and printable(facts["rotation"]),
        "modes": "not computed yet: there is only a summary, to merge or add to",
    }
    if facts["n_components"] is not None:
        lines["modes"] = (
            f"{facts['n_components']:,}, holding {percent(facts['variance_kept'])} of a total "
            f"variance of {facts['total_variance']:.6g}"
        )
    return {name: line for name, line in lines.items() if line}


def _mode_row(mode: Mapping[str, Any]) -> list[str]:
    def loading(entry: Mapping[str, Any]) -> str:
        size = entry["loading"]
        digits = ".2f" if abs(size) >= 0.1 else ".2g"
        if "phase" in entry:
            value = f"{size:{digits}}∠{round(np.degrees(entry['phase']))}°"
        else:
            value = f"{size:+{digits}}"
        return f"{printable(entry['feature'], 40)} ({value})"

    return [
        str(mode["mode"]),
        f"{mode['variance']:#.5g}".rstrip("."),
        percent(mode["share"]),
        percent(mode["cumulative_share"]),
        "unknown" if mode["error_bound"] is None else f"{mode['error_bound']:.1e}",
        ", ".join(map(loading, mode["loadings"])),
    ]


def percent(share: float, digits: int = 2) -> str:
    """Never rounded to all or nothing."""
    step = 10.0 ** -(digits + 2)
    if 0 < share < step:
        return f"<{step:.{digits}%}"
    return f">{1 - step:.{digits}%}" if 1e-12 < 1 - share < step else f"{share:.{digits}%}"


def _counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def describe_model(state: State, modes: int | None = 10, loadings: int = 3) -> str:
    return model_sheet(state, modes, loadings).text()
