"""Which variables, under the CF conventions, only describe others."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

GEOMETRY = ("bounds", "climatology", "grid_mapping")
"""Attributes that name variables which are never data."""


def named_by(roles: Sequence[str], attrs: Iterable[Mapping[Any, Any]]) -> set[str]:
    """The variables that the attributes `roles` name, in any of `attrs`."""
    # In "crs: x y" the word before the colon is a variable, but in "area: cells" it is not.
    return {
        word.rstrip(":") if role == "grid_mapping" else word
        for own in attrs
        for role in roles
        for word in str(own.get(role, "")).split()
    }


def data_among(
    names: Iterable[Any], roles: Sequence[str], attrs: Iterable[Mapping[Any, Any]]
) -> list[Any]:
    """`names` without cell bounds, and without those `named_by` the `roles`."""
    described = named_by(roles, attrs)
    return [n for n in names if n not in described and not str(n).endswith(("_bnds", "_bounds"))]
