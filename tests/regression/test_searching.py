"""Hyperparameter optimisation inside bases, with restarts, on grids, and between models."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_posterior
from scipy import linalg, optimize, special

import jbayes as jb
from jbayes.basis import (
    BSpline,
    Categorical,
    Constant,
    Custom,
    Fourier,
    Gaussian,
    Linear,
    Polynomial,
    Sigmoid,
    Sine,
)
from jbayes.prior import ARD, Isotropic, Matern


def test_sigmoids_and_fourier_terms_are_what_they_say():
    x = np.linspace(-3, 8, 40)
    assert_allclose(Sigmoid([0, 2], 0.5)(x), special.expit((x[:, None] - [0, 2]) / 0.5))
    waves = [f(2 * np.pi * k * x / 2.5) for k in (1, 2) for f in (np.sin, np.cos)]
    assert_allclose(Fourier(2.5, 2)(x), np.transpose(waves), atol=1e-14)


def test_fourier_and_categorical_products_take_the_fast_routes_correctly(rng):
    X = np.c_[rng.uniform(size=9000), rng.choice([7, 3, 5, 11], 9000)]
    basis, y = (
        Constant() + Fourier(0.7, 9) * Categorical(levels=[5, 3, 11, 7, 2]),
        rng.normal(size=9000),
    )
    post = jb.fit(X, y, basis, prior=Isotropic(1.0), noise_variance=1.0)
    mean, variance = dense_posterior(basis(X), y, 1.0, 1.0).at(basis(X))
    assert_allclose(
        [post.latent(X).mean, post.latent(X).variance], [mean, variance], rtol=1e-8, atol=1e-12
    )
    assert_allclose(post.latent(jb.Grid(X[:300, 0], [2])).variance, 9 + post.weights.variance[0])


def test_labels_are_levels(rng):
    table = pd.DataFrame(
        {"soil": rng.choice(["sand", "clay", "007"], 40), "x": rng.normal(size=40)}
    )
    y, basis = rng.normal(size=40), Categorical(column="soil") + Linear()
    design = np.c_[pd.get_dummies(table.soil, dtype=float), table.x]
    post = jb.fit(table, y, basis, prior=jb.prior.Flat())
    assert_allclose(post.weights.mean, np.linalg.lstsq(design, y)[0])
    assert post.basis.terms[0].levels == ("007", "clay", "sand")
    assert "soil = 007" in post.summary()
    assert_allclose(post.predict_mean([["sand", 2.0]]), post.weights.mean[2:] @ [1, 2])
    assert_array_equal(basis(table.astype({"soil": "category"})), design)
    for label, message in (("peat", "'peat' in row 1.*levels="), (None, "in row 1.*fill in")):
        with pytest.raises(jb.InputError, match=message):
            post.predict(pd.DataFrame({"soil": ["clay", label], "x": 0.0}))


def polish(log_evidence, start):
    """The best that a derivative-free search finds from a start."""
    options = {"xatol": 1e-8, "fatol": 1e-10}
    return -optimize.minimize(
        lambda u: -log_evidence(u), start, method="Nelder-Mead", options=options
    ).fun


def test_centres_and_widths_are_learned_in_any_units(rng):
    x = rng.uniform(-5e4, 5e4, 300)
    y = 3 * np.exp(-0.5 * ((x + 1e4) / 6e3) ** 2) + 0.1 * rng.normal(size=300)
    post = jb.fit(x, y, Constant() + Gaussian(jb.Learn([0.0]), jb.Learn(1.5e4)), prior=Isotropic())
    bump = post.basis.terms[1]
    assert post.converged
    assert_allclose([bump.centres[0], bump.width], [-1e4, 6e3], rtol=0.05)

    def evidence(u):
        design = np.c_[np.ones(300), np.exp(-0.5 * ((x - 1e4 * u[0]) / (1e4 * u[1])) ** 2)]
        return dense_posterior(design, y, np.exp(u[2]), np.exp(u[3])).log_evidence

    assert_allclose(post.log_evidence, polish(evidence, [-1, 0.6, -1, -4.6]), atol=1e-6)


def test_restarts_find_a_period_that_one_search_misses(rng):
    x = rng.uniform(0, 10, 150)
    y = np.sin(2 * np.pi * x / 1.7) + 0.2 * rng.normal(size=150)
    basis = Fourier(jb.Learn(3.5, bounds=(1, 4)), 1)
    one, many = jb.fit(x, y, basis), jb.fit(x, y, basis, restarts=24)
    assert_allclose(many.basis.period, 1.7, rtol=0.01)
    assert many.log_evidence > one.log_evidence + 50
    assert_allclose(jb.fit(x, y, basis, start=many).log_evidence, many.log_evidence)


def test_custom_parameters_are_learned_within_their_bounds(rng):
    x = rng.uniform(0, 3, 200)
    y = 2 * np.exp(-1.5 * x) + 0.05 * rng.normal(size=200)

    def decay(row, parameters):
        return jnp.exp(parameters["rate"] * row)

    free = jb.fit(x, y, Custom(decay, {"rate": jb.Learn(-0.3)}), prior=jb.prior.Flat())
    (_, rate), _ = optimize.curve_fit(lambda x, a, r: a * np.exp(r * x), x, y, [2, -1])
    assert_allclose(free.basis.parameters["rate"], rate, rtol=1e-3)
    held = jb.fit(
        x, y, Custom(decay, {"rate": jb.Learn(-0.3, bounds=(-1, 0.5))}), prior=jb.prior.Flat()
    )
    assert_allclose(held.basis.parameters["rate"], -1, rtol=1e-5)


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_ard_prunes_and_reaches_an_optimum(correlation, rng):
    from sklearn.linear_model import ARDRegression

    X = np.sqrt(1 - correlation) * rng.normal(size=(150, 40)) + np.sqrt(correlation) * rng.normal(
        size=(150, 1)
    )
    y = X[:, :4] @ [3, -2, 1.5, 1] + 0.3 * rng.normal(size=150)
    post = jb.fit(X, y, Linear(), prior=ARD())
    precision, noise = post.prior.precision, post.noise_variance

    def evidence(precision, noise):
        kept = np.isfinite(precision)
        return dense_posterior(X[:, kept], y, precision[kept], noise).log_evidence

    assert post.converged
    assert np.isfinite(precision[:4]).all()
    assert np.isinf(precision).sum() > 15
    assert (post.weights.mean[np.isinf(precision)] == 0).all()
    assert_allclose(post.log_evidence, evidence(precision, noise))
    for j in range(40):
        for other in (np.inf, 1e2, 1e4, 0.9 * precision[j], 1.1 * precision[j]):
            assert (
                evidence(np.where(np.arange(40) == j, other, precision), noise)
                < post.log_evidence + 1e-5
            )
    peer = ARDRegression(fit_intercept=False).fit(X, y)
    assert post.log_evidence > evidence(peer.lambda_, 1 / peer.alpha_) - 1e-3
    assert_allclose(
        jb.fit(X, y, Linear(), prior=post.prior, noise_variance=noise).weights.std, post.weights.std
    )


def test_ard_works_beside_other_learned_priors(rng):
    X = rng.uniform(size=(300, 9))
    y = np.sin(6 * X[:, 0]) + 2 * X[:, 1] + 0.1 * rng.normal(size=300)
    basis = Constant() + BSpline(0, 1, 12) + Linear(columns=range(1, 9))
    post = jb.fit(X, y, basis, prior=[None, None, ARD()])
    assert post.converged
    assert np.isinf(post.prior[2].precision).sum() >= 3
    assert post.log_evidence > jb.fit(X, y, basis, prior=[None, None, Isotropic()]).log_evidence
    assert_allclose(
        jb.fit(X, y, basis, prior=[None, None, ARD()], start=post).log_evidence,
        post.log_evidence,
        atol=1e-4,
    )


def spectrum(size, lengthscale):
    """The weights' variances under a unit Matérn 5/2 on [-1, 2], and the variance left over."""
    from scipy import stats

    law = stats.t(5)
    frequencies = np.arange(1, size + 1) * np.pi / 3 * lengthscale
    return 2 * np.pi * lengthscale * 8 / (3 * np.pi * 5**0.5) * (
        1 + frequencies**2 / 5
    ) ** -3, 2 * law.sf((size + 0.5) * np.pi / 3 * lengthscale)


