import asyncio
import pickle
import shutil
import subprocess
import sys
import threading
import warnings
from collections import Counter

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from s3 import s3, s3_endpoint  # noqa: F401
from zarr.codecs import BloscCodec
from zarr.storage import LocalStore, WrapperStore

from chunkpca.errors import InputError, OptionError, StoreError
from chunkpca.readers.request import Request
from chunkpca.readers.zarr import of_array, of_group, open_zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

X = np.random.default_rng(0).normal(size=(20, 6))
LAYOUTS = {
    "v2": {"zarr_format": 2},
    "v2 by columns": {"zarr_format": 2, "order": "F"},
    "v2 blosc": {"zarr_format": 2, "compressors": {"id": "blosc", "cname": "lz4"}},
    "v3": {},
    "v3 raw": {"compressors": None},
    "v3 blosc": {"compressors": BloscCodec(cname="lz4")},
    "sharded": {"shards": (8, 6)},
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.zarr"


def opened(path, **options):
    return open_zarr(Request((str(path),), 10**8, **options))


def values(data):
    (reader,) = data.arrays.values()
    return reader.read(tuple(slice(0, n) for n in reader.shape))


def field():
    sst = np.random.default_rng(1).uniform(270, 300, (3, 4, 6)).round(2)
    sst[0, 0] = np.nan
    return xr.Dataset(
        {
            "sst": (("lat", "lon", "time"), sst, {"units": "K", "grid_mapping": "crs"}),
            "limits": (("lat", "two"), np.ones((3, 2))),
            "crs": ((), 0),
        },
        {
            "lat": ("lat", [-10.0, 0.0, 10.0], {"bounds": "limits"}),
            "time": xr.date_range("2000", periods=6, freq="MS", calendar="noleap"),
            "basin": (("lat", "lon"), np.full((3, 4), "Pacific", object)),
            "depth": 0,
        },
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_box_is_read_into_the_callers_buffer(path, layout):
    zarr.create_array(path, data=X.astype(">f8"), chunks=(4, 3), **LAYOUTS[layout])
    data = opened(path)
    assert (data.kind, data.labels, data.paths, data.notes) == ("array", None, (str(path),), ())
    (reader,) = pickle.loads(pickle.dumps(data.arrays)).values()
    assert reader.chunks == ((4,) * 5, (3, 3))
    out = np.empty((14, 4))
    assert reader.read((slice(3, 17), slice(1, 5)), out) is out
    np.testing.assert_array_equal(out, X[3:17, 1:5])


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768},
        {"dtype": "u2", "scale_factor": 0.01, "_FillValue": 0},
        {"dtype": "i2", "_FillValue": -1},
        {"dtype": "i4", "missing_value": -1},
        {"dtype": "f4", "_FillValue": 1e20},
    ],
)
def test_values_and_labels_are_xarrays(path, version, encoding):
    field().to_zarr(path, zarr_format=version, encoding={"sst": encoding})
    data, truth = opened(path), xr.open_zarr(path).sst
    assert data.kind == "dataarray"
    assert values(data).dtype == truth.dtype
    xr.testing.assert_identical(data.labels.sst.copy(data=values(data)), truth)
    assert np.isnan(values(data)).sum() == 6


@pytest.mark.parametrize("attributes", [{}, {"_ARRAY_DIMENSIONS": ["cell", "gene"]}])
def test_zeros_are_counts(path, attributes):
    counts = np.array([[0, 1], [0, 2]], "i4")
    zarr.create_array(path, data=counts, chunks=(2, 1), zarr_format=2, attributes=attributes)
    data = opened(path)
    assert values(data).dtype == counts.dtype
    np.testing.assert_array_equal(values(data), counts)
    assert data.notes[0].startswith("1 of 2 chunks")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{}, {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -9}]
)
def test_absent_chunks_are_gaps_where_the_fill_says_so(path, version, encoding):
    field().to_zarr(path, zarr_format=version, encoding={"sst": encoding | {"chunks": (3, 4, 2)}})
    truth = xr.open_zarr(path).sst.values
    truth[..., 2:4] = np.nan
    (path / "sst" / ("0.0.1" if version == 2 else "c/0/0/1")).unlink()
    data = opened(path)
    np.testing.assert_array_equal(values(data), truth)
    assert data.notes[0].startswith("1 of 3 chunks")
    assert "missing data" in data.notes[0]


