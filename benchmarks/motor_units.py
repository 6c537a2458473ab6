"""MotorUnits beside MUniverse's FastIcaCBSS, both on their defaults, as a Markdown table."""

import argparse
import time
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from afsolvers import MotorUnits
from emg_problems import RECORDING, Muscle, recording, score, without_repeats
from measure import describe_machine, header, row, seconds

# None of these played a part in choosing the method or its constants.
SIMULATIONS = {
    "8x8": (Muscle(80, (8, 8), 4, 20, seed=105), 20),
    "13x5": (Muscle(50, (13, 5), 5, 15, seed=102), 10),
    "6x6": (Muscle(40, (6, 6), 6, 25, seed=103), 10),
    "10x4": (Muscle(30, (10, 4), 10, 8, seed=104), 10),
}
"""Each muscle, and the seconds recorded."""
SEEDS = 3
SILHOUETTE = 0.9


def timed(run: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = run(*arguments)
    return time.perf_counter() - start, result


def muniverse(X: np.ndarray, sfreq: float) -> list[np.ndarray]:
    """It returns all its 100 trials. These are the distinct ones with a good silhouette."""
    from muniverse.algorithms.cbss import FastIcaCBSS

    with threadpool_limits(1, "openmp"):  # k-means's idle threads would hold up those of BLAS
        spikes, _, scores = FastIcaCBSS(verbose=False).fit_predict(X.T.copy(), sfreq)
    trains = {k: np.sort(unit["sample"].to_numpy()) for k, unit in spikes.groupby("unit_id")}
    best_first = sorted(trains, key=lambda k: -scores["sil"][k])
    return without_repeats([trains[k] for k in best_first if scores["sil"][k] >= SILHOUETTE], sfreq)


def compare(name: str, device: str, peer: bool) -> None:
    if name == "real":
        X, truth, sfreq = recording()
        label, (new, new_truth) = f"vastus lateralis, {len(truth)} units in the file", (X, truth)
    else:
        muscle, duration = SIMULATIONS[name]
        (X, truth), sfreq = muscle.record(duration), muscle.sfreq
        new, new_truth = muscle.record(duration, take=1)
        label = f"{muscle.units} units, {name}, {muscle.snr} dB, {duration} s"

    def cells(trains: list[np.ndarray], truth: list[np.ndarray]) -> list[Any]:
        units, found, false, repeats = score(trains, truth, sfreq)
        return [units, found, "unknown" if name == "real" else false, repeats]

    fits = [timed(MotorUnits(sfreq, device=device, random_state=k).fit, X) for k in range(SEEDS)]
    results = zip(*(cells(model.firings_, truth) for _, model in fits), strict=True)
    spans = [" to ".join(map(str, sorted({min(each), max(each)}))) for each in results]
    ours = median(elapsed for elapsed, _ in fits)
    row(label, "`fit`", *spans, seconds(ours))
    if name != "real":
        elapsed, trains = timed(fits[0][1].predict, new)
        row("", "`predict`, new signal", *cells(trains, new_truth), seconds(elapsed))
    if peer:
        elapsed, trains = timed(muniverse, X, sfreq)
        row("", "MUniverse", *cells(trains, truth), f"{seconds(elapsed)}, {elapsed / ours:.0f}x")


def main() -> None:
    names = ["real"] * RECORDING.exists() + list(SIMULATIONS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", help=f"of {', '.join(names)}; by default all")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--alone", action="store_true", help="without the peer")
    options = parser.parse_args()
    MotorUnits(2048, device=options.device).fit(Muscle(3, (2, 2)).record(4)[0])  # compiles
    describe_machine(["muniverse-emg"])
    header("signal", "by", "units", "true ones found", "false", "repeats", "time")
    for name in options.data or names:
        compare(name, options.device, bool(find_spec("muniverse")) and not options.alone)


if __name__ == "__main__":
    main()
