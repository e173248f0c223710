from concurrent.futures import ThreadPoolExecutor

import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import BudgetError, MismatchError, OptionError, StoreError


@pytest.fixture
def field():
    values = np.random.default_rng(0).normal(size=(3, 12, 4))
    values[0, :, 0] = np.nan
    time = xr.date_range("2000", periods=12, freq="MS", calendar="360_day", use_cftime=True)
    coords = {"lat": [10.0, 0, -10], "time": time, "lon": [0, 1, 2, 3]}
    return xr.DataArray(values, coords, name="t")


def test_real_files_read_as_xarray_reads_them(realdata, references):
    cases = [case for case in references.values() if case["file"].endswith((".nc", ".cdf"))]
    assert len(cases) == 6
    for case in cases:
        data, name = opened(realdata / case["file"]), case["variable"]
        with xr.open_dataset(realdata / case["file"], decode_times=name != "TS") as truth:
            assert_array_equal(values_of(data), truth[name])
            for key, coordinate in truth[name].coords.items():
                assert data.labels[key].variable.equals(coordinate.variable)
            if name == "siconc":
                assert_array_equal(data.labels.coords["areacello"], truth.areacello)


def test_packed_values(tmp_path, field):
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -999}
    field.to_netcdf(path := tmp_path / "t.nc", encoding={"t": packing})
    assert_array_equal(values_of(opened(path)), xr.load_dataarray(path))


def test_several_variables(tmp_path, field):
    xr.Dataset({"a": field, "b": field.isel(lat=1, drop=True)}).to_netcdf(path := tmp_path / "t.nc")
    with pytest.raises(OptionError, match=r"\['a', 'b'\]"):
        opened(path)
    with pytest.raises(OptionError, match="no numeric variable 'c'"):
        opened(path, variables=["c"])
    data = opened(path, variables=["b", "a"])
    assert (data.kind, data.arrays["b"].shape) == ("dataset", (12, 4))


@pytest.mark.parametrize("records", [(), ("time",)])
@pytest.mark.parametrize(
    "form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4"]
)
def test_one_byte_short_is_an_error(tmp_path, field, form, records):
    field = field.transpose("time", ...).assign_attrs(odd="abcde")
    field.to_netcdf(
        path := tmp_path / "t.nc", format=form, unlimited_dims=records, engine="netcdf4"
    )
    assert_array_equal(values_of(opened(path)), field)
    cut_short(path, 1)
    with pytest.raises(StoreError, match=r"t\.nc"):
        opened(path)


def test_unwritten_values_are_missing(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "t.nc", "w") as file:
        file.createDimension("time", 3)
        file.createDimension("x", 2)
        file.createVariable("t", "f4", ("time", "x"))[:2] = 1
    assert_array_equal(values_of(opened(path))[:, 0], [1, 1, np.nan])


def test_a_huge_coordinate_is_refused_unread(tmp_path):
    with netCDF4.Dataset(path := tmp_path / "t.nc", "w") as file:
        file.createDimension("time", 10**10)
        file.createDimension("x", 2)
        file.createVariable("time", "f8", ("time",), chunksizes=(1000,))
        file.createVariable("t", "f4", ("time", "x"), chunksizes=(1000, 2))
    with pytest.raises(BudgetError, match="80,000"):
        opened(path)


def test_files_join_in_time_order_and_are_read_by_threads_without_staying_open(tmp_path, field):
    for i in range(6):
        part = field.isel(time=slice(2 * i, 2 * i + 2)).assign_coords(run=i)
        dataset = part.to_dataset().assign(area=field.lat * 2, top=part.max("time"))
        dataset.to_netcdf(tmp_path / f"{9 - i}.nc")
    data = opened(tmp_path, variables=["t"])
    assert_array_equal(values_of(data), field)
    assert_array_equal(data.labels.time, field.time)
    assert_array_equal(data.labels.run, np.arange(12) // 2)
    assert set(data.labels.coords) == {"lat", "lon", "time", "run", "area"}
    with ThreadPoolExecutor(4) as pool:
        for values in pool.map(values_of, [data] * 4):
            assert_array_equal(values, field)
    assert not [f for f in psutil.Process().open_files() if str(tmp_path) in f.path]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x.isel(time=slice(5, None)), "overlap in time"),
        (lambda x: x.assign_coords(lat=[10.0, 0, -11]), "coordinate lat: only one has -10.0, -11"),
        (lambda x: x.isel(lat=slice(None, None, -1)), "order differs"),
        (lambda x: x.rename("u"), "variables"),
        (lambda x: x.assign_attrs(units="K"), "units of t"),
        (lambda x: x.convert_calendar("noleap", align_on="date"), "calendars"),
    ],
)
def test_files_that_disagree_are_named(tmp_path, field, change, cause):
    field.isel(time=slice(6)).to_netcdf(tmp_path / "a.nc")
    change(field).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(MismatchError, match=cause) as error:
        opened(tmp_path)
    assert all(name in str(error.value) for name in ("a.nc", "b.nc"))
