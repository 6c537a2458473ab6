import pytest

from afsolvers_backends import get_backend
from counting import CountingBackend


@pytest.fixture
def gpu(device, families):
    """The device, counting its calls and claiming to be a GPU. `device="gpu"` selects it."""
    backend = CountingBackend(get_backend(device))
    backend.name, backend.is_gpu = "gpu", True
    families["gpu"] = lambda index: backend
    return backend
