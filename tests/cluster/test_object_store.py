"""Whole jobs in an S3 bucket."""

from signal import SIGKILL

import killing
import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from s3 import s3, s3_endpoint  # noqa: F401
from truth import assert_right, decaying

import chunkpca
from chunkpca.cli import main

X = decaying(1200, 6)


@pytest.fixture
def bucket(s3):  # noqa: F811
    for name, x in ("a", X[:1000]), ("b", X[1000:]):
        url = f"{s3.url}/{name}.zarr"
        zarr.create_array(url, data=x, chunks=(100, 6), storage_options=s3.options)
    return s3


def run(bucket, line):
    words = [word.replace("@", f"{bucket.url}/") for word in line.split()]
    flags = [f"--storage-option={name}={value}" for name, value in bucket.options.items()]
    return CliRunner().invoke(main, words + flags, catch_exceptions=False)


def test_reduce_then_update(bucket):
    assert run(bucket, "reduce @a.zarr -k 3 -o @out").exit_code == 0
    for line, words in [
        ("reduce @a.zarr -k 2 -o @out --overwrite", "--overwrite is refused"),
        ("update @out @b.zarr", "with -o"),
        ("update @out @a.zarr -o @new", "already seen"),
    ]:
        result = run(bucket, line)
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    assert run(bucket, "update @out @b.zarr -o @new").exit_code == 0
    old, new = (
        chunkpca.load(f"{bucket.url}/{name}", storage_options=bucket.options)
        for name in ("out", "new")
    )
    assert_right(old, X[:1000])
    assert_right(new, X)
    scores = xr.open_zarr(f"{bucket.url}/out", storage_options=bucket.options).scores
    np.testing.assert_allclose(scores, old.transform(X[:1000]))


def test_parts(bucket):
    for i in 0, 1:
        assert run(bucket, f"fit @a.zarr @b.zarr --part {i}/2 -o @part{i}").exit_code == 0
    parts = [f"{bucket.url}/part{i}" for i in (0, 1)]
    assert_right(chunkpca.merge(parts, storage_options=bucket.options), X)


def test_a_killed_write_leaves_nothing_that_opens(bucket, tmp_path):
    pca, output = chunkpca.PCA(3).fit(X), f"{bucket.url}/scores"
    pca.save(tmp_path / "model")
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(100, 6))
    call = killing.score, tmp_path / "model", tmp_path / "x.zarr", output, bucket.options
    assert killing.run(*call, signal=SIGKILL, after=4).code == -SIGKILL
    assert bucket.fs.find(f"{output}/scores")
    with pytest.raises((FileNotFoundError, ValueError)):
        zarr.open_group(output, mode="r", storage_options=bucket.options)
    resumed = killing.run(*call)
    assert (resumed.code, resumed.rows < len(X)) == (0, True)
    scores = xr.open_zarr(output, storage_options=bucket.options).scores
    np.testing.assert_allclose(scores, pca.transform(X))
