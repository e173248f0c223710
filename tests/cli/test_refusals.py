"""Bad input: a short message, the right exit code, and nothing written or lost."""

import errno
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from s3 import s3, s3_endpoint  # noqa: F401
from truth import reference

from chunkpca.cli.spelling import in_flags


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("reduce nowhere.zarr -o o.zarr", "nowhere.zarr"),
        ("reduce x.npy -k 7 -o o.zarr", "7"),
        ("reduce x.npy -k 0 -o o.zarr", "a count"),
        ("reduce x.npy -k 1.5 -o o.zarr", "a share"),
        ("reduce x.npy -k nan -o o.zarr", "a share"),
        ("reduce x.npy --memory lots -o o.zarr", "512MB"),
        ("reduce x.npy --memory 4000 -o o.zarr", "its unit"),
        ("reduce x.npy --solver sketch -o o.zarr", "--solver sketch needs a count"),
        ("reduce x.npy --batch-size 9 -o o.zarr", "--batch-size belongs to --solver gradient."),
        ("transform s.csv m.zarr -o o.zarr", "--model"),
        ("reduce x.npy --memory 1kB -o o.zarr", "--memory"),
        ("reduce x.npy --weights coslat -o o.zarr", "latitude"),
        ("reduce x.npy --weights none.npy -o o.zarr", "none.npy"),
        ("reduce x.npy --weights text.npy -o o.zarr", "text.npy"),
        ("reduce x.npy --sample-weight n -o o.zarr", "--sample-weight"),
        ("reduce x.npy --variable X -o o.zarr", "--variable"),
        ("reduce x.npy --storage-option anon -o o.zarr", "KEY=VALUE"),
        ("reduce x.npy --workers 2 --scheduler s.json -o o.zarr", "Give one"),
        ("reduce x.npy -o o.zarr --model m.zarr", "Leave out --model"),
        ("reduce x.npy -o o.nc", "Zarr"),
        ("reduce x.npy -o nosuch://bucket/o.zarr", "nosuch"),
        ("reduce inf.npy -o o.zarr", "123"),
        ("reduce inf.npy -o o.csv --model m.zarr", "123"),
        ("fit x.npy -o o.csv", "Zarr"),
        ("fit x.npy --part 2/2 -o o.zarr", "I/N"),
        ("transform x.npy x.npy -o o.zarr", "not a chunkpca result"),
        ("update no/such.zarr x.npy", "does not exist"),
        ("update such.zarr x.npy", "does not exist"),
        ("update memory://m.zarr x.npy", "-o"),
        ("info nowhere.zarr", "does not exist"),
        ("plot nowhere.zarr -o no/o.png", "does not exist"),
        ("plot nowhere.zarr -o o.pdf", ".png"),
    ],
)
def test_bad_input(run, x, words, cause):
    x[123, 2] = np.inf
    np.save("inf.npy", x)
    Path("text.npy").write_text("words")
    before = everything()
    assert cause in run(words, code=2).stderr
    assert everything() == before


def test_outputs_that_are_refused(run, field):
    run("fit field.zarr -o m.zarr")
    Path("theirs").mkdir()
    for name in "theirs/thesis.tex", "theirs.csv", "theirs.parquet":
        Path(name).write_text('"PC1","PC2"\n1,2\n')
    before = everything()
    for words, cause in {
        "fit field.zarr -o m.zarr": "--overwrite",
        "reduce field.zarr -o field.zarr --overwrite": "is the input",
        "reduce field.zarr -o field.zarr/out --overwrite": "lies inside",
        "reduce fie*.zarr -o field.zarr/out.csv": "lies inside",
        "reduce field.zarr -o . --overwrite": "contains",
        "reduce field.zarr -o s.csv --model m.zarr": "--overwrite",
        "reduce field.zarr -o theirs --overwrite": "not a chunkpca result",
        "reduce field.zarr -o theirs.csv --overwrite": "not a chunkpca result",
        "reduce field.zarr -o theirs.parquet --overwrite": "not a chunkpca result",
        "transform m.zarr field.zarr -o m.zarr --overwrite": "is the input",
        "restore m.zarr m.zarr -o m.zarr --overwrite": "is the input",
        "merge m.zarr -o m.zarr --overwrite": "is the input",
    }.items():
        said = run(words, code=2).stderr
        assert cause in said
        assert said.count("\n") == 1, "No work was begun."
    assert everything() == before


