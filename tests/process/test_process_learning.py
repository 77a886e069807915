"""What the plain call learns from few rows, against the process that made them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jbayes as jb

TURN = np.array([[1, 1], [-1, 1]]) / np.sqrt(2)


class World(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    where: np.ndarray
    truth: np.ndarray
    new: np.ndarray  # observations at `where`
    oracle: np.ndarray  # the mean there under the true hyperparameters


def world(seed, rows=300, columns=2, length=0.25, rough=False, noise=0.1, metric=None):
    rng = np.random.default_rng(seed)
    points = rng.random((rows + 300, columns))
    scaled = points / length if metric is None else points @ metric
    z = cdist(scaled, scaled) * (1 if rough else np.sqrt(5))
    kernel = np.exp(-z) * (1 if rough else 1 + z + z * z / 3)
    f = np.linalg.cholesky(kernel + 1e-9 * np.eye(len(z))) @ rng.normal(size=len(z))
    y = f + noise * rng.normal(size=len(z))
    weights = np.linalg.solve(kernel[:rows, :rows] + noise**2 * np.eye(rows), y[:rows])
    return World(
        points[:rows], y[:rows], points[rows:], f[rows:], y[rows:], kernel[rows:, :rows] @ weights
    )


def covers(distribution, values):
    low, high = distribution.interval()
    return np.mean((low <= values) & (values <= high))


def against_the_oracle(pairs):
    """The ratio of root mean squared errors, pooled over some fits and their worlds."""
    squares = [
        [np.mean((mean - w.truth) ** 2) for mean in (post.predict_mean(w.where), w.oracle)]
        for post, w in pairs
    ]
    return np.sqrt(np.divide(*np.mean(squares, axis=0)))


def parts(post):
    return set(post.prior.parts)


def test_plain_data_is_held_by_sines():
    w = world(0)
    post = jb.fit(w.X, w.y)
    assert isinstance(post.prior, jb.prior.Matern)
    assert against_the_oracle([(post, w)]) < 1.05


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "seeds"),
    [
        ({"rows": 1000, "columns": 1, "length": 3.0, "noise": 0.03}, 3),
        ({"rows": 1000}, 3),
        ({"rows": 300}, 6),
    ],
)
def test_a_rough_function_gets_honest_intervals(options, seeds):
    pairs = [(jb.fit(w.X, w.y), w) for w in (world(k, rough=True, **options) for k in range(seeds))]
    assert 0.9 < np.mean([covers(post.latent(w.where), w.truth) for post, w in pairs]) < 0.98
    assert against_the_oracle(pairs) < 1.05


@pytest.mark.slow
def test_very_few_rows_in_many_columns_get_honest_intervals():
    worlds = [world(seed, 15, 6, length=1.0) for seed in range(30)]
    assert 0.9 < np.mean([covers(jb.fit(w.X, w.y).predict(w.where), w.new) for w in worlds]) < 0.98
    rng = np.random.default_rng(0)
    fits = (jb.fit(rng.random((30, 10)), rng.normal(size=30)) for _ in range(20))
    shares = [covers(post.predict(rng.random((300, 10))), rng.normal(size=300)) for post in fits]
    assert 0.9 < np.mean(shares) < 0.98


@pytest.mark.parametrize("rows", [[7], [7, 8, 200]])
def test_gross_errors_are_named_and_do_no_harm(rows):
    w = world(1)
    y = w.y.copy()
    y[rows] = -9999 if len(rows) > 1 else y[rows] + 3
    post = jb.fit(w.X, y)
    assert sorted(post.summary().outliers) == rows
    assert against_the_oracle([(post, w)]) < 1.1


def test_ridges_are_found_at_any_angle_and_in_any_units():
    w = world(0, 180, metric=TURN @ np.diag([1 / 0.8, 1 / 0.08]))
    post = jb.fit(w.X, w.y)
    assert against_the_oracle([(post, w)]) < 1.1
    # A search stops near its mode. Ridges that are turned onto an axis are also held by sines.
    changes = (np.diag([1e5, 1e-9]), 1e-6), (np.array([[24, 7], [-7, 24]]) / 25, 0.1), (TURN, 0.15)
    for change, tolerance in changes:
        moved = jb.fit(w.X @ change + 3 * change[0], 1e6 * w.y + 1e9)
        found, expected = moved.latent(w.where @ change + 3 * change[0]), post.latent(w.where)
        assert (abs((found.mean - 1e9) / 1e6 - expected.mean) < tolerance * expected.std).all()
        assert_allclose(found.std / 1e6, expected.std, rtol=tolerance / 2)


def test_the_order_of_the_rows_changes_nothing():
    w = world(0, 60, rough=True)
    post, turned = jb.fit(w.X, w.y), jb.fit(w.X[::-1], w.y[::-1])
    assert_allclose(turned.predict(w.where).std, post.predict(w.where).std, rtol=1e-9)


def test_readings_at_one_station_share_its_error():
    w, rng = world(0, 80, noise=0.3), np.random.default_rng(0)
    post = jb.fit(w.X.repeat(12, axis=0), w.y.repeat(12) + rng.normal(0, 0.05, 960))
    assert "site" in parts(post)
    assert against_the_oracle([(post, w)]) < 1.05 * against_the_oracle([(jb.fit(w.X, w.y), w)])


def test_copies_of_a_row_say_no_more_than_the_row():
    w = world(0, 90)
    once, weighted = jb.fit(w.X, w.y), jb.fit(w.X, w.y, sample_weight=100)
    assert_allclose(weighted.latent(w.where).std, once.latent(w.where).std, rtol=0.15)
    repeated = jb.fit(w.X.repeat(100, axis=0), w.y.repeat(100))
    assert_allclose(repeated.predict(w.where).std, weighted.predict(w.where).std, rtol=1e-9)


def test_one_distant_station_does_no_harm():
    w = world(0)
    w = w._replace(X=0.3 * w.X + [40, 70], where=0.3 * w.where + [40, 70])
    w.X[0] = 0
    assert against_the_oracle([(jb.fit(w.X, w.y), w)]) < 1.1


def test_noise_that_grows_is_followed():
    rng = np.random.default_rng(0)
    x, at = rng.random(400), np.array([0.15, 0.5, 0.85])
    post = jb.fit(x, np.sin(6 * x) + 0.02 * np.exp(3 * x) * rng.normal(size=400))
    assert_allclose(np.sqrt(post.noise(at)), 0.02 * np.exp(3 * at), rtol=0.35)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda X: 300 + X @ [0.5, 0.7], 1e-6),
        (lambda X: (X**2).sum(axis=1), 1e-3),
        (lambda X: 1.0 * (((X - 0.5) ** 2).sum(axis=1) < 0.1), 0.7),
        (lambda X: 1.0 * (X[:, 0] > 0.97), 1.5),
    ],
    ids=["plane", "bowl", "disc", "rare"],
)
def test_rows_with_no_noise_give_a_sound_fit(function, error):
    X, where = np.random.default_rng(0).random((2, 120, 2))
    found = jb.fit(X, function(X)).latent(where)
    assert (found.variance > 0).all()
    assert np.std(found.mean - function(where)) < error * np.std(function(X))


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: 1.0 * (rng.random(150) < 0.1),
        lambda rng: (rng.random(150) < 0.3) * rng.exponential(5, 150),
        lambda rng: np.exp(1.5 * rng.normal(size=150)),
        lambda rng: 5.0 * (np.arange(150) % 12 == 11) + 0.2 * rng.normal(size=150),
    ],
    ids=["rare", "rain", "skewed", "peaks"],
)
def test_a_long_tail_counts_in_the_mean(draw):
    x, y = np.arange(150.0), draw(np.random.default_rng(0))
    assert abs(jb.fit(x, y).average(x).mean - y.mean()) < 0.5 * y.std() / np.sqrt(150)


def test_more_rows_from_the_same_cube_can_be_added():
    w = world(0, 150, 6, length=1.0)
    first = jb.fit(w.X[:75], w.y[:75])
    both = first.update(w.X[75:], w.y[75:])
    assert against_the_oracle([(both, w)]) < min(1.2, against_the_oracle([(first, w)]))


def test_the_band_follows_the_noise_of_the_motorcycle_data(data):
    table = pd.read_csv(data / "mcycle" / "mcycle.csv")
    before, during = jb.fit(table["times"], table["accel"]).predict([8.0, 30.0]).std
    assert before < 4
    assert 20 < during < 45


def test_carbon_dioxide_is_forecast_with_its_trend_and_season(data):
    y = pd.read_csv(data / "co2" / "co2.csv")["co2_ppm"].to_numpy()
    years = 1959 + np.arange(len(y)) / 12
    forecast = (post := jb.fit(years[:-24], y[:-24])).predict(years[-24:])
    assert "season" in parts(post)
    assert np.sqrt(np.mean((forecast.mean - y[-24:]) ** 2)) < 1
    assert covers(forecast, y[-24:]) >= 0.85


def test_repeats_at_few_sites_pin_the_noise_down(rng):
    x = np.linspace(0, 1, 8).repeat(250)
    post = jb.fit(x, np.sin(6 * x) + 0.5 * rng.normal(size=2000))
    assert_allclose(post.predict(np.unique(x)).std, 0.5, rtol=0.08)
