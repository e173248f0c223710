import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import OptionError, StoreError

X = np.arange(60.0).reshape(12, 5)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.h5"


@pytest.mark.parametrize("storage", [{}, {"dtype": ">i2"}, {"chunks": (5, 2), "compression": 4}])
def test_the_only_matrix(path, storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/x", data=X, **storage)
        file["target"] = np.arange(12)
    assert_array_equal(values_of(opened(path)), X)
    cut_short(path, 10)
    with pytest.raises(StoreError, match=r"x\.h5"):
        opened(path)


def test_several_matrices_and_a_fill_value(path):
    with h5py.File(path, "w") as file:
        file["a"], file["g/b"] = X, X.astype("i2")
        file["g/b"].attrs.update({"_FillValue": 7, "scale_factor": 0.5})
    with pytest.raises(OptionError, match=r"\['a', 'g/b'\]"):
        opened(path)
    assert_array_equal(values_of(opened(path, variables=["g/b"])), np.where(X == 7, np.nan, X / 2))


def test_unwritten_chunks_are_not_zeros_unless_asked(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", X.shape, "f8", chunks=(6, 5))[:6] = X[:6]
    with pytest.raises(StoreError, match="never written"):
        opened(path)
    assert values_of(opened(path, absent_chunks="fill")).sum() == X[:6].sum()
