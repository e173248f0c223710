"""A quick share of the fuzzer in `drills/fuzz`."""

from dataclasses import replace

import numpy as np
import pytest

from drills.fuzz.cases import case_of
from drills.fuzz.checks import Wrong, check
from drills.fuzz.running import run


@pytest.mark.parametrize("first", range(0, 240, 30))
def test_random_hard_cases(first):
    notes = [note for seed in range(first, first + 30) for note in run(seed)[0]]
    assert "began in single precision" in notes


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda m: {"variances": m.variances * (1 + 2e-6)}, r"variance\["),
        (lambda m: {"variances": m.variances * (1 + 5e-7), "error": m.error * 0}, "bound"),
        (lambda m: {"components": np.roll(m.components, 1, axis=0)}, "residual"),
        (lambda m: {"mean": m.mean + m.spread / 100}, "scores"),
        (lambda m: {"spread": m.spread * 1.01}, "correlation"),
    ],
)
def test_the_checks_catch_a_spoilt_model(change, found):
    case = replace(
        case_of(0),
        x=np.random.default_rng(0).normal(size=(200, 6)) * [6, 5, 4, 3, 2, 1],
        container="numpy",
        route="fit",
        options={"n_components": 3},
        sample_weight=None,
        groups=None,
    )
    pca = case.model()
    check(case, pca)
    model = pca._state.model
    pca._state = replace(pca._state, model=replace(model, **change(model)))
    with pytest.raises(Wrong, match=found):
        check(case, pca)
