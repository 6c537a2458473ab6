"""What is particular to ArrayFire. These tests need its native library."""

import importlib
from copy import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import Whitening
from afsolvers.runtime.devices import OnDevice
from afsolvers.samples.local import LocalRows
from afsolvers_backends import get_backend
from afsolvers_backends.conformance import Trial, reductions

pytestmark = pytest.mark.only_on("arrayfire")


@pytest.fixture
def xp(device):
    with get_backend(device).activate():
        yield get_backend(device)


@pytest.fixture
def af(xp):
    return importlib.import_module("arrayfire")


def test_the_sums_that_a_gpu_takes(xp):
    gpu = copy(xp)
    gpu.is_gpu = True
    reductions(Trial(gpu, np.float32))


def test_a_default_backend_that_the_bindings_do_not_know(xp, af, families, monkeypatch, rng):
    """The native library, but with an unusable oneAPI (8) active until another is chosen."""
    real, active = af.backend.get(), [8]

    class Library:
        def af_set_backend(self, number):
            active[0] = number
            return 0 if number == 8 else real.af_set_backend(number)

        def af_get_active_backend(self, result):
            result._obj.value = active[0]
            return 0

        def __getattr__(self, name):
            assert active[0] != 8 or name == "af_get_available_backends", name
            return getattr(real, name)

    X = rng.standard_normal((50, 3))
    with monkeypatch.context() as patch:
        patch.setattr(af.backend, "get", Library)
        white = Whitening(device=xp.name).fit_transform(X)
    assert active == [8]
    assert_allclose(white, Whitening().fit_transform(X), atol=1e-5)


def test_rows_beyond_the_largest_allocation_are_streamed(xp, monkeypatch):
    assert 1 << 27 <= xp._largest <= xp._memory + (1 << 20)  # OpenCL promises 128 MiB
    monkeypatch.setattr(xp, "_largest", 1 << 20)
    small, large = (LocalRows.of(xp, np.ones((n, 8), np.float32)) for n in (1000, 40_000))
    assert isinstance(small.arrays[0], OnDevice) and isinstance(large.arrays[0], np.ndarray)
    assert large.height(0) * 8 * 8 <= 1 << 20


def test_prepared_rows_are_stored_in_little_more_than_their_size(xp, af, monkeypatch, rng):
    X = rng.standard_normal((200_000, 10), np.float32)
    rows, wide = LocalRows.of(xp, X), np.float64 if xp.has_float64 else np.float32
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", str(4 * X.nbytes))

    def doubled(xp, x):
        af.sync()  # blocks that wait in ArrayFire's queue would count too
        return [xp.astype(x * 2.0, np.float32)]

    af.device_gc()
    before = af.device_mem_info()["alloc"]["bytes"]
    stored = rows.prepare(doubled, dtype=wide)
    assert af.device_mem_info()["alloc"]["bytes"] - before < 1.3 * X.nbytes
    assert_allclose(xp.download(stored.arrays[0].array)[0], 2 * X)
