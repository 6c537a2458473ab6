"""One fit from a memory map, from batches and from a Dask cluster. Needs the extra "dask"."""

import tempfile
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

from afsolvers import ElasticNet


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    rows, batch = 400_000, 50_000
    X = np.lib.format.open_memmap(folder / "X.npy", "w+", np.float32, (rows, 50))
    y = np.empty(rows, np.float32)
    pieces = [slice(start, start + batch) for start in range(0, rows, batch)]
    for piece in pieces:
        X[piece] = rng.standard_normal((batch, 50))
        y[piece] = X[piece, :3] @ [3, -2, 1] + rng.standard_normal(batch)

    print("memory map:", ElasticNet(0.05).fit(X, y).coef_[:5])

    stream = ElasticNet(0.05)
    for piece in pieces:
        stream.partial_fit(X[piece], y[piece])
    print("batches:   ", stream.coef_[:5])

    da.to_npy_stack(folder / "chunks", da.from_array(X, (batch, -1)))
    with Client(n_workers=2, host="127.0.0.1", dashboard_address=None):
        lazy = da.from_npy_stack(folder / "chunks")  # each worker reads its own files
        model = ElasticNet(0.05).fit(lazy, y)
        print("Dask:      ", model.coef_[:5])
        print("a lazy prediction:", model.predict(lazy))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