@pytest.mark.parametrize("layout", ["v2", "v3", "sharded"])
def test_unwritten_samples_are_ambiguous(path, layout):
    array = zarr.create_array(path, shape=X.shape, dtype="f8", chunks=(4, 3), **LAYOUTS[layout])
    array[:4], array[8:16] = X[:4], X[8:16]
    with pytest.raises(StoreError, match=r"Samples 4 to 7, 16 to 19 .*--absent-chunks fill"):
        opened(path)
    for options in ({"absent_chunks": "fill"}, {"sample_dims": (1,)}):
        data = opened(path, **options)
        np.testing.assert_array_equal(values(data), array[:])
        assert data.notes[0].startswith("4 of 10 chunks")


def test_samples_lie_along_time(path):
    counts = xr.Dataset({"n": (("site", "time"), np.ones((2, 6), int))})
    counts.to_zarr(path, encoding={"n": {"chunks": (2, 2)}})
    (path / "n/c/0/2").unlink()
    with pytest.raises(StoreError, match="Samples 4 to 5 "):
        opened(path)
    assert values(opened(path, sample_dims=("site",))).sum() == 8


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", ["truncated", "empty", "missing"])
def test_a_chunk_damaged_after_opening_is_named(path, layout, fault):
    zarr.create_array(path, data=X, chunks=(4, 3), **LAYOUTS[layout])
    data = opened(path)
    chunk = path / (key := "1.0" if "v2" in layout else "c/1/0")
    stored = chunk.read_bytes()
    chunk.unlink()
    if fault != "missing":
        chunk.write_bytes(stored[:-8] if fault == "truncated" else b"")
    with pytest.raises(StoreError, match=f"Chunk {key} of .*in.zarr is {fault}"):
        values(data)
    if fault == "empty":
        with pytest.raises(StoreError, match=f"Chunk {key} "):
            opened(path)


def test_the_choice_of_variable(path):
    field().assign(wind=("time", np.arange(6.0))).to_zarr(path)
    zarr.open_group(path).create_array("layers/counts", data=X)
    zarr.consolidate_metadata(path)
    with pytest.raises(InputError, match=r"--variable among: sst, wind\."):
        opened(path)
    with pytest.raises(OptionError, match=r"no array 'layers'.*layers/counts"):
        opened(path, variables=("layers",))
    with pytest.raises(InputError, match="holds text"):
        opened(path, variables=("basin",))
    both = opened(path, variables=("wind", "sst"))
    assert (both.kind, list(both.arrays)) == ("dataset", ["wind", "sst"])
    assert both.stamp != opened(path, variables=("sst",)).stamp
    np.testing.assert_array_equal(values(opened(path, variables=("layers/counts",))), X)


def test_time_that_cannot_be_decoded_stays_as_numbers(path):
    time = xr.Variable("time", np.arange(6.0), {"units": "months since 1960-01-01"})
    field().assign_coords(time=time).to_zarr(path)
    assert opened(path).labels.time.variable.identical(time)


def test_the_stamp_follows_the_files(path):
    array = zarr.create_array(path, data=X, chunks=(4, 3))
    before = opened(path).stamp
    assert opened(path).stamp == before
    array[0] = 1
    assert opened(path).stamp != before


