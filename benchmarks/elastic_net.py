"""The elastic net beside its peers: python benchmarks/elastic_net.py [PART ...] [--device NAME]"""

import argparse
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn import linear_model
from sklearn.model_selection import LeaveOneOut

import afsolvers
import regression_jobs as jobs
import regression_peers
from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from measure import (
    best_time,
    describe_machine,
    floor,
    header,
    megabytes,
    peak_memory,
    peer_time,
    row,
    seconds,
)
from regression_jobs import Job

COLUMNS = "job", "samples x features x targets", "ours", "fastest peer", "ratio", "floor", "memory"
NONE = "none in"
Race = Callable[[float], dict[str, float]]
LONGEST, HOPELESS = 14.0, 15  # a peer gets so many seconds, and in the sweep so many times ours


def fit(job: Job, device: str, **options: Any) -> np.ndarray:
    options |= {"l1_ratio": job.l1_ratio, "device": device}
    if job.folds:
        return (
            ElasticNetCV(alphas=job.alphas, cv=job.folds, **options).fit(job.X, job.Y, job.w).coef_
        )
    if len(job.alphas) > 1:
        return elastic_net_path(
            job.X, job.Y, alphas=job.alphas, sample_weight=job.w, **options
        ).coefs
    return ElasticNet(job.alphas[0], **options).fit(job.X, job.Y, job.w).coef_


def checker(job: Job) -> Callable[[np.ndarray], bool]:
    """Whether coefficients are within 1e-6 of the optimum. A dual bound holds whoever found it."""
    exact = replace(job, X=job.X.astype(float, copy=False), folds=0)
    with warnings.catch_warnings(action="ignore"):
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

    def line(
        self, name: str, shape: str, run: Callable[[], Any], race: Race, least: float
    ) -> float:
        """`race` gives the peers' times from ours, or the time that none of them met."""
        ours = best_time(run, 0.6)[0]
        peers = race(ours) if self.peers else {}
        ours, fastest = min(ours, best_time(run, 0.6)[0]), min(peers, key=peers.get, default=None)
        ratio, versus = peers.get(fastest, 1.0) / ours, ("-", "-")
        if fastest:
            over = "over " * (fastest == NONE)
            versus = f"{fastest} {seconds(peers[fastest])}", f"{over}{ratio:.1f}x"
        row(name, shape, seconds(ours), *versus, seconds(least), megabytes(peak_memory(run)))
        return ratio

    def _compared(self, name: str, job: Job, hopeless: float) -> float:
        accurate = checker(job)
        name += "" if accurate(fit(replace(job, folds=0), self.device)) else " (INACCURATE)"

        def race(ours: float) -> dict[str, float]:
            most = min(hopeless * ours, LONGEST)
            return regression_peers.race(self.peers, job, accurate, most) or {NONE: most}

        return self.line(name, job.shape, partial(fit, job, self.device), race, least_time(job))

    def compare(self, named: Iterable[tuple[str, Job]], hopeless: float = np.inf) -> None:
        header(*COLUMNS)
        ratios = [self._compared(name, job, hopeless) for name, job in named]
        if self.peers and ratios:
            mean, lost = np.exp(np.log(ratios).mean()), sum(ratio < 1 for ratio in ratios)
            print(f"\nGeometric mean {mean:.1f}x, worst {min(ratios):.1f}x, {lost} lost.")

    def _against(self, name: str, model: Any, X: Any, Y: Any, peers: dict[str, Any]) -> None:
        """For peers in this process, as they come."""

        def race(ours: float) -> dict[str, float]:
            return {each: peer_time(partial(m.fit, X, Y))[0] for each, m in peers.items()}

        (n, p), k = X.shape, Y.shape[1]
        least = floor(n * p * (min(n, p) + 2.0 * k), X.nbytes)
        self.line(name, Job(X, Y, 0, Y[0]).shape, partial(model.fit, X, Y), race, least)

    def ridge_search(self) -> None:
        """20 alphas, chosen for each target."""
        header(*COLUMNS)
        alphas = np.logspace(2, -3, 20)
        ours = partial(ElasticNetCV, alphas=alphas, l1_ratio=0, device=self.device)
        for n, p, k, dtype in jobs.RIDGE_SEARCHES:
            X, Y = (a.astype(dtype) for a in jobs.autoregressive(n, p, k, 0.7))
            peers = _himalaya(n, p, 0.8 * n * alphas) if find_spec("himalaya") else {}
            self._against(f"ridge CV, {dtype}", ours(), X, Y, peers)
        for n, p, k in ((5000, 500, 100), (500, 5000, 100), (2000, 50, 1)):
            peers = {"RidgeCV": linear_model.RidgeCV((n - 1) * alphas, alpha_per_target=True)}
            X, Y = jobs.autoregressive(n, p, k, 0.7)
            self._against("ridge, leave one out", ours(cv=LeaveOneOut()), X, Y, peers)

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
        timed = {name: peer_time(run) for name, run in solvers.items() if self.peers}
        values = {name: objective(coefs) for name, (_, coefs) in timed.items()}
        ours = objective(model.fit(X, Y).coef_)
        best = np.min([ours, *values.values()], 0) * (1 + 1e-6)
        peers = {name: timed[name][0] for name in timed if (values[name] <= best).all()}
        name += "" if (ours <= best).all() else " (INACCURATE)"
        least = floor(products * X.size * (2000 + 2 * 800), X.nbytes)
        self.line(name, "12,000 x 2,000 x 800", partial(model.fit, X, Y), lambda _: peers, least)

    def methods(self) -> None:
        header("shape", "predict", "scikit-learn's", "fit", "partial_fit in 31 batches")
        for n, p, k in ((100_000, 300, 1), (10_000, 500, 500)):
            job = Job.of(*jobs.autoregressive(n, p, k, 0.7), 0.5, 5e-3)
            ours = ElasticNet(job.alphas[0], device=self.device).fit(job.X, job.Y)
            theirs = linear_model.ElasticNet(job.alphas[0], precompute=True).fit(job.X, job.Y)
            runs = [partial(model.predict, job.X) for model in (ours, theirs)]
            runs += [partial(each, job, self.device) for each in (fit, _streamed)]
            row(job.shape, *(seconds(best_time(run, 0.5)[0]) for run in runs))


