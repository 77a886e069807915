"""`hierarchical.Binomial`, against SciPy, quadrature and published results."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hierarchical.monte_carlo import assert_moments
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jbayes as jb

Binomial = jb.hierarchical.Binomial
SUCCESSES, TRIALS = np.array([0, 9, 4, 16, 3, 0]), np.array([12, 20, 25, 20, 7, 0])


def evidence(log_odds, log_concentration):
    a, b = (special.expit(s * log_odds) * np.exp(log_concentration) for s in (1, -1))
    return stats.betabinom.logpmf(SUCCESSES, TRIALS, a[..., None], b[..., None]).sum(axis=-1)


def test_fit_maximises_the_evidence():
    fit = Binomial(SUCCESSES, TRIALS).fit()
    best = optimize.minimize(lambda u: -evidence(*u), [0, 1], method="Nelder-Mead", tol=1e-10)
    mean, concentration = special.expit(best.x[0]), np.exp(best.x[1])
    assert fit.log_evidence == pytest.approx(-best.fun)
    assert_allclose([fit.population.mean, fit.concentration], [mean, concentration], rtol=1e-5)
    plain = jb.conjugate.Beta(mean * concentration, (1 - mean) * concentration)
    assert fit.scale == pytest.approx(plain.std, rel=1e-5)
    plain = plain.update(SUCCESSES, TRIALS)
    assert_allclose(fit.effects.mean, plain.mean, rtol=1e-5)
    added = fit.shrinkage**2 * fit.population.variance
    assert (
        (fit.effects.variance > plain.variance) & (fit.effects.variance < plain.variance + added)
    ).all()


def test_known_hyperparameters_give_the_conjugate_update():
    fit = Binomial(SUCCESSES[:4], TRIALS[:4], list("abcd"), mean=0.25, concentration=8).fit()
    fit = fit.update(SUCCESSES[4:], TRIALS[4:], ["a", "e"])
    exact = jb.conjugate.Beta(2, 6).update([3, 9, 4, 16, 0], [19, 20, 25, 20, 0])
    assert_allclose(fit.effects.interval(), exact.interval())
    assert_allclose(fit.predict(trials=9).cdf(2), exact.predict(9).cdf(2))
    assert_allclose(fit.latent(groups="new").variance, exact.variance[-1])
    assert fit.population.mean == 0.25


def test_draws_match_quadrature_under_the_default_hyperprior():
    u, v = (x.ravel() for x in np.meshgrid(np.linspace(-6, 6, 120), np.linspace(-6, 14, 200)))
    mean, concentration = special.expit(u), np.exp(v)
    weight = np.exp(evidence(u, v)) * mean * (1 - mean) * concentration / (1 + concentration) ** 1.5
    weight /= weight.sum()
    a, b = (mean * concentration)[:, None], ((1 - mean) * concentration)[:, None]
    rates = stats.beta(a + SUCCESSES, b + TRIALS - SUCCESSES)
    draws, centre = Binomial(SUCCESSES, TRIALS).sample(0), weight @ rates.mean()
    assert draws.divergences == 0
    assert "1 missing" in draws.summary()
    assert_moments(draws["effects"], centre, (weight @ rates.moment(2) - centre**2) ** 0.5)
    assert_moments(draws["population"], weight @ mean, np.cov(mean, aweights=weight, ddof=0) ** 0.5)
    low, high = draws.latent().interval(0.8)
    assert low[0] == 0
    assert_allclose(weight @ (rates.cdf(high) - rates.cdf(low)), 0.8, atol=0.02)
    exact = weight @ stats.betabinom.pmf(np.arange(3), 10, a, b).sum(axis=1)
    assert draws.predict(groups="new", trials=10).cdf(2) == pytest.approx(exact, abs=0.02)


def test_rat_tumours_reach_the_published_mode(data):
    table = pd.read_csv(data / "rat_tumours" / "rat_tumours.csv")
    # p(a, b) ∝ (a + b)^(-5/2), written for the mean and the concentration.
    hyperpriors = {"mean": dist.Uniform(0, 1), "concentration": dist.Pareto(1e-9, 0.5)}
    fit = Binomial(table["y"], table["n"], **hyperpriors).fit()
    assert np.log(fit.concentration) == pytest.approx(2.74155, abs=1e-5)
    assert fit.population.mean == pytest.approx(
        special.expit(-1.78578), abs=fit.population.std / 50
    )


@pytest.mark.parametrize(("counts", "a", "b"), [(1, 300, 700), (1, 0.5, 0.5), (1e5, 10, 1000)])
def test_a_fit_weighs_the_hyperprior_on_the_mean(counts, a, b):
    successes, trials = (SUCCESSES, TRIALS) if counts == 1 else (counts + SUCCESSES, 2 * counts)
    fit, mean = Binomial(successes, trials, mean=dist.Beta(a, b)).fit(), np.arange(0.5, 5e3) / 5e3
    ends = (np.c_[rate * fit.concentration] for rate in (mean, 1 - mean))
    likelihood = stats.betabinom.logpmf(successes, trials, *ends).sum(axis=1)
    weight = special.softmax(stats.beta.logpdf(mean, a, b) + likelihood)
    exact = weight @ mean, np.cov(mean, aweights=weight, ddof=0)
    assert_allclose([fit.population.mean, fit.population.variance], exact, rtol=1e-4)
    assert fit.concentration < 100


def test_update_moves_the_population():
    first = Binomial(SUCCESSES, TRIALS).fit()
    later = first.update([18] * 9, 20)
    whole = Binomial(
        [*SUCCESSES, *[18] * 9], [*TRIALS, *[20] * 9], concentration=first.concentration
    )
    assert_allclose(later.population.interval(), whole.fit().population.interval(), rtol=1e-6)


def test_baseball_shrinkage_beats_the_raw_averages(data):
    table = pd.read_csv(data / "baseball" / "efron_morris.csv").sort_values("name")
    model = Binomial(table["hits"], table["at_bats"], groups=table["name"])
    raw = ((table["hits"] / table["at_bats"] - table["remaining_avg"]) ** 2).sum()
    for result in (model.fit(), model.sample(0)):
        assert ((result.latent().mean - table["remaining_avg"]) ** 2).sum() < raw / 3


def test_equal_rates_pool_completely_and_keep_their_uncertainty():
    fit = Binomial([30, 31, 29, 30], 100).fit()
    assert (fit.scale, fit.concentration) == (0, np.inf)
    assert "scale is zero" in fit.summary()
    assert_allclose(
        fit.effects.interval(), np.transpose([jb.conjugate.Beta(120, 280).interval()] * 4), 1e-6
    )


@pytest.mark.parametrize(("trials", "mean", "concentration"), [(1e9, 0.3, 1e6), (1e7, 1e-6, 3e6)])
def test_huge_counts_and_tiny_rates(rng, trials, mean, concentration):
    rates = rng.beta(mean * concentration, (1 - mean) * concentration, 60)
    model = Binomial(rng.binomial(int(trials), rates), trials)
    for found in (model.fit().scale, np.median(model.sample(0)["scale"])):
        assert found == pytest.approx(rates.std(), rel=0.15)


def test_no_successes_can_be_sampled_but_not_fitted():
    model = Binomial([0, 0, 0], 50)
    with pytest.raises(jb.SingularError, match="No trial succeeded"):
        model.fit()
    assert 0 < model.sample(0)["effects"].mean() < 1 / 50


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Binomial([3, 9], 5), "exceeds trials in row 1"),
        (lambda: Binomial(3, 9), r"must be \(n,\)"),
        (lambda: Binomial([0, 0], 0), "no observations"),
        (lambda: Binomial([1, 2], 5, mean=1.5), "between 0 and 1"),
        (lambda: Binomial([0, 1, 1], 1).fit(), "pass groups="),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((jb.InputError, jb.SingularError), match=message):
        call()