def scan(design, y, variances, remainder=0.0):
    """The best evidence over the overall scale of a prior and the noise, by brute force."""
    left, singular, _ = linalg.svd(design * np.sqrt(variances))
    ratios = np.geomspace(1e-7, 1e13, 1500) / (singular**2).sum()
    ratios = ratios[ratios * remainder < 1]
    gains = 1 + ratios[:, None] * np.pad(singular**2, (0, len(y) - len(singular)))
    noise = ((y @ left) ** 2 / gains).mean(axis=1)
    return np.max(
        -0.5 * (len(y) * (1 + np.log(2 * np.pi * noise)) + np.log(gains).sum(axis=1)),
        initial=-np.inf,
    )


@pytest.mark.parametrize("kind", ["polynomial", "bumps", "two terms", "process"])
@pytest.mark.slow
def test_the_optimum_is_never_below_a_brute_force_search(kind):
    first, second = Constant() + Polynomial(5), Gaussian(np.linspace(0, 1, 15), 0.05)
    for seed in range(50):
        rng = np.random.default_rng(seed)
        x = rng.uniform(size=rng.integers(33, 64))
        y = (
            np.sin(10 ** rng.uniform(0, 1.5) * x + seed)
            + rng.normal() * x
            + 10 ** rng.uniform(-2, 0.5) * rng.normal(size=len(x))
        )
        if kind == "polynomial":
            x = x * 10 ** rng.uniform(0, 1)
            post, best = jb.fit(x, y, first, prior=Isotropic()), scan(first(x), y, 1.0)
        elif kind == "bumps":
            post, best = jb.fit(x, y, second), scan(second(x), y, 1.0)
        elif kind == "two terms":
            post = jb.fit(x, y, Polynomial(2) + second, prior=[Isotropic(), Isotropic()])
            design = (Polynomial(2) + second)(x)
            best = max(
                scan(design, y, np.r_[share, share, np.ones(15)])
                for share in np.geomspace(1e-6, 1e6, 30)
            )
        else:
            post, design = jb.fit(x, y, Sine(-1, 2, 40)), Sine(-1, 2, 40)(x)
            best = max(
                scan(design, y, *spectrum(40, length)) for length in np.geomspace(0.005, 3, 40)
            )
        assert post.log_evidence > best - 0.01, seed


