"""`hierarchical.Normal`, against dense formulas, quadrature and published fits."""

import json
import pickle

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hierarchical.monte_carlo import assert_moments
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import jbayes as jb

Normal = jb.hierarchical.Normal
SCORES = np.array([90, 75, 92, 65, 87, 84, 80, 90, 50, 55, 75, 48, 45, 42, 55, 60, 75, 70.0])
SCHOOL = np.repeat(list("ABCDE"), [4, 2, 5, 3, 4])
MEMBER = (SCHOOL[:, None] == np.array(list("ABCDE"))).astype(float)
COACHING = np.array([28, 8, -3, 7, -1, 1, 18, 12.0])
ERRORS = np.array([15, 10, 16, 11, 9, 11, 10, 18.0])


def dense(y, member, noise, scale, mean, doubt):
    """The evidence, and the moments of the effects then the mean. Leading axes broadcast."""
    groups = member.shape[1]
    prior = doubt + np.multiply.outer(np.square(scale), np.diag([1.0] * groups + [0.0]))
    design = np.c_[member, np.zeros(len(y))]
    covariance = design @ prior @ design.T + np.asarray(noise)[..., None] * np.eye(len(y))
    inverse = np.linalg.inv(covariance)
    gain = prior @ design.T @ inverse
    evidence = np.linalg.slogdet(2 * np.pi * covariance)[1] + inverse @ (y - mean) @ (y - mean)
    variance = np.diagonal(prior - gain @ design @ prior, axis1=-2, axis2=-1)
    return -evidence / 2, mean + gain @ (y - mean), variance


def test_fixed_hyperparameters_give_the_dense_posterior():
    fit = Normal(SCORES, SCHOOL, mean=dist.Normal(60, 4), scale=7, noise_variance=100).fit()
    evidence, mean, variance = dense(SCORES, MEMBER, 100, 7, 60, 16)
    assert fit.log_evidence == pytest.approx(evidence)
    assert_allclose(np.r_[fit.effects.mean, fit.population.mean], mean)
    assert_allclose(np.r_[fit.effects.variance, fit.population.variance], variance)
    assert_allclose(fit.shrinkage, 1 / (1 + 0.49 * MEMBER.sum(axis=0)))
    known = Normal(SCORES, SCHOOL, mean=60, scale=20**0.5, noise_variance=100).fit()
    assert (known.effects.mean[0], known.effects.variance[0]) == pytest.approx((69.11111, 11.11111))


def test_empirical_bayes_maximises_the_restricted_likelihood():
    fit = Normal(SCORES, SCHOOL).fit()
    best = optimize.minimize(
        lambda u: -dense(SCORES, MEMBER, np.exp(u[0]), np.exp(u[1]), 70, 1e8)[0],
        [5, 2],
        method="Nelder-Mead",
        options={"xatol": 1e-6},
    )
    assert_allclose([fit.noise_variance, fit.scale], np.exp(best.x), rtol=1e-4)
    assert fit.log_evidence == pytest.approx(-best.fun + np.log(2 * np.pi * 1e8) / 2, abs=1e-5)


@pytest.mark.parametrize("known", [True, False])
def test_five_schools_match_quadrature(known):
    noise = 100 if known else dist.InverseGamma(3.0, 200.0)
    options = {"mean": dist.Normal(60, 20), "scale": dist.HalfNormal(15), "noise_variance": noise}
    draws = Normal(SCORES, SCHOOL, **options).sample(jax.random.key(0))
    variances = [100.0] if known else np.geomspace(20, 1500, 50)
    scale, noise = (x.ravel() for x in np.meshgrid(np.arange(0.25, 70, 0.5), variances))
    evidence, mean, variance = dense(SCORES, MEMBER, noise[:, None], scale, 60, 400)
    weight = np.exp(evidence - scale**2 / 450 - 3 * np.log(noise) - 200 / noise)
    weight /= weight.sum()
    centre = weight @ mean
    spread = np.sqrt(weight @ (variance + (mean - centre) ** 2))
    assert draws.divergences == 0
    assert_moments(draws["effects"], centre[:5], spread[:5])
    assert_moments(draws["population"], centre[5], spread[5])
    for name, values in {"scale": scale, **({} if known else {"noise_variance": noise})}.items():
        assert_moments(draws[name], weight @ values, np.cov(values, aweights=weight, ddof=0) ** 0.5)

    new = draws.predict(groups=["D", "F"])
    means, variances = mean[:, [3, 5]], variance[:, [3, 5]] + np.c_[noise, noise + scale**2]
    low, high = new.interval(0.9)
    assert_allclose(new.cdf(high) - new.cdf(low), 0.9)
    assert_allclose(new.log_prob(low), new.log_prob(high))
    for end in (low, high):
        assert_allclose(
            new.cdf(end), weight @ stats.norm.cdf(end, means, variances**0.5), atol=6e-3
        )
    assert_allclose(new.variance, weight @ (variances + (means - weight @ means) ** 2), rtol=0.04)


