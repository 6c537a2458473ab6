"""Runs the other libraries, each in its own process, at its best settings for each job.

A worker reads one request a line (the job's folder, a variant, a tolerance, a time limit), writes
the coefficients into that folder and prints its best time, or "failed".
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
LIMIT = 14.0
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
    peers = {"scikit-learn": Peer([sys.executable, worker, "sklearn"], ["gram", "plain"], 1e-2)}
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
        X.indices.astype("i4").tofile(folder / "rows")
        X.indptr.astype("i4").tofile(folder / "starts")
    else:
        np.save(folder / "X.npy", X)
    (X.data if is_sparse else X.T).astype(float, order="C").tofile(folder / "values")
    job.Y.T.astype(float, order="C").tofile(folder / "Y")
    numbers = [*X.shape, job.Y.shape[1], X.nnz if is_sparse else 0, job.l1_ratio, *job.alphas]
    np.savetxt(folder / "job", numbers)


def race(
    peers: dict[str, Peer], job: Job, accurate: Callable[[np.ndarray], bool]
) -> dict[str, tuple[float, float]]:
    """Each peer's time and tolerance at the loosest tolerance that is accurate.

    A peer is dropped once it is clearly slower than the best so far, or than LIMIT.
    """
    results: dict[str, tuple[float, float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        _write(job, Path(folder))
        for name, peer in peers.items():
            for variant in peer.variants:
                for tol in peer.tolerances:
                    best = min((seconds for seconds, _ in results.values()), default=LIMIT)
                    limit = min(1.5 * best + 0.02, LIMIT)
                    if peer.run(folder, variant, tol, limit, False) > limit:
                        break
                    if accurate(np.fromfile(Path(folder, "coefs"))):
                        found = peer.run(folder, variant, tol, LIMIT, True), tol
                        results[name] = min(found, results.get(name, found))
                        break
    return results
