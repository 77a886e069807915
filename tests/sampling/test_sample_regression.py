"""`jb.sample`, against quadrature, posteriordb and one fit for each draw."""

import json

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hierarchical.monte_carlo import assert_moments
from numpy.testing import assert_allclose
from scipy import stats

import jbayes as jb

LINE = jb.basis.Constant() + jb.basis.Linear()


def squared(distribution):
    """The distribution of a variance whose square root has `distribution`."""
    return dist.TransformedDistribution(distribution, dist.transforms.PowerTransform(2.0))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sblrc-blr", "sblri-blr", "kidiq-kidscore_momiq"])
def test_posteriordb(data, name):
    reference = json.loads((data / "posteriordb" / "reference.json").read_text())[name]
    table = pd.read_csv(data / "posteriordb" / f"{reference['data']}.csv")
    if name.startswith("sblr"):
        rows = table.drop(columns="y"), table["y"], jb.basis.Linear()
        options = {
            "prior": jb.prior.Isotropic(0.01),
            "noise_variance": squared(dist.HalfNormal(10)),
        }
    else:
        rows = table["mom_iq"], table["kid_score"], LINE
        options = {"noise_variance": squared(dist.HalfCauchy(2.5))}
    draws = jb.sample(jax.random.key(0), *rows, **options)
    ours = np.concatenate([draws["weights"], draws["noise_variance"][..., None] ** 0.5], axis=-1)
    assert draws.divergences == 0
    assert_moments(ours, *pd.DataFrame(reference["params"]).loc[["mean", "sd"]].to_numpy(), 10_000)


def test_flat_weights_give_the_student_t_of_the_reference_prior(rng):
    x = rng.uniform(1990, 2020, 9)
    y = np.c_[x + rng.normal(size=9), 1000 * rng.normal(size=9)]
    draws, post = jb.sample(0, x, y, LINE), jb.fit(x, y, LINE)
    assert draws["weights"].shape == (4, 1000, 2, 2)
    assert_moments(draws["weights"], post.weights.mean, post.weights.std)
    mixture, exact = draws.predict([2000, 2030]), post.predict([2000, 2030])
    assert_allclose(exact.cdf(mixture.quantile(0.99)), 0.99, atol=0.003)
    assert_allclose(exact.cdf(mixture.quantile(0.75)), 0.75, atol=0.008)
    assert_allclose(post.average(x).cdf(draws.average(x).quantile(0.9)), [0.9, 0.9], atol=0.008)
    assert draws.draw(0, 3)(x).shape == (3, 9, 2)


def test_ridge_regression_matches_quadrature(rng):
    x = rng.uniform(size=15)
    y, basis = np.sin(6 * x) + rng.normal(0, 0.3, 15), jb.basis.Gaussian([0, 0.3, 0.6, 1], 0.2)
    prior, design = jb.prior.Isotropic(dist.Gamma(2.0, 2.0)), basis(x)
    draws = jb.sample(0, x, y, basis, prior=prior, noise_variance=dist.InverseGamma(2.0, 0.2))
    grid = np.meshgrid(np.geomspace(5e-3, 15, 60), np.geomspace(5e-3, 4, 60))
    precision, noise = (axis.ravel() for axis in grid)
    kernel = np.multiply.outer(1 / precision, design @ design.T)
    covariance = kernel + np.multiply.outer(noise, np.eye(15))
    solved = np.linalg.solve(covariance, y)
    weight = np.exp(-0.5 * (np.linalg.slogdet(covariance)[1] + solved @ y))
    weight *= precision**2 * np.exp(-2 * precision) * noise**-2 * np.exp(-0.2 / noise)
    weight /= weight.sum()
    for name, values in (("precision", precision), ("noise_variance", noise)):
        assert_moments(draws[name], weight @ values, np.cov(values, aweights=weight, ddof=0) ** 0.5)
    mean = weight @ (solved @ design / precision[:, None])
    assert_allclose(draws.predict_mean(x), design @ mean, atol=0.005)


