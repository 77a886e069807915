"""The independence sampler, on densities whose answers are known."""

import numpy as np
from hierarchical.monte_carlo import assert_moments
from scipy import special, stats

from jbayes._inference.diagnostics import bulk_ess
from jbayes._inference.independence import run_independence

SHAPE = np.array([0.5, 2, 50, 5])
MATRIX = np.array([[1, 0, 0, 0], [3, 1, 0, 0], [0, 5, 1e3, 0], [1, 1, 1, 1]])


def log_gammas(points):
    """A linear map of each point holds the logarithms of gamma variates."""
    logs = points @ MATRIX.T + np.log(SHAPE)
    with np.errstate(over="ignore"):
        return (SHAPE * logs - np.exp(logs)).sum(axis=1), logs


def test_a_skewed_density_from_a_wrong_guess_at_its_curvature(rng):
    information = (MATRIX.T * SHAPE * [4, 0.3, 1, 2]) @ MATRIX
    points, _, logs = run_independence(rng, log_gammas, information, (4, 5000))
    np.testing.assert_allclose(log_gammas(points[0])[1], logs[0])
    assert_moments(logs, special.digamma(SHAPE), special.polygamma(1, SHAPE) ** 0.5)
    assert bulk_ess(logs).min() > 8000
    assert stats.kstest(stats.loggamma(SHAPE).cdf(logs[:, ::10]).ravel(), "uniform").pvalue > 0.01


def test_it_gives_up_on_a_density_that_it_cannot_learn(rng):
    def ridge(points):
        return -0.5 * (points[:, 0] ** 2 + 1e6 * (points[:, 1] - points[:, 0] ** 2) ** 2), points

    assert run_independence(rng, ridge, np.diag([1, 1e6]), (4, 1000)) is None
    assert run_independence(rng, lambda x: (x[:, 0] * np.nan, x), np.eye(2), (4, 1000)) is None
