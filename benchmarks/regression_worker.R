# glmnet, serving the requests that regression_peers.py describes.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1)
requests <- file("stdin", "r")
loaded <- ""
while (length(line <- readLines(requests, 1))) {
  words <- strsplit(line, " ")[[1]]
  path <- function(name) file.path(words[1], name)
  if (words[1] != loaded) {
    loaded <- words[1]
    job <- scan(path("job"), quiet = TRUE)
    n <- job[1]; p <- job[2]; k <- job[3]; stored <- job[4]; alphas <- job[-(1:6)]
    X <- if (stored) {
      sparseMatrix(i = readBin(path("rows"), "integer", stored), index1 = FALSE, dims = c(n, p),
                   p = readBin(path("starts"), "integer", p + 1),
                   x = readBin(path("values"), "double", stored))
    } else matrix(readBin(path("values"), "double", n * p), n)
    Y <- matrix(readBin(path("Y"), "double", n * k), n)
    w <- if (file.exists(path("w"))) readBin(path("w"), "double", n) else rep(1, n)
    invisible(glmnet(X[, 1:2], Y[, 1]))
  }
  ramp <- if (words[2] == "ramp") alphas[1] * c(16, 8, 4, 2) else c()
  type <- if (words[2] == "covariance") "covariance" else "naive"
  fit <- function(t) {
    run <- function(solver, ...) {
      solver(X, Y[, t], weights = w, alpha = job[5], lambda = c(ramp, alphas), maxit = 1e7,
             thresh = as.numeric(words[3]), standardize = FALSE, type.gaussian = type, ...)
    }
    if (!job[6] || words[5] == "0") return(run(glmnet)$beta)
    run(cv.glmnet, foldid = sort(rep_len(1:job[6], n)))$glmnet.fit$beta
  }
  cat("ready\n"); flush(stdout())
  answer <- tryCatch({
    if (type == "covariance" && p > 5000) stop("no use for a Gram matrix")
    if (words[2] == "ramp" && length(alphas) > 1) stop("a path is its own ramp")
    times <- c()
    while (!length(times) || (words[5] == "1" && sum(times) < 0.4 && length(times) < 100)) {
      start <- Sys.time()
      betas <- lapply(1:k, fit)
      times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
    }
    kept <- length(ramp) + seq_along(alphas)
    writeBin(unlist(lapply(betas, function(b) as.vector(b[, kept]))), path("coefs"))
    min(times)
  }, error = function(e) "failed")
  cat(answer, "\n"); flush(stdout())
}
