"""The type-I error asked for is the one delivered, on real genotypes."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from jbayes.gwas import NEG, Genotypes, hyperlasso
from jbayes.gwas._hyperlasso import set_up
from jbayes.gwas._rates import shared_level
from jbayes.gwas._study import read_study

pytestmark = pytest.mark.slow

ONE, THREE = ("additive",), ("additive", "dominant", "recessive")
VALUES = {"additive": [0, 1, 2], "dominant": [0, 1, 1], "recessive": [0, 0, 1]}


def exact_error(calls, cases, codings, level, calibrate=True):
    """The mean chance of entry over all permutations, by the hypergeometric law, over `level`."""
    people, snps = calls.shape
    with jax.enable_x64(True):
        study = read_study(calls, np.arange(people) < cases, None, None)
        rates = set_up(study, codings, NEG(), level, calibrate)[0].rates(
            np.arange(snps * len(codings))
        )
    total = 0
    for column, limits in zip(calls.T, rates.reshape(-1, snps).T, strict=True):
        sizes = np.bincount(column, minlength=3)
        ones, twos = np.ogrid[: min(sizes[1], cases) + 1, : min(sizes[2], cases) + 1]
        ways = [
            stats.binom.logpmf(k, n, 0.5)
            for k, n in zip((cases - ones - twos, ones, twos), sizes, strict=True)
        ]
        chance, enters = np.exp(sum(ways) - stats.binom.logpmf(cases, people, 0.5)), False
        for coding, limit in zip(codings, limits, strict=True):
            x = np.array(VALUES[coding])
            score = x[1] * ones + x[2] * twos - cases * x[column].mean()
            enters = enters | (abs(score) / (x[column].std() or np.inf) > limit)
        total += chance[enters].sum()
    return total / snps / level


@pytest.fixture(scope="module")
def panels(mice, n3):
    """Common SNPs in 1,814 mice, and rare and common ones in 574 people."""
    chosen = {"mice": mice.read(slice(0, None, 170)), "people": n3.read(slice(0, None, 6))}
    return {name: np.nan_to_num(calls).astype(int) for name, calls in chosen.items()}


@pytest.mark.parametrize("panel", ["mice", "people"])
@pytest.mark.parametrize("codings", [ONE, THREE], ids=["additive", "three"])
@pytest.mark.parametrize(("share", "level"), [(0.5, 1e-5), (0.05, 1e-5), (0.05, 5e-8), (0.1, 1e-2)])
def test_exact_permutation_error(panels, panel, codings, share, level):
    calls = panels[panel]
    ratio = exact_error(calls, int(share * len(calls)), codings, level)
    assert 0.85 < ratio < 1.12


def test_the_plain_formula_fails_with_few_cases(panels):
    assert exact_error(panels["people"], 28, THREE, 1e-5, calibrate=False) > 100


@pytest.fixture(scope="module")
def unlinked(mice):
    """Each SNP permuted separately, so that none can stand in for another."""
    calls = mice.read(slice(0, None, 5))
    return Genotypes.from_array(np.random.default_rng(0).permuted(calls, axis=0))


@pytest.mark.parametrize("codings", [ONE, THREE], ids=["additive", "three"])
@pytest.mark.parametrize("design", ["few cases, strong covariate", "strong covariate", "skewed"])
def test_selection_under_permutation(unlinked, mouse_traits, rng, design, codings):
    covariate = rng.normal(size=1814)
    y = {
        "few cases, strong covariate": 2 * covariate + rng.logistic(size=1814) > 4,
        "strong covariate": covariate + rng.normal(size=1814),
        "skewed": rng.choice(mouse_traits["Biochem.ALT"].dropna(), 1814),
    }[design]
    orders = [rng.permutation(1814) for _ in range(30)]
    options = {"codings": codings, "type1_error": 2e-3}
    count = sum(
        len(hyperlasso(unlinked, y[o], covariates=covariate[o], **options).selected) for o in orders
    )
    expected = 30 * unlinked.shape[1] * 2e-3
    assert abs(count - expected) < 3 * expected**0.5


def test_covariates_that_confound_genotype_and_risk(rng):
    """Two populations, with rare alleles mostly in the one that has most of the cases."""
    ancestry = np.arange(1000) < 200
    frequency = np.where(ancestry, 0.15, 0.01)[:, None] * rng.uniform(0.5, 1.5, 1000)
    genotypes, count = Genotypes.from_array(rng.binomial(2, frequency)), 0
    for _ in range(100):
        y = rng.random(1000) < np.where(ancestry, 0.4, 0.03)
        count += len(hyperlasso(genotypes, y, covariates=ancestry, type1_error=1e-3).selected)
    assert 70 < count < 130


def test_the_search_never_leaves_zero_without_passing_the_entry_rule(mice, rng):
    """The global mode would hold every SNP with |Z| above 2.4, which is 1 in 60."""
    fits = [hyperlasso(mice, rng.permutation(mice.phenotype), restarts=2) for _ in range(10)]
    assert min((abs(fit.trend_z) > 2.4).sum() for fit in fits) > 40
    assert sum(len(fit.selected) for fit in fits) <= 3  # 1.03 expected without linkage


def test_interactions_enter_at_the_error_rate(rng):
    calls, count = rng.binomial(2, 0.3, (1000, 8)), 0
    genotypes = Genotypes.from_array(calls)
    for _ in range(60):
        y = calls.sum(axis=1) + rng.logistic(size=1000) > 6
        count += len(hyperlasso(genotypes, y, type1_error=0.03, interactions=True).pairs)
    assert abs(count - 60 * 28 * 0.03) < 21


def test_codings_share_the_level_as_correlated_normals(rng):
    angles = np.array([[0.0, 0.0, 1.0], [0.4, np.pi / 2, 1.0], [1.2, 0.3, 1.0]])
    usable = np.array([[True] * 3, [True] * 3, [True, False, True]])
    each = shared_level(angles, usable, 0.05)
    assert_allclose(each[1:], [1 - 0.95**0.5, 0.05], rtol=1e-3)
    scores = rng.normal(size=(400_000, 2)) @ [np.cos(angles[:, 0]), np.sin(angles[:, 0])]
    assert_allclose((abs(scores).max(axis=1) > stats.norm.isf(each[0] / 2)).mean(), 0.05, rtol=0.02)
