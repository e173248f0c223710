"""What must hold of a model, with NumPy in float64 as the truth."""

from itertools import combinations

import numpy as np
import scipy.fft

from chunkpca import AccuracyError, OptionError

EPS = np.finfo(float).eps
RESOLVED = 10 * EPS
"""The share of the largest singular value to which NumPy's own SVD finds each of the others."""
CLEAR = 1e-10
"""Derived results are checked for modes whose spread is above this share of the first."""


class Wrong(Exception):
    """A result is outside what is promised."""


def within(what, error, allowed):
    """The largest error as a share of what is allowed, which must be at most 1."""
    error, allowed = np.broadcast_arrays(abs(np.asarray(error)), allowed)
    if not (error <= allowed).all():
        worst = np.unravel_index(np.argmin(error <= allowed), error.shape)
        place = ", ".join(map(str, worst))
        raise Wrong(f"{what}[{place}] is off by {error[worst]:.3g}, over {allowed[worst]:.3g}")
    return float((error / np.where(allowed > 0, allowed, 1)).max(initial=0))


def _centred_and_filled(x, counts):
    """The deviations from the weighted means, and the values with those means in their gaps."""
    gaps = np.isnan(x)
    there = counts @ ~gaps
    # About a value of its own, a column keeps its digits under an offset.
    first = x[((counts > 0)[:, None] & ~gaps).argmax(axis=0), np.arange(x.shape[1])]
    centred, mean = x - first, first
    for _ in range(2):
        centred[gaps] = 0
        step = counts @ centred / there
        centred -= step
        mean = mean + step
    centred[gaps] = 0
    return centred, np.where(gaps, mean, x)


def _singular_values(a):
    """Equal values would all round the same way in NumPy too, so the lines are first mixed by a
    random orthogonal matrix."""
    a = np.ascontiguousarray(a.T if len(a) > a.shape[1] else a)
    a *= np.random.default_rng(0).choice([-1, 1], a.shape[1])
    a = scipy.fft.dct(a, norm="ortho", overwrite_x=True)
    # Large ones first, so that small ones keep their digits.
    return np.linalg.svd(a[np.argsort(-np.linalg.norm(a, axis=1))].T, compute_uv=False)


class Truth:
    """The prepared data, by two passes, and their singular values."""

    def __init__(self, case):
        options, n = case.options, len(case.x)
        self.present = ~np.isnan(case.x).all(axis=0)
        x = case.x[:, self.present].astype(np.result_type(case.x.dtype, float), order="C")
        counts = np.ones(n) if case.sample_weight is None else case.sample_weight
        self.shares = counts / (counts.sum() - 1)
        self.largest = np.nanmax(abs(x), axis=0)
        centred, groups = np.empty_like(x), np.zeros(n) if case.groups is None else case.groups
        for rows in (groups == group for group in np.unique(groups)):
            centred[rows], x[rows] = _centred_and_filled(x[rows], counts[rows])
        self.factor = options.get("weights", np.ones(len(self.present)))[self.present]
        if options.get("scale"):
            spread = self.spread(centred)
            self.factor /= np.where(spread > 0, spread, 1)
        self.data = (centred if options.get("center", True) else x) * self.factor
        del centred, x
        self.values = _singular_values(self.data * np.sqrt(self.shares)[:, None])

    def spread(self, columns):
        return np.sqrt(self.shares @ abs(columns) ** 2)

    def covariance(self, one, other):
        return (one.conj().T * self.shares) @ other


def check(case, pca):
    """Raises `Wrong`. Returns the worst error as a share of its bound, and any refusals."""
    truth = Truth(case)
    share_of_bound = _check_spectrum(case, pca, truth)
    spread = np.sqrt(np.asarray(pca.explained_variance_))
    clear = spread > CLEAR * spread[0]
    scores = truth.data @ _rows(pca.components_, truth).conj().T
    residuals = truth.data - scores @ _rows(pca.components_, truth)
    errors = (abs(residuals) ** 2).sum(axis=1)
    del residuals
    _check_what_is_left(case, truth, spread, truth.shares @ errors)
    _check_scores(case, pca, truth, scores, clear, errors)
    refusals = []
    rng = np.random.default_rng(case.seed)
    if (most := min(int(clear.sum()), 8)) >= 2:
        count, normalize = int(rng.integers(2, most + 1)), bool(rng.random() < 0.7)
        method = "varimax" if rng.random() < 0.6 else "promax"
        try:
            rotated = pca.rotate(count, method, normalize=normalize)
        except AccuracyError as error:
            if method != "promax" or "scale" not in str(error):
                raise
            refusals.append("promax of nearly parallel modes")
        except OptionError:
            if _above_rounding(case, pca, truth)[:count].all():
                raise
            refusals.append("rotation of modes that are the input's rounding")
        else:
            _check_rotation(case, pca, rotated, truth, scores[:, :count], method, normalize)
    return share_of_bound, refusals