@pytest.mark.parametrize(
    ("python", "command"),
    [
        ("Give n_components (-k), not n_components=9.", "Give -k, not -k 9."),
        ('Try memory="15MB" (--memory) or center=True.', "Try --memory 15MB or --center."),
        (
            "The model's label: exclude (--exclude 'a (b)').",
            "The model's label: --exclude 'a (b)'.",
        ),
        ("max_iter needs --memory 1GB (memory=10).", "--max-iter needs --memory 1GB."),
        (
            "The column 'max_iter' of a/max_iter.csv is past memory at lat=3, among: X, max_iter.",
            None,
        ),
    ],
)
def test_options_are_spelled_as_flags(python, command):
    flags = ["--n-components", "--memory", "--center", "--exclude", "--max-iter"]
    assert in_flags(python, flags) == (command or python)


def test_models_data_and_scores_are_not_confused(run, field):
    run("fit field.zarr -k 2 -o m.zarr")
    for words, cause in {
        "reduce m.zarr": "is a model, not data",
        "restore m.zarr m.zarr": "does not hold scores",
        "reduce field.zarr --anomalies month": "--anomalies time.month",
    }.items():
        assert cause in run(words, "-o", "o.zarr", code=2).stderr
    assert "constant within" in run("fit field.zarr --anomalies time -o o.zarr").stdout


@pytest.mark.parametrize("command", ["reduce field.zarr", "transform m.zarr field.zarr"])
def test_the_budget_that_a_refusal_names_is_enough(run, field, command):
    run("fit field.zarr -o m.zarr")
    said = run(command, "-o", "o.zarr", "--memory", "2MB", code=2).stderr
    assert said.count("\n") == 1, "No work was begun."
    run(command, "-o", "o.zarr", "--memory", re.findall(r"--memory (\w+)", said)[0])


def test_damaged_stores_are_named(run, field):
    run("fit field.zarr -o m.zarr")
    Path("field.zarr/t/c/1/0/0").write_bytes(b"")
    assert "c/1/0/0" in run("reduce field.zarr -o o.zarr", code=2).stderr
    chunk = next(path for path in Path("m.zarr/components/c").rglob("*") if path.is_file())
    chunk.write_bytes(chunk.read_bytes()[:-5])
    assert "components" in run("info m.zarr", code=2).stderr
    root = json.loads(Path("m.zarr/zarr.json").read_text())
    root["attributes"]["chunkpca_format"] = 99
    Path("m.zarr/zarr.json").write_text(json.dumps(root))
    assert "newer" in run("info m.zarr", code=2).stderr
    assert sorted(os.listdir()) == ["field.zarr", "m.zarr"]


def test_absent_chunks_need_a_decision(run, read):
    import zarr

    counts = np.random.default_rng(0).poisson(3, (30, 4))
    counts[10:20] = 0
    zarr.create_array("counts.zarr", data=counts, chunks=(10, 4))
    assert "--absent-chunks fill" in run("fit counts.zarr -o m.zarr", code=2).stderr
    run("fit counts.zarr -o m.zarr --absent-chunks fill")
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(counts)[0])


def test_a_full_disk_leaves_the_old_result(run, x, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run("reduce x.npy -o out.zarr")
    before = everything()
    monkeypatch.setattr("zarr.storage.LocalStore.set", full)
    said = run("reduce x.npy -k 1 -o out.zarr --overwrite -q", code=1).stderr
    assert said == "Error: No space left on device\n"
    assert everything() == before


def test_a_bucket_holds_results_but_never_secrets(run, read, x, s3):  # noqa: F811
    nested = json.dumps({"endpoint_url": s3.options["endpoint_url"]})
    keys = ["key=dummy", "secret=12345678", f"client_kwargs={nested}"]
    flags = [word for key in keys for word in ("--storage-option", key)]
    np.save("a.npy", x[:99])
    np.save("b.npy", x[99:])
    said = run(f"fit a.npy -o {s3.url}/a.zarr", *flags).output
    said += run(f"update {s3.url}/a.zarr b.npy -o {s3.url}/b.zarr", *flags).output
    said += run(f"fit a.npy -o {s3.url}/a.zarr --overwrite", *flags, code=2).output
    said += run(f"info {s3.url}/12345678.zarr", *flags, code=2).output
    said += run(f"fit a.npy -o {s3.url}/c.zarr --storage-option typo=1", *flags, code=2).output
    variances = read(f"{s3.url}/b.zarr", storage_options=s3.options).explained_variance
    np.testing.assert_allclose(variances, reference(x)[0])
    assert "12345678" not in said
    assert b"12345678" not in s3.fs.cat(f"{s3.url}/b.zarr/zarr.json")
