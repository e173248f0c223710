"""No sample counts twice, and no new sample is taken for an old one."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from truth import assert_right, decaying

import chunkpca
from chunkpca import PCA
from chunkpca.errors import MismatchError, NotFittedError, OptionError

X, Y = decaying(40, 4), decaying(40, 4, seed=1)
DAYS = pd.date_range("2001-01-01", periods=40)
NAMES = [f"patient {i}" for i in range(40)]
CLASSES = ["setosa", "virginica"] * 20


def frame(values, index=None):
    return pd.DataFrame(values, index, list("abcd"))


def series(values, time=DAYS, **coords):
    return xr.DataArray(values, {"time": time, **coords}, ("time", "x"))


def ensemble(values, members):
    coords = {"member": members, "time": DAYS[:20]}
    return xr.DataArray(values.reshape(2, 20, 4), coords, ("member", "time", "x"))


def undecoded(values, since):
    return series(values, ("time", np.arange(40), {"units": f"days since {since}"}))


def grid(values):
    coords = {"i": np.arange(5), "j": np.arange(8)}
    return xr.DataArray(values.reshape(5, 8, 4), coords, ("i", "j", "x"))


REPEATS = {
    "dates": (series(X), series(Y)[35:]),
    "one date as a scalar": (series(X), series(Y)[7]),
    "dates in other units": (series(X), series(Y, DAYS.as_unit("s"))),
    "the same member": (series(X, member=1), series(Y, member=1)),
    "a member of an ensemble": (ensemble(X, [0, 1]), series(Y, member=1)),
    "names": (frame(X, NAMES), frame(Y, NAMES).iloc[3:4]),
    "ids": (frame(X, pd.Index(range(500, 540), name="id")),) * 2,
    "undecoded times": (undecoded(X, 2000), undecoded(Y, 2000)),
}
NEW = {
    "arrays": (X, X),
    "default indexes": (frame(X), frame(Y)),
    "shuffled default indexes": (frame(X).iloc[::-1], frame(Y).iloc[5:]),
    "row numbers": tuple(frame(v, pd.Index(range(1, 41), name="row")) for v in (X, Y)),
    "classes": (frame(X, CLASSES), frame(Y, CLASSES)),
    "dates that rows share": (frame(X, DAYS[:10].repeat(4)), frame(Y, DAYS[9:19].repeat(4))),
    "later dates": (series(X)[:20], series(X)[20:]),
    "another member": (series(X, member=1), series(X, member=2)),
    "other members": (ensemble(X, [0, 1]), ensemble(Y, [2, 3])),
    "times from another origin": (undecoded(X, 2000), undecoded(Y, 2001)),
    "positions": (grid(X), grid(Y)),
}


def start(data):
    dims = [dim for dim in data.dims if dim != "x"] if hasattr(data, "dims") else None
    return PCA(sample_dims=dims).partial_fit(data)


@pytest.mark.parametrize("case", REPEATS)
def test_repeats_are_refused(case):
    first, second = REPEATS[case]
    pca = start(first)
    with pytest.raises(MismatchError, match="already seen"):
        pca.partial_fit(second)
    assert pca.n_samples_ == 40


@pytest.mark.parametrize("case", NEW)
def test_new_samples_are_taken(case):
    first, second = NEW[case]
    pca = start(first).partial_fit(second)
    assert pca.n_samples_ == (first.size + second.size) / 4
    assert chunkpca.merge([start(first), start(second)]).n_samples_ == pca.n_samples_


def test_samples_that_did_not_count_may_come_again():
    pca = PCA().partial_fit(series(X) * np.nan).partial_fit(series(X), None, np.arange(40) < 20)
    assert_right(pca.partial_fit(series(X)[20:]), X)


def test_a_model_and_its_descendants_merge_only_once(tmp_path):
    pca = PCA().fit(X)
    pca.save(tmp_path / "model")
    for twin in pca, tmp_path / "model", chunkpca.load(tmp_path / "model").partial_fit(Y):
        with pytest.raises(MismatchError, match="already seen"):
            chunkpca.merge([pca, twin])


WRITERS = {
    "default.csv": lambda path, v: frame(v).to_csv(path),
    "from_r.csv": lambda path, v: frame(v, [str(i + 1) for i in range(len(v))]).to_csv(path),
    "classes.csv": lambda path, v: frame(v).assign(kind=CLASSES).to_csv(path, index=False),
    "table.parquet": lambda path, v: frame(v).to_parquet(path),
    "array.npy": np.save,
    "array.zarr": lambda path, v: zarr.create_array(path, data=v, chunks=(4, 4)),
}


def copy(path, target):
    target.parent.mkdir(exist_ok=True)
    (shutil.copytree if path.is_dir() else shutil.copy)(path, target)
    return target


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_counts_once_under_any_name(name, tmp_path):
    a, b = tmp_path / f"a_{name}", tmp_path / f"b_{name}"
    WRITERS[name](a, X)
    WRITERS[name](b, Y)
    PCA().fit(a).save(tmp_path / "model")
    pca = chunkpca.load(tmp_path / "model")
    for again in a, copy(a, tmp_path / f"c_{name}"), [b, a]:
        with pytest.raises(MismatchError, match="already seen"):
            pca.partial_fit(again)
    assert_right(pca.partial_fit(b), np.vstack([X, Y]))


def test_large_files_that_are_mostly_blank_are_not_taken_for_copies(tmp_path):
    pca = PCA()
    for row in 100, 200:
        x = np.zeros((50_000, 4))
        x[row : row + 40] = X
        np.save(tmp_path / f"{row}.npy", x)
        pca.partial_fit(tmp_path / f"{row}.npy")
    assert pca.n_samples_ == 100_000


def test_a_table_with_the_same_names_is_a_repeat(tmp_path):
    frame(X).assign(name=NAMES).to_csv(tmp_path / "a.csv", index=False)
    frame(X).assign(name=NAMES)[10:].to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(MismatchError, match="30 of these samples"):
        PCA().fit(tmp_path / "a.csv").partial_fit(tmp_path / "b.csv")


def parts(source, count, **options):
    return [PCA(**options).partial_fit(source, part=(i, count)) for i in range(count)]


@pytest.mark.parametrize("count", [1, 3, 45])
@pytest.mark.parametrize("source", [X, series(X), frame(X, DAYS), series(X).chunk(time=3)])
def test_parts_equal_one_fit(source, count):
    merged = chunkpca.merge(parts(source, count, scale=True)[::-1])
    assert_right(merged, X, scale=True)


def test_parts_take_their_own_weights_and_groups():
    field, options = ensemble(X, [0, 1]), {"sample_dims": ("time", "member"), "anomalies": "member"}
    w = np.arange(40) % 3
    models = [PCA(**options).partial_fit(field, None, w, part=(i, 3)) for i in range(3)]
    whole = PCA(**options).fit(field, None, w).explained_variance_
    np.testing.assert_allclose(chunkpca.merge(models).explained_variance_, whole, rtol=1e-9)


@pytest.mark.parametrize("name", ["default.csv", "array.zarr"])
def test_parts_agree_when_each_node_has_its_own_copy(name, tmp_path):
    WRITERS[name](source := tmp_path / name, X)
    for i, memory in enumerate(["200MB", "2GB"]):
        own = copy(source, tmp_path / f"node{i}" / name)
        PCA(memory=memory).partial_fit(own, part=(i, 2)).save(tmp_path / f"part{i}")
    merged = chunkpca.merge([tmp_path / "part0", tmp_path / "part1"])
    assert_right(merged, X)
    with pytest.raises(MismatchError, match="already seen"):
        merged.partial_fit(source)


def test_a_part_gives_no_results(tmp_path):
    parts(X, 3)[1].save(tmp_path / "part")
    assert "components" not in xr.open_zarr(tmp_path / "part")
    with pytest.raises(NotFittedError, match="Part 0/3, 2/3 is missing"):
        chunkpca.load(tmp_path / "part").transform(X)


def test_wrong_sets_of_parts_are_refused():
    (a, b, c), others = parts(X, 3), parts(Y, 3)
    for models, words in [
        ([a, c], "Part 1/3 is missing"),
        ([a, b, b, c], "Part 1/3 is given twice"),
        ([a, b, others[2]], "different data"),
        ([a, parts(X, 2)[1]], "different ways"),
    ]:
        with pytest.raises(MismatchError, match=words):
            chunkpca.merge(models)
    assert_right(chunkpca.merge([a, *others, b, c]), np.vstack([X, Y]))
    with pytest.raises(OptionError, match="no part 3/3"):
        PCA().partial_fit(X, part=(3, 3))
