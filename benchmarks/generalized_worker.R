# glmnet, as generalized_worker.py describes.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxitnr = 200)
words <- commandArgs(TRUE)
file_of <- function(name) file.path(words[3], name)
job <- scan(file_of("job.txt"), "", quiet = TRUE)
family <- job[1]
sizes <- as.numeric(job[-1])
n <- sizes[1]; p <- sizes[2]; k <- sizes[3]; stored <- sizes[4]; alphas <- sizes[-(1:5)]
doubles <- function(name, count) readBin(file_of(name), "double", count)
X <- if (stored) {
  sparseMatrix(doubles("rows", stored) + 1, p = doubles("starts", p + 1),
               x = doubles("values", stored), dims = c(n, p))
} else matrix(doubles("values", n * p), n)
Y <- matrix(doubles("Y", n * k), n)
ramp <- if (words[2] == "ramp") alphas[1] * 2^(5:1) else c()
path <- function(y, tol) {
  glmnet.control(epsnr = tol)
  fit <- glmnet(X, y, family, alpha = sizes[5], lambda = c(ramp, alphas), thresh = tol,
                standardize = FALSE, maxit = 1e7)
  if (is.list(fit$beta)) coef(fit) else list(coef(fit))
}
invisible(glmnet(X[, 1:2], Y[, 1]))
cat("ready\n")
requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  start <- Sys.time()
  ys <- if (family %in% c("multinomial", "mgaussian")) list(Y) else split(Y, col(Y))
  found <- unlist(lapply(ys, path, as.numeric(line)), recursive = FALSE)
  took <- as.numeric(Sys.time() - start, units = "secs")
  each <- function(b) as.vector(b[c(1:p + 1, 1), length(ramp) + seq_along(alphas)])
  writeBin(unlist(lapply(found, each)), file_of("coefs"))
  cat(took, "\n")
}
