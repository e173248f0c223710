import io
import weakref

import dask
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from matplotlib.colors import to_rgb
from truth import decaying, reference

import chunkpca
from chunkpca import PCA, MismatchError, OptionError, plots

plt.switch_backend("Agg")
X = decaying(120, 12)
TIMES = pd.date_range("2000", periods=120, freq="MS")
FIELD = xr.DataArray(
    X.reshape(120, 3, 4),
    {"time": TIMES, "lat": [-30.0, 0, 30], "lon": [0.0, 40, 80, 120]},
    name="t",
)
MODEL = PCA(3).fit(X)
SCORES = MODEL.transform(X)
BLUE, ORANGE = to_rgb("tab:blue"), to_rgb("tab:orange")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def close(found, wanted):
    np.testing.assert_allclose(np.ma.filled(np.ma.array(found, float), np.nan), wanted, atol=1e-8)


def dots(ax):
    """The points and their colours, in the order of `SCORES`."""
    drawn = ax.collections[0]
    order = drawn.get_offsets()[:, 0].argsort()[SCORES[:, 0].argsort().argsort()]
    colours = np.broadcast_to(drawn.get_facecolors(), (len(order), 4))
    return np.asarray(drawn.get_offsets())[order], colours[order, :3]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def mesh(ax):
    return ax.collections[0].get_array()


def test_scree_goes_beyond_the_cut():
    shares = reference(X)[0] / reference(X)[0].sum()
    pca = PCA(0.6).fit(X)
    left, right = plots.scree(pca).axes
    heights = [bar.get_height() for bar in left.patches]
    assert len(heights) > pca.n_components_
    close(heights, shares[: len(heights)])
    total, cut, threshold = right.lines
    close(total.get_ydata(), shares.cumsum()[: len(heights)])
    assert (cut.get_xdata()[0], threshold.get_ydata()[0]) == (pca.n_components_ + 0.5, 0.6)


def test_scores_by_class():
    classes = pd.Series(np.where(X[:, 0] > 0, "b", "a"), name="kind").mask(X[:, 1] > 50)
    _, ax = plt.subplots()
    assert plots.scores(MODEL, SCORES, classes, modes=(1, 3), ax=ax) is ax.figure
    places, colours = dots(ax)
    close(places, SCORES[:, [0, 2]])
    assert legend(ax) == ["a", "b", "other"]
    assert ((colours == BLUE).all(axis=1) == (classes == "a")).all()
    assert ax.get_ylabel() == f"mode 3 ({MODEL.explained_variance_ratio_[2]:.1%})"


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_scores_by_date(calendar):
    times = xr.date_range("2000", periods=120, freq="MS", calendar=calendar)
    scores = xr.DataArray(SCORES, {"time": times, "mode": [1, 2, 3]})
    colours = dots(plots.scores(MODEL, scores, "time").axes[0])[1]
    wanted = plt.get_cmap("viridis")(np.linspace(0, 1, 120))[:, :3]
    np.testing.assert_allclose(colours, wanted, atol=0.02)
    assert len(legend(plots.scores(MODEL, scores, "time.month").axes[0])) == 12


def test_a_series_of_labels_is_matched_by_index():
    index = [f"s{i}" for i in range(120)]
    labels = pd.Series(X[:, 0] > 0, index)
    ax = plots.scores(MODEL, pd.DataFrame(SCORES, index, [1, 2, 3]), labels[::-1]).axes[0]
    assert ((dots(ax)[1] == ORANGE).all(axis=1) == labels).all()


def test_three_modes():
    ax = plots.scores(MODEL, SCORES, modes=(1, 2, 3)).axes[0]
    close(np.sort(ax.collections[0]._offsets3d), np.sort(SCORES.T))
    ax = plots.scores(MODEL, SCORES, modes=(1, 2, 3), density=True).axes[0]
    assert mesh(ax).sum() == 120


