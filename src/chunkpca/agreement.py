"""What two sets of samples must have in common to join one model."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from chunkpca.core.block import Array
from chunkpca.core.summaries.moments import Moments
from chunkpca.errors import MismatchError
from chunkpca.labels.features import Features
from chunkpca.options import Options

_SHARED = ("center", "scale", "anomalies", "missing")
"""The options that a summary depends on."""


def check_options(one: Options, other: Options, also: Sequence[str] = ()) -> None:
    # A sketch is cut to suit the count of components, and is no exact summary.
    sketched = ("solver", "n_components") if "sketch" in (one.solver, other.solver) else ()
    for name in (*_SHARED, *sketched, *also):
        mine, theirs = getattr(one, name), getattr(other, name)
        if mine != theirs or type(mine) is not type(theirs):
            raise MismatchError(
                f"The options differ: {name} (--{name.replace('_', '-')}) is {mine!r} in one and "
                f"{theirs!r} in the other. Use the same options for all the data."
            )


def check_weights(one: Array | None, other: Array | None) -> None:
    if one is None or other is None:
        same = one is other
    else:
        near = 1e-6 * np.nanmax(one, initial=0)
        same = np.allclose(one, other, rtol=1e-6, atol=near, equal_nan=True)
    if not same:
        raise MismatchError(
            "The options differ: the features' weights are not the same. Use the same weights "
            "for all the data."
        )


def check_masks(one: Moments, other: Moments, features: Features) -> None:
    if one.n_used and other.n_used and (differ := one.present != other.present).any():
        raise MismatchError(
            f"The masks differ: {features.name(int(differ.argmax()))} is missing (NaN) in some "
            "batches and has values in others. Mask it in all of them, or fit all the data at "
            'once with missing="mean" or missing="iterate".'
        )
