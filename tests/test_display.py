import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from truth import decaying, reference

from chunkpca import PCA
from chunkpca.display import describe_model, model_facts, percent

X = decaying(60, 12)
FRAME = pd.DataFrame(X, columns=list("abcdefghijkl"))


def facts_of(pca, **how):
    return json.loads(json.dumps(model_facts(pca._state, **how), allow_nan=False))


def parsed(html):
    tags, words, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), words.append
    parser.feed(html)
    return tags, words


def test_facts_are_the_numbers_of_the_svd():
    variances, vectors = reference(X)
    facts = facts_of(PCA(4).fit(FRAME), modes=3, loadings=2)
    assert (facts["n_samples"], facts["n_features"], facts["n_components"]) == (60, 12, 4)
    assert len(facts["modes"]) == 3
    for i, mode in enumerate(facts["modes"]):
        assert mode["variance"] == pytest.approx(variances[i])
        assert mode["cumulative_share"] == pytest.approx(variances[: i + 1].sum() / variances.sum())
        top = np.argsort(-abs(vectors[i]))[:2]
        assert [entry["feature"] for entry in mode["loadings"]] == list(FRAME.columns[top])
        assert [entry["loading"] for entry in mode["loadings"]] == pytest.approx(vectors[i, top])


def test_facts_of_a_masked_weighted_field():
    field = xr.DataArray(X.reshape(60, 3, 4), {"lat": [-30.0, 0, 30]}, ("time", "lat", "lon"))
    field = field.assign_attrs(units="K").where(field.lat < 20)
    pca = PCA(2, weights=np.ones((3, 4))).fit(field)
    facts = facts_of(pca, loadings=99)
    assert (facts["options"]["weights"], facts["n_dropped_features"]) == ("array", 4)
    assert len(facts["modes"][0]["loadings"]) == 8
    assert "weights=<array>" in repr(pca)
    assert "12 (3 lat × 4 lon); 4 missing" in repr(pca)
    assert "variance (K^2)" in repr(PCA(2).fit(field))


def test_complex_loadings_have_a_phase():
    pca = PCA(1).fit(X + 1j * decaying(60, 12, seed=1))
    for entry in facts_of(pca)["modes"][0]["loadings"]:
        loading = entry["loading"] * np.exp(1j * entry["phase"])
        assert loading == pytest.approx(pca.components_[0, entry["index"]])


def test_constant_data_have_no_strongest_loadings():
    facts = facts_of(PCA(2).fit(np.ones((5, 3))))
    assert [(mode["share"], mode["loadings"]) for mode in facts["modes"]] == [(0, [])] * 2


def test_showing_a_summary_does_not_factorise_it():
    pca = PCA(2).partial_fit(X, part=(1, 3))
    assert facts_of(pca)["missing_parts"] == ["0/3", "2/3"]
    assert "20 used" in repr(pca)
    assert "not computed yet" in pca._repr_html_()
    assert pca._state.model is None


def test_an_unfitted_model_shows_its_call_even_if_that_is_wrong():
    assert repr(PCA()) == "PCA()"
    assert repr(PCA(0.9, memory="1GB")) == "PCA(n_components=0.9, memory='1GB')"
    assert repr(PCA(np.arange(2), center=1)) == "PCA(n_components=array([0, 1]), center=1)"


def test_text_and_html_say_the_same():
    pca = PCA().fit(FRAME)
    text = describe_model(pca._state)
    assert text == repr(pca)
    assert text.endswith("and 2 more modes")
    assert f"{pca.explained_variance_ratio_[1]:.2%}" in text
    assert " ".join(parsed(pca._repr_html_())[1]).split() == text.split()
    plan = PCA(memory="200MB").plan(X)
    assert "60 samples × 12 features" in repr(plan)
    assert "in a budget of 200MB" in repr(plan)
    assert " ".join(parsed(plan._repr_html_())[1]).split() == repr(plan).split()


def test_labels_stay_text():
    names = ["<img src=x>", "a\x1b[2J\x9bb", "two\nlines\u202e"]
    pca = PCA(1).fit(pd.DataFrame(X[:, :3], columns=names))
    assert all(line.isprintable() for line in repr(pca).split("\n"))
    assert "two lines" in repr(pca)
    tags, words = parsed(pca._repr_html_())
    assert "img" not in tags
    assert "<img src=x>" in "".join(words)
    assert {entry["feature"] for entry in facts_of(pca)["modes"][0]["loadings"]} == set(names)


def test_a_share_is_never_rounded_to_all_or_nothing():
    shown = [percent(share) for share in (0, 1e-7, 0.5, 1 - 1e-7, 1)]
    assert shown == ["0.00%", "<0.01%", "50.00%", ">99.99%", "100.00%"]
