"""Choosing devices, and arrays that already live on one."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import methodcaller
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import afsolvers
from afsolvers import DeviceError, ElasticNet, Whitening
from afsolvers.runtime.devices import OnDevice, choose_backend
from afsolvers_backends import Hardware, get_backend, opencl, registry
from afsolvers_backends.hardware import cuda_hardware
from afsolvers_backends.numpy import NumPyBackend
from afsolvers_backends.torch import AppleBackend
from benchmarks.regression_problems import correlated


def test_a_missing_device_is_an_error_and_never_a_fallback(rng):
    X, y = correlated(rng, 20, 3)
    for name in ("cuda:99", "opencl:99", "cupy:99", "torch:cpu:99", "arrayfire:cpu:99", "numpy:1"):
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
    assert choose_backend("auto", np.empty((1, 1)), 0, flops32=1e15).name in (gpus or ["numpy"])
    assert not any("pthread" in get_backend(name).description for name in gpus)  # PoCL's CPU


@pytest.fixture
def machine(families, monkeypatch):
    """Gives a machine of 16 cores the GPUs described, in order, and lists those opened."""
    opened = []

    def factory(name, traits, index):
        opened.append(name)
        if isinstance(traits, Exception):
            raise traits
        backend = NumPyBackend(index)
        vars(backend).update({"name": name, "is_gpu": True, "on_host": False} | traits)
        return backend

    def install(**gpus):
        for family in set(families) - {"numpy"}:
            del families[family]
        families.update({name: partial(factory, name, traits) for name, traits in gpus.items()})
        return opened

    monkeypatch.setattr("afsolvers.runtime.devices.thread_count", lambda: 16)
    return install


SERVER = {"hardware": cuda_hardware(9, 0, 132, False)}
GAMING = {"hardware": cuda_hardware(8, 6, 28, False)}
LAPTOP = {"hardware": Hardware(lanes=192, integrated=True)}
APPLE = {"hardware": AppleBackend.hardware, "has_float64": False}


@pytest.mark.parametrize(
    ("gpu", "flops", "flops32", "traffic", "moves"),
    [
        (SERVER, 1e13, 0, 1e9, True),
        (SERVER, 1e12, 0, 1e11, False),  # the transfer takes longer than the job
        (GAMING, 1e13, 0, 1e9, False),  # its float64 is slower than the host's
        (GAMING, 1e11, 1e13, 1e9, True),
        (LAPTOP, 0, 1e13, 1e9, False),
        (APPLE, 1e13, 0, 1e9, False),
        (APPLE, 1e11, 1e13, 1e9, True),
    ],
)
def test_auto_weighs_the_job_against_the_rates(machine, gpu, flops, flops32, traffic, moves):
    machine(gpu=gpu)
    chosen = choose_backend("auto", np.empty((1, 1)), flops, flops32=flops32, traffic=traffic)
    assert chosen.name == ("gpu" if moves else "numpy")


def test_auto_opens_only_what_it_needs_and_prefers_a_discrete_gpu(machine):
    opened = machine(faulty=KeyError(8), laptop=LAPTOP, server=SERVER, spare=SERVER)
    assert choose_backend("auto", np.empty((1, 1)), 5e10).name == "numpy" and not opened
    assert choose_backend("auto", np.empty((1, 1)), 1e13).name == "server"
    assert "spare" not in opened


def test_a_faulty_driver_costs_only_its_own_device(machine):
    machine(faulty=RuntimeError("CL_OUT_OF_HOST_MEMORY"), server=SERVER)
    assert afsolvers.devices() == ["numpy", "server"]
    with pytest.raises(DeviceError, match="CL_OUT_OF_HOST_MEMORY"):
        get_backend("faulty")


@pytest.mark.parametrize(
    ("kind", "is_gpu"), [(2, False), (4, True), (5, True), (8, False), (15, False)]
)
def test_which_opencl_devices_are_gpus(monkeypatch, kind, is_gpu):
    """8 is an FPGA emulator's type, and 15 a simulator's."""
    monkeypatch.setattr(opencl, "device_info", lambda _, key: kind if key == 0x1000 else 0)
    assert opencl.describe(0).is_gpu == is_gpu


def test_cuda_means_the_library_whose_array_is_there_already(machine):
    machine(**{"arrayfire:cuda": DeviceError(), "cupy": SERVER, "torch:cuda": SERVER})
    tensor = OnDevice(get_backend("torch:cuda"), np.empty((1, 1)))
    chosen = [choose_backend(name, tensor, 0).name for name in ("auto", "cuda", "cuda:0", "cupy")]
    assert chosen == ["torch:cuda"] * 3 + ["cupy"]
    assert choose_backend("cuda", np.empty((1, 1)), 0).name == "cupy"


def test_the_command_lists_devices_and_reasons(capsys):
    from afsolvers.__main__ import main

    main()
    working, _, missing = capsys.readouterr().out.partition("Not available")
    for name in ("numpy", "cupy", "arrayfire:cuda", "arrayfire:opencl", "torch:cpu", "torch:mps"):
        assert f"  {name} " in (working if name in afsolvers.devices() else missing)


def test_importing_starts_no_optional_library():
    optional = {"arrayfire", "cupy", "dask", "matplotlib", "mne", "torch"}
    code = f"import sys; sys.path += {sys.path}; import afsolvers\n"
    code += f"assert not {optional} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[1])


@pytest.fixture
def xp(device, monkeypatch):
    """The device, active. Tensors on the CPU take the way of those on a GPU."""
    if device == "torch:cpu":
        monkeypatch.setitem(registry._LOCATE, "torch", lambda tensor: device)
    with get_backend(device).activate():
        yield get_backend(device)


def native(xp, host):
    return xp.export(xp.upload(host, host.dtype if xp.has_float64 else np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_device_arrays_stay_on_their_device(xp, rng, dtype, monkeypatch):
    X, Y = (a.astype(dtype) for a in correlated(rng, 50, 4, 2))
    x, y = native(xp, X), native(xp, Y)
    model, whitening = ElasticNet(0.1).fit(x, y), Whitening().fit(x)
    assert model.device_ == xp.name and isinstance(model.coef_, np.ndarray)
    assert_allclose(ElasticNet(0.1, device="numpy").fit(x, y).coef_, model.coef_, atol=1e-5)
    monkeypatch.setenv("AFSOLVERS_DEVICE_MEMORY", "30000")  # several blocks
    for method in (model.predict, whitening.transform):
        result = method(x)
        assert type(result) is type(x) and xp.adopt(result).dtype == xp.adopt(x).dtype
        assert_allclose(xp.download(xp.adopt(result))[0], method(X), atol=1e-4)


def test_bad_device_arrays_are_refused_as_host_arrays_are(xp, rng):
    X, y = correlated(rng, 50, 4)
    model, x = ElasticNet(0.1).fit(X, y), native(xp, X.copy())
    X[47, 2] = np.inf
    with pytest.raises(ValueError, match="X contains infinity in column 2"):
        model.predict(native(xp, X))
    if hasattr(x, "ndim"):  # ArrayFire can't tell a vector from a column
        assert tuple(model.predict(x).shape) == (50,)
        with pytest.raises(ValueError, match="Reshape your data"):
            ElasticNet().fit(x[:, 0], y)
        for bad in (x[:0], x[None], x * 1j):
            with pytest.raises(ValueError, match=r"sample|dim|real|Complex"):
                model.predict(bad)


def test_tensors_come_back_as_tensors(rng):
    torch = pytest.importorskip("torch")
    X, y = correlated(rng, 50, 4)
    x = torch.tensor(X, dtype=torch.float32, requires_grad=True)
    predicted = ElasticNet(0.1).fit(x, torch.tensor(y), torch.ones(50)).predict(x)
    assert predicted.dtype == torch.float32
    assert_allclose(predicted.numpy(), ElasticNet(0.1).fit(X, y).predict(X), atol=1e-5)


def test_tensors_of_every_kind(rng):
    torch = pytest.importorskip("torch")

    class Tagged(torch.Tensor):
        """As other packages make them."""

    X, y = np.round(8 * rng.random((50, 4))), np.round(8 * rng.random(50))
    want = ElasticNet(0.1).fit(X, y).predict(X)
    kinds = (torch.bfloat16, torch.half, torch.int32)
    for convert in (lambda a: a.as_subclass(Tagged), *(methodcaller("to", k) for k in kinds)):
        x, targets, weights = (convert(torch.tensor(a)) for a in (X, y, np.ones(50)))
        model = ElasticNet(0.1).fit(x, targets, weights)
        assert model.device_ == "numpy"  # the faster on a CPU
        assert_allclose(model.predict(x).numpy(), want, atol=1e-4)


def test_the_callers_torch_settings_change_nothing(rng):
    torch = pytest.importorskip("torch")
    X = rng.standard_normal((50, 4), np.float32)
    with torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"):
        white = Whitening(device="torch:cpu").fit_transform(X)
    assert_allclose(white, Whitening().fit_transform(X), atol=1e-5)


def test_every_device_at_once_from_threads(rng):
    X, Y = correlated(rng, 300, 20, 3)
    names = afsolvers.devices() * 3
    with ThreadPoolExecutor(4) as pool:
        fits = pool.map(lambda name: ElasticNet(0.1, solver="admm", device=name).fit(X, Y), names)
        for name, model in zip(names, fits, strict=True):
            assert model.device_ == name
            assert_allclose(model.coef_, ElasticNet(0.1).fit(X, Y).coef_, atol=1e-8)


def test_another_package_adds_a_backend(rng, tmp_path, monkeypatch):
    jax = pytest.importorskip("jax")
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
    assert_allclose(model.predict(X), ElasticNet(0.1).fit(X, Y).predict(X), atol=1e-6)
    x = jax.numpy.asarray(X, np.float32)
    whitening = Whitening().fit(x)
    assert whitening.device_ == "jax" and isinstance(whitening.transform(x), jax.Array)


def test_a_fitted_model_works_where_its_device_is_absent(rng):
    X, y = correlated(rng, 20, 3)
    model = ElasticNet(0.1).fit(X, y)
    want = model.predict(X), model.cost(X, y)
    model.set_params(device="cuda:99")
    assert_allclose(model.predict(X), want[0])
    assert model.cost(X, y) == want[1]
