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


def wave(rng, rows, columns):
    X = rng.random((rows, columns))
    return X, np.sin(6 * X[:, 0]) * np.cos(4 * X[:, -1])


def test_a_long_run_of_one_code_is_set_aside(rng):
    X, f = wave(rng, 3000, 1)
    y, run = f + rng.normal(0, 0.1, 3000), np.argsort(X[:, 0])[1000:1040]
    y[run] = -9999
    post = jb.fit(X, y)
    assert sorted(post.summary().outliers) == sorted(run)
    assert np.std(post.predict_mean(X) - f) < 0.02


def test_many_gross_errors_cannot_hide_in_the_process(rng):
    X, f = wave(rng, 20_000, 2)
    y = f + rng.normal(0, 0.1, len(f))
    y[:100] += rng.uniform(10, 30, 100) * rng.choice([-1, 1], 100)
    assert sorted(jb.fit(X, y).summary().outliers) == list(range(100))


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_noise_that_grows_with_the_mean_is_followed(family, rng):
    hits = []
    for _ in range(4):
        X, f = wave(rng, 4000, 1)
        f = np.exp(1 + 1.5 * f)
        y = rng.poisson(f) if family == "poisson" else rng.gamma(4, f / 4)
        post = jb.fit(X[:3000], y[:3000])
        assert np.std(post.predict_mean(X) - f) < 0.3
        high = 3000 + np.argsort(f[3000:])[-200:]
        hits.append(
            [covered(post.latent(X), f).mean(), covered(post.predict(X[high]), y[high]).mean()]
        )
    assert (np.mean(hits, axis=0) > 0.9).all()


def test_weights_below_one_hide_no_roughness(rng):
    X, f = image(rng, 55, 15.0, rough=True)
    post = jb.fit(X, f + rng.normal(0, 0.3, len(f)), sample_weight=rng.uniform(0.1, 1, len(f)))
    assert covered(post.latent(X), f).mean() > 0.92


def test_a_week_and_a_year_are_both_forecast(rng):
    days = np.arange(2400.0)
    f = 3 * np.sin(2 * np.pi * days / 365.25) + 2.0 * (days % 7 >= 5) + days / 1000
    post = jb.fit(days[:2190], f[:2190] + rng.normal(0, 0.5, 2190))
    assert np.sqrt(np.mean((post.predict_mean(days[2190:]) - f[2190:]) ** 2)) < 0.3


def test_a_line_is_carried_on(rng):
    x = rng.random(3000)
    assert_allclose(jb.fit(x, 10 * x + rng.normal(size=3000)).predict_mean([2, 5]), [20, 50], 0.1)
