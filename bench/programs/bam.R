# A tensor-product P-spline by mgcv. Rows with no y are places to predict.
suppressPackageStartupMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
rows <- as.integer(arguments[2])
table <- as.data.frame(matrix(readBin(arguments[1], "double", 3 * rows), rows))
names(table) <- c("a", "b", "y")
training <- table[!is.na(table$y), ]
seconds <- system.time(
  model <- bam(y ~ te(a, b, k = 32, bs = "ps"), data = training, discrete = TRUE,
               nthreads = as.integer(arguments[3]))
)[["elapsed"]]
cat(format(c(seconds, model$sig2, predict(model, table[is.na(table$y), ])), digits = 15))
