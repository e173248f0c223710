"""Real fields, against R's answers and against eofs."""

import numpy as np
import pytest
import xarray as xr

from chunkpca import PCA

CASES = (
    "usta_gaps_filled",
    "sst_monthly_anomalies",
    "b003_surface_temperature",
    "tstorm_missing_step",
    "sea_ice_curvilinear",
    "ozone_noleap_anomalies",
    "landsat_bands",
)
SOLVERS = "covariance", "tsqr", "gram", "krylov"


def case_of(realdata, case):
    path = realdata / case["file"]
    options = {**case["options"], "sample_dims": case["sample_dims"]}
    if path.suffix == ".npy":
        return xr.DataArray(np.load(path), dims=("y", "x", "band")), options
    with xr.open_dataset(path, engine="netcdf4", **case["open_kwargs"]) as dataset:
        dataset = dataset.set_coords([name for name in ["areacello"] if name in dataset])
        options["missing"] = "mean" if case["n_filled_values"] else "drop"
        return dataset[case["variable"]].load(), options


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_r(realdata, references, name, chunked):
    case = references[name]
    x, options = case_of(realdata, case)
    x = x.chunk({dim: size // 2 + size // 9 for dim, size in x.sizes.items()}) if chunked else x
    idle = {"covariance": case["n_features"] > 1000, "gram": case["n_samples"] > 2000}
    for solver in (solver for solver in SOLVERS if not idle.get(solver)):
        pca = PCA(len(case["explained_variance"]), solver=solver, **options).fit(x)
        np.testing.assert_allclose(pca.explained_variance_, case["explained_variance"], rtol=1e-6)
        assert pca.total_variance_ == pytest.approx(case["total_variance"], rel=1e-6, abs=0)
        assert pca.n_samples_ == case["n_samples"]
        assert pca.components_[0].isnull().sum() == case["n_dropped_cells"]
        scores = pca.transform(x).values.reshape(-1, pca.n_components_)
        assert np.isnan(scores[:, 0]).sum() == case["n_dropped_samples"]
        # An iterative solver's components are promised to the root of its variances' error.
        slack = (1e-3 if solver == "krylov" else 1e-6) * case["explained_variance"][0] ** 0.5
        np.testing.assert_allclose(scores[0, :3], case["scores_first_sample"], rtol=0, atol=slack)


def test_varimax_agrees_with_r(realdata, references):
    case = references["b003_surface_temperature"]
    x, options = case_of(realdata, case)
    found = PCA(8, **options).fit(x).rotate(5).explained_variance_
    np.testing.assert_allclose(found, case["varimax"]["explained_variance"], rtol=1e-4)
    np.testing.assert_allclose(found, case["varimax"]["explained_variance_converged"], rtol=1e-6)


def test_diagnostics_agree_with_eofs(realdata, references):
    standard = pytest.importorskip("eofs.standard")
    x = case_of(realdata, references["sst_monthly_anomalies"])[0].astype(float)
    weights = np.sqrt(np.cos(np.deg2rad(x.lat.values.astype(float))))[:, None]
    pca, eof = PCA(5, weights="coslat").fit(x), standard.Eof(x.values, weights)
    signs = np.sign(np.nansum(eof.eofs(neofs=5) * pca.components_.values, axis=(1, 2)))
    white = PCA(5, weights="coslat", whiten=True).fit_transform(x)
    for found, wanted in (
        (pca.explained_variance_, eof.eigenvalues(5)),
        (pca.explained_variance_ratio_, eof.varianceFraction(5)),
        (pca.north_errors(), eof.northTest(5)),
        (pca.north_errors(123), 2 * eof.northTest(5)),
        (pca.transform(x), eof.pcs(npcs=5) * signs),
        (white, eof.pcs(npcs=5, pcscaling=1) * signs),
        (pca.components_, eof.eofs(neofs=5) * signs[:, None, None]),
        (pca.patterns("correlation"), eof.eofsAsCorrelation(5) * signs[:, None, None]),
        (pca.patterns("covariance"), eof.eofsAsCovariance(5) * signs[:, None, None]),
        (pca.inverse_transform(pca.transform(x)) - pca.mean_, eof.reconstructedField(5)),
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", CASES[:2])
def test_iterate_settles_on_real_fields_and_beats_the_mean(realdata, references, name):
    x, options = case_of(realdata, references[name])
    gappy = x.where(np.random.default_rng(0).random(x.shape) > 0.4)
    pca = PCA(10, **{**options, "missing": "iterate"}).fit(gappy)
    assert pca.n_passes_ < 50
    scores = pca.transform(gappy)
    errors = [
        ((pca.inverse_transform(share * scores) - x) ** 2).where(gappy.isnull()).mean()
        for share in (1, 0)
    ]
    assert errors[0] < 0.8 * errors[1]