# The smoothing parameter, the noise variance, the degrees of freedom, four means, and their errors.
MGCV = [
    0.22289771,
    512.64759,
    12.036819,
    1.5086874,
    -118.78303,
    35.50737,
    -7.2809675,
    6.8677236,
    6.3678065,
    6.6348384,
    10.233415,
]


def test_p_splines_agree_with_mgcv(data):
    """mgcv 1.9: gam(accel ~ X - 1, paraPen = list(X = list(S)), method = "REML") on this basis."""
    table, basis = pd.read_csv(data / "mcycle" / "mcycle.csv"), BSpline(2.4, 57.6, 20)
    post = jb.fit(table.times, table.accel, basis)
    latent = post.latent([10.0, 21.0, 33.0, 50.0])
    assert_allclose(post.prior.precision * post.noise_variance, MGCV[0], rtol=1e-4)
    assert_allclose(
        [post.noise_variance, post.summary().effective_degrees_of_freedom], MGCV[1:3], rtol=1e-5
    )
    assert_allclose(np.r_[latent.mean, latent.std], MGCV[3:], rtol=1e-4)


@pytest.mark.parametrize("rows", [60, 20_000], ids=["root", "gram"])
def test_an_evidence_surface_equals_a_fit_at_each_point(rows, rng):
    x, y = rng.uniform(size=rows), rng.normal(3, 1, size=rows)
    basis, values = (
        Constant() + Sine(-1, 2, 40),
        {"noise_variance": [0.5, 2], "lengthscale": [0.1, 0.3, 1], "variance": [0.01, 1.0]},
    )
    statistics = jb.summarize(x, y, basis)
    surface = statistics.log_evidence(**values)
    assert surface.shape == (2, 3, 2)
    for i, j, k in [(0, 0, 0), (1, 2, 0), (0, 1, 1)]:
        prior = Matern(2.5, values["lengthscale"][j], values["variance"][k])
        assert_allclose(
            surface[i, j, k],
            statistics.fit(prior=prior, noise_variance=values["noise_variance"][i]).log_evidence,
            rtol=1e-9,
        )
    along = statistics.log_evidence(
        prior=Matern(variance=1.0), lengthscale=values["lengthscale"], noise_variance=0.5
    )
    assert_allclose(along, surface[0, :, 1], rtol=1e-9)
    ridge = statistics.log_evidence(prior=Isotropic(), precision=[0.1, 7.0], noise_variance=2.0)
    assert_allclose(ridge[1], dense_posterior(basis(x), y, 7.0, 2.0).log_evidence, rtol=1e-9)


