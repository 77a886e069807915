"""Fits with far fewer rows than functions, which never form an M × M matrix."""

import functools
import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_posterior, matern, mesh
from scipy import optimize

import jbayes as jb
from jbayes.basis import Auto, Constant, Linear, Sine
from jbayes.prior import Flat, Isotropic, Matern, Normal

BASIS = Constant() + Linear(columns=0) + Sine(-1, 2, 16) * Sine(-1, 2, 16)
VARIANCES, MEANS = np.geomspace(1, 1e-3, 256), np.linspace(-0.1, 0.1, 256)
HELD = {"prior": [Flat(), Flat(), Normal(MEANS, VARIANCES)], "noise_variance": 0.01}
RNG = np.random.default_rng(1)
X, POINTS = RNG.uniform(size=(2, 30, 2))
Y = 50 + np.sin(4 * X[:, 0]) * X[:, 1] + 0.1 * RNG.normal(size=30)
WEIGHT, ERROR = np.arange(30) % 3 / 2 + 0.5, np.linspace(0, 0.2, 30)


def largest(post):
    return max(leaf.size for leaf in jax.tree.leaves(post))


def oracle(rows=slice(None), noise=0.01):
    noises, precision = noise + ERROR[rows] ** 2, np.r_[0, 0, 1 / VARIANCES]
    found = dense_posterior(
        BASIS(X[rows]), Y[rows], precision, noises / WEIGHT[rows], np.r_[0, 0, MEANS]
    )
    copies = (WEIGHT[rows] - 1) @ np.log(2 * np.pi * noises) + np.log(WEIGHT[rows]).sum()
    return found._replace(log_evidence=found.log_evidence - copies / 2)


@pytest.fixture(scope="module")
def post():
    return jb.fit(X, Y, BASIS, sample_weight=WEIGHT, std_error=ERROR, **HELD)


def test_the_weights_and_the_evidence_are_those_of_the_dense_formula(post):
    wanted, design = oracle(), BASIS(X)
    assert largest(post) < BASIS.size**2 / 4
    assert_allclose(post.log_evidence, wanted.log_evidence, rtol=1e-10)
    assert_allclose(post.weights.mean, wanted.mean, atol=1e-9)
    assert_allclose(post.weights.covariance, wanted.covariance, atol=1e-10)
    leverage = wanted.at(design)[1] * WEIGHT / (0.01 + ERROR**2)
    assert_allclose(post.summary().effective_degrees_of_freedom, leverage.sum())
    shares = WEIGHT / (0.01 + ERROR**2)
    misfit, spread = Y - design @ wanted.mean, Y - np.average(Y, weights=shares)
    assert_allclose(post.summary().r_squared, 1 - shares @ misfit**2 / (shares @ spread**2))


def test_points_grids_and_terms_match_the_dense_formula(post):
    wanted, axes = oracle(), (np.linspace(0, 1, 23), np.linspace(0, 1, 19))
    for where, points in ((POINTS, POINTS), (jb.Grid(*axes), mesh(*axes))):
        found = post.latent(where)
        moments = found.mean.ravel(), found.variance.ravel()
        assert_allclose(moments, wanted.at(BASIS(points)), rtol=1e-8)
    design = BASIS(POINTS)
    joint = design @ wanted.covariance @ design.T
    assert_allclose(post.covariance(POINTS), joint, atol=1e-10)
    assert_allclose(post.average(POINTS).variance, joint.mean(), rtol=1e-8)
    assert_allclose(post.term(2, POINTS).variance, wanted.at(design * (np.arange(258) > 1))[1])


def test_draws_have_the_joint_covariance(post):
    joint, draws = post.covariance(POINTS), post.draw(0, 4000)(POINTS)
    scale = np.sqrt(np.outer(np.diag(joint), np.diag(joint)))
    assert_allclose(np.cov(draws.T) / scale, joint / scale, atol=0.08)


def test_a_row_is_left_out_exactly(post):
    found = post.loo(X, Y, sample_weight=WEIGHT, std_error=ERROR)
    mean, variance = oracle(slice(1, None)).at(BASIS(X[:1]))
    assert_allclose([found.mean[0], found.variance[0]], [mean[0], variance[0] + 0.01], rtol=1e-8)


def test_updates_stay_small_until_the_rows_are_many(post):
    def rows(part):
        return {"X": X[part], "y": Y[part], "sample_weight": WEIGHT[part], "std_error": ERROR[part]}

    found = jb.fit(**rows(slice(27)), basis=BASIS, **HELD)
    for k in range(27, 30):
        found = found.update(**rows(slice(k, k + 1)))
    assert largest(found) == largest(post)
    assert_allclose(found.log_evidence, post.log_evidence, rtol=1e-10)
    again = np.arange(120) % 30
    found, wanted = found.update(**rows(again)), oracle(np.r_[:30, again])
    assert_allclose(found.log_evidence, wanted.log_evidence, rtol=1e-9)
    assert_allclose(found.predict_mean(POINTS), BASIS(POINTS) @ wanted.mean, rtol=1e-9)


def test_files_and_pickles_are_small_and_answer_the_same(post, tmp_path):
    post.save(path := tmp_path / "few.jbayes")
    assert path.stat().st_size < 8 * BASIS.size**2 / 3
    for again in (jb.load(path), pickle.loads(pickle.dumps(post))):
        assert_array_equal(again.latent(POINTS).variance, post.latent(POINTS).variance)
        assert_array_equal(again.draw(0, 4000)(POINTS), post.draw(0, 4000)(POINTS))
        assert again.update(X[:1], Y[:1], std_error=ERROR[:1]).summary().rows == WEIGHT.sum() + 1


