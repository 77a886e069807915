"""Simulation-based calibration: a truth drawn from the prior ranks uniformly among the draws.

Set JBAYES_CALIBRATION to the number of simulations for a long run, such as 2000.
"""

import os

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import jbayes as jb

SIMULATIONS = int(os.environ.get("JBAYES_CALIBRATION", 80))
OPTIONS = {"chains": 1, "draws": 250}
GROUP = np.repeat(np.arange(6), [1, 2, 3, 4, 5, 9])
X = np.cos(np.arange(24.0))
LINE = jb.basis.Constant() + jb.basis.Linear()
SINES = jb.basis.Sine(-2, 2, 10)
SCALE, MEAN, NOISE = dist.HalfNormal(1.0), dist.Normal(0.0, 2.0), dist.InverseGamma(3.0, 2.0)
POSITIVE, RATE, CORRELATION = dist.LogNormal(2.0, 0.7), dist.Beta(2.0, 3.0), dist.Uniform(-1.0, 1.0)


def common(rng, *shape):
    scale, population = abs(rng.normal(size=shape)), rng.normal(0, 2, shape)
    return {"scale": scale, "population": population, "noise_variance": 2 / rng.gamma(3)}


def shared_noise(rng, seed):
    truth = common(rng)
    truth["effects"] = rng.normal(truth["population"], truth["scale"], 6)
    y = rng.normal(truth["effects"][GROUP], truth["noise_variance"] ** 0.5)
    model = jb.hierarchical.Normal(y, GROUP, mean=MEAN, scale=SCALE, noise_variance=NOISE)
    return truth, model.sample(seed, **OPTIONS)


def separate_noise(rng, seed):
    truth = common(rng) | {"noise_df": (df := rng.lognormal(2, 0.7))}
    ratio = df / rng.chisquare(df, 6)
    truth["group_variance"] = truth["noise_variance"] * ratio
    truth["effects"] = rng.normal(truth["population"], truth["scale"] * ratio**0.5)
    y = rng.normal(truth["effects"][GROUP], truth["group_variance"][GROUP] ** 0.5)
    options = {"mean": MEAN, "scale": SCALE, "noise_variance": NOISE, "noise_df": POSITIVE}
    model = jb.hierarchical.Normal(y, GROUP, noise_per_group=True, **options)
    return truth, model.sample(seed, **OPTIONS)


def rates(rng, seed):
    mean, total = rng.beta(2, 3), rng.lognormal(2, 0.7)
    effects = rng.beta(mean * total, (1 - mean) * total, 6)
    model = jb.hierarchical.Binomial(
        rng.binomial(15, effects), 15, mean=RATE, concentration=POSITIVE
    )
    truth = {"population": mean, "concentration": total, "effects": effects}
    return truth, model.sample(seed, **OPTIONS)


def slopes(rng, seed):
    truth, r = common(rng, 2), rng.uniform(-1, 1)
    truth["correlation"] = np.array([[1, r], [r, 1]])
    deviations = rng.multivariate_normal([0, 0], truth["correlation"], 6) * truth["scale"]
    truth["effects"] = truth["population"] + deviations
    intercept, slope = truth["effects"][GROUP].T
    y = rng.normal(intercept + slope * X, truth["noise_variance"] ** 0.5)
    options = {"scale": SCALE, "noise_variance": NOISE, "correlation": CORRELATION}
    prior = jb.prior.Isotropic(0.25)
    model = jb.hierarchical.Regression(X, y, groups=GROUP, varying=LINE, prior=prior, **options)
    return truth, model.sample(seed, **OPTIONS)


def ridge(rng, seed, basis=SINES):
    truth = {"precision": rng.lognormal(2, 0.7), "noise_variance": 2 / rng.gamma(3)}
    truth["weights"] = rng.normal(0, truth["precision"] ** -0.5, basis.size)
    y = rng.normal(basis(X) @ truth["weights"], truth["noise_variance"] ** 0.5)
    prior = jb.prior.Isotropic(POSITIVE)
    return truth, jb.sample(seed, X, y, basis, prior=prior, noise_variance=NOISE, **OPTIONS)


def wide_ridge(rng, seed):
    """So many weights that the independence sampler and Matheron's rule take over."""
    return ridge(rng, seed, jb.basis.Gaussian(np.linspace(-1, 1, 256), 0.1))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These draws are not reliable")
@pytest.mark.parametrize(
    "simulate", [shared_noise, separate_noise, rates, slopes, ridge, wide_ridge]
)
def test_ranks_are_uniform(rng, simulate):
    ranks, divergences = [], 0
    for seed in range(SIMULATIONS):
        truth, draws = simulate(rng, seed)
        divergences += draws.divergences
        kept = {name: draws[name][0, ::5].reshape(50, -1) for name in truth}
        below = [(kept[n] < np.ravel(truth[n])).sum(axis=0)[kept[n].std(axis=0) > 0] for n in truth]
        ranks.append(np.concatenate(below))
    uniform = (np.array(ranks) + rng.uniform(size=np.shape(ranks))) / 51
    # The distance from the middle shows a posterior that is too narrow or too wide.
    tests = stats.kstest(np.c_[uniform, abs(2 * uniform - 1)], "uniform")
    assert tests.pvalue.min() > 0.01 / len(tests.pvalue)
    assert divergences == 0
