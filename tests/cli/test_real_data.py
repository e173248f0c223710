"""R's answers, from the original files, through the command alone."""

import numpy as np
import pytest

CASES = {
    "usta_gaps_filled": "--sample-dims time --missing mean",
    "sst_monthly_anomalies": "--weights coslat --anomalies time.month",
    "b003_surface_temperature": "--variable TS --weights coslat",
    "tstorm_missing_step": "--variable t --sample-dims timestep",
    "sea_ice_curvilinear": "--variable siconc --weights sqrt:areacello",
    "ozone_noleap_anomalies": "--weights coslat --anomalies time.month",
    "landsat_bands": "--sample-dims 0,1",
    "tenx_counts_zarr": "--variable X",
    "dentate_gyrus_csr": "",
    "iris": "",
    "wine_scaled": "--scale",
}


def test_every_case_is_run(references):
    assert references.keys() == CASES.keys()


@pytest.mark.parametrize(
    ("name", "flags", "file"),
    [*((*case, None) for case in CASES.items()), ("landsat_bands", "", "L7_ETMs.tif")],
)
def test_reduce_agrees_with_r(run, read, realdata, references, name, flags, file):
    case = references[name]
    said = run(f"reduce -k 0.99 -o out.zarr {flags}", realdata / (file or case["file"])).stdout
    out = read("out.zarr")
    assert out.sizes["mode"] == case["n_components_for_0.99"]
    count = min(out.sizes["mode"], len(case["explained_variance"]))
    np.testing.assert_allclose(
        out.explained_variance[:count], case["explained_variance"][:count], rtol=1e-6
    )
    np.testing.assert_allclose(out.total_variance, case["total_variance"], rtol=1e-6)
    first = out.scores.values.reshape(-1, out.sizes["mode"])[0, :3]
    np.testing.assert_allclose(
        first, case["scores_first_sample"], atol=1e-4 * case["explained_variance"][0] ** 0.5
    )
    facts = " ".join(said.split())
    assert f"samples {case['n_samples']:,} " in facts
    assert f"features {case['n_features']:,} " in facts
    for key, words in {
        "n_dropped_samples": "({:,} more dropped as wholly missing)",
        "n_dropped_cells": "({:,} more dropped as always missing)",
        "n_filled_values": "filled values {:,}",
    }.items():
        assert (words.format(case[key]) in facts) == bool(case[key])
