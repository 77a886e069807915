"""What the plain call learns from many rows in many columns, or in awkward places."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb

pytestmark = pytest.mark.slow


def friedman(X):
    x = X.T
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def coverage(distribution, values):
    low, high = distribution.interval()
    return np.mean((low <= values) & (values <= high))


@pytest.mark.parametrize(("rows", "columns", "error"), [(4000, 8, 0.2), (5000, 50, 0.35)])
def test_columns_that_do_not_matter_do_no_harm(rows, columns, error, rng):
    X, where = rng.random((rows, columns)), rng.random((2000, columns))
    post = jb.fit(X, friedman(X) + rng.normal(size=rows))
    assert np.std(post.predict_mean(where) - friedman(where)) < error
    assert 0.93 < coverage(post.predict(where), friedman(where) + rng.normal(size=2000)) < 0.97
    assert coverage(post.latent(where), friedman(where)) > 0.9


def test_an_update_takes_rows_beyond_the_range_of_the_first(rng):
    X, where = rng.random((150, 6)), rng.random((200, 6))
    y = friedman(X) + rng.normal(size=150)
    first = jb.fit(X[:75], y[:75])
    found = first.update(X[75:], y[75:]).predict_mean(where)
    assert_allclose(found, jb.fit(X, y, first.basis, prior=first.prior).predict_mean(where), 1e-6)
    assert np.std(found - friedman(where)) < np.std(first.predict_mean(where) - friedman(where))


def test_rows_along_a_few_lines_leave_honest_gaps_between_them(rng):
    def f(X):
        return np.cos(X @ waves + phases).sum(axis=1) / np.sqrt(250)

    # These make a Matérn 5/2 field with a lengthscale of 0.1.
    waves = 10 * rng.normal(size=(2, 500)) / np.sqrt(rng.chisquare(5, 500) / 5)
    phases, where = rng.uniform(0, 2 * np.pi, 500), rng.random((2000, 2))
    X = np.c_[rng.random(12_000), np.linspace(0, 1, 20).repeat(600)]
    post = jb.fit(X, f(X) + rng.normal(0, 0.1, len(X)))
    assert 0.9 < coverage(post.latent(where), f(where)) < 0.98
