"""Every question of a process that is held at its rows, against `kriging.py`.

With so few sites, each is a neighbour of every place. The form for many rows is then exact too,
but it has a local scale, and no uncertainty in the hyperparameters.
"""

import functools
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pytest
from kriging import Kriging, by_hand, noise
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._auto import default
from jbayes.basis import Auto, Categorical, Constant, Linear, Polynomial
from jbayes.prior import Flat, Isotropic

N = 30
FIELDS = "amplitude", "noise_field"


class Term(NamedTuple):
    """A term beside the process. Column 4 of X holds numbers, and column 5 three levels."""

    basis: object
    features: object
    precision: float = 0.0
    dropped: int = 0  # the number of its first features that are reference levels


def levels(X):
    return X[:, 5:] == np.arange(3)


LEVEL = Term(Constant(), lambda X: X[:, :1] ** 0)
LINE = Term(Linear([0, 4]), lambda X: X[:, [0, 4]])
CURVE = Term(Polynomial(2, column=4), lambda X: X[:, 4:5] ** [1, 2])
FACTOR = Term(Categorical([0, 1, 2], column=5), levels)


class Case(NamedTuple):
    columns: int
    parts: tuple
    terms: tuple = (LEVEL,)
    awkward: bool = False  # whether rows have counts and errors, are repeated, and are missing
    nearby: bool = False  # whether they are held through their neighbours

    def rows(self):
        rng = np.random.default_rng(1)
        X = np.c_[rng.random((N, 4)), 3 + rng.random(N), np.arange(N) % 3]
        y = 5 + np.sin(5 * X[:, 0]) + X[:, 4] + 0.3 * rng.normal(size=N)
        if not self.awkward:
            return X, y, {}
        X[5:9, :4], X[12], y[12], y[[3, 20]] = X[4, :4], X[9], y[9], np.nan
        counts, errors = rng.integers(1, 4, N), 0.3 * rng.random(N)
        counts[15], errors[12] = 0, errors[9]
        return X, y, {"sample_weight": counts, "std_error": errors}

    def design(self, X):
        return np.hstack([X[:, :0], *(t.features(X)[:, t.dropped :] for t in self.terms)])

    def fit(self, X, y, doubt=0.1, **given):
        priors = [Isotropic(t.precision) if t.precision else Flat() for t in self.terms]
        basis = sum((t.basis for t in self.terms), Auto(range(self.columns)))
        process = by_hand(self.columns, *self.parts, doubt=doubt)
        with self.form():
            return jb.fit(X, y, basis, prior=[process, *priors], **given)

    def form(self):
        return mock.patch.object(default, "_HELD_EXACTLY", [0 if self.nearby else 2 * N] * 2)

    def oracle(self, X, y, doubt=0.1, **given):
        each = [[t.precision] * (t.basis.size - t.dropped) for t in self.terms]
        process = by_hand(self.columns, *self.parts, doubt=0 if self.nearby else doubt)
        return Kriging(process, self.design, np.concatenate([[], *each]), X, y, **given)


CASES = {
    "plain": Case(1, ()),
    "alone": Case(1, ("rough",), ()),
    "season": Case(1, ("trend", "broad", "season", "site", *FIELDS), awkward=True),
    "plane": Case(2, ("rough", *FIELDS), (LEVEL, LINE, FACTOR._replace(dropped=1))),
    "curve": Case(2, ("site",), (LEVEL, CURVE, FACTOR._replace(precision=2.0)), awkward=True),
    "space": Case(
        3, ("trend",), (LEVEL, LINE._replace(precision=0.5), CURVE._replace(precision=3))
    ),
    "levels": Case(4, ("trend", "rough", "noise_field"), (FACTOR, CURVE), awkward=True),
}
CASES |= {f"{k}, nearby": v._replace(nearby=True) for k, v in CASES.items() if v.columns <= 2}
every_case = pytest.mark.parametrize("name", CASES)
# Two points among the rows, and one beyond them.
POINTS = np.array(
    [[0.2, 0.7, 0.4, 0.1, 3.2, 0], [0.5, 0.3, 0.9, 0.6, 3.9, 2], [1.4, -0.2, 0, 1, 5, 1]]
)


