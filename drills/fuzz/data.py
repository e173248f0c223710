"""Random matrices with the features that have broken PCA: a spectrum, some traits, and a type."""

import numpy as np


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _some(rng, count, most=None):
    """A few of `count` places, or now and then a large share of them."""
    most = most or (3 if rng.random() < 0.6 else count)
    return rng.choice(count, rng.integers(1, min(most, count) + 1), replace=False)


def _mixed(rng, n, d, spreads, noise):
    x = rng.standard_normal((n, len(spreads))) * spreads @ rng.standard_normal((len(spreads), d))
    return x + noise * rng.standard_normal((n, d)) if noise else x


def _falling(rng, n, d):
    spreads = np.arange(1.0, min(n, d, 60) + 1) ** -rng.uniform(0.3, 2)
    return _mixed(rng, n, d, spreads, log_uniform(rng, 0.01, 1))


def _steep(rng, n, d):
    return _mixed(rng, n, d, np.geomspace(1, log_uniform(rng, 1e-10, 1e-2), min(n, d, 30)), 0)


def _low_rank(rng, n, d):
    return _mixed(rng, n, d, np.ones(rng.integers(1, 6)), 0)


def _clustered(rng, n, d):
    """Runs of variances that are equal, or nearly."""
    rank = min(n - 1, d, 40)
    left = rng.standard_normal((n, rank))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * rng.choice([1, 0.5, 0.1], rank)
    left *= 1 + rng.choice([0, log_uniform(rng, 1e-8, 1e-2)]) * rng.standard_normal(rank)
    return left @ np.linalg.qr(rng.standard_normal((d, rank)))[0].T * np.sqrt(n * d / rank)


def _counts(rng, n, d):
    """Words or genes: a few are common, and samples differ in depth."""
    rates = log_uniform(rng, 0.3, 30) / np.arange(1, d + 1) ** rng.uniform(0.3, 1.2)
    return rng.poisson(rng.lognormal(0, 0.5, (n, 1)) * rng.permutation(rates)).astype(float)


SPECTRA = {
    "falling": _falling,
    "flat": lambda rng, n, d: rng.standard_normal((n, d)),
    "steep": _steep,
    "low rank": _low_rank,
    "clustered": _clustered,
    "counts": _counts,
}


def _heavy_tails(rng, x):
    shape = x.shape if rng.random() < 0.5 else (len(x), 1)
    x *= rng.lognormal(0, rng.uniform(0.5, 2.5), shape)


def _few_values(rng, x):
    levels = np.sort(np.round(rng.normal(size=rng.choice([2, 2, 3, 5, 30])), 2))
    x[:] = levels[np.searchsorted(np.sort(rng.normal(0, x.std(), len(levels) - 1)), x)]


def _few_rows(rng, x):
    places = rng.integers(min(rng.choice([3, 10, 100]), len(x)), size=len(x))
    x[:] = x[np.sort(places) if rng.random() < 0.5 else places]


def _mostly_zero(rng, x):
    x[rng.random(x.shape) > log_uniform(rng, 0.003, 0.9)] = 0


def _one_hot(rng, x):
    columns = _some(rng, x.shape[1])
    ones = rng.random((len(x), len(columns))) < log_uniform(rng, 1e-4, 0.05, len(columns))
    x[:, columns] = ones * rng.choice([1, 0.7, 30])


def _copies(rng, x):
    """Columns that repeat others, exactly or nearly."""
    columns = _some(rng, x.shape[1])
    blur = rng.choice([0, 0, 1e-6, 1e-3, 0.03]) * rng.standard_normal((len(x), len(columns)))
    sources = rng.choice(_some(rng, x.shape[1]), len(columns))
    x[:, columns] = x[:, sources] * rng.choice([1, -2, 1.19]) * (1 + blur)


