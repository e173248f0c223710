"""Matching the features of one variable to the model's, or saying how they differ."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any, NoReturn

import numpy as np

from chunkpca.core.block import Array
from chunkpca.errors import MismatchError
from chunkpca.labels.aligning import positions, same_values
from chunkpca.labels.features import Features, Variable


@dataclass(frozen=True)
class Grid:
    """One variable's features."""

    sizes: dict[str, int]
    coords: Any
    indexes: dict[str, Any]
    named: bool
    """Whether the names of the dimensions are the user's."""

    @classmethod
    def of(cls, features: Features, variable: Variable) -> Grid:
        coords = features.coords_of(variable)
        indexes = {dim: coords.indexes[dim] for dim in variable.sizes if _indexed(coords, dim)}
        if features.kind == "frame" and not indexes:
            # Default column numbers are labels to pandas, and move with their columns.
            indexes = dict.fromkeys(variable.sizes, features.columns())
        return cls(dict(variable.sizes), coords, indexes, features.coords is not None)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.sizes.values())


def _indexed(coords: Any, dim: str) -> bool:
    return dim in coords and dim in coords.indexes


@dataclass(frozen=True)
class Match:
    new: Grid
    model: Grid
    what: str
    """The new grid's owner, for messages."""

    def order(self) -> Array | None:
        """The model's feature for each new one, or None if they are the same."""
        twins, known = self._twins(), list(self.model.sizes)
        picks = {
            twin: pick
            for dim, twin in twins.items()
            if (pick := self._positions(dim, twin)) is not None
        }
        for name in self._witnesses(twins):
            self._compare(name, twins, picks)
        if not picks and list(twins.values()) == known:
            return None
        numbers = np.arange(prod(self.model.shape)).reshape(self.model.shape)
        for twin, pick in picks.items():
            numbers = numbers.take(pick, known.index(twin))
        return numbers.transpose([known.index(twin) for twin in twins.values()]).ravel()

    def _twins(self) -> dict[str, str]:
        """The model's dimension for each new one."""
        new, model = self.new.sizes, self.model.sizes
        if new.keys() == model.keys() and self.new.named and self.model.named:
            return {dim: dim for dim in new}
        if len(new) != len(model) or (len(new) > 1 and self.new.named and self.model.named):
            self._refuse(f", on the grids {model} and {new}. They must be the same features.")
        return dict(zip(new, model, strict=True))

    def _positions(self, dim: str, twin: str) -> Array | None:
        """Where each new label stands in the model, unless that is where it stands now."""
        index, labels, found = self.model.indexes.get(twin), self.new.indexes.get(dim), None
        if index is not None and labels is not None:
            found = positions(index, labels)
            if (found < 0).any() and not index.is_unique:
                self._refuse(f", and the model's {twin} labels repeat. Keep them in its order.")
            if (found < 0).any():
                way_out = (
                    "Choose the same columns as for the fit (--columns or --exclude)."
                    if twin == "feature"
                    else "Regrid or select so that both have the same labels."
                )
                label = labels[found < 0].tolist()[0]
                self._refuse(f", and {twin}={label!r} is not one of the model's. {way_out}")
            if len(unused := np.setdiff1d(np.arange(len(index)), found)):
                self._refuse(f", without the model's {twin}={index[unused].tolist()[0]!r}. Add it.")
        if self.new.sizes[dim] != self.model.sizes[twin]:
            shapes = f", of shapes {self.model.shape} and {self.new.shape}"
            self._refuse(f"{shapes * (len(self.new.sizes) > 1)}. They must be the same features.")
        return None if found is None or (found == np.arange(len(found))).all() else found

    def _witnesses(self, twins: dict[str, str]) -> list[str]:
        """The coordinates that must agree once the indexes do."""
        ours, known = self.new.coords, self.model.coords
        # A curvilinear grid's indexes only count cells.
        names = [name for name in known if name in ours and _is_position(known[name])]
        for dim, twin in twins.items():
            if dim in self.new.indexes and twin in self.model.indexes:
                continue
            along = [name for name in known if twin in known[name].dims]
            shared = [name for name in along if name in ours and dim in ours[name].dims]
            if along and not shared:
                raise MismatchError(
                    f"The model labels its features with {along[0]!r}, but {self.what} cannot be "
                    "matched by that label. Pass a DataArray or frame that has it."
                )
            names += shared
        return list(dict.fromkeys(names))

    def _compare(self, name: str, twins: dict[str, str], picks: dict[str, Array]) -> None:
        mine = self.new.coords[name].variable
        theirs = self.model.coords[name].variable.isel(picks, missing_dims="ignore")
        dims = [twins[dim] for dim in mine.dims]
        if set(dims) != set(theirs.dims) or not same_values(
            theirs.transpose(*dims).values, mine.values
        ):
            raise MismatchError(
                f"The coordinate {name!r} differs between the model and {self.what}, so they lie "
                "on different grids. Regrid or reorder to the model's."
            )

    def _refuse(self, how: str) -> NoReturn:
        theirs, mine = prod(self.model.shape), prod(self.new.shape)
        raise MismatchError(f"The model has {theirs:,} features and {self.what} {mine:,}{how}")


def _is_position(coordinate: Any) -> bool:
    name, units = str(coordinate.name).lower(), str(coordinate.attrs.get("units"))
    return coordinate.ndim > 1 and ("lat" in name or "lon" in name or units.startswith("degree"))
