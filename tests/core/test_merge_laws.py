"""Every exact summary obeys the same laws: identity, associativity and any order."""

from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkpca.core.block import Block
from chunkpca.core.summaries.moments import Moments
from chunkpca.core.summaries.scatter import Scatter
from chunkpca.core.summaries.triangle import Triangle

pytestmark = pytest.mark.parametrize("kind", [Moments, Scatter, Triangle])
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@st.composite
def blocks(draw):
    """A few blocks of one data set, with any of: an offset, groups, weights, a mask, no rows."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    sizes = draw(st.lists(st.sampled_from([0, 1, 2, 9, 1100, 2500]), min_size=3, max_size=4))
    sizes[0] += 2
    n, d = sum(sizes), draw(st.integers(1, 6))
    x = rng.normal(size=(n, d)) + (1j * rng.normal(size=(n, d)) if draw(st.booleans()) else 0)
    x = x + draw(st.sampled_from([0, 1e8]))
    if d > 1 and draw(st.booleans()):
        x[:, rng.integers(d)] = np.nan
    weights = rng.integers(1, 4, n).astype(float) if draw(st.booleans()) else None
    groups = rng.integers(0, 3, n) if draw(st.booleans()) else None
    edges = np.cumsum([0, *sizes])
    return [
        Block.of(*(None if a is None else a[i:j] for a in (x, weights, groups)))
        for i, j in pairwise(edges)
    ]


def scatter_of(summary):
    if isinstance(summary, Moments):
        return summary.squares
    if isinstance(summary, Scatter):
        return summary.matrix
    factor = summary.settled().stack[0]
    return factor.conj().T @ factor


def assert_summarises(summary, parts):
    """Against each group's own deviations, in extended precision."""
    x = np.nan_to_num(np.vstack([part.values for part in parts])).astype(np.clongdouble)
    x -= x[0]
    weights, groups = (
        np.ones(len(x))
        if getattr(parts[0], name) is None
        else np.hstack([getattr(p, name) for p in parts])
        for name in ("weights", "groups")
    )
    for group in np.unique(groups):
        x[groups == group] -= np.average(x[groups == group], 0, weights[groups == group])
    wanted = ((x.conj().T * weights) @ x).astype(complex)
    wanted = wanted.diagonal() if isinstance(summary, Moments) else wanted
    np.testing.assert_allclose(scatter_of(summary), wanted, rtol=0, atol=1e-12 * len(x))
    assert getattr(summary, "moments", summary).weight == weights.sum()


@quick
@given(parts=blocks(), order=st.randoms(use_true_random=False))
def test_any_order_gives_the_summary_of_all(kind, parts, order):
    summaries = [kind.of_block(part) for part in parts]
    order.shuffle(summaries)
    assert_summarises(reduce(kind.merge, summaries), parts)


@quick
@given(parts=blocks())
def test_merging_is_associative_and_changes_neither_side(kind, parts):
    a, b, c = (kind.of_block(part) for part in parts[:3])
    assert_summarises(a.merge(b).merge(c), parts[:3])
    assert_summarises(a.merge(b.merge(c)), parts[:3])
    assert_summarises(a, parts[:1])


@quick
@given(parts=blocks())
def test_a_summary_of_nothing_is_the_identity(kind, parts):
    full, empty = kind.of_block(parts[0]), kind.of_block(Block.of(parts[0].values[:0]))
    for merged in full.merge(empty), empty.merge(full):
        np.testing.assert_array_equal(scatter_of(merged), scatter_of(full))
