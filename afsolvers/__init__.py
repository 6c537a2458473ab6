"""A multi-target elastic net and efficient ICA, on CUDA, OpenCL or a CPU."""

from afsolvers_backends import DeviceError, devices

from .elastic_net.classifier import ElasticNetClassifier, ElasticNetClassifierCV
from .elastic_net.cv import ElasticNetCV
from .elastic_net.estimator import ElasticNet
from .elastic_net.path import ElasticNetPath, elastic_net_path
from .emg.estimator import MotorUnits
from .ica.estimator import EFICA
from .ica.mne import fit_mne_ica
from .ica.whitening import Whitening

__all__ = [
    "EFICA",
    "DeviceError",
    "ElasticNet",
    "ElasticNetCV",
    "ElasticNetClassifier",
    "ElasticNetClassifierCV",
    "ElasticNetPath",
    "MotorUnits",
    "Whitening",
    "devices",
    "elastic_net_path",
    "fit_mne_ica",
]
