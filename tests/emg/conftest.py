import pytest

from afsolvers import MotorUnits
from benchmarks.emg_problems import Muscle


@pytest.fixture(scope="session")
def muscle():
    return Muscle(units=6, grid=(4, 3), snr=30, seed=1)


@pytest.fixture(scope="session")
def emg(muscle):
    """Five seconds of 12 channels, and the true firings."""
    X, truth = muscle.record(5)
    X.flags.writeable = False
    return X, truth


@pytest.fixture(scope="session")
def fitted(muscle, emg):
    return MotorUnits(muscle.sfreq, device="numpy", random_state=0).fit(emg[0])
