# mgcv by REML. It follows worker.py, but writes a mean and a variance for each test point.
# Arguments: the folder, the time of launch, the number of folds, then a call for each setting.
suppressPackageStartupMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
inside <- function(...) file.path(arguments[1], paste0(...))
clocks <- function() c(as.numeric(Sys.time()), sum(proc.time()[1:2]))
starting <- clocks() - c(as.numeric(arguments[2]), 0)
writeLines(paste(packageVersion("mgcv"), "on R", getRversion()), inside("version"))

period <- scan(inside("period"), quiet = TRUE)  # empty if there is no season
cycle <- list(phase = c(0, 1))

rows <- function(fold, part) {
  table <- read.table(inside(fold, ".", part))
  names(table) <- c(paste0("x", seq_len(ncol(table) - 1)), "y")
  if (length(period)) table$phase <- (table$x1 / period) %% 1
  table
}

moments <- function(call, train, test) {
  centre <- mean(train$y)
  spread <- sd(train$y)
  train$y <- (train$y - centre) / spread  # gaulss has a floor of 0.01 for the noise
  model <- eval(str2lang(call))
  found <- predict(model, test, se.fit = TRUE, unconditional = !inherits(model, "bam"))
  mean <- as.matrix(found$fit)[, 1]
  noise <- if (NCOL(found$fit) == 2) model$family$linfo[[2]]$linkinv(found$fit[, 2])^-2 else model$sig2
  cbind(centre + spread * mean, spread^2 * (as.matrix(found$se.fit)[, 1]^2 + noise))
}

calls <- arguments[-(1:3)]
for (setting in seq_along(calls)) try({
  found <- NULL
  for (fold in seq_len(as.integer(arguments[3])) - 1) {
    before <- clocks()
    test <- rows(fold, "test")
    found <- rbind(found, moments(calls[setting], rows(fold, "train"), subset(test, select = -y)))
    if (fold == 0) times <- starting + clocks() - before
  }
  write.table(found, inside(setting - 1, ".points"), row.names = FALSE, col.names = FALSE)
  write(times, inside(setting - 1, ".times"))
})
