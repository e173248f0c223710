"""The facts with which a command closes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chunkpca.state import State


def of_fit(state: State) -> dict[str, str]:
    from chunkpca.display import model_facts, percent
    from chunkpca.solvers.table import SOLVERS

    facts = model_facts(state, modes=0)
    empty, filled = facts["n_dropped_features"], facts["n_filled_values"]
    lines = {
        "samples": _count(facts["n_samples"], facts["n_dropped_samples"], "wholly missing"),
        "features": _count(facts["n_features"] - empty, empty, "always missing"),
        "filled values": f"{filled:,}" if filled else "",
        "solver": state.solver,
        "passes": str(state.n_passes),
        "components": "none yet: this is a summary, for merge or update",
    }
    if state.model is not None:
        lines["components"] = f"{facts['n_components']:,}"
        lines["variance kept"] = percent(facts["variance_kept"])
        if not facts["total_variance"]:
            within = " within its anomaly group" if state.options.anomalies else ""
            lines["variance kept"] = f"none to keep: every feature is constant{within}"
        if not SOLVERS[state.solver].exact:
            lines["error bound"] = f"{state.model.error.max():.2g}, relative, in each variance"
    return {name: line for name, line in lines.items() if line}


def of_use(state: State, n_samples: int, n_modes: int) -> dict[str, str]:
    counts = {"samples": n_samples, "features": state.features.size, "components": n_modes}
    return {name: f"{count:,}" for name, count in counts.items()}


def _count(kept: int, dropped: int, why: str) -> str:
    return f"{kept:,} ({dropped:,} more dropped as {why})" if dropped else f"{kept:,}"
