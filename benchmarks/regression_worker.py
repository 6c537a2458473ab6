"""One Python peer, serving the requests that `regression_peers.py` describes."""

import os
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse


def scikit_learn(X, Y, ratio, alphas, tol, variant):
    from sklearn.linear_model import ElasticNet, enet_path

    if variant == "gram" and (sparse.issparse(X) or X.shape[1] > min(4 * X.shape[0], 5000)):
        raise ValueError("no use for a Gram matrix")
    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 10**6, "precompute": variant == "gram"}
    if len(alphas) == 1:
        return ElasticNet(alphas[0], **options).fit(X, Y).coef_
    X = X - X.mean(0)
    return [enet_path(X, y - y.mean(), alphas=alphas, **options)[1].T for y in Y.T]


def _warm_started(model, X, Y, alphas):
    X = X if sparse.issparse(X) else np.asfortranarray(X)
    for y in Y.T:
        fresh = model()
        for alpha in alphas:
            yield fresh.set_params(alpha=alpha).fit(X, y).coef_.copy()


def skglm(X, Y, ratio, alphas, tol, variant):
    from skglm import ElasticNet

    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 1000, "warm_start": True}
    if len(alphas) == 1:
        return list(_warm_started(lambda: ElasticNet(**options), X, Y, alphas))
    X = np.asfortranarray(X - X.mean(0))
    model = ElasticNet(fit_intercept=False, **options)
    return [model.path(X, y - y.mean(), alphas)[1].T for y in Y.T]


def celer(X, Y, ratio, alphas, tol, variant):
    from celer import ElasticNet, celer_path

    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 1000}
    if len(alphas) == 1:
        return list(_warm_started(lambda: ElasticNet(**options), X, Y, alphas))
    X = np.asfortranarray(X - X.mean(0))
    return [celer_path(X, y - y.mean(), "lasso", alphas=alphas, **options)[1].T for y in Y.T]


def adelie(X, Y, ratio, alphas, tol, variant):
    import adelie as ad

    threads = os.cpu_count() if variant == "threads" else 1
    ramp = alphas[0] * np.array([16, 8, 4, 2] if variant == "ramp" else [])
    if sparse.issparse(X):
        matrix = ad.matrix.sparse(sparse.csc_matrix(X), n_threads=threads)
    else:
        matrix = ad.matrix.dense(X if threads > 1 else np.asfortranarray(X), n_threads=threads)
    options = {"alpha": ratio, "tol": tol, "n_threads": threads, "lmda_path": np.r_[ramp, alphas]}
    states = (
        ad.grpnet(
            matrix, ad.glm.gaussian(y.copy()), early_exit=False, progress_bar=False, **options
        )
        for y in Y.T
    )
    return [state.betas[len(ramp) :].toarray() for state in states]


def load(folder):
    numbers = np.loadtxt(folder / "job")
    X = sparse.load_npz(folder / "X.npz") if numbers[3] else np.load(folder / "X.npy")
    Y = np.fromfile(folder / "Y").reshape(-1, X.shape[0]).T.astype(X.dtype, order="C")
    return X, Y, float(numbers[4]), numbers[5:]


def out_of_time(*_):
    raise TimeoutError


def serve(name):
    solver = {"sklearn": scikit_learn, "skglm": skglm, "celer": celer, "adelie": adelie}[name]
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, out_of_time)
    loaded = None
    for line in sys.stdin:
        folder, variant, tol, limit, repeat = line.split()
        if folder != loaded:
            loaded, (X, Y, ratio, alphas) = folder, load(Path(folder))
            solver(X[:40, :30], Y[:40, :1].copy(), ratio, alphas[:2] / 10, 1e-4, "plain")
        time.sleep(0.1)
        print("ready", flush=True)
        times = []
        try:
            signal.setitimer(signal.ITIMER_REAL, float(limit) + 0.5)
            while not times or (int(repeat) and sum(times) < 0.6 and len(times) < 100):
                start = time.perf_counter()
                coefs = solver(X, Y, ratio, alphas, float(tol), variant)
                times.append(time.perf_counter() - start)
            coefs = np.array(coefs, float).reshape(Y.shape[1], len(alphas), X.shape[1])
        except (TimeoutError, ValueError, RuntimeError, SystemError):
            times = []
        signal.setitimer(signal.ITIMER_REAL, 0)
        if times:
            coefs.tofile(Path(folder, "coefs"))
        print(min(times, default="failed"), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
