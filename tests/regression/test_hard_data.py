"""Data and combinations of features that tempt a fit into a quiet, wrong answer."""

import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jbayes as jb
from jbayes._auto import sines
from jbayes.basis import Auto, BSpline, Categorical, Constant, Fourier, Gaussian, Linear, Sine
from jbayes.prior import ARD, Isotropic, Matern

LINE = Constant() + Linear()


@pytest.mark.parametrize("period", [6, 7, 8.3])
def test_a_short_cycle_in_evenly_spaced_rows_is_found(period, rng):
    x = np.arange(100.0)
    post = jb.fit(x, np.sin(2 * np.pi * x / period) + 0.1 * rng.normal(size=100))
    assert post.noise_variance < 0.15**2


def test_noise_does_not_enlarge_the_basis(rng):
    x = np.arange(100.0)
    fits = [(y, jb.fit(x, y, prior=Matern())) for y in rng.standard_t(4, (30, 100))]
    larger = [(y, fit) for y, fit in fits if fit.basis.size > 65]
    assert len(larger) <= 1
    for y, fit in larger:  # By chance, neighbours are alike.
        smooth = jb.fit(x, y, prior=Matern(lengthscale=jb.Learn(30.0)))
        assert fit.log_evidence > smooth.log_evidence + 2


def test_one_distant_row_cannot_hide_the_signal_in_silence(rng, monkeypatch):
    monkeypatch.setattr(sines, "MOST_FUNCTIONS", 64)
    x = rng.uniform(size=200)
    y = np.r_[np.sin(6 * x[1:]), 0] + 0.1 * rng.normal(size=200)
    with pytest.warns(jb.ResolutionWarning):
        jb.fit(np.r_[x[1:], 3000], y, prior=Matern())


def test_a_large_covariate_does_not_hide_a_fine_signal(rng):
    X = np.c_[np.linspace(0, 1, 500), rng.normal(size=500)]
    y = np.sin(2 * np.pi * 20 * X[:, 0]) + 1e5 * X[:, 1] + 0.1 * rng.normal(size=500)
    post = jb.fit(X, y, Constant() + Auto(columns=0) + Linear(columns=1))
    assert_allclose(post.noise_variance, 0.01, rtol=0.3)


def test_a_warm_start_revives_pruned_features(rng):
    X, noise, prior = rng.normal(size=(60, 4)), 0.1 * rng.normal(size=60), [None, ARD()]
    first = jb.fit(X, X[:, 0] + noise, LINE, prior=prior)
    assert np.isinf(first.prior[1].precision).any()
    warm, cold = (
        jb.fit(X, X.sum(axis=1) + noise, LINE, prior=prior, start=s) for s in (first, None)
    )
    assert_allclose(warm.log_evidence, cold.log_evidence, atol=1e-4)


def test_a_start_on_a_plateau_is_not_an_optimum(rng):
    x = rng.uniform(size=100)
    y, basis = (
        1e4 * (np.sin(6 * x) + 0.1 * rng.normal(size=100)),
        Constant() + Gaussian(np.linspace(0, 1, 8), 0.15),
    )
    started = jb.fit(x, y, basis, prior=[None, Isotropic(jb.Learn(1.0))])
    assert_allclose(started.log_evidence, jb.fit(x, y, basis).log_evidence)


@pytest.mark.parametrize("basis", [Constant() + BSpline(0, 1, 10), None], ids=["splines", "auto"])
def test_a_wild_row_with_a_wild_error_changes_nothing(basis, rng):
    x, errors = rng.uniform(size=100), np.full(100, 0.05)
    y = np.sin(6 * x) + 0.1 * rng.normal(size=100)
    errors[0] = y[0] = 1e6
    post = jb.fit(x, y, basis, std_error=errors)
    assert 0.06**2 < post.noise_variance < 0.11**2
    with pytest.raises(jb.InputError, match="same errors"):
        post.loo(x, y)


def test_a_pickle_made_with_x64_on_keeps_its_digits_with_it_off(rng):
    x, y = 1e6 + rng.uniform(size=30), rng.normal(size=30)
    with jax.enable_x64(True):
        saved = pickle.dumps(jb.fit(x, y, LINE))
    assert_allclose(
        pickle.loads(saved).predict(x).mean, jb.fit(x, y, LINE).predict(x).mean, rtol=1e-12
    )


def test_rows_far_from_the_inducing_points_are_refused(rng):
    X = rng.uniform(size=(60, 4))
    post = jb.fit(X, np.sin(5 * X[:, 0]) + 0.05 * rng.normal(size=60), prior=Matern())
    with pytest.raises(jb.InputError, match="too far from the old"):
        post.update(3 * X, np.sin(15 * X[:, 0]))


def test_names_are_never_contradicted(rng):
    table = pd.DataFrame({"x": rng.normal(size=30), "z": rng.normal(size=30), "note": "text"})
    y = pd.DataFrame({"a": 2 * table.x + rng.normal(size=30), "b": 100 + rng.normal(size=30)})
    post = jb.fit(table, y, Constant() + Linear(columns=["x", "z"]))
    assert_allclose(post.update(table, y[["b", "a"]]).weights.mean, post.weights.mean)
    grid = jb.Grid(table.z).with_columns(x=table.x)
    assert_allclose(post.predict_mean(grid), post.predict_mean(table))


