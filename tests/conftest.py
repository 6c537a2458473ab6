"""Every test that takes `device` runs on each device that is present, or on those asked for."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

import afsolvers_backends
from afsolvers_backends import DeviceError, get_backend, registry
from counting import CountingBackend

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--device", action="append", help="test this device; fail if it is absent")


def pytest_configure(config):
    for name in config.getoption("--device") or []:
        try:
            get_backend(name)
        except (DeviceError, ValueError) as error:
            raise pytest.UsageError(str(error)) from None


@cache
def _all_devices():
    working, missing = afsolvers_backends.survey()
    skipped = [pytest.param(n, marks=pytest.mark.skip(reason=why)) for n, why in missing.items()]
    return [backend.name for backend in working] + skipped


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        asked = [get_backend(name).name for name in metafunc.config.getoption("--device") or []]
        metafunc.parametrize("device", asked or _all_devices())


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
def counting(device, monkeypatch):
    """A counting wrapper around the device, which `device="counting"` selects."""
    backend = CountingBackend(get_backend(device))
    monkeypatch.setitem(registry._BUILT_IN, "counting", lambda index: backend)
    registry._open.cache_clear()
    yield backend
    registry._open.cache_clear()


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
