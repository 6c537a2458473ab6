"""One Python peer, serving the requests that `regression_peers.py` describes."""

import os
import signal
import sys
import time
import warnings
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
from scipy import linalg, sparse

FAILURES = TimeoutError, ValueError, RuntimeError, SystemError, TypeError


def scikit_learn(X, Y, w, ratio, alphas, tol, variant, folds):
    from sklearn.linear_model import ElasticNet, ElasticNetCV, enet_path

    variant, _, threaded = variant.partition("+")
    if variant == "gram" and (sparse.issparse(X) or X.shape[1] > min(4 * X.shape[0], 5000)):
        raise ValueError("no use for a Gram matrix")
    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 10**6, "precompute": variant == "gram"}
    if folds:
        model = ElasticNetCV(alphas=alphas, cv=folds, n_jobs=-1 if threaded else 1, **options)
        return [model.fit(X, y, w) for y in Y.T]
    if len(alphas) == 1:
        return ElasticNet(alphas[0], **options).fit(X, Y, w).coef_
    mean = X.sum(0) / len(Y) if w is None else (w @ X / len(Y)).astype(X.dtype)
    Y = Y - np.average(Y, 0, w).astype(X.dtype)
    if sparse.issparse(X):
        options |= {"X_offset": mean, "X_scale": np.ones_like(mean), "sample_weight": w}
    else:
        X = X - mean
        if w is not None:
            X, Y = (a * np.sqrt(w, dtype=a.dtype)[:, None] for a in (X, Y))
    return [enet_path(X, y, alphas=alphas, **options)[1].T for y in Y.T]


def ridge(X, Y, w, ratio, alphas, tol, variant, folds):
    from sklearn.linear_model import Ridge

    if not variant.startswith("gels"):
        return Ridge(len(Y) * alphas[0], solver=variant, tol=tol).fit(X, Y, w).coef_
    if alphas[0]:
        raise ValueError("for least squares only")
    X, Y = (a - np.average(a, 0, w).astype(a.dtype) for a in (X, Y))
    if w is not None:
        X, Y = (a * np.sqrt(w, dtype=a.dtype)[:, None] for a in (X, Y))
    cut = 30 * np.finfo(X.dtype).eps
    return linalg.lstsq(X, Y, cut, overwrite_a=True, lapack_driver=variant)[0].T


def _warm_started(model, X, Y, alphas):
    X = X if sparse.issparse(X) else np.asfortranarray(X)
    for y in Y.T:
        fresh = model()
        for alpha in alphas:
            yield fresh.set_params(alpha=alpha).fit(X, y).coef_.copy()


def skglm(X, Y, w, ratio, alphas, tol, variant, folds):
    from skglm import ElasticNet

    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 1000, "warm_start": True}
    if len(alphas) == 1 or sparse.issparse(X):
        return list(_warm_started(lambda: ElasticNet(**options), X, Y, alphas))
    X = np.asfortranarray(X - X.mean(0))
    model = ElasticNet(fit_intercept=False, **options)
    return [model.path(X, y - y.mean(), alphas)[1].T for y in Y.T]


def celer(X, Y, w, ratio, alphas, tol, variant, folds):
    from celer import ElasticNet, ElasticNetCV, celer_path

    options = {"l1_ratio": ratio, "tol": tol, "max_iter": 1000}
    if folds:
        return [ElasticNetCV(alphas=alphas, cv=folds, **options).fit(X, y) for y in Y.T]
    if len(alphas) == 1 or sparse.issparse(X):
        return list(_warm_started(lambda: ElasticNet(warm_start=True, **options), X, Y, alphas))
    X = np.asfortranarray(X - X.mean(0))
    return [celer_path(X, y - y.mean(), "lasso", alphas=alphas, **options)[1].T for y in Y.T]


def adelie(X, Y, w, ratio, alphas, tol, variant, folds):
    import adelie as ad

    threads = os.cpu_count() if variant == "threads" else 1
    ramp = alphas[0] * np.array([16, 8, 4, 2] if variant == "ramp" else [])
    if sparse.issparse(X):
        matrix = ad.matrix.sparse(sparse.csc_matrix(X), n_threads=threads)
    else:
        matrix = ad.matrix.dense(X if threads > 1 else np.asfortranarray(X), n_threads=threads)
    options = {"alpha": ratio, "tol": tol, "n_threads": threads, "lmda_path": np.r_[ramp, alphas]}
    options |= {"early_exit": False, "progress_bar": False}
    w = None if w is None else w.astype(Y.dtype)
    states = (ad.grpnet(matrix, ad.glm.gaussian(y.copy(), weights=w), **options) for y in Y.T)
    return [state.betas[len(ramp) :].toarray() for state in states]


def load(folder):
    numbers = np.loadtxt(folder / "job")
    X = sparse.load_npz(folder / "X.npz") if numbers[3] else np.load(folder / "X.npy")
    Y = np.fromfile(folder / "Y").reshape(-1, X.shape[0]).T.astype(X.dtype, order="C")
    w = np.fromfile(folder / "w") if (folder / "w").exists() else None
    return X, Y, w, float(numbers[4]), int(numbers[5]), numbers[6:]


def out_of_time(*_):
    raise TimeoutError


def one_thread():
    from threadpoolctl import threadpool_limits  # which adelie's Python may lack

    return threadpool_limits(1)


def serve(name):
    solver = {each.__name__: each for each in (scikit_learn, ridge, skglm, celer, adelie)}[name]
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGALRM, out_of_time)
    loaded = None
    for line in sys.stdin:
        folder, variant, tol, limit, repeat = line.split()
        variant, _, serial = variant.partition("/")
        if folder != loaded:
            loaded, (X, Y, w, ratio, folds, alphas) = folder, load(Path(folder))
            with suppress(*FAILURES):  # to import and compile
                few = X[:40, :30], Y[:40, :1].copy(), None
                solver(*few, ratio, alphas[:2] / 10, 1e-4, "plain", 0)
        time.sleep(0.1 * int(repeat))
        print("ready", flush=True)
        times = []
        try:
            signal.setitimer(signal.ITIMER_REAL, float(limit) + 0.5)
            with one_thread() if serial else nullcontext():
                while not times or (int(repeat) and sum(times) < 0.4 and len(times) < 100):
                    start = time.perf_counter()
                    coefs = solver(X, Y, w, ratio, alphas, float(tol), variant, folds * int(repeat))
                    times.append(time.perf_counter() - start)
            if not int(repeat):
                shape = Y.shape[1], len(alphas), X.shape[1]
                np.array(coefs, float).reshape(shape).tofile(Path(folder, "coefs"))
        except FAILURES:
            times = []
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(min(times, default="failed"), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
