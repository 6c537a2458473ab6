"""A wrapper that counts what would make a GPU slow."""

from collections import Counter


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
