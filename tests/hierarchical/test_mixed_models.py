"""`hierarchical.Regression`, against dense formulas and lme4."""

import json
import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hierarchical.monte_carlo import assert_moments
from numpy.testing import assert_allclose
from scipy import linalg, optimize

import jbayes as jb

Regression = jb.hierarchical.Regression
LINE = jb.basis.Constant() + jb.basis.Linear()


def simulate(rng, scale=(1.0, 0.5), groups=12, rows=60):
    """Uneven groups. The last has a single row, too few for its own line."""
    group, x = np.r_[:groups, rng.integers(groups - 1, size=rows - groups)], rng.uniform(0, 4, rows)
    own = [2, -1] + rng.normal(size=(groups, 2)) * scale
    return x, own[group, 0] + own[group, 1] * x + rng.normal(0, 0.5, rows), group


def dense(features, varying, y, group, covariance, noise, precision=0.0):
    """The evidence, and the joint posterior of the weights then each group's deviations."""
    count, size = group.max() + 2, features.shape[1]
    blocks = (np.eye(count)[group][:, :, None] * varying[:, None, :]).reshape(len(y), -1)
    design, ridge = np.c_[features, blocks], precision * np.eye(size)
    prior = linalg.block_diag(ridge, *[np.linalg.inv(covariance)] * count)
    posterior = np.linalg.inv(prior + design.T @ design / noise)
    mean = posterior @ design.T @ y / noise
    deviance = len(y) * np.log(2 * np.pi * noise) + y @ (y - design @ mean) / noise
    deviance += count * np.linalg.slogdet(covariance)[1] - np.linalg.slogdet(posterior)[1]
    deviance -= size * np.log(precision or 2 * np.pi)
    return -deviance / 2, mean, posterior


def covariance_of(fit):
    """With a nudge, since the dense formula needs an inverse and estimates can be singular."""
    return fit.correlation * np.outer(fit.scale, fit.scale) + 1e-8 * np.eye(len(fit.scale))


@pytest.mark.parametrize(
    ("basis", "varying", "precision"),
    [
        (jb.basis.Constant() + jb.basis.Polynomial(2), LINE, 0.0),
        (jb.basis.BSpline(0, 4, 9), jb.basis.BSpline(0, 4, 4), 0.3),
    ],
)
def test_fixed_hyperparameters_give_the_dense_posterior(rng, basis, varying, precision):
    (x, y, group), order, size = simulate(rng), varying(np.ones(1)).size, basis(np.ones(1)).size
    options = {"scale": np.linspace(1, 0.4, order), "correlation": 0.3, "noise_variance": 0.2}
    options |= {"prior": jb.prior.Isotropic(precision) if precision else None}
    model = Regression(x, y, basis, groups=group, varying=varying, **options)
    fit = model.fit()
    covariance = (0.3 + 0.7 * np.eye(order)) * np.outer(options["scale"], options["scale"])
    evidence, mean, joint = dense(basis(x), varying(x), y, group, covariance, 0.2, precision)
    assert fit.log_evidence == pytest.approx(evidence)
    assert_allclose(fit.population.mean, mean[:size], rtol=1e-6)
    assert_allclose(fit.population.covariance, joint[:size, :size], rtol=1e-6, atol=1e-12)

    own = np.eye(len(mean))[size:-order].reshape(12, order, -1)
    own = own + (0 if precision else np.eye(order, len(mean)))
    spread = np.sqrt(np.einsum("jki,il,jkl->jk", own, joint, own))
    assert_allclose([fit.effects.mean, fit.effects.std], [own @ mean, spread], rtol=1e-6)
    draws = model.sample(0)
    assert_moments(draws["effects"], own @ mean, spread)
    assert_moments(draws["population"], mean[:size], np.diag(joint)[:size] ** 0.5)

    at, who = np.array([0.5, 3, 2]), np.array([0, 11, 12])
    rows = np.c_[basis(at), (np.eye(13)[who][:, :, None] * varying(at)[:, None]).reshape(3, -1)]
    assert_allclose(fit.latent(at, groups=who).mean, rows @ mean)
    assert_allclose(fit.predict(at, groups=who).variance, np.diag(rows @ joint @ rows.T) + 0.2)
    assert_allclose(fit.latent(jb.Grid(at)).std[2], fit.latent(at, groups=who).std[2])