def _drift(rng, x):
    time = np.linspace(0, 1, len(x))
    path = time if rng.random() < 0.5 else np.floor(time * rng.integers(2, 6))
    columns = _some(rng, x.shape[1])
    x[:, columns] += np.outer(path, rng.normal(0, log_uniform(rng, 1, 1e4), len(columns)))


def _stuck(rng, x):
    start, length = rng.integers(len(x)), int(log_uniform(rng, 2, len(x)))
    columns = _some(rng, x.shape[1])
    value = x[start, columns] if rng.random() < 0.3 else rng.choice([-999.9, 99.9, 7.3, 32767])
    x[start : start + length, columns] = value


def _outliers(rng, x):
    count = rng.choice([1, 1, 1, 3, 20])
    size = rng.choice([-9999, 2100, 20_000, 1e6, log_uniform(rng, 30, 1e4)])
    x[rng.integers(len(x), size=count), rng.integers(x.shape[1], size=count)] = size


def _outlying_row(rng, x):
    x[rng.integers(len(x))] = -9999 if rng.random() < 0.5 else rng.normal(0, 1e3, x.shape[1])


def _constants(rng, x):
    x[:, _some(rng, x.shape[1], 3)] = rng.choice([0, 0.1])


def _offset(rng, x):
    few_spreads = x.std(axis=0) * rng.uniform(0, 5, x.shape[1])
    large = rng.normal(1, 0.1, x.shape[1]) * log_uniform(rng, 1, 1e8)
    x += few_spreads if rng.random() < 0.3 else large


def _mixed_units(rng, x):
    ratio = log_uniform(rng, 1e2, 1e9) ** rng.choice([-1, 1])
    if rng.random() < 0.5:
        x[:, _some(rng, x.shape[1])] *= ratio
    else:
        x *= ratio ** rng.random(x.shape[1])


def _large_totals(rng, x):
    """Columns in large units, and their sum."""
    columns = rng.choice(x.shape[1], min(3, x.shape[1]), replace=False)
    x[:, columns] *= log_uniform(rng, 1e3, 1e9)
    x[:, columns[0]] += x[:, columns[1:]].sum(axis=1) - x[:, columns[0]] * (len(columns) > 1)


def _extreme_units(rng, x):
    x *= rng.choice([1e-25, 1e-12, 1e12, 1e19])


TRAITS = {
    "heavy tails": (_heavy_tails, 0.15),
    "few values": (_few_values, 0.2),
    "few rows": (_few_rows, 0.06),
    "mostly zero": (_mostly_zero, 0.15),
    "one-hot": (_one_hot, 0.12),
    "drift": (_drift, 0.12),
    "stuck": (_stuck, 0.2),
    "outliers": (_outliers, 0.25),
    "outlying row": (_outlying_row, 0.06),
    "copies": (_copies, 0.12),
    "constants": (_constants, 0.08),
    "offset": (_offset, 0.15),
    "mixed units": (_mixed_units, 0.2),
    "large totals": (_large_totals, 0.06),
    "extreme units": (_extreme_units, 0.04),
}
"""Each changes a matrix in place, in this order, and is drawn with the given chance."""

TYPES = {"f8": 8, "f4": 8, "f2": 1, "i2": 1, "i8": 0.5, "u1": 0.5, "?": 0.5, "c8": 0.7, "c16": 0.7}


def matrix(rng, shape, spectrum, traits, dtype):
    x = SPECTRA[spectrum](rng, *shape)
    for trait in traits:
        TRAITS[trait][0](rng, x)
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        x = x + 1j * x[rng.permutation(len(x))] * rng.choice([1, 1e-3])
    elif dtype.kind == "b":
        x = x > np.median(x)
    elif dtype.kind in "iu":
        limit = min(np.iinfo(dtype).max, 2**52)
        x = np.clip(np.rint(x * rng.choice([1, 10, 500])), -limit * (dtype.kind == "i"), limit)
    elif dtype == np.float16:
        x = np.clip(x, -6e4, 6e4)
    return x.astype(dtype)
