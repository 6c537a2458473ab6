"""The elastic net in 90 digits, and the unkind problems that need them."""

from decimal import Decimal, localcontext
from functools import wraps

import numpy as np

decimals = np.frompyfunc(lambda x: Decimal(float(x)), 1, 1)
_ZERO, _DAMPING, _SETTLED = Decimal(0), Decimal("1e-50"), Decimal("1e-35")


def _precisely(method):
    @wraps(method)
    def wrapped(*args, **options):
        with localcontext(prec=90):
            return method(*args, **options)

    return wrapped


def _solve(a, b):
    """Gaussian elimination, for a positive definite matrix."""
    for i in range(len(b)):
        ratios = a[i + 1 :, i] / a[i, i]
        a[i + 1 :, i:] -= np.outer(ratios, a[i, i:])
        b[i + 1 :] -= ratios * b[i]
    for i in reversed(range(len(b))):
        b[i] = (b[i] - a[i, i + 1 :] @ b[i + 1 :]) / a[i, i]
    return b


class Exact:
    """The documented objective for one target, on the very numbers that X and y hold."""

    @_precisely
    def __init__(self, X, y, w=None, *, alpha, l1_ratio=0.5, **options):
        n, p = X.shape
        X, y, w = decimals(X), decimals(y), decimals(np.ones(n) if w is None else w)
        shares = w / w.sum()
        self.w = shares * (n if options.get("reduction") == "sum" else 1)
        first = X[np.argmax(w)]
        mean, intercept = first + shares @ (X - first), int(options.get("fit_intercept", True))
        scale = np.full(p, Decimal(1))
        if options.get("standardize"):
            scale = np.array([v.sqrt() or Decimal(1) for v in shares @ (X - mean) ** 2])
        self.mean, self.y_mean = mean * intercept, shares @ y * intercept
        self.X, self.y = X - self.mean, y - self.y_mean
        factors = np.asarray(options.get("penalty_factor", np.ones(p)), float)
        lower, upper = options.get("bounds", (-np.inf, np.inf))
        lower = np.maximum(lower, 0) if options.get("positive") else lower
        self.lower, self.upper = (
            decimals(np.where(np.isinf(factors), 0, a)) for a in (lower, upper)
        )
        weights = Decimal(float(alpha)) * decimals(np.where(np.isinf(factors), 0, factors)) * scale
        self.l1 = weights * Decimal(float(l1_ratio))
        self.l2 = (weights - self.l1) * scale

    def _residual(self, b):
        used = np.flatnonzero(b)
        return self.y - self.X[:, used] @ b[used]

    def _value(self, b, shift=_ZERO):
        loss = self.w @ (self._residual(b) - shift) ** 2
        return (loss + self.l2 @ b**2) / 2 + self.l1 @ abs(b)

    def _optimum(self, b):
        """An active-set method, which ends only when the optimality conditions hold."""
        squares = self.w @ self.X**2 + self.l2
        norms = np.array([(s or Decimal(1)).sqrt() for s in squares])
        floor, entering = _SETTLED * (self.w @ self.y**2).sqrt(), None
        for _ in range(5000):
            moving = np.flatnonzero((b != 0) & (b > self.lower) & (b < self.upper))
            signs = np.sign(b[moving])
            if entering is not None:
                moving, signs = np.r_[moving, entering[0]], np.r_[signs, entering[1]]
            if len(moving) and not self._step(b, moving, signs, norms[moving] ** 2):
                entering = None
                continue
            g = (self.w * self._residual(b)) @ self.X - self.l2 * b
            up = np.where(b < self.upper, g - np.where(b < 0, -self.l1, self.l1), _ZERO) / norms
            down = np.where(b > self.lower, np.where(b > 0, self.l1, -self.l1) - g, _ZERO) / norms
            j = np.argmax(np.maximum(up, down))
            if max(up[j], down[j]) <= floor:
                return b
            inside = b[j] != 0 and self.lower[j] < b[j] < self.upper[j]
            entering = None if inside else (j, np.sign(b[j]) or (1 if up[j] > down[j] else -1))
        raise AssertionError("The oracle did not settle.")

    def _step(self, b, moving, signs, squares):
        """Newton's step with fixed signs, up to zero or a bound. Returns whether it was whole."""
        columns = self.X[:, moving]
        hessian = (columns.T * self.w) @ columns + np.diag(self.l2[moving] + _DAMPING * squares)
        pull = (self.w * self._residual(b)) @ columns - (self.l2 * b)[moving]
        step = _solve(hessian, pull - signs * self.l1[moving])
        length, stop = Decimal(1), None
        for j, sign, change in zip(moving, signs, step, strict=True):
            wall = self.upper[j] if change > 0 else self.lower[j]
            if self.l1[j] and sign * change < 0 and sign * wall < 0:
                wall = _ZERO
            if change and (wall - b[j]) / change < length:
                length, stop = (wall - b[j]) / change, (j, wall)
        b[moving] += length * step
        if stop:
            b[stop[0]] = stop[1]
        return not stop

    @_precisely
    def judge(self, coef, intercept):
        """A model's objective, its excess over the optimum, and the null model's loss."""
        b = decimals(coef)
        assert (b >= self.lower).all() and (b <= self.upper).all()
        value = self._value(b, Decimal(float(intercept)) - self.y_mean + self.mean @ b)
        if np.count_nonzero(b) > 2 * len(self.y):  # dropping them one by one would take minutes
            b = np.minimum(np.maximum(0 * b, self.lower), self.upper)
        excess = value - self._value(self._optimum(b))
        return float(value), float(excess), float(self.w @ self.y**2 / 2)


