"""Which statistics a job gathers, where they stay, and which solver iterates on them.

`make_plan` is a pure function, and holds every threshold that trades one cost for another.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from ..runtime.devices import Rates

Form = Literal["gram", "samples", "columns"]
Method = Literal["descent", "cd", "proximal", "admm"]

LARGEST_GRAM = 4096
"""Features beyond which the host avoids a Gram matrix where it can."""
LARGEST_DENSE = 1 << 23
"""Entries of a QR factor beyond which sparse X is rather used as it is."""
FEW_PENALTIES = 8
"""Up to this many distinct ridge penalties, a Cholesky factor for each beats one spectrum."""
LARGEST_CROSS = 1 << 22
"""Entries of X'Y beyond which a fold computes it for a batch of targets at a time."""
HELD_COORDINATES = 1 << 23
"""Numbers in a batch of targets that all folds score at once."""
FORECAST_SHARE = 16
"""The sample that forecasts a working set is this many times smaller than the data."""
SPARSE_SWEEPS = 150
"""Sweeps over sparse columns after which a Gram matrix and its stronger solvers are worth it."""
SWEEPS_TO_POLISH = 600
"""Descent on columns goes on to full precision if a sweep reads `exact_size` cubed over this."""
STEPS_A_ROUND = 16
"""Steps of a path that share a working set, and a pass."""
CLEARLY = 3.0
"""Times its threshold: a lesser pull at zero often fades as other features enter."""
GOOD_COMPANY = 32
"""Lanes that make a pass efficient."""
WORTH_A_THREAD = 3e6
"""Multiply-adds below which handing work to a thread costs more than it saves."""

_LARGEST_SPARSE_RIDGE = 16384  # a Gram matrix of 2 GB; descent on all features is far slower
_TRIVIAL_FEATURES, _SMALL_FEATURES, _TRIVIAL_PRODUCT = 128, 512, 5e7  # a Gram matrix is as a pass
_FEATURES_A_PASS, _FEATURES_A_LANE = 320, 40  # the Gram matrix that costs what working sets would
_FEATURES_AN_EAGER_LANE = 600
_FORECAST_FEATURES = 200  # the Gram matrix that costs what a forecast and its passes would
_LANES_TO_FILL = 4  # with a lane for so many features, the working sets' union is everything
_WIDE_FEATURES_A_TARGET = 24
_SPARSE_PASSES = 10.0  # that working sets take for a lane
_SPARSE_FILL = 5.0  # times the entries of X: a larger Gram matrix takes longer to read than X does
_REMOTE_FEATURES, _REMOTE_LANES = 1024, 64  # for wide data whose passes are dear
_POOLED = 1 << 22  # numbers in a thread's pools
_A_ROUND = 3e6  # multiply-adds that take as long as the interpreter does for a round
_CHEAP_SET = 300  # features
_WIDE = 2  # features a sample beyond which two products with X beat one with X'X
_COPIES = 6  # of the Gram matrix or the samples on a device: scaled, float32, decomposed
_ARRAYS_A_LANE = 32  # that an iteration and its certificate hold
_HOST_BATCH, _DEVICE_BATCH = 1 << 21, 1 << 28  # coefficients solved at a time
_WORTH_A_LOOK = 1e9  # operations
_KEPT_SHARE = 8  # of the memory
_SPARE, _SPARE_AN_ENTRY = 2e6, 0.25  # multiply-adds that nobody misses, beside reading the data

# Costs on the host, in the time that a sweep takes for one multiply-add.
_EIGH = 4.0  # times p^3
_ADMM_LANE = 250.0  # times p^2
_ADMM_CALLS = 4e7  # the interpreter's share

# Costs of sparse ridge, in the time that a product with X takes for one entry.
_CHOLESKY, _SOLVE, _GRAM_ENTRY = 0.015, 0.2, 4.0  # times p^3; p^2 a lane; p^2
_DENSE_FACTOR = 1.0  # times n^2 p
_CONJUGATE_VECTORS, _CONJUGATE_CALLS = 6.0, 1e5  # times n + p; the interpreter's share
_USUAL_CONJUGATE_STEPS = 40

