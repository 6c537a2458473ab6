"""Backends altered for tests: one counts what would make a GPU slow, and one has no float64."""

from collections import Counter

import numpy as np


class CountingBackend:
    """Behaves as a device with its own memory, whichever backend does the arithmetic."""

    name = "counting"
    on_host = False

    def __init__(self, inner):
        self.inner = inner
        self.reset()

    def reset(self):
        self.calls = Counter()
        self.uploads = []  # the shape of each
        self.downloads = []  # the shapes of each synchronization

    def upload(self, host, dtype):
        self.uploads.append(host.shape)
        return self.inner.upload(host, dtype)

    def download(self, *arrays):
        self.downloads.append([a.shape for a in arrays])
        return self.inner.download(*arrays)

    def __getattr__(self, name):
        value = getattr(self.inner, name)
        if callable(value):
            self.calls[name] += 1
        return value


def without_float64(factory, index):
    """The factory's backend, raising wherever a float64 array would come about, as Apple's does."""
    backend = factory(index)
    backend.has_float64 = False

    def forbidding(operation):
        def checked(*arguments, **options):
            result = operation(*arguments, **options)
            if result.dtype == np.float64:
                raise TypeError(f"{backend.name} has no float64.")
            return result

        return checked

    for name in ("upload", "adopt", "full", "astype"):
        setattr(backend, name, forbidding(getattr(backend, name)))
    return backend
