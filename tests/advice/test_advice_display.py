"""The advice about distributions, their plots and their datasets works."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
from advice import refused, unmet
from numpy.testing import assert_allclose
from scipy import stats

import jbayes as jb
from jbayes._distributions import distribution
from jbayes.basis import Constant, Lattice, Linear
from jbayes.conjugate import Beta

pytestmark = pytest.mark.slow

COVERS = ("_display", "_distributions")

X, LINE = np.arange(6.0), Constant() + Linear()
GRID = jb.Grid(x=X, y=X[:4])


def fit(x, y, basis=LINE):
    return jb.fit(x, y, basis, prior=jb.prior.Flat(), noise_variance=1.0)


@pytest.fixture(scope="module")
def curve():
    return fit(X, 2 * X).latent(X)


@pytest.fixture(scope="module")
def field():
    return fit(GRID, np.add.outer(X, X[:4])).latent(GRID)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_axes_are_given_or_left_out(curve, field):
    figure, axes = plt.subplots(1, 3)
    with refused("ax must be matplotlib axes, not Figure; or leave it out"):
        curve.plot(figure)
    assert curve.plot(axes[0]).lines
    assert curve.plot().lines
    with refused("pass 2, or leave ax out"):
        field.plot(axes)
    assert len(field.plot(axes[1:])) == len(field.plot()) == 2


def test_panels_are_chosen(curve, field):
    with refused('show takes "mean", "std", "variance" and {title: array}'):
        field.plot(show="median")
    with refused("give it the result's shape, which is (6, 4)"):
        field.plot(show={"twice": 2 * field.mean.T})
    assert len(field.plot(show=["mean", "std", "variance", {"twice": 2 * field.mean}])) == 4
    with refused("is not drawn as one; leave it out"):
        curve.plot(show="std")


def test_a_slice_is_chosen(field):
    with refused("the names are ['x', 'y']"):
        field.plot(at={"z": 1})
    assert field.plot(at={"y": 1}).get_title() == "y = 1"
    both = fit(X, np.c_[X, X]).latent(X)
    with refused("choose one of its values, such as 0"):
        both.plot(at={"output": 5})
    assert both.plot(at={"output": 0}).get_title() == "output = 0"
    with refused("over must name one or two coordinates that are not categories"):
        both.plot(over="output")
    assert both.plot(over="x").get_xlabel() == "x"
    with refused("Ask at some places"):
        fit(X, X).latent([]).plot()


def test_a_dataset_has_one_thing_of_each_name():
    with refused("rename that column or axis"):
        fit({"mean": X}, X).latent({"mean": X}).to_xarray()
    assert_allclose(fit({"dose": X}, X).latent({"dose": X}).to_xarray()["mean"], X, atol=1e-9)


def test_one_member_of_a_batch_is_taken():
    with jax.enable_x64(True):
        batch = jax.vmap(fit(X, X).latent)(np.array([X, X + 1]))
        with refused("jax.tree.map(lambda leaf: leaf[0], batch)"):
            batch.to_xarray()
        assert_allclose(jax.tree.map(lambda leaf: leaf[0], batch).to_xarray()["x"], X)


def test_a_result_over_several_processes_is_asked_for_on_the_host(monkeypatch):
    monkeypatch.setattr(distribution, "spans_processes", lambda leaf: isinstance(leaf, jax.Array))
    with jax.enable_x64(True):
        post = fit(X, X)
        with refused("ask for it inside `with jax.enable_x64(False):`"):
            post.latent(X).to_xarray()
        with jax.enable_x64(False):
            result = post.latent(X)
        assert_allclose(result.to_xarray()["mean"], X, atol=1e-9)


def test_arguments_are_corrected(curve):
    with refused("write 95% as 0.95"):
        curve.quantile(95)
    assert_allclose(curve.quantile(0.95), stats.norm.ppf(0.95, curve.mean, curve.std))
    with refused("Give one value for all, or one for each"):
        curve.cdf(X[1:])
    assert_allclose(curve.cdf(3), curve.cdf(np.full(6, 3)))


def test_counts_are_corrected():
    prior = Beta(1, 1)
    with refused("pass one number of trials for all, or one for each"):
        prior.update([1, 2], [3, 3, 3])
    assert_allclose(prior.update([1, 2], 3).mean, prior.update([1, 2], [3, 3]).mean)
    with refused("swap them?"):
        prior.update(3, 1)
    with refused("must be whole numbers, zero or more"):
        prior.update(1 / 3, 3)
    assert_allclose(prior.update(1, 3).mean, 2 / 5)
    counts = Beta(0.5, 0.5).predict(10)
    with refused("Use quantile for a central interval"):
        counts.interval(0.5)
    assert_allclose(counts.quantile([0.25, 0.75]), stats.betabinom.ppf([0.25, 0.75], 10, 0.5, 0.5))


def test_a_lattice_is_asked_about_its_function():
    prior = jb.prior.Markov(variance=1.0, lengthscale=2.0)
    post = jb.fit(X, X, Lattice(0, 5, 6), prior=prior, noise_variance=1.0)
    with refused("Use post.covariance at some points, post.average, or post.draw"):
        _ = post.weights.covariance
    assert_allclose(post.average(X).variance, post.covariance(X).mean())
    assert post.draw(0, 2)(X).shape == (2, 6)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
