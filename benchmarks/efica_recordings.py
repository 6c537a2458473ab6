"""EFICA beside the methods that EEG users know, on real data, as a Markdown table."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

import ica_problems as problems
from afsolvers import EFICA
from measure import describe_machine, header, row, seconds

Method = Callable[[np.ndarray], np.ndarray]

THROUGH_MNE = partial(partial, problems.through_mne)
PEERS: dict[str, tuple[list[str], Method]] = {
    "FastICA": ([], problems.fastica),
    "Picard-O": (["picard"], problems.picard_o),
    "Picard": (["mne", "picard"], THROUGH_MNE(method="picard", ortho=False, extended=True)),
    "extended infomax": (["mne"], THROUGH_MNE(method="infomax", extended=True)),
    "AMICA": (["mne", "jamica"], THROUGH_MNE(method="jamica")),
}
"""The packages that each needs, and how to get its components."""


def result(method: Method, X: np.ndarray) -> str:
    start = time.perf_counter()
    components = method(X)
    elapsed = time.perf_counter() - start
    return f"{problems.information_removed(X, components):.2f} bits, {seconds(elapsed)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--data", nargs="*", help='such as "EEG"; by default all')
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    data = problems.recordings()
    if find_spec("PIL"):
        data["image patches"] = problems.image_patches()
    data = {name: X for name, X in data.items() if name in (options.data or data)}
    model = EFICA(device=options.device, random_state=0)
    model.fit(np.random.default_rng(0).laplace(size=(500, 2)))  # compiles
    methods: dict[str, Method] = {"EFICA": lambda X: model.fit(X).components_}
    for name in options.peers:
        if all(map(find_spec, PEERS[name][0])):
            methods[name] = PEERS[name][1]
    describe_machine(["python-picard", "mne", "jamica"])
    print("\nMutual information removed from each sample, and the time of one run.")
    header("method", *(f"{name}, {len(X):,} x {X.shape[1]}" for name, X in data.items()))
    for name, method in methods.items():
        row(name, *(result(method, X) for X in data.values()))


if __name__ == "__main__":
    main()
