"""The facts with which a command closes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chunkpca.record import Record
from chunkpca.solvers.table import SOLVERS


def of_fit(record: Record) -> dict[str, str]:
    from chunkpca.display import model_facts, percent

    facts = model_facts(record, modes=0)
    empty, filled = facts["n_dropped_features"], facts["n_filled_values"]
    lines = {
        "samples": _count(facts["n_samples"], facts["n_dropped_samples"], "wholly missing"),
        "features": _count(facts["n_features"] - empty, empty, "always missing"),
        "filled values": f"{filled:,}" if filled else "",
        "solver": record.solver,
        "passes": str(record.n_passes),
        "components": "none yet: this is a summary, for merge or update",
    }
    if record.model is not None:
        lines["components"] = f"{facts['n_components']:,}"
        lines["variance kept"] = percent(facts["variance_kept"])
        if not facts["total_variance"]:
            within = " within its anomaly group" if record.options.anomalies else ""
            lines["variance kept"] = f"none to keep: every feature is constant{within}"
        if not SOLVERS[record.solver].exact:
            lines["error bound"] = f"{record.model.error.max():.2g}, relative, in each variance"
    return {name: line for name, line in lines.items() if line}


def of_use(record: Record, n_samples: int, n_modes: int) -> dict[str, str]:
    counts = {"samples": n_samples, "features": record.features.size, "components": n_modes}
    return {name: f"{count:,}" for name, count in counts.items()}


def _count(kept: int, dropped: int, why: str) -> str:
    return f"{kept:,} ({dropped:,} more dropped as {why})" if dropped else f"{kept:,}"
