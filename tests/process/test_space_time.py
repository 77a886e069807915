"""What the plain call learns over space and time, against the process that made the rows."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jbayes as jb

pytestmark = pytest.mark.slow
CELLS = np.argwhere(np.ones((8, 8))) / 8 + 1 / 16


def root(points, length):
    """That of a Matérn 3/2 covariance."""
    z = np.sqrt(3) * cdist(points, points) / length
    return np.linalg.cholesky((1 + z) * np.exp(-z) + 1e-9 * np.eye(len(z)))


def weather(rng, places, hours):
    """(places, hours) of passing weather, each place's own level, and a daily cycle."""
    time = np.arange(hours)
    passing = root(places, 0.4) @ rng.normal(size=(len(places), hours)) @ root(time[:, None], 10).T
    levels = 0.5 * root(places, 0.2) @ rng.normal(size=(len(places), 1))
    return passing + levels + 2 * np.sin(2 * np.pi * time / 24)


def rows_of(places, hours):
    return np.c_[places.repeat(len(hours), axis=0), np.tile(hours, len(places))]


def covers(distribution, values):
    low, high = distribution.interval()
    return np.asarray((low <= values) & (values <= high))


def test_stations_show_a_daily_cycle_and_give_honest_means_over_an_area(rng):
    stations = rng.random((40, 2))
    seen, truth = np.split(weather(rng, np.r_[stations, CELLS], 768), [40])
    y = seen[:, :720].ravel() + rng.normal(0, 0.2, 40 * 720)
    post = jb.fit(rows_of(stations, np.arange(720)), y)
    period = str(post.summary()).split("season along x2 with period ")[1].split(",")[0]
    assert_allclose(float(period), 24, 0.01)
    cells = post.latent(rows_of(CELLS, np.arange(0, 720, 20)))
    assert 0.9 < covers(cells, truth[:, :720:20].ravel()).mean() < 0.99
    hours = range(0, 720, 24)
    means = [covers(post.average(rows_of(CELLS, [t])), truth[:, t].mean()) for t in hours]
    assert np.mean(means) > 0.85
    # Without the cycle, the error would be over 1.7.
    forecast = post.predict_mean(rows_of(stations, np.arange(720, 768)))
    assert np.sqrt(np.mean((forecast - seen[:, 720:].ravel()) ** 2)) < 1.3


def test_a_survey_that_makes_rounds_has_no_season(rng):
    floats = rng.random((200, 2))
    days = np.sort(floats[:, :1], axis=0) * 10 + np.arange(0, 200, 10)
    X = np.c_[floats[np.argsort(floats[:, 0])].repeat(20, axis=0), days.ravel()]
    X[:, :2] += rng.normal(0, 0.002, (4000, 2))
    bias = rng.normal(0, 0.3, 200).repeat(20)
    post = jb.fit(X, 3 * X[:, 0] + bias + np.sin(X[:, 2] / 40) + rng.normal(0, 0.1, 4000))
    assert "season" not in str(post.summary())


def test_a_cube_with_holes_goes_in_and_comes_out_whole(rng, tmp_path):
    f = weather(rng, CELLS, 96).T.reshape(96, 8, 8)
    coords = {
        "time": pd.date_range("2020-01-01", periods=96, freq="h"),
        "lat": np.linspace(52, 50, 8),
        "lon": np.linspace(-3, 0, 8),
    }
    truth = xr.DataArray(f + rng.normal(0, 0.1, f.shape), coords, name="t2m")
    hidden = (np.arange(96)[:, None, None] // 2 + np.arange(8) + np.zeros((8, 1))) % 8 < 3
    cube = truth.where(~hidden)
    post = jb.fit(cube)
    found = post.predict(cube)
    filled = found.to_xarray()["mean"]
    xr.testing.assert_equal(filled.coords.to_dataset(), cube.coords.to_dataset())
    assert filled.dims == cube.dims
    assert np.std((filled - truth).values[hidden]) < 0.3
    assert 0.92 < covers(found, truth.values)[hidden].mean() < 0.98
    written = np.lib.format.open_memmap(tmp_path / "mean.npy", "w+", float, cube.shape)
    jb.write_map(post.predict, jb.Grid.like(cube), mean=written)
    assert_allclose(written, filled, 1e-9)
