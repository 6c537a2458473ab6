"""`dual_gap_` bounds the true excess, on every route. AFSOLVERS_CASES says how many to try."""

import os
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from exact import Exact, unkind_problem

SHAPES = [(40, 6), (40, 6), (60, 14), (12, 20), (14, 560)]  # the last takes working sets
ROUTES = ["fit", "sparse", "float32", "stream", "path", "cv", "admm", "gpu", "cut short"]


def fitted(route, device, rng, X, y, w, alpha, options):
    """The alpha, coefficients, intercept and gap that a route gives."""
    settings = {"device": "gpu" if route == "gpu" else device, **options}
    settings |= {"admm": {"solver": "admm"}, "cut short": {"max_iter": 3}}.get(route, {})
    given = sparse.csr_array(X) if route == "sparse" else X
    if route == "path":
        path = elastic_net_path(X, y, alphas=[100 * alpha, alpha], sample_weight=w, **settings)
        return alpha, path.coefs[1], path.intercepts[1], path.dual_gaps[1]
    if route == "cv":
        model = ElasticNetCV(alphas=[100 * alpha, alpha], cv=3, **settings).fit(X, y, w)
        alpha = model.alpha_
    elif route == "stream":
        model = ElasticNet(alpha, **settings)
        for rows in np.split(np.arange(len(X)), np.sort(rng.choice(len(X) - 1, 2, False) + 1)):
            model.partial_fit(X[rows], y[rows], None if w is None else w[rows])
    else:
        model = ElasticNet(alpha, **settings).fit(given, y, w)
    return alpha, model.coef_, model.intercept_, model.dual_gap_


def check(seed, device):
    """Returns whether the fit converged."""
    rng, route = np.random.default_rng(seed), ROUTES[seed % len(ROUTES)]
    X, y, w, alpha, options = unkind_problem(rng, *SHAPES[seed % len(SHAPES)])
    if X.shape[1] > 100:  # the oracle would take minutes on hundreds of active features
        options["l1_ratio"], alpha = 1.0, alpha or 1e-3
        options.pop("bounds", None)
    if route == "float32":
        X = X.astype(np.float32)
        if options["standardize"]:  # such columns count as constant
            flat = X.std(0, float) <= 4e-7 * np.abs(X.mean(0, float))
            X[:, flat] = X[0, flat]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        alpha, coef, intercept, gap = fitted(route, device, rng, X, y, w, alpha, options)
    assert not [w for w in caught if w.category is RuntimeWarning]
    converged = not any(w.category is ConvergenceWarning for w in caught)
    value, excess, null = Exact(X, y, w, alpha=alpha, **options).judge(coef, intercept)
    assert excess <= gap * (1 + 1e-9) + 1e-28 * null, f"case {seed}, {route}"
    assert not converged or gap <= 1e-6 * value + 1e-15 * null, f"case {seed}, {route}"
    return converged or route == "cut short"


@pytest.mark.parametrize("seed", [1573, 3346])
def test_weak_penalties_beside_unpenalized_features(device, gpu, seed):
    check(seed, device)


@pytest.mark.parametrize("part", range(4))
def test_no_certificate_is_false(device, gpu, part):
    count = int(os.environ.get("AFSOLVERS_CASES", 180 if device == "numpy" else 44))
    seeds = range(part, count, 4)
    converged = [check(seed, device) for seed in seeds]
    assert np.mean(converged) >= 0.8  # a gap of infinity would be true too
