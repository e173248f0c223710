"""A model as the groups of a result store, and back. `docs/store.md` describes the layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import xarray as xr

from chunkpca.core.block import Array
from chunkpca.core.kernels.dither import SWAMPED
from chunkpca.core.kernels.noise import DOUBLE_NOISE, SINGLE_EPS, Noise, rounding_energy
from chunkpca.core.kernels.products import tile_height
from chunkpca.core.model import Model
from chunkpca.core.preparation import Recipe
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.core.summaries.sketch import Sketch
from chunkpca.core.summaries.triangle import Triangle
from chunkpca.errors import StoreError
from chunkpca.labels.dims import clashes, clear_of
from chunkpca.labels.features import Features, Variable
from chunkpca.labels.repeats import Seen
from chunkpca.options import Options
from chunkpca.solvers.problem import Summary
from chunkpca.state import State, labelled

GROUPS = ("", "model", "summary")
PER_SAMPLE = ("scores", "reconstruction_error", "hotelling_t2")
_PER_MODE = "explained_variance", "explained_variance_ratio", "singular_values", "error_bound"
_PER_FEATURE = "components", "mean", "scale"
_LOCAL = ("memory", "checkpoint", "weights")
"""Options that belong to one run, or that are stored as an array."""


def to_groups(state: State, per_sample: xr.Dataset | None = None) -> dict[str, xr.Dataset]:
    features = state.features
    stems = [_name(stem, v, features) for stem in _PER_FEATURE for v in features.variables]
    grid = xr.Dataset(
        {v.name: (tuple(v.sizes), np.broadcast_to(0, v.shape)) for v in features.variables},
        None if features.coords is None else features.coords.coords,
    )
    renamed = clashes(grid, (*stems, *_PER_MODE, *PER_SAMPLE))
    root = _results(state, grid, renamed)
    root.attrs = _facts(state)
    detail = _detail(state)
    detail.attrs["features"] = _describe(features) | {"renamed": renamed}
    groups = {"": root if per_sample is None else _beside(root, per_sample), "model": detail}
    if state.summary is not None:
        groups["summary"] = _of_summary(state.summary, state.seen)
    return groups


def _results(state: State, grid: xr.Dataset, renamed: Mapping[str, str]) -> xr.Dataset:
    """The fitted attributes, as xarray users see them."""
    features, arrays = state.features, {}
    coords = grid.rename(renamed).coords
    if state.model is None:
        return xr.Dataset(coords=coords)
    for name in _PER_MODE:
        arrays[name] = labelled(state, name).variable
    for stem in _PER_FEATURE:
        dataset = labelled(state, stem).rename(renamed)
        for variable in features.variables:
            arrays[_name(stem, variable, features)] = dataset.variables[variable.name]
    return xr.Dataset(arrays, coords).assign_coords(state.modes() | state.groups())


def _facts(state: State) -> dict[str, Any]:
    options, model = state.options, state.model
    weights = options.weights if isinstance(options.weights, str | None) else "array"
    kept = {f.name: getattr(options, f.name) for f in fields(options) if f.name not in _LOCAL}
    facts = {
        "options": kept | {"weights": weights},
        "solver": state.solver,
        "n_passes": state.n_passes,
    }
    if model is None:
        return facts
    return facts | {
        "n_samples": model.n_samples,
        "n_dropped_samples": model.n_dropped,
        "n_filled_values": state.n_filled,
        "sum_of_weights": model.weight,
        "total_variance": model.total_variance,
        "rotation": state.rotation,
    }


def _detail(state: State) -> xr.Dataset:
    """What a model needs besides its fitted attributes."""
    detail, model = xr.Dataset(attrs={"input_eps": float(state.input_eps.max())}), state.model
    if np.ptp(state.input_eps):
        detail["input_eps"] = "feature", state.input_eps
    if state.weights is not None:
        detail["weights"] = "feature", state.weights
    if model is None:
        return detail
    detail["groups"], detail["spread"] = ("group", model.groups), ("feature", model.spread)
    if not model.center:
        detail["mean"] = ("group", "feature"), model.mean
    if model.score_covariance is not None:
        detail["score_covariance"] = ("mode", "other_mode"), model.score_covariance
    if state.history is not None:
        detail["loss_history"] = "epoch", state.history
    return detail


def _beside(root: xr.Dataset, per_sample: xr.Dataset) -> xr.Dataset:
    mappings = [k for k, v in per_sample.coords.items() if k in root.coords and not v.dims]
    taken = {*root.variables, *root.dims} - {"mode"}
    per_sample = clear_of(per_sample.drop_vars(mappings), taken)
    return root.merge(per_sample, combine_attrs="override", compat="override", join="exact")


def from_groups(groups: Sequence[xr.Dataset | None], path: str) -> State:
    root, detail, stored = groups
    if root is None or detail is None:
        raise StoreError(f"{path} holds a result but no model. Give the output of fit or reduce.")
    features = _features(detail.attrs["features"], root)
    weights = detail["weights"].values if "weights" in detail else None
    given = dict(root.attrs["options"])
    if given["weights"] == "array" and weights is not None:
        given["weights"] = features.wrap(weights, "weights", {})
    options = Options.checked(**given)
    model = _model(root, detail, features, options) if "explained_variance" in root else None
    recipe = Recipe(options.center, options.scale, weights)
    return State(
        options,
        features,
        weights,
        model,
        None if stored is None else _summary(stored, recipe),
        Seen() if stored is None else _seen(stored),
        root.attrs["solver"],
        root.attrs["n_passes"],
        _input_eps(detail, features),
        root.attrs.get("n_filled_values", 0),
        detail["loss_history"].values if "loss_history" in detail else None,
        root.attrs.get("rotation"),
    )


def _input_eps(detail: xr.Dataset, features: Features) -> Array:
    """It is stored for each feature only where their types differ."""
    if "input_eps" in detail:
        return detail["input_eps"].values
    return np.full(features.size, detail.attrs["input_eps"])


def _name(stem: str, variable: Variable, features: Features) -> str:
    return f"{stem}_{variable.name}" if features.kind == "dataset" else stem


def _describe(features: Features) -> dict[str, Any]:
    coords = features.coords
    indexes = {} if coords is None else coords.indexes
    return {
        "kind": features.kind,
        "sample_dims": features.sample_dims,
        "variables": [
            {"name": v.name, "dims": v.dims, "sizes": list(v.sizes.items()), "attrs": v.attrs}
            for v in features.variables
        ],
        "coords": None if coords is None else list(coords.coords),
        "stacked": {
            d: list(i.names) for d, i in indexes.items() if i.nlevels > 1 and d not in i.names
        },
        "attrs": {} if coords is None else coords.attrs,
    }


def _features(description: Mapping[str, Any], root: xr.Dataset) -> Features:
    variables = tuple(
        Variable(v["name"], tuple(v["dims"]), dict(v["sizes"]), v["attrs"])
        for v in description["variables"]
    )
    coords = None
    if (names := description["coords"]) is not None:
        renamed = description.get("renamed", {})
        original = {new: old for old, new in renamed.items()}
        stored = {}
        for name in names:
            if (found := root.variables.get(renamed.get(name, name))) is not None:
                dims = [original.get(dim, dim) for dim in found.dims]
                stored[name] = xr.Variable(dims, found.values, found.attrs)
        coords = xr.Dataset(coords=stored, attrs=description["attrs"]).set_index(
            description["stacked"]
        )
    return Features(description["kind"], variables, tuple(description["sample_dims"]), coords)


def _model(root: xr.Dataset, detail: xr.Dataset, features: Features, options: Options) -> Model:
    components, offset, scale = (
        features.flatten(
            {v.name: root[_name(stem, v, features)].values for v in features.variables}
        )
        for stem in _PER_FEATURE
    )
    present = ~np.isnan(scale)
    weights = detail["weights"].values if "weights" in detail else 1
    groups, optional = _labels(detail["groups"]), detail.get("score_covariance")
    return Model(
        components=np.nan_to_num(components, copy=False),
        variances=root["explained_variance"].values,
        error=root["error_bound"].values,
        total_variance=root.attrs["total_variance"],
        groups=groups,
        mean=np.nan_to_num(np.atleast_2d(offset)) if options.center else detail["mean"].values,
        spread=detail["spread"].values,
        scale=np.where(present, scale, 1),
        factor=np.where(present, weights / scale, 0),
        present=present,
        center=options.center,
        whiten=options.whiten,
        n_samples=root.attrs["n_samples"],
        n_dropped=root.attrs["n_dropped_samples"],
        weight=root.attrs["sum_of_weights"],
        input_eps=_input_eps(detail, features),
        score_covariance=None if optional is None else optional.values,
    )


def _labels(array: xr.DataArray) -> Any:
    return array.values.astype(str) if array.dtype.kind == "O" else array.values


def _of_summary(summary: Summary, seen: Seen) -> xr.Dataset:
    moments, square = summary.moments, ("row", "feature")
    arrays: dict[str, Any] = {
        "groups": ("group", moments.groups),
        "counts": ("group", moments.counts),
        "shift": (("group", "feature"), moments.shift),
        "remainder": (("group", "feature"), moments.remainder),
        "squares": ("feature", moments.squares),
        "present": ("feature", moments.present),
        "sample_keys": ("key", np.sort(np.concatenate([np.zeros(0, np.uint64), *seen.keys]))),
    }
    attrs: dict[str, Any] = {
        "kind": type(summary).__name__.lower(),
        "n_used": moments.n_used,
        "n_dropped": moments.n_dropped,
        "origins": sorted(seen.origins),
        "parts": sorted(seen.parts),
    }
    if isinstance(summary, Sketch):
        arrays |= {"matrix": (square, summary.factor), "lost": ("feature", summary.lost)}
        return xr.Dataset(arrays, attrs=attrs | {"height": summary.height})
    if isinstance(summary, Triangle):
        summary = summary.settled()
        attrs |= {"tol": summary.tol, "error": summary.error}
    arrays["matrix"] = square, summary.stack[0] if isinstance(summary, Triangle) else summary.matrix
    if summary.noise is not None:
        arrays["noise"] = "feature", summary.noise.random
        arrays["steady_noise"] = "feature", summary.noise.steady
        arrays["rounded"] = "feature", summary.noise.rounded
    return xr.Dataset(arrays, attrs=attrs)


def _summary(stored: xr.Dataset, recipe: Recipe) -> Summary:
    attrs, values = stored.attrs, {str(name): array.values for name, array in stored.items()}
    names = "counts", "shift", "remainder", "squares", "present"
    sums: dict[str, Any] = {name: values[name] for name in names}
    counts = {"n_used": attrs["n_used"], "n_dropped": attrs["n_dropped"], "witness": 0}
    moments = Moments(_labels(stored["groups"]), **sums, **counts)
    if attrs["kind"] == "sketch":
        return Sketch(moments, values["matrix"], values["lost"], attrs["height"], recipe)
    noise = _noise(values, moments.n_used) if "noise" in values else None
    if attrs["kind"] == "scatter" and noise is not None:
        return Scatter(moments, values["matrix"], noise)
    return Triangle(moments, (values["matrix"],), attrs["tol"], attrs["error"], noise)


def _noise(values: Mapping[str, Array], n_samples: int) -> Noise:
    """Some stores have no `steady_noise`, and in single precision an `audit` in its place: a
    matrix that estimates the error of each entry."""
    if "steady_noise" in values:
        return Noise(values["noise"], values["steady_noise"], values["rounded"])
    squares, audit = values["squares"], values.get("audit")
    if audit is None:
        return Noise(values["noise"], DOUBLE_NOISE * squares, np.zeros_like(squares))
    size = np.sqrt(np.where(squares > 0, squares, 1))
    audited = (abs(audit) / size / size[:, None]).max(axis=1) * squares
    # An audit saw only a few tiles. But `noise` was 3 ε of the root of the tiles' summed squared
    # diagonals, so it shows where a few hold more than their share, as outliers make them do.
    lumps = values["noise"] / (3 * SINGLE_EPS) / size**2
    even = 1.1 * np.sqrt(min(tile_height(len(squares)) / n_samples, 1))
    unaudited = SWAMPED * np.sqrt(np.maximum(lumps**2 - even**2, 0)) * squares
    return Noise(values["noise"], audited + unaudited, rounding_energy(squares, 1))


def _seen(stored: xr.Dataset) -> Seen:
    keys = stored["sample_keys"].values
    parts = frozenset((stamp, i, count) for stamp, i, count in stored.attrs["parts"])
    return Seen((keys,) if len(keys) else (), frozenset(stored.attrs["origins"]), parts)
