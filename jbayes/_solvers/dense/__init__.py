"""The linear-Gaussian core: rows to statistics, statistics to weights, weights to predictions."""
