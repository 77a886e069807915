"""The graphical model against enumeration, the exact recursion, and known loci."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jbayes as jb
from jbayes.gwas import Genotypes, graphical, log_marginal_likelihood
from jbayes.gwas._sampler import Chains

ALL = slice(None)
POSITION = np.array([0, 10, 20, 45, 50])
LIMITS = {"max_clique": 3, "max_distance": 30, "prior_weight": 20}


@pytest.fixture(scope="module")
def few():
    """Five linked SNPs, and so few people that many graphs are plausible."""
    rng, columns = np.random.default_rng(4), []
    for _ in POSITION:
        fresh = rng.binomial(2, 0.4, 80)
        columns.append(np.where(rng.random(80) < 0.35, columns[-1], fresh) if columns else fresh)
    calls = np.stack(columns, axis=1)
    y = calls[:, 1] + calls[:, 4] + rng.logistic(size=80) > 2.2
    return Genotypes.from_array(calls, position=POSITION), y


def stretch_options(sites, overlap):
    """Each way to join a connected stretch: the SNPs, chances passed by, and a further factor."""
    if not overlap:
        return [((), 1, 1), (tuple(sites), 0, 1)]
    options = [((), len(sites), 1)]
    for first, length in itertools.product(range(len(sites)), (1, 2, 3)):
        if first + length <= len(sites):
            could_go_on = first + length < len(sites) and length < 3
            options.append(
                (
                    tuple(sites[first : first + length]),
                    first,
                    0.25 ** (length - 1) * 0.75**could_go_on,
                )
            )
    return options


def enumerate_graphs(genotypes, y, overlap):
    """For every graph: its edges to y, loci, chances passed by, prior factor and likelihood."""
    data, levels, rows = np.c_[genotypes.read(ALL), y], [3] * 5 + [np.bincount(y)], []
    for depths in itertools.product(range(3), repeat=5):
        steps = list(itertools.pairwise([-1, *depths]))
        if any(k > j + 1 or (not overlap and 0 < k <= j) for j, k in steps):
            continue
        if (POSITION - POSITION[np.arange(5) - depths]).max() > 30:
            continue
        cliques = [range(j - k, j + 1) for j, k in enumerate(depths)]
        stretches = np.split(np.arange(5), np.flatnonzero(np.equal(depths, 0))[1:])
        for choice in itertools.product(*(stretch_options(sites, overlap) for sites in stretches)):
            runs, passes, factors = zip(*choice, strict=True)
            joined = np.isin(np.arange(5), sum(runs, ()))
            edges = [*cliques, *((snp, 5) for snp in np.flatnonzero(joined))]
            value = log_marginal_likelihood(data, edges, levels=levels, prior_weight=20)
            rows.append((joined, sum(map(bool, runs)), sum(passes), np.prod(factors), value))
    return tuple(map(np.array, zip(*rows, strict=True)))


@pytest.fixture(scope="module")
def graphs(few):
    return {overlap: enumerate_graphs(*few, overlap) for overlap in (True, False)}


@pytest.mark.parametrize("method", ["mcmc", "blocks-mcmc", "blocks"])
def test_a_fixed_prior_against_enumeration(few, graphs, method):
    joined, loci, passes, factor, value = graphs[method == "mcmc"]
    prior = 0.1**loci * 0.9**passes * factor
    posterior = special.softmax(np.log(prior) + value)
    fit = graphical(0, *few, prior_probability=0.1, method=method, draws=2500, **LIMITS)
    assert_allclose(fit.probability, posterior @ joined, rtol=1e-9)
    log_factor = special.logit(posterior @ joined) - special.logit(prior @ joined / prior.sum())
    assert_allclose(fit.bayes_factor, np.exp(log_factor), rtol=1e-9)
    assert_allclose(10**fit.region_log10_odds, 1 / posterior[loci == 0].sum() - 1, rtol=1e-9)
    if method != "blocks":
        assert_allclose(fit.sampling.frequency.mean(axis=0), posterior @ joined, atol=0.015)


@pytest.mark.parametrize("method", ["mcmc", "blocks-mcmc", "blocks"])
def test_a_learned_prior_against_enumeration(few, graphs, method):
    joined, loci, passes, factor, value = graphs[method == "mcmc"]
    posterior = special.softmax(special.betaln(1 + loci, 5 + passes) + np.log(factor) + value)
    fit = graphical(1, *few, method=method, draws=2500, **LIMITS)
    assert_allclose(fit.probability, posterior @ joined, atol=1e-3 if method == "blocks" else 6e-3)
    if method != "blocks":
        sampling = fit.sampling
        assert_allclose(sampling.frequency.mean(axis=0), posterior @ joined, atol=0.02)
        assert_allclose(
            np.bincount(sampling.loci.ravel(), minlength=6) / 10_000,
            np.bincount(loci, posterior),
            atol=0.02,
        )
        assert_allclose(
            sampling.prior_probability.mean(),
            posterior @ ((1 + loci) / (6 + loci + passes)),
            rtol=0.04,
        )
        assert sampling.r_hat < 1.01


@pytest.fixture(scope="module")
def study(linked):
    noise = np.random.default_rng(2).logistic(size=1000)
    signal = linked.read([30, 150, 260, 340]) @ [1.3, -1.3, 0.6, 0.6] + noise
    y = signal > np.median(signal)
    return linked, y, graphical(0, linked, y)


@pytest.mark.slow
def test_the_sampler_matches_the_exact_recursion_over_many_regions(study):
    exact, sampled = (
        graphical(0, *study[:2], method=method, max_clique=3, draws=2500)
        for method in ("blocks", "blocks-mcmc")
    )
    assert ((exact.probability > 0.05) & (exact.probability < 0.95)).any()
    assert_allclose(sampled.sampling.frequency.mean(axis=0), exact.probability, atol=0.02)
    assert_allclose(sampled.log10_bayes_factor, exact.log10_bayes_factor, atol=0.02)


def test_the_widest_tables_match_the_general_formula(linked, rng):
    calls, y = linked.read(slice(8))[:200], rng.random(200) < 0.3
    fit = graphical(0, calls, y, method="blocks", max_clique=8, prior_probability=1e-12)
    data, levels, weights, blocks = np.c_[calls, y], [3] * 8 + [np.bincount(y)], [], []
    table = {
        (a, b, label): log_marginal_likelihood(
            data[:, [*range(a, b), 8]],
            [range(b - a + label)],
            levels=levels[a:b] + levels[8:],
            prior_weight=100,
        )
        - log_marginal_likelihood(y[:, None], [], levels=levels[8:], prior_weight=100)
        for a, b in itertools.combinations(range(9), 2)
        for label in (0, 1)
    }
    for cuts in itertools.product([False, True], repeat=7):
        blocks.append(list(itertools.pairwise([0, *np.flatnonzero(cuts) + 1, 8])))
        weights.append(sum(table[a, b, 0] for a, b in blocks[-1]))
    ratios = [
        [np.exp(table[a, b, 1] - table[a, b, 0]) for a, b in part for _ in range(a, b)]
        for part in blocks
    ]
    assert_allclose(fit.bayes_factor, special.softmax(weights) @ ratios, rtol=1e-7)


def test_loci_are_found_and_probabilities_match_the_draws(study):
    fit = study[2]
    assert all(abs(fit.leads() - snp).min() <= 3 for snp in (30, 150))
    assert_allclose(fit.sampling.frequency.mean(axis=0), fit.probability, atol=0.04)
    assert fit.sampling.converged
    assert fit.sampling.effective_size > 400
    assert fit.table()["snp"][0] in fit.summary()
    axes = fit.plot()
    plt.close(axes[0].figure)
    assert_array_equal(axes[1].lines[2].get_ydata(), fit.table()["probability"])


def test_two_loci_on_a_chromosome_that_is_linked_throughout(rng):
    calls = np.empty((1000, 300))
    calls[:, 0] = rng.binomial(2, 0.4, 1000)
    for snp in range(1, 300):
        calls[:, snp] = np.where(
            rng.random(1000) < 0.8, calls[:, snp - 1], rng.binomial(2, 0.4, 1000)
        )
    fit = graphical(0, calls, calls[:, 60] + calls[:, 240] + rng.logistic(size=1000) > 1.6)
    assert fit.probability[[60, 240]].min() > 0.9


def test_file_order_constant_snps_and_dosages_change_nothing(study, rng):
    genotypes, y, expected = study
    order = np.concatenate([rng.permutation(100) + start for start in range(0, 400, 100)])
    calls, variants = genotypes.read(order), genotypes.variants[np.append(order, 50)]
    calls = np.c_[(calls + rng.uniform(-0.4, 0.4, calls.shape)).clip(0, 2), np.ones(1000)]
    fit = graphical(
        0,
        Genotypes.from_array(calls, chromosome=variants.chromosome, position=variants.position),
        y + 1,
    )
    assert_allclose(fit.probability[:400], expected.probability[order], rtol=1e-9)
    assert (fit.probability[400], fit.bayes_factor[400], fit.region[400]) == (0, 1, -1)


@pytest.mark.parametrize("share", [0.5, 0.04])
def test_no_association_without_one_even_if_cases_lack_more_calls(linked, rng, share):
    for seed in range(4):
        y = rng.random(1000) < share
        lost = rng.random((1000, 400)) < np.where(y, 0.3, 0.01)[:, None]
        fit = graphical(seed, np.where(lost, np.nan, linked.read(ALL)), y)
        assert len(fit.leads()) == 0
        assert fit.sampling.loci.mean() < 1


@pytest.mark.slow
def test_the_albino_locus(mice):
    fit = graphical(0, mice)
    table, top = fit.table(), mice.variants.name.tolist().index("rs6180537_G")
    assert table["chromosome"][0] == mice.variants.chromosome[fit.probability.argmax()] == "7"
    assert abs(table["position"][0] - mice.variants.position[top]) < 500_000
    assert table["region_log10_odds"][0] > 200
    assert fit.sampling.converged
    assert (
        len(graphical(0, mice, np.random.default_rng(0).permutation(mice.phenotype)).leads()) == 0
    )


def test_chains_that_disagree_on_one_edge_are_noticed(rng):
    edges = np.zeros((4, 200, 2), dtype=np.uint64)
    edges[:2, :, 1] = 1 << 63
    chains = Chains(rng.random((4, 200)), rng.poisson(3, (4, 200)), edges)
    assert chains.diagnose(chains.frequency())[0] > 2


def test_short_chains_warn(study):
    with pytest.warns(jb.ConvergenceWarning, match="raise draws"):
        graphical(0, *study[:2], chains=2, draws=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"max_clique": 9}, "at most 8"),
        ({"max_distance": -1}, "zero or positive"),
        ({"prior_weight": 0}, "must be positive"),
        ({"prior_probability": 1}, "below 1"),
        ({"method": "exact"}, "must be one of"),
        ({"y": np.arange(80)}, "must be case-control"),
        ({"genotypes": np.ones((80, 2))}, "No SNP varies"),
        ({"key": np.ones((80, 2))}, "key must be"),
    ],
)
def test_bad_input_is_explained(few, change, message):
    with pytest.raises(jb.InputError, match=message):
        graphical(**{"key": 0, "genotypes": few[0], "y": few[1], **change})
