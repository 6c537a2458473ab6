"""Stores what glmnet and adelie make of small problems, for `test_references.py`.

Run it with Rscript on the path, and ADELIE_PYTHON set as for the benchmarks.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
sys.path[:0] = map(str, HERE.parents[:2])

import glm  # noqa: E402

GLMNET = """
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, epsnr = 1e-13, mxitnr = 500)
read <- function(name) as.matrix(read.table(paste0(name, ".in")))
keep <- function(name, a) write.table(format(as.matrix(a), digits = 12), paste0(name, ".out"),
                                      quote = FALSE, row.names = FALSE, col.names = FALSE)
flat <- function(b) if (is.list(b)) do.call(rbind, lapply(b, as.matrix)) else b
X <- read("X"); w <- drop(read("w")); folds <- drop(read("folds")); offset <- drop(read("offset"))
for (name in c("gaussian", "binomial", "poisson", "multinomial", "joint")) {
  family <- if (name == "joint") "multinomial" else name
  y <- drop(read(family))
  options <- list(X, y, family = family, weights = w, alpha = if (name == "gaussian") 1 else 0.7,
                  offset = if (name == "poisson") offset, thresh = 1e-16, maxit = 1e7,
                  type.multinomial = if (name == "joint") "grouped" else "ungrouped")
  path <- do.call(glmnet, c(options, nlambda = 12, lambda.min.ratio = 0.02))
  keep(paste0(name, "_alphas"), path$lambda)
  keep(paste0(name, "_coefs"), flat(coef(path)))
  keep(paste0(name, "_explained"), path$dev.ratio)
  options$lambda <- path$lambda[-1]
  others <- list(binomial = c("auc", "class"), multinomial = "class", poisson = "mae")
  for (measure in c("deviance", others[[name]])) {
    cv <- do.call(cv.glmnet, c(options, list(foldid = folds, type.measure = measure)))
    keep(paste(name, measure, sep = "_"), c(cv$lambda.min, cv$lambda.1se, cv$cvm))
  }
  if (name %in% c("gaussian", "binomial", "multinomial")) {
    cv <- do.call(cv.glmnet, c(options, list(foldid = folds, relax = TRUE, gamma = c(0, 0.5, 1))))
    keep(paste0(name, "_relaxed_coefs"), flat(coef(cv$glmnet.fit, gamma = 0.25)))
    chosen <- with(cv$relaxed, c(lambda.min, gamma.min, lambda.1se, gamma.1se))
    keep(paste0(name, "_relaxed"), chosen)
  }
}
"""
ADELIE = """
import adelie as ad, numpy as np
X, w = np.asfortranarray(np.loadtxt("X.in")), np.loadtxt("w.in")
for name in ("gaussian", "binomial", "poisson"):
    loss = getattr(ad.glm, name)(np.loadtxt(f"{name}.in"), weights=w / w.sum())
    state = ad.grpnet(X, loss, groups=np.array([0, 1, 4, 6, 10]), lmda_path_size=8, min_ratio=0.03,
                      tol=1e-16, irls_tol=1e-16, early_exit=False, progress_bar=False)
    np.savetxt(f"{name}_groups.out", np.c_[state.lmdas, state.intercepts, state.betas.toarray()])
"""


def main():
    rng, n = np.random.default_rng(1), 240
    X = (glm.problem(rng, "gaussian", n, 12)[0] * rng.uniform(0.5, 3, 12) + 1).round(2)
    inputs = {"X": X, "w": rng.integers(1, 4, n), "folds": np.arange(n) % 4 + 1}
    inputs["offset"] = rng.normal(0, 0.3, n).round(2)
    for family in ("gaussian", "binomial", "poisson", "multinomial"):
        inputs[family] = glm.draw(rng, family, X, 1 + 2 * (family == "multinomial"), 3).round(2)
    with tempfile.TemporaryDirectory() as folder:
        for name, array in inputs.items():
            np.savetxt(Path(folder, f"{name}.in"), array)
        subprocess.run(["Rscript", "-"], input=GLMNET, text=True, cwd=folder, check=True)
        subprocess.run([os.environ["ADELIE_PYTHON"], "-c", ADELIE], cwd=folder, check=True)
        outputs = {file.stem: np.loadtxt(file) for file in Path(folder).glob("*.out")}
    np.savez_compressed(HERE / "generalized.npz", **inputs, **outputs)


if __name__ == "__main__":
    main()