def _rows(values, truth):
    return np.asarray(values).reshape(-1, len(truth.present))[:, truth.present]


def _check_spectrum(case, pca, truth):
    tol, found = case.options.get("tol", 1e-6), np.asarray(pca.explained_variance_)
    values, vectors = truth.values[: len(found)], _rows(pca.components_, truth)
    top = truth.values[0]
    unresolved = RESOLVED * top * (2 * values + RESOLVED * top)
    # Filled values are rounded to their offset's last digit, in NumPy too.
    if "missing" in case.options:
        rounding = np.sqrt(abs(vectors) ** 2 @ (EPS * truth.largest * truth.factor) ** 2)
    else:
        rounding = 0
    error = np.where((found == 0) & (values < 2e-13 * top), 0, found - values**2)
    within("variance", error, tol * values**2 + unresolved + rounding * (2 * values + rounding))
    bound = np.asarray(pca.error_bound_) * found
    share_of_bound = within("variance, beside its bound,", error, bound + unresolved)
    total = (truth.values**2).sum()
    within("total variance", pca.total_variance_ - total, tol * total + np.sum(rounding) * top)

    within("overlap", vectors @ vectors.conj().T - np.eye(len(found)), 1e-8)
    if top:
        images = truth.covariance(truth.data @ vectors.conj().T / top, truth.data / top)
        residuals = np.linalg.norm(images - (found / top**2)[:, None] * vectors, axis=1)
        within(
            "residual", residuals, np.sqrt(tol) * found / top**2 + 1e-12 + np.max(rounding) / top
        )
    if isinstance(share := case.options["n_components"], float) and top:
        held = np.cumsum(values**2) / total
        if held[-1] < share - 2 * tol or (held[:-1] > share + 2 * tol).any():
            raise Wrong(f"{len(found)} components are not the fewest for a share of {share}")
    return share_of_bound


def _check_what_is_left(case, truth, spread, left):
    """The mean squared residual is the variance of the modes that are not in the model."""
    tol, top, real = case.options.get("tol", 1e-6), truth.values[0], spread[spread > 0]
    wanted = np.linalg.norm(truth.values[len(spread) :])
    # What the promised floor of the residuals lets each mode leak, and what float64 cannot hold.
    leak = np.linalg.norm(np.minimum(real, 1e-12 * top * (top / real))) + 1e-12 * top
    leak += 4 * EPS * np.linalg.norm(truth.largest * truth.factor)
    within("spread left over", np.sqrt(left) - wanted, len(spread) * tol * wanted + leak)


def _precision(case):
    return np.finfo(case.x.dtype if case.x.dtype.kind in "fc" else float).eps


def _above_rounding(case, pca, truth):
    """Which modes are surely more than the rounding of the input's own type."""
    vectors, step = _rows(pca.components_, truth), _precision(case) * truth.largest * truth.factor
    wide = 1 + np.sqrt(truth.data.shape[1] / len(truth.data))
    noise = (1 if case.x.dtype == np.float16 else 4) * wide * np.sqrt(abs(vectors) ** 2 @ step**2)
    return np.sqrt(np.asarray(pca.explained_variance_)) > 2 * noise


