"""The numbers in a basis, a prior or a grid keep the meaning that their labels and units give."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import Categorical, Constant, Fourier, Linear, Sigmoid, Sine

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(12, 2)), columns=["a", "b"])
Y = RNG.normal(size=12)
DAYS = pd.date_range("2020", periods=12)
DENVER = DAYS.tz_localize("America/Denver")
FLAT = {"prior": jb.prior.Flat(), "noise_variance": 1.0}


def test_a_normal_prior_is_matched_within_itself_and_to_the_features():
    names, line = ["intercept", "a", "b"], Constant() + Linear()
    mean = pd.Series([1.0, 2.0, 3.0], names)
    covariance = pd.DataFrame(np.diag([1.0, 2.0, 4.0]) + 0.5, names, names)
    design, precision = np.c_[np.ones(12), X], np.linalg.inv(covariance)
    right = np.linalg.solve(precision + design.T @ design, precision @ mean + design.T @ Y)
    prior = jb.prior.Normal(mean, covariance.loc[["b", "a", "intercept"], ["a", "intercept", "b"]])
    assert_allclose(jb.fit(X, Y, line, prior=prior, noise_variance=1.0).weights.mean, right)
    foreign = jb.prior.Normal(mean.rename({"intercept": "const"}), covariance.values)
    assert_allclose(jb.fit(X, Y, line, prior=foreign, noise_variance=1.0).weights.mean, right)
    for prior in (
        jb.prior.Normal(mean[::-1], covariance),
        jb.prior.Normal(0, covariance[::-1]),
        jb.prior.ARD(mean[::-1]),
        [None, jb.prior.Normal(mean[["b", "a"]], 1.0)],
    ):
        with pytest.raises(jb.InputError, match="but its features are"):
            jb.fit(X, Y, line, prior=prior)
        with pytest.raises(jb.InputError, match="but its features are"):
            jb.summarize(X, Y, line).fit(prior=prior)


def test_a_series_sizes_a_grid_by_name():
    assert jb.Grid.covering(X, pd.Series({"b": 3, "a": 5})).shape == (5, 3)
    grid = jb.Grid.covering(X, spacing=pd.Series({"b": 0.25, "a": 0.5}))
    assert_allclose([axis[1] - axis[0] for axis in grid.axes], [0.5, 0.25])


@pytest.mark.parametrize(
    "call",
    [
        lambda basis, length: jb.summarize(DAYS, Y, basis).fit(
            prior=jb.prior.Matern(2.5, length, 1.0), noise_variance=1.0
        ),
        lambda basis, length: jb.fit(
            [(DAYS, Y)], basis=basis, prior=jb.prior.Matern(2.5, length, 1.0), noise_variance=1.0
        ),
        lambda basis, length: jb.summarize(DAYS, Y, basis).log_evidence(
            prior=jb.prior.Matern(2.5, length, 1.0), noise_variance=[1.0, 2.0]
        ),
        lambda basis, length: Fourier(length, 1)(DAYS),
        lambda basis, length: jb.Grid.covering(DAYS, spacing=length),
    ],
    ids=["statistics", "chunks", "evidence", "design", "grid"],
)
def test_a_length_along_dates_needs_a_unit_in_every_call(call):
    basis = Sine(pd.Timestamp("2019-12-01"), pd.Timestamp("2020-02-01"), 5)
    with pytest.raises(jb.InputError, match=r"datetime.timedelta\(days=3\)"):
        call(basis, 3)
    call(basis, datetime.timedelta(days=3))


def test_a_saved_period_shorter_than_the_spacing_fits_again(tmp_path):
    post = jb.fit(DAYS, Y, Fourier(datetime.timedelta(hours=5), 1), **FLAT)
    post.save(tmp_path / "model.jbayes")
    again = jb.fit(DAYS, Y, jb.load(tmp_path / "model.jbayes").basis, **FLAT)
    assert_allclose(again.weights.mean, post.weights.mean)


def test_centres_need_the_zone_of_the_data():
    hour = datetime.timedelta(hours=1)
    with pytest.raises(jb.InputError, match="centres has no time zone, but X is in America/Denver"):
        jb.fit(DENVER, Y, Sigmoid([DAYS[5]], hour))
    assert_allclose(Sigmoid([DENVER[5]], hour)(DENVER)[5], 0.5)


@pytest.mark.parametrize("given", [False, True])
@pytest.mark.parametrize(
    "levels",
    [DAYS, DAYS.values.astype("M8[ns]"), DENVER, DAYS.to_period("D"), DAYS - DAYS[0]],
    ids=["dates", "nanoseconds", "zoned", "periods", "durations"],
)
def test_times_may_be_levels(levels, given, tmp_path):
    basis = Categorical(levels[:3][::-1] if given else None)
    jb.fit(levels[:3].repeat(2), [0, 0, 10, 10, 20, 20], basis, **FLAT).save(tmp_path / "model")
    post = jb.load(tmp_path / "model")
    assert_allclose(post.weights.mean, [20, 10, 0] if given else [0, 10, 20], atol=1e-9)
    for where in (levels[1:3], list(levels[1:3]), jb.Grid(levels[1:3])):
        assert_allclose(post.predict(where).to_xarray()["mean"], [10, 20])
    with pytest.raises(jb.InputError, match="in row 1, which is not a level"):
        post.predict(levels[2:4])


def test_levels_that_are_periods_are_shown_as_periods():
    months = pd.period_range("2020", periods=2, freq="M")
    assert "2020-02" in jb.fit(months, [1, 2], Categorical(), **FLAT).summary()
