"""Problems for every loss and penalty, and an oracle that shares no code with the library."""

import numpy as np
from scipy import special

from benchmarks.regression_problems import correlated, draw


def problem(rng, family, n, p, k=1, rho=0.5, **options):
    X = correlated(rng, n, p, rho=rho)[0]
    return X, draw(rng, family, X, k, **options)


class Objective:
    """The documented objective, summed over the targets. Coefficients are k x p."""

    def __init__(self, X, Y, w=None, offset=None, *, family, alpha, l1_ratio=0.5, **options):
        self.X, self.Y, self.family = np.asarray(X, float), np.nan_to_num(Y), family
        (n, p), k = X.shape, Y.shape[1]
        w = np.ones((n, k)) * (1 if w is None else np.reshape(w, (n, -1)))
        self.w = w / w.sum(0) * (n if options.get("reduction") == "sum" else 1)
        self.offset = 0 if offset is None else np.reshape(offset, (n, -1))
        self.joint, self.intercept = options.get("joint"), options.get("fit_intercept", True)
        self.scale = np.ones((k, p))
        for t in range(k) if options.get("standardize") else ():
            own = self.w.sum(1) if self.joint else w[:, t]
            deviation = np.sqrt(np.average((X - np.average(X, 0, own)) ** 2, 0, own))
            self.scale[t] = np.where(np.ptp(X[own > 0], axis=0) > 0, deviation, 1)
        factors = np.ones((k, p)) * options.get("penalty_factor", 1)
        lower, upper = options.get("bounds", (-np.inf, np.inf))
        lower = np.maximum(lower, 0) if options.get("positive") else lower
        self.lower, self.upper = (np.where(np.isinf(factors), 0, a) for a in (lower, upper))
        labels = np.unique(options.get("feature_groups", np.arange(p)), return_inverse=True)[1]
        self.groups = labels + p * (not self.joint) * np.arange(k)[:, None]
        factors = np.where(np.isinf(factors), 0, factors) * np.reshape(alpha, (-1, 1))
        self.l1 = l1_ratio * factors * np.sqrt(np.bincount(labels))[labels]
        self.l2 = (1 - l1_ratio) * factors

    def _norms(self, a):
        return np.sqrt(np.bincount(self.groups.ravel(), a.ravel() ** 2))[self.groups]

    def _means(self, B, b0):
        z = self.X @ B.T + b0 + self.offset
        if self.family == "multinomial":
            return z, special.softmax(z, 1)
        return z, {"gaussian": np.array, "binomial": special.expit, "poisson": np.exp}[self.family](
            z
        )

    def loss(self, B, b0):
        (z, mean), Y = self._means(B, b0), self.Y
        if self.family == "gaussian":
            each = (Y - z) ** 2 / 2
        elif self.family == "poisson":
            each = special.xlogy(Y, Y) - Y * z - Y + mean
        elif self.family == "binomial":
            each = Y * np.logaddexp(0, -z) + (1 - Y) * np.logaddexp(0, z)
            each -= special.entr(Y) + special.entr(1 - Y)
        else:
            each = -Y * special.log_softmax(z, 1) - special.entr(Y)
        return (self.w * each).sum()

    def __call__(self, B, b0):
        u = B * self.scale
        shares = u * u / np.maximum(self._norms(u), 1e-300)
        return self.loss(B, b0) + (self.l1 * shares + self.l2 / 2 * u * u).sum()

    def violation(self, B, b0):
        """The largest failure of the optimality conditions, over the sizes of x and y."""
        assert (self.lower <= B).all() and (self.upper >= B).all()
        pull, u = self.w * (self.Y - self._means(B, b0)[1]), B * self.scale
        X = self.X - self.X.mean(0) * self.intercept
        norms = self._norms(u)
        g = pull.T @ X / self.scale - self.l2 * u - self.l1 * u / np.maximum(norms, 1e-300)
        g = np.where(self.upper <= B, np.minimum(g, 0), g)
        g = np.where(self.lower >= B, np.maximum(g, 0), g)
        g *= np.where(norms > 0, 1, np.maximum(1 - self.l1 / np.maximum(self._norms(g), 1e-300), 0))
        sizes = np.sqrt(self.w.T @ X**2) / self.scale + 1e-300
        worst = np.abs(g / sizes).max(where=np.ptp(self.X, axis=0) > 0, initial=0)
        total = np.sqrt(self.w[:, 0].sum())
        return max(worst, np.abs(pull.sum(0)).max() * self.intercept / total) / (
            total * (self.Y.std() + 0.1)
        )


def random_options(rng, family, n, p, k):
    """A random choice of weights, offsets and every option."""
    w = [None, rng.integers(1, 4, n) * (np.arange(n) % 7 > 0), rng.integers(0, 4, (n, k))]
    w = w[rng.integers(2 if family == "multinomial" else 3)]
    offset = [None, None, rng.normal(0, 0.5, n), rng.normal(0, 0.5, (n, k))][rng.integers(4)]
    options = {
        "l1_ratio": rng.choice([0, 0.1, 0.5, 1, 1]),
        "standardize": rng.random() < 0.5,
        "fit_intercept": rng.random() < 0.85,
        "reduction": str(rng.choice(["mean", "sum"])),
        "positive": rng.random() < 0.15,
        "joint": rng.random() < 0.3,
    }
    labels = np.arange(p)
    if rng.random() < 0.4:
        labels = options["feature_groups"] = rng.integers(max(p // 3, 2), size=p)
    if rng.random() < 0.5:
        factors = rng.choice(
            [0.5, 1, 3, np.inf], (1 if options["joint"] or rng.random() < 0.5 else k, p)
        )
        factors[:, labels[0]] = rng.choice([0, 1])
        options["penalty_factor"] = factors[:, labels] if len(factors) > 1 else factors[0, labels]
    if rng.random() < 0.3:
        options["bounds"] = rng.choice([-np.inf, -0.2, 0], p), rng.choice([np.inf, 0.3], p)
    return w, offset, options
