"""Passes over rows."""

import numpy as np
from numpy.testing import assert_allclose

from afsolvers.samples.local import LocalRows


def _products(xp, x, scale, shift):
    return [xp.matmul(x * scale - shift, x, ta=True), xp.sum(x, 0)]


def test_accumulated_sums_stay_on_the_device(counting, rng, monkeypatch):
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", "100000")  # several blocks
    X, scale, shift = (rng.standard_normal((rows, 4)) for rows in (500, 1, 1))
    with counting.activate():
        constants = counting.upload(scale, np.float32), shift
        sums = LocalRows.of(counting, X).accumulate(_products, *constants, dtype=np.float32)
        assert not counting.downloads
        products, total = counting.download(*sums)
    assert products.dtype == (np.float64 if counting.has_float64 else np.float32)
    assert_allclose(products, (X * scale - shift).T @ X, atol=1e-3)
    assert_allclose(total[0], X.sum(0), atol=1e-4)
