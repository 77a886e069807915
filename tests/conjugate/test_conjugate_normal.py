"""Normal means, against the joint density of all the observations."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbayes as jb

Normal, NormalInverseGamma = jb.conjugate.Normal, jb.conjugate.NormalInverseGamma
SCHOOL = np.array([90, 75, 92, 65])


def test_school_a_under_four_priors():
    post = Normal(60, [5, 20, 30, 60]).update(SCHOOL, 100)
    assert_allclose(post.mean, [63.41667, 69.11111, 71.18182, 74.47059], atol=5e-6)
    assert_allclose(post.variance, [4.16667, 11.11111, 13.63636, 17.64706], atol=5e-6)
    assert_allclose(post.predict(100).variance, post.variance + 100)
    assert_allclose(post.interval(), stats.norm.interval(0.95, post.mean, post.std))


def test_evidence_and_likelihood_with_unequal_noise():
    noise, prior = np.array([100, 30, 200, 50]), Normal(60, 20)
    exact = stats.multivariate_normal.logpdf(SCHOOL, [60] * 4, 20 + np.diag(noise))
    post = prior.update(SCHOOL, noise)
    in_two = prior.update(SCHOOL[:3], noise[:3]).update(SCHOOL[3], noise[3])
    assert_allclose([post.log_evidence, in_two.log_evidence], exact)
    assert_allclose([in_two.mean, in_two.variance], [post.mean, post.variance])
    likelihood = Normal.log_likelihood([70, 80], SCHOOL, noise)
    assert_allclose(prior.log_prob([70, 80]) + likelihood - post.log_prob([70, 80]), exact)


def test_flat_and_certain_priors_and_missing_values():
    y = [[1e9 + 1, 1e9 + 3, np.nan], [5, 6, 7], [np.nan] * 3, [np.nan] * 3]
    post = Normal(2, [np.inf, 0, 4, np.inf]).update(y, [2, 1, 1, 1])
    assert post.mean.tolist() == [1e9 + 2, 2, 2, 2]
    assert post.variance.tolist() == [1, 0, 4, np.inf]
    exact = [stats.norm.logpdf(2, 0, 2), stats.norm.logpdf([5, 6, 7], 2).sum(), 0, 0]
    assert_allclose(post.log_evidence, exact)


def test_unknown_variance_matches_the_multivariate_t():
    def joint(y):
        shape = 150 / 3 * (np.eye(len(y)) + 1 / 0.5)
        return stats.multivariate_t.logpdf(y, [60] * len(y), shape, df=6)

    prior = NormalInverseGamma(60, 0.5, 3, 150)
    post = prior.update(SCHOOL[:1]).update([*SCHOOL[1:], np.nan])
    assert post.log_evidence == pytest.approx(joint(SCHOOL))
    assert post.predict().log_prob(71) == pytest.approx(joint([*SCHOOL, 71]) - joint(SCHOOL))

    def density(d):
        return d.noise_variance.log_prob(90) + stats.norm.logpdf(75, d.mean, (90 / d.count) ** 0.5)

    bayes = density(prior) + prior.log_likelihood(75, SCHOOL, 90) - density(post)
    assert bayes == pytest.approx(post.log_evidence)
    assert post.variance == pytest.approx(post.noise_variance.mean / post.count)


def test_a_certain_variance_gives_the_known_variance_update():
    post = NormalInverseGamma(60, 5, 1e17, 1e19).update(SCHOOL)
    known = Normal(60, 20).update(SCHOOL, 100)
    assert_allclose([post.log_evidence, post.variance], [known.log_evidence, known.variance])


def test_the_variance_matches_scipy_and_its_interval_is_the_densest():
    a = np.array([0.3, 1.5, 4, 1e5])
    variance, exact = NormalInverseGamma(0, 1, a, 7).noise_variance, stats.invgamma(a, scale=7)
    x = exact.ppf([[0.01], [0.7]])
    assert_allclose(variance.quantile([[0.01], [0.7]]), x)
    assert_allclose([variance.cdf(x), variance.sf(x)], [exact.cdf(x), exact.sf(x)])
    assert_allclose(variance.log_prob(x), exact.logpdf(x))
    assert_allclose([variance.mean, variance.variance], exact.stats())
    assert (variance.cdf(-1) == 0).all()
    low, high = variance.interval(0.9)
    assert_allclose(exact.cdf(high) - exact.cdf(low), 0.9)
    assert_allclose(exact.logpdf(low), exact.logpdf(high), atol=1e-6)


def test_a_million_units_agree_with_a_few(rng):
    y = rng.normal(size=(1000, 1000, 3))
    for update in (NormalInverseGamma(0, 1, 2, 2).update, lambda y: Normal(0, 1).update(y, 2)):
        many, few = update(y), update(y[-1, :5])
        assert_allclose(many.log_evidence[-1, :5], few.log_evidence)
        assert_allclose(many.std[-1, :5], few.std)


def test_gradients_of_the_evidence(x64):
    for evidence in (
        lambda v: Normal(60, v).update(SCHOOL, 100).log_evidence,
        lambda b: NormalInverseGamma(60, 1, 2, b).update(SCHOOL).log_evidence,
    ):
        slope = (evidence(20.001) - evidence(19.999)) / 0.002
        assert jax.jit(jax.grad(evidence))(20.0) == pytest.approx(slope)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Normal(0, -1), "variance must be zero or positive"),
        (lambda: Normal(0, 1).update([1, np.inf], 1), "infinite in row 1"),
        (lambda: Normal(0, 1).update([1, 2], 0), "noise_variance must be positive"),
        (lambda: Normal(0, 1).update([1, 2, 3], [1, -1, -2]), "not -1 in row 1"),
        (lambda: Normal([0, 1], 1).update(np.ones((3, 2)), 1), "do not broadcast"),
        (lambda: NormalInverseGamma(0, 0, 1, 1), "count must be positive"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(jb.InputError, match=message):
        call()
