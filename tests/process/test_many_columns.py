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


def mixed(X):
    return np.sin(2 * X[:, 0]) + X[:, 1] + 0.5 * X[:, 2] ** 2


@pytest.mark.parametrize("rows", [1500, 2600])
def test_a_slope_follows_the_shortest_of_several_components(rows, rng):
    X, where = rng.normal(size=(rows, 4)), rng.uniform(-2, 2, (300, 4))
    slope = jb.fit(X, mixed(X) + rng.normal(0, 0.2, rows)).derivative(where, 0)
    assert np.std(slope.mean - 2 * np.cos(2 * where[:, 0])) < 0.2
    assert coverage(slope, 2 * np.cos(2 * where[:, 0])) > 0.9


@pytest.mark.parametrize("noise", [1e-4, 0])
def test_a_plane_with_hardly_any_noise_is_recovered(noise, rng):
    X, where, slopes = rng.normal(size=(3000, 6)), rng.normal(size=(200, 6)), rng.normal(size=6)
    found = jb.fit(X, X @ slopes + rng.normal(0, noise, 3000)).predict(where)
    assert_allclose(found.mean, where @ slopes, atol=1e-3)
    assert (found.std < 1e-2).all()


def test_a_code_among_the_values_of_a_covariate_does_not_erase_its_effect(rng):
    X, where = rng.normal(size=(1500, 4)), rng.uniform(-2, 2, (300, 4))
    y = mixed(X) + rng.normal(0, 0.2, 1500)
    X[5, 0] = -9999
    assert np.std(jb.fit(X, y).predict_mean(where) - mixed(where)) < 0.1


@pytest.mark.parametrize("rows", [500, 3000])
def test_covariates_with_long_tails_need_no_logarithm(rows, rng, tmp_path):
    def f(logs):
        return 2 * logs[:, 0] + np.sin(2 * logs[:, 1])

    logs, new = rng.normal(size=(rows, 4)), rng.uniform(-1.5, 1.5, (300, 4))
    post = jb.fit(np.exp(2 * logs), f(logs) + rng.normal(0, 0.3, rows))
    found = post.latent(where := np.exp(2 * new))
    assert np.std(found.mean - f(new)) < 0.12
    assert "Long tails are read on a log scale in x0, x1" in post.summary()
    assert_allclose(np.median(post.derivative(where, 0).mean * where[:, 0]), 1, rtol=0.15)
    post.save(tmp_path / "fit")
    assert_allclose(jb.load(tmp_path / "fit").latent(where).std, found.std)


def test_noise_is_not_taken_for_roughness_over_many_columns(rng):
    X, where = rng.normal(size=(3000, 12)), rng.normal(size=(500, 12))
    post = jb.fit(X, np.sin(X).sum(axis=1) + rng.normal(0, 0.5, 3000))
    assert np.std(post.predict_mean(where) - np.sin(where).sum(axis=1)) < 0.3
    assert_allclose(np.sqrt(post.noise(where).mean()), 0.5, rtol=0.25)
