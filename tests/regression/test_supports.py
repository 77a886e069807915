"""A hyperparameter stays within the support of its distribution, however that was built."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import transforms

import jbayes as jb
from jbayes.basis import Constant, Fourier, Gaussian, Lattice, Linear, Sine
from jbayes.prior import ARD, Isotropic, Markov, Matern

X = np.random.default_rng(0).uniform(size=(40, 2))
Y = np.sin(9 * X[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=40)
LOGARITHM = dist.Uniform(np.log(2), np.log(3))
# Each lies between 2 and 3, which is far from what the data would choose.
ONE = {
    "affine": dist.TransformedDistribution(dist.Beta(2.0, 2.0), transforms.AffineTransform(2, 1)),
    "falling": dist.TransformedDistribution(dist.Uniform(), transforms.AffineTransform(3.0, -1.0)),
    "exponential": dist.TransformedDistribution(LOGARITHM, transforms.ExpTransform()),
    "truncated": dist.TruncatedNormal(0.0, 9.0, low=2.0, high=3.0),
    "masked": dist.Uniform(2, 3).mask(False),
}
TWO = {
    "independent": dist.Uniform(2, 3).expand([2]).to_event(1),
    "batched": dist.Uniform(np.array([2.0, 2.5]), np.array([2.5, 3.0])).to_event(1),
    "masked": dist.Uniform(2, 3).expand([2]).mask(np.array([True, False])),
    "transformed": ONE["exponential"].expand([2]).to_event(1),
}
SINES = Constant() + Sine(-1, 2, 8) * Sine(-1, 2, 8)


@pytest.fixture(autouse=True)
def numpyro_mixes_types():
    with jax.numpy_dtype_promotion("standard"):
        yield


def assert_inside(values):
    assert np.all((values >= 2) & (values <= 3)), values


@pytest.mark.parametrize("name", ONE)
def test_one_number_in_a_prior_and_the_noise(name):
    post = jb.fit(X, Y, Linear(), prior=Isotropic(ONE[name]), noise_variance=ONE[name])
    assert post.converged
    assert_inside(np.array([post.prior.precision, post.noise_variance]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ONE)
def test_one_number_in_a_basis(name, tmp_path):
    basis = Fourier(ONE[name], 1) + Gaussian([0.5], ONE[name], column=1)
    jb.fit(X, Y, basis).save(tmp_path / "model")
    wave, bump = jb.load(tmp_path / "model").basis.terms
    assert_inside(np.array([wave.period, *np.ravel(bump.width)]))


@pytest.mark.slow
@pytest.mark.parametrize("name", TWO)
def test_a_value_for_each_column(name, tmp_path):
    jb.fit(X, Y, SINES, prior=Matern(lengthscale=TWO[name])).save(tmp_path / "model")
    assert_inside(jb.load(tmp_path / "model").prior.lengthscale)
    assert_inside(jb.fit(X, Y, Linear(), prior=ARD(TWO[name])).prior.precision)


@pytest.mark.slow
def test_every_route_keeps_to_the_support():
    given = TWO["independent"]
    assert_inside(jb.fit(X, Y, prior=Matern(lengthscale=given)).prior.lengthscale)
    assert_inside(jb.fit(X, Y, Gaussian(given, 1.0)).basis.centres)
    mesh = Lattice([0, 0], [1, 1], [9, 9], scales=2, ratio=2)
    fine, coarse = jb.fit(X, Y, mesh, prior=Markov(TWO["batched"])).prior.lengthscale
    assert 2 < fine.min() <= fine.max() < 2.5 < coarse.min() <= coarse.max() < 3
    draws = jb.sample(0, X, Y, SINES, prior=Matern(lengthscale=TWO["transformed"]), chains=2)
    assert_inside(draws["lengthscale"])


@pytest.mark.slow
def test_the_bounds_may_be_traced():
    def noise(low):
        given = dist.TransformedDistribution(dist.Uniform(), transforms.AffineTransform(low, 1.0))
        return jb.fit(X, Y, Linear(), noise_variance=given).noise_variance

    with jax.enable_x64(True):
        assert_allclose(jax.jit(noise)(2.0), noise(2.0), rtol=1e-5)
