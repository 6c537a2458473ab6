"""The tests and benchmarks on a GPU in under 8 minutes: python benchmarks/gpu.py [--out FILE]

It runs from a checkout, with the required packages, pytest, and CuPy or torch. At full size it
needs about 32 GB on the host; --scale 0.5 halves every dimension. To rehearse it without a GPU, add
--device torch:cpu --scale 0.03. It exits with 1 if a test fails or a benchmark doesn't finish.
"""

import argparse
import re
import subprocess
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path[1:1] = [str(ROOT), str(ROOT / "backends")]

import numpy as np  # noqa: E402
from scipy import signal  # noqa: E402
from sklearn import decomposition, linear_model  # noqa: E402

import generalized  # noqa: E402
import generalized_jobs  # noqa: E402
from afsolvers import EFICA, DeviceError, ElasticNet, ElasticNetCV  # noqa: E402
from afsolvers.runtime.devices import rates  # noqa: E402
from afsolvers_backends import best_gpu, get_backend  # noqa: E402
from measure import best_time, describe_machine, header, row, seconds  # noqa: E402
from regression_jobs import Job, autoregressive  # noqa: E402

HIMALAYA = {"cupy": "cupy", "torch:cuda": "torch_cuda", "numpy": "numpy"}
"""Its names for our devices."""


def warm_time(run: Callable[[], Any]) -> tuple[float, Any]:
    """The best of up to three runs after one that compiles. The GPU's memory is then released."""
    try:
        run()
        return best_time(run, 1.5, 3)
    finally:
        if "cupy" in sys.modules:
            with suppress(RuntimeError):  # it is installed, but has no device
                sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.empty_cache()


def report(name: str, run: Callable[[], Any], judge: Callable[[Any], str]) -> Any:
    """Add a table's row for one contender, and return its result."""
    took, result = warm_time(run)
    row(name, seconds(took), judge(result))
    return result