@functools.cache
def both(name):
    X, y, given = CASES[name].rows()
    post, oracle = CASES[name].fit(X, y, **given), CASES[name].oracle(X, y, **given)
    if CASES[name].nearby:
        oracle.local = lambda points: post.noise(points) / noise(oracle.process, points)
        oracle.level = float(post._latents[0].solution.scale.level)
    return post, oracle


def assert_moments(found, expected, more=0.0, tolerance=1e-6):
    mean, joint = expected
    assert_allclose(found.mean, mean, tolerance, tolerance)
    assert_allclose(found.variance, np.diag(joint) + more, tolerance, 1e-12)


@every_case
def test_the_function_and_new_observations(name):
    post, oracle = both(name)
    points = np.r_[POINTS, oracle.X[:2]]
    expected, errors = oracle.function(points), oracle.local(points) * noise(oracle.process, points)
    assert_moments(post.latent(points), expected)
    assert_moments(found := post.predict(points, std_error=0.2), expected, errors + 0.04)
    assert_allclose(found.df, 7)
    assert_allclose(post.predict_mean(points), expected[0], 1e-6)
    assert_allclose(post.noise(points), errors, 1e-6)
    assert_allclose(post.covariance(points), expected[1], 1e-6, 1e-8)
    assert_moments(post.latent(points, dtype=np.float32), expected, tolerance=1e-4)
    shares = np.arange(1, 6)[None, :] / 15
    assert_moments(post.average(points, np.arange(1, 6)), oracle.function(points, shares))


@every_case
def test_the_log_evidence(name):
    post, oracle = both(name)
    assert_allclose(post.log_evidence, oracle.log_evidence(), 1e-7)


@every_case
def test_terms_and_weights(name):
    (post, oracle), terms = both(name), CASES[name].terms
    design = oracle.design(POINTS)
    assert_moments(post.term(0, POINTS), oracle.joint(POINTS, 0 * design, np.eye(3)))
    owner = np.array([k for k, t in enumerate(terms, 1) for _ in range(t.basis.size)])
    is_used = np.array([k >= t.dropped for t in terms for k in range(t.basis.size)], bool)
    for index in range(1, len(terms) + 1):
        assert_moments(post.term(index, POINTS), oracle.weights(design * (owner[is_used] == index)))
    expected = oracle.weights(np.eye(len(owner))[:, is_used])
    assert_moments(post.weights, expected)
    assert_allclose(post.weights.covariance, expected[1], 1e-6, 1e-9)


@pytest.mark.parametrize("name", [k for k, case in CASES.items() if "rough" not in case.parts])
@pytest.mark.parametrize("column", [0, 4])
def test_slopes(name, column):
    post, oracle = both(name)
    half = 1e-4 * np.eye(6)[column]
    shares = np.c_[np.eye(3), -np.eye(3)] / 2e-4
    mean, joint = oracle.function(np.r_[POINTS + half, POINTS - half], shares)
    found = post.derivative(POINTS, column)
    assert_allclose(found.mean, mean, 1e-3, 1e-3)
    assert_allclose(found.variance, np.diag(joint), 5e-3, 1e-6)


# In the one case where the local scale varies, it too depends on the row that is left out.
@pytest.mark.parametrize("name", [name for name in CASES if name != "alone, nearby"])
def test_leaving_a_row_out_is_fitting_without_it(name):
    case = CASES[name]
    X, y, given = case.rows()
    found, rows = case.fit(X, y, doubt=0, **given).loo(X, y, **given), [0, 3, 4, 9, 12, 15]
    local = both(name)[1].local
    for row in rows:
        oracle = case.oracle(X, np.where(np.arange(N) == row, np.nan, y), doubt=0, **given)
        mean, joint = oracle.function(point := X[[row]])
        error = 1 if np.isnan(y[row]) else given.get("std_error", 0 * y)[row]
        assert_allclose(found.mean[row], mean[0], 1e-6)
        if case.nearby and row in (3, 15) and case.awkward:  # which are not held
            oracle.local, oracle.level = local, both(name)[1].level
            variance = oracle.function(point)[1][0] + local(point) * noise(oracle.process, point)
        else:
            variance = local(point) * (joint[0] + noise(oracle.process, point))
        assert_allclose(found.variance[row], variance + error**2, 1e-6)


