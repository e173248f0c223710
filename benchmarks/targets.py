"""What chunkpca aims at, as ratios between results of one invocation."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.truth import RIGHT


@dataclass(frozen=True)
class Target:
    text: str
    value: Callable  # of results[case][contender]; raises KeyError if one is missing
    least: float = -math.inf
    most: float = math.inf
    applies: Callable = lambda results: True


def faster(case, peer, times, ours="chunkpca", slack=0.0):
    return Target(
        f"{case}: speed of {ours} over {peer}" + (f" (give or take {slack} s)" if slack else ""),
        lambda r: (r[case][peer]["seconds"] + slack) / r[case][ours]["seconds"],
        least=times,
    )


def ratio(what, top, bottom, most, least=-math.inf):
    """Compare `what` ("seconds" or "memory") between two (case, contender) pairs."""
    return Target(
        f"{what} of {': '.join(top)} over {': '.join(bottom)}",
        lambda r: r[top[0]][top[1]][what] / r[bottom[0]][bottom[1]][what],
        least,
        most,
    )


def under(case, contender, what, most):
    unit, size = ("MB added", 1e6) if what == "memory" else ("seconds", 1)
    return Target(
        f"{case}: {contender}, {unit}", lambda r: r[case][contender][what] / size, most=most
    )


def forecast(case, contender):
    return Target(
        f"{case}: {contender}, forecast over measured peak",
        lambda r: r[case][contender]["forecast"] / max(r[case][contender]["memory"], 1),
        least=1,
        most=2,
    )


def _fastest_right(results, ours):
    """The best time among right peers or, with `ours`, among right forced solvers."""
    times = [
        result["seconds"]
        for name, result in results.items()
        if name != "chunkpca"
        and name.startswith("chunkpca") == ours
        and result.get("error", 1) <= RIGHT
    ]
    if not times:
        raise KeyError("nothing right to compare with")
    return min(times)


def faster_than_right_peers(case, times):
    """Applies unless a floor was measured and leaves no room for it."""
    return Target(
        f"{case}: speed of chunkpca over the fastest right peer",
        lambda r: _fastest_right(r[case], ours=False) / r[case]["chunkpca"]["seconds"],
        least=times,
        applies=lambda r: (
            _fastest_right(r[case], ours=False)
            >= times * r[case].get("floor", {}).get("seconds", 0)
        ),
    )


def good_choice(case):
    return Target(
        f"{case}: seconds of auto over the fastest forced solver",
        lambda r: r[case]["chunkpca"]["seconds"] / _fastest_right(r[case], ours=True),
        most=1.25,
    )