def _streamed(job: Job, device: str) -> np.ndarray:
    model = ElasticNet(job.alphas[0], device=device)
    for batch in zip(np.array_split(job.X, 31), np.array_split(job.Y, 31), strict=True):
        model.partial_fit(*batch)
    return model.coef_


def _himalaya(n: int, p: int, alphas: np.ndarray) -> dict[str, Any]:
    """Its two estimators, less one that would decompose a matrix several times too large."""
    from himalaya.kernel_ridge import KernelRidgeCV
    from himalaya.ridge import RidgeCV

    models = {"RidgeCV": RidgeCV} if p < 3 * n else {}
    models |= {"KernelRidgeCV": KernelRidgeCV} if n < 3 * p else {}
    return {f"himalaya {name}": m(alphas, fit_intercept=True) for name, m in models.items()}


def main() -> None:
    parts = ["table", "ridge-cv", "ridge", "sweep", "real", "methods"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {parts} or of the table's jobs")
    parser.add_argument("--device", default="auto", help=f"one of {afsolvers.devices()}")
    parser.add_argument("--alone", action="store_true", help="run no peers")
    parser.add_argument("--without", nargs="*", default=[], help="peers to leave out")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--cases", type=int, default=45, help="in the sweep")
    parser.add_argument("--data", type=Path, default=jobs.DATA)
    args = parser.parse_args()
    asked, report = args.parts or parts, Report(args.device, not args.alone)
    report.peers = {name: peer for name, peer in report.peers.items() if name not in args.without}
    warnings.filterwarnings("ignore", category=linalg.LinAlgWarning)
    warnings.filterwarnings("ignore", "For .* the best alpha is the smallest")
    describe_machine(["skglm", "celer", "himalaya"])
    if named := [name for name in jobs.TABLE if name in asked or "table" in asked]:
        report.compare((name, jobs.TABLE[name]()) for name in named)
    for part, run in {"ridge-cv": report.ridge_search, "ridge": report.ridge}.items():
        if part in asked:
            run()
    if "sweep" in asked:
        report.compare(jobs.sweep(args.cases, args.seed), HOPELESS)
    if "real" in asked:
        report.compare(jobs.real(args.data))
    if "methods" in asked:
        report.methods()


if __name__ == "__main__":
    main()
