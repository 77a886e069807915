"""What a posterior can be asked, against dense formulas and against its other answers."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_posterior, exact_process, matern, mesh

import jbayes as jb
from jbayes.basis import Auto, BSpline, Constant, Custom, Kernel, Linear, Polynomial, Sine
from jbayes.prior import Isotropic, Matern, Smooth

X = np.random.default_rng(0).uniform(size=(60, 2))
Y = np.sin(4 * X[:, 0]) + X[:, 1] + 0.1 * np.random.default_rng(1).normal(size=60)
PROCESS = Matern(2.5, [0.4, 0.6], 1.5)
MODELS = {
    "sines": (Constant() + Sine(-0.8, 1.8, 12) * Sine(-1, 2, 10), PROCESS, 0.01),
    "kernel": (Constant() + Kernel(X[:20]), PROCESS, 0.01),
    "splines": (
        Constant() + Linear() + BSpline(0, 1, 7) * BSpline(0, 1, 6),
        Smooth(precision=3.0),
        0.01,
    ),
    "student": (Constant() + Polynomial(3) + Linear(columns=1), None, None),
}
# Inside the data, between it and the edge of the sines' box, and far away.
PLACES = np.array([[0.3, 0.4], [0.33, 0.45], [1.3, 0.5], [1.4, 0.6], [-0.3, 1.5], [5.0, 0.5]])


@functools.cache
def fitted(name, rows=None):
    basis, prior, noise = MODELS[name]
    return jb.fit(X[:rows], Y[:rows], basis, prior=prior, noise_variance=noise)


@pytest.mark.parametrize("name", MODELS)
def test_covariance_average_and_draws_agree_with_latent(name):
    post, weights = fitted(name), np.arange(1.0, 7)
    latent, covariance = post.latent(PLACES), post.covariance(PLACES)
    assert_allclose(np.diag(covariance), latent.variance, rtol=1e-8)
    average = post.average(PLACES, weights)
    assert_allclose(average.mean, weights @ latent.mean / 21)
    assert_allclose(average.variance, weights @ covariance @ weights / 21**2, rtol=1e-8)
    values = post.draw(jax.random.key(0), 4000)(PLACES)
    assert_allclose((values.mean(axis=0) - latent.mean) / latent.std, 0, atol=0.06)
    assert_allclose(
        (np.cov(values.T) - covariance) / np.outer(latent.std, latent.std), 0, atol=0.08
    )


@pytest.mark.parametrize("name", ["sines", "splines"])
@pytest.mark.slow
def test_grids_give_the_draws_and_averages_of_their_points(name, rng):
    post, a, b = fitted(name), np.linspace(-0.5, 2.5, 23), np.linspace(0, 1.2, 17)
    functions, weights = post.draw(3, 2), rng.uniform(size=(23, 17))
    assert_allclose(functions(jb.Grid(a, b)).reshape(2, -1), functions(mesh(a, b)), atol=1e-9)
    mask = weights > 0.3
    found, expected = (
        post.average(jb.Grid(a, b).where(mask), weights),
        post.average(mesh(a, b), (weights * mask).ravel()),
    )
    assert_allclose([found.mean, found.std], [expected.mean, expected.std], rtol=1e-9)
    slopes = post.derivative(jb.Grid(a, b), 1)
    assert_allclose(slopes.variance.ravel(), post.derivative(mesh(a, b), 1).variance, rtol=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_differences_of_the_mean_and_covariance(name):
    post, step = fitted(name), np.array([1e-4, 0])
    both = np.r_[PLACES + step, PLACES - step]
    difference = np.c_[np.eye(6), -np.eye(6)] / 2e-4
    slope = post.derivative(PLACES, column=0)
    assert_allclose(slope.mean, difference @ post.predict_mean(both), rtol=1e-5, atol=1e-8)
    assert_allclose(
        slope.variance, np.diag(difference @ post.covariance(both) @ difference.T), rtol=1e-4
    )


def test_draws_are_reusable_and_differentiable(x64):
    functions, point = fitted("sines").draw(0, 3), np.array([1.2, 0.5])
    assert_array_equal(functions(PLACES), functions(PLACES))
    slope = jax.jit(jax.jacobian(lambda x: functions(x[None])[:, 0]))(point)
    steps = 1e-5 * np.eye(2)
    assert_allclose(slope, (functions(point + steps) - functions(point - steps)) / 2e-5, rtol=1e-5)


def test_far_from_the_data_the_covariance_is_the_kernel():
    post, far = fitted("sines"), 7 + np.linspace(0, 1, 6)[:, None] * [1.0, 0.5]
    expected = matern(far, far, PROCESS.lengthscale, 1.5) + post.weights.variance[0]
    assert_allclose(post.covariance(far), expected, atol=0.04)
    assert_allclose(post.derivative(far).variance, 1.5 * 5 / (3 * 0.4**2), rtol=0.06)


@pytest.mark.parametrize("name", ["sines", "splines", "student"])
def test_loo_equals_refitting_without_each_row(name, rng):
    basis, prior, noise = MODELS[name]
    rows = {"sample_weight": rng.choice([0.5, 1, 2], 60)}
    if noise:
        rows["std_error"] = rng.uniform(0, 0.3, 60)
    loo = jb.fit(X, Y, basis, prior=prior, noise_variance=noise, **rows).loo(X, Y, **rows)
    for k in (0, 7, 31):
        without = jb.fit(
            X,
            np.where(np.arange(60) == k, np.nan, Y),
            basis,
            prior=prior,
            noise_variance=noise,
            **rows,
        )
        expected = without.predict(X[[k]], std_error=rows["std_error"][k] if noise else None)
        assert_allclose([loo.mean[k], loo.std[k]], np.r_[expected.mean, expected.std], rtol=1e-8)
        assert_allclose(loo.log_prob(Y)[k], expected.log_prob(Y[k]), rtol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_update_equals_one_fit(name):
    post, whole = fitted(name, 25).update(X[25:26], Y[25:26]).update(X[26:], Y[26:]), fitted(name)
    assert_allclose(post.log_evidence, whole.log_evidence, rtol=1e-9)
    assert_allclose(post.predict(PLACES).interval(), whole.predict(PLACES).interval(), rtol=1e-7)
    assert_allclose(post.summary().r_squared, whole.summary().r_squared)


def test_update_refuses_rows_that_auto_made_no_room_for(rng):
    x = rng.uniform(size=200)
    post = jb.fit(x, np.sin(15 * x) + 0.1 * rng.normal(size=200))
    assert post.update([1.02], [0.4]).summary().rows == 201
    with pytest.raises(jb.InputError, match=r"Auto\(bounds="):
        post.update([post.basis.terms[1].high - 0.01], [0.0])


def test_terms_add_up_and_additive_curves_are_centred():
    basis = Constant() + BSpline(0, 1, 9) + Linear(columns=1)
    post = jb.fit(X, Y, basis)
    terms, design = [post.term(k, X) for k in range(3)], basis(X)
    assert_allclose(sum(term.mean for term in terms), post.predict_mean(X))
    assert_allclose(terms[1].mean.sum(), 0, atol=1e-10)
    curve = design[:, 1:10]
    assert_allclose(
        terms[1].variance, np.diag(curve @ post.weights.covariance[1:10, 1:10] @ curve.T)
    )
    assert_allclose(terms[2].std, X[:, 1] * post.weights.std[-1])
    assert_allclose(fitted("sines").term(1, PLACES[-1:]).variance, 1.5)


def test_the_summary_has_the_trace_of_the_hat_matrix_and_r_squared():
    basis, y = Constant() + Polynomial(6), np.where(np.arange(60) < 4, np.nan, Y)
    summary = jb.fit(X, y, basis, prior=[None, Isotropic(0.5)], noise_variance=0.1).summary()
    design = basis(X[4:])
    fit, variance = dense_posterior(design, Y[4:], 0.5 * (np.arange(7) > 0), 0.1).at(design)
    assert_allclose(summary.effective_degrees_of_freedom, variance.sum() / 0.1)
    assert_allclose(summary.r_squared, 1 - np.mean((Y[4:] - fit) ** 2) / Y[4:].var())
    assert "56 rows, with 4 more missing" in summary


@pytest.mark.parametrize(
    "covariate",
    [Linear(columns=["z"]), Polynomial(2, column="z") * Linear(columns="a"), Custom(jnp.sin)],
    ids=["linear", "interaction", "custom"],
)
def test_rasters_and_masks_give_the_results_of_their_points(covariate, rng):
    table = pd.DataFrame({"z": rng.normal(size=60), "a": X[:, 0], "b": X[:, 1]})
    basis = Constant() + Sine(-1, 2, 9, column="a") * Sine(-1, 2, 8, column="b") + covariate
    post = jb.fit(
        table, Y + table.z, basis, prior=Matern(2.5, 0.5, 1.0), noise_variance=jb.Learn(0.1)
    )
    a, b, mask = np.linspace(0, 1.5, 31), np.linspace(0, 1, 19), rng.uniform(size=(19, 31)) > 0.3
    raster = np.where(mask, rng.normal(size=mask.shape), np.nan)
    grid, points = (
        jb.Grid(b=b, a=a).with_columns(z=raster),
        np.c_[raster.ravel(), mesh(b, a)[:, ::-1]][mask.ravel()],
    )
    found, expected = post.predict(grid.where(mask)), post.predict(points)
    assert_array_equal(np.isnan(found.sf(0)), ~mask)
    assert_allclose([found.mean[mask], found.std[mask]], [expected.mean, expected.std], rtol=1e-8)
    assert_allclose(post.average(grid.where(mask)).std, post.average(points).std)
    with pytest.raises(jb.InputError, match=r"z is nan in cell .* grid.where"):
        post.predict(grid)


@pytest.mark.slow
def test_meuse_zinc_on_its_masked_grid(data):
    sites, cells = (pd.read_csv(data / "meuse" / name) for name in ("meuse.csv", "meuse_grid.csv"))
    raster = cells.pivot(index="x", columns="y", values="dist")
    grid = jb.Grid(x=raster.index, y=raster.columns).with_columns(dist=raster).where(raster.notna())
    inputs, zinc = sites[["x", "y", "dist"]], np.log(sites.zinc)
    post = jb.fit(inputs, zinc, Constant() + Auto(columns=[0, 1]) + Linear(columns=[2]))
    assert post.weights.interval()[1][-1] < 0
    risk, near = post.predict(grid).sf(np.log(500)), raster.to_numpy() < 0.05
    assert np.isfinite(risk).sum() == len(cells)
    assert risk[near].mean() > 0.5 > 0.05 > risk[raster.to_numpy() > 0.5].mean()
    covariance, area = post.covariance(cells[["x", "y", "dist"]]), post.average(grid)
    assert_allclose(area.variance, covariance.mean(), rtol=1e-6)
    assert area.std > 5 * np.sqrt(np.trace(covariance)) / len(cells)


@pytest.mark.parametrize("nu", [0.5, 2.5, np.inf])
def test_a_kernel_at_every_row_is_the_exact_process(nu):
    prior = (
        jb.prior.SquaredExponential([0.2, 0.3], 1.5)
        if nu == np.inf
        else Matern(nu, [0.4, 0.6], 1.5)
    )
    post = jb.fit(X, Y, Constant() + Kernel(X), prior=prior, noise_variance=0.01)
    mean, covariance = exact_process(X, Y, PLACES, prior, 0.01, nu)
    assert_allclose(post.latent(PLACES).mean, mean, atol=1e-4)
    assert_allclose(post.latent(PLACES).variance, np.diag(covariance), rtol=1e-4)


def test_outputs_with_different_kinds_of_prior_list_them_apart():
    x = np.linspace(0, 1, 20)
    priors = jb.prior.Flat(), jb.prior.Isotropic(2.0)
    fits = [jb.fit(x, x, jb.basis.Linear(), prior=p, noise_variance=0.1) for p in priors]
    # As when Auto holds one output on sines and another at its rows.
    both = jb.Posterior(fits[0]._latents + fits[1]._latents, fits[0]._columns, True, False)
    assert tuple(map(type, both.prior)) == tuple(map(type, priors))
    assert both.prior[1].precision == 2