def test_a_wide_ridge_keeps_its_digits_under_any_noise(rng):
    design, y = rng.normal(size=(20, 300)), rng.normal(size=20)
    values = np.linalg.eigh(design @ design.T)
    for noise in (1.0, 1e-10):
        found = jb.fit(design, y, Linear(), prior=Isotropic(1.0), noise_variance=noise)
        wanted = values.eigenvectors**2 @ (
            noise * values.eigenvalues / (values.eigenvalues + noise)
        )
        assert_allclose(found.latent(design).variance, wanted, rtol=1e-6)


def kriging_evidence(kernel, y, noise):
    """The log evidence of a process beside a flat constant."""
    covariance, ones = kernel + np.diag(np.broadcast_to(noise, y.shape)), np.ones(len(y))
    by_y, by_ones = np.linalg.solve(covariance, np.c_[y, ones]).T
    misfit = y @ by_y - by_y.sum() ** 2 / by_ones.sum()
    volume = np.linalg.slogdet(covariance)[1] + np.log(by_ones.sum())
    return -0.5 * ((len(y) - 1) * np.log(2 * np.pi) + volume + misfit)


def test_auto_finds_the_mode_of_the_exact_process():
    def loss(logs):
        lengths, (variance, noise) = np.exp(logs[:2]), np.exp(logs[2:])
        hyperprior = -0.5 * np.sum((np.log(lengths / (0.3 * np.ptp(X, axis=0))) / 1.25) ** 2)
        hyperprior += 0.5 * (logs[2:].sum() - (variance / 4 + noise) / Y.var())
        return -hyperprior - kriging_evidence(matern(X, X, lengths, variance), Y - 50, noise)

    found = jb.fit(X, Y, prior=Matern())
    logs = np.log([*found.prior.lengthscale, found.prior.variance, found.noise_variance])
    assert loss(logs) < optimize.minimize(loss, np.log([0.3, 0.3, 0.1, 0.01])).fun + 0.01
    assert largest(found) < found.basis.size**2 / 4


def test_the_exact_process_gives_a_constant_its_proper_prior():
    found = jb.fit(X, Y, Constant() + Auto(), prior=[Isotropic(), Matern()])
    assert_allclose(found.prior[0].precision, 1 / 50**2, rtol=0.1)
    assert largest(found) < found.basis.size**2 / 4


def test_the_exact_process_finds_a_covariate_in_any_units():
    basis, priors = Constant() + Linear(columns=2) + Auto([0, 1]), [Flat(), Isotropic(), Matern()]
    found = jb.fit(np.c_[X, 1e-4 * POINTS[:, 0]], Y + 3 * POINTS[:, 0], basis, prior=priors)
    assert_allclose(found.weights.mean[1], 3e4, rtol=0.1)


def test_a_column_that_does_not_matter_gets_a_box_for_its_long_lengthscale(rng):
    X = rng.uniform(size=(64, 2))
    y = np.sin(25 * X[:, 0]) + 0.02 * rng.normal(size=64)
    found = jb.fit(X[:32], y[:32], prior=Matern())
    assert found.prior.lengthscale[1] > 3
    assert (
        np.mean(np.abs(found.predict_mean(X[32:]) - y[32:]) < 2 * found.predict(X[32:]).std) > 0.85
    )


@pytest.mark.parametrize("rows", [40, 200])
def test_weights_and_copies_count_once_in_the_search_and_fully_in_the_posterior(rows, rng):
    x, times = rng.uniform(size=rows), 1 + np.arange(rows) % 5
    y = np.sin(6 * x) + 0.3 * rng.normal(size=rows)
    fit = functools.partial(jb.fit, prior=Matern())
    plain, weighted = fit(x, y), fit(x, y, sample_weight=times)
    copied = fit(np.repeat(x, times), np.repeat(y, times))
    wanted = plain.update(x, y, sample_weight=times - 1)
    assert_allclose(np.sqrt(weighted.noise_variance), 0.3, rtol=0.2)
    assert_allclose(weighted.noise_variance, plain.noise_variance, rtol=5e-3)
    assert_allclose(weighted.log_evidence, wanted.log_evidence, atol=0.1)
    assert_allclose(copied.log_evidence, weighted.log_evidence, rtol=1e-8)


def test_rows_that_agree_by_chance_all_count(rng):
    x = np.repeat(np.linspace(0, 1, 10), 20)
    y = 1.0 * (rng.uniform(size=200) < np.where(x < 0.5, 0.1, 0.9))
    within = y.reshape(10, 20).var(axis=1, ddof=1).mean()
    assert_allclose(jb.fit(x, y, prior=Matern()).noise_variance, within, rtol=0.1)


def test_zeros_that_pile_up_at_repeated_sites_all_count(rng):
    x = np.repeat(np.linspace(0, 1, 10), 20)
    y = rng.exponential(size=200) * (rng.uniform(size=200) < 0.4)
    within = y.reshape(10, 20).var(axis=1, ddof=1).mean()
    assert_allclose(jb.fit(x, y, prior=Matern()).noise_variance, within, rtol=0.1)


@pytest.mark.parametrize("prior", [None, Matern()], ids=["plain call", "on a basis"])
def test_a_small_wave_on_a_huge_trend_is_not_called_noise(prior, rng):
    x, points = rng.uniform(size=(2, 200))
    found = jb.fit(x, 1e4 * x + np.sin(60 * x) + 0.05 * rng.normal(size=200), prior=prior)
    assert_allclose(np.sqrt(found.noise_variance), 0.05, rtol=0.2)
    assert np.median(np.abs(found.predict_mean(points) - 1e4 * points - np.sin(60 * points))) < 0.03