def test_sleepstudy_matches_lme4(data):
    table = pd.read_csv(data / "lme4" / "sleepstudy.csv")
    published = json.loads((data / "lme4" / "reference.json").read_text())
    rows = {"X": table["Days"], "y": table["Reaction"], "groups": table["Subject"], "varying": LINE}
    fit, theirs = Regression(**rows).fit(), published["sleepstudy_correlated"]["REML"]
    assert_allclose(-2 * fit.log_evidence, theirs["criterion"], rtol=0, atol=5e-4)
    assert_allclose(fit.population.mean, theirs["beta"], rtol=0, atol=5e-4)
    assert_allclose(fit.population.std, theirs["beta_se"], rtol=0, atol=5e-4)
    assert_allclose(fit.noise_variance**0.5, theirs["sigma"], rtol=0, atol=5e-4)
    assert round(fit.correlation[0, 1], 2) == theirs["re_corr"]
    # lme4 prints 24.741 because by default it stops at 24.74066. Run on, it reaches these.
    assert_allclose(fit.scale, [24.7404476, 5.9221333], rtol=1e-6)
    assert_allclose(fit.scale, theirs["re_sd"], rtol=0, atol=6e-4)
    fit = Regression(**rows, correlation=0).fit()
    theirs = published["sleepstudy_uncorrelated"]["REML"]
    assert_allclose(-2 * fit.log_evidence, theirs["criterion"], rtol=0, atol=5e-4)
    assert_allclose(
        [*fit.scale**2, fit.noise_variance], [*theirs["re_var"], theirs["sigma2"]], 1e-5
    )


def test_radon_matches_lme4(data):
    table = pd.read_csv(data / "radon" / "radon_mn.csv")
    theirs = json.loads((data / "radon" / "reference.json").read_text())[0]
    basis = jb.basis.Constant() + jb.basis.Linear("floor")
    X = table[["log_uranium", "floor"]]
    fit = Regression(X, table["log_radon"], basis, groups=table["county"]).fit()
    assert round(-2 * float(fit.log_evidence), 3) == theirs["criterion"]
    assert fit.population.mean.round(3).tolist() == theirs["beta"]
    assert (fit.scale.round(4), np.sqrt(fit.noise_variance).round(4)) == (0.3282, 0.7556)
    home = fit.latent({"floor": [0], "log_uranium": [9]}, groups="AITKIN")
    assert (fit.labels[0], home.mean) == ("AITKIN", pytest.approx(fit.effects.mean[0]))


@pytest.mark.parametrize("scale", [(1, 0.5), (1, 0), (0, 0.3), (0, 0), (300, 0.1)])
def test_no_search_finds_a_better_optimum(scale):
    for seed in range(3):
        x, y, group = simulate(np.random.default_rng(seed), scale)
        fit, design = Regression(x, y, groups=group, varying=LINE).fit(), LINE(x)

        def deviance(u, design=design, y=y, same=group[:, None] == group):
            rows = design @ np.array([[u[0] * (1 + scale[0]), 0], [u[1], u[2]]])
            lower = np.linalg.cholesky(same * (rows @ rows.T) + np.exp(u[3]) * np.eye(len(y)))
            upper = np.diag(np.linalg.qr(np.linalg.solve(lower, np.c_[design, y]), mode="r"))
            return 2 * np.log(abs(np.r_[np.diag(lower), upper[:2]])).sum() + upper[2] ** 2

        best = optimize.minimize(deviance, [0.7, 0, 0.3, -1]).fun + 58 * np.log(2 * np.pi)
        assert -best / 2 - 1e-6 < fit.log_evidence < -best / 2 + 1e-2


@pytest.mark.slow
@pytest.mark.parametrize("scale", [(1, 400), (300, 0.02)])
def test_scales_of_very_different_sizes_are_both_found(scale):
    for seed in range(30):
        x, y, group = simulate(np.random.default_rng(seed), scale)
        model = Regression(x, y, groups=group, varying=LINE)
        fit = model.fit()
        for sizes in (scale, np.where(np.array(scale) > 1, fit.scale, scale)):
            rival = model.log_evidence(
                scale=sizes, correlation=0, noise_variance=fit.noise_variance
            )
            assert fit.log_evidence > rival


