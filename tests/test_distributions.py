import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jbayes._distributions.student import StudentT
from jbayes._distributions.symmetric import Normal

VALUES = 1 + 2 * np.array([-30, -6, -1, -1e-4, 0, 0.5, 2, 9])
LEVELS = np.array([0, 1e-12, 0.025, 0.4999, 0.5, 0.75, 1 - 1e-6, 1])


def _everything(ours, values, levels):
    return ours.cdf(values), ours.sf(values), ours.log_prob(values), ours.quantile(levels)


_compiled = jax.jit(_everything)


@pytest.mark.parametrize("df", [None, 0.5, 1, 2.5, 8, 300, 9999, 10_001, 1e8])
def test_distributions_match_scipy(df):
    mean, square = np.ones(8), np.full(8, 4.0)
    ours = Normal(mean, square) if df is None else StudentT(mean, square, np.array(float(df)))
    theirs = stats.norm(1, 2) if df is None else stats.t(df, 1, 2)
    assert_allclose(ours.cdf(VALUES), theirs.cdf(VALUES), rtol=1e-8)
    assert_allclose(ours.sf(VALUES), theirs.sf(VALUES), rtol=1e-8)
    assert_allclose(ours.log_prob(VALUES), theirs.logpdf(VALUES), rtol=1e-9)
    assert_allclose(ours.quantile(LEVELS), theirs.ppf(LEVELS), rtol=1e-8)
    assert_allclose(np.array(ours.interval(0.9))[:, 0], theirs.interval(0.9), rtol=1e-8)
    assert_allclose(ours.std, theirs.std() if df is None or df > 2 else np.inf)


@pytest.mark.parametrize("df", [None, 0.5, 1, 2.5, 8, 300, 9999, 10_001, 1e8])
def test_compiled_distributions_match_those_on_the_host(df, x64):
    mean, square = np.ones(8), np.full(8, 4.0)
    ours = Normal(mean, square) if df is None else StudentT(mean, square, np.array(float(df)))
    pairs = zip(_compiled(ours, VALUES, LEVELS), _everything(ours, VALUES, LEVELS), strict=True)
    for compiled, on_host in pairs:
        assert_allclose(compiled, on_host, rtol=1e-8)


def test_many_tails_are_shared_among_threads(rng):
    mean, value = rng.normal(size=(2, 7, 5003))
    found = StudentT(mean, np.ones((7, 5003)), np.array(4.0)).sf(value)
    assert_allclose(found, stats.t(4, mean).sf(value), rtol=1e-12)


def test_zero_variance_is_a_point_mass():
    certain = Normal(np.ones(3), np.zeros(3))
    assert_array_equal(certain.cdf([0, 1, 2]), [0, 1, 1])
    assert_array_equal(certain.sf([0, 1, 2]), [1, 0, 0])
    assert_array_equal(certain.interval(), np.ones((2, 3)))