def _check_scores(case, pca, truth, wanted, clear, errors, oblique=False):
    """`wanted` are the unwhitened scores, and `errors` the squared residuals."""
    source, tol = case.source(), max(case.options.get("tol", 1e-6), 1e-6)
    spread = np.sqrt(np.asarray(pca.explained_variance_))
    # The mean is kept to the last digit of its offset, and so are the scores.
    slack = 4 * EPS * np.linalg.norm(truth.largest * truth.factor)
    scores = np.asarray(pca.transform(source))
    scores, scores_type = scores.astype(wanted.dtype), scores.dtype
    live = scores.any(axis=0) | (not pca.whiten)
    if (clear & ~live & _above_rounding(case, pca, truth)).any():
        raise Wrong("a real mode is whitened to zero")
    plain = scores * (spread if pca.whiten else 1)
    good = clear & live & _above_rounding(case, pca, truth)
    allowed = 1e-4 * (spread + abs(wanted).max(axis=0)) + slack
    if scores_type in (np.float32, np.complex64):
        # Each term of a score is rounded as the input's own values are.
        terms = abs(truth.data) @ abs(np.linalg.pinv(_rows(pca.components_, truth)))
        allowed += 4 * np.finfo(np.float32).eps * terms.max(axis=0)
    within("scores", abs(plain - wanted).max(axis=0)[good], allowed[good])
    within(
        "spread of scores", (truth.spread(plain) - spread)[good], (100 * tol * spread + slack)[good]
    )

    lengths = np.linalg.norm(truth.data, axis=1)
    found = np.sqrt(np.asarray(pca.reconstruction_error(source)))
    allowed = (
        1e-4 * (np.sqrt(errors) + np.sqrt(errors.mean()))
        + (tol if pca.scale else 1e-13) * (lengths + lengths.mean())
        + slack
    )
    within("residual of a sample", found - np.sqrt(errors), allowed + 1e-6 * spread.min())

    if good.all():
        standard = wanted / spread
        if oblique:
            standard = np.linalg.qr(standard * np.sqrt(truth.shares)[:, None], mode="r")
            standard = wanted / spread @ np.linalg.inv(standard)
        distances = np.linalg.norm(standard, axis=1)
        found = np.sqrt(np.asarray(pca.hotelling_t2(source)))
        allowed = (1e-3 + tol) * (distances + distances.max() / 10) + 1e3 * slack / spread.min()
        within("Hotelling's distance", found - distances, allowed)

    sizes = truth.spread(truth.data)
    varies = sizes > 1e4 * EPS * truth.largest * truth.factor
    if clear.any() and varies.any():
        direct = truth.covariance(
            wanted[:, clear] / spread[clear], truth.data[:, varies] / sizes[varies]
        )
        found = _rows(pca.patterns("correlation"), truth)[clear][:, varies]
        within("correlation", found - direct, np.sqrt(tol))
        found = _rows(pca.patterns("covariance"), truth)[clear] * truth.factor
        within("covariance pattern", found[:, varies] / sizes[varies] - direct, np.sqrt(tol))


def _check_rotation(case, pca, rotated, truth, plain, method, normalize):
    """`plain` are the unwhitened scores of the modes that were rotated."""
    count, tol = plain.shape[1], max(case.options.get("tol", 1e-6), 1e-6)
    vectors, spread = _rows(pca.components_, truth)[:count], truth.spread(plain)
    new, new_spread = (
        _rows(rotated.components_, truth),
        np.sqrt(np.asarray(rotated.explained_variance_)),
    )
    # The turn that takes the old loadings to the new ones.
    turn = (new * new_spread[:, None]) @ vectors.conj().T / spread
    scores = plain / spread @ np.linalg.inv(turn) * new_spread
    if method == "varimax":
        within(
            "turn", turn @ turn.conj().T - np.eye(count), 10 * tol + 1e-14 * spread[0] / spread[-1]
        )
    errors = (abs(truth.data - plain @ vectors) ** 2).sum(axis=1)
    _check_scores(case, rotated, truth, scores, np.ones(count, bool), errors, method == "promax")

    rebuilt = np.asarray(rotated.inverse_transform(rotated.transform(case.source())))
    before = pca.inverse_transform(pca.transform(case.source()), modes=range(1, count + 1))
    rebuilt, before = _rows(rebuilt, truth), _rows(before, truth)
    # Scores are rounded in proportion to their sample's distance, and so is what they rebuild.
    farthest = np.linalg.norm(plain / spread, axis=1).max()
    allowed = 3e-4 * farthest * truth.spread(truth.data) / truth.factor
    allowed += 8 * np.finfo(rebuilt.dtype).eps * abs(before).max(axis=0)
    within("reconstruction", abs(rebuilt - before).max(axis=0), allowed)
    if method == "varimax" and new.dtype.kind == "f":
        _check_simplest(
            new.T * (new_spread / new_spread[0]),
            truth.spread(truth.data) / new_spread[0],
            normalize,
        )


def _check_simplest(loadings, own, normalize):
    """No turn of two axes raises the varimax criterion (Kaiser, 1958)."""
    sizes = np.linalg.norm(loadings, axis=1)
    touched = (own > 0) & (sizes > 1e-10 * own)
    loadings = loadings[touched] / (sizes[touched, None] if normalize else 1)
    for i, j in combinations(range(loadings.shape[1]), 2):
        z = (loadings[:, i] + 1j * loadings[:, j]) ** 2
        moment = ((z - z.mean()) ** 2).sum()
        within("varimax gain", abs(moment) - moment.real, 1e-9 * (abs(z) ** 2).sum())