class Counting(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.gets, self.failure = Counter(), None

    async def get(self, key, prototype, byte_range=None):
        if "sst/c/" in key:
            self.gets[key] += 1
            if self.failure:
                raise self.failure
        return await super().get(key, prototype, byte_range)


def test_each_chunk_is_got_once_from_the_users_store(path):
    field().to_zarr(path, encoding={"sst": {"chunks": (3, 4, 2)}})
    store = Counting(LocalStore(path))
    group = zarr.open_group(store)
    inputs = [of_group(group, Request((), 10**8)), of_array(group["sst"])]
    assert not store.gets
    for reads, data in enumerate(inputs, 1):
        np.testing.assert_array_equal(values(data), field().sst)
        assert list(store.gets.values()) == [reads] * 3
    store.failure = TimeoutError("the network, not the chunk")
    with pytest.raises(TimeoutError):
        values(data)


def test_a_local_read_stays_on_its_thread_and_leaves_the_settings(path, monkeypatch):
    zarr.create_array(path, data=X, chunks=(4, 3))
    data, threads, settings = opened(path), set(), repr(zarr.config.config)
    decode = numcodecs.Zstd.decode

    def spy(*args, **options):
        threads.add(threading.current_thread())
        return decode(*args, **options)

    monkeypatch.setattr(numcodecs.Zstd, "decode", spy)
    np.testing.assert_array_equal(values(data), X)
    assert threads == {threading.current_thread()}
    assert repr(zarr.config.config) == settings


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("rows", [3, 5])
def test_a_sound_chunk_of_the_wrong_size_is_not_taken(path, version, rows):
    """Chunks are decoded into reused memory, where a short one would leave old values."""
    codec = numcodecs.Zstd() if version == 2 else zarr.codecs.ZstdCodec()
    zarr.create_array(path, data=X, chunks=(4, X.shape[1]), zarr_format=version, compressors=codec)
    key = "1.0" if version == 2 else "c/1/0"
    (path / key).write_bytes(numcodecs.Zstd().encode(np.ascontiguousarray(X[:rows])))
    with pytest.raises(StoreError, match=key):
        values(opened(path))


def test_reading_works_inside_a_notebooks_event_loop(path):
    zarr.create_array(path, data=X, chunks=(4, 3))

    async def cell():
        return values(opened(path))

    np.testing.assert_array_equal(asyncio.run(cell()), X)


def test_a_zip_file(path):
    field().to_zarr(path, consolidated=False)
    data = opened(shutil.make_archive(str(path), "zip", path))
    np.testing.assert_array_equal(values(pickle.loads(pickle.dumps(data))), field().sst)


def test_an_object_store(s3):  # noqa: F811
    url = f"{s3.url}/in.zarr"
    zarr.create_array(url, data=X, chunks=(4, 3), shards=(8, 6), storage_options=s3.options)
    data = opened(url, storage_options=s3.options)
    assert data.paths == (url,)
    np.testing.assert_array_equal(values(pickle.loads(pickle.dumps(data))), X)
    s3.fs.rm(f"{url}/c/1/0")
    with pytest.raises(StoreError, match="Samples 8 to 15 "):
        opened(url, storage_options=s3.options)
    with pytest.raises(FileNotFoundError):
        opened(f"{s3.url}/absent.zarr", storage_options=s3.options)


def test_a_folder_that_is_no_store(tmp_path):
    with pytest.raises(StoreError, match="not a Zarr store"):
        opened(tmp_path)


def test_old_anndata(realdata):
    store = realdata / "10x-10k-subset.zarr"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for variables in ((), ("X",)):
            np.testing.assert_array_equal(
                values(opened(store, variables=variables)), zarr.open_array(store / "X")[:]
            )
    with pytest.raises(InputError, match="not numbers"):
        opened(store, variables=("obs",))


def test_a_bare_array_needs_neither_xarray_nor_dask(path):
    zarr.create_array(path, data=X)
    script = (
        "import sys; from chunkpca.readers.zarr import Request, open_zarr;"
        "open_zarr(Request((sys.argv[1],), 1)); print({'xarray', 'dask'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"