def test_an_intercept_alone_is_the_model_of_group_means(rng):
    x, y, group = simulate(rng)
    ours = Regression(x, y, jb.basis.Constant(), groups=group).fit()
    means = jb.hierarchical.Normal(y, group).fit()
    assert ours.log_evidence == pytest.approx(means.log_evidence)
    assert_allclose(ours.effects.std[:, 0], means.effects.std, rtol=1e-6)
    assert_allclose(ours.shrinkage[:, 0], means.shrinkage, rtol=1e-6)


@pytest.mark.slow
def test_the_origin_and_units_change_nothing(rng):
    x, y, group = simulate(rng)
    plain = Regression(x, y, groups=group, varying=LINE)
    moved = Regression(1e5 * x + 1e9, 1e-6 * y + 1, groups=group, varying=LINE)
    for run, tolerance in ((Regression.fit, 1e-5), (lambda model: model.sample(0), 0.03)):
        a, b = run(plain).latent(x[:5]), run(moved).latent(1e5 * x[:5] + 1e9)
        assert_allclose([1e6 * (b.mean - 1), 1e6 * b.std], [a.mean, a.std], atol=tolerance)


def test_missing_rows_and_updates(rng):
    x, y, group = simulate(rng)
    early, labels = (np.arange(60) < 40) & (group != 3), [f"g{k:02}" for k in group]
    first = Regression(x, np.where(early, y, np.nan), groups=labels, varying=LINE).fit()
    dropped = Regression(x[early], y[early], groups=group[early], varying=LINE).fit()
    assert first.log_evidence == pytest.approx(dropped.log_evidence)
    later = dropped.update(x[~early], y[~early], groups=group[~early])
    evidence, mean, _ = dense(
        LINE(x), LINE(x), y, group, covariance_of(first), first.noise_variance
    )
    assert later.log_evidence == pytest.approx(evidence)
    assert_allclose(later.effects.mean, mean[:2] + mean[2:-2].reshape(-1, 2), rtol=1e-5)


def test_the_evidence_is_differentiable(rng, x64):
    x, y, group = simulate(rng)
    model = Regression(x, y, groups=group, varying=LINE, noise_variance=0.2)
    slope = jax.grad(lambda r: model.log_evidence(scale=[1, 0.5], correlation=r))(0.3)
    ends = [
        dense(*map(np.asarray, (LINE(x),) * 2), y, group, [[1, r / 2], [r / 2, 0.25]], 0.2)[0]
        for r in (0.2999, 0.3001)
    ]
    assert slope == pytest.approx(np.diff(ends)[0] / 2e-4, rel=1e-5)


def lkj(order, family=dist.LKJ):
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return family(order, 2.0)


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [None, lkj(3), lkj(3, dist.LKJCholesky)])
def test_with_no_information_the_correlation_keeps_its_prior(rng, correlation):
    varying = LINE + jb.basis.Custom(lambda row: row**2)
    options = {"varying": varying, "scale": 1e-9, "noise_variance": 1, "correlation": correlation}
    x, y, group = simulate(rng)
    draws = Regression(x, y, groups=group, **options).sample(0)["correlation"]
    assert_moments(draws[..., *np.tril_indices(3, -1)], 0, 6**-0.5)


def test_a_smooth_population_curve_is_learned_beside_large_offsets(rng):
    x, group = rng.uniform(0, 1, 600), np.arange(600) % 30
    offsets = rng.normal(0, 20, 30)
    y = np.sin(7 * x) + offsets[group] + rng.normal(0, 0.2, 600)
    fit, at = Regression(x, y, jb.basis.Constant() + jb.basis.Auto(), groups=group).fit(), x[:50]
    curve = fit.latent(at, groups=4)
    assert abs((curve.mean - np.sin(7 * at) - offsets[4]) / curve.std).max() < 3.5
    assert curve.std.max() < 0.1
    assert fit.noise_variance == pytest.approx(0.04, rel=0.15)
    far = fit.latent([1e6], groups=4).variance[0] - fit.effects.variance[4, 0]
    assert far == pytest.approx(fit.prior[1].variance, rel=1e-6)


