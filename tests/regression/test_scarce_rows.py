"""A learned noise must not collapse where the features can pass through the rows."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import Linear
from jbayes.prior import ARD, Isotropic


def rows(seed, count, columns, relevant):
    """Training rows and then 200 more, with noise of variance 1."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count + 200, columns))
    y = X[:, :relevant] @ np.full(relevant, 3.0) + rng.normal(size=len(X))
    return (X[:count], y[:count]), (X[count:], y[count:])


def cover(prior, shape, seeds, **errors):
    shares = []
    for seed in range(seeds):
        seen, (X, y) = rows(seed, *shape)
        post = jb.fit(*seen, Linear(), prior=prior, **errors)
        low, high = post.predict(X, **errors).interval(0.95)
        assert post.converged
        shares.append(np.mean((low < y) & (y < high)))
    return np.mean(shares)


def test_ard_on_pure_noise_covers():
    assert 0.88 < cover(ARD(), (10, 20, 0), 30) < 0.99


@pytest.mark.slow
@pytest.mark.parametrize("relevant", [0, 3])
@pytest.mark.parametrize("shape", [(10, 20), (20, 19), (20, 22), (30, 60)])
@pytest.mark.parametrize("prior", [ARD(), Isotropic()], ids=["ARD", "Isotropic"])
def test_intervals_cover(prior, shape, relevant):
    assert 0.87 < cover(prior, (*shape, relevant), 20) < 0.99


@pytest.mark.slow
def test_ard_covers_beside_known_errors():
    assert cover(ARD(), (30, 60, 3), 8, std_error=0.1) > 0.85


@pytest.mark.slow
def test_ard_finds_a_sparse_truth_among_more_features_than_rows():
    seen, _ = rows(0, 50, 200, 5)
    post = jb.fit(*seen, Linear(), prior=ARD())
    assert np.flatnonzero(post.weights.mean).tolist() == [0, 1, 2, 3, 4]
    assert 0.6 < post.noise_variance < 1.6


@pytest.mark.parametrize("prior", [ARD(), Isotropic()], ids=["ARD", "Isotropic"])
def test_exact_data_are_still_fitted_exactly(prior, rng):
    X = rng.normal(size=(5, 3))
    post = jb.fit(X, X @ [1, 2, 3] + 1e-6 * rng.normal(size=5), Linear(), prior=prior)
    assert_allclose(post.weights.mean, [1, 2, 3], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("prior", [ARD(), Isotropic()], ids=["ARD", "Isotropic"])
def test_a_trace_gives_the_same_noise_and_its_derivative(prior):
    (X, y), _ = rows(1, 20, 19, 3)

    def noise(scale):
        return jb.fit(X, scale * y, Linear(), prior=prior).noise_variance

    with jax.enable_x64(True):
        value, slope = jax.jit(jax.value_and_grad(noise))(1.0)
    assert_allclose([value, slope], [noise(1.0), 2 * noise(1.0)], rtol=1e-3)