# Costs of a fold of wide ridge.
_FOLD_SPECTRUM, _LAUNCHES_A_STRENGTH = 2.0, 50  # times n^3, at a factorization's rate

# Costs on a device.
_LAUNCHES_AN_ITERATION = 3
_LAUNCHES_HIDDEN = 20  # by an iteration, which then also bears its share of a wave's checks
_PRODUCTS_SAVED, _LAUNCHES_SAVED = 3, 100  # by a probe, net; products at float32's own rate
_LEAST_PATIENCE, _MOST_PATIENCE = 100, 400  # ADMM itself needs the first, and seldom the second


class Job(NamedTuple):
    """n x p samples, and k targets at `steps` penalties each."""

    n: int
    p: int
    k: int
    steps: int
    entries: int
    is_sparse: bool = False
    is_local: bool = True
    is_direct: bool = False
    """Whether it is ridge or least squares without bounds."""
    solver: str = "auto"
    is_stream: bool = False


class Machine(NamedTuple):
    """The device that was chosen. Rates are in operations a second, and matter only for a GPU."""

    is_gpu: bool
    has_float64: bool
    memory: float
    float32: float = 1.0
    factorization: float = 1.0
    launch: float = 0.0
    """The seconds that any operation takes."""


@dataclass(frozen=True)
class Plan:
    """How a job is done."""

    job: Job
    form: Form
    """The p x p Gram matrix; the centred samples, held whole; or working sets of columns."""
    method: Method
    """For lanes with an L1 penalty or bounds. "descent" and "cd" run on the host, and only the
    first may call on ADMM. "proximal" is FISTA and then ADMM."""
    resident: bool
    """Whether the statistics and the certificate stay on the device."""
    batch: int
    """How many lanes are solved at a time."""
    abreast: int
    """How many of them keep a device busy. With more, paths are walked, each step from the last."""
    exact_size: int
    """Supports up to this size are solved to full precision."""
    forecasts: bool
    """Whether a sample of the rows should show if working sets would beat the Gram matrix."""
    patience: int
    """FISTA's iterations that cost what ADMM's spectrum does."""
    probes: bool
    """Whether a bound on the least eigenvalue saves more iterations than it costs."""
    kept: int
    """How many numbers cross-validation may keep of its folds, so as not to compute them again."""
    conjugate_steps: int = 0
    """For sparse ridge, the conjugate gradients that cost what a factorization does, or 0."""

    @property
    def has_gram_in_reserve(self) -> bool:
        """Whether a Gram matrix takes over if those steps aren't enough."""
        return self.conjugate_steps > 0 and self.job.p <= min(self.job.n, _LARGEST_SPARSE_RIDGE)

    @property
    def is_kernel_ridge(self) -> bool:
        """Whether the job is solved through X X', and needs no X'Y."""
        return self.form == "samples" and self.job.is_direct

    @property
    def can_factor(self) -> bool:
        """Whether the QR factor may be formed as a matter of course."""
        return not self.job.is_sparse or min(self.job.n, self.job.p) * self.job.p <= LARGEST_DENSE

    @property
    def looks_first(self) -> bool:
        """Whether a Gram matrix is so dear that a sample should show if it will be of any use."""
        n, p = self.job.n, self.job.p
        large = n >= 4 * p and p > _TRIVIAL_FEATURES and float(n) * p * p >= 10 * _WORTH_A_LOOK
        return large and self.form == "gram" and not (self.job.is_sparse or self.resident)

    def fills_sets(self, eager: float) -> bool:
        """Whether a fit's working sets would cost more than one Gram matrix, if this share of the
        features is pulled `CLEARLY` harder than the penalty holds them at zero."""
        job = self.job
        if self.form != "columns" or job.is_sparse or job.is_direct or job.steps > 1:
            return False
        each = _FEATURES_A_LANE + _FEATURES_AN_EAGER_LANE * eager**1.5
        return job.p <= min(_FEATURES_A_PASS + each * job.k, 3 * job.n, LARGEST_GRAM)

    def __str__(self) -> str:
        form = {"gram": "a Gram matrix", "samples": "the samples", "columns": "working sets"}
        method = "direct" if self.job.is_direct else self.method
        way = "conjugate gradients" if self.conjugate_steps else f"{method} on {form[self.form]}"
        return f"{way}, kept on the {('host', 'device')[self.resident]}"


