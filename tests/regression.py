"""Regression problems and float64 oracles that share no code with the library."""

import itertools

import numpy as np
from scipy import linalg

from benchmarks.regression_problems import correlated


class Objective:
    """The documented objective for one target, with the intercept minimized out."""

    def __init__(self, X, y, w=None, *, alpha, l1_ratio=0.5, **options):
        X, y = np.asarray(X, float), np.asarray(y, float)
        n, p = X.shape
        w = np.ones(n) if w is None else w / np.mean(w)
        mean, y_mean = np.average(X, 0, w), np.average(y, 0, w)
        constant = np.ptp(X[w > 0], axis=0) == 0
        sd = np.sqrt(np.average((X - mean) ** 2, 0, w))
        scale = np.where(constant, 1, sd) if options.get("standardize") else np.ones(p)
        intercept = options.get("fit_intercept", True)
        self.mean, self.y_mean = mean * intercept, y_mean * intercept
        root = np.sqrt(w / (1 if options.get("reduction") == "sum" else n))
        self.A = (X - self.mean) * root[:, None] * ~(constant & intercept)
        self.z = (y - self.y_mean) * root
        factors = options.get("penalty_factor")
        factors = np.ones(p) if factors is None else np.asarray(factors, float)
        bounds = options.get("bounds") or (-np.inf, np.inf)
        lower, upper = (np.where(np.isinf(factors), 0, bound) for bound in bounds)
        self.lower, self.upper = np.maximum(lower, 0) if options.get("positive") else lower, upper
        factors = np.where(np.isinf(factors), 0, factors)
        self.l1 = alpha * l1_ratio * factors * scale
        self.l2 = alpha * (1 - l1_ratio) * factors * scale**2

    def __call__(self, b):
        b = np.asarray(b, float)
        return np.sum((self.z - self.A @ b) ** 2) / 2 + self.l1 @ abs(b) + self.l2 @ b**2 / 2

    def _on_face(self, b, free, signs):
        """The minimizer with the features outside `free` held at b and the others' signs fixed."""
        b = np.where(free, 0.0, b)
        if free.any():
            A = np.vstack([self.A[:, free], np.diag(np.sqrt(self.l2[free]))])
            z = np.r_[self.z - self.A @ b, np.zeros(free.sum())]
            lengths = np.where(A.any(0), np.linalg.norm(A, axis=0), 1)
            tilt = linalg.lstsq((A / lengths).T, (self.l1 * signs)[free] / lengths, cond=1e-14)[0]
            b[free] = linalg.lstsq(A / lengths, z - tilt, cond=1e-14)[0] / lengths
        return np.clip(b, self.lower, self.upper)

    def enumerate(self):
        """The optimum, by trying every sign and bound of a few features."""
        states = [
            [(0, True, 1), (0, True, -1), *((v, False, 0) for v in {0, lo, hi} if np.isfinite(v))]
            for lo, hi in zip(self.lower, self.upper, strict=True)
        ]
        faces = (map(np.array, zip(*face, strict=True)) for face in itertools.product(*states))
        return min((self._on_face(*face) for face in faces), key=self)

    def excess(self, b):
        """How far b is above the best point that further exact steps reach, as a fraction."""
        start, b = self(b), np.array(b, float)
        assert (b >= self.lower - 1e-7).all() and (b <= self.upper + 1e-7).all()
        own = (self.A**2).sum(0)
        for _ in range(4):
            inside = (b != 0) & (b > self.lower) & (b < self.upper)
            b = min(b, self._on_face(b, inside, np.sign(b)), key=self)
            r = self.z - self.A @ b
            for j in np.flatnonzero(own):
                pull = self.A[:, j] @ r + own[j] * b[j]
                new = np.sign(pull) * max(abs(pull) - self.l1[j], 0) / (own[j] + self.l2[j])
                new = min(max(new, self.lower[j]), self.upper[j])
                r -= self.A[:, j] * (new - b[j])
                b[j] = new
        return (start - self(b)) / (start + 1e-18 * (self.z @ self.z) + 1e-300)

    def violation(self, b):
        """The largest failure of the optimality conditions, relative to |x| |y|."""
        g = self.A.T @ (self.z - self.A @ b) - self.l2 * b
        up = np.where(b < self.upper, g - np.where(b < 0, -self.l1, self.l1), 0)
        down = np.where(b > self.lower, np.where(b > 0, self.l1, -self.l1) - g, 0)
        size = np.linalg.norm(self.A, axis=0) * np.linalg.norm(np.r_[self.z, self.A @ b])
        return np.max(np.maximum(up, down) / (size + 1e-300), where=size > 0, initial=0)


def assert_optimal(coefs, X, y, w=None, *, alpha, within=1e-6, **options):
    """Each target's coefficients are within `within` of its optimal objective."""
    coefs = np.atleast_2d(coefs)
    alphas = np.broadcast_to(alpha, len(coefs))
    for b, target, a in zip(coefs, np.reshape(y, (len(X), -1)).T, alphas, strict=True):
        assert Objective(X, target, w, alpha=a, **options).excess(b) <= within


def random_problem(rng, n, p, k):
    """Data with awkward columns, and a random choice of every option."""
    X, Y = correlated(rng, n, p, k, rng.choice([0, 0.6, 0.99]), rng.choice([0.01, 1]))
    X = X * 10.0 ** rng.uniform(-1, 1, p) ** rng.choice([1, 3]) + rng.choice([0, 0, 100])
    if p > 2 and rng.random() < 0.3:
        X[:, 1] = X[:, 0] if rng.random() < 0.5 else 0.7
    w = rng.integers(0, 4, n) + np.eye(n)[0] if rng.random() < 0.5 else None
    options = {
        "l1_ratio": rng.choice([0, 0.05, 0.5, 1, 1]),
        "standardize": rng.random() < 0.5,
        "fit_intercept": rng.random() < 0.8,
        "reduction": str(rng.choice(["mean", "sum"])),
        "positive": rng.random() < 0.2,
    }
    if rng.random() < 0.4:
        options["penalty_factor"] = rng.choice([0.5, 1, 3, np.inf], p)
        options["penalty_factor"][rng.integers(p, size=2)] = 0
    if rng.random() < 0.4:
        options["bounds"] = rng.choice([-np.inf, -0.3, 0], p), rng.choice([np.inf, 0.5, 0], p)
        if "penalty_factor" not in options:
            options["bounds"][0][0], options["bounds"][1][0] = 0.1, 2
    return X, Y, w, options
