"""The advice in each error about a process that is held at its rows, followed once."""

import jax
import numpy as np
import pytest
from advice import refused, unmet
from kriging import by_hand
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import device
from jbayes.basis import Auto, Constant, Linear
from jbayes.prior import Isotropic, Matern

pytestmark = pytest.mark.slow
COVERS = ("_auto/held.py", "_solvers/process", "_solvers/nearby")

x = np.linspace(0, 1, 30)
Y = np.sin(3 * x) + 0.05 * np.cos(99 * x)


def follows(result):
    return np.allclose(result.predict(x).mean, Y, atol=0.2)


@pytest.fixture(scope="module")
def post():
    return jb.fit(x, Y, prior=by_hand(1, "noise_field"))


@pytest.fixture(scope="module")
def dense():
    return jb.fit(x, Y, prior=Matern())


def test_passing_a_process_back(post):
    with refused("Leave out noise_variance, or else prior"):
        jb.fit(x, Y, prior=post.prior, noise_variance=0.002)
    assert follows(jb.fit(x, Y, prior=post.prior))
    assert follows(jb.fit(x, Y, noise_variance=0.002))
    with refused("Pass post.basis and post.prior unchanged, or leave prior out"):
        jb.fit(x, Y, post.basis + Linear(), prior=[None, post.prior, Isotropic()])
    assert follows(jb.fit(x, Y, post.basis, prior=post.prior))
    assert follows(jb.fit(x, Y, post.basis + Linear()))


def test_flat_terms_that_the_rows_do_not_determine(post):
    basis = Constant() + Auto() + Linear()
    with refused("Pass more rows, or give those terms a proper prior", jb.SingularError):
        jb.fit(x[:1], Y[:1], basis, prior=post.prior)
    assert follows(jb.fit(x, Y, basis, prior=post.prior))
    assert jb.fit(x[:1], Y[:1], basis, prior=[None, post.prior, Isotropic(1.0)]).latent(x).std.all()


def test_under_jit(post, dense, x64):
    with refused("use post.basis and post.prior from a fit with prior=jb.prior.Matern()"):
        jax.jit(lambda y: jb.fit(x, y, post.basis, prior=post.prior))(Y)
    with refused("post.basis from a fit made outside with prior=jb.prior.Matern()"):
        jax.jit(lambda y: jb.fit(x, y, post.basis))(Y)
    assert follows(jax.jit(lambda y: jb.fit(x, y, dense.basis, prior=dense.prior))(Y))
    with refused("Call it outside, or fit with prior=jb.prior.Matern()"):
        jax.jit(lambda fit: fit.update(x, Y))(post)
    assert follows(post.update(x, Y))
    assert follows(jax.jit(lambda fit: fit.update(x, Y))(dense))


NEED_FEATURES = {
    "features": lambda basis: basis(x),
    "summarize": lambda basis: jb.summarize(x, Y, basis).fit().log_evidence,
    "stream": lambda basis: jb.fit([(x, Y)], basis=basis).log_evidence,
}


@pytest.mark.parametrize("call", NEED_FEATURES.values(), ids=NEED_FEATURES)
def test_calls_that_need_features(call, post, dense):
    with refused("post.basis from a fit to some of the rows with prior=jb.prior.Matern()"):
        call(post.basis)
    assert np.isfinite(call(dense.basis)).all()


def test_least_squares_needs_features(post):
    with refused("Use an explicit basis here"):
        jb.maximum_likelihood(x, Y, post.basis)
    assert follows(jb.maximum_likelihood(x, Y, jb.basis.BSpline(0, 1, 6)))


def test_models_that_learn_their_own_prior(post):
    with refused("leave prior out"):
        jb.sample(0, x, Y, post.basis, prior=post.prior)
    assert_allclose(jb.sample(0, x, Y, post.basis).latent(x).mean, Y, atol=0.2)
    groups = np.arange(30) % 3
    with refused("leave prior out"):
        jb.hierarchical.Regression(x, Y, post.basis, groups=groups, prior=post.prior).fit()
    pooled = jb.hierarchical.Regression(x, Y, post.basis, groups=groups).fit()
    assert_allclose(pooled.predict(x, groups=groups).mean, Y, atol=0.2)


def test_other_rows_and_too_many(post, monkeypatch, rng):
    with refused("loo needs those, or some of them"):
        post.loo(x, Y + 1)
    assert_allclose(post.loo(x[:5], Y[:5]).mean, post.loo(x, Y).mean[:5])
    X = rng.random((2000, 3))
    y = X.sum(axis=1) + rng.normal(0, 0.1, 2000)
    monkeypatch.setattr(device, "memory_bytes", lambda: 4e8)
    with refused("allow it more, or fit fewer rows"):
        jb.fit(X, y, prior=by_hand(3))
    assert_allclose(jb.fit(X[:300], y[:300]).predict_mean(X[:9]), X[:9].sum(axis=1), atol=0.1)
    with refused("draw fewer at a time"):
        post.draw(0, 10**6)
    assert post.draw(0, 2)(x).shape == (2, 30)


NEED_NO_TRACE = {
    "average": lambda post, at: post.average(at).std,
    "covariance": lambda post, at: post.covariance(at),
    "draw": lambda post, at: post.draw(0, 2)(at),
}


@pytest.mark.parametrize("name", NEED_NO_TRACE)
def test_joint_questions_of_many_rows_under_jit(name, dense, x64):
    many, ask = np.linspace(0, 1, 1100), NEED_NO_TRACE[name]
    post = jb.fit(many, np.interp(many, x, Y), prior=by_hand(1))
    with refused(f"{name} cannot run under jit, vmap or grad. Call it outside, or fit with prior="):
        jax.jit(ask)(post, x)
    assert np.isfinite(ask(post, x)).all()
    assert_allclose(jax.jit(ask)(dense, x), ask(dense, x), atol=1e-8)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