@lru_cache(64)
def make_plan(job: Job, machine: Machine) -> Plan:
    lanes, size = job.k * job.steps, min(job.n, job.p)
    products = job.solver == "admm" or (machine.is_gpu and job.solver == "auto")
    form = _form(job, machine, products)
    held = 8.0 * job.p * (_COPIES * (job.p if form == "gram" else job.n) + 4 * job.k)
    on_device = products and form != "columns" and held <= machine.memory
    method: Method = "cd" if job.solver == "cd" else "descent"
    elements = _HOST_BATCH
    if on_device:
        method = "admm" if job.solver == "admm" else "proximal"
        room = (machine.memory - held) / (8 * _ARRAYS_A_LANE)
        elements = int(min(room, _DEVICE_BATCH if machine.is_gpu else _HOST_BATCH))
    batch = max(elements // max(job.p, job.n if job.is_sparse else 0), 1)
    lane = 2.0 * job.p * size / machine.float32
    abreast = int(_LAUNCHES_HIDDEN * machine.launch / lane) + 1 if machine.is_gpu else batch
    iteration = min(batch, lanes, max(abreast, job.k)) * lane
    iteration += _LAUNCHES_AN_ITERATION * machine.launch
    patience = int(10.0 * size**3 / machine.factorization / iteration)
    saved = _PRODUCTS_SAVED * lanes * lane
    repays = size**3 / machine.factorization < saved + _LAUNCHES_SAVED * machine.launch
    exact_size = int((3 * (_SPARE + _SPARE_AN_ENTRY * job.entries) / lanes) ** (1 / 3))
    return Plan(
        job,
        form,
        method,
        on_device and machine.has_float64,
        batch,
        abreast,
        exact_size,
        not on_device and _is_worth_a_forecast(job),
        min(max(patience, _LEAST_PATIENCE), _MOST_PATIENCE),
        on_device and machine.has_float64 and exact_size < job.p <= job.n and repays,
        int(machine.memory / 8 / _KEPT_SHARE),
        _conjugate_steps(job) if form == "columns" else 0,
    )


def _form(job: Job, machine: Machine, products: bool) -> Form:
    n, p, lanes = job.n, job.p, job.k * job.steps
    holdable = job.is_local and not job.is_sparse and 8.0 * _COPIES * n * p <= machine.memory
    if job.is_stream:
        gram = True
    elif job.is_sparse:
        work = job.entries**2 / n + 4.0 * p * p
        gram = p <= LARGEST_GRAM and work <= max(1e6, _SPARSE_PASSES * job.entries * lanes)
        gram &= job.is_direct or p * p <= max(1e5, _SPARSE_FILL * job.entries * job.k)
        if job.is_direct and p <= min(n, _LARGEST_SPARSE_RIDGE):
            gram = job.steps > 1 or _conjugate_steps(job) < _USUAL_CONJUGATE_STEPS
    elif p <= _TRIVIAL_FEATURES or (float(n + 100) * p * p <= _TRIVIAL_PRODUCT and not products):
        gram = p <= (max(n, _TRIVIAL_FEATURES) if job.is_direct else _SMALL_FEATURES)
    elif job.is_direct:
        gram = p < n
    elif products and holdable and p > _WIDE * n:
        gram = False
    elif products or not job.is_local:
        gram = p <= (
            2 * LARGEST_GRAM if p <= _WIDE * n or lanes >= _REMOTE_LANES else _REMOTE_FEATURES
        )
        gram |= machine.is_gpu and p <= n and 8.0 * _COPIES * p * p <= machine.memory
    elif p <= _WIDE * n:
        gram = p <= min(_FEATURES_A_PASS + _FEATURES_A_LANE * lanes, LARGEST_GRAM)
        gram |= p <= _LANES_TO_FILL * lanes
    else:
        gram = p <= min(_WIDE_FEATURES_A_TARGET * job.k, LARGEST_GRAM)
    if gram:
        return "gram"
    return "samples" if holdable and (products or job.is_direct) else "columns"


def _conjugate_steps(job: Job) -> int:
    if not (job.is_sparse and job.is_direct):
        return 0
    n, p, lanes = job.n, job.p, job.k * job.steps
    if p > min(n, _LARGEST_SPARSE_RIDGE):  # what is left is a dense factor, if that fits
        direct = _DENSE_FACTOR * n * n * p if n * p <= LARGEST_DENSE else 1e18
    else:
        direct = job.entries**2 / n + (_CHOLESKY * p + _SOLVE * lanes + _GRAM_ENTRY) * p * p
    step = (lanes + 1) * job.entries + _CONJUGATE_VECTORS * lanes * (n + p) + _CONJUGATE_CALLS
    return int(direct / step)


def _is_worth_a_forecast(job: Job) -> bool:
    simple = (
        job.steps == 1 and job.is_local and not (job.is_sparse or job.is_direct or job.is_stream)
    )
    tall = 2 * job.n >= FORECAST_SHARE * job.p and float(job.n) * job.p**2 >= _WORTH_A_LOOK
    return (
        simple
        and tall
        and _FORECAST_FEATURES + _FEATURES_A_LANE * job.k < job.p <= LARGEST_GRAM // 2
    )


def descent_allowance(p: int, lanes: int, has_spectrum: bool) -> float:
    """The multiply-adds that ADMM on the host would spend on a lane, and descent may."""
    shared = _ADMM_CALLS + (0.0 if has_spectrum else _EIGH * p**3)
    return shared / lanes + _ADMM_LANE * p * p


def affordable_strengths(n: int, tested: int, speed: Rates) -> int:
    """The strengths at which a fold's closed form costs what its own spectrum would."""
    each = speed.seconds(3.0 * n * tested**2) + _LAUNCHES_A_STRENGTH * speed.launch
    return int(_FOLD_SPECTRUM * (n - tested) ** 3 / speed.factorization / each)


class Room(NamedTuple):
    """How many new features a working set takes in."""

    least: int
    """A set of this size takes about as long to solve as a pass takes to check."""
    margin: float
    """Features whose pull is this near their threshold are worth including."""
    for_each_used: float
    for_each_eager: float

    @classmethod
    def of(cls, n: int, p: int, has_columns: bool) -> "Room":
        if not has_columns:  # a further round would cost two passes and a whole Gram matrix
            return cls(32, 0.8, 1.0, 2.0)
        return cls(32 + int(max(1.5 * p**0.5, min((_A_ROUND / n) ** 0.5, 2 * n))), 0.9, 0.6, 1.3)

    def for_new(self, used: int, eager: int, growth: float) -> int:
        most = max(self.least, self.for_each_used * used) * growth
        return int(min(most, self.for_each_eager * eager + 32))


def pooled_targets(n: int, p: int) -> int:
    """How many targets a thread follows at once, each with a pool of columns."""
    return min(max(_POOLED // (n * min(n, p)), 1), GOOD_COMPANY)


def is_crowded(n: int, size: int, coefs: np.ndarray) -> bool:
    """Whether a working set is so much wider than long that its columns beat their Gram matrix."""
    full = int(np.count_nonzero(coefs)) > n * len(coefs)
    return size > _CHEAP_SET + (0 if full else 3 * n)
