"""Classes, counts and groups beside their peers: python benchmarks/generalized.py [PART ...]"""

import argparse
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

from afsolvers import ElasticNet, ElasticNetClassifier, elastic_net_path
from generalized_jobs import TABLE, Job, sweep
from measure import best_time, describe_machine, header, row, seconds

WORKER = Path(__file__).with_name("generalized_worker")
_STARTING = 90  # seconds, for imports and compilation


def ours(job: Job, device: str, **options: float) -> np.ndarray:
    """Through the interface that a user would take."""
    settings = {"device": device, **job.options, **options}
    if len(job.alphas) > 1:
        path = elastic_net_path(job.X, job.Y, family=job.family, alphas=job.alphas, **settings)
        return np.dstack([path.coefs, path.intercepts])
    y = job.Y.argmax(1) if job.family == "multinomial" else job.Y.squeeze()
    model = ElasticNet(family=job.family) if "nomial" not in job.family else ElasticNetClassifier()
    model.set_params(alpha=job.alphas[0], **settings).fit(job.X, y)
    return np.c_[np.atleast_2d(model.coef_), np.atleast_1d(model.intercept_)]


def peers(job: Job) -> Iterator[tuple[str, list[str], float]]:
    """The name, command and loosest tolerance of each installed peer that has this model."""
    script, separable = [f"{WORKER}.py"], job.group_size == 1 and not job.joint
    several = job.family == "multinomial"

    def in_python(name: str, function: str) -> Iterator[tuple[str, list[str], float]]:
        for variant in ("", "one BLAS thread"):  # see `measure.peer_time`
            yield name, [sys.executable, *script, function, variant], 1e-2

    if "ADELIE_PYTHON" in os.environ and not several:
        for variant in ("serial", "threads"):
            yield "adelie", [os.environ["ADELIE_PYTHON"], *script, "adelie", variant], 1e-5
    if find_spec("skglm") and not several:
        yield from in_python("skglm", "skglm")
    if job.joint or "nomial" in job.family:
        yield from in_python("scikit-learn", "scikit_learn")
    if shutil.which("Rscript") and job.group_size == 1:
        for variant in ("plain", "ramp")[: 1 + (len(job.alphas) == 1)]:
            yield "glmnet", ["Rscript", f"{WORKER}.R", "glmnet", variant], 1e-6
    if find_spec("glum") and separable and not several:
        yield from in_python("glum", "glum")


def _write(job: Job, folder: Path) -> None:
    stored = job.X.nnz if sparse.issparse(job.X) else 0
    vectors = {"Y": job.Y.T, "values": job.X.data if stored else job.X.T}
    if stored:
        vectors |= {"rows": job.X.indices, "starts": job.X.indptr}
        sparse.save_npz(folder / "X.npz", job.X, compressed=False)
    else:
        np.save(folder / "X.npy", job.X)
    for name, vector in vectors.items():
        np.ascontiguousarray(vector, float).tofile(folder / name)
    facts = {name: value for name, value in vars(job).items() if name not in ("X", "Y")}
    (folder / "job.json").write_text(json.dumps(facts | {"stored": stored}))
    words = "mgaussian" if job.joint else job.family, *job.X.shape, job.Y.shape[1], stored
    (folder / "job.txt").write_text(" ".join(map(str, (*words, job.l1_ratio, *job.alphas))))


class Worker:
    """A peer in a process group of its own, so that a time limit also ends its children."""

    def __init__(self, command: list[str]) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, start_new_session=True, **pipes)
        self.alive = bool(self._answer(_STARTING))

    def _answer(self, limit: float) -> str:
        ready = select.select([self.process.stdout], [], [], limit)[0]
        return self.process.stdout.readline() if ready else ""

    def fit(self, tol: float, limit: float) -> float:
        if self.alive:
            print(tol, file=self.process.stdin, flush=True)
            self.alive = bool(answer := self._answer(limit + 0.3))
        return float(answer) if self.alive else np.inf

    def close(self) -> None:
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def fastest_peer(
    job: Job, accurate: Callable[[np.ndarray], bool], most: float
) -> tuple[float, str]:
    """At its loosest power of ten that is accurate. One that falls behind is dropped."""
    best = most, ""
    with tempfile.TemporaryDirectory() as folder:
        _write(job, Path(folder))
        for name, command, loosest in peers(job):
            with closing(Worker([*command, folder])) as worker:
                for tol in loosest / 10.0 ** np.arange(10):
                    if (took := worker.fit(tol, 1.3 * best[0])) > 1.3 * best[0]:
                        break
                    if accurate(np.fromfile(Path(folder, "coefs"))):
                        again = (worker.fit(tol, 2 * took) for _ in range(min(int(1 / took), 10)))
                        best = min(best, (min([took, *again]), name))
                        break
    return best


def compare(named: Iterable[tuple[str, Job]], device: str, most: float) -> None:
    header("job", "samples x features x targets", "ours", "fastest peer", "ratio")
    ratios = []
    for name, job in named:
        optima = job.objectives(ours(job, "numpy", tol=1e-9))

        def accurate(found: np.ndarray, job: Job = job, optima: np.ndarray = optima) -> bool:
            values = job.objectives(found)
            assert not (values < optima * (1 - 1e-8)).any(), "a fit is below the supposed optimum"
            return bool((values <= optima * (1 + 1e-6)).all())

        took, found = best_time(partial(ours, job, device), 1.0)
        theirs, peer = fastest_peer(job, accurate, most) if most else (np.nan, "")
        versus = f"{peer} {seconds(theirs)}" if peer else f"none in {most:g} s"
        ratios.append(theirs / took)
        name += "" if accurate(found) else " (INACCURATE)"
        row(name, job.shape, seconds(took), versus, f"{'' if peer else 'over '}{ratios[-1]:.1f}x")
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):.1f}x, worst {min(ratios):.1f}x.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"table, sweep, or any of {list(TABLE)}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--limit", type=float, default=8, help="seconds for a peer; 0 runs none")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--cases", type=int, default=12, help="in the sweep")
    args = parser.parse_args()
    asked = args.parts or ["table", "sweep"]
    describe_machine(["skglm", "glum"])
    if names := [name for name in TABLE if {name, "table"} & set(asked)]:
        compare(((name, TABLE[name]()) for name in names), args.device, args.limit)
    if "sweep" in asked:
        compare(sweep(args.cases, args.seed), args.device, args.limit)


if __name__ == "__main__":
    main()
