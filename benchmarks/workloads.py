"""The matrices that are timed: what they hold, and how they are built and cached."""

import json
import math
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks import truth

DENSITY = 0.05
PIECE = 2**23  # values generated at a time


@dataclass(frozen=True)
class Workload:
    """Up to 400 directions with deviations 100 / i**decay, noise of 0.5 and means near 5."""

    name: str
    shape: tuple[int, int]
    chunks: tuple[int, int]
    k: int
    dtype: str = "float32"
    kind: str = "dense"  # or "illcond", "rounded", "field", "sparse"
    decay: float = 0.75
    codec: str | None = "zstd"
    chunks_per_shard: int = 0
    copies: int = 1  # times that the stored rows repeat, as hard links
    throttled: bool = False
    scalable: bool = True
    folder: Path = Path()

    @property
    def path(self):
        return self.folder / ("matrix.npz" if self.kind == "sparse" else "matrix.zarr")

    def placed(self, data, scale):
        """This workload with `scale` times the values, in as many chunks, under folder `data`."""
        scale = scale if self.scalable else 1
        factors = (scale, 1) if self.shape[1] <= 2048 else (math.sqrt(scale),) * 2
        chunks = [math.ceil(c * f) for c, f in zip(self.chunks, factors, strict=True)]
        shape = [n * new // c for n, new, c in zip(self.shape, chunks, self.chunks, strict=True)]
        folder = Path(data).resolve() / f"{self.name}-{shape[0] * self.copies}x{shape[1]}"
        return replace(self, shape=tuple(shape), chunks=tuple(chunks), folder=folder)

    def cached(self, name, compute):
        file = self.folder / f"{name}.json"
        if not file.exists():
            file.with_suffix(".part").write_text(json.dumps(compute()))
            file.with_suffix(".part").replace(file)
        return json.loads(file.read_text())

    def build(self):
        """Write the store unless it is there, and return its k true variances."""
        self.cached("store", lambda: _write(self))
        return np.array(self.cached("truth", lambda: truth.variances(self).tolist()))


def _rows(name, rows, columns, chunk_rows, k, dtype="float32", **more):
    return Workload(name, (rows, columns), (chunk_rows, columns), k, dtype, **more)


MAIN = [
    _rows("tall", 4_000_000, 128, 50_000, 16),
    _rows("embed", 500_000, 768, 10_000, 128),
    _rows("illcond", 1_000_000, 128, 25_000, 128, "float64", kind="illcond"),
    _rows("wide", 3_650, 64_800, 100, 20),
    _rows("square", 24_000, 20_000, 500, 50),
]
SURVEY = [
    _rows("six-columns", 22_000_000, 6, 1_000_000, 3, codec="blosc"),
    _rows("tiny-chunks", 2_100_000, 64, 777, 8),
    _rows("float64-raw", 220_000, 300, 9_001, 30, "float64", codec=None),
    _rows("uint8-images", 650_000, 784, 20_000, 50, "uint8", codec="blosc"),
    _rows("int16-gzip", 1_300_000, 200, 40_000, 10, "int16", codec="gzip"),
    _rows("sharded", 260_000, 512, 1_000, 32, chunks_per_shard=32),
    _rows("two-chunks", 530_000, 256, 265_000, 16),
    Workload("ragged-tiles", (45_000, 3_000), (3_333, 701), 40),
    _rows("slow-decay", 13_000, 10_000, 400, 30, decay=0.25),
    _rows("million-columns", 130, 1_000_000, 5, 10),
    _rows("throttled", 16_000, 8_000, 500, 20, throttled=True),
]
SMALL = [
    _rows(f"{n}x{d}", n, d, n, min(d // 2, 10), "float64", scalable=False)
    for n, d in [(150, 4), (1_000, 20), (1_797, 64), (200, 2_000), (10_000, 100), (100_000, 200)]
]
OTHERS = [
    Workload("wide-columns", (3_650, 64_800), (3_650, 1_800), 20),
    Workload("wide-tiles", (3_650, 64_800), (730, 9_000), 20),
    _rows("field", 3_650, 64_800, 100, 20, kind="field"),
    _rows("narrow-1x", 1_000_000, 128, 25_000, 16),
    _rows("narrow-10x", 1_000_000, 128, 25_000, 16, copies=10),
    _rows("broad-1x", 10_000, 8_000, 250, 20),
    _rows("broad-10x", 10_000, 8_000, 250, 20, copies=10),
    _rows("sparse-tall", 500_000, 2_000, 4_000, 50, kind="sparse"),
    _rows("sparse-wide", 100_000, 20_000, 400, 50, kind="sparse"),
    _rows("medium", 100_000, 256, 10_000, 20),
    _rows("huge-tenth", 1_000_000, 128, 50_000, 4, kind="rounded", copies=6),
    _rows("huge-whole", 1_000_000, 128, 50_000, 4, kind="rounded", copies=60),
]
WORKLOADS = {w.name: w for w in MAIN + SURVEY + SMALL + OTHERS}


def _write(w):
    shutil.rmtree(w.path, ignore_errors=True)  # what an interrupted build left
    w.folder.mkdir(parents=True, exist_ok=True)
    writer = {"sparse": _write_counts, "field": _write_field}.get(w.kind, _write_matrix)
    writer(w, np.random.default_rng(0))
    return repr(w)


def _sampler(w, rng):
    """A function that draws a given number of rows."""
    d = w.shape[1]
    rank = min(400, d, 2**25 // d)
    directions = np.linalg.qr(rng.standard_normal((d, rank)))[0].T
    if w.kind == "illcond":
        factor = np.geomspace(1, 1e-10, rank)[:, None] * directions
        return lambda n: rng.standard_normal((n, rank)) @ factor
    real = np.result_type(w.dtype, np.float32)
    factor = (100 / np.arange(1, rank + 1)[:, None] ** w.decay * directions).astype(real)
    mean = rng.normal(5, 1, d).astype(real)

    def draw(n):
        x = rng.standard_normal((n, rank), real) @ factor
        x += 0.5 * rng.standard_normal((n, d), real) + mean
        if np.issubdtype(w.dtype, np.integer):
            return np.clip(np.rint(4 * x + 100), np.iinfo(w.dtype).min, np.iinfo(w.dtype).max)
        return np.rint(x) if w.kind == "rounded" else x

    return draw


def _write_matrix(w, rng):
    import zarr
    from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec

    codecs = {"zstd": ZstdCodec(), "gzip": GzipCodec(level=1), "blosc": BloscCodec(cname="lz4")}
    (n, d), draw, step = w.shape, _sampler(w, rng), max(1, PIECE // w.shape[1])
    unit = w.chunks[0] * max(1, w.chunks_per_shard)
    array = zarr.create_array(
        w.path,
        shape=(n * w.copies, d),
        dtype=w.dtype,
        chunks=w.chunks,
        shards=(unit, d) if w.chunks_per_shard else None,
        compressors=codecs.get(w.codec),
    )
    height = unit * max(1, step // unit)  # whole chunks, so that none is written twice
    for start in range(0, n, height):
        band = np.empty((min(height, n - start), d), w.dtype)
        for piece in np.split(band, range(step, len(band), step)):
            piece[:] = draw(len(piece))
        array[start : start + len(band)] = band
    stored = n // unit
    for index in range(stored, stored * w.copies):
        shutil.copytree(
            w.path / f"c/{index % stored}", w.path / f"c/{index}", copy_function=os.link
        )


def _write_field(w, rng):
    """Daily maps with a seasonal cycle, of which 30% is land."""
    import xarray as xr

    (n, d), draw = w.shape, _sampler(w, rng)
    rows = math.gcd(d, 180)
    lat = (np.arange(rows) + 0.5) * 180 / rows - 90
    lon = np.linspace(0, 360, d // rows, endpoint=False)
    height = np.sin(np.radians(3 * lon)) + np.cos(np.radians(4 * lat + 10))[:, None]
    time = xr.date_range("2000-01-01", periods=n)
    for start in range(0, n, w.chunks[0]):
        days = time[start : start + w.chunks[0]]
        maps = draw(len(days)).reshape(-1, *height.shape)
        maps += np.sin(days.month.values * np.pi / 6)[:, None, None] * lat[:, None] / 30
        maps[:, height > np.quantile(height, 0.7)] = np.nan
        field = xr.DataArray(maps, {"time": days, "lat": lat, "lon": lon}, name="sst")
        how = {"append_dim": "time"} if start else {"encoding": {"sst": {"chunks": maps.shape}}}
        field.to_zarr(w.path, consolidated=False, **how)


def _write_counts(w, rng):
    """Poisson counts of cells that each mix a few of 80 gene programs, in uneven sizes."""
    from scipy import optimize, sparse

    n, d = w.shape
    programs = rng.lognormal(0, 1.5, d) * rng.lognormal(0, 1, (80, d))
    programs /= programs.sum(axis=1, keepdims=True)
    popularity = 0.5 / np.sqrt(np.arange(1, 81))

    def rates(cells):
        return (rng.lognormal(0, 0.5, (cells, 1)) * rng.dirichlet(popularity, cells)) @ programs

    trial = rates(200)
    depth = optimize.brentq(lambda c: -np.expm1(-c * trial).mean() - DENSITY, 0, 100 * d)
    blocks = [
        sparse.csr_array(rng.poisson(depth * rates(min(w.chunks[0], n - i))).astype(w.dtype))
        for i in range(0, n, w.chunks[0])
    ]
    sparse.save_npz(w.path, sparse.vstack(blocks, format="csr"), compressed=False)
