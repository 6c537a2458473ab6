"""The elastic net beside its peers: python benchmarks/elastic_net.py [PART ...] [--device NAME]"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn import linear_model

import afsolvers
import regression_jobs as jobs
import regression_peers
from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from measure import best_time, describe_machine, floor, header, megabytes, peak_memory, row, seconds
from regression_jobs import Job

COLUMNS = "job", "samples x features x targets", "ours", "fastest peer", "ratio", "floor", "memory"


def fit(job: Job, device: str, **options: Any) -> np.ndarray:
    options |= {"l1_ratio": job.l1_ratio, "device": device}
    if len(job.alphas) > 1:
        return elastic_net_path(job.X, job.Y, alphas=job.alphas, **options).coefs
    return ElasticNet(job.alphas[0], **options).fit(job.X, job.Y).coef_


def checker(job: Job) -> Callable[[np.ndarray], bool]:
    """Whether coefficients are within 1e-6 of the optimum. A dual bound holds whoever found it."""
    exact = Job(job.X.astype(float, copy=False), job.Y, job.l1_ratio, job.alphas)
    optima = job.bounds(fit(exact, "numpy", tol=1e-11))[1]
    return lambda coefs: bool((job.bounds(coefs)[0] <= optima * (1 + 1e-6)).all())


def least_time(job: Job) -> float:
    """The floor: the products with Y, and the Gram matrix if tall data has many lanes; or reading
    X twice, once to choose features and once to check them."""
    (n, p), k = job.X.shape, job.Y.shape[1]
    if sparse.issparse(job.X):
        return floor(4.0 * job.X.nnz * k, 2 * 12 * job.X.nnz)
    lanes = k * len(job.alphas)
    flops = n * p * (2.0 * k + min(p, 2 * lanes if lanes == 1 or p > n else p))
    return floor(flops, 2 * job.X.nbytes)


class Report:
    def __init__(self, device: str, peers: bool) -> None:
        self.device, self.peers = device, regression_peers.available() if peers else {}
        self.ratios: dict[str, float] = {}

    def line(
        self, name: str, shape: str, run: Callable[[], Any], peers: dict[str, float], least: float
    ) -> None:
        ours, fastest = best_time(run)[0], min(peers, key=peers.__getitem__, default=None)
        self.ratios[name] = peers.get(fastest or "", regression_peers.LIMIT) / ours
        peer = f"{fastest} {seconds(peers[fastest])}" if fastest else "none in 14 s"
        ratio = f"{'' if fastest else 'over '}{self.ratios[name]:.1f}x"
        versus = (peer, ratio) if self.peers else ("-", "-")
        row(name, shape, seconds(ours), *versus, seconds(least), megabytes(peak_memory(run)))

    def compare(self, named: Iterable[tuple[str, Job]]) -> None:
        header(*COLUMNS)
        ratios = []
        for name, job in named:
            accurate, run = checker(job), partial(fit, job, self.device)
            name += "" if accurate(run()) else " (INACCURATE)"
            raced = regression_peers.race(self.peers, job, accurate)
            self.line(name, job.shape, run, {k: v[0] for k, v in raced.items()}, least_time(job))
            ratios.append(self.ratios[name])
        if self.peers and ratios:
            print(
                f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}x, worst {min(ratios):.1f}x."
            )

    def cross_validation(self) -> None:
        """scikit-learn gets the loosest tolerance that makes a path on all the rows accurate."""
        header(*COLUMNS)
        for k in (1, 30):
            X, Y = jobs.autoregressive(10_000, 300, k, 0.7)
            job, peers = Job.of(X, Y, 0.5, 1e-3, 100), {}
            if self.peers:
                first = Job.of(X, Y[:, 0], 0.5, 1e-3, 100)
                only = {"scikit-learn": self.peers["scikit-learn"]}
                tol = regression_peers.race(only, first, checker(first))["scikit-learn"][1]
                models = (linear_model.ElasticNetCV(tol=tol, n_jobs=n) for n in (1, -1))
                peers["scikit-learn"] = min(
                    best_time(partial(_each_target, model, job))[0] for model in models
                )
            run = partial(ElasticNetCV(device=self.device).fit, X, job.Y)
            self.line(f"CV, {k} target{'s' * (k > 1)}", job.shape, run, peers, least_time(job))

    def ridge(self) -> None:
        """A weakly driven reservoir is nearly linear, and so too ill-conditioned for Cholesky."""
        header(*COLUMNS)
        self._readout("ridge at 1e-28, ill-conditioned", 1e-3, 2)
        self._readout("ridge at 1e-28, well-conditioned", 0.1, 1)

    def _readout(self, name: str, drive: float, products: int) -> None:
        (X, Y), alpha = jobs.states(12_000, 2000, 800, drive), 1e-28
        model = ElasticNet(alpha, l1_ratio=0, reduction="sum", device=self.device)

        def objective(coefs: np.ndarray) -> np.ndarray:
            r = Y - X @ coefs.T
            return len(X) * r.var(0) + alpha * (coefs**2).sum(1)

        solvers = {
            f"Ridge({name})": lambda s=name: linear_model.Ridge(alpha, solver=s).fit(X, Y).coef_
            for name in ("cholesky", "svd")
        } | {
            f"lstsq({name})": lambda d=name: linalg.lstsq(X - X.mean(0), Y, lapack_driver=d)[0].T
            for name in ("gelsd", "gelsy")
        }
        timed = {name: best_time(run) for name, run in solvers.items() if self.peers}
        values = {name: objective(coefs) for name, (_, coefs) in timed.items()}
        ours = objective(model.fit(X, Y).coef_)
        best = np.min([ours, *values.values()], 0) * (1 + 1e-6)
        peers = {name: timed[name][0] for name in timed if (values[name] <= best).all()}
        name += "" if (ours <= best).all() else " (INACCURATE)"
        least = floor(products * X.size * (2000 + 2 * 800), X.nbytes)
        self.line(name, "12,000 x 2,000 x 800", partial(model.fit, X, Y), peers, least)

    def methods(self) -> None:
        header("call", "samples x features x targets", "ours", "scikit-learn")
        for n, p, k in ((500, 20, 1), (100_000, 300, 1), (10_000, 500, 500)):
            job = Job.of(*jobs.autoregressive(n, p, k, 0.5), 0.5, 0.1)
            ours = ElasticNet(job.alphas[0], device=self.device).fit(job.X, job.Y)
            theirs = linear_model.ElasticNet(job.alphas[0], precompute=True).fit(job.X, job.Y)
            times = (best_time(partial(m.predict, job.X), 0.5)[0] for m in (ours, theirs))
            row("predict", job.shape, *map(seconds, times))
            stream = ElasticNet(job.alphas[0], device=self.device).partial_fit(job.X, job.Y)
            batch = job.X[: n // 10], job.Y[: n // 10]
            took = best_time(partial(stream.partial_fit, *batch), 0.5)[0]
            row("partial_fit, a tenth of the rows", job.shape, seconds(took), "-")


def _each_target(model: Any, job: Job) -> None:
    for y in job.Y.T:
        model.fit(job.X, y)


def main() -> None:
    parts = ["table", "cv", "ridge", "sweep", "real", "methods"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {parts} or of the table's jobs")
    parser.add_argument("--device", default="auto", help=f"one of {afsolvers.devices()}")
    parser.add_argument("--alone", action="store_true", help="run no peers")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--cases", type=int, default=24, help="in the sweep")
    parser.add_argument("--data", type=Path, default=jobs.ROOT.parent / "shared" / "data")
    args = parser.parse_args()
    asked, report = args.parts or parts, Report(args.device, not args.alone)
    warnings.filterwarnings("ignore", category=linalg.LinAlgWarning)
    describe_machine(["skglm", "celer"])
    if named := [name for name in jobs.TABLE if name in asked or "table" in asked]:
        report.compare((name, jobs.TABLE[name]()) for name in named)
    for part, run in {"cv": report.cross_validation, "ridge": report.ridge}.items():
        if part in asked:
            run()
    if "sweep" in asked:
        report.compare(jobs.sweep(args.cases, args.seed))
    if "real" in asked:
        report.compare(jobs.real(args.data))
    if "methods" in asked:
        report.methods()


if __name__ == "__main__":
    main()
