"""A model's options, checked once."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, get_args

import numpy as np

from chunkpca.errors import OptionError

Solver = Literal["auto", "covariance", "tsqr", "gram", "krylov", "sketch", "gradient"]
Missing = Literal["drop", "mean", "iterate"]


@dataclass(frozen=True)
class Options:
    """See `chunkpca.PCA`."""

    n_components: int | float | None = None
    center: bool = True
    scale: bool = False
    whiten: bool = False
    sample_dims: tuple[str | int, ...] | None = None
    weights: Any = None
    anomalies: str | None = None
    missing: Missing = "drop"
    solver: Solver = "auto"
    tol: float = 1e-6
    random_state: int = 0
    memory: int | None = None
    checkpoint: str | None = None
    batch_size: int | None = None
    max_iter: int = 200

    @classmethod
    def checked(cls, **given: Any) -> Options:
        values = {name: _CHECKS.get(name, _as_given)(name, value) for name, value in given.items()}
        options = cls(**values)
        options._check_together()
        return options

    def _check_together(self) -> None:
        """Each solver checks the options that concern it."""
        if self.missing == "iterate" and not isinstance(self.n_components, int):
            raise OptionError(
                'missing="iterate" needs a count of components. Give n_components (-k) as one.'
            )
        if self.anomalies is not None and not self.center:
            raise OptionError(
                f"anomalies={self.anomalies!r} removes means, so it needs center=True."
            )


def _as_given(name: str, value: Any) -> Any:
    return value


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _n_components(name: str, value: Any) -> int | float | None:
    if value is None:
        return None
    if _is_count(value) and value >= 1:
        return int(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and 0 < float(value) <= 1:
        return float(value)
    raise OptionError(
        f"n_components={value!r} is not a count of 1 or more, a share of variance in (0, 1], "
        "or None for all."
    )


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise OptionError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _sample_dims(name: str, value: Any) -> tuple[str | int, ...] | None:
    if value is None:
        return None
    dims = value if isinstance(value, tuple | list) else [value]
    if not dims or not all(isinstance(dim, str) or _is_count(dim) for dim in dims):
        raise OptionError(f"sample_dims must be names or axis numbers, not {value!r}.")
    return tuple(dim if isinstance(dim, str) else int(dim) for dim in dims)


def _anomalies(name: str, value: Any) -> str | None:
    if value is not None and not (isinstance(value, str) and value):
        raise OptionError(f'anomalies must name a coordinate, as "time.month" does, not {value!r}.')
    return value


def _choice(name: str, value: Any) -> str:
    choices = get_args(Solver if name == "solver" else Missing)
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"{name}={value!r} is not one of {', '.join(choices)}.")
    return value


def _tol(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 1e-13 <= float(value) < 1:
        raise OptionError(
            f"tol (--tol) must be a relative error from 1e-13 to below 1, not {value!r}."
        )
    return float(value)


def _seed(name: str, value: Any) -> int:
    if isinstance(value, np.random.RandomState | np.random.Generator) or value is None:
        return int(np.random.default_rng(value).integers(2**31))
    if not _is_count(value) or value < 0:
        raise OptionError(f"random_state must be an integer of 0 or more, not {value!r}.")
    return int(value)


def memory_in_bytes(value: Any) -> int | None:
    if value is None:
        return None
    size = value
    if isinstance(value, str) and any(map(str.isdigit, value)):
        from dask.utils import parse_bytes

        try:
            size = parse_bytes(value)
        except ValueError:
            size = None
    if isinstance(size, bool) or not isinstance(size, Real) or not 1 <= float(size) < np.inf:
        raise OptionError(
            f'memory (--memory) must be bytes, or text such as "512MB", not {value!r}.'
        )
    return int(float(size))


def _folder(name: str, value: Any) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike) or "://" in os.fspath(value):
        raise OptionError(
            f"checkpoint (--checkpoint) must be a folder on a file system, not {value!r}."
        )
    return os.path.abspath(os.path.expanduser(value))


def _positive(name: str, value: Any) -> int | None:
    if value is None and name == "batch_size":
        return None
    if not _is_count(value) or value < 1:
        raise OptionError(f"{name} must be a count of 1 or more, not {value!r}.")
    return int(value)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "n_components": _n_components,
    "center": _flag,
    "scale": _flag,
    "whiten": _flag,
    "sample_dims": _sample_dims,
    "anomalies": _anomalies,
    "missing": _choice,
    "solver": _choice,
    "tol": _tol,
    "random_state": _seed,
    "memory": lambda _, value: memory_in_bytes(value),
    "checkpoint": _folder,
    "batch_size": _positive,
    "max_iter": _positive,
}
