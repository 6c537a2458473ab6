from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from afsolvers_backends import get_backend
from afsolvers_backends.array_api import PIECE
from afsolvers_backends.conformance import CHECKS, Trial, check_backend
from afsolvers_backends.numpy import NumPyBackend
from afsolvers_backends.torch import AppleBackend
from counting import without_float64


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("check", CHECKS)
def test_operations_mean_what_the_protocol_says(device, check, dtype):
    backend = get_backend(device)
    if dtype is np.float64 and not backend.has_float64:
        pytest.skip("the device has no float64")
    with backend.activate():
        check(Trial(backend, dtype))


def test_the_plain_numpy_that_plugins_inherit_conforms():
    check_backend(NumPyBackend())


def test_the_code_for_apples_gpu_conforms_on_a_cpu():
    pytest.importorskip("torch")
    check_backend(without_float64(partial(AppleBackend, "cpu"), 0))


def test_large_uploads_go_in_pieces(device, rng):
    xp, X = get_backend(device), rng.integers(-99, 99, (PIECE // 500 + 3, 1000), np.int16)
    with xp.activate():
        for host in (X, X.T, X[::-1, 1:]):
            assert_array_equal(xp.download(xp.upload(host, np.float32))[0], host)


def test_a_missing_device_is_skipped_with_its_reason(known_device):
    assert get_backend(known_device).name == known_device
