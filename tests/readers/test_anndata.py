import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_array_equal
from opened import opened, values_of
from scipy import sparse

from chunkpca.errors import BudgetError, OptionError, StoreError
from chunkpca.readers.anndata import open_anndata_group
from chunkpca.readers.request import Request

pytestmark = pytest.mark.filterwarnings(
    "ignore::anndata.OldFormatWarning", "ignore:Writing zarr v2"
)

X = np.random.default_rng(0).poisson(0.5, (9, 6)).astype("f4")


def write(path, form=sparse.csr_matrix, cells="abcdefghi"):
    obs = pd.DataFrame({"kind": pd.Categorical([*"xyxyxyxy", None]), "n": range(9)}, list(cells))
    data = anndata.AnnData(form(X), obs, pd.DataFrame(index=list("UVWXYZ")))
    data.layers["twice"], data.obsm["few"] = form(2 * X), X[:, :2]
    (data.write_zarr if path.suffix == ".zarr" else data.write_h5ad)(path)
    return path


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_matrix, sparse.csc_matrix])
def test_values_labels_and_choices(tmp_path, form, suffix):
    data = opened(path := write(tmp_path / f"a.{suffix}", form))
    assert_array_equal(values_of(data), X)
    assert data.arrays["data"].density == (None if form is np.array else np.mean(X != 0))
    assert "".join(data.labels["sample"].values) == "abcdefghi"
    assert list(data.labels.kind.values) == [*"xyxyxyxy", ""]
    some = opened(path, variables=["twice"], columns=list("VXYZ"), exclude=["Y"])
    assert_array_equal(values_of(some), 2 * X[:, [1, 3, 5]])
    assert "".join(some.labels.feature.values) == "VXZ"
    assert some.stamp != data.stamp
    assert_array_equal(values_of(opened(path, variables=["obsm/few"])), X[:, :2])
    with pytest.raises(OptionError, match="layers/twice"):
        opened(path, variables=["thrice"])


def test_sparse_files_join(tmp_path):
    write(tmp_path / "a.h5ad")
    write(tmp_path / "b.h5ad", cells="ABCDEFGHI")
    assert_array_equal(values_of(opened(tmp_path)), np.vstack([X, X]))


def test_real_files(realdata):
    path = realdata / "dentategyrus_100obs.h5ad"
    data, truth = opened(path), anndata.read_h5ad(path)
    assert_array_equal(values_of(data), truth.X.toarray())
    assert_array_equal(data.labels.feature, truth.var_names)
    group = zarr.open_group(realdata / "10x-10k-subset.zarr", mode="r")
    data = open_anndata_group(group, Request((), 1 << 28))
    assert_array_equal(data.arrays["data"].read((slice(0, 9), slice(0, 1000))), group["X"][:9])
    assert data.labels.feature[0] == "Xkr4"


@pytest.mark.parametrize(("name", "value"), [("indices", 6), ("indices", -1), ("indptr", 999)])
def test_damaged_structure(tmp_path, name, value):
    with h5py.File(path := write(tmp_path / "a.h5ad"), "a") as file:
        file["X"][name][3] = value
    with pytest.raises(StoreError, match=r"a\.h5ad .* sparse matrix"):
        values_of(opened(path))


def test_a_claimed_shape_is_checked_first(tmp_path):
    with h5py.File(path := write(tmp_path / "a.h5ad"), "a") as file:
        file["X"].attrs["shape"] = (9, 10**12)
    with pytest.raises(BudgetError):
        opened(path)