@pytest.fixture(scope="module", params=[pytest.param(8, marks=pytest.mark.slow), 16])
def mixed(request):
    """A few draws, and `jb.fit` under each. With 16 × 16 sines the rows count as few."""
    rng, sine = np.random.default_rng(0), jb.basis.Sine(-0.5, 1.5, request.param)
    X, basis = rng.uniform(size=(25, 2)), jb.basis.Constant() + sine * sine
    y = np.sin(4 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.1, 25)
    with pytest.warns(jb.ConvergenceWarning, match="ask for more draws"):
        draws = jb.sample(0, X, y, basis, chains=2, draws=20)
    names = "lengthscale", "variance", "noise_variance"
    return draws, [
        jb.fit(X, y, basis, prior=jb.prior.Matern(2.5, length, variance), noise_variance=noise)
        for length, variance, noise in zip(*(np.concatenate(draws[n]) for n in names), strict=True)
    ]


@pytest.mark.parametrize("method", ["latent", "predict", "average"])
def test_answers_are_the_mixture_of_one_fit_for_each_draw(mixed, method):
    (draws, fits), grid = mixed, jb.Grid(np.r_[0, 0.3, 0.5, 1, 1.3, 50], np.linspace(0, 1, 4))
    question = (grid, np.arange(24.0).reshape(6, 4)) if method == "average" else (grid,)
    mixture, *parts = (getattr(one, method)(*question) for one in (draws, *fits))
    means, stds = np.array([(part.mean, part.std) for part in parts]).swapaxes(0, 1)
    assert mixture.mean.shape == means.shape[1:]
    assert_allclose(mixture.mean, means.mean(axis=0), rtol=1e-6)
    assert_allclose(mixture.variance, (stds**2).mean(axis=0) + means.var(axis=0), rtol=1e-6)
    high = mixture.quantile(0.999)
    assert_allclose(stats.norm.sf(high, means, stds).mean(axis=0), 0.001, rtol=1e-5)
    assert ((high - mixture.mean) / mixture.std).max() > 1.05 * stats.norm.ppf(0.999)


def test_drawn_functions_have_the_mixtures_covariance(mixed):
    (draws, fits), at = mixed, np.array([[0.3, 0.3], [0.35, 0.3], [1.4, 0.5]])
    functions = draws.draw(0, 200)
    values, means = functions(at), np.array([fit.predict_mean(at) for fit in fits])
    covariance = np.mean([fit.covariance(at) for fit in fits], axis=0) + np.cov(means.T, ddof=0)
    white = np.linalg.solve(np.linalg.cholesky(covariance), (values - means.mean(axis=0)).T)
    assert (len(functions), values.shape) == (200, (200, 3))
    assert_allclose(white.mean(axis=1), 0, atol=0.25)
    assert_allclose(np.cov(white), np.eye(3), atol=0.4)
    assert_allclose(draws.draw(1, 2)(at)[:, :1], draws.draw(1, 2)(at[:1]))


@pytest.fixture(params=["independence", pytest.param("NUTS", marks=pytest.mark.slow)])
def either_sampler(request, monkeypatch):
    """A costly model takes the independence sampler, unless that gives up."""
    if request.param == "NUTS":
        monkeypatch.setattr("jbayes._sampling.front.run_independence", lambda *_: None)
    else:
        monkeypatch.setattr("jbayes._sampling.front.run_nuts", None)


