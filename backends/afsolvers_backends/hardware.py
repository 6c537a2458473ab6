"""What a device states about itself, from which its speed can be estimated without timing it."""

from typing import NamedTuple

# By compute capability, from the table of instruction throughput in NVIDIA's programming guide.
# In products, the tensor cores of an A100 or H100 make float64 as fast as float32.
_FAST_FLOAT64 = {(6, 0): 2, (7, 0): 2, (8, 0): 1, (9, 0): 1, (10, 0): 2}
_NARROW = {(6, 0), (7, 0), (7, 5), (8, 0)}


class Hardware(NamedTuple):
    """The defaults suit a GPU of which nothing is known."""

    lanes: int = 0
    """How many float32 multiply-adds it does in a cycle, or 0 if it doesn't say."""
    float64_cost: int = 32
    """How many times longer float64 takes in products."""
    integrated: bool = False
    """Whether it shares the host's memory."""
    factorizes: bool = True
    """Whether factorizations run there, not on the host."""


def cuda_hardware(major: int, minor: int, multiprocessors: int, integrated: bool) -> Hardware:
    """A CUDA device, from its compute capability."""
    lanes = multiprocessors * (64 if (major, minor) in _NARROW else 128)
    cost = _FAST_FLOAT64.get((major, minor), 32 if major < 8 else 64)
    return Hardware(lanes, cost, integrated)
