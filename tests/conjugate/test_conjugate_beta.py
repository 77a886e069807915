"""Beta and beta-binomial distributions, against SciPy and 60-digit arithmetic."""

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jbayes as jb

Beta = jb.conjugate.Beta


def powers(low, high):
    return st.floats(low, high).map(lambda exponent: 10**exponent)


def test_the_coin():
    rates = np.linspace(0, 1, 101)
    assert rates[Beta.log_likelihood(rates, 4, 10).argmax()] == 0.4
    assert_allclose(Beta.log_likelihood(rates, 4, 10), stats.binom.logpmf(4, 10, rates))
    prior = Beta([1, 6, 12, 18], [1, 6, 12, 18])
    assert_allclose(1 / prior.variance, [12, 52, 100, 148])
    post = prior.update(10, 50)
    assert post.mean.round(3).tolist() == [0.212, 0.258, 0.297, 0.326]
    assert post.variance.round(3).tolist() == [0.003] * 4


def test_huge_counts_keep_their_digits():
    assert Beta(5e18, 5e18).predict(1000).log_prob(500) == pytest.approx(-3.679919, abs=5e-7)
    assert Beta(5e18, 5e18).update(500, 1000).log_evidence == pytest.approx(-3.679919, abs=5e-7)
    post = Beta(1, 1).update(1e7, 2e7)
    assert (post.a, post.b) == (1e7 + 1, 1e7 + 1)
    assert post.log_evidence == pytest.approx(-np.log(2e7 + 1), abs=1e-11)
    for beta in (post, Beta(5e18, 5e18)):
        assert_allclose((np.array(beta.interval()) - 0.5) / beta.std, [-1.959964, 1.959964], 1e-5)


@given(powers(-3, 18), powers(-3, 18), powers(0, 9), st.floats(0, 1))
def test_evidence_matches_high_precision(a, b, trials, share):
    trials, successes = round(trials), round(share * round(trials))
    with mpmath.workdps(60):
        ratio = mpmath.rf(a, successes) * mpmath.rf(b, trials - successes)
        ratio /= mpmath.rf(mpmath.mpf(a) + b, trials)
        exact = float(mpmath.log(ratio * mpmath.binomial(trials, successes)))
    found = Beta(a, b).update(successes, trials).log_evidence
    assert found == pytest.approx(exact, rel=1e-9, abs=1e-10)


def test_density_at_and_beyond_the_ends():
    assert Beta(1, 8).log_prob(0) == pytest.approx(2.07944, abs=5e-6)
    x, a = np.array([-1, 0, 1e-300, 0.3, 1, 2, np.nan])[:, None], np.array([0.5, 1, 3])
    assert_allclose(Beta(a, a[::-1]).log_prob(x), stats.beta.logpdf(x, a, a[::-1]), atol=1e-12)


@settings(max_examples=60)
@given(powers(-1, 6), powers(-1, 6), st.sampled_from([1e-12, 0.01, 0.5, 0.9]))
def test_tails_and_quantiles_match_scipy(a, b, p):
    beta, x = Beta(a, b), stats.beta.ppf(p, a, b)
    assert beta.quantile(p) == pytest.approx(x, rel=1e-8)
    assert_allclose([beta.cdf(x), beta.sf(x)], [stats.beta.cdf(x, a, b), stats.beta.sf(x, a, b)])


def test_the_normal_limit_joins_the_exact_tail():
    near, far = Beta(0.99999999e11, 3e12), Beta(1.00000001e11, 3e12)
    z = np.array([-6, -1, 0.5, 4])
    assert_allclose(*(beta.cdf(beta.mean + z * beta.std) for beta in (near, far)), rtol=1e-7)


@settings(max_examples=60)
@given(powers(-1, 7), powers(-1, 7), st.floats(0.05, 0.999))
def test_an_interval_holds_its_mass_between_ends_of_equal_density(a, b, mass):
    exact, (low, high) = stats.beta(1 + a, 1 + b), Beta(1 + a, 1 + b).interval(mass)
    assert exact.cdf(high) - exact.cdf(low) == pytest.approx(mass, abs=1e-8)
    if high < 1 - 1e-9:
        assert exact.logpdf(low) == pytest.approx(exact.logpdf(high), abs=1e-5)


