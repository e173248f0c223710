import json
import os
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from truth import decaying, reference

from chunkpca.cli import main
from chunkpca.options import Missing, Options, Solver
from chunkpca.solvers.table import SOLVERS


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from chunkpca.cli import main\n"
        "for name in ['', *main.commands]: main([*name.split(), '--help'], standalone_mode=False)\n"
        "assert not {'numpy', 'dask', 'zarr', 'xarray', 'tqdm'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_every_option_is_a_flag():
    flags = {flag.name: flag for flag in main.commands["fit"].params}
    assert {field.name for field in fields(Options)} <= flags.keys()
    assert tuple(flags["solver"].type.choices) == get_args(Solver) == ("auto", *SOLVERS)
    assert tuple(flags["missing"].type.choices) == get_args(Missing)


@pytest.mark.parametrize("name", main.commands)
def test_examples_parse_and_flags_are_in_the_manual(name):
    command = main.commands[name]
    examples = [line for line in command.help.splitlines() if f"chunkpca {name}" in line]
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example)[2:])
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text()
    assert not [o for flag in command.params for o in flag.opts if o[0] == "-" and o not in manual]


@pytest.mark.parametrize(("k", "count"), [("1", 1), ("1.0", 6), ("all", 6), ("0.01", 1)])
def test_k_is_a_count_a_share_or_all(run, read, x, k, count):
    run(f"fit x.npy -k {k} -o m.zarr")
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(x)[0][:count])


def test_weights_from_files_without_centring(run, read, x):
    weights, counts = np.arange(1.0, 7), np.arange(300) % 3
    np.save("w.npy", weights)
    np.save("c.npy", counts)
    run("fit x.npy --no-center --weights w.npy --sample-weight c.npy -o m.zarr")
    wanted, _ = reference(x.repeat(counts, axis=0), center=False, weights=weights)
    np.testing.assert_allclose(read("m.zarr").explained_variance, wanted)


def test_a_column_of_sample_weights_is_no_feature(run, read, x):
    counts = np.arange(300) % 3
    pd.DataFrame(x, columns=list("abcdef")).assign(n=counts).to_csv("x.csv", index=False)
    run("fit x.csv --sample-weight n --exclude e,f -o m.zarr")
    wanted, _ = reference(x[:, :4].repeat(counts, axis=0))
    np.testing.assert_allclose(read("m.zarr").explained_variance, wanted)


def test_transform_writes_scores_and_outliers_but_no_summary(run, read, x):
    np.save("new.npy", new := decaying(20, 6, seed=1))
    run("fit x.npy -k 2 -o m.zarr")
    run("transform m.zarr new.npy --outliers -o s.zarr")
    out, (variances, vectors) = read("s.zarr"), reference(x)
    scores = (new - x.mean(axis=0)) @ vectors.T
    np.testing.assert_allclose(out.scores, scores[:, :2])
    np.testing.assert_allclose(out.reconstruction_error, (scores[:, 2:] ** 2).sum(axis=1))
    np.testing.assert_allclose(out.hotelling_t2, (scores**2 / variances)[:, :2].sum(axis=1))
    np.testing.assert_allclose(out.components, vectors[:2])
    assert Path("m.zarr/summary").exists()
    assert not Path("s.zarr/summary").exists()


def test_restore_undoes_the_preparation_on_the_original_grid(run, read, field):
    run("reduce field.zarr --scale --weights coslat --anomalies time.month -o out.zarr")
    run("restore out.zarr out.zarr -o back.zarr")
    restored = read("back.zarr").restored
    xr.testing.assert_allclose(restored, field)
    assert restored.units == "K"


@pytest.mark.parametrize("scores", ["s.zarr", "s.parquet", "s.csv"])
def test_restore_from_chosen_modes(run, read, x, scores):
    run("fit x.npy -k 3 -o m.zarr")
    run(f"transform m.zarr x.npy -o {scores}")
    run(f"restore m.zarr {scores} --modes 1,3 -o back.zarr")
    vectors, mean = reference(x)[1][[0, 2]], x.mean(axis=0)
    np.testing.assert_allclose(read("back.zarr").restored, (x - mean) @ vectors.T @ vectors + mean)


def test_several_variables_are_restored_by_name(run, read, field):
    both = xr.Dataset({"t": field, "zonal": field.std("lon")})
    both.to_zarr("both.zarr", consolidated=False)
    run("reduce both.zarr --variable t --variable zonal -o out.zarr")
    run("restore out.zarr out.zarr -o back.zarr")
    for name in both:
        xr.testing.assert_allclose(read("back.zarr")[f"restored_{name}"], both[name])


