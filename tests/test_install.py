"""The wheel, installed outside the checkout, does the main job."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import Distribution
from pathlib import Path

import numpy as np
import xarray as xr
from hatchling.builders.wheel import WheelBuilder


def test_the_installed_wheel_does_the_main_job(tmp_path, realdata, references):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    home = tmp_path / "environment"
    venv.create(home, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    packages = Path(paths["purelib"])
    # A pure wheel is installed by unpacking it, which needs neither pip nor a network.
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
    # This lends the dependencies. The editable install is a .pth file, and those do not nest.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    (script,) = Distribution.at(next(packages.glob("*.dist-info"))).entry_points
    assert (script.group, script.name) == ("console_scripts", "chunkpca")
    launcher = (
        f"import {script.module} as module\n"
        f"assert module.__file__.startswith({str(packages)!r}), module.__file__\n"
        f"module.{script.attr}()"
    )
    case = references["tenx_counts_zarr"]
    job = ["reduce", realdata / case["file"], "--variable", "X", "-k", "0.99", "-o", "out.zarr"]
    python = Path(paths["scripts"], Path(sys.executable).name)
    subprocess.run([python, "-I", "-c", launcher, *job], cwd=tmp_path, check=True)

    out = xr.open_zarr(tmp_path / "out.zarr")
    assert out.scores.shape == (case["n_samples"], case["n_components_for_0.99"])
    np.testing.assert_allclose(out.explained_variance[:10], case["explained_variance"], rtol=1e-6)
    assert (packages / "chunkpca" / "py.typed").exists()
