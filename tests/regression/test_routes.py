"""Every route to the statistics and the variance, against dense formulas."""

import functools

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import dense_posterior, mesh, precise_posterior

import jbayes as jb
from jbayes.basis import BSpline, Constant, Custom, Gaussian, Linear, Polynomial, Sine

WAVES = np.random.default_rng(1).normal(size=(300, 2)) * 4


def waves(row):
    return jnp.cos(WAVES @ row + WAVES[:, 0])


def even(size, width, **options):
    return Gaussian(np.linspace(0, 1, size), width / size, **options)


# Each takes a number near 1 that varies its geometry, but not its compiled shape.
MODELS = {
    "sines": (2, lambda s: Constant() + Sine(-0.1 * s, 1.1, 13) * Sine(0, s, 9)),
    "gaussians": (2, lambda s: even(11, s) * even(10, 1, normalized=True) + Constant() + Linear()),
    "splines": (2, lambda s: Constant() + BSpline(0, s, 26) * BSpline(0.1, 1, 21, degree=2)),
    "long line": (1, lambda s: Sine(-s, 2, 70) + BSpline(0, 1, 90) + Polynomial(2)),
    "volume": (3, lambda s: Constant() + Sine(-1, 2, 5) * even(4, s) * BSpline(0, 1, 6)),
    "uneven": (
        2,
        lambda s: Gaussian([0, 0.2, 0.7, 1], 0.3 * s) * Sine(0, 1, 30) + even(7, 1, column=1),
    ),
    "wide uneven": (2, lambda s: Polynomial(2) * Gaussian(np.linspace(0, 1, 50) ** 2, 0.1 * s)),
    "custom": (2, lambda s: Constant() + Custom(waves)),
    "mixed": (2, lambda s: Custom(jnp.tanh) + Sine(0, s, 12, column=1) * Sine(0, 1, 10, column=0)),
}
GRIDS = {1: (700,), 2: (37, 70), 3: (9, 12, 17)}


@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1))
def test_every_route_equals_the_dense_formula(name, seed):
    rng, (columns, build) = np.random.default_rng(seed), MODELS[name]
    basis, (precision, noise) = build(rng.uniform(0.9, 1.2)), 10 ** rng.uniform(-1, 1, 2)
    X, y = rng.uniform(size=(3000, columns)), rng.normal(1, 1, 3000)
    post = jb.fit(X, y, basis, prior=jb.prior.Isotropic(precision), noise_variance=noise)
    dense = dense_posterior(basis(X), y, precision, noise)
    assert_allclose(post.log_evidence, dense.log_evidence, rtol=1e-10)
    assert_allclose(post.weights.mean, dense.mean, atol=1e-8)
    assert_allclose(post.weights.covariance, dense.covariance, atol=1e-9)

    axes = [np.sort(rng.uniform(-0.3, 1.3, length)) for length in GRIDS[columns]]
    mean, variance = dense.at(basis(mesh(*axes)))
    for where, count in ((jb.Grid(*axes), None), (mesh(*axes), None), (mesh(*axes)[:3], 3)):
        latent = post.latent(where)
        assert_allclose(latent.mean.ravel(), mean[:count], atol=1e-8)
        assert_allclose(latent.variance.ravel(), variance[:count], rtol=1e-8)
    assert post.predict(jb.Grid(*axes)).mean.shape == GRIDS[columns]
    assert_allclose(post.predict(jb.Grid(*axes)).variance.ravel(), variance + noise, rtol=1e-8)
    assert_allclose(post.predict_mean(jb.Grid(*axes)).ravel(), mean, atol=1e-8)


def test_work_split_into_many_blocks_equals_the_dense_formula(rng):
    basis = Constant() + Sine(-1, 2, 8) * Sine(-1, 2, 7)
    X, y = rng.uniform(size=(70_001, 2)), rng.normal(size=70_001)
    post = jb.fit(X, y, basis, prior=jb.prior.Isotropic(1.0), noise_variance=100.0)
    dense = dense_posterior(basis(X), y, 1.0, 100.0)
    assert_allclose(post.latent(X).variance, dense.at(basis(X))[1], rtol=1e-8)
    a, b = np.linspace(0, 1, 613), np.linspace(0, 1, 541)
    field = post.latent(jb.Grid(a, b))
    mean, variance = dense.at(basis(mesh(a[::9], b[::9])))
    assert_allclose(field.mean[::9, ::9].ravel(), mean, atol=1e-9)
    assert_allclose(field.variance[::9, ::9].ravel(), variance, rtol=1e-8)