def test_intervals_of_densities_with_no_peak():
    low, high = Beta([1, 8, 1, 0.5], [8, 1, 1, 1]).interval()
    assert_allclose(low, [0, 0.05 ** (1 / 8), 0.025, 0])
    assert_allclose(high, [1 - 0.05 ** (1 / 8), 1, 0.975, 0.95**2])
    assert Beta(3, 4).interval(1) == (0, 1)
    with pytest.raises(jb.InputError, match="not one interval"):
        Beta(0.5, 0.5).interval()
    with pytest.raises(jb.InputError, match="not one interval"):
        Beta(0.5, 0.5).predict(20).interval(0.5)


def test_predicted_counts_match_scipy():
    trials, a, k = np.array([0, 7, 7, 40]), np.array([2, 0.5, 9, 3]), np.arange(-1, 42)[:, None]
    counts, exact = Beta(a, 4).predict(trials), stats.betabinom(trials, a, 4)
    assert_allclose(counts.log_prob(k), exact.logpmf(k), atol=1e-12)
    assert_allclose([counts.cdf(k), counts.sf(k)], [exact.cdf(k), exact.sf(k)], atol=1e-12)
    assert_allclose([counts.mean, counts.variance], exact.stats())
    assert_array_equal(counts.quantile([[0.1], [0.8]]), exact.ppf([[0.1], [0.8]]))
    low, high = counts.interval(0.9)
    inside, masses = (k >= low) & (k <= high), exact.pmf(k)
    least = np.where(inside, masses, 1).min(axis=0)
    assert ((masses * inside).sum(axis=0) >= 0.9).all()
    assert ((masses * inside).sum(axis=0) - least < 0.9).all()
    assert (least >= (masses * ~inside).max(axis=0)).all()


def test_a_million_units_agree_with_a_few(rng):
    trials = rng.integers(0, 50, 1_000_000)
    successes = rng.binomial(trials, 0.3)
    many, few = Beta(2, 3).update(successes, trials), Beta(2, 3).update(successes[:9], trials[:9])
    assert_allclose(many.log_evidence[:9], few.log_evidence)
    assert_allclose(many.std[:9], few.std)
    assert_allclose(many.cdf(0.3)[-9:], stats.beta.cdf(0.3, many.a[-9:], many.b[-9:]))


def test_missing_counts_change_nothing():
    post = Beta(2, 3).update(pd.Series([1, None, 2], dtype="Int64"), [4, 4, np.nan])
    assert (post.a.tolist(), post.b.tolist()) == ([3, 2, 2], [6, 3, 3])
    assert_allclose(post.log_evidence, [stats.betabinom.logpmf(1, 4, 2, 3), 0, 0])


def test_jit_and_grad(x64):
    slope = jax.jit(jax.grad(lambda a: Beta(a, 3.0).update(4, 10).log_evidence))(2.0)
    assert slope == pytest.approx(sum(1 / np.arange(2, 6)) - sum(1 / np.arange(5, 15)))
    ends = jax.vmap(lambda k: Beta(2, 3).update(k, 10).interval())(np.array([4.0, 9.0]))
    assert_allclose(ends, Beta([6, 11], [9, 4]).interval(), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Beta(0, 1), "a must be positive"),
        (lambda: Beta([1, 2], [1, 2, 3]), "do not broadcast"),
        (lambda: Beta(1, 1).update([1, 5], 4), "exceeds trials in row 1"),
        (lambda: Beta(1, 1).update(0.4, 10), "successes must be whole"),
        (lambda: Beta(1, 1).update(0, [3, -1]), "trials must be whole.*row 1"),
        (lambda: Beta([1, 2], 1).update([1, 2, 3], 4), "do not broadcast"),
        (lambda: Beta(1, 1).interval(95), "between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(jb.InputError, match=message):
        call()
