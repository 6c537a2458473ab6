"""The same results from a GPU, a memory map or a cluster, and where the work is done."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glm
from afsolvers import ElasticNet, ElasticNetClassifier, ElasticNetClassifierCV, elastic_net_path
from afsolvers.elastic_net.generalized import plan
from afsolvers.samples.inputs import to_host
from afsolvers_backends import get_backend
from benchmarks.measure import peak_memory
from large import mapped


def shape(n, columns, lanes=1, classes=1, steps=1, density=1.0, grouped=False, gpu=False):
    return plan.Shape(
        n, columns, density * n * columns, lanes, classes, steps, density < 1, grouped, gpu
    )


@pytest.mark.parametrize(
    ("shape", "first"),
    [
        (shape(500, 20), ("newton", "float64")),
        (shape(100_000, 200), ("shared", "float64")),
        (shape(5000, 300, 100), ("shared", "float32")),
        (shape(300, 100, steps=100), ("newton", "float64")),
        (shape(70, 4000), ("fista", "float64")),
        (shape(20_000, 8000, density=0.002), ("fista", "float64")),
        (shape(1000, 600, 12, steps=50, grouped=True), ("fista", "float32")),
        (shape(5000, 200, gpu=True), ("fista", "float32")),
    ],
)
def test_the_table(shape, first):
    stages = plan.stages(shape, 0)
    assert (stages[0].method, stages[0].dtype.__name__) == first
    assert "newton" in [stage.method for stage in stages]


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
@pytest.mark.parametrize("options", [{}, {"feature_groups": np.arange(40) // 4}])
def test_a_gpu_does_the_iterations(gpu, rng, monkeypatch, family, options):
    monkeypatch.setattr("afsolvers.elastic_net.generalized.newton.Newton.advance", None)
    X, Y = glm.problem(rng, family, 600, 40, 12)
    path = elastic_net_path(X, Y, family=family, alphas=[0.02], device="gpu", **options)
    objective = glm.Objective(X, Y, family=family, alpha=0.02, **options)
    assert objective.violation(path.coefs[:, 0], path.intercepts[:, 0]) < 1e-3
    if gpu.has_float64:
        assert gpu.uploads.count((600, 40)) == 1 and len(gpu.downloads) < 45
        assert max(max(shape) for wait in gpu.downloads for shape in wait) <= 41


def test_predictions_stay_on_the_device(device, rng):
    X, Y = glm.problem(rng, "multinomial", 50, 4, 3)
    xp, X = get_backend(device), X.astype(np.float32)
    with xp.activate():
        there = xp.export(xp.upload(X, np.float32))
    for y in (Y.argmax(1), Y[:, 0], Y):
        model = ElasticNetClassifier(device=device).fit(there, y)
        found = model.predict_proba(there, offset=X[:, 0])
        assert type(found) is type(there) and (model.predict(there) == model.predict(X)).all()
        assert_allclose(to_host(found), model.predict_proba(X, offset=X[:, 0]), atol=1e-5)


def test_a_small_device_streams(gpu, rng, monkeypatch):
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", "2000000")
    X, Y = glm.problem(rng, "binomial", 4000, 40, 6)
    model = ElasticNetClassifier(0.02, device="gpu").fit(X, Y)
    assert_allclose(
        model.coef_, ElasticNetClassifier(0.02, device="numpy").fit(X, Y).coef_, atol=3e-3
    )
    assert max(8 * rows * columns for rows, columns in gpu.uploads) <= 2_000_000 / 3


def test_a_memory_map_is_read_in_blocks(rng, tmp_path):
    block, target = glm.problem(rng, "binomial", 20_000, 80)
    X, y = mapped(tmp_path / "x", block.astype(np.float32), 50), np.tile(target[:, 0] > 0, 50)
    model = ElasticNetClassifier(device="numpy", n_jobs=2)
    assert peak_memory(lambda: model.fit(X, y)) < X.nbytes / 4
    assert_allclose(model.coef_, ElasticNetClassifier().fit(block, target[:, 0]).coef_, atol=2e-3)


@pytest.mark.parametrize("name", ["classes", "counts", "search"])
def test_dask_gives_the_in_memory_result(client, device, rng, name):
    import dask.array as da

    X, Y = glm.problem(rng, "multinomial", 240, 8, 3)
    w, offset, y = rng.random(240), rng.normal(0, 0.2, 240), Y.argmax(1)
    model = ElasticNetClassifier()
    if name == "counts":
        model, y, w = ElasticNet(0.01, family="poisson", joint=True), Y, rng.random(Y.shape)
    elif name == "search":
        model, y = ElasticNetClassifierCV(alphas=[0.1, 0.01], cv=2, scoring="auc", keep=True), y > 0
    predict = getattr(model, "predict_proba", model.predict)
    model.set_params(device="numpy", tol=1e-9).fit(X, y, w, offset=offset)
    want, before = predict(X, offset=offset), dict(vars(model))
    lazy = da.from_array(X, (130, 4))
    model.set_params(device=device).fit(lazy, da.from_array(y, 70), w, offset=offset)
    assert_allclose(predict(lazy, offset=offset).compute(), want, atol=1e-4)
    assert_allclose(model.predict(lazy).compute(), model.predict(X))
    for kept in {"score_path_", "cv_predictions_"} & set(before):
        assert_allclose(getattr(model, kept), before[kept], atol=1e-4)