def precise_sines(size, x):
    return [
        mpmath.sinpi(j * (mpmath.mpf(x) + 0.125) / 1.25) * mpmath.sqrt(1.6)
        for j in range(1, size + 1)
    ]


def precise_bumps(size, x):
    return [mpmath.exp(-(((mpmath.mpf(x) - c) * size) ** 2) / 2) for c in np.linspace(0, 1, size)]


def precise_splines(size, x):
    def cubic(t):
        return sum((-1) ** k * mpmath.binomial(4, k) * max(t - k, 0) ** 3 for k in range(5)) / 6

    return [cubic(min(mpmath.mpf(x) * (size - 3) + 3 - j, 4)) for j in range(size)]


@pytest.mark.parametrize(
    ("factor", "precise"),
    [
        (Sine(-0.125, 1.125, 7), precise_sines),
        (even(7, 1), precise_bumps),
        (BSpline(0, 1, 7), precise_splines),
    ],
    ids=["sines", "gaussians", "splines"],
)
@pytest.mark.slow
def test_ill_conditioned_fits_match_mpmath(factor, precise, rng):
    """Data on half the domain and almost no prior: variances span twenty decades."""
    X = rng.uniform(size=(120, 2)) * [0.5, 1]
    y = np.sin(3 * X[:, 0]) * X[:, 1] + 1e-4 * rng.normal(size=120)
    # Repeating the rows makes a job large enough for the Gram matrix to be tried first.
    post = jb.fit(
        np.tile(X, (100, 1)),
        np.tile(y, 100),
        Constant() + factor * factor,
        prior=jb.prior.Isotropic(1e-10),
        noise_variance=1e-6,
    )

    def features(row):
        first, second = map(functools.partial(precise, 7), row)
        return [1] + [a * b for a in first for b in second]

    axis = np.linspace(0, 1, 41)
    mean, variance = precise_posterior(features, X, y, 1e-10, 1e-8, mesh(axis[::8], axis[::8]))
    for where in (jb.Grid(axis, axis), mesh(axis, axis)):
        latent = post.latent(where)
        assert (latent.variance > 0).all()
        assert_allclose(latent.variance.reshape(41, 41)[::8, ::8].ravel(), variance, rtol=1e-6)
        error = latent.mean.reshape(41, 41)[::8, ::8].ravel() - mean
        assert (np.abs(error) <= 1e-6 * (np.abs(mean) + np.sqrt(variance))).all()


@pytest.mark.parametrize(
    "factor",
    [Sine(0, 1, 16), even(16, 1.3), BSpline(0, 1, 16)],
    ids=["sines", "gaussians", "splines"],
)
def test_the_guard_holds_at_every_level_of_conditioning(factor, rng):
    basis, axis = Constant() + factor * factor, np.linspace(0.001, 0.999, 40)
    for side in (0.05, 0.5):
        X, y = rng.uniform(size=(2000, 2)) * [side, 1], rng.normal(size=2000)
        design, query = basis(X), basis(mesh(axis, axis))
        for precision in 10.0 ** -np.arange(0, 11):
            post = jb.fit(X, y, basis, prior=jb.prior.Isotropic(precision), noise_variance=1.0)
            upper = np.linalg.qr(np.r_[design, np.sqrt(precision) * np.eye(257)], mode="r")
            variance = (np.linalg.solve(upper.T, query.T) ** 2).sum(axis=0)
            assert_allclose(post.latent(jb.Grid(axis, axis)).variance.ravel(), variance, rtol=1e-6)
            assert_allclose(post.latent(mesh(axis, axis)).variance, variance, rtol=1e-6)


def test_sums_split_into_lanes_as_on_a_gpu_equal_the_dense_formula(rng, monkeypatch):
    monkeypatch.setattr("jbayes._solvers.dense.tiling.lanes", lambda rows, entries: 4)
    basis = Linear() + Sine(0, 1, 7) * Sine(0, 1, 6) + BSpline(0, 1, 70)
    X, y = rng.uniform(size=(3000, 2)), rng.normal(size=3000)
    post = jb.fit(X, y, basis, prior=jb.prior.Isotropic(2.0), noise_variance=0.5)
    assert_allclose(post.weights.mean, dense_posterior(basis(X), y, 2.0, 0.5).mean, atol=1e-9)
