from types import SimpleNamespace

import numpy as np
import pytest

from afsolvers_backends import get_backend
from afsolvers_backends.conformance import CHECKS, Trial, check_backend
from afsolvers_backends.numpy import NumPyBackend


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("check", CHECKS)
def test_operations_mean_what_the_protocol_says(device, check, dtype):
    backend = get_backend(device)
    if dtype is np.float64 and not backend.has_float64:
        pytest.skip("the device has no float64")
    with backend.activate():
        check(Trial(backend, dtype))


def test_the_array_code_that_cupy_inherits_conforms():
    class Lookalike(NumPyBackend):
        """NumPy under another name, which turns the compiled kernels off."""

        xp = SimpleNamespace(**vars(np))

    check_backend(Lookalike())
