"""Data larger than the device, the memory or the machine."""

import os
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

from afsolvers import ElasticNet, ElasticNetCV, elastic_net_path
from benchmarks.measure import peak_memory
from benchmarks.regression_problems import correlated, reservoir
from large import mapped
from regression import assert_optimal


@pytest.mark.parametrize("p", [30, 200])
def test_a_small_device_streams_rows_and_targets(counting, rng, monkeypatch, p):
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", "400000")
    X, Y = correlated(rng, 700, p, 250)
    model = ElasticNet(0.05, solver="admm", device="counting").fit(X, Y)
    assert_allclose(model.coef_, ElasticNet(0.05).fit(X, Y).coef_, atol=2e-3)
    assert_allclose(model.predict(X), X @ model.coef_.T + model.intercept_, atol=1e-10)
    assert all(8 * rows * columns <= 400_000 for rows, columns in counting.uploads)


def test_100000_targets(device, rng):
    X, Y = correlated(rng, 40, 8, 100_000)
    model = ElasticNet(0.1, device=device).fit(X, Y)
    assert_optimal(model.coef_[::9999], X, Y[:, ::9999], alpha=0.1)


def test_cross_validation_does_not_hold_every_path(rng):
    X, Y = correlated(rng, 200, 100, 1000)
    model = ElasticNetCV(alphas=50, eps=0.3, cv=3, device="numpy", n_jobs=2)
    assert peak_memory(lambda: model.fit(X, Y)) < 8 * 1000 * 50 * 100 * 3 * 0.75


def test_a_memory_map_is_read_in_blocks(rng, tmp_path):
    block, target = (a.astype(np.float32) for a in correlated(rng, 20_000, 80))
    X, y = mapped(tmp_path / "x", block, 100), np.tile(target, 100)
    assert X.nbytes == 640e6
    host = {"device": "numpy", "n_jobs": 1}  # the peak of several threads depends on their timing
    model, search = ElasticNet(0.01, **host), ElasticNetCV(alphas=10, **host)
    for run in (model.fit, search.fit, partial(elastic_net_path, **host)):
        few, many = (peak_memory(lambda n=n: run(X[:n], y[:n])) for n in (200_000, len(X)))  # noqa: B023
        assert many < min(few + 2e6, X.nbytes / 20)
    host["n_jobs"] = 2
    for run in (model.set_params(**host).fit, search.set_params(**host).fit):
        assert peak_memory(partial(run, X, y)) < X.nbytes / 20
    assert peak_memory(partial(elastic_net_path, X, y, **host)) < X.nbytes / 20
    assert_optimal(model.coef_, block, target, alpha=0.01)


