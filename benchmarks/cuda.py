"""The CUDA tests and benchmarks in under 8 minutes: python benchmarks/cuda.py [--out FILE]

It runs from a checkout, with NumPy, SciPy, scikit-learn, numba, CuPy and pytest. To rehearse it
without a GPU, add --device numpy --scale 0.05.
"""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[1:1] = [str(ROOT), str(ROOT / "backends")]

import numpy as np  # noqa: E402
from sklearn import decomposition, linear_model  # noqa: E402

from afsolvers import EFICA, ElasticNet  # noqa: E402
from afsolvers_backends import get_backend  # noqa: E402
from measure import best_time, describe_machine, header, row, seconds  # noqa: E402
from regression_jobs import Job, autoregressive  # noqa: E402

TESTS = [
    "tests/test_conformance.py",
    "tests/test_devices.py",
    "tests/elastic_net",
    "tests/ica",
]


def library(device: str) -> tuple[Any, Callable[[Any], np.ndarray]]:
    """The array library of the plain baselines, and its way back to the host."""
    if device == "numpy":
        return np, np.asarray
    import cupy

    return cupy, cupy.asnumpy


def plain_fista(job: Job, device: str, iterations: int) -> np.ndarray:
    xp, to_host = library(device)
    X, Y = xp.asarray(job.X), xp.asarray(job.Y)
    X, Y = X - X.mean(0), Y - Y.mean(0)
    gram, cross = X.T @ X / len(X), X.T @ Y / len(X)
    step = 1 / xp.linalg.eigvalsh(gram)[-1]
    l1, l2 = job.alphas[0] * job.l1_ratio * step, job.alphas[0] * (1 - job.l1_ratio) * step
    b = ahead = xp.zeros_like(cross)
    for i in range(iterations):
        pull = ahead + step * (cross - gram @ ahead)
        b, previous = (pull - xp.clip(pull, -l1, l1)) / (1 + l2), b
        ahead = b + i / (i + 3) * (b - previous)
    return to_host(b).T


def plain_fastica(X: np.ndarray, device: str) -> np.ndarray:
    xp, to_host = library(device)

    def inverse_root(matrix: Any) -> Any:
        values, vectors = xp.linalg.eigh(matrix)
        return vectors / xp.sqrt(values) @ vectors.T

    Z = xp.asarray(X)
    Z = Z - Z.mean(0)
    whitening = inverse_root(Z.T @ Z / len(Z))
    Z, W = Z @ whitening, xp.eye(len(whitening))
    for _ in range(200):
        g = xp.tanh(Z @ W.T)
        new = g.T @ Z / len(Z) - (1 - (g * g).mean(0))[:, None] * W
        W, previous = inverse_root(new @ new.T) @ new, W
        if 1 - xp.abs((W * previous).sum(1)).min() < 1e-4:
            break
    return to_host(W @ whitening)


def regression(device: str, scale: float) -> None:
    n, p, k = (int(size * scale) for size in (100_000, 4000, 4000))
    X, Y = autoregressive(n, p, k, 0.7)
    top = Job.of(X, Y[:, :16], 0.5, 5e-3)
    job = Job(X, Y / Y.std(0), 0.5, top.alphas)
    model = ElasticNet(job.alphas[0], device=device)
    header(f"ElasticNet, {job.shape}", "time", "above the optimum, on 16 targets")
    took, _ = best_time(lambda: model.fit(X, job.Y), 15, 2)
    best = top.bounds(model.coef_[:16])[0]

    def above(coefs: np.ndarray) -> float:
        return (top.bounds(coefs[:16])[0] / best - 1).max()

    row("afsolvers", seconds(took), f"{(model.dual_gap_[:16] / best).max():.0e}, certified")
    for iterations in (25, 50, 100, 200, 400):
        took, coefs = best_time(lambda i=iterations: plain_fista(job, device, i), 0)
        if above(coefs) <= 1e-6:
            break
    row(f"plain FISTA, {iterations} iterations", seconds(took), f"{above(coefs):.0e}")
    peer = linear_model.ElasticNet(job.alphas[0], precompute=True, tol=1e-6)
    few, more = (best_time(lambda c=c: peer.fit(X, job.Y[:, :c]), 0)[0] for c in (16, k // 16 + 32))
    estimate = more + max(more - few, 0) * (k - k // 16 - 32) / (k // 16 + 16)
    row(
        "scikit-learn, extrapolated from two subsets", seconds(estimate), f"{above(peer.coef_):.0e}"
    )


def separation(device: str, scale: float) -> None:
    n, d, rng = int(2_000_000 * scale), int(256 * scale), np.random.default_rng(0)
    mixing = rng.standard_normal((d, d))
    X = rng.laplace(size=(n, d)) @ mixing.T
    peer = decomposition.FastICA(whiten_solver="eigh", random_state=0)
    header(f"EFICA, {n:,} x {d}", "time", "ISR")
    for name, run, repeats in (
        ("afsolvers", lambda: EFICA(random_state=0, device=device).fit(X).components_, 2),
        ("plain FastICA", lambda: plain_fastica(X, device), 2),
        ("scikit-learn", lambda: peer.fit(X).components_, 1),
    ):
        took, unmixing = best_time(run, 15, repeats)
        power = (unmixing @ mixing) ** 2
        row(
            name, seconds(took), f"{10 * np.log10((power.sum(1) / power.max(1) - 1).mean()):.1f} dB"
        )


def crossover(device: str, scale: float) -> None:
    """Where the device overtakes NumPy, which is what `device="auto"` has to guess."""
    header("ElasticNet", "numpy", device)
    for sizes in ((10_000, 300, 10), (10_000, 500, 500), (50_000, 1000, 1000)):
        job = Job.of(*autoregressive(*(max(int(s * scale), 2) for s in sizes), 0.7), 0.5, 5e-3)
        models = [ElasticNet(job.alphas[0], device=name) for name in ("numpy", device)]
        row(job.shape, *(seconds(best_time(lambda m=m, j=job: m.fit(j.X, j.Y))[0]) for m in models))


PARTS = {
    "regression": (regression, 130),
    "separation": (separation, 130),
    "crossover": (crossover, 30),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cupy")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--out", type=Path, default=Path("cuda-results.md"))
    parser.add_argument("--part", choices=PARTS, help="run one part in this process")
    args = parser.parse_args()
    description = get_backend(args.device).description
    if args.part:
        warnings.simplefilter("ignore")
        PARTS[args.part][0](args.device, args.scale)
        return describe_machine() if args.part == "crossover" else None
    # Each part has its own process and time limit, so that a slow one can't cost the others.
    again = [__file__, "--device", args.device, "--scale", str(args.scale), "--part"]
    tests = ["-m", "pytest", "-q", "--tb=line", "-k", "not dask", "--device", args.device, *TESTS]
    commands = [(tests, 170)] + [([*again, name], limit) for name, (_, limit) in PARTS.items()]
    with args.out.open("w") as out:
        print(
            f"# {args.device}: {description}, {time.strftime('%Y-%m-%d')}\n", file=out, flush=True
        )
        for command, limit in commands:
            try:
                environment = os.environ | {"PYTHONUNBUFFERED": "1"}
                options = {"cwd": ROOT, "env": environment, "stdout": out, "stderr": out}
                subprocess.run([sys.executable, *command], timeout=limit, **options)
            except subprocess.TimeoutExpired:
                print(f"\nStopped after {limit} s.", file=out, flush=True)
    print(args.out.read_text())


if __name__ == "__main__":
    main()
