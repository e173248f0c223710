from decimal import Decimal

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from opened import cut_short, opened, values_of

from chunkpca.errors import InputError, OptionError, StoreError

X = np.random.default_rng(0).normal(size=(20_000, 20)).astype("f4")


@pytest.fixture
def frame():
    return pd.DataFrame(X[:30, :2], columns=["a.b", "a"]).assign(
        kind=pd.Categorical(list("xyz") * 10), day=pd.date_range("2024", periods=30)
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def test_a_folder_with_labels(tmp_path, frame):
    for i, rows in enumerate([slice(0, 20), slice(20, 20), slice(20, 30)]):
        frame[rows].to_parquet(tmp_path / f"part-{i}.parquet", row_group_size=7)
    data = opened(tmp_path)
    assert_array_equal(values_of(data), X[:30, :2], strict=True)
    assert data.arrays["data"].chunks[0] == (7, 7, 6, 7, 3)
    assert set(data.labels.coords) == {"feature", "kind", "day"}
    assert_array_equal(data.labels.kind, frame.kind)
    assert_array_equal(data.labels.day, frame.day)


@pytest.mark.parametrize(
    "index", [pd.Index(np.arange(30) ** 2), pd.RangeIndex(5, 35, name="id"), list("abc") * 10]
)
def test_an_index_is_no_feature(path, frame, index):
    frame.set_axis(index).to_parquet(path)
    data = opened(path)
    assert_array_equal(values_of(data), X[:30, :2])
    assert_array_equal(data.labels["sample"], index)


def test_types_and_nulls(path):
    columns = {"n": [2**40, None], "price": [Decimal("1.25"), None], "ok": [True, None]}
    pq.write_table(pa.table(columns | {"raw": [b"\xff", b""], "name": ["a", None]}), path)
    data = opened(path)
    assert_array_equal(values_of(data), [[2**40, 1.25], [np.nan, np.nan]])
    assert_array_equal(data.labels["name"], ["a", ""])
    assert "'raw'" in data.notes[0]
    assert_array_equal(values_of(opened(path, columns=["ok"])), [[1], [np.nan]])
    with pytest.raises(InputError, match=r"'name' .* not numbers"):
        opened(path, columns=["name"])


def test_an_id_is_refused(path, frame):
    frame.assign(n=np.arange(30)[::-1]).to_parquet(path)
    with pytest.raises(InputError, match="looks like an id"):
        opened(path)
    assert opened(path, exclude=["n"]).labels.n[0] == 29


def test_a_list_column_is_the_features(path):
    pq.write_table(pa.table({"id": [1, 2, 3], "e": [None, [1.0, 2], [3, None]]}), path)
    data = opened(path)
    assert_array_equal(values_of(data), [[np.nan, np.nan], [1, 2], [3, np.nan]])
    assert_array_equal(data.labels.id, [1, 2, 3])
    pq.write_table(pa.table({"e": [[1.0, 2], [3], [4, 5]], "f": [[1], [2], [3]]}), path)
    with pytest.raises(OptionError, match="Choose one"):
        opened(path)
    with pytest.raises(InputError, match=r"Row 1 .* 1 values in 'e', not 2"):
        values_of(opened(path, columns=["e"]))


@pytest.mark.parametrize("memory", [1 << 20, 1 << 30])
@pytest.mark.parametrize("lists", [False, True])
def test_a_row_group_of_any_size(path, lists, memory):
    columns = {f"c{j}": x for j, x in enumerate(X.T)}
    table = {"e": pa.FixedSizeListArray.from_arrays(X.ravel(), 20)} if lists else columns
    pq.write_table(pa.table(table), path)
    data = opened(path, memory=memory)
    assert_array_equal(values_of(data), X, strict=True)
    assert hasattr(data.arrays["data"], "tiles") == (memory > X.nbytes)


def test_a_url(frame):
    frame.to_parquet("memory://t.parquet")
    assert_array_equal(values_of(opened("memory://t.parquet")), X[:30, :2])
    fsspec.filesystem("memory").rm("t.parquet")


def test_damage(path):
    pq.write_table(pa.table({"a": X[:, 0]}), path, write_page_checksum=True)
    content = path.read_bytes()
    path.write_bytes(content[:500] + bytes(8) + content[508:])
    with pytest.raises(StoreError, match=r"t\.parquet"):
        values_of(opened(path))
    cut_short(path, 1)
    with pytest.raises(StoreError, match=r"t\.parquet"):
        opened(path)
