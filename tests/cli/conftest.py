import warnings

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from truth import decaying

from chunkpca.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder, and check its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(words, *more, code=0):
        result = CliRunner().invoke(main, [*words.split(), *map(str, more)], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def read():
    """Open a result as someone without chunkpca would."""

    def read(path, **options):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            return xr.open_zarr(path, **options).load()

    return read


@pytest.fixture
def x(run):
    """A matrix, which is also in x.npy."""
    values = decaying(300, 6)
    np.save("x.npy", values)
    return values


@pytest.fixture
def field(run):
    """Three years of a small grid, which are also in field.zarr."""
    coords = {
        "time": xr.date_range("2000-01", periods=36, freq="MS"),
        "lat": [60.0, 30, 0],
        "lon": [0.0, 90, 180, 270],
    }
    array = xr.DataArray(decaying(36, 12).reshape(36, 3, 4), coords, name="t", attrs={"units": "K"})
    array.chunk(time=10).to_zarr("field.zarr", consolidated=False)
    return array
