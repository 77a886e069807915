"""Rows that come in chunks, on a grid, with known errors, or as many outputs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import dense_posterior, mesh
from scipy import optimize

import jbayes as jb
from jbayes._data.rows import Cells, as_cells
from jbayes.basis import BSpline, Constant, Gaussian, Linear, Polynomial, Sine
from jbayes.prior import Isotropic, Matern

CUBIC = Constant() + Polynomial(3)
BUMPS = Constant() + Gaussian(np.linspace(0, 1, 10), 0.1)


def test_chunks_equal_one_fit_and_keep_the_callers_precision(rng):
    x, y, weight, dtypes = rng.uniform(size=500), rng.normal(size=500), rng.uniform(size=500), set()

    def chunks():
        for part in np.split(np.arange(500), [0, 1, 200, 350]):
            dtypes.add(jnp.zeros(1).dtype)
            yield x[part], y[part], weight[part]

    post, whole = jb.fit(chunks(), basis=CUBIC), jb.fit(x, y, CUBIC, sample_weight=weight)
    assert_allclose(post.weights.interval(), whole.weights.interval(), rtol=1e-9)
    assert dtypes == {np.dtype("float32")}
    with pytest.raises(jb.InputError, match="In chunk 1: X has nan in row 0"):
        jb.fit([(x, y), ([np.nan], [1.0])], basis=CUBIC)


def test_chunks_that_can_be_reread_keep_their_digits(rng):
    x, basis = rng.uniform(0, 0.5, 20_000), Gaussian(np.linspace(0, 1, 50), 0.05)
    options = {"basis": basis, "prior": Isotropic(1e-10), "noise_variance": 1e-4}
    chunks = [(part, np.sin(part)) for part in np.split(x, 2)]
    expected = jb.fit(x, np.sin(x), **options).latent(x[:9]).variance
    assert_allclose(jb.fit(chunks, **options).latent(x[:9]).variance, expected, rtol=1e-6)


def test_gridded_data_equals_its_rows(rng):
    a, b = np.linspace(0, 1, 40), np.sort(rng.uniform(size=30))
    y = np.where(rng.uniform(size=(40, 30)) < 0.2, np.nan, rng.normal(size=(40, 30)))
    basis = (
        Constant()
        + Linear()
        + Sine(-1, 2, 12) * BSpline(0, 1, 7)
        + Gaussian([0, 0.1, 1], 0.3, column=1)
    )
    post, seen = (
        jb.fit(jb.Grid(a, b), y, basis, prior=Isotropic(2.0), noise_variance=jb.Learn()),
        ~np.isnan(y.ravel()),
    )
    dense = dense_posterior(basis(mesh(a, b)[seen]), y.ravel()[seen], 2.0, post.noise_variance)
    assert_allclose(post.weights.mean, dense.mean, atol=1e-9)
    assert_allclose(post.log_evidence, dense.log_evidence)
    assert post.loo(jb.Grid(a, b), y).mean.shape == (40, 30)


def test_rows_that_list_a_grid_are_recognised_in_either_order(rng):
    a, b = np.linspace(0, 1, 500), rng.uniform(size=300)
    X, y, basis = (
        mesh(a, b)[:, ::-1],
        rng.normal(size=150_000),
        Constant() + Sine(-1, 2, 6) * Sine(-1, 2, 7),
    )
    assert isinstance(as_cells(X), Cells)
    assert isinstance(as_cells(mesh(a, b)), Cells)
    nearly = X.copy()
    nearly[77_777, 1] += 1e-12
    assert as_cells(nearly) is nearly
    post = jb.fit(X, y, basis, prior=Isotropic(1.0), noise_variance=jb.Learn(1.0))
    assert_allclose(
        post.weights.mean, dense_posterior(basis(X), y, 1.0, post.noise_variance).mean, atol=1e-8
    )


@pytest.mark.parametrize("noise", [0.0, 0.05, None], ids=["zero", "fixed", "learned"])
def test_known_errors_match_the_dense_formula(noise, rng):
    x, errors = rng.uniform(size=80), 10 ** rng.uniform(-3, 0, 80)
    y = 50 + np.sin(6 * x) + np.hypot(errors, 0.1 * (noise != 0)) * rng.normal(size=80)
    post, design = jb.fit(x, y, BUMPS, std_error=errors, noise_variance=noise), BUMPS(x)

    def dense(precision, variance):
        return dense_posterior(design, y, precision * (np.arange(11) > 0), variance + errors**2)

    found = dense(post.prior[1].precision, post.noise_variance)
    assert post.converged
    assert_allclose(post.log_evidence, found.log_evidence, rtol=1e-9)
    assert_allclose(
        post.predict(x, std_error=errors).variance,
        found.at(design)[1] + post.noise_variance + errors**2,
    )
    best = optimize.minimize(
        lambda u: -dense(np.exp(u[0]), np.exp(u[1]) if noise is None else noise).log_evidence,
        [0, -3],
        method="Nelder-Mead",
    )
    assert post.log_evidence > -best.fun - 1e-5


def test_known_errors_pass_through_summarize_and_update(rng):
    x, y, errors = (
        rng.uniform(size=40),
        rng.normal(size=40),
        rng.uniform(0.1, 1, 40) * (np.arange(40) >= 20),
    )
    dense, rest = dense_posterior(CUBIC(x), y, 0.0, 0.2 + errors**2), {"std_error": errors[20:]}
    merged = jb.summarize(x[:20], y[:20], CUBIC) + jb.summarize(
        x[20:], y[20:], CUBIC, noise_variance=0.2, **rest
    )
    for post in (
        merged.fit(noise_variance=0.2),
        jb.fit(x[:20], y[:20], CUBIC, noise_variance=0.2).update(x[20:], y[20:], **rest),
    ):
        assert_allclose(post.weights.covariance, dense.covariance, rtol=1e-8)
        assert_allclose(post.log_evidence, dense.log_evidence)
    with pytest.raises(jb.InputError, match="same noise_variance"):
        merged.fit(noise_variance=0.3)


def test_known_errors_in_the_default_model_and_a_fixed_process(rng):
    x, errors = rng.uniform(size=200), 10 ** rng.uniform(-2, 0, 200)
    y = np.sin(9 * x) + errors * rng.normal(size=200)
    post = jb.fit(x, y, std_error=errors, noise_variance=0)
    z = (post.latent(x).mean - np.sin(9 * x)) / post.latent(x).std
    assert 0.5 < z.std() < 1.5
    assert post.latent(x).std.mean() < 0.03
    again = jb.fit(
        x,
        y,
        post.basis,
        prior=Matern(2.5, post.prior.lengthscale, post.prior.variance),
        std_error=errors,
        noise_variance=0,
    )
    assert_allclose(again.log_evidence, post.log_evidence)


@pytest.mark.slow
def test_many_ragged_outputs_equal_separate_fits(rng):
    x = rng.uniform(size=50)
    y = np.sin(x[:, None] * np.arange(4.0, 24)) + 0.2 * rng.normal(size=(50, 20))
    y[np.arange(50)[:, None] >= np.arange(30, 50)] = np.nan
    post = jb.fit(x, y, BUMPS)
    later = post.update(x[:3], np.ones((3, 20)))
    for k in (0, 13):
        alone = jb.fit(x, y[:, k], BUMPS)
        assert_allclose(post.prior[1].precision[k], alone.prior[1].precision, rtol=1e-6)
        assert_allclose(post.predict(x).std[:, k], alone.predict(x).std, rtol=1e-6)
        assert_allclose(post.loo(x, y).mean[:, k], alone.loo(x, y[:, k]).mean, atol=1e-6)
        assert_allclose(
            later.weights.mean[:, k], alone.update(x[:3], np.ones(3)).weights.mean, atol=1e-6
        )
    assert post.draw(0, 3)(x).shape == (3, 50, 20)
    assert post.summary().missing.tolist() == list(range(20, 0, -1))
    y[:, 5] = np.nan
    with pytest.raises(jb.InputError, match="In output 5: There are no observations"):
        jb.fit(x, y, BUMPS)


def test_the_memory_of_a_gradient_does_not_grow_with_the_design(x64):
    def temporary(rows):
        def evidence(width, x):
            basis = Gaussian(np.linspace(0, 1, 100) ** 2, width)
            return jb.fit(x, x, basis, prior=Isotropic(1.0), noise_variance=1.0).log_evidence

        program = jax.jit(jax.grad(evidence)).lower(0.1, jax.ShapeDtypeStruct((rows,), float))
        return program.compile().memory_analysis().temp_size_in_bytes

    # An accelerator's chunks are large, so the bound is on growth: ten numbers to a row.
    assert temporary(8_000_000) - temporary(4_000_000) < 8 * 4_000_000 * 10