def test_known_errors_beside_a_learned_noise_match_quadrature(rng, either_sampler):
    errors = rng.uniform(0.1, 2, 20)
    y, noise = rng.normal(0, np.hypot(errors, 1)), np.geomspace(1e-3, 30, 400)
    options = {"std_error": errors, "noise_variance": dist.LogNormal(), "chains": 2}
    draws = jb.sample(0, errors, y, jb.basis.Constant(), **options)
    precision = 1 / np.add.outer(noise, errors**2)
    total = precision.sum(axis=1)
    misfit = precision @ y**2 - (precision @ y) ** 2 / total + np.log(noise) ** 2
    weight = np.exp(0.5 * (np.log(precision).sum(axis=1) - np.log(total) - misfit))
    spread = np.cov(noise, aweights=weight, ddof=0) ** 0.5
    assert_moments(draws["noise_variance"], np.average(noise, 0, weight), spread)


def test_few_rows_under_many_weights_match_quadrature(rng, either_sampler):
    x, basis = rng.uniform(3, 4, 15), LINE + jb.basis.Gaussian(np.linspace(3, 4, 260), 0.1)
    y, design = np.sin(6 * x) + rng.normal(0, 0.3, 15), basis(x)
    prior = [jb.prior.Flat(), jb.prior.Flat(), jb.prior.Isotropic(dist.LogNormal(4.0, 1.0))]
    draws = jb.sample(0, x, y, basis, prior=prior, noise_variance=dist.InverseGamma(2.0, 0.2))
    grid = np.meshgrid(np.geomspace(1, 5e3, 50), np.geomspace(5e-3, 4, 50))
    precision, noise = (axis.ravel() for axis in grid)
    variances = np.c_[np.full((len(noise), 2), 1e4), np.outer(1 / precision, np.ones(260))]
    cross = design * variances[:, None, :]
    inverse = np.linalg.inv(cross @ design.T + np.multiply.outer(noise, np.eye(15)))
    weight = np.exp(0.5 * (np.linalg.slogdet(inverse)[1] - inverse @ y @ y))
    weight *= stats.norm.pdf(np.log(precision), 4) * noise**-2 * np.exp(-0.2 / noise)
    weight /= weight.sum()
    for name, values in (("precision", precision), ("noise_variance", noise)):
        logs = np.log(values)
        spread = np.cov(logs, aweights=weight, ddof=0) ** 0.5
        assert_moments(np.log(draws[name]), weight @ logs, spread)
    # The two flat weights, one proper weight, and the function at three rows.
    probes = np.vstack([np.eye(262)[[0, 1, 100]], design[:3]])
    cross = cross @ probes.T
    means = np.einsum("ki,kij->kj", inverse @ y, cross)
    within = variances @ probes.T**2 - (inverse @ cross * cross).sum(axis=1)
    spread = np.sqrt(weight @ (within + (means - weight @ means) ** 2))
    assert_moments(draws["weights"] @ probes.T, weight @ means, spread)


@pytest.mark.slow
def test_the_default_model_follows_the_units_and_compiles_once(rng, compilations):
    x = np.linspace(0, 1, 40)
    y = np.sin(5 * x) + rng.normal(0, 0.2, 40)
    plain = jb.sample(0, x, y)
    with compilations() as names:
        moved = jb.sample(1, 1e4 * x, 1e-6 * y + 3)
    assert (names, plain.divergences, moved.divergences) == ([], 0, 0)
    for name, factor in (("lengthscale", 1e4), ("variance", 1e-12), ("noise_variance", 1e-12)):
        assert np.median(moved[name]) / factor == pytest.approx(np.median(plain[name]), rel=0.1)
    curve = plain.latent(x)
    assert abs((curve.mean - np.sin(5 * x)) / curve.std).max() < 3


@pytest.mark.slow
def test_the_default_model_over_many_columns_keeps_its_trend(rng):
    X = rng.uniform(size=(30, 4))
    y = 5 * X[:, 0] + 0.1 * rng.normal(size=30)
    draws = jb.sample(0, X, y, prior=jb.prior.Matern(lengthscale=0.5), chains=2)
    assert [type(term).__name__ for term in draws.basis.terms] == ["Constant", "Linear", "Kernel"]
    slopes = draws["weights"].mean(axis=(0, 1))[1:5] / X.std(axis=0)
    np.testing.assert_allclose(slopes, [5, 0, 0, 0], atol=0.5)


