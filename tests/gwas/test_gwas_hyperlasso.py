"""Posterior modes against reference fits, a peer, and their own optimality conditions."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.linear_model import Lasso, LinearRegression

import jbayes as jb
from jbayes.gwas import NEG, Genotypes, Laplace, hyperlasso

ALL = slice(None)
THREE = ("additive", "dominant", "recessive")
KNOTS = {
    "additive": [0, 1, 2],
    "dominant": [0, 1, 1],
    "recessive": [0, 0, 1],
    "heterozygous": [0, 1, 0],
}


def standardise(calls, coding="additive"):
    values = np.interp(calls, [0, 1, 2], KNOTS[coding])
    std = np.nanstd(values, axis=0)
    return np.nan_to_num((values - np.nanmean(values, axis=0)) / np.where(std > 0, std, 1)), std


def effects_by_name(fit):
    return dict(zip(fit.table()["snp"], fit.effects.round(4), strict=True))


def test_asthma_reference_fits(asthma):
    lasso = hyperlasso(asthma, prior=Laplace(), type1_error=0.01, calibrate=False)
    neg = hyperlasso(asthma, type1_error=0.01, calibrate=False)
    assert effects_by_name(lasso) == {"rs184448": 0.0246}
    assert effects_by_name(neg) == {"rs184448": 0.2220}
    assert effects_by_name(hyperlasso(asthma, type1_error=0.01)) == {"rs184448": 0.2220}
    assert_allclose([lasso.log_posterior, neg.log_posterior], [-822.26708, -820.72333], atol=1e-5)
    assert_allclose(
        [*neg.modes[0].rates, neg.modes[0].intercept], [42.069114, -1.298594], atol=1e-6
    )


def test_n3_reference_fits(n3):
    lasso = hyperlasso(n3, prior=Laplace(), calibrate=False)
    assert effects_by_name(lasso) == {"snp381": 0.1305, "snp653": -0.2923, "snp773": 0.5155}
    assert_allclose(lasso.log_posterior, -280.78007, atol=1e-5)
    neg = hyperlasso(n3)
    assert neg.table()["snp"] == ["snp381", "snp653", "snp773"]
    assert_allclose(neg.effects, [1.0896, -0.8740, 1.1898], atol=2e-4)  # the authors' program


def test_mouse_hdl_reference_fits(mice, mouse_traits):
    options = {"y": mouse_traits["Biochem.HDL"], "type1_error": 5e-8}
    lasso = hyperlasso(mice, prior=Laplace(), calibrate=False, **options)
    assert (len(lasso.selected), effects_by_name(lasso)["rs13476237_A"]) == (13, 0.1359)
    assert_allclose(lasso.log_posterior, -761.13752, atol=1e-5)
    neg = hyperlasso(mice, **options)
    assert neg.table()["snp"][abs(neg.effects).argmax()] == "rs13476237_A"
    # Cyclic coordinate descent in file order ends at −646.42, with its larger effects at these.
    found = set(zip(neg.table()["chromosome"], neg.table()["position"] // 10**6, strict=True))
    assert found >= {("1", 92), ("3", 29), ("4", 63), ("8", 28), ("X", 28)}
    assert 7 <= len(found) <= 10
    assert hyperlasso(mice, calibrate=False, restarts=5, **options).log_posterior > -646.42
    assert_allclose(np.nanmax(neg.trend_z), 13.6, atol=0.05)


def test_albinism_is_one_recessive_snp(mice):
    table = hyperlasso(mice, codings=THREE).table()
    found = [table[column] for column in ("snp", "chromosome", "allele", "coding")]
    assert found == [["rs6180537_G"], ["7"], ["G"], ["recessive"]]


def test_countries_with_only_cases_keep_a_finite_fit(data, asthma):
    table = pd.read_csv(data / "gwas/asthma/phenotypes.tsv", sep="\t", index_col=0)
    covariates = table[["country", "gender", "age"]]
    fit = hyperlasso(asthma, covariates=covariates, type1_error=0.01)
    mixed = ~table.country.isin(["Belgium", "Estonia"]).to_numpy()
    without = hyperlasso(
        asthma.subset(people=mixed), covariates=covariates[mixed], type1_error=0.01
    )
    assert_allclose(fit.trend_z, without.trend_z, atol=0.01)
    assert fit.predict(asthma, covariates=covariates)[~mixed].min() > 0.999


@pytest.mark.parametrize("dosages", [False, True])
def test_laplace_matches_scikit_learn(linked, rng, dosages):
    calls = linked.read(ALL)
    if dosages:
        calls = (calls + rng.normal(0, 0.15, calls.shape)).clip(0, 2)
    calls[rng.random(calls.shape) < 0.03] = np.nan
    X, std = standardise(calls)
    y = X[:, ::40] @ rng.normal(0, 0.3, 10) + rng.normal(size=1000)
    fit = hyperlasso(calls, y, prior=Laplace(), type1_error=0.01, calibrate=False)
    peer = Lasso(stats.norm.isf(0.005) / 1000**0.5, tol=1e-12, max_iter=10**5).fit(X, y / y.std())
    assert_array_equal(fit.selected, np.flatnonzero(peer.coef_))
    assert_allclose(
        fit.effects, (y.std() * peer.coef_ / std)[fit.selected], atol=1e-4 if dosages else 1e-8
    )
    assert_allclose(fit.predict(calls), y.std() * peer.predict(X), atol=1e-4)


@settings(max_examples=30)
@given(
    st.sampled_from([NEG(0.05), NEG(1), NEG(30), Laplace()]),
    st.sets(st.sampled_from(list(KNOTS)), min_size=1).map(sorted),
    st.sampled_from([0.2, 1e-2, 1e-4]),
    st.booleans(),
    st.integers(0, 999),
)
def test_optimality_conditions(linked, prior, codings, level, binary, seed):
    rng = np.random.default_rng(seed)
    calls, covariates = linked.read(ALL)[:150, :250], rng.normal(size=(150, 2))
    calls[rng.random(calls.shape) < 0.02] = np.nan
    calls = np.hstack([calls, calls[:, :3], 2 - calls[:, 3:6]])
    y = np.nan_to_num(calls[:, [1, 4, 90]]) @ [2, -2, 2] + covariates[:, 0] + rng.logistic(size=150)
    y = 1.0 * (y > np.median(y)) if binary else y / y.std()
    options = {"covariates": covariates, "prior": prior, "codings": codings, "type1_error": level}
    fit = hyperlasso(calls, y, calibrate=False, restarts=1, key=seed, **options)
    residual = y - fit.predict(calls, covariates=covariates)
    rate = stats.norm.isf(level / 2) * np.sqrt(150 * y.var())
    coded = {coding: standardise(calls, coding) for coding in codings}
    for X, _ in coded.values():
        assert abs(np.delete(residual @ X, fit.selected)).max() <= rate * (1 + 1e-6)
    for snp, coding, effect in zip(fit.selected, fit.codings, fit.effects, strict=True):
        X, std = coded[coding]
        slope = prior.penalty(abs(effect) * std[snp], rate).slope
        assert_allclose(residual @ X[:, snp], np.sign(effect) * slope, atol=1e-6)
    assert_allclose([residual.sum(), *residual @ covariates], 0, atol=2e-3 if binary else 1e-6)
    assert len(set(fit.selected % 250)) == len(fit.selected)  # one SNP of each duplicate pair


@pytest.mark.parametrize("seed", range(4))
def test_duplicate_snps_change_nothing_under_the_lasso(seed):
    rng, calls = np.random.default_rng(seed), jb.gwas.simulate(11, 1000, 400).read(ALL)[:150, :250]
    y = calls[:, [1, 4, 90]] @ [2, -2, 2] + rng.logistic(size=150)
    options = {"prior": Laplace(), "codings": ["additive"], "type1_error": 0.2, "calibrate": False}
    once, twice = (hyperlasso(c, y, **options) for c in (calls, np.hstack([calls, 2 - calls])))
    assert twice.selected.tolist() == once.selected.tolist()
    assert_allclose(twice.effects, once.effects, atol=1e-6)


@pytest.mark.slow
def test_no_snp_that_passes_is_overlooked_in_a_long_scan(rng):
    genotypes = jb.gwas.simulate(1, 1000, 20_000)
    y = genotypes.read(np.arange(100, 20_000, 400)) @ rng.normal(size=50) + rng.normal(size=1000)
    fit = hyperlasso(genotypes, y / y.std(), prior=Laplace(), type1_error=0.02, calibrate=False)
    scores = (y / y.std() - fit.predict(genotypes)) @ standardise(genotypes.read(ALL))[0]
    assert len(fit.selected) > 30
    assert_allclose(abs(scores).max(), stats.norm.isf(0.01) * 1000**0.5, rtol=1e-6)


@pytest.mark.parametrize("binary", [True, False])
def test_covariates_are_fitted_without_shrinkage(linked, rng, binary):
    covariates = rng.normal([50, 1e6], [10, 1e3], (1000, 2))
    y = (covariates[:, 0] - 50) / 10 + rng.logistic(size=1000)
    centred, y = covariates - [50, 1e6], 1.0 * (y > 0) if binary else y
    expected = LinearRegression().fit(centred, y).coef_
    if binary:
        design = np.c_[np.ones(1000), centred]
        score = optimize.root(lambda w: (y - special.expit(design @ w)) @ design, np.zeros(3))
        expected = score.x[1:]
    fit = hyperlasso(linked, y, covariates=covariates)
    assert_allclose(list(fit.covariate_effects.values()), expected, rtol=1e-5)
    redundant = np.c_[covariates, covariates.sum(axis=1), np.full(1000, 0.1)]
    again = hyperlasso(linked, y, covariates=redundant)
    assert_allclose(
        again.predict(linked, covariates=redundant),
        fit.predict(linked, covariates=covariates),
        atol=1e-7,
    )


def test_trend_is_armitage(linked, rng):
    y = rng.random(1000) < 0.3
    expected = 1000**0.5 * stats.pearsonr(linked.read(ALL), 1.0 * y[:, None], axis=0).statistic
    for codings in ("additive", "recessive"):
        assert_allclose(hyperlasso(linked, y, codings=codings).trend_z, expected, atol=2e-6)


def test_a_snp_among_the_covariates_is_conditioned_on(linked, rng):
    y = linked.read([50, 250]) @ [1, 1] + rng.normal(size=1000)
    fit = hyperlasso(linked, y, covariates=linked.read([50]))
    assert fit.selected.tolist() == [250]
    assert np.isnan(fit.trend_z[50])


def test_codings_are_recovered(linked, rng):
    calls = linked.read(ALL)
    snps = calls.mean(axis=0).reshape(4, 100).argmax(axis=1) + np.arange(0, 400, 100)
    parts = [
        np.interp(calls[:, j], [0, 1, 2], k) for j, k in zip(snps, KNOTS.values(), strict=True)
    ]
    fit = hyperlasso(
        linked, np.dot([1, -2, 2, 2], parts) + rng.normal(0, 0.3, 1000), codings=list(KNOTS)
    )
    assert (fit.selected.tolist(), fit.codings) == (snps.tolist(), tuple(KNOTS))
    assert_allclose(fit.effects, [1, -2, 2, 2], atol=0.1)


@pytest.mark.parametrize("prior", [NEG(), Laplace()])
def test_interactions(rng, prior):
    calls = rng.binomial(2, 0.4, (1000, 50))
    a, b, c = (calls - calls.mean(axis=0))[:, [3, 20, 41]].T
    mean = a + b - c + 1.5 * a * c
    y = mean + rng.normal(0, 0.5, 1000)
    fit = hyperlasso(calls, y, prior=prior, interactions=True)
    assert (fit.selected.tolist(), fit.pairs.tolist()) == ([3, 20, 41], [[3, 41]])
    assert_allclose(np.mean(y - fit.predict(calls)), 0, atol=1e-9)
    assert "column 3 × column 41" in fit.summary()
    if isinstance(prior, NEG):
        assert_allclose([*fit.effects, *fit.pair_effects], [1, 1, -1, 1.5], atol=0.08)
        assert_allclose(fit.predict(calls), mean, atol=0.2)


def test_restarts_report_distinct_modes_best_first(n3):
    fit, again = (hyperlasso(n3, restarts=12, key=3) for _ in range(2))
    values = [mode.log_posterior for mode in fit.modes]
    assert len({tuple(mode.selected) for mode in fit.modes}) == len(values) > 1
    assert values == [mode.log_posterior for mode in again.modes]
    assert np.diff(values).max() < 1e-7
    assert values[0] >= hyperlasso(n3).log_posterior
    assert sum(mode.runs for mode in fit.modes) == 13
    convex = hyperlasso(n3, prior=Laplace(), restarts=4)
    assert np.ptp([mode.log_posterior for mode in convex.modes]) < 1e-7


def test_neg_finds_the_loci_of_the_trend_test_with_far_fewer_snps():
    totals = np.zeros((2, 2))
    for seed in range(6):
        rng, genotypes = (
            np.random.default_rng(seed),
            jb.gwas.simulate(seed, 1000, 3000, chromosomes=6),
        )
        X, causal = standardise(genotypes.read(ALL))[0], np.arange(250, 3000, 500)
        fit = hyperlasso(
            genotypes, rng.random(1000) < special.expit(0.45 * X[:, causal].sum(axis=1))
        )
        for row, snps in enumerate([fit.selected, np.flatnonzero(abs(fit.trend_z) > 4.417)]):
            tagged = (X[:, causal].T @ X[:, snps] / 1000) ** 2 > 0.05
            totals[row] += tagged.any(axis=1).sum(), len(snps)
    (neg_loci, neg_snps), (trend_loci, trend_snps) = totals
    assert neg_loci >= trend_loci >= 25
    assert neg_snps <= 1.2 * neg_loci
    assert neg_snps < trend_snps / 4


def test_prediction_matches_snps_by_name_and_allele(linked, rng):
    fit = hyperlasso(
        linked, linked.read([50]).ravel().clip(max=1) + rng.normal(0, 0.5, 1000), codings=THREE
    )
    calls, names = linked.read(ALL)[:7, :0:-1], linked.variants.name[:0:-1]
    swapped = Genotypes.from_array(2 - calls, name=names, allele="G", other_allele="A")
    assert fit.codings == ("dominant",)
    assert_allclose(fit.predict(swapped), fit.predict(linked)[:7])
    for other, message in [
        (Genotypes.from_array(calls, name=names, allele="T", other_allele="C"), "same strand"),
        (linked.subset(snps=slice(40)), "has 0 SNPs of that name"),
        (calls, "has 399 SNPs, but the model was fitted to 400"),
    ]:
        with pytest.raises(jb.InputError, match=message):
            fit.predict(other)


def test_plot_marks_the_selected_snps(linked, rng):
    fit = hyperlasso(linked, linked.read([50, 250]) @ [1, -1] + rng.normal(size=1000))
    trend, effects = fit.plot()
    plt.close(trend.figure)
    assert_allclose(10 ** -trend.lines[2].get_ydata(), fit.table()["trend_p"])
    assert_array_equal(effects.lines[2].get_ydata(), fit.effects)
    assert [label.get_text() for label in effects.get_xticklabels()] == ["1", "2", "3", "4"]
