"""`maximise`, from the host and under a trace, and what a first fit compiles."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
import pytest
import threadpoolctl
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._inference.search import maximise
from jbayes._model.protocols import Derivatives
from jbayes._runtime.backend import xp
from jbayes.basis import BSpline, Constant, Linear, Sine
from jbayes.prior import Isotropic, Smooth


class Cliff(NamedTuple):
    """Steep, with its peak at 1, undefined not far beyond, and with a poor guess at curvature."""

    def __call__(self, x):
        value = xp.where(x[0] > 1.5, np.nan, -xp.cosh(3 * (x - 1)).sum())
        return Derivatives(value, -3 * xp.sinh(3 * (x - 1)), 0.1 * xp.eye(len(x)))


class TwoPeaks(NamedTuple):
    def __call__(self, x):
        value = (0.3 * x - (x**2 - 1) ** 2).sum()
        return Derivatives(value, 0.3 - 4 * x * (x**2 - 1), xp.ones(len(x)))


class Slope(NamedTuple):
    def __call__(self, x):
        return Derivatives(x.sum(), xp.ones(len(x)), xp.ones(len(x)))


@pytest.fixture(params=["host", "traced"])
def search(request, x64):
    def run(objective, starts):
        return maximise(objective, starts, 1e-12, rounding=1e-10)

    return jax.jit(run) if request.param == "traced" else run


def test_it_survives_poor_curvature_and_undefined_regions(search):
    found = search(Cliff(), np.array([[-1.3, 2.0]]))
    assert found.converged
    assert_allclose(found.point, 1, atol=1e-5)


def test_it_keeps_the_best_of_several_starts(search):
    found = search(TwoPeaks(), np.array([[-1.1], [1.2], [-0.9]]))
    assert_allclose(found.point, np.roots([-4, 0, 4, 0.3]).max(), atol=1e-5)


def test_it_says_when_there_is_no_optimum(search):
    assert not search(Slope(), np.zeros((1, 1))).converged


def test_many_unknowns(x64):
    found = maximise(Cliff(), np.linspace(0, 1.4, 200)[None], 1e-12)
    assert found.converged
    assert_allclose(found.point, 1, atol=1e-5)


@pytest.mark.parametrize("precision", [1e-9, 1e15])
def test_a_start_far_out_on_either_side_reaches_the_optimum(precision, rng):
    x = rng.uniform(size=100)
    y, basis = np.sin(6 * x) + 0.2 * rng.normal(size=100), BSpline(0, 1, 15)
    far = jb.fit(x, y, basis, prior=Smooth(precision=jb.Learn(precision)))
    assert_allclose(far.log_evidence, jb.fit(x, y, basis).log_evidence, atol=1e-6)


def test_a_small_model_compiles_only_the_derivative_of_its_prior(rng, compilations):
    X = rng.uniform(size=(300, 2))
    y = np.sin(6 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=300)
    basis, grid = (
        BSpline(0, 1, 23) + Sine(-1, 2, 11, column=1),
        jb.Grid(*[np.linspace(0, 1, 99)] * 2),
    )
    with compilations() as first:
        post = jb.fit(X, y, basis)
    with compilations() as later:
        jb.fit(X[:70], y[:70], basis, start=post).update(X[70:], y[70:]).summary()
        for answer in (post.predict(X), post.loo(X, y), post.latent(grid), post.average(X[:99])):
            assert np.isfinite(answer.std).all()
        jb.fit(X, y, Constant() + Linear(), prior=Isotropic(2.0), noise_variance=0.1).predict(X)
    assert (first, later) == (["jit(_linearise)"], [])


def test_a_value_that_a_poor_start_drove_onto_a_bound_comes_back(rng):
    x, basis = rng.uniform(size=100), BSpline(0, 1, 25)
    y, prior = 300 * rng.normal(size=100), Smooth(precision=jb.Learn(bounds=(1e-3, 10)))
    far = jb.fit(x, y, basis, prior=prior, noise_variance=jb.Learn(1.0))
    grid = [jb.fit(x, y, basis, prior=Smooth(precision=value)) for value in (1e-3, 0.1, 10)]
    assert grid[0].log_evidence < grid[-1].log_evidence - 0.1
    assert far.log_evidence > max(post.log_evidence for post in grid) - 1e-4


def test_a_fit_leaves_blas_threads_as_it_found_them(rng):
    x = rng.uniform(size=50)
    y, basis = np.sin(6 * x) + rng.normal(0, 0.1, 50), jb.basis.BSpline(0, 1, 8)
    jb.fit(x, y, basis)
    with threadpoolctl.threadpool_limits(2), ThreadPoolExecutor(3) as pool:
        before = threadpoolctl.threadpool_info()
        list(pool.map(lambda _: jb.fit(x, y, basis), range(9)))
        assert threadpoolctl.threadpool_info() == before