def test_many_scores_are_counted_a_few_blocks_at_a_time():
    values = np.random.default_rng(0).normal(size=(64_000, 3))
    values[5] = np.nan
    blocks, most = [], []

    def read(block_id=None):
        block = values[block_id[0] * 2000 :][:2000].copy()
        blocks.append(weakref.ref(block))
        most.append(sum(held() is not None for held in blocks))
        return block

    lazy = da.map_blocks(read, chunks=((2000,) * 32, (3,)), meta=values[:0, :0])
    with dask.config.set(scheduler="sync"):
        (image,) = plots.scores(MODEL, lazy).axes[0].images
    assert max(most) <= 3
    box = np.reshape(image.get_extent(), (2, 2))
    wanted = np.histogram2d(*np.delete(values, 5, axis=0)[:, :2].T, 256, box)[0]
    assert wanted.sum() == 63_999
    close(image.get_array().filled(0), wanted.T)

    (image,) = plots.scores(MODEL, lazy, lazy[:, 0] > 0).axes[0].images
    pixels = np.asarray(image.get_array())
    for half, colour in (pixels[:, :100], BLUE), (pixels[:, 156:], ORANGE):
        assert np.allclose(half[half[..., 3] > 0][:, :3], colour)


@pytest.mark.parametrize("whiten", [False, True])
def test_a_biplots_points_times_its_arrows_give_the_data(whiten):
    pca = PCA(2, whiten=whiten).fit(X)
    ax = plots.biplot(pca, pca.transform(X), features=12).axes[0]
    arrows = np.array([text.xy for text in ax.texts[::2]])
    columns = [int(text.get_text().split("=")[1]) for text in ax.texts[1::2]]
    product = dots(ax)[0] @ arrows.T
    wanted = (pca.inverse_transform(pca.transform(X)) - pca.mean_)[:, columns]
    close(product / abs(product).max(), wanted / abs(wanted).max())
    assert ax.get_aspect() == 1


def test_maps_beside_time_series():
    field = FIELD.where(FIELD.lon + FIELD.lat < 150)
    pca = PCA(2).fit(field.transpose("lon", "time", "lat"))
    scores = pca.transform(field)
    picture, series = plots.components(pca, scores, modes=2).axes
    close(mesh(picture), pca.components_.sel(mode=2).T)
    assert sum(picture.collections[0].get_clim()) == 0
    close(series.lines[1].get_ydata(), scores.sel(mode=2))
    assert (series.lines[1].get_xdata() == TIMES).all()
    (picture,) = plots.components(pca, modes=1, kind="correlation").axes
    close(mesh(picture), pca.patterns().sel(mode=1).T)


def test_a_long_series_keeps_its_extremes():
    values = np.random.default_rng(0).normal(size=(9001, 3))
    scores = xr.DataArray(da.from_array(values, (1000, 3)), dims=("time", "mode"))
    scores["time"] = pd.date_range("2000", periods=9001, freq="h")
    band = plots.components(MODEL, scores, modes=1).axes[1].collections[0].get_paths()[0].vertices
    assert len(band) < 5000
    assert (band[:, 1].min(), band[:, 1].max()) == (values[:, 0].min(), values[:, 0].max())


def test_a_curvilinear_grid_across_the_date_line():
    j, i = np.mgrid[:30, :40]
    lat, lon = j + 0.3 * i, 160 + i - 0.2 * j
    coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), (lon + 180) % 360 - 180)}
    field = xr.DataArray(np.multiply.outer([1.0, 2, 4], lon), coords, ("time", "j", "i"))
    drawn = plots.components(PCA(1).fit(field)).axes[0].collections[0]
    error = drawn.get_array() * np.linalg.norm(lon) - drawn.get_coordinates()[1:, 1:, 0]
    assert abs(error).max() < 1.5
    assert 0.2 < error.mask.mean() < 0.5


def test_three_feature_dimensions_are_sliced():
    field = xr.concat([FIELD, 3 * FIELD], pd.Index([850, 500], name="level"))
    pca = PCA(1).fit(field)
    for at, level in (None, 500), ({"level": 850}, 850):
        (ax,) = plots.components(pca, at=at).axes
        assert ax.get_title().endswith(f"level={level}")
        close(mesh(ax), pca.components_.sel(mode=1, level=level))
    with pytest.raises(OptionError, match="850, 500"):
        plots.components(pca, at={"level": 1})


