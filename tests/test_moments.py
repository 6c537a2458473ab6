"""The compiled pass over a few columns, against sums in extended precision."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from afsolvers.samples import narrow
from afsolvers.samples.cluster import open_rows
from afsolvers.samples.moments import moments

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="no long doubles")
ERROR = 16 * np.finfo(float).eps  # of an entry, over the lengths of its two columns


@pytest.fixture(autouse=True)
def _on_any_number_of_rows(monkeypatch):
    monkeypatch.setattr(narrow, "_FEWEST", 0)


def of(X, Y, w=None):
    return moments(open_rows("numpy", 0, X, Y, None if w is None else w[:, None]))


def assert_accurate(found, X, Y, w):
    p, z = X.shape[1], np.hstack([X.astype(np.longdouble), Y.astype(np.longdouble)])
    w = np.ones(len(z), np.longdouble) if w is None else w.astype(np.longdouble)
    origin = z[w.argmax()].copy()
    z -= origin
    z -= (step := w @ z / w.sum())
    want = (z.T * w) @ z
    lengths, mean = np.sqrt(want.diagonal()), origin + step
    allowed = ERROR * np.outer(lengths, lengths)
    assert (abs(np.hstack([found.xx, found.xy]) - want[:p]) <= allowed[:p]).all()
    assert (abs(found.yy - want.diagonal()[p:]) <= allowed.diagonal()[p:]).all()
    size = abs(mean) + lengths / np.sqrt(w.sum())
    assert (abs(np.r_[found.x_mean, found.y_mean] - mean) <= ERROR * size).all()
    assert abs(found.weight - w.sum()) <= ERROR * w.sum()
    assert_array_equal(found.xx, found.xx.T)


@pytest.mark.parametrize("seed", range(40))
def test_awkward_columns_and_weights(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.choice([1, 2, 254, 255, 256, 511, 3000]), rng.integers(1, 8)
    p = rng.choice([1, 2, 3, 4, 17, narrow.WIDEST - k])
    X = rng.standard_normal((n, p)) * 10 ** rng.uniform(-6, 6, p) + rng.choice([0, 1e6], p)
    X[:, 0] = np.sort(X[:, 0])
    X[:, rng.integers(p)] = rng.choice([0.1, 0])
    X, Y = np.asarray(X, rng.choice(["f4", "f8"]), rng.choice(["C", "F"])), rng.random((n, k))
    w = [None, rng.exponential(size=n), np.geomspace(1e-40, 1, n), 1.0 * (np.arange(n) >= n // 2)]
    assert_accurate(of(X, Y, w[seed % 4]), X, Y, w[seed % 4])


@pytest.mark.parametrize("weighted", [False, True])
def test_many_blocks_of_drifting_rows(rng, weighted):
    X = np.cumsum(rng.standard_normal((400_000, 3)), 0) + np.array([0, 1e13, -5])
    Y, w = rng.integers(0, 9, (len(X), 1), np.int16), rng.random(len(X)) if weighted else None
    assert_accurate(of(X, Y, w), X, Y, w)


def test_rows_of_no_weight_leave_no_trace_but_must_be_finite(rng):
    X, Y, w = rng.standard_normal((900, 4)), rng.standard_normal((900, 2)), np.ones(900)
    X[:, 1] = 0.3
    for rows in (slice(0, 300), slice(700, 701)):
        X[rows], w[rows] = 1e150, 0
    found = of(X, Y, w)
    assert not found.xx[1].any() and not found.xy[1].any() and found.x_mean[1] == 0.3
    assert_accurate(found, X[w > 0], Y[w > 0], None)
    X[5, 2] = np.nan
    with pytest.raises(ValueError, match="NaN in column 2"):
        of(X, Y, w)
