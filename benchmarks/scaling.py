"""Time and memory at 1x and 10x each size, and start-up: python benchmarks/scaling.py [PART]"""

import os
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np

from afsolvers import EFICA, ElasticNet, ElasticNetCV
from measure import best_time, describe_machine, header, megabytes, peak_memory, row, seconds
from regression_jobs import autoregressive

FIRST_FIT = """
import time
start = time.perf_counter()
import numpy as np, scipy.sparse, sklearn.base, sklearn.model_selection, numba
others = time.perf_counter()
import afsolvers
imported = time.perf_counter()
X = np.random.default_rng(0).laplace(size=({2}, 8))
X, y = {1}, 3 * X[:, 0]
afsolvers.{0}().fit(X, y)
print(others - start, imported - others, time.perf_counter() - imported)
"""


def regression(model, n, p, k):
    X, Y = autoregressive(n, p, k, 0.5)
    return partial(model.fit, X.astype(np.float32), Y.astype(np.float32))


def separation(n, p):
    rng = np.random.default_rng(0)
    X = rng.laplace(size=(n, p)).astype(np.float32) @ rng.standard_normal((p, p), np.float32)
    return partial(EFICA(random_state=0).fit, X)


def growth() -> None:
    fit, cv = partial(regression, ElasticNet(0.1)), partial(regression, ElasticNetCV())
    header("fit", "from", "10x the", "the job grows", "time", "extra memory")
    for name, make, sizes, axis, needed in [
        ("ElasticNet", fit, (200_000, 100, 10), 0, "10x"),
        ("ElasticNet", fit, (20_000, 100, 100), 1, "40x"),
        ("ElasticNet", fit, (300, 10_000, 1), 1, "10x"),
        ("ElasticNet", fit, (5000, 100, 1000), 2, "10x"),
        ("ElasticNetCV", cv, (200_000, 100, 1), 0, "10x"),
        ("ElasticNetCV", cv, (5000, 100, 30), 2, "10x"),
        ("EFICA", separation, (1_000_000, 16), 0, "10x"),
        ("EFICA", separation, (100_000, 12), 1, "10x to 100x"),
    ]:
        times, peaks = [], []
        for factor in (1, 10):
            run = make(*(size * (factor if i == axis else 1) for i, size in enumerate(sizes)))
            run()  # compiles
            peaks.append(megabytes(peak_memory(run)))
            times.append(seconds(best_time(run, 1.0)[0]))
        shape, grown = " x ".join(f"{s:,}" for s in sizes), ("rows", "columns", "targets")[axis]
        row(name, shape, grown, needed, " to ".join(times), " to ".join(peaks))


def start_up() -> None:
    header(
        "first fit", "importing dependencies", "importing afsolvers", "after installing", "later"
    )
    for name, *blanks in (
        ("ElasticNet, 2,000 x 8", "ElasticNet", "X", 2000),
        ("ElasticNet, 50,000 x 8", "ElasticNet", "X", 50_000),
        ("ElasticNet, sparse", "ElasticNet", "scipy.sparse.csr_array(X)", 2000),
        ("EFICA, 50,000 x 8", "EFICA", "X", 50_000),
    ):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", FIRST_FIT.format(*blanks)]
            environment = os.environ | {"NUMBA_CACHE_DIR": cache}
            cold, warm = (subprocess.check_output(command, env=environment).split() for _ in "12")
        row(name, *(seconds(float(value)) for value in (*warm[:2], cold[2], warm[2])))


if __name__ == "__main__":
    describe_machine()
    for part in sys.argv[1:] or ["growth", "start-up"]:
        {"growth": growth, "start-up": start_up}[part]()
