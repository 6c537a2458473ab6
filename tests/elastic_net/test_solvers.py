"""The pieces, each without the others to cover for it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import ElasticNet
from afsolvers.elastic_net.admm import admm
from afsolvers.elastic_net.data import Inputs
from afsolvers.elastic_net.options import Options
from afsolvers.elastic_net.problem import Solution
from afsolvers.elastic_net.routes import gather, lanes_of
from afsolvers_backends import get_backend
from regression import Objective, assert_optimal, correlated, random_problem, reservoir


def prepared(X, Y, w, alpha, **options):
    model = ElasticNet(**options)
    parsed = Options.parse(vars(model), X.shape[1])
    data = gather(Inputs.parse(X, Y, w).design("numpy"), parsed, 1, model.l1_ratio)
    k = Y.shape[1]
    return data, lanes_of(data, np.arange(k), np.full((k, 1), alpha), model.l1_ratio)


@pytest.mark.parametrize("seed", range(30))
def test_the_gap_bounds_the_distance_from_the_optimum(seed):
    rng = np.random.default_rng(seed)
    X, Y, w, options = random_problem(rng, 20, 3, 1)
    data, lanes = prepared(X, Y, w, 0.1, **options)
    objective = Objective(X, Y[:, 0], w, alpha=0.1, **options)
    best = objective.enumerate()
    for spread in (1, 1e-2, 1e-4):
        b = np.clip(best + spread * rng.standard_normal(3), *data.problem.table[2:4])[None]
        found = data.problem.certify(lanes, b, data.gradients(b, lanes.targets))
        gap, value = (a.item() / data.strength for a in found)
        assert value == pytest.approx(objective(b[0]), rel=1e-6)
        assert gap >= objective(b[0]) - objective(best) - 1e-9 * value


@pytest.mark.parametrize("options", [{}, {"bounds": (-0.5, 1.0), "penalty_factor": np.arange(60)}])
def test_admm_alone_comes_near_the_optimum(device, rng, options):
    X, Y = reservoir(rng, 600, 60, 4)
    data, lanes = prepared(X, Y, None, 1e-5, **options)
    out = Solution.blank(lanes)
    admm(get_backend(device), data.problem, lanes, out, data.options.controls)
    assert out.iterations.max() < 400
    assert_optimal(out.coefs[:, 0], X, Y, alpha=1e-5, within=1e-3, **options)


def test_data_goes_up_once_and_only_statistics_come_back(counting, rng):
    X, Y = correlated(rng, 5000, 40, 6, rho=0.95)
    model = ElasticNet(1e-3, solver="admm", device="counting").fit(X, Y, rng.random(5000))
    assert sorted(s for s in counting.uploads if s[0] > 100) == [(5000, 1), (5000, 6), (5000, 40)]
    assert max(max(shape) for sync in counting.downloads for shape in sync) <= 40
    assert len(counting.downloads) <= 4 + model.n_iter_.max() / 10


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_operations_an_iteration_do_not_grow(counting, rng):
    def operations(p, k, iterations):
        X, Y = correlated(rng, 300, p, k, rho=0.99)
        counting.reset()
        ElasticNet(1e-4, solver="admm", max_iter=iterations, device="counting").fit(X, Y)
        return counting.calls.total(), len(counting.downloads)

    small, large = (
        np.subtract(operations(*size, 9), operations(*size, 3)) for size in ((9, 1), (90, 30))
    )
    assert small[0] == large[0] > 0
    assert small[1] == large[1] == 0


def test_a_device_without_float64_loses_nothing(counting, rng):
    counting.has_float64 = False
    X, Y = reservoir(rng, 600, 60, 3)
    X += 1e4
    model = ElasticNet(1e-5, solver="admm", device="counting").fit(X, Y)
    assert counting.calls["matmul"]
    assert_optimal(model.coef_, X, Y, alpha=1e-5)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-7)
