# Reads a table, then runs the job named on each line of input and prints its log loss.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[-1])
table <- file(arguments[1], "rb")
lambda <- readBin(table, "double", sizes[1])
y <- readBin(table, "double", sizes[2])
x <- matrix(readBin(table, "double", sizes[2] * sizes[3]), sizes[2])
close(table)
folds <- (seq_along(y) - 1) %% 10 + 1

path <- function(rows) {
  glmnet(x[rows, ], y[rows], family = "binomial", lambda = lambda, standardize = FALSE)
}

# As cv.glmnet, but with the folds and the fit to all rows forked over every core.
search <- function() {
  losses <- parallel::mclapply(0:10, mc.cores = parallel::detectCores(), function(fold) {
    fit <- path(folds != fold)
    held <- folds == fold
    if (fold > 0) colMeans(log1p(exp((1 - 2 * y[held]) * predict(fit, x[held, ]))))
  })
  min(Reduce(`+`, losses[-1])) / 10
}

input <- file("stdin", "r")
cat("ready\n")
while (length(job <- readLines(input, 1))) {
  loss <- if (job == "search") search() else min(deviance(path(TRUE))) / 2 / length(y)
  cat(loss, "\n")
}
