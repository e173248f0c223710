"""A first run, on made-up data."""

from __future__ import annotations

import os
import shlex
from typing import Any

import click

import chunkpca
from chunkpca.cli.exits import safe
from chunkpca.cli.learning import reduce

_MARK = "chunkpca_demo"


@click.command(short_help="Make a small store and reduce it.")
@click.argument("folder", default="chunkpca-demo", type=click.Path(file_okay=False))
@click.pass_context
def demo(ctx: click.Context, folder: str) -> None:
    """Write made-up data to FOLDER/data.zarr, and reduce them to FOLDER/reduced.zarr.

    FOLDER is chunkpca-demo by default. A second run replaces those two stores and nothing else.

    \b
    Example:
      chunkpca demo
    """
    data, reduced = (os.path.join(folder, name) for name in ("data.zarr", "reduced.zarr"))
    for path in data, reduced:
        if os.path.lexists(path) and not _is_demo(path):
            raise FileExistsError(f"{path} is not from an earlier demo. Name another folder.")
    chunkpca.write(_made_up(), data, overwrite=True)
    again = ["--overwrite"] * os.path.exists(reduced)
    arguments = [data, "-k", "0.99", "-o", reduced, *again]
    click.echo(safe(f"Made {data}. Now running:\n  chunkpca reduce {shlex.join(arguments)}\n"))
    with reduce.make_context("reduce", arguments, ctx) as inner:
        reduce.invoke(inner)
    click.echo(safe(f"\nNext, try:\n  chunkpca info {shlex.quote(reduced)}"))


def _is_demo(path: str) -> bool:
    """The mark is on a coordinate, so the result inherits it from the data."""
    import zarr

    try:
        return _MARK in zarr.open_array(os.path.join(path, "sensor"), mode="r").attrs
    except (OSError, ValueError):
        return False


def _made_up(n_samples: int = 50_000, n_sensors: int = 64, n_waves: int = 8) -> Any:
    """A line of sensors that see a few standing waves, and a little noise."""
    import numpy as np
    import xarray as xr

    rng, orders = np.random.default_rng(0), np.arange(1, n_waves + 1)
    waves = np.sin(np.outer(orders, np.linspace(0, np.pi, n_sensors))) / orders[:, None]
    values = rng.normal(size=(n_samples, n_waves)) @ waves
    values += rng.normal(20, 0.05, values.shape)
    sensors = ("sensor", np.arange(n_sensors), {_MARK: 1})
    readings = (("sample", "sensor"), values.astype(np.float32))
    return xr.Dataset({"readings": readings}, {"sensor": sensors}).chunk(sample=5_000)