def test_datasets_and_complex_data():
    pca = PCA(1).fit(xr.Dataset({"map": FIELD, "zonal": FIELD.mean("lon")}))
    picture, bars = plots.components(pca).axes
    close(mesh(picture), pca.components_["map"][0])
    close([bar.get_width() for bar in bars.patches], pca.components_["zonal"][0])
    waves = FIELD + 1j * FIELD.values[::-1]
    pca = PCA(1).fit(waves)
    amplitude, phase, series = plots.components(pca, pca.transform(waves)).axes
    np.testing.assert_allclose(mesh(amplitude) * np.exp(1j * mesh(phase)), pca.components_[0])
    assert legend(series) == ["real", "imaginary"]


def test_reconstruction_of_reordered_lazy_anomalies():
    pca = PCA(3, anomalies="time.month", weights="coslat", whiten=True).fit(FIELD)
    wanted = pca.inverse_transform(pca.transform(FIELD), modes=[1, 3])[17]
    turned = FIELD[:, ::-1].transpose("lon", "time", "lat").chunk(time=10)
    original, rebuilt, difference = plots.reconstruction(pca, turned, 17, modes=[1, 3]).axes
    close(mesh(original), FIELD[17])
    close(mesh(rebuilt), wanted)
    close(mesh(difference), FIELD[17] - wanted)
    assert original.collections[0].get_clim() == rebuilt.collections[0].get_clim()
    assert original.get_title() == "original: time=2001-06-01"


def test_reconstruction_of_one_feature_of_sparse_data():
    (ax,) = plots.reconstruction(MODEL, scipy.sparse.csr_array(X), feature=4).axes
    close(ax.lines[0].get_ydata(), X[:, 4])
    close(ax.lines[1].get_ydata(), MODEL.inverse_transform(SCORES)[:, 4])


def test_a_sheet_uses_the_scores_in_a_store(tmp_path):
    names = [r"$\nonsense{$", "_cost in $ or $", *"cdefghijkl"]
    kinds = ("sample", np.where(X[:, 0] > 0, r"$\frac$", "low"))
    table = xr.DataArray(X, {"feature": names, "kind": kinds}, ("sample", "feature"))
    pca = PCA(3).fit(table)
    pca.save(tmp_path / "with.zarr", scores_of=table)
    pca.save(tmp_path / "without.zarr")
    figure = chunkpca.plots.summary(tmp_path / "with.zarr")
    figure.savefig(io.BytesIO(), dpi=30)  # Read as mathematics, the labels would raise here.
    ax = next(ax for ax in figure.axes if ax.get_legend())
    close(dots(ax)[0], SCORES[:, :2])
    assert ax.get_legend().get_title().get_text() == "kind"
    assert figure.axes[-1].patches[0].get_data().values.sum() == 120
    assert len(plots.summary(str(tmp_path / "without.zarr")).axes) == 2 + 3
    with pytest.raises(OptionError, match="no scores"):
        plots.summary(tmp_path / "without.zarr", color="kind")


@pytest.mark.parametrize("x", [np.ones((5, 3)), X[:, :1], X[:2]], ids=["flat", "narrow", "short"])
def test_a_sheet_of_degenerate_data(x):
    pca = PCA().fit(x)
    figure = plots.summary(pca, pca.transform(x))
    close([bar.get_height() for bar in figure.axes[0].patches], pca.explained_variance_ratio_)


@pytest.mark.parametrize(
    ("draw", "error", "words"),
    [
        (lambda: plots.scree(PCA()), chunkpca.NotFittedError, "fit"),
        (lambda: plots.scree(X), chunkpca.InputError, "fitted PCA"),
        (lambda: plots.scores(MODEL, SCORES, modes=(0, 1)), OptionError, "from 1 to 3"),
        (lambda: plots.scores(MODEL, X), MismatchError, "not the data"),
        (lambda: plots.scores(MODEL, SCORES, "kind"), OptionError, "not among the labels"),
        (lambda: plots.scores(MODEL, SCORES, [1, 2]), MismatchError, "each sample"),
        (lambda: plots.components(MODEL, kind="size"), OptionError, "correlation"),
        (lambda: plots.reconstruction(MODEL, X, 120), OptionError, "0 to 119"),
    ],
)
def test_mistakes_are_named_and_leave_no_figure(draw, error, words):
    with pytest.raises(error, match=words):
        draw()
    assert not plt.get_fignums()
