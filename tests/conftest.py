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
def single_precision():
    """Small data are multiplied in single precision, as large ones are."""
    from drills.fuzz.cases import single_precision_at_any_size

    with single_precision_at_any_size():
        yield


@pytest.fixture
def small_panels(monkeypatch):
    """Cut even small data into many panels, so that merges, gates and held panels are used."""
    from chunkpca.planning import read_cost, search

    monkeypatch.setattr(read_cost, "LONGEST_PANEL", 24)
    monkeypatch.setattr(search, "THREADS_FROM", 0)