def test_parts_merge_into_one_fit(run, read, x):
    for i in range(3):
        run(f"fit x.npy -k 4 --part {i}/3 -o p{i}.zarr")
    assert "missing" in run("merge p0.zarr p2.zarr -o m.zarr", code=2).stderr
    run("merge p0.zarr p1.zarr p1.zarr p2.zarr -o m.zarr", code=2)
    assert "1/3" in run("info p0.zarr").stdout
    run("merge p2.zarr p0.zarr p1.zarr -o m.zarr")
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(x)[0][:4])


def test_update_replaces_the_model_or_writes_another(run, read, x):
    for i, batch in enumerate(np.split(x, 3)):
        np.save(f"{i}.npy", batch)
    run("fit 0.npy -o m.zarr")
    run("update m.zarr 1.npy")
    run("update m.zarr 1.npy", code=2)
    run("update m.zarr 2.npy -o all.zarr")
    np.testing.assert_allclose(read("m.zarr").explained_variance, reference(x[:200])[0])
    np.testing.assert_allclose(read("all.zarr").explained_variance, reference(x)[0])


def test_update_keeps_scores_safe(run, read, x):
    np.save("more.npy", x[:9])
    run("reduce x.npy -o out.zarr")
    assert "-o" in run("update out.zarr more.npy", code=2).stderr
    assert read("out.zarr").scores.shape == x.shape


def test_an_approximate_solver_reports_its_bound(run, x):
    assert "error bound" in run("fit x.npy -k 2 --solver sketch -o s.zarr").stdout
    assert "error bound" not in run("fit x.npy -k 2 -o e.zarr").stdout


def test_progress_is_plain_in_a_log_and_quiet_is_silent(run, field):
    log = run("reduce field.zarr -o out.zarr").stderr
    assert 2 <= len(log.splitlines()) <= 8
    assert log.replace("\n", "").isprintable()
    assert run("reduce field.zarr -o out.zarr --overwrite --quiet").output == ""


def test_info_names_loadings_and_escapes_them(run, x):
    names = ["\x1b[2Jred", *"bcdef"]
    x[:, 0] *= 100
    pd.DataFrame(x, columns=names).to_parquet("x.parquet")
    run("fit x.parquet -k 2 -o m.zarr")
    first = json.loads(run("info m.zarr --json").stdout)["modes"][0]
    assert first["variance"] == pytest.approx(reference(x)[0][0])
    assert first["loadings"][0]["feature"] == names[0]
    text = run("info m.zarr").stdout
    assert "[2Jred" in text
    assert "\x1b" not in text


def test_plan_reads_no_chunk_and_its_advice_is_enough(run, field):
    chunk = Path("field.zarr/t/c/0/0/0")
    stored = chunk.read_bytes()
    chunk.write_bytes(bytes(len(stored)))
    facts = json.loads(run("plan field.zarr -k 3 --json").stdout)
    assert (facts["n_samples"], facts["n_features"]) == (36, 12)
    assert facts["peak_memory"] <= facts["batch_memory"] < facts["batch_request"]
    assert "--mem=" in run("plan field.zarr -k 3").stdout
    chunk.write_bytes(stored)
    run(f"reduce field.zarr -k 3 -o out.zarr --memory {facts['batch_memory']}")


def test_plot_replaces_only_its_own_picture(run, field):
    pyplot = pytest.importorskip("matplotlib.image")
    run("reduce field.zarr -k 2 -o out.zarr")
    pyplot.imsave("mine.png", np.eye(3))
    run("plot out.zarr -o mine.png --overwrite", code=2)
    assert pyplot.imread("mine.png").shape[:2] == (3, 3)
    run("plot out.zarr -o sheet.png")
    run("plot out.zarr -o sheet.png", code=2)
    run("plot out.zarr -o sheet.png --overwrite")
    assert pyplot.imread("sheet.png").std() > 0


def test_demo_runs_twice_and_spares_other_files(run, read, x):
    run("demo here")
    Path("here/notes.txt").touch()
    run("demo here")
    assert sorted(os.listdir("here")) == ["data.zarr", "notes.txt", "reduced.zarr"]
    wanted, _ = reference(read("here/data.zarr").readings.values)
    np.testing.assert_allclose(read("here/reduced.zarr").explained_variance, wanted[:8], rtol=1e-6)
    run("reduce x.npy -o here/reduced.zarr --overwrite")
    run("demo here", code=2)
    assert read("here/reduced.zarr").scores.shape == x.shape
