import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense_posterior, difference_penalty, matern, mesh
from scipy import linalg, stats

import jbayes as jb
from jbayes.basis import BSpline, Constant, Gaussian, Linear, Polynomial, Sine
from jbayes.prior import Flat, Isotropic, Matern, Normal, Smooth, SquaredExponential


def assert_matches(post, dense):
    assert_allclose(post.weights.mean, dense.mean, atol=1e-8)
    assert_allclose(post.weights.covariance, dense.covariance, atol=1e-8)
    assert_allclose(post.log_evidence, dense.log_evidence, rtol=1e-9)


def test_unseen_directions_keep_the_prior_variance(rng):
    basis, x, y = Gaussian(np.linspace(0, 1, 20), 0.05), rng.uniform(size=10), rng.normal(size=10)
    post = jb.fit(x, y, basis, prior=Isotropic(0.25), noise_variance=0.1)
    assert_matches(post, dense_posterior(basis(x), y, 0.25, 0.1))
    assert_allclose(np.linalg.eigvalsh(post.weights.covariance)[10:], 4.0)


@pytest.mark.parametrize("rank", [4, 2])
def test_a_normal_prior_gives_the_marginal_normal(rank, rng):
    basis, x, y = Constant() + Polynomial(3), rng.uniform(1, 3, 30), rng.normal(5, 1, 30)
    mean, root = rng.normal(size=4), rng.normal(size=(4, rank))
    post = jb.fit(x, y, basis, prior=Normal(mean, root @ root.T), noise_variance=0.5)
    design, covariance = basis(x), root @ root.T
    marginal = design @ covariance @ design.T + 0.5 * np.eye(30)
    gain = np.linalg.solve(marginal, design @ covariance).T
    assert_allclose(post.log_evidence, stats.multivariate_normal(design @ mean, marginal).logpdf(y))
    assert_allclose(post.weights.mean, mean + gain @ (y - design @ mean), atol=1e-8)
    assert_allclose(post.weights.covariance, covariance - gain @ design @ covariance, atol=1e-8)


def test_centring_never_changes_the_model(rng):
    """Only a flat constant may absorb a shift, and only for terms whose prior allows it."""
    X, y = rng.uniform(2, 4, (40, 2)), rng.normal(7, 1, 40)
    basis = Constant() + Polynomial(2) + Linear(columns=1)
    for prior, precision, mean in [
        ([Flat(), Isotropic(2.0), Normal(1.5, 0.25)], [0, 2, 2, 4], [0, 0, 0, 1.5]),
        ([Isotropic(3.0), Flat(), None], [3, 0, 0, 0], [0, 0, 0, 0]),
        (None, [0, 0, 0, 0], [0, 0, 0, 0]),
    ]:
        dense = dense_posterior(basis(X), y, np.array(precision, float), 0.3, np.array(mean))
        assert_matches(jb.fit(X, y, basis, prior=prior, noise_variance=0.3), dense)
        assert_matches(jb.summarize(X, y, basis).fit(prior=prior, noise_variance=0.3), dense)


def test_smooth_is_the_difference_penalty_and_overlaps_are_constrained_away(rng):
    X, y = rng.uniform(size=(200, 2)), rng.normal(3, 1, 200)
    splines, prior = BSpline(0, 1, 7) * BSpline(0, 1, 6), Smooth(precision=[2.0, 0.3])
    penalty = 2 * np.kron(difference_penalty(7), np.eye(6)) + 0.3 * np.kron(
        np.eye(7), difference_penalty(6)
    )
    dense = dense_posterior(splines(X), y, penalty, 0.5)
    assert_matches(jb.fit(X, y, splines, prior=prior, noise_variance=0.5), dense)
    where = rng.uniform(-0.5, 1.5, (20, 2))
    for basis in (Constant() + splines, splines + Linear() + Constant()):
        latent = jb.fit(X, y, basis, prior=prior, noise_variance=0.5).latent(where)
        assert_allclose([latent.mean, latent.variance], dense.at(splines(where)), rtol=1e-8)


def test_additive_splines_share_one_constant(rng):
    X, y = rng.uniform(size=(100, 2)), rng.normal(size=100)
    basis = BSpline(0, 1, 8) + BSpline(0, 1, 6, column=1)
    post = jb.fit(X, y, basis, prior=[Smooth(3, 1.0), Smooth(1, 4.0)], noise_variance=1.0)
    design = basis(X)
    total = design.T @ design + linalg.block_diag(
        difference_penalty(8, 3), 4 * difference_penalty(6, 1)
    )
    hat = design @ np.linalg.pinv(total, rtol=1e-12) @ design.T
    assert_allclose(
        [post.latent(X).mean, post.latent(X).variance], [hat @ y, np.diag(hat)], atol=1e-9
    )


@pytest.mark.parametrize(
    ("sizes", "lengthscale"), [((300,), 0.7), ((44, 36), np.array([0.7, 1.0]))]
)
def test_spectral_priors_imply_their_kernels(sizes, lengthscale):
    basis = (
        Sine(-4, 4, sizes[0]) * Sine(-4, 4, sizes[1]) if len(sizes) > 1 else Sine(-4, 4, sizes[0])
    )
    points = mesh(*[np.linspace(-0.6, 0.6, 5)] * len(sizes))
    for nu in (1.5, 2.5, np.inf):
        prior = (
            SquaredExponential(lengthscale, 2.0) if nu == np.inf else Matern(nu, lengthscale, 2.0)
        )
        post = jb.fit(points, np.zeros(len(points)), basis, prior=prior, noise_variance=1e15)
        implied = basis(points) @ post.weights.covariance @ basis(points).T
        tolerance = 0.01 if (nu, len(sizes)) == (1.5, 2) else 1e-3
        assert_allclose(implied, matern(points, points, lengthscale, 2.0, nu), atol=tolerance)
        # What the basis is too coarse to hold comes back as variance.
        assert_allclose(post.latent(points).variance, 2.0, rtol=3e-4)


def test_unresolved_detail_is_noise_in_the_fit_and_variance_in_the_function(rng):
    x, y, basis = rng.uniform(size=50), rng.normal(size=50), Sine(-1, 2, 12)
    post = jb.fit(x, y, basis, prior=Matern(1.5, 0.2, 3.0), noise_variance=0.1)
    spectrum = stats.t(3, scale=1 / 0.2)
    remainder = 3.0 * 2 * spectrum.sf(12.5 * np.pi / 3)
    variances = 3.0 * 2 * np.pi * spectrum.pdf(np.arange(1, 13) * np.pi / 3)
    dense = dense_posterior(basis(x), y, 1 / variances, 0.1 + remainder)
    assert_matches(post, dense)
    assert_allclose(post.latent(x).variance, dense.at(basis(x))[1] + remainder, rtol=1e-8)
    assert_allclose(post.predict(x).variance - post.latent(x).variance, 0.1)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, 10.0])
def test_the_variance_above_the_top_frequency_is_a_student_tail_at_any_lengthscale(nu, x64):
    # Were it too small at vast lengthscales, a search would run there to escape paying for it.
    for lengthscale in 10.0 ** np.array([-3, -1, 0, 2, 6, 12]):
        found = Matern(nu, lengthscale, 3.0).remainder(Sine(0, 1, 16))
        tails = 2 * stats.t.sf(16.5 * np.pi * lengthscale, 2 * nu)
        assert_allclose(found, 3 * (tails + 1e-18), rtol=1e-6)
