"""Every test that takes `device` runs on each device that is present, or on those asked for."""

import gc
import sys
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

import afsolvers_backends
from afsolvers_backends import DeviceError, get_backend, registry
from counting import CountingBackend, without_float64

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_unconfigure():
    # Emulated CUDA is written in Python, and crashes if the interpreter's last collection calls it.
    if "cupy_on_cpu" in sys.modules:
        gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="test this device; fail if it is absent")
    parser.addoption("--no-float64", action="store_true", help="forbid float64 on those devices")


def pytest_configure(config):
    names = config.getoption("--device") or []
    if config.getoption("--no-float64"):
        for family, factory in registry._BUILT_IN.items():
            if family != "numpy":
                registry._BUILT_IN[family] = partial(without_float64, factory)
    for name in names:
        try:
            get_backend(name)
        except (DeviceError, ValueError) as error:
            raise pytest.UsageError(str(error)) from None


@cache
def _survey():
    return afsolvers_backends.survey()


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        asked = [get_backend(name) for name in metafunc.config.getoption("--device") or []]
        metafunc.parametrize("device", [backend.name for backend in asked or _survey()[0]])
    if "known_device" in metafunc.fixturenames:  # where a missing device is reported, once
        missing = {} if metafunc.config.getoption("--device") else _survey()[1]
        skips = {name: pytest.mark.skip(reason=f"{name}: {why}") for name, why in missing.items()}
        skipped = [pytest.param(name, marks=mark) for name, mark in skips.items()]
        metafunc.parametrize("known_device", ["numpy", *skipped])


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def applies(item):
        only = item.get_closest_marker("only_on")
        return only is None or item.callspec.params["device"].startswith(only.args[0])

    items[:] = filter(applies, items)
    for item in items:
        if "device" in getattr(item, "fixturenames", ()):
            item.add_marker("device")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def dataset():
    """Load one of the real data sets, which are kept beside the checkout."""

    def load(name):
        if not (DATA / f"{name}.npz").exists():
            pytest.skip("the real data sets are not in ../shared/data")
        return dict(np.load(DATA / f"{name}.npz"))

    return load


@pytest.fixture
def families(monkeypatch):
    """The registry's table of built-in backends, for a test to change."""

    def forget():
        registry._open.cache_clear()
        registry._preferred_gpu.cache_clear()

    monkeypatch.setattr(registry, "_BUILT_IN", dict(registry._BUILT_IN))
    forget()
    yield registry._BUILT_IN
    forget()


@pytest.fixture
def counting(device, families):
    """A counting wrapper around the device, which `device="counting"` selects."""
    backend = CountingBackend(get_backend(device))
    families["counting"] = lambda index: backend
    return backend


@pytest.fixture
def gpu(device, families):
    """The device, counting its calls and claiming to be a GPU. `device="gpu"` selects it."""
    backend = CountingBackend(get_backend(device))
    backend.name, backend.is_gpu = "gpu", True
    families["gpu"] = lambda index: backend
    return backend


@pytest.fixture(scope="session")
def _cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    """A client of two worker processes on this machine."""
    with _cluster.get_client() as client:
        client.wait_for_workers(2)
        yield client
