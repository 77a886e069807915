"""Comparisons that allow for Monte Carlo error, and no more."""

import numpy as np

from jbayes._inference.diagnostics import bulk_ess


def assert_moments(draws, mean, std, reference_draws=np.inf):
    """(chain, draw, ...) draws have this mean and standard deviation, to four standard errors."""
    centre, spread = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
    squares = (draws - centre) ** 2
    error = spread * np.sqrt(1 / bulk_ess(draws) + 1 / reference_draws)
    assert (abs(centre - mean) < 4 * error).all(), (centre, mean)
    error = squares.std(axis=(0, 1)) * np.sqrt(1 / bulk_ess(squares) + 1 / reference_draws)
    assert (abs(spread**2 - np.square(std)) < 4 * error).all(), (spread, std)