def eight_schools(errors):
    return Normal(COACHING, std_error=errors, mean=dist.Normal(0, 5), scale=dist.HalfCauchy(5))


def test_eight_schools_match_posteriordb(data):
    reference = json.loads((data / "posteriordb" / "reference.json").read_text())
    found = reference["eight_schools-eight_schools_noncentered"]["params"]
    draws = eight_schools(ERRORS).sample(jax.random.key(1))
    ours = {f"theta[{j + 1}]": draws["effects"][..., j] for j in range(8)}
    assert draws.divergences == 0
    for name, series in (ours | {"mu": draws["population"], "tau": draws["scale"]}).items():
        assert_moments(series, found[name]["mean"], found[name]["sd"], reference_draws=10_000)


@pytest.mark.parametrize("divisor", [1, 100])
def test_eight_schools_scale_matches_quadrature(divisor):
    scale = np.geomspace(1e-4, 300, 3000)
    evidence = dense(COACHING, np.eye(8), (ERRORS / divisor) ** 2, scale, 0, 25)[0]
    weight = np.exp(evidence) * scale / (1 + scale**2 / 25)
    mean = np.average(scale, weights=weight)
    for seed in range(5):
        draws = eight_schools(ERRORS / divisor).sample(seed)
        assert draws.divergences == 0
        assert_moments(draws["scale"], mean, np.cov(scale, aweights=weight, ddof=0) ** 0.5)


def test_a_mean_under_any_distribution():
    mean, scale = np.meshgrid(np.linspace(0.01, 9.99, 500), np.arange(0.05, 40, 0.1))
    spread = np.hypot(scale[..., None], ERRORS)
    weight = np.exp(stats.norm.logpdf(COACHING, mean[..., None], spread).sum(-1) - scale**2 / 50)
    model = Normal(COACHING, std_error=ERRORS, mean=dist.Uniform(0, 10), scale=dist.HalfNormal(5))
    centre = np.average(mean, weights=weight)
    spread = np.average((mean - centre) ** 2, weights=weight) ** 0.5
    assert_moments(model.sample(0)["population"], centre, spread)


@pytest.mark.parametrize(
    ("prior", "same"),
    [
        (dist.Uniform(0, 10), stats.uniform(0, 10)),
        (dist.Uniform(50, 51), stats.uniform(50, 1)),
        (dist.StudentT(1, 0, 0.1), stats.cauchy(0, 0.1)),
        (dist.StudentT(1, 100, 1), stats.cauchy(100, 1)),
        (dist.StudentT(30, 200, 0.1), stats.t(30, 200, 0.1)),
    ],
    ids=["bounded", "bounded far off", "spike", "outvoted", "obeyed"],
)
def test_a_fit_weighs_any_hyperprior_on_the_mean(prior, same):
    fit = Normal(COACHING, std_error=ERRORS, mean=prior).fit()
    mean = np.arange(-40, 250, 0.002) + 0.001
    likelihood = stats.norm.logpdf(COACHING, mean[:, None], np.hypot(fit.scale, ERRORS)).sum(axis=1)
    weight = special.softmax(same.logpdf(mean) + likelihood)
    centre, variance = weight @ mean, np.cov(mean, aweights=weight, ddof=0)
    assert_allclose([fit.population.mean, fit.population.variance], [centre, variance], rtol=1e-4)
    own = (1 - fit.shrinkage) * ERRORS**2
    assert_allclose(fit.effects.variance, own + fit.shrinkage**2 * variance, rtol=1e-4)
    assert (centre > 100) == (same.median() == 200)


def test_a_normal_mean_far_from_precise_groups_widens_the_scale():
    model = Normal(COACHING / 1e4, std_error=0.01, mean=dist.Normal(20, 1))
    scan = [model.log_evidence(scale=scale) for scale in np.geomspace(1e-3, 100, 50)]
    assert scan[0] > scan[10]
    assert model.fit().log_evidence >= max(scan)


@pytest.mark.parametrize("name", ["Dyestuff", "Dyestuff2"])
def test_dyestuff_matches_lme4(data, name):
    table = pd.read_csv(data / "lme4" / f"{name}.csv")
    published = json.loads((data / "lme4" / "reference.json").read_text())[name]["REML"]
    fit = Normal(table["Yield"], groups=table["Batch"]).fit()
    assert round(-2 * float(fit.log_evidence), 4) == published["criterion"]
    assert float(f"{fit.noise_variance**0.5:.4g}") == published["sigma"]
    assert float(f"{fit.scale:.4g}") == published["re_sd"][0]


