"""Counts by Laplace's method, on both solvers, against statsmodels and against full matrices."""

import pickle

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from test_contract import LATTICE, MARKOV, NODES, term_covariance

import jbayes as jb
from jbayes._distributions.poisson import PoissonLogNormal
from jbayes.basis import BSpline, Categorical, Constant, Gaussian, Kernel, Linear, Polynomial, Sine
from jbayes.prior import Flat, Isotropic, Markov, Matern

POISSON = jb.likelihood.Poisson()
RANDOM = np.random.default_rng(1)
X = RANDOM.uniform(size=(120, 2))
Y = RANDOM.poisson(np.exp(1.5 * np.sin(5 * X[:, 0]) + X[:, 1]))
LINE = Constant() + Linear()


def laplace(features, covariance, y):
    """With a flat intercept first: the mode of the weights, their covariance, the log evidence."""
    design = np.c_[np.ones(len(y)), features]
    prior = np.pad(np.linalg.inv(covariance), (1, 0))

    def hessian(w):
        return design.T @ (np.exp(design @ w)[:, None] * design) + prior

    w = np.r_[np.log(y.mean()), np.zeros(len(covariance))]
    for size in [0.3] * 8 + [1] * 12:
        w += size * np.linalg.solve(hessian(w), design.T @ (y - np.exp(design @ w)) - prior @ w)
    joint = stats.poisson.logpmf(y, np.exp(design @ w)).sum() - w @ prior @ w / 2
    volumes = np.linalg.slogdet(hessian(w))[1] + np.linalg.slogdet(covariance)[1]
    return w, np.linalg.inv(hessian(w)), joint + (np.log(2 * np.pi) - volumes) / 2


def test_flat_weights_are_those_of_a_glm():
    counts, y = RANDOM.integers(1, 4, 120), np.where(np.arange(120) == 7, np.nan, Y)
    post = jb.fit(X, y, LINE, likelihood=POISSON, sample_weight=counts)
    seen = ~np.isnan(y)
    glm = sm.GLM(
        y[seen], sm.add_constant(X[seen]), sm.families.Poisson(), freq_weights=counts[seen]
    )
    glm = glm.fit(tol=1e-13)
    assert_allclose([post.weights.mean, post.weights.std], [glm.params, glm.bse], rtol=1e-7)
    assert (post.summary().rows, post.summary().missing) == (counts[seen].sum(), 1)
    assert "Poisson()" in post.summary()


def test_a_dense_fit_is_at_the_optimum_of_laplaces_evidence():
    basis = Gaussian(np.linspace(0, 1, 9), 0.15)
    post = jb.fit(X, Y, Constant() + basis, likelihood=POISSON)

    def at(log_precision):
        return laplace(basis(X), np.eye(9) * np.exp(-log_precision), Y)

    best = optimize.minimize_scalar(lambda u: -at(u)[2], (-1, 1), tol=1e-10).x
    mean, covariance, evidence = at(best)
    assert_allclose([post.prior[1].precision, post.log_evidence], [np.exp(best), evidence], 1e-5)
    assert_allclose(post.weights.mean, mean, atol=1e-5)
    assert_allclose(post.weights.covariance, covariance, atol=1e-5)


def test_detail_that_a_basis_misses_is_part_of_the_function():
    sines, prior = Sine(-1, 2, 6), Matern(1.5, 0.3, 1.2)
    post = jb.fit(X[:, 0], Y, Constant() + sines, prior=prior, likelihood=POISSON)
    with jax.enable_x64(True):
        variances = np.r_[np.exp(prior.log_variance(sines)), [prior.remainder(sines)] * 120]
    mean, _, evidence = laplace(np.c_[sines(X[:, 0]), np.eye(120)], np.diag(variances), Y)
    assert variances[-1] > 0.05
    assert_allclose([*post.weights.mean, post.log_evidence], [*mean[:7], evidence], rtol=1e-7)


def test_a_lattice_agrees_with_full_matrices():
    y = RANDOM.poisson(np.exp(1 + np.sin(5 * NODES[:, 0]) + NODES[:, 1]))
    post = jb.fit(NODES, y, Constant() + LATTICE, prior=MARKOV, likelihood=POISSON)
    mean, covariance, evidence = laplace(LATTICE(NODES), term_covariance("lattice"), y)
    assert_allclose(post.log_evidence, evidence, atol=1e-3)
    assert_allclose(
        [post.weights.mean, post.weights.variance], [mean, np.diag(covariance)], atol=1e-4
    )


