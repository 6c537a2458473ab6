"""Large inputs, and the memory that it takes to read them."""

import tracemalloc

import numpy as np


def peak_bytes(run):
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def mapped(path, block, repeats):
    """A read-only memory map of `block`, one copy below another."""
    with open(path, "wb") as file:
        for _ in range(repeats):
            file.write(block.tobytes())
    return np.memmap(path, block.dtype, "r", shape=(repeats * len(block), *block.shape[1:]))