@pytest.mark.parametrize("variance", [0.97, 1.0001, 1.03])
def test_many_estimates_give_the_moment_estimate(rng, variance):
    y = stats.zscore(rng.normal(size=100_000), ddof=1) * variance**0.5
    assert Normal(y, std_error=1).fit().scale ** 2 == pytest.approx(max(variance - 1, 0), rel=1e-4)


@pytest.mark.parametrize("decades", [1, 8])
def test_pooling_many_different_errors_changes_nothing(rng, decades):
    errors = np.r_[0, 10 ** rng.uniform(-decades, decades, 299)]
    y = rng.normal(3, np.hypot(1, errors))
    model = Normal(y, std_error=errors, mean=2)
    for scale in (1e-3, 1, 1e3):
        exact = stats.norm.logpdf(y, 2, np.hypot(scale, errors)).sum()
        assert model.log_evidence(scale=scale) == pytest.approx(exact, rel=1e-12)


def test_exact_and_empty_estimates():
    model = Normal([1, 4, 2, 99], std_error=[0, 0, 1, np.inf])
    fit, draws = model.fit(), model.sample(0)
    assert (fit.effects.mean[:2].tolist(), fit.effects.variance[:2].tolist()) == ([1, 4], [0, 0])
    assert fit.effects.mean[3] == pytest.approx(fit.population.mean)
    assert fit.effects.variance[3] == pytest.approx(fit.population.variance + fit.scale**2)
    assert fit.log_evidence == pytest.approx(
        Normal([1, 4, 2], std_error=[0, 0, 1]).fit().log_evidence
    )
    assert (draws["effects"][..., :2] == [1, 4]).all()
    assert_array_equal(np.array(draws.latent().interval())[:, :2], [[1, 4], [1, 4]])
    agreeing = Normal([1, 1, 2, 99], std_error=[0, 0, 1, np.inf]).fit()
    assert (agreeing.scale, agreeing.effects.mean.tolist()) == (0, [1] * 4)


def test_equal_means_give_a_scale_of_zero_and_keep_their_uncertainty():
    fit = Normal([[1, 2, 3], [0, 2, 4], [3, 1, 2]]).fit()
    assert fit.scale == 0
    assert "scale is zero" in fit.summary()
    assert_allclose(fit.effects.variance, np.var([1, 2, 3, 0, 2, 4, 3, 1, 2], ddof=1) / 9)


def test_the_higher_of_two_peaks_is_found():
    y, errors = np.r_[0, 0.01, -0.01, 0, 30, -30, 25], np.r_[[0.05] * 4, 4, 4, 4]
    model = Normal(y, std_error=errors)
    scan = [model.log_evidence(scale=scale) for scale in np.geomspace(1e-3, 100, 200)]
    assert scan[0] > scan[80]
    assert model.fit().log_evidence >= max(scan)


@pytest.mark.parametrize(("factor", "shift"), [(1e6, 0), (1e-6, 0), (1, 1e9)])
def test_units_change_nothing(factor, shift):
    plain, moved = Normal(SCORES, SCHOOL), Normal(factor * SCORES + shift, SCHOOL)
    assert_allclose((moved.fit().effects.mean - shift) / factor, plain.fit().effects.mean, 1e-6)
    scales = [model.sample(0)["scale"] for model in (plain, moved)]
    assert np.median(scales[1]) / factor == pytest.approx(np.median(scales[0]), rel=0.05)


def test_labels_of_any_kind_come_back():
    plain, days = Normal(SCORES, SCHOOL).fit(), MEMBER.argmax(axis=1)
    dates = pd.to_datetime(days, unit="D")
    for groups in (list(SCHOOL), pd.Series(SCHOOL, dtype="category"), days + 0.5, dates):
        fit = Normal(list(SCORES), groups=groups).fit()
        assert_array_equal(fit.labels, np.unique(groups))
        assert_allclose(fit.latent(groups=groups[-2:]).mean, plain.effects.mean[-1])
    new = plain.predict(groups="F", std_error=3)
    assert new.variance == plain.population.variance + plain.scale**2 + (9 + plain.noise_variance)
    gaps = Normal([*SCORES, np.nan, None], [*SCHOOL, "A", "F"]).fit()
    assert "2 missing" in gaps.summary()
    assert_allclose(gaps.effects.std, [*plain.effects.std, plain.latent(groups="F").std])
    assert_allclose(pickle.loads(pickle.dumps(plain)).predict().std, plain.predict().std)


