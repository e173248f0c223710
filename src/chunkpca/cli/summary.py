"""The facts with which a command closes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from chunkpca.record import Record


def of_fit(record: Record) -> dict[str, str]:
    model = record.model
    if model is not None:
        used, dropped, present = model.n_samples, model.n_dropped, model.present
    else:
        assert record.summary is not None
        moments = record.summary.moments
        used, dropped, present = moments.n_used, moments.n_dropped, moments.present
    kept = int(present.sum()) if used else present.size
    facts = {
        "samples": _count(used, dropped, "wholly missing"),
        "features": _count(kept, present.size - kept, "always missing"),
        "filled values": f"{record.n_filled:,}" if record.n_filled else "",
        "solver": record.solver,
        "passes": str(record.n_passes),
    }
    if model is None:
        facts["components"] = "none yet: this is a summary for `merge` or `update`"
    else:
        share = model.variances.sum() / model.total_variance if model.total_variance else 1
        facts |= {"components": f"{len(model.variances):,}", "variance kept": f"{share:.2%}"}
        if record.solver in ("sketch", "gradient"):
            facts["error bound"] = f"{model.error.max():.2g}, relative, in each variance"
    return {name: value for name, value in facts.items() if value}


def of_use(record: Record, n_samples: int, n_modes: int) -> dict[str, str]:
    counts = {"samples": n_samples, "features": record.features.size, "components": n_modes}
    return {name: f"{count:,}" for name, count in counts.items()}


def _count(kept: int, dropped: int, why: str) -> str:
    return f"{kept:,} ({dropped:,} more dropped as {why})" if dropped else f"{kept:,}"
