import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from opened import opened, values_of

f4, f8 = np.float32, np.float64


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")
@pytest.mark.parametrize("stored", ["i1", "i2", "i4", "f4", "f8"])
@pytest.mark.parametrize(
    "attrs",
    [
        {"scale_factor": f4(0.1)},
        {"add_offset": f4(0.1)},
        {"scale_factor": f4(0.1), "add_offset": f4(3), "missing_value": [7, -3]},
        {"scale_factor": f4(0.1), "add_offset": f8(3)},
        {"scale_factor": f8(0.1), "missing_value": 7.5},
        {"missing_value": 1e20},
        {"missing_value": 7, "_Unsigned": "true"},
    ],
)
def test_netcdf_is_unpacked_as_xarray_unpacks_it(tmp_path, stored, attrs):
    with netCDF4.Dataset(path := tmp_path / "x.nc", "w") as file:
        file.createDimension("time", 700)
        file.createDimension("x", 100)
        variable = file.createVariable("v", stored, ("time", "x"))
        variable[:] = np.arange(70_000).reshape(700, 100) % 201 - 100
        variable.setncatts(attrs)
    assert_array_equal(values_of(opened(path)), xr.load_dataarray(path).values, strict=True)


def test_a_mark_that_the_stored_type_cannot_hold_hides_no_zeros(tmp_path):
    counts = np.arange(6, dtype="i2").reshape(3, 2)
    zarr.create_array(path := tmp_path / "x.zarr", data=counts, attributes={"missing_value": 1e20})
    assert_array_equal(values_of(opened(path)), counts)