def test_models_are_compared_only_where_that_means_something(rng):
    x = rng.uniform(size=80)
    y = np.sin(6 * x) + 0.1 * rng.normal(size=80)
    wiggly, smooth = (
        jb.fit(x, y, Constant() + Gaussian(np.linspace(0, 1, 10), w)) for w in (0.02, 0.2)
    )
    found = jb.compare(wiggly, smooth)
    assert_allclose(found.log_bayes_factor, [wiggly.log_evidence - smooth.log_evidence, 0])
    assert_allclose(found.probability, special.softmax(found.log_bayes_factor))
    same = [
        jb.fit(x, y, basis)
        for basis in (BSpline(0, 1, 12), Constant() + Linear() + BSpline(0, 1, 12))
    ]
    assert_allclose(jb.compare(*same).probability, 0.5)
    lines = [jb.fit(x, y, Constant() + Polynomial(degree)) for degree in (1, 2)]
    for models, message in (
        (lines, "flat features"),
        ((smooth, same[0]), "flat features"),
        ((smooth, lines[0]), "improper"),
        ((smooth, smooth.update([0.5], [0.0])), "different rows"),
    ):
        with pytest.raises(jb.InputError, match=message):
            jb.compare(*models)


def exact_ard_score(X, y, X_new, y_new):
    """The held-out log score of an exact Matérn process with a lengthscale for each column."""
    import warnings

    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    middle, spread = X.mean(axis=0), X.std(axis=0)
    kernel = 1.0 * kernels.Matern(np.full(X.shape[1], 3.0), nu=2.5) + kernels.WhiteKernel(0.3)
    with warnings.catch_warnings(action="ignore"):
        model = GaussianProcessRegressor(kernel, normalize_y=True).fit((X - middle) / spread, y)
    mean, std = model.predict((X_new - middle) / spread, return_std=True)
    return np.mean(-0.5 * ((y_new - mean) / std) ** 2 - np.log(std * np.sqrt(2 * np.pi)))


@pytest.mark.parametrize("name", ["diabetes", "friedman"])
@pytest.mark.slow
def test_the_default_model_for_many_columns_scores_as_an_exact_process(name, rng):
    from sklearn import datasets

    X, y = (
        datasets.load_diabetes(return_X_y=True)
        if name == "diabetes"
        else datasets.make_friedman1(2350, noise=1.0, random_state=0)
    )
    gains = []
    # One split of diabetes has only 112 test rows, whose mean score is uncertain by 0.015.
    for _ in range(6 if name == "diabetes" else 1):
        train, test = np.split(rng.permutation(len(y)), [330])
        score = jb.fit(X[train], y[train]).predict(X[test]).log_prob(y[test]).mean()
        gains.append(score - exact_ard_score(X[train], y[train], X[test], y[test]))
    assert np.mean(gains) > -0.02