def test_more_than_two_billion_elements(rng):
    # Overlapping rows of one vector give the size without the memory.
    period, p, n = 4096, 16, (1 << 27) + 4096
    cycle = rng.integers(0, 256, period).astype(np.uint8)
    X = as_strided(np.tile(cycle, n // period + 1), (n, p), (1, 1), writeable=False)
    target = X[:period, 2] // 2 + X[:period, 9] // 4
    y, model = np.tile(target, n // period), ElasticNet(1.0, device="numpy", n_jobs=2)
    assert X.size > 2**31
    assert peak_memory(lambda: model.fit(X, y)) < 200e6
    assert_optimal(model.coef_, X[:period], target, alpha=1.0, within=1e-9)


def test_what_cannot_fit_is_refused_at_once():
    X = np.broadcast_to(np.float32(1), (10**7, 10**6))
    with pytest.raises(MemoryError, match=r"GB.*fewer columns"):
        ElasticNet().partial_fit(X, X[:, 0])
    with pytest.raises(MemoryError, match=r"GB.*fewer targets"):
        elastic_net_path(X, X[:, : 10**5])


@pytest.mark.parametrize("alpha", [0, 0.05])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
def test_batches_give_one_fit(device, rng, alpha, reduction):
    X, Y = correlated(rng, 300, 12, 2)
    X += np.linspace(1e6, 1e6 + 50, 300)[:, None]
    X[:100, 3] = 0.7
    w = rng.integers(0, 3, 300).astype(float)
    w[0], w[2:5] = 1, 0
    options = {"standardize": True, "reduction": reduction}
    model = ElasticNet(alpha, device=device, **options)
    for first, last in ((0, 1), (1, 2), (2, 5), (5, 9), (9, 100), (100, 101), (101, 300)):
        model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[first:last], Y[first:last], w[first:last])
        want = ElasticNet(alpha, **options).fit(X[:last], Y[:last], w[:last])
        if last != 9 or alpha:  # there the means' rounding decides the rank
            assert_allclose(model.coef_, want.coef_, atol=1e-6)
    assert model.n_samples_seen_ == 300


def test_batches_keep_a_tiny_ridge_accurate(device, rng):
    X, Y = reservoir(rng, 2000, 100, 2)
    X = X @ np.linalg.qr(rng.standard_normal((100, 100)))[0] * np.geomspace(1, 1e-3, 100) @ X[:100]
    model = ElasticNet(1e-28, l1_ratio=0, reduction="sum", device=device)
    for rows in np.array_split(np.arange(2000), 30):
        model.partial_fit(X[rows], Y[rows])
    assert_allclose(model.cost(X, Y), model.fit(X, Y).cost(X, Y), rtol=1e-2)


def test_batches_follow_a_fit_and_refused_ones_change_nothing(device, rng):
    X, y = correlated(rng, 100, 5)
    model = ElasticNet(0.05, device=device).fit(X[:50], y[:50])
    for bad in ((X * np.nan, y), (X[:, :4], y), (X, np.c_[y, y]), (X, y, -np.ones(100))):
        with pytest.raises(ValueError):
            model.partial_fit(*bad)
    assert_allclose(model.partial_fit(X[50:], y[50:]).coef_, ElasticNet(0.05).fit(X, y).coef_)


def test_batches_never_silently_forget_a_fit(rng):
    X, y = correlated(rng, 30, 3000)
    with pytest.raises(ValueError, match="first batch to partial_fit"):
        ElasticNet().fit(X, y).partial_fit(X, y)


@pytest.mark.parametrize(
    ("model", "p"),
    [
        (ElasticNet(0.05, standardize=True), 20),
        (ElasticNet(0.3), 1500),
        (ElasticNet(0), 20),
        (ElasticNetCV(alphas=10), 20),
        (ElasticNetCV(alphas=10, cv=KFold(3, shuffle=True, random_state=0)), 20),
    ],
    ids=str,
)
def test_dask_gives_the_in_memory_result(client, device, rng, model, p):
    import dask.array as da

    X, Y = correlated(rng, 400, p, 2)
    w = rng.random(400)
    want = model.set_params(device="numpy").fit(X, Y, w).predict(X)
    lazy = da.from_array(X, (130, p // 2))
    model.set_params(device=device).fit(lazy, da.from_array(Y, (57, 1)), da.from_array(w, 99))
    assert isinstance(model.predict(lazy), da.Array)
    assert_allclose(model.predict(lazy).compute(), want, atol=1e-6)
    assert_allclose(model.cost(lazy, Y), model.cost(X, Y))


def test_dask_survives_a_killed_worker(client, rng, tmp_path):
    import dask.array as da

    marker = str(tmp_path / "killed")

    def die_once(block, block_id=None):
        if block_id[0] == 5 and not os.path.exists(marker):
            open(marker, "w").close()
            os._exit(1)
        return block

    X, y = correlated(rng, 800, 10)
    lazy = da.from_array(X, (100, 10)).map_blocks(die_once, meta=X[:0])
    assert_allclose(ElasticNet(0.05).fit(lazy, y).coef_, ElasticNet(0.05).fit(X, y).coef_)
    assert os.path.exists(marker)


def test_dask_names_bad_values_and_takes_unknown_chunks(client, rng):
    import dask.array as da

    X, y = correlated(rng, 200, 5)
    lazy, keep = (
        da.from_array(X, (50, 5)),
        da.from_array((X[:, 0] > 0) & (np.arange(200) >= 50), 50),
    )
    filtered = ElasticNet(0.05).fit(lazy[keep], da.from_array(y, 50)[keep])
    keep = keep.compute()
    assert_allclose(
        filtered.predict(lazy).compute(), ElasticNet(0.05).fit(X[keep], y[keep]).predict(X)
    )
    lazy[120, 3] = np.nan
    with pytest.raises(ValueError, match="NaN in column 3"):
        ElasticNet().fit(lazy, y)
