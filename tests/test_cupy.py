"""What is particular to CuPy: its pools, its stack of devices, and kernel launches."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import DeviceError, Whitening
from afsolvers.runtime.devices import choose_backend
from afsolvers_backends import get_backend
from large import mapped

pytestmark = pytest.mark.only_on("cupy")


@pytest.fixture
def cupy(device):
    if device != "cupy":
        pytest.skip("these tests choose among CuPy's devices for themselves")
    return get_backend(device).xp


@pytest.fixture
def pool(cupy):
    """The device's memory pool, emptied. Its limit is restored afterwards."""
    pool = cupy.get_default_memory_pool()
    limit = pool.get_limit()
    pool.free_all_blocks()
    yield pool
    pool.set_limit(limit)


def test_a_missing_device_leaves_the_stack_of_devices_intact(cupy):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    with cupy.cuda.Device(last):
        with pytest.raises(DeviceError):
            get_backend(f"cupy:{last + 1}")
        assert cupy.cuda.runtime.getDevice() == last
    assert cupy.cuda.runtime.getDevice() == 0


def test_auto_follows_the_current_device_and_opens_no_other(cupy, families):
    opened, factory = [], families["cupy"]
    for family in set(families) - {"numpy"}:
        del families[family]
    families["cupy"] = lambda index: opened.append(index) or factory(index)
    indices = sorted({cupy.cuda.runtime.getDeviceCount() - 1, 0}, reverse=True)
    for index in indices:
        with cupy.cuda.Device(index):
            assert choose_backend("auto", np.empty((1, 1)), 0, flops32=1e15).index == index
    assert opened == indices


def test_a_device_opens_though_the_pool_has_cached_all_its_memory(cupy, pool, families):
    pytest.importorskip("cupy_on_cpu", reason="filling a real GPU would starve other programs")
    held = []
    for size in (1 << 30, 1 << 24, 1 << 18):
        while cupy.cuda.runtime.memGetInfo()[0] >= size:
            held.append(pool.malloc(size))
    del held
    assert pool.free_bytes() > cupy.cuda.runtime.memGetInfo()[0]
    assert families["cupy"](0).name == "cupy"


def test_a_memory_map_is_not_copied_on_the_host(cupy, rng, tmp_path, monkeypatch):
    X = mapped(tmp_path / "x", rng.integers(-99, 99, (10_000, 20), np.int16), 50)
    model = Whitening(device="cupy").fit(X[:1000])
    pinned = cupy.get_default_pinned_memory_pool()
    pinned.free_all_blocks()
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4 and pinned.n_free_blocks() == 0


def test_transform_needs_little_more_than_its_input_and_result(cupy, pool, rng):
    X = rng.standard_normal((100_000, 20), np.float32) + 5
    model = Whitening().fit(X)
    pool.set_limit(pool.used_bytes() + int(2.3 * X.nbytes))
    assert get_backend("cupy").free_memory() < 2.4 * X.nbytes
    assert_allclose(model.transform(cupy.asarray(X)).get(), model.transform(X), atol=1e-4)


def test_arrays_of_integers(cupy, rng):
    X = rng.integers(-9, 9, (50, 3))
    white = Whitening().fit_transform(cupy.asarray(X))
    assert_allclose(white.get(), Whitening().fit_transform(X), atol=1e-10)


def _shrink(xp, a, limit):
    return xp.sign(a) * xp.maximum(xp.abs(a) - limit, 0), a + limit


def test_chains_take_one_launch(cupy):
    calls = pytest.importorskip("cupy_on_cpu", reason="only the emulator counts launches").calls
    xp, a, row = get_backend("cupy"), cupy.ones((9, 4)), cupy.ones((1, 4))
    for operation in (
        lambda: xp.fuse(_shrink)(a, row),
        lambda: xp.interpolate(a[:4], a),
        lambda: xp.sum(a, 0),
        lambda: xp.sum(a, 1),
        lambda: xp.max(a, 1),
        lambda: xp.matmul(a, a, ta=True),
        lambda: xp.take(a, np.array([2, 0]), 1),
    ):
        operation()
        before = calls["launch"]
        operation()
        assert calls["launch"] == before + 1
