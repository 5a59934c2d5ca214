# Times cta and cmm, where installed, on the tables in a file with one row-major table a line.
# Usage: Rscript peers.R JOB LEVELS AXES FILE. Prints: package, CPU seconds a table, median result.
arguments <- commandArgs(TRUE)
job <- arguments[1]
k <- as.integer(arguments[2])
axes <- as.integer(arguments[3])
tables <- as.matrix(read.table(arguments[4]))

level_of <- function(axis) (seq_len(k^axes) - 1) %/% k^(axes - axis) %% k + 1
summing <- function(axis, test, count) t(sapply(seq_len(count), function(j) 1L * test(level_of(axis), j)))
gaps <- do.call(rbind, lapply(2:axes, function(a) summing(a, `==`, k - 1) - summing(1, `==`, k - 1)))
tails <- do.call(rbind, lapply(c(`<=`, `>`), function(f) rbind(summing(1, f, k - 1), summing(2, f, k - 1))))
equal_shifts <- kronecker(t(c(1, -1, -1, 1)), diff(diag(k - 1)))
agree <- level_of(1) == level_of(2)

chance_terms <- function(p) {
  rows <- rowsum(p, level_of(1))
  columns <- rowsum(p, level_of(2))
  list(value = sum(rows * columns), slope = rows[level_of(2)] + columns[level_of(1)])
}
kappa <- function(m) 1 - sum(m[!agree]) / sum(m) / (1 - chance_terms(m / sum(m))$value)
kappa_slope <- function(m) {
  p <- drop(m) / sum(m)
  chance <- chance_terms(p)
  in_p <- (agree - (1 - kappa(p)) * chance$slope) / (1 - chance$value)
  as.matrix(in_p - sum(p * in_p)) / sum(m)
}

# Both get hand-derived or built-in derivatives, and cta skips its homogeneity check.
cta_fit <- function(h, slope) function(y) {
  cta::mph.fit(y, h.fct = h, derht.fct = slope, h.mean = TRUE, check.homog.tol = Inf)$Gsq
}
cmm_fit <- function(model) function(y) {
  cmm::MarginalModelFit(y, model, MaxError = 1e-8, ShowProgress = FALSE, ShowSummary = FALSE)$LogLikelihoodRatio
}
solvers <- list(
  cta = function() switch(job,
    homogeneity = if (axes == 2) cta_fit(function(m) gaps %*% m, function(m) t(gaps)),
    kappa = cta_fit(function(m) as.matrix(kappa(m) - 0.4), kappa_slope),
    shift = cta_fit(function(m) equal_shifts %*% log(tails %*% m),
                    function(m) t(equal_shifts %*% (tails / drop(tails %*% m)))),
    interval = function(y) cta::ci.table(y, S.fct = kappa, S0.fct.deriv = kappa_slope, S.mean = TRUE,
      S.space.H0 = c(-1, 1), method = "nested.Xsq", plot.CIs = FALSE)$CIs[[1]][1]
  ),
  cmm = function() switch(job,
    homogeneity = cmm_fit(list(kronecker(cbind(-1, diag(axes - 1)), cbind(diag(k - 1), 0)), "identity",
                               do.call(rbind, lapply(seq_len(axes), summing, `==`, k)))),
    kappa = cmm_fit(list(diag(1), cmm::SpecifyCoefficient("CohenKappa", k), 1L * (diag(k^2) > 0), 0.4)),
    shift = cmm_fit(list(equal_shifts, "log", tails))
  )
)

for (package in Filter(function(name) requireNamespace(name, quietly = TRUE), names(solvers))) {
  solver <- solvers[[package]]()
  if (is.null(solver)) next
  attempt <- function(y) tryCatch(suppressWarnings(solver(y)), error = function(e) NA)
  invisible(capture.output({
    if (nrow(tables) > 1) replicate(2, attempt(tables[1, ]))
    used <- system.time(results <- apply(tables, 1, attempt))
  }))
  cat(package, sum(used[1:2]) / nrow(tables), median(c(unlist(results), NA), na.rm = TRUE), "\n")
}
