"""What the plain call learns from many rows, against the process that made them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb

pytestmark = pytest.mark.slow


def image(rng, side, length, rough=False):
    """A Matérn field of variance 1 on square cells, cut from one on a torus."""
    lags = np.minimum(steps := np.arange(2 * side), 2 * side - steps)
    z = np.hypot(lags[:, None], lags[None, :]) / length * (1 if rough else np.sqrt(5))
    spectrum = np.fft.fft2(np.exp(-z) * (1 if rough else 1 + z + z * z / 3)).real.clip(0)
    whole = np.fft.ifft2(np.sqrt(spectrum) * np.fft.fft2(rng.normal(size=z.shape))).real
    return np.argwhere(np.ones((side, side))) * 1.0, whole[:side, :side].ravel()


def covered(distribution, values):
    low, high = distribution.interval()
    return np.asarray((low <= values) & (values <= high))


@pytest.mark.parametrize("noise", [0.03, 0.1])
def test_the_noise_of_a_smooth_image_is_found(noise, rng):
    X, f = image(rng, 150, 4.5)
    y, new = f + noise * rng.normal(size=(2, len(f)))
    post = jb.fit(X, y)
    assert_allclose(np.sqrt(post.noise_variance), noise, 0.2)
    assert 0.92 < covered(post.latent(X), f).mean() < 0.98
    assert 0.92 < covered(post.predict(X), new).mean() < 0.98


def test_intervals_follow_a_roughness_that_changes_sharply(rng):
    X, f = image(rng, 110, 8.0, rough=True)
    # The bumps of a field cannot follow the edges of so many squares.
    is_rough = (X // 14).sum(axis=1) % 2 == 1
    y = image(rng, 110, 30.0)[1] + np.where(is_rough, 0.3, 0.03) * (
        f - image(rng, 110, 8.0, True)[1]
    )
    is_new = rng.random(len(y)) < 0.3
    post = jb.fit(X[~is_new], y[~is_new])
    inside = (abs(X % 14 - 6.5) < 5).all(axis=1)
    for some, ask in (is_new, post.predict), (~is_new, lambda X: post.loo(X, y[~is_new])):
        found, rough = ask(X[some]), is_rough[some]
        hits, std = covered(found, y[some]), np.asarray(found.std)
        assert hits[rough].mean() > 0.88
        assert 0.92 < hits.mean() < 0.98
        assert np.median(std[rough & inside[some]]) > 3 * np.median(std[~rough & inside[some]])


@pytest.mark.parametrize("errors", [[3, -4, 5], [-9999] * 30], ids=["readings", "codes"])
def test_outliers_are_named_and_do_no_harm(errors, rng):
    X, rows = rng.random((20_000, 2)), np.sort(rng.choice(20_000, len(errors), replace=False))
    f = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])
    y = f + 0.1 * rng.normal(size=len(f))
    y[rows] = errors
    post = jb.fit(X, y)
    found = post.latent(X[rows])
    assert sorted(post.summary().outliers) == rows.tolist()
    assert_allclose(np.sqrt(post.noise_variance), 0.1, 0.05)
    assert_allclose(found.mean, f[rows], atol=0.03)


def test_a_function_far_below_the_noise_is_found(rng):
    X, where = rng.random((60_000, 2)), rng.random((500, 2))
    f, truth = (np.sin(9 * Z[:, 0]) * np.cos(7 * Z[:, 1]) for Z in (X, where))
    post = jb.fit(X, f + 5 * rng.normal(size=len(f)))
    found = post.latent(where)
    assert_allclose(np.sqrt(post.noise_variance), 5, 0.02)
    assert np.std(found.mean - truth) < 0.4 * truth.std()
    assert covered(found, truth).mean() > 0.9


def test_many_readings_at_each_station_say_no_more_than_their_mean(rng):
    sites, where = rng.random((100, 2)), rng.random((500, 2))
    f, truth = (np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) for X in (sites, where))
    y = (f + 0.2 * rng.normal(size=100))[:, None] + 0.5 * rng.normal(size=(100, 500))
    post, means = jb.fit(sites.repeat(500, axis=0), y.ravel()), jb.fit(sites, y.mean(axis=1))
    found, expected = post.latent(where), means.latent(where)
    errors = [np.sqrt(np.mean((one.mean - truth) ** 2)) for one in (found, expected)]
    assert errors[0] < 1.1 * errors[1]
    assert_allclose(found.std.mean(), expected.std.mean(), 0.15)
    assert_allclose(np.sqrt(post.noise(where).mean()), np.hypot(0.2, 0.5), 0.1)
    assert covered(found, truth).mean() > 0.88
