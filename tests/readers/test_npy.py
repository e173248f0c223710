import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import InputError, MismatchError, StoreError


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", "u1", "?", "c8"])
def test_layouts_and_types(tmp_path, order, dtype):
    x = np.random.default_rng(0).integers(0, 9, (7, 5, 3)).astype(dtype, order)
    np.save(tmp_path / "x.npy", x)
    assert_array_equal(values_of(opened(tmp_path / "x.npy")), x)


@pytest.mark.parametrize("order", "CF")
def test_reading_leaves_nothing_resident(tmp_path, order):
    np.save(tmp_path / "x.npy", np.ones((8000, 1000), order=order))
    reader, process = opened(tmp_path / "x.npy").arrays["data"], psutil.Process()
    before = process.memory_info().rss
    assert reader.read((slice(0, 8000), slice(3, 5))).sum() == 16000
    assert process.memory_info().rss - before < 16e6


def test_files_join_along_the_sample_axis_in_a_common_type(tmp_path):
    a, b = np.arange(6).reshape(2, 3), np.full((2, 4), 0.5, "f4")
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    assert_array_equal(values_of(opened(tmp_path, sample_dims=[1])), np.hstack([a, b]))
    with pytest.raises(MismatchError, match=r"b\.npy and .*a\.npy disagree in shape"):
        opened(tmp_path)


@pytest.mark.parametrize(("x", "cause"), [([{}], "pickled"), (["a"], "<U1"), (1.0, "single")])
def test_other_things_than_numbers(tmp_path, x, cause):
    np.save(tmp_path / "x.npy", x)
    with pytest.raises(InputError, match=cause):
        opened(tmp_path / "x.npy")


def test_cut_short_before_or_after_opening(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones((9, 4)))
    data = opened(path)
    cut_short(path, 8)
    with pytest.raises(StoreError, match=r"x\.npy"):
        values_of(data)
    with pytest.raises(StoreError, match=r"x\.npy"):
        opened(path)
