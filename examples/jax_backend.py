"""A further backend, on JAX: python examples/jax_backend.py checks it against the protocol.

To make `device="jax"` work, ship this file in a package that declares

    [project.entry-points."afsolvers.backends"]
    jax = "jax_backend:JaxBackend"
"""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np

from afsolvers_backends import DeviceError
from afsolvers_backends.conformance import check_backend
from afsolvers_backends.numpy import NumPyBackend


class JaxBackend(NumPyBackend):
    """JAX follows NumPy's interface, so only the differences are written here."""

    xp = jnp
    on_host = False

    def __init__(self, index=0):
        if index >= jax.device_count():
            raise DeviceError(f"JAX finds {jax.device_count()} device(s). Use a lower index.")
        self.device = jax.devices()[index]
        self.name = f"jax:{index}" if index else "jax"
        self.description = self.device.device_kind
        self.is_gpu = self.device.platform != "cpu"

    @contextmanager
    def activate(self):
        with (
            jax.default_device(self.device),
            jax.enable_x64(True),
            jax.default_matmul_precision("highest"),
        ):
            yield

    def free_memory(self):
        stats = self.device.memory_stats()
        return stats["bytes_limit"] - stats["bytes_in_use"] if stats else super().free_memory()

    def upload(self, host, dtype):
        return jnp.asarray(np.asarray(host, dtype))

    def download(self, *arrays):
        return [np.array(a) for a in arrays]

    def locate(self, data):
        return f"jax:{jax.devices().index(data.device)}" if isinstance(data, jax.Array) else None

    def histogram(self, a, bins):
        def count(column):
            return jnp.histogram(column.clip(-1, 1), bins, (-1, 1))[0]

        return jax.vmap(count)(a.T).astype(a.dtype)


if __name__ == "__main__":
    check_backend(JaxBackend())
    print("JAX passes the conformance suite.")
