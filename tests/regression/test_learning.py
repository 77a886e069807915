"""Empirical Bayes, against brute force on the dense evidence."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from oracles import dense_posterior, difference_penalty
from scipy import optimize, stats

import jbayes as jb
from jbayes.basis import BSpline, Constant, Gaussian, Linear, Polynomial, Sine
from jbayes.prior import Isotropic, Matern

CUBIC = Constant() + Polynomial(3)
BUMPS = Constant() + Gaussian(np.linspace(0, 1, 60), 0.03)


def noisy_sine(rng, rows=25):
    x = rng.uniform(size=rows)
    return x, np.sin(2 * np.pi * x) + 0.1 * rng.normal(size=rows)


def brute_force(log_evidence, *ranges, points=25):
    """The best value on a grid of logarithms, polished, and where it is."""
    best, value, *_ = optimize.brute(
        lambda u: -log_evidence(*np.exp(u)), ranges, Ns=points, full_output=True
    )
    return -value, np.exp(best)


@pytest.mark.parametrize("seed", range(5))
def test_the_cubic_reaches_the_best_evidence_of_a_scan(seed):
    x, y = noisy_sine(np.random.default_rng(seed))
    post, design = jb.fit(x, y, CUBIC, prior=Isotropic()), CUBIC(x)
    best, values = brute_force(
        lambda a, v: dense_posterior(design, y, a, v).log_evidence, (-12, 8), (-8, 2)
    )
    assert post.converged
    assert_allclose(post.log_evidence, best, atol=1e-6)
    assert_allclose([post.prior.precision, post.noise_variance], values, rtol=1e-2)


@pytest.mark.parametrize("rows", [25, 300, 9000], ids=["by rows", "by root", "by gram"])
def test_each_route_finds_the_optimum_with_either_part_held(rows, rng):
    x, y = noisy_sine(rng, rows)
    design, proper = BUMPS(x), np.arange(61) > 0

    def evidence(precision, noise):
        return dense_posterior(design, y, precision * proper, noise).log_evidence

    both = jb.fit(x, y, BUMPS)
    assert_allclose(
        both.log_evidence, brute_force(evidence, (-3, 5), (-8, 0), points=5)[0], atol=1e-5
    )
    held = jb.fit(x, y, BUMPS, noise_variance=0.05)
    assert_allclose(
        held.log_evidence, brute_force(lambda a: evidence(a, 0.05), (-5, 5))[0], atol=1e-5
    )
    held = jb.fit(x, y, BUMPS, prior=[None, Isotropic(30.0)])
    assert_allclose(
        held.log_evidence, brute_force(lambda v: evidence(30, v), (-9, 1))[0], atol=1e-5
    )


def test_smooth_learns_a_precision_for_each_axis(rng):
    X = rng.uniform(size=(400, 2))
    y = np.sin(7 * X[:, 0]) + X[:, 1] ** 2 + 0.1 * rng.normal(size=400)
    basis = BSpline(0, 1, 9) * BSpline(0, 1, 6)
    first, second = (
        np.kron(difference_penalty(9), np.eye(6)),
        np.kron(np.eye(9), difference_penalty(6)),
    )
    post, design = jb.fit(X, y, basis), basis(X)
    best, values = brute_force(
        lambda a, b, v: dense_posterior(design, y, a * first + b * second, v).log_evidence,
        (-3, 3),
        (0, 8),
        (-6, -3),
        points=4,
    )
    assert_allclose(post.log_evidence, best, atol=1e-5)
    assert_allclose([*post.prior.precision, post.noise_variance], values, rtol=1e-2)


def test_learned_values_reproduce_the_fit_and_are_an_optimum(rng):
    x, y = noisy_sine(rng, 60)
    post = jb.fit(x, y, Constant() + Sine(-1, 2, 40))

    def refit(lengthscale, variance, noise):
        return jb.fit(
            x, y, post.basis, prior=Matern(2.5, lengthscale, variance), noise_variance=noise
        )

    learned = post.prior.lengthscale, post.prior.variance, post.noise_variance
    assert_allclose(refit(*learned).latent([0.3, 1.5]).std, post.latent([0.3, 1.5]).std, rtol=1e-9)
    best, _ = brute_force(lambda *v: refit(*v).log_evidence, (-3, 1), (-2, 3), (-6, -2), points=5)
    assert_allclose(post.log_evidence, best, atol=1e-5)


def test_bounds_hold_and_starts_are_used(rng):
    x, y = noisy_sine(rng)
    free = jb.fit(x, y, CUBIC, prior=Isotropic())
    started = jb.fit(x, y, CUBIC, prior=Isotropic(jb.Learn(0.01)), noise_variance=jb.Learn(0.02))
    assert_allclose(started.log_evidence, free.log_evidence, atol=1e-7)
    bounded = jb.fit(x, y, CUBIC, prior=Isotropic(), noise_variance=jb.Learn(bounds=(0.05, 0.1)))
    assert free.noise_variance < 0.05
    assert bounded.converged
    assert_allclose(bounded.noise_variance, 0.05, rtol=1e-5)


def test_a_hyperprior_gives_the_mode_in_log_space_and_stays_out_of_the_evidence(rng):
    x, y = noisy_sine(rng)
    post, design = (
        jb.fit(x, y, CUBIC, prior=Isotropic(0.01), noise_variance=dist.Gamma(20.0, 100.0)),
        CUBIC(x),
    )

    def evidence(noise):
        return dense_posterior(design, y, 0.01, noise).log_evidence

    _, (mode,) = brute_force(
        lambda v: evidence(v) + stats.gamma(20, scale=0.01).logpdf(v) + np.log(v), (-6, 1)
    )
    assert_allclose(post.noise_variance, mode, rtol=1e-3)
    assert_allclose(post.log_evidence, evidence(post.noise_variance))


@pytest.mark.parametrize(
    "basis",
    [None, Constant() + Linear(), BUMPS, BSpline(0, 1, 12)],
    ids=["auto", "line", "bumps", "splines"],
)
def test_the_units_of_y_do_not_matter(basis, rng):
    x, y = noisy_sine(rng, 100)
    y = (y + 1e9) - 1e9  # so that the shift below is exact
    expected = jb.fit(x, y, basis).predict([0.2, 0.9])
    for scale, shift in ((1e6, 0), (1e-6, 0), (1, 1e9)):
        found = jb.fit(x, scale * y + shift, basis).predict([0.2, 0.9])
        assert_allclose((found.mean - shift) / scale, expected.mean, atol=1e-5)
        assert_allclose(found.std / scale, expected.std, rtol=1e-5)


@pytest.mark.parametrize(
    "basis",
    [None, Constant() + Linear(), BUMPS, BSpline(0, 1, 12)],
    ids=["auto", "line", "bumps", "splines"],
)
def test_degenerate_responses_give_finite_sensible_fits(basis, rng):
    x = np.linspace(0, 1, 100)
    for y in (np.zeros(100), np.full(100, 0.1), np.full(100, -3e8)):
        found = jb.fit(x, y, basis).predict([0.5])
        assert_allclose(found.mean, y[0], atol=1e-20)
        assert 0 <= found.std <= 1e-12 * abs(y[0]) + 1e-20
    assert_allclose(jb.fit(x, 1 + 2 * x, basis).predict([0.5]).interval(), 2, atol=0.01)
    noise = jb.fit(x, rng.normal(size=100), basis)
    assert 0.6 < noise.noise_variance < 1.4
    assert np.abs(noise.predict_mean(x)).max() < 0.6


def test_a_search_that_stops_short_is_reported(rng):
    class Cliff(dist.Exponential):
        """Undefined below 0.3, where the evidence is still rising."""

        def log_prob(self, value):
            return 0 * jnp.log(value - 0.3)

    with pytest.warns(jb.ConvergenceWarning, match="converged is False"):
        post = jb.fit(*noisy_sine(rng), CUBIC, prior=Isotropic(0.01), noise_variance=Cliff(1.0))
    assert not post.converged


def test_a_lengthscale_stops_at_the_width_of_its_box(rng):
    X, grid = rng.uniform(size=(60, 2)), jb.Grid([0, 0.5, 1], [0, 0.5, 1])
    y, basis = 2 * X[:, 0] + 0.2 * rng.normal(size=60), Constant() + Sine(-1, 2, 6) * Sine(-2, 2, 6)
    post = jb.fit(X, y, basis)
    assert (post.prior.lengthscale <= [3, 4]).all()
    assert post.latent(grid).std.max() < 0.3
    free = jb.fit(X, y, basis, prior=Matern(lengthscale=jb.Learn(bounds=(None, [30, 40]))))
    assert free.prior.lengthscale.max() > 4


def test_few_inducing_points_fit_rows_with_no_noise(rng):
    X = rng.uniform(size=(60, 2))
    y = np.sin(4 * X[:, 0]) + X[:, 1]
    for length in np.geomspace(0.2, 2, 8):
        post = jb.fit(X, y, Constant() + jb.basis.Kernel(X[:12]), prior=Matern(lengthscale=length))
        found = post.predict(X)
        assert (abs(found.mean - y) < 4 * found.std).all()
        assert found.std.mean() < y.std() / 2


def test_an_infinitely_smooth_process_fits_rows_with_no_noise(rng):
    x, between = rng.uniform(size=60), np.linspace(0.1, 0.9, 9)
    post = jb.fit(
        x, np.sin(6 * x), Constant() + Sine(-1, 2, 32), prior=jb.prior.SquaredExponential(0.35)
    )
    found = post.latent(between)
    assert (abs(found.mean - np.sin(6 * between)) < 3 * found.std).all()
    assert found.std.max() < 1e-7