def test_labels_may_be_dates_but_not_masked():
    days = np.array(["2020-01-01", "2020-01-02"], dtype="M8[ns]")
    post = jb.fit(days, [1.0, 5.0], Categorical(), prior=jb.prior.Flat(), noise_variance=1.0)
    assert_allclose(post.predict_mean(days.astype("M8[s]")), [1, 5])
    with pytest.raises(jb.InputError, match="None in row 1"):
        Categorical()(np.ma.array([1, 2], mask=[False, True]))
    assert Fourier(np.timedelta64(1, "Y"), 1).period == 365.2425 * 86400


def test_data_outside_a_box_is_flagged_under_a_trace(x64):
    def converged(x):
        return jb.fit(
            x, x, Sine(0, 1, 5), prior=Matern(2.5, 0.3, 1.0), noise_variance=1.0
        ).converged

    assert jax.vmap(converged)(np.array([[0.2, 0.5], [0.2, 1.5]])).tolist() == [True, False]


def test_fits_to_different_responses_are_not_compared(rng):
    x, y = rng.normal(size=30), rng.normal(1, 1, size=30)
    fits = [jb.fit(x, v, Linear(), prior=Isotropic(1.0), noise_variance=1.0) for v in (y, -y[::-1])]
    with pytest.raises(jb.InputError, match="or in y"):
        jb.compare(*fits)


def test_weights_over_many_columns_do_not_prove_that_there_is_no_noise(rng):
    X, twice = rng.uniform(size=(60, 4)), np.arange(60) % 2
    y = np.sin(3 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=60)
    found, wanted = (jb.fit(X, y, sample_weight=w, prior=Matern()) for w in (1 + twice, None))
    assert found.noise_variance == pytest.approx(wanted.noise_variance, rel=1e-3)
    assert found.noise_variance > 0.01
    wanted = wanted.update(X, y, sample_weight=twice)
    assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=0.1)


@pytest.mark.parametrize(
    "term",
    [Fourier(2, 2), Gaussian([0, 0.5, 1], 0.3), BSpline(0, 1, 6)],
    ids=["waves", "bumps", "splines"],
)
def test_a_constant_column_is_named_under_any_learned_prior(term, rng):
    x, y, basis = np.full(40, 0.3), rng.normal(size=40), Constant() + term
    for fit in (jb.fit, lambda *data: jb.summarize(*data).fit(), functools.partial(jb.sample, 0)):
        with pytest.raises(jb.InputError, match="Column 0 of X is constant"):
            fit(x, y, basis)


def test_statistics_name_dependent_splines(rng):
    x, y = rng.uniform(size=(2, 40))
    statistics = jb.summarize(np.c_[x, x], y, BSpline(0, 1, 4) + BSpline(0, 1, 4) * Linear(1))
    with pytest.raises(jb.SingularError, match="linearly dependent"):
        statistics.fit(prior=jb.prior.Smooth(precision=1), noise_variance=1)


def test_every_summary_counts_what_is_missing():
    x, y = np.arange(6.0), [1, np.nan, 2, 5, np.nan, 4]
    for result in (jb.summarize(x, y, LINE), jb.maximum_likelihood(x, y, LINE)):
        assert "2 missing" in result.summary()


@pytest.mark.parametrize("noise", [0.0, 0.05])
def test_a_kernel_beside_known_errors_is_the_exact_process(rng, noise):
    x, errors = rng.uniform(size=100), rng.uniform(0.05, 0.8, 100)
    y, prior = np.sin(6 * x) + rng.normal(0, errors), jb.prior.Matern(2.5, 0.4, 1.5)
    given = {"basis": jb.basis.Kernel(x[:40]), "prior": prior, "noise_variance": noise}
    first = jb.fit(x[:70], y[:70], std_error=errors[:70], **given)
    fits = (
        jb.fit(x, y, std_error=errors, **given),
        first.update(x[70:], y[70:], std_error=errors[70:]),
    )
    r = 5**0.5 * abs(x[:, None] - x) / 0.4
    covariance = 1.5 * (1 + r + r**2 / 3) * np.exp(-r) + np.diag(errors**2 + noise)
    wanted = stats.multivariate_normal(cov=covariance).logpdf(y)
    assert_allclose([fit.log_evidence for fit in fits], wanted, atol=0.01)


def test_changing_a_result_in_place_leaves_the_posterior_alone(rng):
    x = rng.uniform(size=50)
    post = jb.fit(x, np.sin(6 * x) + rng.normal(0, 0.1, 50), jb.basis.BSpline(0, 1, 8))
    before = post.predict(x)
    for array in jax.tree.leaves([post.noise_variance, post.weights, post.prior, post.basis]):
        if isinstance(array, np.ndarray) and array.flags.writeable:
            array[...] = 7
    assert_allclose([post.predict(x).mean, post.predict(x).std], [before.mean, before.std])
