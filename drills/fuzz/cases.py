"""A case is one seed's data, options, container and route from the data to a model."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
import zarr

import chunkpca
from chunkpca import PCA
from chunkpca.core.summaries import scatter
from chunkpca.planning import costs, read_cost, search
from chunkpca.solvers import covariance, krylov
from drills.fuzz import data
from drills.fuzz.data import log_uniform

CONTAINERS = {"numpy": 5, "fortran": 1, "dask": 3, "zarr": 2, "frame": 1, "xarray": 1.5}
SPARSE = {"csr": 3, "csc": 1, "sparse blocks": 1}
ROUTES = {"fit": 7, "batches": 1, "merge": 1, "save and update": 1}


def single_precision_at_any_size():
    """A context in which no data are too small for single precision."""
    stack = ExitStack()
    for module in costs, covariance, krylov:
        sizes = [name for name in vars(module) if name.startswith("SINGLE_FROM")]
        stack.enter_context(mock.patch.multiple(module, **dict.fromkeys(sizes, 0)))
    return stack


@dataclass
class Case:
    seed: int
    full_size: bool
    spectrum: str
    traits: list[str]
    x: np.ndarray
    container: str
    chunks: tuple[int, int]
    route: str
    options: dict
    sample_weight: np.ndarray | None
    groups: np.ndarray | None
    panel: int | None
    """The most lines in a panel, if a small case is to be cut up as a large one is."""
    starts_early: bool

    def __str__(self):
        shown = {k: "array" if np.ndim(v) else v for k, v in self.options.items()}
        return (
            f"seed {self.seed}: {self.x.shape} {self.x.dtype} {self.spectrum} {self.traits}, "
            f"{self.container} {self.chunks}, {self.route}, {shown}, "
            f"sample_weight={self.sample_weight is not None}, panel={self.panel}"
        )

    def source(self, rows=slice(None)):
        """Some rows of the data in the case's container."""
        x = self.x[rows]
        chunks = tuple(map(min, self.chunks, x.shape))
        if self.container == "xarray":
            groups = {} if self.groups is None else {"group": ("time", self.groups[rows])}
            return xr.DataArray(x, groups, ("time", "cell")).chunk(time=chunks[0])
        return {
            "numpy": lambda: x,
            "fortran": lambda: np.asfortranarray(x),
            "dask": lambda: da.from_array(x, chunks, name=False),
            "zarr": lambda: zarr.create_array(
                {}, data=x, chunks=chunks, compressors=None, config={"write_empty_chunks": True}
            ),
            "frame": lambda: pd.DataFrame(x),
            "csr": lambda: scipy.sparse.csr_array(x),
            "csc": lambda: scipy.sparse.csc_array(x),
            "sparse blocks": lambda: da.from_array(x, chunks, name=False).map_blocks(
                scipy.sparse.csr_matrix
            ),
        }[self.container]()

    def model(self):
        with self._as_if_large():
            if self.route == "fit":
                return self._add(PCA(**self.options).fit, slice(None))
            n = len(self.x)
            # The first batch is the largest, and has enough samples for the components.
            later = np.random.default_rng(self.seed).integers(n * 2 // 3, n, 2)
            first, *rest = (slice(*ends) for ends in pairwise([0, *np.unique(later), n]))
            pca = PCA(**self.options)
            self._add(pca.partial_fit if self.route == "batches" else pca.fit, first)
            if self.route == "merge":
                others = [self._add(PCA(**self.options).partial_fit, rows) for rows in rest]
                return chunkpca.merge([*others, pca])
            if self.route == "save and update":
                with tempfile.TemporaryDirectory() as folder:
                    pca.save(Path(folder, "model.zarr"))
                    pca = chunkpca.load(Path(folder, "model.zarr"))
            for rows in rest:
                self._add(pca.partial_fit, rows)
            return pca

    def starts_in_single_precision(self):
        with self._as_if_large():
            return (
                self.route != "batches" and PCA(**self.options).plan(self.source()).setting.single
            )

    def _add(self, method, rows):
        weights = None if self.sample_weight is None else self.sample_weight[rows]
        return method(self.source(rows), sample_weight=weights)

    def _as_if_large(self):
        """Small data take the paths of large ones: single precision, many panels and threads."""
        stack = ExitStack()
        if self.panel:
            stack.enter_context(single_precision_at_any_size())
            stack.enter_context(mock.patch.object(search, "THREADS_FROM", 0))
            stack.enter_context(mock.patch.object(read_cost, "LONGEST_PANEL", self.panel))
            if self.seed % 2:  # Many short tiles, which are judged whole.
                stack.enter_context(mock.patch.object(covariance, "WHOLE_TILES_FROM", 0))
                stack.enter_context(mock.patch.object(scatter, "dithered_height", return_value=512))
        if self.starts_early:
            stack.enter_context(mock.patch.object(krylov, "starts_early", lambda a, _: not a))
        return stack


def _pick(rng, odds):
    return str(rng.choice(list(odds), p=np.divide(list(odds.values()), sum(odds.values()))))


def _shape(rng, full_size):
    form = _pick(rng, {"tall": 5, "wide": 2, "square": 3, "tiny": 0 if full_size else 1.5})
    if form == "tiny":
        return int(rng.integers(3, 40)), int(rng.integers(1, 40))
    if form == "square":
        sides = log_uniform(rng, 2100, 3600, 2) if full_size else log_uniform(rng, 40, 400, 2)
        return int(sides[0]), int(sides[1])
    short = int(log_uniform(rng, 60, 700) if full_size else log_uniform(rng, 3, 60))
    long = int((rng.uniform(1.8e7, 3e7) if full_size else log_uniform(rng, 2e4, 3e5)) / short)
    return (long, short) if form == "tall" else (short, long)


def _options(rng, shape, route, full_size):
    (n, d), options = shape, {}
    most = min(n if route == "fit" else n * 2 // 3, d)
    counts = {"few": 7, "many": 1, "all": 0.1 if full_size else 1, "share": 1}
    options["n_components"] = {
        "few": int(rng.integers(1, min(most, 8) + 1)),
        "many": int(rng.integers(1, min(most, 60) + 1)),
        "all": None,
        "share": float(rng.choice([0.5, 0.9, 0.99])),
    }[_pick(rng, counts)]
    solvers = {"auto": 5 if full_size else 1, "covariance": 4 * (d < 800), "tsqr": 0.5}
    if route == "fit":
        few = isinstance(options["n_components"], int) or not full_size
        solvers |= {"gram": 3 * (n < 800), "krylov": 3 * few}
    options["solver"] = _pick(rng, solvers if route == "fit" else solvers | {"auto": 0})
    chances = {"scale": 0.3, "whiten": 0.25}
    options |= {name: True for name, chance in chances.items() if rng.random() < chance}
    if rng.random() < 0.1:
        options["center"] = False
    if rng.random() < 0.15:
        options["weights"] = log_uniform(rng, rng.choice([0.5, 1e-4]), 2, d)
    if rng.random() < 0.08:
        options["tol"] = float(rng.choice([1e-3, 1e-9]))
    return options


def case_of(seed, full_size=False):
    rng = np.random.default_rng([seed, full_size])
    (n, d) = shape = _shape(rng, full_size)
    spectrum = _pick(rng, dict.fromkeys(data.SPECTRA, 1) | {"falling": 4})
    traits = [name for name, (_, chance) in data.TRAITS.items() if rng.random() < chance]
    x = data.matrix(rng, shape, spectrum, traits, _pick(rng, data.TYPES))
    route = _pick(rng, ROUTES) if n >= 12 and min(shape) < 800 else "fit"
    options = _options(rng, shape, route, full_size)

    thin = x.dtype != np.float16 and rng.random() < (0.7 if (x == 0).mean() > 0.5 else 0.1)
    container = _pick(rng, SPARSE if thin else CONTAINERS)
    cuts = rng.integers(2, 9, 2) ** np.array([(1, 0), (1, 0), (0, 1), (1, 1)][rng.integers(4)])
    groups = sample_weight = None
    if container == "xarray" and n >= 12 and options.get("center", True):
        groups, options["anomalies"] = np.arange(n) % 3, "group"
    if n >= 12 and rng.random() < 0.15:
        counted = rng.random() < 0.5
        sample_weight = rng.integers(0, 4, n) * 1.0 if counted else log_uniform(rng, 0.1, 10, n)
        sample_weight[: n * 2 // 3 : 2] += 1
        if isinstance(options["n_components"], int):
            options["n_components"] = min(options["n_components"], n // 3)
    if x.dtype.kind in "fc" and not thin and d > 3:
        if route == "fit" and n >= 12 and rng.random() < 0.12:
            gaps = rng.random(shape) < log_uniform(rng, 0.001, 0.3)
            gaps[:6] = gaps[:, 0] = False
            x[gaps], options["missing"] = np.nan, "mean"
        if rng.random() < 0.06 and options["n_components"] != d:
            x[:, rng.integers(1, d)] = np.nan
    if full_size and container in ("dask", "zarr") and rng.random() < 0.5:
        options["memory"] = "400MB"
    panel = None if full_size or rng.random() < 0.1 else max(shape) // rng.choice([1, 2, 7]) + 1
    return Case(
        seed,
        full_size,
        spectrum,
        traits,
        x,
        container,
        (-(-n // int(cuts[0])), -(-d // int(cuts[1]))),
        route,
        options,
        sample_weight,
        groups,
        panel and int(panel),
        starts_early=not full_size and rng.random() < 0.3,
    )
