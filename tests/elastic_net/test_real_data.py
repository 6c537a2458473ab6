"""Published values, and the optimum on data that stall coordinate descent."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from afsolvers import ElasticNet, elastic_net_path
from regression import assert_optimal


def test_prostate_matches_elasticnet_af(device, dataset):
    d = dataset("prostate")
    model = ElasticNet(5, reduction="sum", standardize=True, device=device).fit(d["X"], d["y"])
    want = [0.494163, 0.562250, -0.010550, 0.068330, 0.607073, 0, 0.021034, 0.002441]
    assert_allclose(model.coef_, want, atol=1e-6)
    assert model.intercept_ == pytest.approx(0.104846, abs=1e-6)


def test_prostate_matches_the_textbook(device, dataset):
    """The Elements of Statistical Learning, table 3.3."""
    d = dataset("prostate")
    X, y, train = (d["X"] - d["X"].mean(0)) / d["X"].std(0, ddof=1), d["y"], d["train"]
    model = ElasticNet(0, device=device).fit(X[train], y[train])
    want = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert_allclose([model.intercept_, *model.coef_], want, atol=5e-4)
    assert np.mean((model.predict(X[~train]) - y[~train]) ** 2) == pytest.approx(0.521, abs=5e-4)


@pytest.mark.parametrize("solver", ["auto", "cd", "admm"])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
@pytest.mark.parametrize(
    ("name", "alpha"),
    [("tecator", 1e-3), ("tecator", 1e-6), ("riboflavin", 1e-2), ("gasoline", 1e-5)],
)
def test_the_optimum(device, dataset, name, alpha, l1_ratio, solver):
    d = dataset(name)
    model = ElasticNet(alpha, l1_ratio=l1_ratio, solver=solver, device=device).fit(d["X"], d["y"])
    assert_optimal(model.coef_, d["X"], d["y"], alpha=alpha, l1_ratio=l1_ratio)
    assert np.all(model.dual_gap_ <= 1e-6 * model.cost(d["X"], d["y"]))


def test_glmnet_vignette(device, dataset):
    d = dataset("glmnet_quickstart")
    path = elastic_net_path(d["X"], d["y"], l1_ratio=1, eps=1e-4, standardize=True, device=device)
    assert_allclose(path.alphas[:6], [1.631, 1.486, 1.354, 1.234, 1.124, 1.024], atol=5e-4)
    assert np.count_nonzero(path.coefs[:6], axis=1).tolist() == [0, 2, 2, 2, 2, 2]
    assert_allclose(path.alphas[:67], d["r_lasso_lambda"])
    assert_allclose(np.c_[path.intercepts, path.coefs][:67], d["r_lasso_coef"].T, atol=1e-7)


def test_glmnet_weighted_elastic_net(device, dataset):
    d = dataset("glmnet_quickstart")
    sd = np.sqrt(np.cov(d["y"], aweights=d["w"], ddof=0))
    mix = 0.2 + 0.8 / sd
    path = elastic_net_path(
        d["X"],
        d["y"],
        alphas=d["r_enet_lambda"] * mix,
        l1_ratio=0.2 / mix,
        sample_weight=d["w"],
        standardize=True,
        device=device,
    )
    assert_allclose(np.c_[path.intercepts, path.coefs], d["r_enet_coef"].T, atol=1e-7)
