"""What the summary of a process says, and a process that is passed back."""

import re

import numpy as np
import pandas as pd
import pytest
from kriging import by_hand, frame_by_hand
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime.trees import replace
from jbayes.prior._bumps import Bumps

x = np.linspace(0, 1, 60)
NOISE = np.random.default_rng(0).normal(size=60)
Y = np.sin(5 * x) + 0.1 * NOISE
DAY = 86400.0


def process(matrix, bumps=None, **parts):
    """One whose frame is x @ matrix, and whose hyperparameters are certain."""
    parts = {name: np.array(value, float) for name, value in ({"noise": [-4]} | parts).items()}
    frame = frame_by_hand(np.zeros(len(matrix)), np.array(matrix, float))
    certain = np.zeros((sum(map(len, parts.values())), 1))
    return replace(by_hand(1), frame=frame, parts=parts, bumps=bumps, uncertainty=certain)


def test_lengths_along_dates_are_durations():
    X = pd.DataFrame({"day": pd.date_range("1970-01-01", periods=60)})
    lengths = {"smooth": np.log([1, 2]), "rough": np.log([1e-9, 0.1])}
    held = process([[0.1 / DAY]], season=np.log([1, 0.7, 1, 30]), **lengths)
    post = jb.fit(X, Y, prior=held)
    text = post.summary()
    assert "smooth variation, with lengthscale 20 days along day" in text
    assert "a season with period 7 days, whose shape changes over 300 days" in text
    assert "rough" not in text
    assert "Student-t, on 7 degrees of freedom" in text
    assert "holds the training rows" in text
    assert text.lengthscales == {"day": pytest.approx(20 * DAY)}
    assert repr(post) == "Posterior(day; a process at 60 rows)"


def test_shares_are_of_the_variance_among_the_rows():
    variances = {"trend": np.log([2 / x.var()]), "site": np.log([3]), "noise": np.log([1])}
    text = jb.fit(
        x, Y, prior=process([[1]], smooth=np.log([4 * 60 / 59, 1e-4]), **variances)
    ).summary()
    shares = {words: float(share) for share, words in re.findall(r"([\d.]+)%  (\w+ ?\w*)", text)}
    assert shares == {"a linear": 20, "smooth variation": 40, "an error": 30, "noise": 10}


@pytest.mark.parametrize(
    ("degrees", "words"),
    [
        (30, "0.8 at 30° from east towards north, and 0.2 across"),
        (90, "0.2 along east, 0.8 along north"),
    ],
)
def test_a_direction_is_given_only_if_it_is_turned(degrees, words, rng):
    twice = np.radians(2 * degrees)
    smooth = [0, np.log(4), -np.log(2) * np.cos(twice), -np.log(2) * np.sin(twice)]
    X = {"east": x, "north": rng.random(60)}
    assert words in jb.fit(X, Y, prior=process(10 * np.eye(2), smooth=smooth)).summary()


def test_a_ridge_across_the_axes_is_held_as_one(rng):
    X = rng.random((150, 2))
    text = jb.fit(X, np.sin(8 * X.sum(axis=1)) + 0.1 * rng.normal(size=150)).summary()
    assert float(re.search(r"at (\d+)° from x0 towards x1", text)[1]) == pytest.approx(135, abs=3)


def test_fields_say_where_they_are_high():
    bumps = Bumps((np.array([[0], [0.5], [1]]),), np.array([0.3]))
    held = process([[1]], bumps, smooth=[0, -1], noise_field=[-1, 0, 1], amplitude=[-1, 1, -1])
    post = jb.fit({"depth": x[:-1] * 59 / 58}, Y[:-1], prior=held)
    deviations = np.sqrt(post.noise({"depth": [0, 1]}) / post.noise_variance)
    words = "The noise grows with depth. Its standard deviation runs from {:.2g} to {:.2g} times"
    assert words.format(*deviations) in post.summary()
    assert "variation is greatest near depth = 0.5." in post.summary()


@pytest.fixture(scope="module")
def spoiled():
    """Rows in reverse, of which one is missing, and two are gross errors."""
    X = pd.DataFrame({"x": x[::-1]}, [f"r{k}" for k in range(60)])
    y = np.sin(5 * X["x"]) + (0.02 + 0.1 * X["x"]) * NOISE
    y.iloc[[2, 10, 41]] = np.nan, 30, -20
    return X, y, jb.fit(X, y)


def test_outliers_are_named_as_they_were_passed(spoiled):
    X, y, post = spoiled
    for fit in post, post.update({"x": [0.5]}, [0.6]):
        assert fit.summary().outliers.tolist() == [10, 41]
        assert "2 rows are treated as outliers: rows r10, r41." in fit.summary()
    assert "rows 10, 41." in jb.fit(X.to_numpy(), y.to_numpy()).summary()


def test_a_process_that_is_passed_back_gives_the_same_fit(spoiled):
    X, y, post = spoiled
    held = {"basis": post.basis, "prior": post.prior, "noise_variance": post.noise_variance}
    again = jb.fit(X, y, **held)
    assert again.summary() == post.summary()
    assert_allclose(again.predict(X).std, post.predict(X).std)
    assert jb.fit(X[20:], y[20:], **held).summary().outliers.tolist() == [21]


def test_a_process_starts_no_search_and_stops_none(spoiled):
    X, y, post = spoiled
    sines = jb.basis.Constant() + jb.basis.Sine(-1, 2, 12)
    assert jb.fit(X, y, sines, start=post).log_evidence == jb.fit(X, y, sines).log_evidence


def test_each_of_several_outputs_has_weights_and_a_prior():
    post = jb.fit(x, np.c_[Y, 3 - Y], prior=by_hand(1))
    alone = jb.fit(x, 3 - Y, post.basis, prior=post.prior[1])
    assert_allclose(post.weights.mean[:, 1], alone.weights.mean)
    assert_allclose(post.term(1, x).std[:, 1], alone.term(1, x).std)


def test_the_likelihood_that_suits_skewed_data_is_named(rng):
    X = rng.random((300, 2))
    f = 1.5 * np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + rng.normal(0, 0.3, 300)
    assert "log-normal likelihood" in str(jb.fit(X, np.exp(f)).summary())
    assert "Poisson likelihood" in str(jb.fit(X, rng.poisson(3 * np.exp(f))).summary())
    assert "likelihood" not in str(jb.fit(X, f + 9).summary())
