"""A noise variance for each group, against multivariate t densities and limma."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jbayes as jb

Normal = jb.hierarchical.Normal

# From eBayes(lmFit(expression, cbind(1, cancer))) in limma 3.54.1.
LIMMA_DF, LIMMA_VARIANCE = 18.357992922159, 0.841453650931
LIMMA_GENES = {1: 1.656091698189, 2: 0.918268647506, 610: 0.686224882167, 6033: 0.412200720138}


def genes(rng, count=300, repeats=4):
    variance = 2 * 6 / rng.chisquare(6, count)
    means = rng.normal(5, 1.5 * np.sqrt(variance / 2))
    return rng.normal(means, np.sqrt(variance), (repeats, count)).T, variance


def test_fixed_hyperparameters_give_each_group_a_multivariate_t(rng):
    y = genes(rng, 3)[0]
    y[1, 2:] = np.nan
    fit = Normal(y, mean=5, scale=1.5, noise_variance=2, noise_per_group=True, noise_df=6).fit()

    def joint(row):
        row = row[~np.isnan(row)]
        return stats.multivariate_t.logpdf(row, [5] * len(row), 2 * np.eye(len(row)) + 2.25, df=6)

    assert fit.log_evidence == pytest.approx(sum(map(joint, y)))
    following = [joint(np.r_[row, 7]) - joint(row) for row in y] + [joint(np.array([7.0]))]
    assert_allclose(fit.predict(groups=[0, 1, 2, 3]).log_prob(7), following)


def test_estimated_errors_have_the_evidence_of_an_f_and_a_t(rng):
    y, square, df = rng.normal(size=5), rng.chisquare(3, 5), np.array([3, 3, 8, 1, 20])
    model = Normal(y, std_error=square**0.5, df=df, mean=0, scale=1.5, noise_variance=2, noise_df=6)
    moderated = (6 * 2 + df * square) / (6 + df)
    exact = stats.f.logpdf(square, df, 6, scale=2)
    exact += stats.t.logpdf(y, 6 + df, scale=np.sqrt(moderated * (1 + 2.25 / 2)))
    assert model.log_evidence() == pytest.approx(exact.sum())
    assert_allclose(model.fit().moderated_variance, moderated)


def test_shrunk_variances_beat_raw_ones(rng):
    y, truth = genes(rng, 1000)
    fit = Normal(y, noise_per_group=True).fit()
    found = [fit.population.mean, fit.scale, fit.noise_variance, fit.noise_df]
    assert_allclose(found, [5, 1.5, 2, 6], rtol=0.2)
    errors = [np.log(v / truth).var() for v in (fit.moderated_variance, y.var(axis=1, ddof=1))]
    assert errors[0] < errors[1] / 3


def test_equal_variances_give_the_shared_fit():
    y = np.array([[1, 2, 4], [5, 6, 8], [2, 4, 5], [0, 2, 3]])
    separate, shared = Normal(y, noise_per_group=True).fit(), Normal(y).fit()
    assert separate.noise_df == np.inf
    assert separate.log_evidence == pytest.approx(shared.log_evidence)
    assert_allclose(separate.predict().interval(), shared.predict().interval(), rtol=1e-6)


def test_update_moves_the_population(rng):
    y = genes(rng, 8)[0] + np.repeat([0, 3], 4)[:, None]
    held = {"scale": 1.5, "noise_variance": 2, "noise_per_group": True, "noise_df": 6}
    later, whole = Normal(y[:4], **held).fit().update(y[4:]), Normal(y, **held).fit()
    assert_allclose(later.population.interval(), whole.population.interval(), rtol=1e-6)


def test_prostate_matches_limma_up_to_its_estimator(data):
    y = pd.read_csv(data / "prostate" / "expression.csv.gz", index_col=0)
    cancer = (pd.read_csv(data / "prostate" / "samples.csv")["group"] == "cancer").to_numpy()
    ill, well, unit = y.loc[:, cancer], y.loc[:, ~cancer], 1 / 52 + 1 / 50
    square = (51 * ill.var(axis=1) + 49 * well.var(axis=1)) / 100
    rows = {"y": ill.mean(axis=1) - well.mean(axis=1), "std_error": np.sqrt(unit * square)}
    rows |= {"df": 100, "groups": y.index}
    theirs = Normal(**rows, noise_variance=LIMMA_VARIANCE * unit, noise_df=LIMMA_DF).fit()
    chosen = theirs.moderated_variance[np.array(list(LIMMA_GENES)) - 1]
    assert_allclose(chosen / unit, list(LIMMA_GENES.values()), rtol=1e-10)
    # limma matches the moments of the log variances, where jbayes maximises the evidence.
    assert special.polygamma(1, [LIMMA_DF / 2, 50]).sum() == pytest.approx(np.log(square).var())
    ours = Normal(**rows).fit()
    assert ours.log_evidence > theirs.log_evidence
    assert_allclose(ours.moderated_variance, theirs.moderated_variance, rtol=0.015)
