"""One Python peer on one job: for each tolerance that it reads, it fits and prints the seconds.

The coefficients go to a file, as (targets, alphas, features and then the intercept).
"""

import json
import os
import sys
import time
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from regression_worker import one_thread


def _along(job, make, targets):
    """Warm-started fits of each target, or of all as one."""
    found = []
    for y in targets:
        model, path = make(), []
        for alpha in job.alphas:
            summed = type(model).__name__ == "LogisticRegression"
            model.set_params(alpha=alpha * len(y) if summed else alpha)
            coefs = np.atleast_2d(model.fit(job.X, y).coef_)
            path.append(np.c_[coefs, np.broadcast_to(model.intercept_, len(coefs))])
        found.append(np.stack(path, 1))
    return np.concatenate(found)


def scikit_learn(job, tol):
    from sklearn.linear_model import LogisticRegression, MultiTaskElasticNet

    options = {"l1_ratio": job.l1_ratio, "tol": tol, "max_iter": 10**5, "warm_start": True}
    if job.joint:
        return _along(job, lambda: MultiTaskElasticNet(**options), [job.Y])
    targets = {"binomial": job.Y.T, "multinomial": [job.Y.argmax(1)]}[job.family]
    return _along(job, lambda: LogisticRegression(solver="saga", **options), targets)


def glum(job, tol):
    from glum import GeneralizedLinearRegressor as Model

    family = {"binomial": "binomial", "poisson": "poisson"}[job.family]
    options = {"l1_ratio": job.l1_ratio, "gradient_tol": tol, "max_iter": 1000, "warm_start": True}
    return _along(job, lambda: Model(family=family, **options), job.Y.T)


def skglm(job, tol):
    import skglm
    from skglm import datafits, penalties, solvers

    options = {"tol": tol, "max_iter": 1000, "warm_start": True}
    if job.joint:
        return _along(job, lambda: skglm.MultiTaskLasso(**options), [job.Y])
    if job.group_size > 1:
        weights = np.full(job.X.shape[1] // job.group_size, job.group_size**0.5)
        make = lambda: skglm.GroupLasso(job.group_size, weights=weights, **options)  # noqa: E731
        return _along(job, make, job.Y.T)
    loss = {"binomial": datafits.Logistic, "poisson": datafits.Poisson}[job.family]
    X, found = job.X if sparse.issparse(job.X) else np.asfortranarray(job.X), []
    for y in job.Y.T:
        model = skglm.GeneralizedLinearEstimator(loss(), None, solvers.ProxNewton(**options))
        for alpha in job.alphas:
            model.penalty = penalties.L1_plus_L2(alpha, job.l1_ratio)
            found.append(np.append(model.fit(X, y).coef_, model.intercept_))
    return found


def adelie(job, tol):
    import adelie as ad

    threads, p = os.cpu_count() if job.variant == "threads" else 1, job.X.shape[1]
    if sparse.issparse(job.X):
        X = ad.matrix.sparse(sparse.csc_matrix(job.X), n_threads=threads)
    else:
        X = ad.matrix.dense(np.asfortranarray(job.X), n_threads=threads)
    k = job.Y.shape[1]
    # It averages the losses of a model's targets, which ours adds.
    alphas = np.array(job.alphas) / (k if job.joint or job.family == "multinomial" else 1)
    options = {"alpha": job.l1_ratio, "lmda_path": alphas, "tol": tol, "irls_tol": tol}
    options |= {"n_threads": threads, "early_exit": False, "progress_bar": False}
    if job.joint:
        state = ad.grpnet(X, ad.glm.multigaussian(job.Y), penalty=np.ones(p), **options)
        coefs = state.betas.toarray().reshape(-1, p, k)
        return np.concatenate([coefs, state.intercepts[:, None]], 1).transpose(2, 0, 1)
    options["groups"] = np.arange(0, p, job.group_size)
    loss = {"gaussian": ad.glm.gaussian, "binomial": ad.glm.binomial, "poisson": ad.glm.poisson}
    states = (ad.grpnet(X, loss[job.family](y.copy()), **options) for y in job.Y.T)
    return [np.c_[state.betas.toarray(), state.intercepts] for state in states]


def serve(name, variant, folder):
    job = SimpleNamespace(**json.loads((folder / "job.json").read_text()), variant=variant)
    job.X = sparse.load_npz(folder / "X.npz") if job.stored else np.load(folder / "X.npy")
    job.Y = np.fromfile(folder / "Y").reshape(-1, job.X.shape[0]).T.copy()
    if job.stored:
        job.X = sparse.csc_matrix(job.X)
    solver = {each.__name__: each for each in (scikit_learn, glum, skglm, adelie)}[name]
    warnings.simplefilter("ignore")
    small = {"X": job.X[:300, :20].copy(), "Y": job.Y[:300, :8].copy(), "alphas": job.alphas[:1]}
    solver(SimpleNamespace(**vars(job) | small), 1e-2)  # compiles
    if variant == "one BLAS thread":
        one_thread()
    print("ready", flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        coefs = solver(job, float(line))
        took = time.perf_counter() - start
        np.asarray(coefs, float).tofile(folder / "coefs")
        print(took, flush=True)


if __name__ == "__main__":
    serve(*sys.argv[1:3], Path(sys.argv[3]))