def test_a_categorical_column_of_text(rng):
    x, y, group = simulate(rng)
    X = pd.DataFrame({"x": x, "arm": np.where(np.arange(60) % 3, "drug", "control")})
    basis, options = jb.basis.Categorical(column="arm") + jb.basis.Linear(), {"groups": group}
    fit = Regression(
        X, y, basis, **options, prior=jb.prior.Flat(), scale=1, noise_variance=0.2
    ).fit()
    design = np.c_[X["arm"] == "control", X["arm"] == "drug", x]
    evidence, mean, _ = dense(design, np.ones((60, 1)), y, group, [[1]], 0.2)
    assert fit.log_evidence == pytest.approx(evidence)
    assert fit.latent({"arm": ["drug"], "x": [2]}).mean == pytest.approx(mean[1] + 2 * mean[2])


def test_memory_is_linear_and_new_data_compiles_nothing(rng, compilations):
    def run():
        x, y, group = simulate(rng, groups=30_000, rows=200_000)
        return Regression(x, y, groups=group, varying=LINE).fit()

    run()
    tracemalloc.start()
    with compilations() as names:
        fit = run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert names == []
    assert peak < 400 * (200_000 + 30_000)
    assert_allclose([*fit.scale, fit.noise_variance], [1, 0.5, 0.25], rtol=0.02)


X, Y, GROUP = simulate(np.random.default_rng(1))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": GROUP[1:]}, "59 labels but there are 60 rows"),
        ({"y": np.c_[Y, Y]}, "each output alone"),
        ({"y": Y * np.nan}, "no observations"),
        ({"varying": jb.basis.Auto()}, "explicit basis"),
        ({"varying": LINE, "scale": [1, 2, 3]}, "varying has 2"),
        ({"varying": LINE, "correlation": 1.5}, "positive semi-definite"),
        ({"varying": LINE, "correlation": lkj(3)}, r"LKJ\(2\)"),
        ({"X": np.ones(60)}, "Column 0 of X is constant"),
        ({"X": np.c_[X, X]}, r"feature 2 of basis \(Linear\)"),
        ({"varying": jb.basis.BSpline(0, 1, 9000)}, "GB of memory"),
        ({"groups": np.arange(60)}, "No group has two observations"),
        ({"groups": np.zeros(60)}, "tell every group apart"),
        ({"y": GROUP + 2 * X}, "fit y exactly"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises((jb.InputError, jb.SingularError), match=message):
        Regression(**{"X": X, "y": Y, "groups": GROUP} | changes).fit()


def test_a_prior_on_the_population_is_drawn_under_its_default_hyperprior(rng):
    x, groups = rng.normal(size=120), np.arange(120) % 12
    y = 3 * x + rng.normal(size=12)[groups] + rng.normal(size=120)
    model = jb.hierarchical.Regression(x, y, groups=groups, prior=[None, jb.prior.Isotropic()])
    draws, slope = model.sample(0, chains=2), model.fit().population
    assert abs(draws["population"][..., 1].mean() - slope.mean[1]) < 0.2 * slope.std[1]
    low, high = np.quantile(draws["precision"], [0.05, 0.95])
    assert low < slope.mean[1] ** -2 < high


def test_a_weak_prior_keeps_its_digits_away_from_the_data(rng):
    x, basis, grid = rng.uniform(0, 0.5, 60), jb.basis.Sine(-0.1, 1.1, 20), np.linspace(0, 1, 50)
    y = np.sin(6 * x) + 1e-4 * rng.normal(size=60)
    held = {"prior": jb.prior.Isotropic(1e-10), "noise_variance": 1e-8, "scale": 0}
    fit = Regression(x, y, basis, groups=GROUP, **held).fit()
    upper = np.linalg.qr(np.r_[1e4 * basis(x), 1e-5 * np.eye(20)], mode="r")
    exact = (linalg.solve_triangular(upper, basis(grid).T, trans="T") ** 2).sum(axis=0)
    assert_allclose(fit.latent(grid).variance, exact, rtol=1e-5)


def test_update_refuses_rows_outside_a_box():
    held = {"prior": jb.prior.Matern(2.5, 1.0, 1.0), "noise_variance": 1, "scale": 1}
    fit = Regression(X, Y, jb.basis.Sine(-9, 9, 6), groups=GROUP, **held).fit()
    with pytest.raises(jb.InputError, match="outside the Sine box"):
        fit.update([50.0], [1.0], groups=[1])
