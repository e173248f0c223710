"""Models of every kind, as a release stored them.

``python tests/released.py ARCHIVE.tar.xz``, run as a release is made, writes that release's archive
for `tests/writers/released/`. An archive is never written again, so the data here must not change.
"""

import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

from chunkpca import PCA


def table(n, d, start=0):
    """Rows from `start` on, with falling spreads. A formula, as random streams may change."""
    rows, columns = np.arange(start, start + n)[:, None] + 1.0, np.arange(d) + 1.0
    sources = np.sin(rows**2 % 1009 * np.sqrt(columns + 0.5)) / columns
    return 5 + sources + np.roll(sources, 1, axis=1) / 2


def field(start=0):
    values = table(24, 12, start).reshape(24, 3, 4)
    values[:, 1, 1] = np.nan
    time = xr.date_range("2000", periods=start + 24, freq="MS")[start:]
    coords = {"time": time, "lat": [60.0, 30, 0], "lon": [0.0, 10, 20, 30]}
    return xr.DataArray(values, coords, name="sst", attrs={"units": "K"})


def dataset(start=0):
    return xr.Dataset({"sst": field(start), "wind": (("time", "mast"), table(24, 2, start + 99))})


def gappy(start=0):
    x = table(40, 6, start)
    x[::7, 2] = np.nan
    return x


def plain(start=0):
    return table(40, 6, start)


def tall(start=0):
    return table(50_000, 64, start).astype("f4")


def stuck():
    x = tall()
    x[5000:7900, 7] = 999.9
    return x


KINDS = {
    "covariance": (plain, {"solver": "covariance", "scale": True, "weights": np.arange(1.0, 7)}),
    "single-precision covariance": (tall, {"solver": "covariance"}),
    "tsqr": (plain, {"solver": "tsqr", "whiten": True}),
    "few samples": (lambda start=0: table(5, 20, start), {"solver": "tsqr"}),
    "uncentred": (plain, {"center": False}),
    "complex": (lambda start=0: plain(start) + 1j * plain(start + 500), {}),
    "sketch": (plain, {"solver": "sketch"}),
    "field": (field, {"weights": "coslat", "anomalies": "time.season"}),
    "dataset": (dataset, {"scale": True}),
    "frame": (lambda start=0: pd.DataFrame(plain(start), columns=list("abcdef")), {}),
    "gram": (plain, {"solver": "gram"}),
    "krylov": (plain, {"solver": "krylov"}),
    "gradient": (plain, {"solver": "gradient"}),
    "mean": (gappy, {"missing": "mean"}),
    "iterate": (gappy, {"missing": "iterate"}),
    "varimax": (plain, {}),
    "promax": (plain, {"scale": True}),
}
"""For each kind, its data from any row on, and its options."""
MERGEABLE = list(KINDS)[: list(KINDS).index("gram")]
K = 3


def write(folder):
    answers = {}
    for kind, (data, options) in KINDS.items():
        with mock.patch("chunkpca.planning.costs.SINGLE_FROM", 0):
            pca = PCA(K, **options).fit(data())
        pca = pca.rotate(method=kind) if kind in ("varimax", "promax") else pca
        pca.save(folder / kind)
        answers[f"{kind} variances"] = pca.explained_variance_
        answers[f"{kind} scores"] = np.asarray(pca.transform(data()))[:40]
        if kind == "single-precision covariance":
            pca.partial_fit(table(40, 64, 50_000).astype("f4")).save(folder / "updated")
    with mock.patch("chunkpca.planning.costs.SINGLE_FROM", 0):
        PCA(1, solver="covariance").fit(stuck()).save(folder / "stuck")
    np.savez(folder / "answers.npz", **answers)
    PCA(K).fit(field()).save(folder / "with scores", scores_of=field(), outliers=True)
    PCA(K).partial_fit(plain()[:1]).save(folder / "one sample")
    for part in range(2):
        PCA(K).partial_fit(plain(), part=(part, 2)).save(folder / f"part {part}")
    PCA(K, missing="mean", checkpoint=folder / "checkpoint").fit(gappy())


def _anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made, tarfile.open(sys.argv[1], "x:xz") as archive:
        write(Path(made))
        archive.add(made, ".", filter=_anonymous)
