"""Staged transfers, with a host array in the device's place."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from afsolvers_backends import staging


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(staging, "PIECE", 256)
    return staging.Staging(bytearray, lambda: np.copyto)


def test_any_shape_dtype_and_layout_arrives_whole(small, rng):
    for _ in range(60):
        rows, columns = rng.choice([1, 2, 31, 32, 33, 64, 150], 2)
        base = rng.integers(0, 99, (2 * rows, columns)).astype(rng.choice(["i2", "f8", ">f4"]))
        host = np.asarray(base, order=rng.choice(["C", "F"]))[:: rng.choice([2, -2])]
        a = small.fill(np.full(host.shape, np.nan, rng.choice(["f4", "f8"])), host)
        assert_array_equal(a, host)
        assert_array_equal(small.fetch(a.T), a.T, strict=True)


def test_concurrent_transfers_share_a_few_buffers(small, rng):
    made, hosts = [], rng.random((12, 300, 7))
    small.allocate = lambda size: made.append(size) or bytearray(size)
    with ThreadPoolExecutor(6) as pool:
        assert_array_equal(list(pool.map(small.fetch, hosts)), hosts)
    assert 1 <= len(made) <= small.threads


def test_a_failed_copy_reaches_the_caller(small):
    def failing(target, source):
        raise MemoryError("the device")

    small.copier = lambda: failing
    with pytest.raises(MemoryError, match="the device"):
        small.fetch(np.ones((50, 50)))
