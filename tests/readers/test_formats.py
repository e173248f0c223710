import os
import sys

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal
from opened import opened, values_of

from chunkpca.errors import InputError, MismatchError, MissingExtraError, OptionError, StoreError
from chunkpca.readers.slicing import Window


@pytest.fixture
def folder(tmp_path):
    for i in (1, 2, 10):
        np.save(tmp_path / f"part-{i}.npy", np.full((2, 3), i))
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / "._part-1.npy").touch()
    return tmp_path


@pytest.mark.parametrize("pattern", ["", "part-*.npy"])
def test_folders_and_patterns_are_in_natural_order(folder, pattern):
    data = opened(folder / pattern)
    assert_array_equal(values_of(data)[:, 0], [1, 1, 2, 2, 10, 10])
    assert str(folder / "part-10.npy") in data.paths


def test_named_files_keep_their_order(folder):
    data = opened(folder / "part-2.npy", folder / "part-1.npy")
    assert_array_equal(values_of(data)[:, 0], [2, 2, 1, 1])


def test_a_name_with_brackets_and_a_capital_suffix(folder):
    path = (folder / "part-2.npy").rename(folder / "part-[1].NPY")
    assert values_of(opened(path))[0, 0] == 2


def test_zarr_is_known_by_its_metadata_and_joins(tmp_path):
    for i in (0, 1):
        zarr.create_array(tmp_path / f"{i}.csv", data=np.full((2, 3), i + 1.0))
    assert_array_equal(values_of(opened(tmp_path / "*.csv"))[:, 0], [1, 1, 2, 2])
    with pytest.raises(OptionError, match="no names"):
        opened(tmp_path / "0.csv", columns=["a"])


def test_wrong_paths(folder):
    (folder / "t.csv").write_text("a\n1\n")
    (folder / "link.npy").symlink_to(folder / "part-1.npy")
    (folder / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="absent"):
        opened(folder / "absent*.nc")
    with pytest.raises(MismatchError, match=r"NumPy but .*t\.csv is CSV"):
        opened(folder / "part-1.npy", folder / "t.csv")
    with pytest.raises(InputError, match="twice"):
        opened(folder / "part-1.npy", folder / "link.npy")
    with pytest.raises(InputError, match="no known format"):
        opened(folder / "_SUCCESS")
    with pytest.raises(InputError, match="holds no data files"):
        opened(folder / "empty")
    with pytest.raises(InputError, match="Download"):
        opened("memory://field.nc")


@pytest.mark.parametrize(
    "option", [{"variables": ["a"]}, {"columns": ["a"]}, {"absent_chunks": "fill"}]
)
def test_options_that_mean_nothing(folder, option):
    with pytest.raises(OptionError, match="means nothing for NumPy"):
        opened(folder, **option)


def test_the_stamp_follows_the_files(folder):
    stamp = opened(folder).stamp
    assert opened(folder).stamp == stamp
    os.utime(folder / "part-2.npy", (0, 0))
    assert opened(folder).stamp != stamp


@pytest.mark.parametrize("suffix", ["nc", "h5", "npy", "parquet", "csv.gz", "h5ad", "tif"])
@pytest.mark.parametrize("content", [b"", b"not that format at all"])
def test_other_content_is_named(tmp_path, suffix, content):
    (path := tmp_path / f"other.{suffix}").write_bytes(content)
    with pytest.raises((StoreError, InputError), match=path.name):
        opened(path)


def test_a_missing_extra_gives_its_command(tmp_path, monkeypatch):
    (tmp_path / "a.h5").touch()
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(MissingExtraError, match=r"\[hdf5\]"):
        opened(tmp_path / "a.h5")


@pytest.mark.parametrize(
    ("second", "axis", "at_once"), [("f8", 0, 1), ("f4", 0, None), ("f8", 1, None)]
)
def test_a_join_that_reads_in_place_holds_one_chunk_at_once(tmp_path, second, axis, at_once):
    for name, dtype in ("a", "f8"), ("b", second):
        zarr.create_array(tmp_path / f"{name}.zarr", data=np.ones((8, 4), dtype), chunks=(2, 4))
    (reader,) = opened(*sorted(tmp_path.iterdir()), sample_dims=[axis]).arrays.values()
    assert reader.at_once == at_once
    assert Window(reader, 0, slice(1, 7)).at_once == at_once
    assert Window(reader, 0, slice(1, 3)).at_once is None