@every_case
def test_an_update_is_a_fit_to_all_the_rows(name):
    (X, y, given), oracle = CASES[name].rows(), both(name)[1]
    first, rest = ({k: v[some] for k, v in given.items()} for some in (slice(11), slice(11, N)))
    with CASES[name].form():
        post = CASES[name].fit(X[:11], y[:11], **first).update(X[11:], y[11:], **rest)
    assert_moments(post.latent(POINTS), oracle.function(POINTS))
    assert_allclose(post.log_evidence, oracle.log_evidence(), 1e-7)
    assert (post.summary().rows, post.summary().missing) == (len(oracle.y), np.isnan(y).sum())
    whole = CASES[name].fit(X, y, **given)
    assert_allclose(post.loo(X, y, **given).std, whole.loo(X, y, **given).std, 1e-6)


@pytest.mark.parametrize("name", ["plane", "season", "plane, nearby", "season, nearby"])
def test_the_effective_size_is_the_trace_of_the_hat_matrix(name):
    case = CASES[name]
    X, y, given = case.rows()
    y[12] += 0.1  # so that no two rows are copies, which a change in one would part
    units = np.where(np.isnan(y), np.nan, np.eye(N))
    trace = sum(
        case.oracle(X, units[k], 0, **given).function(X[[k]])[0][0]
        for k in range(N)
        if y[k] == y[k]
    )
    assert_allclose(case.fit(X, y, **given).summary().effective_degrees_of_freedom, trace, 1e-6)


@pytest.mark.parametrize("name", ["season", pytest.param("plane", marks=pytest.mark.slow)])
def test_questions_under_jit(name, x64):
    (post, _), (X, y, given) = both(name), CASES[name].rows()

    def ask(post, points, y):
        asked = [post.latent(points), post.predict(points, std_error=0.1), post.weights]
        asked += [post.term(0, points), post.term(1, points), post.derivative(points)]
        asked += [post.average(points), post.loo(X, y, **given)]
        arrays = [post.noise(points), post.covariance(points), post.predict_mean(points)]
        return arrays + [part for one in asked for part in (one.mean, one.variance)]

    for traced, eager in zip(jax.jit(ask)(post, POINTS, y), ask(post, POINTS, y), strict=True):
        assert_allclose(traced, eager, 1e-6, 1e-9)


def test_gradients_under_vmap_at_rows_and_between_them(x64):
    post, oracle = both("season")
    points, half = np.r_[POINTS, oracle.X[:1]], 1e-5 * np.eye(6)[0]

    def moments(point):
        found = post.latent(point[None, :])
        return found.mean[0], found.variance[0]

    by_mean, by_variance = jax.jit(jax.vmap(jax.jacrev(moments)))(points)
    ahead, behind = oracle.function(points + half), oracle.function(points - half)
    assert_allclose(by_mean[:, 0], (ahead[0] - behind[0]) / 2e-5, 1e-4)
    assert_allclose(by_variance[:, 0], np.diag(ahead[1] - behind[1]) / 2e-5, 1e-3, 1e-5)


@pytest.mark.parametrize("name", ["plain", "curve", "curve, nearby"])
def test_a_comparison_with_a_dense_fit_whose_flat_terms_have_other_coordinates(name):
    case = CASES[name]
    X, y, given = case.rows()
    given.pop("std_error", None)
    oracle = case.oracle(X, y, **given)
    flat = jb.basis.Custom(
        lambda row: 3 * row[4] ** np.arange((oracle.precisions == 0).sum(), dtype=float)
    )
    dense = jb.fit(X, y, flat, prior=Flat(), noise_variance=0.5, **given)
    F = oracle.design(oracle.X)[:, oracle.precisions == 0]
    squares, free = np.linalg.lstsq(F, oracle.y)[1][0], len(F) - F.shape[1]
    expected = -squares - 0.5 * free * np.log(np.pi) - 0.5 * np.linalg.slogdet(F.T @ F)[1]
    logs = jb.compare(case.fit(X, y, **given), dense).log_bayes_factor
    assert_allclose(logs[0] - logs[1], oracle.log_evidence() - expected, 1e-6)
