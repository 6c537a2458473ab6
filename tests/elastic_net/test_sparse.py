import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from afsolvers import ElasticNet, ElasticNetCV
from benchmarks.measure import peak_memory


def problem(rng, n, p, density):
    count = int(n * p * density)
    where = rng.integers(n, size=count), rng.integers(p, size=count)
    X = sparse.coo_array((rng.standard_normal(count) + 1, where), (n, p))
    return X, X @ (rng.standard_normal(p) * (rng.random(p) < 0.02)) + rng.standard_normal(n)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil"])
@pytest.mark.parametrize("shape", [(300, 40), (200, 1500)])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sparse_and_dense_agree(device, rng, form, shape, fit_intercept):
    X, y = problem(rng, *shape, 0.05)
    w, dense = rng.integers(0, 3, len(y)), X.toarray()
    model = ElasticNet(0.1, standardize=True, fit_intercept=fit_intercept, tol=1e-14, device=device)
    want = model.fit(dense, y, w).predict(dense), model.cost(dense, y, w)
    X = X.asformat(form)
    assert_allclose(model.fit(X, y, w).predict(X), want[0], atol=1e-5)
    assert model.cost(X, y, w) == pytest.approx(want[1])


def test_duplicate_entries_add_up_and_stay(rng):
    X = sparse.csr_array((np.float32([1, 2, 3, 4, 5]), [1, 0, 1, 0, 1], [0, 3, 4, 5]), (3, 2))
    model = ElasticNet(0.01).fit(X, [1, 2, 4])
    assert X.nnz == 5 and model.coef_.dtype == np.float32
    assert_allclose(model.coef_, ElasticNet(0.01).fit(X.toarray(), [1, 2, 4]).coef_, rtol=1e-6)


def test_cross_validation_agrees(device, rng):
    X, y = problem(rng, 150, 600, 0.05)
    model = ElasticNetCV(alphas=10, eps=0.05, cv=3, device=device)
    assert_allclose(model.fit(X, y).mse_path_, model.fit(X.toarray(), y).mse_path_, rtol=1e-3)


@pytest.mark.parametrize("fraction", [0.2, 0.02])
def test_a_billion_cells_are_never_made_dense(device, rng, fraction):
    X, y = problem(rng, 20_000, 50_000, 0.002)
    X = X.tocsr()
    alpha = fraction * np.abs((y - y.mean()) @ X).max() / len(y)
    model = ElasticNet(alpha, l1_ratio=0.9, device=device)
    assert peak_memory(lambda: model.fit(X, y)) < 800e6
    slope = (y - model.predict(X)) @ X / len(y) / alpha - 0.1 * model.coef_
    active = model.coef_ != 0
    assert np.abs(slope).max() < 0.91
    assert_allclose(slope[active], 0.9 * np.sign(model.coef_[active]), atol=0.01)


def test_large_least_squares_has_the_least_norm(rng):
    X, y = problem(rng, 500, 20_000, 0.004)
    X = X.tocsr()
    want = X.T @ np.linalg.solve((X @ X.T).toarray(), y)
    assert_allclose(ElasticNet(0, fit_intercept=False).fit(X, y).coef_, want, atol=1e-9)