def unkind_problem(rng, n, p):
    """Wild scales and offsets, nearly or exactly equal columns, and a random choice of options."""
    X = rng.standard_normal((n, p))
    X[:, 1:] += rng.choice([0, 1, 10]) * X[:, :1]
    if rng.random() < 0.4:
        X[:, 4:] *= rng.random((n, p))[:, 4:] < 0.2
    signal, kind = X[:, -2:] @ rng.standard_normal(2), rng.integers(6)
    if kind == 0:  # a trend in the calendar year
        year = rng.uniform(1990, 2020, n)
        X[:, :3], signal = year[:, None] ** [1, 2, 3], signal + ((year - 2005) / 10) ** 3
    elif kind == 1:  # what matters is a small difference
        difference = rng.standard_normal(n)
        X[:, 1], signal = X[:, 0] + 10 ** rng.uniform(-9, -2) * difference, signal + difference
    elif kind == 2:
        X[:, :3] = np.eye(3)[rng.integers(3, size=n)]
        signal += X[:, 0]
    if kind > 2 or rng.random() < 0.5:
        spread = rng.choice([0, 2, 6])
        X[:, 3:] += rng.choice([0, 1e2, 1e6]) * (rng.random(p - 3) < 3 / p)
        X *= 2.0 ** np.round(3.3 * rng.uniform(-spread, spread, p))
    if kind == 3:
        X[:, 1] = X[:, 0]
    y = signal + rng.choice([1e-3, 0.3]) * rng.standard_normal(n) + rng.choice([0, 0, 1e4])
    y *= 10 ** rng.uniform(-3, 3)
    options = {
        "l1_ratio": rng.choice([0, 0.05, 0.5, 1, 1]),
        "standardize": rng.random() < 0.4,
        "fit_intercept": rng.random() < 0.85,
        "reduction": str(rng.choice(["mean", "sum"])),
        "positive": rng.random() < 0.1,
    }
    if rng.random() < 0.5:
        options["penalty_factor"] = np.r_[0, 0, 0, rng.choice([0.3, 1, 1, np.inf], p - 3)]
    if rng.random() < 0.15:
        options["bounds"] = rng.choice([-np.inf, -0.3, 0], p), rng.choice([np.inf, 0.7], p)
    w = rng.integers(0, 4, n) + np.eye(n)[0] if rng.random() < 0.3 else None
    alpha = y.std() * 10 ** rng.uniform(-4, 0) * rng.choice([1, 1, 1, 1, 1e-8, 0])
    return X, y, w, alpha, options
