"""Large inputs."""

import numpy as np


def mapped(path, block, repeats):
    """A read-only memory map of `block`, one copy below another."""
    with open(path, "wb") as file:
        for _ in range(repeats):
            file.write(block.tobytes())
    return np.memmap(path, block.dtype, "r", shape=(repeats * len(block), *block.shape[1:]))
