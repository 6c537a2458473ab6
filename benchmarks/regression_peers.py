"""Runs the other libraries, each in its own process, at its best settings for each job.

A worker reads one request a line (the job's folder, a variant, a tolerance, a time limit), writes
the coefficients into that folder and prints its best time, or "failed". For cross-validation, a
path on all the rows settles the tolerance, and only the timed runs search.
"""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

from regression_jobs import Job

HERE = Path(__file__).parent
_EXACT = "cholesky", "gelsy", "gelsd"  # variants without a tolerance
_DECADES = [10.0**-power for power in range(2, 17)]


class Peer:
    def __init__(self, command: list[str], variants: list[str], loosest: float) -> None:
        self.command, self.variants = command, variants
        self.tolerances = [tol for tol in _DECADES if tol <= loosest]
        self.process: subprocess.Popen[str] | None = None

    def run(self, folder: str, variant: str, tol: float, limit: float, repeat: bool) -> float:
        """Seconds, or infinity if the peer fails or runs out of time."""
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                self.command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True
            )
        assert self.process.stdin and self.process.stdout
        print(folder, variant, tol, limit, int(repeat), file=self.process.stdin, flush=True)
        self.process.stdout.readline()  # the job is loaded, and any compilation done
        if select.select([self.process.stdout], [], [], limit + 1.5)[0]:
            answer = self.process.stdout.readline().strip()
            if answer:
                return np.inf if answer == "failed" else float(answer)
        self.process.kill()
        self.process = None
        return np.inf


def available() -> dict[str, Peer]:
    """The peers that are installed. adelie needs NumPy < 2, so ADELIE_PYTHON names its Python."""
    worker = str(HERE / "regression_worker.py")
    variants = ["gram", "gram+threads", "plain", "plain+threads"]  # threads are for folds
    variants += ["gram/serial", "plain/serial"]  # see `measure.peer_time`
    peers = {"scikit-learn": Peer([sys.executable, worker, "scikit_learn"], variants, 1e-2)}
    direct = ["cholesky", "sparse_cg", "lsqr", "gelsy", "gelsd"]
    direct += [f"{variant}/serial" for variant in direct]
    peers["Ridge"] = Peer([sys.executable, worker, "ridge"], direct, 1e-3)
    if "ADELIE_PYTHON" in os.environ:
        command = [os.environ["ADELIE_PYTHON"], worker, "adelie"]
        peers["adelie"] = Peer(command, ["threads", "serial", "ramp"], 1e-6)
    if shutil.which("Rscript"):
        command = ["Rscript", str(HERE / "regression_worker.R")]
        peers["glmnet"] = Peer(command, ["naive", "covariance", "ramp"], 1e-6)
    for name in ("skglm", "celer"):
        if find_spec(name):
            peers[name] = Peer([sys.executable, worker, name], ["plain"], 1e-3)
    return peers


def _write(job: Job, folder: Path) -> None:
    X, is_sparse = job.X, sparse.issparse(job.X)
    if is_sparse:
        sparse.save_npz(folder / "X.npz", X, compressed=False)
        X = X.tocsc()
        X.indices.astype("i4").tofile(folder / "rows")
        X.indptr.astype("i4").tofile(folder / "starts")
    else:
        np.save(folder / "X.npy", X)
    (X.data if is_sparse else X.T).astype(float, order="C").tofile(folder / "values")
    job.Y.T.astype(float, order="C").tofile(folder / "Y")
    if job.w is not None:
        job.w.tofile(folder / "w")
    sizes = *X.shape, job.Y.shape[1], X.nnz if is_sparse else 0
    np.savetxt(folder / "job", [*sizes, job.l1_ratio, job.folds, *job.alphas])


def _entrants(peers: dict[str, Peer], job: Job) -> list[str]:
    """Ridge has its own solvers, and not every peer takes weights or searches a given grid."""
    out = {"Ridge"} if job.l1_ratio else set(peers) - {"Ridge"}
    out |= set() if job.w is None else {"skglm", "celer"}
    out |= {"skglm", "adelie"} if job.folds else set()
    return [name for name in peers if name not in out]


def race(
    peers: dict[str, Peer], job: Job, accurate: Callable[[np.ndarray], bool], most: float
) -> dict[str, float]:
    """Each peer's time at the loosest tolerance that is accurate.

    A peer is dropped once it is clearly slower than the best so far, or than `most` seconds.
    """
    results: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder:
        _write(job, Path(folder))
        for name in _entrants(peers, job):
            peer = peers[name]
            for variant in (v for v in peer.variants if job.folds or "+" not in v):
                method = variant.partition("/")[0]
                for tol in peer.tolerances[: 1 if method in _EXACT else None]:
                    limit = min(1.5 * min(results.values(), default=most) + 0.01, most)
                    share = 1 / max(job.folds - 2, 1)  # of a search, which a path takes at most
                    if peer.run(folder, variant, tol, limit * share, False) > limit * share:
                        break
                    if accurate(np.fromfile(Path(folder, "coefs"))):
                        label = f"{name} ({method})" if name == "Ridge" else name
                        found = peer.run(folder, variant, tol, limit, True)
                        results[label] = min(found, results.get(label, found))
                        break
    return {name: took for name, took in results.items() if took < np.inf}
