import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recipes():
    return Path(__file__).resolve().parents[2] / "cluster"


@pytest.fixture(scope="session")
def tls(recipes, tmp_path_factory):
    """The settings file that the recipes use."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is absent")
    folder = tmp_path_factory.mktemp("secrets") / "tls"
    subprocess.run([recipes / "tls.sh", folder], check=True, capture_output=True)
    return folder / "dask.yaml"


@pytest.fixture(scope="session")
def environment():
    """For child processes: this Python's programs come first."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return os.environ | {"PATH": path, "OPENBLAS_NUM_THREADS": "1"}
