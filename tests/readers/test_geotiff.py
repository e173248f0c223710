import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import StoreError

X = np.random.default_rng(0).integers(0, 50, (40, 35, 3)).astype("i2")


def write(path, top=900, **options):
    transform = rasterio.Affine(10, 0, 500, 0, -10, top)
    with rasterio.open(
        path, "w", "GTiff", 35, 40, 3, "EPSG:32633", transform, X.dtype, **options
    ) as image:
        image.descriptions = ("red", "green", "nir")
        image.write(X.transpose(2, 0, 1))
    return path


def test_the_real_scene(realdata):
    data = opened(realdata / "L7_ETMs.tif")
    truth = np.load(realdata / "L7_ETMs.npy")
    assert_array_equal(values_of(data), truth, strict=True)
    assert_array_equal(values_of(opened(realdata / "L7_ETMs.npy")), truth, strict=True)
    assert (data.labels.data.dims, data.sample_dims) == (("y", "x", "band"), ("y", "x"))
    with rasterio.open(realdata / "L7_ETMs.tif") as image:
        assert_allclose([data.labels.x[7], data.labels.y[5]], image.xy(5, 7))
        assert rasterio.CRS.from_wkt(data.labels.data.crs) == image.crs


def test_nodata_scales_and_named_bands(tmp_path):
    path = write(tmp_path / "a.tif", nodata=7, tiled=True, blockxsize=16, blockysize=16)
    with rasterio.open(path, "r+") as image:
        image.scales, image.offsets = (1, 1, 0.5), (0, 0, 3)
    data = opened(path, columns=["nir", "red"])
    truth = np.where(X == 7, np.nan, X)[..., [2, 0]] * [0.5, 1] + [3, 0]
    assert_array_equal(values_of(data), truth)
    assert data.arrays["data"].chunks == ((16, 16, 8), (16, 16, 3), (2,))


def test_strips_join_from_north_to_south(tmp_path):
    write(tmp_path / "a.tif", top=500)
    write(tmp_path / "b.tif", top=900, nodata=0)
    data = opened(tmp_path)
    assert_array_equal(data.labels.y, np.arange(895, 100, -10))
    assert_array_equal(values_of(data), np.vstack([np.where(X, X, np.nan), X]))


@pytest.mark.parametrize("options", [{}, {"compress": "deflate"}])
def test_cut_short(tmp_path, options):
    cut_short(path := write(tmp_path / "a.tif", **options), 100)
    with pytest.raises(StoreError, match=r"a\.tif"):
        values_of(opened(path))
