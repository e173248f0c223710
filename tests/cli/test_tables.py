import csv
import os
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from truth import decaying, reference

import chunkpca
from chunkpca.writers import rows

READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet, "tsv": pd.read_table}


def scores_of(x):
    return (x - x.mean(axis=0)) @ reference(x)[1].T


@pytest.mark.parametrize("suffix", READERS)
def test_scores_keep_their_dates_and_order(run, read, field, suffix):
    run(f"reduce field.zarr -k 2 --outliers -o s.{suffix} --model m.zarr")
    table, wanted = READERS[suffix](f"s.{suffix}"), scores_of(field.values.reshape(36, -1))
    assert list(table) == ["time", "PC1", "PC2", "reconstruction_error", "hotelling_t2"]
    np.testing.assert_array_equal(pd.to_datetime(table.time), field.time)
    np.testing.assert_allclose(table[["PC1", "PC2"]], wanted[:, :2])
    np.testing.assert_allclose(table.reconstruction_error, (wanted[:, 2:] ** 2).sum(axis=1))
    assert read("m.zarr").components.shape == (2, 3, 4)
    run(f"transform m.zarr field.zarr -o s.{suffix}", code=2)
    run(f"transform m.zarr field.zarr -o s.{suffix} --overwrite")
    assert list(READERS[suffix](f"s.{suffix}")) == ["time", "PC1", "PC2"]


def test_an_edited_csv_is_the_users(run, x):
    run("reduce x.npy -o s.csv")
    Path("s.csv").write_text(edited := Path("s.csv").read_text().replace("PC1", "age"))
    run("reduce x.npy -o s.csv --overwrite", code=2)
    assert Path("s.csv").read_text() == edited


def test_several_sample_dims_give_a_row_for_each_sample(run, field):
    run("reduce field.zarr --sample-dims lat --sample-dims time -k 1 -o s.parquet")
    table = pd.read_parquet("s.parquet").set_index(["time", "lat"])
    wanted = scores_of(field.values.reshape(-1, 4))[:, 0].reshape(36, 3)
    np.testing.assert_allclose(table.PC1.to_xarray().sel(lat=field.lat), wanted)


@pytest.mark.parametrize("table_bytes", [64, 1 << 20])
def test_tiles_of_an_unlabelled_array_are_labelled_by_position(run, monkeypatch, table_bytes):
    monkeypatch.setattr(rows, "TABLE_BYTES", table_bytes)
    values = decaying(70, 2).reshape(7, 10, 2)
    chunkpca.write(da.from_array(values, (3, 4, 1)), "s.csv")
    table = pd.read_csv("s.csv", index_col=[0, 1])
    assert table.index.is_monotonic_increasing == (table_bytes > 64)
    np.testing.assert_allclose(table.sort_index(), values.reshape(70, 2))


def test_labels_stay_text_in_a_spreadsheet(run):
    labels = ["=1+1", "+a", "-b", "@c", "\t=d", " =e", 'plain, "quoted"']
    frame = pd.DataFrame(decaying(7, 2), columns=["a", "b"]).assign(**{"=name": labels})
    frame.to_parquet("x.parquet")
    run("reduce x.parquet -o s.csv")
    run("reduce x.parquet -o s.parquet")
    with open("s.csv", newline="") as file:
        first = [row[0] for row in csv.reader(file)]
    assert first == ["'=name", *(f"'{label}" for label in labels[:-1]), labels[-1]]
    assert pd.read_parquet("s.parquet")["=name"].tolist() == labels


def test_awkward_labels_and_complex_values(run):
    coords = {
        "time": xr.date_range("2000-02-29", periods=2, calendar="360_day", use_cftime=True),
        "member": "r1",
        "lead": ("time", pd.to_timedelta([1, 2], "h")),
        "PC1_real": ("time", np.array([b"a", None])),
        "mode": [1],
    }
    scores = xr.DataArray([[1 + 2j], [np.nan]], coords, ("time", "mode"), "scores")
    chunkpca.write(scores, "s.csv")
    assert Path("s.csv").read_text().replace('"', "").splitlines() == [
        "time,member,lead,PC1_real_label,PC1_real,PC1_imag",
        "2000-02-29 00:00:00,r1,0 days 01:00:00,a,1,2",
        "2000-02-30 00:00:00,r1,0 days 02:00:00,,,0",
    ]


def test_frames_keep_their_index_and_columns(run):
    index = pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]], names=["site", "visit"])
    frame = pd.DataFrame(decaying(6, 2), index, ["p", "q"])
    pca = chunkpca.PCA().fit(frame)
    chunkpca.write(pca.inverse_transform(pca.transform(frame)), "r.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("r.parquet").set_index(index.names), frame)
    chunkpca.write(np.zeros((0, 2)), "empty.csv")
    assert list(pd.read_csv("empty.csv")) == ["PC1", "PC2"]


def test_blocks_are_streamed_and_a_failure_leaves_nothing(run):
    written = []

    def block(values):
        written.append(sum(path.stat().st_size for path in Path().rglob("s.parquet")))
        if len(written) == 40:
            raise OSError("gone")
        return np.random.default_rng(len(written)).random(values.shape)

    lazy = da.zeros((1 << 22, 4), chunks=(1 << 15, 4)).map_blocks(block, meta=np.empty((0, 0)))
    with pytest.raises(OSError, match="gone"), dask.config.set(num_workers=2):
        chunkpca.write(lazy, "s.parquet")
    assert written[39] > 25 << 20
    assert not os.listdir()