@pytest.mark.slow
def test_a_kernel_basis_and_known_errors_match_the_exact_process(rng, either_sampler):
    x, errors, at = np.linspace(0, 1, 12), rng.uniform(0.05, 0.3, 12), np.array([0.33, 1.2])
    y, prior = np.sin(5 * x) + rng.normal(0, errors), dist.LogNormal(-1.5, 0.5)
    options = {"prior": jb.prior.SquaredExponential(prior, 1), "noise_variance": 0}
    draws = jb.sample(0, x, y, jb.basis.Kernel(x), **options, std_error=errors, chains=2)
    lengths, both = np.geomspace(0.02, 2, 300), np.r_[x, at]
    kernel = np.exp(-0.5 * (np.subtract.outer(both, both) / lengths[:, None, None]) ** 2)
    inverse, cross = np.linalg.inv(kernel[:, :12, :12] + np.diag(errors**2)), kernel[:, 12:, :12]
    weight = np.exp(0.5 * (np.linalg.slogdet(inverse)[1] - inverse @ y @ y))
    weight *= stats.norm.pdf(np.log(lengths), -1.5, 0.5)
    weight /= weight.sum()
    spread = np.cov(lengths, aweights=weight, ddof=0) ** 0.5
    assert_moments(draws["lengthscale"], weight @ lengths, spread)
    means, variances = cross @ inverse @ y, 1.04 - (cross @ inverse * cross).sum(axis=-1)
    found = draws.predict(at, std_error=0.2)
    assert_allclose(found.variance, weight @ (variances + (means - weight @ means) ** 2), rtol=0.05)
    assert_allclose(weight @ stats.norm.cdf(found.quantile(0.9), means, variances**0.5), 0.9, 0.01)


def test_hyperparameters_inside_a_basis_and_one_for_each_weight(rng):
    x = rng.uniform(size=60)
    y = 2 * np.exp(-0.5 * ((x - 0.5) / 0.1) ** 2) + rng.normal(0, 0.1, 60)
    basis = jb.basis.Gaussian([0.1, 0.5, 0.9], jb.Learn(0.2))
    draws = jb.sample(0, x, y, basis, prior=jb.prior.ARD(), chains=2)
    assert abs(draws["width"].mean() - 0.1) < 3 * draws["width"].std() < 0.02
    assert np.median(draws["precision"], axis=(0, 1)).argmin() == 1


def test_with_nothing_to_learn_the_weights_are_still_drawn(rng):
    x, y = rng.normal(size=(2, 9))
    y[4] = np.nan
    basis, options = jb.basis.Constant() + jb.basis.BSpline(-3, 3, 6), {"noise_variance": 2}
    options |= {"prior": jb.prior.Smooth(precision=3), "std_error": abs(x)}
    draws, post = jb.sample(0, x, y, basis, **options), jb.fit(x, y, basis, **options)
    assert_moments(draws["weights"], post.weights.mean, post.weights.std)
    assert "1 missing" in draws.summary()
    masked = jb.Grid(x).where(x > 0)
    assert_allclose(*(one.predict(masked, std_error=0.5).interval() for one in (draws, post)))


def test_bad_input_is_named(x64):
    with pytest.raises(jb.InputError, match="chains must be at least 1"):
        jb.sample(0, [1, 2, 3], [1, 2, 4], LINE, chains=0)
    with pytest.raises(jb.InputError, match="GB of memory"):
        jb.sample(0, [1, 2, 3], [1, 2, 4], LINE, draws=10**13)
    with pytest.raises(jb.SingularError, match="improper"):
        jb.sample(0, [1, 2], [1, 2], LINE)
    with pytest.raises(jb.InputError, match="outside jit"):
        jax.jit(lambda y: jb.sample(0, [1, 2, 3], y, LINE))(np.ones(3))
