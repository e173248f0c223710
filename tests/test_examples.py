"""Each example runs as a user would run it, and says what it promises."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).resolve().parents[1] / "examples").glob("*.py"))


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def step_by_step(out):
    assert out.count(": True") == 3
    assert "Share of variance: [0.9543 0.0457]" in out


def eigenimages(out):
    assert 4 <= numbers(r"(\d+) eigen-images of shape \(100, 100\)", out)[0] <= 12
    assert numbers(r"(\d+)× fewer", out)[0] > 30
    before, after = numbers(r"(?:from|to) (0\.\d+)", out)
    assert after < before / 2


def classifier(out):
    pixels, scores, lda = numbers(r"accuracy ([\d.]+)%", out)
    assert scores > pixels - 1 > 96
    assert lda > 90
    assert numbers(r"keeps (\d+) of 1024", out)[0] < 100


def outliers(out):
    assert re.search(r"Reconstruction error .* \[50, 200\]", out)
    assert re.search(r"Hotelling.* \[120, 400\]", out)
    assert "is number 7" in out


def gradient_descent(out):
    errors, bounds = numbers(r"error ([\d.]+)%", out), numbers(r"bound ([\d.]+)%", out)
    assert len(errors) == 3
    assert all(error <= bound <= 1 for error, bound in zip(errors, bounds, strict=True))


def larger_than_memory(out):
    assert numbers(r"peak memory +(\d+)MB", out)[0] <= 100 < numbers(r"holds (\d+)MB", out)[0]
    assert "Scores on disk: (1000000, 3)" in out


def eof_analysis(out):
    assert abs(numbers(r"true index: (-?[\d.]+)", out)[0]) > 0.95
    error, noise = numbers(r"([\d.]+) K", out.splitlines()[-1])
    assert error < 1.2 * noise


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda script: script.stem)
def test_example(script, tmp_path):
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=os.environ | {"MPLBACKEND": "Agg", "PYTHONUTF8": "1", "TMPDIR": str(tmp_path)},
        capture_output=True,
        encoding="utf-8",
        timeout=300,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    for picture in re.findall(r'savefig\("(.+?)"', script.read_text("utf-8")):
        assert (tmp_path / picture).stat().st_size > 5000
    assert script.stem in globals(), "Add a function that checks what this example prints."
    globals()[script.stem](done.stdout)