MODELS = {
    "sines": (Sine(-1, 2, 8) * Sine(-1, 2, 4), lambda v: Matern(1.5, 0.4, v), 1e-3),
    "basis": (None, lambda v: Isotropic(1.0), 1e-3),
    "lattice": (LATTICE, lambda v: jb.prior.Markov(0.4, v, tilt=0, grain=0.2, grain_tilt=0), 0.03),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_nearby_hyperparameter_has_more_evidence(name):
    term, prior, slack = MODELS[name]

    def fit(value):
        basis = Constant() + (term or Gaussian(np.linspace(0, 1, 5), value))
        return jb.fit(X, Y, basis, prior=[Flat(), prior(value)], likelihood=POISSON)

    post = fit(None)
    found = post.prior[1].variance if term else post.basis.terms[1].width
    assert post.converged
    assert_allclose(fit(found).log_evidence, post.log_evidence)
    assert (
        max(fit(found * k).log_evidence for k in (0.8, 0.99, 1.01, 1.2)) < post.log_evidence + slack
    )


def test_the_gradient_has_its_implicit_term(monkeypatch):
    checked = []

    def check(objective, starts, *_, **__):
        point, steps = starts[0], 1e-4 * np.eye(starts.shape[1])
        wanted = [(objective(point + s).value - objective(point - s).value) / 2e-4 for s in steps]
        assert_allclose(objective(point).gradient, wanted, rtol=1e-4, atol=1e-5)
        checked.append(len(point))
        return point, objective(point), np.True_

    for module in ("dense", "lattice"):
        monkeypatch.setattr(f"jbayes._inference.{module}.maximise", check)
    jb.fit(X, Y, Constant() + MODELS["sines"][0], likelihood=POISSON)
    jb.fit(
        X,
        Y,
        Constant() + LATTICE,
        prior=Markov(tilt=0, grain=0.2, grain_tilt=0),
        likelihood=POISSON,
    )
    assert checked == [4, 3, 6]  # the first is the pilot fit, which has a noise


@pytest.mark.slow
def test_a_dense_fit_is_pure_under_jit_vmap_and_grad(x64):
    def level(y):
        post = jb.fit(X[:, 0], y, BSpline(0, 1, 7), likelihood=POISSON)
        return post.latent(np.array([0.3])).mean[0] + post.predict_mean(np.array([0.3]))[0]

    batch = np.stack([Y, Y + 1.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(level)))(batch)
    assert_allclose(values, list(map(level, batch)), rtol=1e-4)
    step = np.eye(120)[np.argmin(abs(X[:, 0] - 0.3))]
    difference = (level(batch[1] + step) - level(batch[1] - step)) / 2
    assert_allclose(slopes[1] @ step, difference, rtol=1e-3)


class Bernoulli(jb.likelihood.Likelihood):
    def log_density(self, y, f):
        return y * f - jnp.logaddexp(0, f)


def test_a_new_likelihood_needs_only_its_log_density(tmp_path):
    post = jb.fit(X, Y > 1, LINE, likelihood=Bernoulli())
    glm = sm.GLM(Y > 1, sm.add_constant(X), sm.families.Binomial()).fit(tol=1e-13)
    assert_allclose([post.weights.mean, post.weights.std], [glm.params, glm.bse], rtol=1e-7)
    with pytest.raises(jb.InputError, match="no predictive"):
        post.predict(X)
    with pytest.raises(jb.InputError, match="pickle it"):
        post.save(tmp_path / "fit.jbayes")
    assert_array_equal(pickle.loads(pickle.dumps(post)).latent(X).mean, post.latent(X).mean)


def test_predictions_are_counts_and_survive_saving(tmp_path):
    post = jb.fit(X, np.c_[Y, 2 * Y], BSpline(0, 1, 8), likelihood=POISSON)
    post.save(tmp_path / "fit.jbayes")
    found = jb.load(tmp_path / "fit.jbayes").predict(X)
    assert_allclose(found.mean, post.predict_mean(X))
    assert_allclose(found.mean.sum(axis=0), [Y.sum(), 2 * Y.sum()], rtol=1e-4)
    low, high = found.interval(0.9)
    assert (found.cdf(high) - found.cdf(low - 1) >= 0.9).all()
    assert low.min() == 0
    assert_allclose(found.cdf(3), sum(np.exp(found.log_prob(k)) for k in range(4)), atol=1e-10)


@pytest.mark.parametrize(("mean", "std"), [(-3, 2), (1, 0.01), (1, 0.5), (4, 1.5), (9, 0.02)])
def test_the_predictive_against_mpmath(mean, std):
    found = PoissonLogNormal(np.array(1.0 * mean), np.array(std**2.0))
    for p in (1e-6, 0.5, 1 - 1e-9):
        k = int(found.quantile(p))
        edges = [
            mean + std * np.linspace(-10, 10, 11),
            np.log1p(k) + np.r_[-8:9:2] / (k + 1) ** 0.5,
        ]

        def expected(function, edges=edges):
            points = np.unique(np.clip(np.concatenate(edges), mean - 10 * std, mean + 10 * std))
            return float(mpmath.quad(lambda f: mpmath.npdf(f, mean, std) * function(f), points))

        mass = expected(lambda f, k=k: mpmath.exp(k * f - mpmath.exp(f) - mpmath.loggamma(k + 1)))
        above = expected(lambda f, k=k: stats.poisson.sf(k, np.exp(float(f))))
        assert_allclose([np.exp(found.log_prob(k)), found.sf(k)], [mass, above], rtol=1e-5)
        assert found.cdf(k - 1) < p <= found.cdf(k)


def test_predicted_rates_of_groups_have_their_exact_means():
    # Under a flat prior on its logarithm, a rate is Gamma(total, rows).
    post = jb.fit([0, 1, 1, 2], [1, 5, 2, 90], Categorical(), prior=Flat(), likelihood=POISSON)
    assert_allclose(post.predict_mean([0, 1, 2]), [1, 3.5, 90], rtol=1e-3)
    assert_allclose(jb.fit([0], [3], Constant(), likelihood=POISSON).weights.mean, np.log([3]))


@pytest.mark.parametrize("width", [0.07, 0.02])
@pytest.mark.parametrize(
    "basis",
    [BSpline(0, 1, 12), Constant() + Sine(-0.5, 1.5, 40), Constant() + Polynomial(2)],
    ids=["splines", "sines", "parabola"],
)
def test_a_run_of_zeros_predicts_few_counts(basis, width):
    x = np.linspace(0, 1, 200)
    rate = 20 * np.exp(-0.5 * ((x - 0.5) / width) ** 2)
    y = np.random.default_rng(0).poisson(rate)
    expected = jb.fit(x, y, basis, likelihood=POISSON).predict_mean(x)
    assert_allclose(expected.sum(), y.sum(), rtol=0.01)
    assert expected[rate < 1e-3].sum() < 2


def test_predictions_maximise_the_variational_bound():
    basis, y = Gaussian(np.linspace(0, 1, 4), 0.3), np.where(X[:, 0] < 0.5, 0, Y + 1)
    design, lower = basis(X), np.tril_indices(4)

    def moments(numbers):
        root = np.zeros((4, 4))
        root[lower] = numbers[4:]
        return design @ numbers[:4], ((design @ root) ** 2).sum(axis=1), np.diag(root)

    def loss(numbers):
        mean, variance, diagonal = moments(numbers)
        fit = y @ mean - np.exp(mean + variance / 2).sum()
        return 0.01 * numbers @ numbers / 2 - np.log(abs(diagonal)).sum() - fit

    mean, variance, _ = moments(optimize.minimize(loss, np.r_[[0] * 4, np.eye(4)[lower] / 9]).x)
    found = jb.fit(X, y, basis, prior=Isotropic(0.01), likelihood=POISSON).predict(X)
    assert_allclose([found.log_mean, found.log_variance], [mean, variance], rtol=0.03, atol=2e-3)


def test_a_masked_cell_has_no_probabilities():
    grid = jb.Grid([0.2, 0.8], [0.2, 0.8]).where(np.eye(2, dtype=bool))
    found = jb.fit(X, Y, LINE, likelihood=POISSON).predict(grid)
    for answer in (found.cdf(-1), found.sf(-1), found.log_prob(-1), found.cdf(2)):
        assert_array_equal(np.isnan(answer), np.isnan(found.mean))


def test_a_kernel_with_many_points_is_the_exact_process():
    x, prior = X[:, 0], Matern(2.5, 0.4, 1.5)
    post = jb.fit(x, Y, Constant() + Kernel(x[:40]), prior=prior, likelihood=POISSON)
    r = 5**0.5 * abs(x[:, None] - x) / 0.4
    values, vectors = np.linalg.eigh(1.5 * (1 + r + r**2 / 3) * np.exp(-r))
    wanted = laplace(vectors * np.sqrt(abs(values)), np.eye(120), Y)[2]
    assert_allclose(post.log_evidence, wanted, atol=0.01)


class Gamma(jb.likelihood.Likelihood):
    shape: float

    def log_density(self, y, f):
        return -self.shape * (f + y * jnp.exp(-f))


@pytest.mark.parametrize("unit", [1e-12, 3e-3, 1e9])
def test_a_new_likelihood_finds_its_own_start(unit):
    y = unit * np.random.default_rng(0).gamma(3, np.exp(X[:, 0]))
    post = jb.fit(X, y, LINE, likelihood=Gamma(3.0))
    glm = sm.GLM(y / unit, sm.add_constant(X), sm.families.Gamma(sm.families.links.Log()))
    wanted = glm.fit(tol=1e-13).params + np.log([unit, 1, 1])
    assert_allclose(post.weights.mean, wanted, atol=1e-6)


def test_the_gaussian_likelihood_is_the_default():
    post = jb.fit(X, Y, LINE, noise_variance=2.0, likelihood=jb.likelihood.Gaussian())
    assert post.log_evidence == jb.fit(X, Y, LINE, noise_variance=2.0).log_evidence
    assert_allclose(post.likelihood.log_density(1.0, 3.0), stats.norm(3, 2**0.5).logpdf(1))
    assert jb.fit(X, Y, LINE, likelihood=post.likelihood).log_evidence == post.log_evidence
    with pytest.raises(jb.InputError, match="already holds"):
        jb.fit(X, Y, LINE, likelihood=post.likelihood, noise_variance=1.0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.where(np.arange(120) == 5, -1, Y)}, "whole numbers.* in row 5"),
        ({"y": Y + 0.5}, "whole numbers.* in row 0"),
        ({"noise_variance": 1.0}, "noise_variance describes Gaussian noise"),
        ({"std_error": 1.0}, "std_error describes Gaussian noise"),
        ({"basis": None}, "Auto is only for Gaussian"),
        ({"X": [(X, Y)], "y": None}, "not chunks"),
        ({"likelihood": Gamma(jb.Learn())}, "cannot be learned"),
        ({"likelihood": "poisson"}, r"jb.likelihood.Poisson\(\)"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(jb.InputError, match=message):
        jb.fit(**{"X": X, "y": Y, "basis": LINE, "likelihood": POISSON} | changes)


def test_questions_that_assume_gaussian_noise_are_refused():
    post = jb.fit(X, Y, LINE, likelihood=POISSON)
    for ask in (post.loo, post.update, lambda *_: jb.compare(post, post)):
        with pytest.raises(jb.InputError, match="needs a Gaussian likelihood"):
            ask(X, Y)


def test_a_level_of_zeros_needs_a_proper_prior():
    level, y = np.arange(30) % 3, np.arange(30) % 3 * 4
    with pytest.raises(jb.SingularError, match=r"no finite mode.*Isotropic"):
        jb.fit(level, y, Categorical(), prior=Flat(), likelihood=POISSON)
    assert jb.fit(level, y, Categorical(), prior=Isotropic(1.0), likelihood=POISSON).converged


def test_the_mode_is_found_beside_a_wild_count():
    y, basis = np.r_[Y[:-1], 10**6], BSpline(0, 1, 20)
    post = jb.fit(X, y, basis, likelihood=POISSON)
    design, weights = basis(X), post.weights.mean
    penalty = post.prior.precision * np.diff(np.eye(20), 2) @ np.diff(weights, 2)
    assert_allclose(design.T @ (y - np.exp(design @ weights)), penalty, atol=1e-3)
