"""Cliques over separators is the exact marginal likelihood, if the pseudo-counts are consistent."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special

import jbayes as jb
from jbayes.gwas import log_marginal_likelihood

CHAIN = [(0, 1), (1, 2)]
CELLS = np.array(list(itertools.product([0, 1], repeat=3)))
DATA = np.repeat(CELLS, [3, 1, 0, 1, 1, 0, 1, 3], axis=0)


def consistent(data):
    return log_marginal_likelihood(data, CHAIN, levels=2, prior_weight=4)


def inconsistent(data):
    """Pseudo-count 1 in every cell of every table, so the separator's are not the margins."""

    def table(*columns):
        whole, cells = [range(len(columns))], 2 ** len(columns)
        return log_marginal_likelihood(data[:, columns], whole, levels=2, prior_weight=cells)

    return table(0, 1) + table(1, 2) - table(1)


def total_probability(log_likelihood, size):
    total = 0
    for rows in itertools.combinations_with_replacement(range(8), size):
        orders = math.factorial(size) / special.factorial(np.bincount(rows)).prod()
        total += orders * np.exp(log_likelihood(CELLS[list(rows)]))
    return total


def test_the_formula_equals_the_integral_of_the_ratio():
    """∫ Π θ(x, z) θ(z, w) / θ(z) over the five parameters of the hyper-Dirichlet prior."""
    rules = [special.roots_sh_jacobi(8, 2 * a - 1, a) for a in (2, 1, 1, 1, 1)]  # Beta(a, a)
    z, x0, x1, w0, w1 = (np.stack([1 - p, p]) for p in np.meshgrid(*(rule[0] for rule in rules)))
    weight = np.prod(np.meshgrid(*(rule[1] / rule[1].sum() for rule in rules)), axis=0)
    xz, zw = z[:, None] * np.stack([x0, x1]), z[:, None] * np.stack([w0, w1])
    likelihood = np.prod([xz[b, a] * zw[b, c] / z[b] for a, b, c in DATA], axis=0)
    assert_allclose(consistent(DATA), np.log((weight * likelihood).sum()), rtol=1e-13)
    assert_allclose(consistent(DATA), -21.206691486523788, rtol=1e-14)
    assert_allclose(inconsistent(DATA), -20.881269, atol=1e-6)


@pytest.mark.parametrize(("size", "excess"), [(2, 1.020), (4, 1.057)])
def test_only_consistent_pseudo_counts_give_a_distribution(size, excess):
    assert_allclose(total_probability(consistent, size), 1, rtol=1e-13)
    assert_allclose(total_probability(inconsistent, size), excess, atol=5e-4)


@given(st.integers(0, 9999))
def test_any_decomposable_graph_matches_prediction_row_by_row(seed):
    rng, parents = np.random.default_rng(seed), {}
    for vertex in rng.permutation(6):  # each joins part of an earlier clique
        host = rng.choice(list(parents)) if parents else None
        parents[vertex] = [
            v for v in [*parents.get(host, []), host] if parents and rng.random() < 0.8
        ]
    shares = [rng.dirichlet(np.ones(levels)) for levels in rng.integers(2, 4, 6)]
    data = np.stack([rng.integers(len(share), size=12) for share in shares], axis=1)

    def seen(row, columns):
        matches = (data[:row, columns] == data[row, columns]).all(axis=1).sum()
        return matches + 2.5 * math.prod(shares[c][data[row, c]] for c in columns)

    steps = [seen(row, [*p, v]) / seen(row, p) for row in range(12) for v, p in parents.items()]
    edges = [(vertex, parent) for vertex in parents for parent in parents[vertex]]
    found = log_marginal_likelihood(data, edges, levels=shares, prior_weight=2.5)
    assert_allclose(found, np.log(steps).sum(), rtol=1e-10)


@pytest.mark.parametrize(
    ("cliques", "levels", "message"),
    [
        ([(0, 1), (1, 2), (2, 3), (3, 0)], 3, "not decomposable"),
        ([(0, 4)], 3, "names column 4, but data has 4"),
        ([], 2, "Column 0 of data must hold only 0 to 1"),
        ([], [3, 3], "levels has 2 entries"),
    ],
)
def test_bad_graphs_are_explained(cliques, levels, message):
    with pytest.raises(jb.InputError, match=message):
        log_marginal_likelihood(np.full((3, 4), 2), cliques, levels=levels)