def test_update_holds_the_hyperparameters():
    first = Normal(SCORES[:13], SCHOOL[:13], mean=dist.Normal(60, 20)).fit()
    later = first.update(SCORES[13:], SCHOOL[13:])
    _, mean, variance = dense(SCORES, MEMBER, first.noise_variance, first.scale, 60, 400)
    assert later.scale == first.scale
    assert_allclose([later.effects.mean, later.effects.variance], [mean[:5], variance[:5]])


def test_new_data_of_the_same_shape_compiles_nothing(rng, compilations):
    def run():
        groups = rng.integers(300, size=2000)
        model = Normal(rng.normal(size=2000) + groups % 3, groups, scale=dist.HalfNormal(2.0))
        return model.fit().predict().interval(), model.sample(0, chains=2).predict(groups=0).std

    run()
    with compilations() as names:
        run()
    assert names == []


def test_the_evidence_is_differentiable(x64):
    model = Normal(SCORES, SCHOOL, mean=dist.Normal(60, 4))
    slope = jax.grad(lambda scale: model.log_evidence(scale=scale, noise_variance=100))(7.0)
    ends = dense(SCORES, MEMBER, 100, np.array([6.999, 7.001]), 60, 16)[0]
    assert slope == pytest.approx(np.diff(ends)[0] / 0.002, rel=1e-6)
    assert isinstance(Normal(SCORES, SCHOOL).fit().effects.mean, jax.Array)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal([]), "not empty"),
        (lambda: Normal([1, np.inf], [0, 0]), "y is inf in row 1"),
        (lambda: Normal([np.nan] * 2, [0, 1]), "no observations"),
        (lambda: Normal([1, 2], ["a"]), "1 labels but there are 2 rows"),
        (lambda: Normal([1, 2], ["a", np.nan]), "no label in row 1"),
        (lambda: Normal([1, 2], std_error=[1, -1]), "std_error is -1 in row 1"),
        (lambda: Normal([1, 2], std_error=[1, 1, 1]), "one for each"),
        (lambda: Normal([1, 2], [0, 0], std_error=0), "different values"),
        (lambda: Normal([1, 2], std_error=1, scale=-1), "scale must be zero or positive"),
        (lambda: Normal([1, 2], [0, 0], noise_df=3), "noise_per_group"),
        (lambda: Normal([1, 2], df=3), "one std_error"),
        (lambda: Normal([1, 2, 3]).fit(), "No group has two observations"),
        (lambda: Normal([1, 1, 2, 2], [0, 0, 1, 1]).sample(0), "constant within every group"),
        (lambda: Normal([1, 2], [0, 0]).fit(), "One group"),
        (lambda: Normal(SCORES, SCHOOL).fit().predict([1.0]), "no use for X"),
        (lambda: Normal(SCORES, MEMBER.argmax(1)).fit().predict(groups="3"), "type that they had"),
        (lambda: Normal(SCORES, SCHOOL).log_evidence(scale=1), "needs a value for noise_variance"),
        (lambda: Normal(SCORES, SCHOOL).log_evidence(tau=1), "no tau"),
        (lambda: Normal(SCORES, SCHOOL).sample(0.5), "key must be"),
        (lambda: Normal(SCORES, SCHOOL).sample(0, draws=10**13), "GB of memory"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((jb.InputError, jb.SingularError), match=message):
        call()


def test_bounds_that_the_search_cannot_keep_are_refused():
    y, groups, bounded = [1.0, 2, 4, 8], list("aabb"), jb.Learn(0.5, bounds=(0, 1))
    with pytest.raises(jb.InputError, match="mean cannot take the bounds"):
        jb.hierarchical.Normal(y, groups, mean=bounded)
    with pytest.raises(jb.InputError, match="correlation cannot take the bounds"):
        jb.hierarchical.Regression(np.arange(4.0), y, groups=groups, correlation=bounded)


@pytest.mark.parametrize("spread", [1.0, 0.0])
def test_moments_pooled_by_group_size_are_those_of_each_draw(rng, spread):
    """With no spread, a variance of 1e-18 must survive beside gaps of order 1."""
    model = Normal([3, 1, 4, 1, 5, 9.0], std_error=[0, 1, 1, 2, np.inf, 2])
    mean, scale, doubt = spread * rng.uniform(0.5, 2, (3, 50))
    values = {"mean": 7 + mean, "scale": 1e-9 + scale, "doubt": doubt}
    values["noise_variance"] = np.ones(50)
    for noisy in (False, True):
        query = model._query(0.3 if noisy else None, [5, 0, 1, 2, 3, 4, 99], noisy=noisy)
        means, variances = model._components(values, query, np.arange(7)).moments()
        expected = means.mean(axis=0), variances.mean(axis=0) + (means - means[0]).var(axis=0)
        assert_allclose(model._pooled(values, query, np.arange(7)), expected, rtol=1e-10)
