"""Which statistics and which solver a job gets."""

import logging

import numpy as np
import pytest

from afsolvers import ElasticNet
from afsolvers.elastic_net.plan import Job, Machine, is_crowded, make_plan
from benchmarks.regression_problems import correlated

CPU = Machine(False, True, 16e9, 2e11, 2e10, 1e-6)
GPU = Machine(True, True, 60e9, 3e13, 1e11, 1e-5)
APPLE = GPU._replace(has_float64=False)
TINY_GPU = GPU._replace(memory=2e8)


def job(n, p, k=1, steps=1, density=1.0, **facts):
    return Job(n, p, k, steps, int(density * n * p), is_sparse=density < 1, **facts)


DIRECT_ON_GRAM = "direct on a Gram matrix, kept on the host"
TABLE = [
    (job(500, 20), CPU, "descent on a Gram matrix, kept on the host"),
    (job(10_000, 500, 500), CPU, "descent on a Gram matrix, kept on the host"),
    (job(10_000, 1000, 1, 100), CPU, "descent on a Gram matrix, kept on the host"),
    (job(500, 20_000), CPU, "descent on working sets, kept on the host"),
    (job(20_000, 50_000, density=0.002), CPU, "descent on working sets, kept on the host"),
    (job(5000, 2500, 1, 100, density=0.004), CPU, "descent on working sets, kept on the host"),
    (job(9000, 1000, 1, 100, density=0.07), CPU, "descent on a Gram matrix, kept on the host"),
    (job(3000, 800, 1000, is_direct=True), CPU, DIRECT_ON_GRAM),
    (job(600, 3000, 2000, is_direct=True), CPU, "direct on the samples, kept on the host"),
    (
        job(30_000, 1950, density=0.005, is_direct=True),
        CPU,
        "conjugate gradients, kept on the host",
    ),
    (job(2000, 9000, density=0.01, is_direct=True), CPU, "conjugate gradients, kept on the host"),
    (job(30_000, 100, density=0.05, is_direct=True), CPU, DIRECT_ON_GRAM),
    (job(30_000, 1950, 500, density=0.005, is_direct=True), CPU, DIRECT_ON_GRAM),
    (job(30_000, 1950, 1, 20, density=0.005, is_direct=True), CPU, DIRECT_ON_GRAM),
    (job(30, 3000, is_stream=True), CPU, "descent on a Gram matrix, kept on the host"),
    (job(500, 20, solver="admm"), CPU, "admm on a Gram matrix, kept on the device"),
    (job(100_000, 4000, 4000), GPU, "proximal on a Gram matrix, kept on the device"),
    (job(100_000, 12_000, 10), GPU, "proximal on a Gram matrix, kept on the device"),
    (job(1000, 8000, 300), GPU, "proximal on the samples, kept on the device"),
    (job(800, 3000, 1000, is_direct=True), GPU, "direct on the samples, kept on the device"),
    (job(10_000, 500, 500, solver="cd"), GPU, "cd on a Gram matrix, kept on the host"),
    (job(20_000, 50_000, density=0.002), GPU, "descent on working sets, kept on the host"),
    (job(10_000, 500, 500), APPLE, "proximal on a Gram matrix, kept on the host"),
    (job(100_000, 4000, 4000), TINY_GPU, "descent on a Gram matrix, kept on the host"),
]


@pytest.mark.parametrize(("job", "machine", "expected"), TABLE)
def test_the_table(job, machine, expected):
    assert str(make_plan(job, machine)) == expected


@pytest.mark.parametrize(
    ("n", "size", "used", "expected"),
    [(50, 250, 200, False), (50, 400, 40, False), (50, 400, 60, True), (50, 500, 10, True)],
)
def test_which_working_sets_need_no_gram_matrix(n, size, used, expected):
    assert is_crowded(n, size, np.arange(size)[None] < used) is expected


def test_a_batch_never_outgrows_the_device(rng):
    for _ in range(500):
        n, p, k, steps = (int(10 ** rng.uniform(0, top)) for top in (6, 4.5, 5, 2))
        machine = GPU._replace(memory=10 ** rng.uniform(7, 11))
        plan = make_plan(job(n, p, k, steps), machine)
        assert plan.batch >= 1
        if plan.resident:
            statistics = p * (p if plan.form == "gram" else n) + p * k
            assert 8 * (statistics + 16 * p * (plan.batch - 1)) <= machine.memory


def test_the_plan_is_logged(rng, caplog):
    with caplog.at_level(logging.DEBUG, "afsolvers"):
        ElasticNet(0.1, device="numpy").fit(*correlated(rng, 50, 5))
    assert "on numpy: descent on a Gram matrix" in caplog.text


@pytest.mark.parametrize("start", [{"warm_start": True}, {"init": "ridge"}])
def test_a_forecast_never_replaces_the_start_that_was_asked_for(rng, monkeypatch, start):
    X, y = correlated(rng, 12_000, 300)
    model = ElasticNet(0.1, device="numpy").fit(X, y)
    before = model.coef_
    monkeypatch.setattr("afsolvers.elastic_net.statistics.with_forecast", None)
    assert np.allclose(model.set_params(**start).fit(X, y).coef_, before, atol=1e-3)
    with pytest.raises(TypeError):  # which shows that this job has a forecast
        ElasticNet(0.1, device="numpy").fit(X, y)


def test_the_least_eigenvalue_is_sought_only_where_it_can_pay():
    many = job(10_000, 1000, 5000, 20)
    assert make_plan(many, GPU).probes
    for other, machine in (
        (many, CPU),
        (many, APPLE),
        (job(900, 1000, 5000, 20), GPU),  # singular
        (job(50_000, 5000, 3), GPU),  # factorizations cost more than all iterations
        (job(500, 20), GPU),  # solved to full precision anyway
    ):
        assert not make_plan(other, machine).probes
