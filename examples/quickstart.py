"""Both solvers on real data that scikit-learn ships: python examples/quickstart.py [DEVICE]"""

import sys

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

from afsolvers import EFICA, ElasticNet, ElasticNetCV

device = sys.argv[1] if len(sys.argv) > 1 else "auto"
print("The first run after installing compiles for a few seconds.\n")

# Regression: how diabetes progresses over a year, from ten measurements of 442 patients.
diabetes = load_diabetes(scaled=False)
X, X_test, y, y_test = train_test_split(diabetes.data, diabetes.target, random_state=1)
search = ElasticNetCV(l1_ratio=1.0, standardize=True, rule="1se", device=device).fit(X, y)
kept = [name for name, b in zip(diabetes.feature_names, search.coef_, strict=True) if b]
print(f"ElasticNetCV on {search.device_}: alpha {search.alpha_:.2f} keeps {', '.join(kept)}")
print(f"  R^2 on held-out patients: {search.score(X_test, y_test):.2f}")

# Many targets at once: each pixel of a digit's lower half, from the upper half.
digits = load_digits().data
upper, lower = digits[:, :32], digits[:, 32:]
model = ElasticNet(alpha=0.1, device=device).fit(upper, lower)
print(f"ElasticNet: {model.converged_.sum()} of {lower.shape[1]} targets certified optimal")

# Blind source separation: four strips of unrelated handwritten digits, mixed and then unmixed.
rng = np.random.default_rng(0)
strips = digits[:1796].reshape(4, -1).T
sources = np.column_stack([np.roll(strip, 19 * i) for i, strip in enumerate(strips.T)])
mixed = sources @ rng.standard_normal((4, 4))
ica = EFICA(random_state=0, device=device)
for name, signals in (("mixed", mixed), ("unmixed by EFICA", ica.fit_transform(mixed))):
    match = np.abs(np.corrcoef(sources.T, signals.T)[:4, 4:]).max(axis=1)
    print(f"Correlation with the true sources, {name}: {match.round(3)}")
