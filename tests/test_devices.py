"""Choosing devices, and arrays that already live on one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import afsolvers
from afsolvers import DeviceError, ElasticNet, Whitening
from afsolvers.runtime.devices import choose_backend
from afsolvers_backends import get_backend
from regression import correlated


def test_a_missing_device_is_an_error_and_never_a_fallback(rng):
    X, y = correlated(rng, 20, 3)
    for name in ("cuda:99", "opencl:99", "cupy:99", "arrayfire:cpu:99", "numpy:1"):
        with pytest.raises(DeviceError, match=f"'{name}' is not available"):
            ElasticNet(device=name).fit(X, y)
    with pytest.raises(ValueError, match=r"Unknown device 'gpu'.*'cuda'"):
        ElasticNet(device="gpu").fit(X, y)


def test_small_work_stays_on_the_cpu(rng):
    X, y = correlated(rng, 20, 3)
    for name in ("auto", "cpu", "numpy:0"):
        assert ElasticNet(device=name).fit(X, y).device_ == "numpy"


def test_large_work_goes_to_a_real_gpu_only():
    gpus = [name for name in afsolvers.devices() if get_backend(name).is_gpu]
    assert choose_backend("auto", np.empty((1, 1)), 1e15).name == [*gpus, "numpy"][0]
    assert not any("pthread" in get_backend(name).description for name in gpus)  # PoCL's CPU


def test_the_command_lists_devices_and_reasons(capsys):
    from afsolvers.__main__ import main

    main()
    working, _, missing = capsys.readouterr().out.partition("Not available")
    for name in ("numpy", "cupy", "arrayfire:cuda", "arrayfire:opencl", "arrayfire:cpu"):
        assert f"  {name} " in (working if name in afsolvers.devices() else missing)


def test_importing_starts_no_optional_library():
    optional = {"arrayfire", "cupy", "dask", "matplotlib", "mne", "torch"}
    code = f"import sys; sys.path += {sys.path}; import afsolvers\n"
    code += f"assert not {optional} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_device_arrays_stay_on_their_device(device, rng, dtype):
    xp = get_backend(device)
    X, Y = correlated(rng, 50, 4, 2)
    with xp.activate():
        x, y = (xp.export(xp.upload(a, dtype)) for a in (X, Y))
        model, whitening = ElasticNet(0.1).fit(x, y), Whitening().fit(x)
        assert model.device_ == device and isinstance(model.coef_, np.ndarray)
        assert_allclose(ElasticNet(0.1, device="numpy").fit(x, y).coef_, model.coef_, atol=1e-5)
        for method in (model.predict, whitening.transform):
            result = method(x)
            assert type(result) is type(x) and xp.adopt(result).dtype == dtype
            assert_allclose(xp.download(xp.adopt(result))[0], method(X), atol=1e-4)
        del x, y, result


def test_tensors_come_back_as_tensors(rng):
    torch = pytest.importorskip("torch")
    X, y = correlated(rng, 50, 4)
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    predicted = ElasticNet(0.1).fit(x, torch.tensor(y), torch.ones(50)).predict(x)
    assert predicted.dtype == torch.float32
    assert_allclose(predicted.numpy(), ElasticNet(0.1).fit(X, y).predict(X), atol=1e-5)


def test_every_device_at_once_from_threads(rng):
    X, Y = correlated(rng, 300, 20, 3)
    names = afsolvers.devices() * 3
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda name: ElasticNet(0.1, solver="admm", device=name).fit(X, Y), names)
        for name, model in zip(names, fits, strict=True):
            assert model.device_ == name
            assert_allclose(model.coef_, ElasticNet(0.1).fit(X, Y).coef_, atol=1e-8)


def test_another_package_adds_a_backend(rng, tmp_path, monkeypatch):
    pytest.importorskip("jax")
    package = tmp_path / "plugin-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        "[afsolvers.backends]\njax = jax_backend:JaxBackend\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    X, Y = correlated(rng, 50, 4, 2)
    model = ElasticNet(0.1, solver="admm", device="jax").fit(X, Y)
    assert "jax" in afsolvers.devices() and model.device_ == "jax"
    assert_allclose(model.predict(X), ElasticNet(0.1).fit(X, Y).predict(X))


def test_a_fitted_model_works_where_its_device_is_absent(rng):
    X, y = correlated(rng, 20, 3)
    model = ElasticNet(0.1).fit(X, y)
    want = model.predict(X), model.cost(X, y)
    model.set_params(device="cuda:99")
    assert_allclose(model.predict(X), want[0])
    assert model.cost(X, y) == want[1]
