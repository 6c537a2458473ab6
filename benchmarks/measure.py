"""Timing, memory and the machine's own limits, for every benchmark."""

import platform
import time
import tracemalloc
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from afsolvers.runtime.threads import thread_count


def best_time(run: Callable[[], Any], budget: float = 1.5, most: int = 200) -> tuple[float, Any]:
    """The shortest of repeated runs within about `budget` seconds, and the last result."""
    time.sleep(0.15)  # lets the previous solver's BLAS threads stop spinning
    times: list[float] = []
    while not times or (sum(times) < budget and len(times) < most):
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
    return min(times), result


def peer_time(run: Callable[[], Any], budget: float = 1.5) -> tuple[float, Any]:
    """`best_time`, with all of BLAS's threads or with one. NumPy and SciPy each have a BLAS, and
    code that alternates between them can lose more to their idle threads than it gains."""
    with threadpool_limits(1):
        serial = best_time(run, budget)
    return min(serial, best_time(run, budget), key=lambda timed: timed[0])


def peak_memory(run: Callable[[], Any]) -> int:
    """The most bytes that a run holds at once in Python objects and NumPy arrays."""
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@cache
def product_rate(dtype: str) -> float:
    """Floating-point operations per second in a large matrix product."""
    a, b = np.ones((2, 2000, 2000), dtype)
    return 2 * 2000**3 / best_time(lambda: a @ b, 1.0)[0]


@cache
def bandwidth() -> float:
    """Bytes per second that all threads together read from main memory."""
    parts = np.array_split(np.ones(1 << 26), thread_count())
    with ThreadPoolExecutor(len(parts)) as pool:
        return 8 * (1 << 26) / best_time(lambda: list(pool.map(np.max, parts)), 0.5)[0]


def floor(flops: float, nbytes: float, dtype: str = "float64") -> float:
    """Seconds that the arithmetic or the reading alone would take, whichever is longer."""
    return max(flops / product_rate(dtype), nbytes / bandwidth())


def seconds(value: float) -> str:
    return f"{value:.3g} s" if value >= 1 else f"{value * 1e3:.3g} ms"


def megabytes(value: float) -> str:
    return f"{value / 1e6:.0f} MB" if value >= 1e7 else f"{value / 1e6:.1f} MB"


def row(*cells: object) -> None:
    """Print a line of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def describe_machine(packages: Iterable[str] = ()) -> None:
    """Print the hardware's rates and the versions in use."""
    versions = [f"Python {platform.python_version()}"]
    for name in ("numpy", "scipy", "numba", "scikit-learn", *packages):
        try:
            versions.append(f"{name} {version(name)}")
        except PackageNotFoundError:
            versions.append(f"{name} absent")
    print(
        f"{platform.machine()}, {thread_count()} threads, {product_rate('float64') / 1e9:.0f} "
        f"GFLOP/s in float64 products, {bandwidth() / 1e9:.0f} GB/s. {', '.join(versions)}."
    )