def report_on_cpu(name: str, fit: Callable[[int], Any], total: int, some: int) -> None:
    """Add the time that `fit(total)` would take, from two runs on fewer targets."""
    counts = max(some // 4, 1), min(max(some, 2), total)
    fit(1)  # compiles
    few, more = (best_time(partial(fit, count), 0)[0] for count in counts)
    took = more + max(more - few, 0) * (total - counts[1]) / (counts[1] - counts[0])
    row(f"{name}, extrapolated from {counts[0]} and {counts[1]} targets", seconds(took), "")


def report_peer(name: str, run: Callable[[], Any], judge: Callable[[Any], str]) -> None:
    """As `report`, for others' code, whose failure is not ours."""
    try:
        report(name, run, judge)
    except Exception as error:
        row(name, "failed", repr(error)[:100])


def scaled(scale: float, *sizes: int) -> list[int]:
    return [max(int(size * scale), 8) for size in sizes]


def drawn(n: int, draw: Callable[[np.random.Generator, int], np.ndarray], seed: int) -> np.ndarray:
    """n rows from `draw(rng, count)`, by threads: one alone would take longer than the fits."""
    counts = np.diff(np.linspace(0, n, 65, dtype=int))
    with ThreadPoolExecutor() as pool:
        return np.vstack(list(pool.map(draw, np.random.default_rng(seed).spawn(64), counts)))


def large_problem(n: int, p: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """As `autoregressive` at 0.7, with targets of unit variance."""
    rng, taps = np.random.default_rng(0), ([0.51**0.5], [1, -0.7])
    X = drawn(n, lambda rng, count: signal.lfilter(*taps, rng.standard_normal((count, p))), 1)
    B = rng.standard_normal((p, k)) * (rng.random((p, k)) < 0.1)
    Y = drawn(n, lambda rng, count: rng.normal(2, (p / 90) ** 0.5, (count, k)), 2)
    Y += X @ B
    Y /= Y.std(0)
    return X, Y


def regression(devices: list[str], scale: float) -> None:
    X, Y = large_problem(*scaled(scale, 100_000, 4000, 4000))
    top = Job.of(X, Y[:, :16], 0.5, 5e-3)
    job, alpha = Job(X, Y, 0.5, top.alphas), top.alphas[0]
    exact = ElasticNet(alpha, tol=1e-11, device=devices[0]).fit(X, top.Y)
    lowest = top.bounds(exact.coef_)[1]  # a dual bound holds whoever found it

    def above(coefs: np.ndarray) -> str:
        return f"{(top.bounds(coefs[:16])[0] / lowest - 1).max():.0e}"

    def certified(model: ElasticNet) -> str:
        return f"{above(model.coef_)}; {model.converged_.mean():.0%} certified"

    header(f"ElasticNet, {job.shape}", "time", "above the optimum, on 16 targets")
    for device in devices:
        report(device, partial(ElasticNet(alpha, device=device).fit, X, Y), certified)
    if "cupy" in devices:
        import plain_cupy

        for count in (25, 35, 50, 70, 100, 200):  # the targets are independent, so 16 tell enough
            with suppress(MemoryError):
                if float(above(plain_cupy.fista(X, top.Y, alpha, 0.5, count))) <= 1e-6:
                    break
        plain = partial(plain_cupy.fista, X, Y, alpha, 0.5, count)
        report_peer(f"plain CuPy FISTA, {count} steps", plain, above)
    peer = linear_model.ElasticNet(alpha, precompute=True, tol=1e-6)
    report_on_cpu("scikit-learn", lambda k: peer.fit(X, Y[:, :k]), Y.shape[1], Y.shape[1] // 64)
    ours = ElasticNet(alpha, device="numpy").fit(X[:1000, :200], Y[:1000, :50])  # compiles
    took, _ = best_time(partial(ours.fit, X, Y), 0)
    row("numpy", seconds(took), certified(ours))


def separation(devices: list[str], scale: float) -> None:
    (n, d), rng = scaled(scale, 2_000_000, 256), np.random.default_rng(0)
    mixing = rng.standard_normal((d, d))
    X = drawn(n, lambda rng, count: rng.laplace(size=(count, d)), 1) @ mixing.T

    def interference(unmixing: np.ndarray) -> str:
        power = (unmixing @ mixing) ** 2
        return f"{10 * np.log10((power.sum(1) / power.max(1) - 1).mean()):.1f} dB"

    header(f"EFICA, {n:,} x {d}", "time", "ISR")
    for device in devices:
        model = EFICA(random_state=0, device=device)
        report(device, lambda m=model: m.fit(X).components_, interference)
    if "cupy" in devices:
        import plain_cupy

        report_peer("plain CuPy FastICA", partial(plain_cupy.fastica, X), interference)
    for name, model in (
        ("numpy", EFICA(random_state=0, device="numpy")),
        ("scikit-learn", decomposition.FastICA(whiten_solver="eigh", random_state=0)),
    ):
        model.fit(X[: n // 100 + 100 * d, :16])  # compiles
        took, _ = best_time(partial(model.fit, X), 0)
        row(name, seconds(took), interference(model.components_))


def median_alpha(model: Any) -> str:
    return f"{np.median(model.alpha_):.3g}"


def cross_validation(devices: list[str], scale: float) -> None:
    n, p, k = scaled(scale, 10_000, 1000, 20_000)
    (X, Y), fractions = large_problem(n, p, k), np.geomspace(1, 1e-3, 20)
    model = partial(ElasticNetCV, alphas=20, eps=1e-3)
    header(f"ElasticNetCV of 20 alphas, {n:,} x {p:,} x {k:,}", "time", "median alpha")
    for device in devices:
        report(device, partial(model(device=device).fit, X, Y), median_alpha)
    if "cupy" in devices:
        import plain_cupy

        counts = plain_cupy.counts_on_path(X[n // 5 :], Y[n // 5 :, :16], 0.5, fractions, 1e-6)
        plain = partial(plain_cupy.cross_validated, X, Y, 0.5, fractions, counts)
        name = f"plain CuPy FISTA, {np.mean(counts):.0f} steps an alpha"
        report_peer(name, plain, lambda found: f"{np.median(found[0]):.3g}")
    ours = model(device="numpy")
    report_on_cpu("numpy", lambda count: ours.fit(X, Y[:, :count]), k, k // 50)
    peer = linear_model.ElasticNetCV(alphas=fractions, precompute=True, n_jobs=-1)
    report_on_cpu("scikit-learn", lambda count: [peer.fit(X, y) for y in Y.T[:count]], k, 4)


def ridge(devices: list[str], scale: float) -> None:
    for sizes in ((6000, 1500, 5000), (1200, 6000, 5000)):
        n, p, k = scaled(scale, *sizes)
        X, Y = (a.astype(np.float32) for a in autoregressive(n, p, k, 0.7))
        alphas, m = np.geomspace(1e2, 1e-3, 20), 0.8 * n  # himalaya's penalty is for m samples
        header(f"Ridge CV of 20 alphas, {n:,} x {p:,} x {k:,}, float32", "time", "median alpha")
        for device in (*devices, "numpy"):
            model = ElasticNetCV(alphas=alphas, l1_ratio=0, device=device)
            report(device, partial(model.fit, X, Y), median_alpha)
            if device in HIMALAYA and find_spec("himalaya"):
                run = partial(himalaya_alphas, X, Y, alphas * m, device)
                report_peer(f"himalaya, {device}", run, lambda a, m=m: f"{np.median(a) / m:.3g}")


def himalaya_alphas(X: np.ndarray, Y: np.ndarray, alphas: np.ndarray, device: str) -> np.ndarray:
    from himalaya.backend import set_backend
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    backend, estimator = (
        set_backend(HIMALAYA[device]),
        RidgeCV if len(X) > len(X.T) else KernelRidgeCV,
    )
    return backend.to_numpy(
        estimator(alphas=alphas, cv=5, fit_intercept=True).fit(X, Y).best_alphas_
    )


def other_losses(devices: list[str], scale: float) -> None:
    for family, k in (("binomial", 500), ("multinomial", 20), ("poisson", 200)):
        n, p, k = scaled(scale, 50_000, 1000, k)
        job = generalized_jobs.job(family, n, p, max(k, 3), 0.7, 0.5).down_to(0.02)
        header(f"{family.capitalize()}, {job.shape}", "time", "mean objective")
        for device in (*devices, "numpy"):
            run = partial(generalized.ours, job, device)
            report(device, run, lambda found, job=job: f"{job.objectives(found).mean():.7g}")


def last_row_back(xp: Any, host: np.ndarray) -> None:
    xp.download(xp.take(xp.upload(host, host.dtype), slice(len(host) - 1, None), 0))


FIRST_FIT = """import sys, time, numpy; sys.path[:0] = {paths}; from afsolvers import ElasticNet
X = numpy.random.default_rng(0).standard_normal(({n}, 300)); began = time.perf_counter()
ElasticNet(0.01, device={device!r}).fit(X, X[:, :10] + X[:, 10:20])
print(time.perf_counter() - began)
"""


def first_fit(device: str, n: int) -> float:
    """In a new process, which imports the device's library and loads compiled code."""
    code = FIRST_FIT.format(paths=sys.path[1:3], n=n, device=device)
    return float(subprocess.check_output([sys.executable, "-c", code]))


def crossover(devices: list[str], scale: float) -> None:
    """What `device="auto"` assumes of each device, and where one overtakes NumPy."""
    columns = "GFLOP/s in float32 products", "in float64", "GB/s to the device"
    header("device", *(name for column in columns for name in (column, "assumed")))
    for xp in map(get_backend, devices):
        (size,), cells = scaled(scale, 4096), []
        for dtype in ("float32", "float64")[: 1 + xp.has_float64]:
            with xp.activate():
                a = xp.upload(np.ones((size, size)), dtype)
                took, _ = warm_time(lambda xp=xp, a=a: xp.download(xp.sum(xp.matmul(a, a), 0)))
            cells += [2 * size**3 / took, getattr(rates(xp), dtype)]
        cells += [0.0, 0.0] * (not xp.has_float64)
        host = np.ones((16 * size, size), np.float32)
        with xp.activate():
            took, _ = warm_time(partial(last_row_back, xp, host))
        cells += [host.nbytes / took, rates(xp).transfer]
        row(xp.name, *(f"{cell / 1e9:,.0f}" for cell in cells))
    header("ElasticNet", "numpy", *devices, '"auto" takes')
    for sizes in ((10_000, 300, 10), (10_000, 500, 500), (50_000, 1000, 1000)):
        job = Job.of(*autoregressive(*scaled(scale, *sizes), 0.7), 0.5, 5e-3)
        fits = [
            partial(ElasticNet(job.alphas[0], device=name).fit, job.X, job.Y)
            for name in ("numpy", *devices, "auto")
        ]
        row(job.shape, *(seconds(warm_time(fit)[0]) for fit in fits[:-1]), fits[-1]().device_)
    firsts = (first_fit(name, *scaled(scale, 10_000)) for name in ("numpy", *devices))
    row("the first of these, first in its process", *map(seconds, firsts), "")
    print()
    describe_machine(["torch", "cupy-cuda12x", "cupy-cuda13x", "himalaya"])


BENCHMARKS = {
    f.__name__: f
    for f in (regression, separation, cross_validation, ridge, other_losses, crossover)
}
TESTS = {
    "backend tests": ["tests/test_conformance.py", "tests/test_devices.py", "tests/test_cupy.py"],
    "solver tests": ["-k", "not dask", "-m", "device", "tests"],
}
SECONDS = {
    "backend tests": 45,
    "regression": 110,
    "separation": 125,
    "cross_validation": 85,
    "ridge": 35,
    "other_losses": 35,
    "crossover": 30,
    "solver tests": 5,
}
"""The parts, the most valuable first. Time that one doesn't use passes to the next."""


def run_part(name: str, options: list[str], scale: float, limit: float) -> tuple[str, bool]:
    """A part's text and whether it passed. In a process of its own, it can't cost the others."""
    if name in TESTS:
        command = ["-m", "pytest", "-v", "--tb=short", "--color=no", *TESTS[name]]
    else:
        command = [__file__, "--scale", str(scale), "--part", name]
    try:
        done = subprocess.run(
            [sys.executable, "-u", *command, *options],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=limit,
        )
        output, passed, ending = done.stdout, done.returncode == 0, ""
    except subprocess.TimeoutExpired as stopped:
        # Tests run for as long as there is time.
        output, passed, ending = (
            stopped.stdout or b"",
            name in TESTS,
            f"Stopped after {limit:.0f} s.",
        )
    text = output.decode(errors="replace")
    if name in TESTS:
        outcomes = Counter(re.findall(r"^tests\S+::.* (PASSED|FAILED|ERROR|SKIPPED)\b", text, re.M))
        passed = passed and "PASSED" in outcomes and not {"FAILED", "ERROR"} & set(outcomes)
        details = "".join(line for line in text.splitlines(True) if " PASSED" not in line)
        text = ", ".join(f"{count} {outcome.lower()}" for outcome, count in outcomes.items())
        text = f"\n{text}.\n" + ("" if passed else f"\n```\n{details}```\n")
    return f"{text}\n{ending}".rstrip(), passed


def present_gpus() -> list[str]:
    """CuPy's and torch's CUDA devices, or else any GPU."""
    found = []
    for name in ("cupy", "torch:cuda"):
        with suppress(DeviceError):
            found.append(get_backend(name).name)
    return found or [gpu.name for gpu in [best_gpu()] if gpu]


def main() -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", action="append", help="by default cupy and torch:cuda")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--out", type=Path, default=Path("gpu-results.md"))
    parser.add_argument("--part", choices=BENCHMARKS, help="run one benchmark, and print it")
    args = parser.parse_args()
    try:
        devices = [get_backend(name).name for name in args.device or present_gpus()]
    except (DeviceError, ValueError) as error:
        parser.error(str(error))
    if not devices:
        parser.error("No GPU works here. `python -m afsolvers` says why.")
    if args.part:
        warnings.simplefilter("ignore")
        BENCHMARKS[args.part](devices, args.scale)
        return 0
    options, failed, allowed = [f"--device={name}" for name in devices], [], 0
    with args.out.open("w", encoding="utf-8") as out:

        def write(text: str) -> None:
            for file in (out, sys.stdout):
                print(text, file=file, flush=True)

        write(f"# afsolvers at scale {args.scale:g}, {time.strftime('%Y-%m-%d')}\n")
        write("\n".join(f"- {name}: {get_backend(name).description}" for name in devices))
        for name, share in SECONDS.items():
            allowed += share
            text, passed = run_part(name, options, args.scale, began + allowed - time.monotonic())
            write(f"\n## {name.replace('_', ' ').capitalize()}\n{text}")
            failed += [] if passed else [name]
        write(f"\nFailed: {', '.join(failed)}." if failed else "\nNothing failed.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
