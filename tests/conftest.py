import json
import os
from pathlib import Path

import pytest

REALDATA = Path(__file__).resolve().parents[2] / "shared" / "realdata"


@pytest.fixture(scope="session")
def realdata():
    """The folder of public data sets. It lies beside the checkout, and CI must have it."""
    if not REALDATA.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{REALDATA} is absent")
    return REALDATA


@pytest.fixture(scope="session")
def references(realdata):
    """R's answers for the public data sets, by the name of the case."""
    return {case["name"]: case for case in json.loads((realdata / "references.json").read_text())}


@pytest.fixture
def single_precision(monkeypatch):
    """Small data are multiplied in single precision, as large ones are."""
    from chunkpca.planning import plan

    for name in [name for name in vars(plan) if name.startswith("SINGLE_FROM")]:
        monkeypatch.setattr(plan, name, 0)


@pytest.fixture
def small_panels(monkeypatch):
    """Cut even small data into many panels, so that merges, gates and held panels are used."""
    from chunkpca.planning import plan, reading

    monkeypatch.setattr(reading, "LONGEST_PANEL", 24)
    monkeypatch.setattr(plan, "THREADS_FROM", 0)
