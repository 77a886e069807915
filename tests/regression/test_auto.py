"""`Auto` on a basis, against the exact Gaussian process."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import exact_process, matern, mesh

import jbayes as jb
from jbayes._auto import sines
from jbayes.basis import Auto, Constant, Linear

MATERN = jb.prior.Matern()


def assert_matches_the_exact_process(X, y, points, **options):
    post = jb.fit(X, y, **{"prior": MATERN} | options)
    where = mesh(*np.linspace(X.min(axis=0), X.max(axis=0), points).reshape(points, -1).T)
    mean, covariance = exact_process(
        X, y, where, post.prior, post.noise_variance, getattr(post.prior, "nu", np.inf)
    )
    std, latent = np.sqrt(np.diag(covariance)), post.latent(where)
    assert post.converged
    assert np.abs((latent.mean - mean) / std).max() < 0.1
    assert np.abs(latent.std / std - 1).max() < 0.1


def test_mcycle(data):
    table = pd.read_csv(data / "mcycle" / "mcycle.csv")
    assert_matches_the_exact_process(table.times.to_numpy(), table.accel.to_numpy(), 300)


def test_meuse(data):
    table = pd.read_csv(data / "meuse" / "meuse.csv")
    assert_matches_the_exact_process(
        table[["x", "y"]].to_numpy(), np.log(table.zinc.to_numpy()), 30
    )


@pytest.mark.parametrize("noise", [1.0, 0.1, 0.01])
@pytest.mark.parametrize(
    "curve", [lambda x: np.sin(2 * np.pi * x), lambda x: 2 * x], ids=["sine", "line"]
)
def test_noisy_curves(curve, noise, rng):
    x = rng.uniform(size=200)
    assert_matches_the_exact_process(x, curve(x) + noise * rng.normal(size=200), 300)


@pytest.mark.parametrize(
    "prior", [jb.prior.Matern(1.5), jb.prior.SquaredExponential()], ids=["rough", "smooth"]
)
def test_other_kernels(prior, rng):
    x = rng.uniform(size=200)
    assert_matches_the_exact_process(
        x, np.sin(9 * x) + 0.2 * rng.normal(size=200), 300, prior=prior
    )


def test_three_columns(rng):
    X = rng.uniform(size=(120, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=120)
    assert_matches_the_exact_process(X, y, 8)


def test_a_smooth_array_is_not_given_thousands_of_sines(rng):
    def surface(X):
        return np.sin(X[:, 0]) * np.cos(X[:, 1])

    X = mesh(np.linspace(0, 3, 30), np.linspace(0, 4, 40))
    post, near = (
        jb.fit(X, surface(X), prior=MATERN),
        rng.uniform([-0.5, -0.5], [3.5, 4.5], size=(900, 2)),
    )
    found, inside = post.latent(near), ((near > 0) & (near < [3, 4])).all(axis=1)
    errors = np.abs(found.mean - surface(near))
    assert post.basis.size < 1000
    assert errors[inside].max() < 1e-3
    assert np.mean(errors < 2 * found.std) > 0.95


@pytest.mark.slow
def test_intervals_cover_data_simulated_from_the_prior(rng):
    hits = []
    for _ in range(200):
        x, lengthscale = rng.uniform(size=300), 0.3 * np.exp(np.clip(1.25 * rng.normal(), -1.5, 2))
        kernel = matern(x, x, lengthscale, 1.0) + 1e-10 * np.eye(300)
        truth = np.linalg.cholesky(kernel) @ rng.normal(size=300)
        noise = rng.uniform(0.1, 0.5)
        y = truth + noise * rng.normal(size=300)
        learned = jb.fit(x[:200], y[:200])
        known = jb.fit(
            x[:200], y[:200], prior=jb.prior.Matern(2.5, lengthscale, 1.0), noise_variance=noise**2
        )
        for found, actual in ((learned.predict(x[200:]), y), (known.latent(x[200:]), truth)):
            low, high = found.interval()
            hits.append(np.mean((low <= actual[200:]) & (actual[200:] <= high)))
    assert 0.94 <= np.mean(hits[0::2]) <= 0.96
    assert 0.94 <= np.mean(hits[1::2]) <= 0.96


@pytest.mark.parametrize("periods", [1, 10, 100])
def test_fast_oscillation_is_not_called_noise(periods, rng):
    x = rng.uniform(size=5000)
    truth = np.sin(2 * np.pi * periods * x)
    post = jb.fit(x, truth + 0.3 * rng.normal(size=5000))
    assert_allclose(np.sqrt(post.noise_variance), 0.3, rtol=0.05)
    assert np.std(post.predict_mean(x) - truth) < 0.12


def test_far_from_the_data_the_prior_returns(rng):
    x = rng.uniform(size=200)
    post = jb.fit(x, 5 + np.sin(15 * x) + 0.1 * rng.normal(size=200), prior=MATERN)
    far = post.latent([3, -2, 1e6])
    assert_allclose(far.mean, post.weights.mean[0], atol=1e-3)
    assert_allclose(far.variance, post.prior.variance + post.weights.variance[0], rtol=1e-3)
    on_the_way = post.latent(np.linspace(1, 3, 200)).std
    assert (on_the_way >= 0.75 * np.maximum.accumulate(on_the_way)).all()


def test_the_units_of_the_columns_do_not_matter(rng):
    X = rng.uniform(size=(100, 2))
    y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.5 * rng.normal(size=100)
    expected, moved = jb.fit(X, y).latent(X), X * [1e5, 1e-9] + [1e9, 0]
    found = jb.fit(moved, y).latent(moved)
    assert_allclose([found.mean, found.std], [expected.mean, expected.std], atol=1e-5)


def test_auto_takes_chosen_columns_and_bounds_beside_other_terms(rng):
    X = rng.uniform(size=(200, 2))
    y = np.sin(9 * X[:, 1]) + 3 * X[:, 0] + 0.1 * rng.normal(size=200)
    post = jb.fit(X, y, Constant() + Linear(columns=0) + Auto(columns=1, bounds=(0, 3)))
    assert abs(post.weights.mean[1] - 3) < 3 * post.weights.std[1] < 0.1
    assert post.basis.terms[2].high > 3


def test_detail_beyond_the_largest_basis_is_reported(rng, monkeypatch):
    monkeypatch.setattr(sines, "MOST_FUNCTIONS", 64)
    x = rng.uniform(size=5000)
    y = np.sin(400 * x) + 0.1 * rng.normal(size=5000)
    with pytest.warns(jb.ResolutionWarning, match="finer detail than 64 basis functions") as caught:
        post = jb.fit(x, y, prior=jb.prior.Matern())
    assert caught[0].filename == __file__
    assert_allclose(post.predict([0.5]).std, y.std(), rtol=0.05)


def test_the_plain_call_on_sines_is_the_exact_process_and_can_be_passed_back(rng):
    X = rng.uniform(size=(300, 2))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + 0.2 * rng.normal(size=300)
    assert_matches_the_exact_process(X, y, 20, prior=None)
    post = jb.fit(X, y)
    again = jb.fit(X, y, post.basis, prior=post.prior, noise_variance=post.noise_variance)
    assert_allclose(again.log_evidence, post.log_evidence, rtol=1e-9)


@pytest.mark.parametrize("prior", [None, MATERN], ids=["plain call", "on a basis"])
def test_many_smooth_rows_get_the_exact_process_and_compile_nothing(prior, rng, compilations):
    X = rng.uniform(size=(2000, 2))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + 0.2 * rng.normal(size=2000)
    with compilations() as names:
        assert_matches_the_exact_process(X, y, 20, prior=prior)
    assert not names


@pytest.mark.parametrize("prior", [None, MATERN], ids=["plain call", "on a basis"])
def test_a_wave_too_faint_for_neighbours_is_found_in_all_the_rows(prior, rng):
    x = rng.uniform(size=30_000)
    truth = 0.15 * np.sin(300 * x)
    post = jb.fit(x, truth + rng.normal(size=len(x)), prior=prior)
    assert np.std(post.predict_mean(x) - truth) < 0.7 * truth.std()


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_small_fine_term_is_found_beside_a_large_one(order, rng):
    X = rng.uniform(size=(500, 2))
    truth = 50 * np.sin(4 * X[:, 0]) + 0.2 * np.sin(60 * X[:, 1])
    basis = Constant() + Auto(order[0]) + Auto(order[1])
    post = jb.fit(X, truth + 0.05 * rng.normal(size=500), basis)
    assert_allclose(np.sqrt(post.noise_variance), 0.05, rtol=0.15)
    assert np.std(post.predict_mean(X) - truth) < 0.03


def test_a_search_by_differences_ends_where_one_by_derivatives_does(rng):
    x = rng.uniform(size=200)
    y = np.sin(9 * x) + 0.2 * rng.normal(size=200)
    prior = jb.prior.Matern(2.5, dist.LogNormal(-1.0, 1.0), dist.LogNormal(0.0, 1.0))
    options = {"prior": prior, "noise_variance": dist.LogNormal(-3.0, 1.0)}
    found = jb.fit(x, y, **options)
    wanted = jb.fit(x, y, found.basis, **options)
    assert_allclose(found.prior.lengthscale, wanted.prior.lengthscale, rtol=0.02)
    assert_allclose(found.noise_variance, wanted.noise_variance, rtol=0.002)
