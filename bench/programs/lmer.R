# REML with varying intercepts and slopes. Prints the seconds taken, then the estimates.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
rows <- as.integer(arguments[2])
table <- matrix(readBin(arguments[1], "double", 3 * rows), rows)
data <- data.frame(x = table[, 1], y = table[, 2], group = factor(table[, 3]))

# The settings that lme4's own advice on performance recommends.
control <- lmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
fit_to <- function(data) lmer(y ~ x + (x | group), data, control = control)
invisible(suppressMessages(fit_to(droplevels(data[data$group %in% 0:99, ]))))
seconds <- system.time(fit <- fit_to(data))[["elapsed"]]

scale <- attr(VarCorr(fit)$group, "stddev")
cat(format(c(seconds, fixef(fit), scale, sigma(fit)^2, logLik(fit)), digits = 15))
