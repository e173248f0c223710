"""Which dimensions hold the samples."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from chunkpca.errors import OptionError

if TYPE_CHECKING:
    import xarray as xr

INPUT_MODE = "input_mode"
"""What an input's own ``mode`` is called beside the model's."""


def sample_dims_of(
    labels: xr.Dataset, asked: Sequence[str | int] | None, fixed: tuple[str, ...] | None = None
) -> tuple[str, ...]:
    """The names of the sample dimensions: those `asked` for, else those that a format `fixed`."""
    if asked is None:
        return fixed or default_sample_dims(labels)
    dims = _widest(labels)
    names = tuple(dims[axis_of(d, len(dims))] if isinstance(d, int) else d for d in asked)
    names = tuple(INPUT_MODE if n == "mode" and INPUT_MODE in labels.dims else n for n in names)
    if unknown := [name for name in names if name not in labels.dims]:
        raise OptionError(
            f"sample_dims names {unknown[0]!r}, but the data's dimensions are {list(dims)}."
        )
    if len(set(names)) < len(names):
        raise OptionError(f"sample_dims names a dimension twice: {list(names)}.")
    return names


def default_sample_dims(labels: xr.Dataset) -> tuple[str, ...]:
    """The time dimension, else the first of two."""
    dims = _widest(labels)
    times = [d for d in dims if d.lower() == "time"] or [d for d in dims if _is_time(labels, d)]
    if len(times) == 1:
        return (times[0],)
    if len(dims) > 2:
        raise OptionError(
            f"The data have dimensions {list(dims)}, and {'several' if times else 'none'} of "
            "them are time. Say which hold the samples with sample_dims (--sample-dims)."
        )
    return dims[:1]


def sample_axes_of(ndim: int, asked: Sequence[str | int] | None) -> tuple[int, ...]:
    """The sample axes of an unlabelled array."""
    axes = []
    for axis in asked or (0,):
        if isinstance(axis, str):
            raise OptionError(
                f"sample_dims names {axis!r}, but this array's dimensions have no names. "
                "Give axis numbers, counted from 0."
            )
        axes.append(axis_of(axis, ndim))
    if len(set(axes)) < len(axes):
        raise OptionError(f"sample_dims names an axis twice: {axes}.")
    return tuple(axes)


def axis_of(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise OptionError(f"sample_dims names axis {axis}, but the data have {ndim} dimensions.")
    return axis % ndim


def holds_dates(coordinate: Any) -> bool:
    """Whether a coordinate holds NumPy or cftime dates."""
    if coordinate.dtype.kind != "O":
        return bool(coordinate.dtype.kind == "M")
    return coordinate.size > 0 and hasattr(coordinate.values.flat[0], "calendar")


def clashes(labelled: Any, taken: Iterable[Any]) -> dict[str, str]:
    """New names for the dimensions and coordinates whose own are `taken` by results."""
    own = {*labelled.dims, *labelled.coords}
    return {name: f"{name}_label" for name in taken if name in own}


def clear_of(labelled: Any, taken: Iterable[Any]) -> Any:
    return labelled.rename(names) if (names := clashes(labelled, taken)) else labelled


def _widest(labels: xr.Dataset) -> tuple[str, ...]:
    widest = max(labels.data_vars.values(), key=lambda variable: variable.ndim)
    return tuple(map(str, widest.dims))


def _is_time(labels: xr.Dataset, dim: str) -> bool:
    if dim not in labels.coords:
        return False
    attrs = labels[dim].attrs
    return (
        holds_dates(labels[dim])
        or attrs.get("axis") == "T"
        or attrs.get("standard_name") == "time"
        or " since " in str(attrs.get("units", ""))
    )
