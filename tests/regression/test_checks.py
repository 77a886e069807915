"""Scores of predictions, by leaving rows out and by fitting again."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import jbayes as jb
from jbayes._distributions.student import StudentT
from jbayes.basis import BSpline, Categorical, Constant, Linear

LINE, N = Constant() + Linear(), 40
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.uniform(size=(N, 2)), [f"s{k}" for k in range(N)], ["east", "north"])
Y = 1 + 2 * TABLE.east + RNG.normal(0, 0.1, N)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def by_quadrature(frozen, y):
    low, high = frozen.support()
    below = integrate.quad(lambda x: frozen.cdf(x) ** 2, low, min(y, high))[0] if y > low else 0
    above = integrate.quad(lambda x: frozen.sf(x) ** 2, max(y, low), high)[0] if y < high else 0
    return below + above + max(low - y, y - high, 0)


@pytest.mark.parametrize(
    ("ours", "frozen", "tolerance"),
    [
        (jb.conjugate.Normal(1, 4), stats.norm(1, 2), 1e-7),
        (StudentT(np.array(1.0), np.array(4.0), np.array(3.0)), stats.t(3, 1, 2), 1e-7),
        (StudentT(np.array(1.0), np.array(4.0), np.array(1e7)), stats.norm(1, 2), 1e-6),
        (jb.conjugate.Beta(2, 7), stats.beta(2, 7), 1e-5),
        (jb.conjugate.Beta(0.5, 0.5), stats.beta(0.5, 0.5), 1e-5),
    ],
)
def test_crps_is_the_integral_that_defines_it(ours, frozen, tolerance):
    values = np.array([-3, 0.1, 0.6, 9])
    right = [by_quadrature(frozen, y) for y in values]
    assert_allclose(ours.crps(values), right, rtol=tolerance)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(lambda one, y: one.crps(y))(ours, values), right, rtol=tolerance)
    assert_array_equal(ours.crps([np.nan, np.inf, -np.inf]), [np.nan, np.inf, np.inf])


@pytest.mark.parametrize(("trials", "tolerance"), [(1, 1e-12), (30, 1e-12), (3000, 1e-3)])
def test_crps_of_counts_is_a_sum(trials, tolerance):
    counts = np.arange(trials + 1)
    mass, values = stats.betabinom(trials, 2, 7).pmf(counts), np.array([0, 0.4, 0.3 * trials, -2])
    spread = mass @ abs(counts[:, None] - counts) @ mass
    right = abs(values[:, None] - counts) @ mass - spread / 2
    assert_allclose(jb.conjugate.Beta(2, 7).predict(trials).crps(values), right, rtol=tolerance)


def test_crps_of_a_certain_value_is_the_error_and_of_no_mean_is_infinite():
    assert_allclose(jb.conjugate.Normal(1, 0).crps([1, 4]), [0, 3])
    assert StudentT(np.array(0.0), np.array(1.0), np.array(1.0)).crps(0) == np.inf


def test_noise_is_what_predict_adds_to_latent():
    post = jb.fit(TABLE, np.c_[Y, 10 * Y], LINE, noise_variance=jb.Learn())
    grid = jb.Grid(east=[0, 1], north=[0, 1, 2]).where([[1, 1, 0]] * 2)
    for where in (TABLE, grid):
        assert_allclose(
            post.noise(where), post.predict(where).variance - post.latent(where).variance
        )


def refitted(folds):
    """The Student-t prediction of each fold by least squares on the others."""
    design, found = np.c_[np.ones(N), TABLE], np.empty((3, N))
    for held in (folds == fold for fold in np.unique(folds)):
        weights, (squares,) = np.linalg.lstsq(design[~held], Y[~held])[:2]
        df, new = (~held).sum() - 3, design[held]
        leverage = (new @ np.linalg.inv(design[~held].T @ design[~held]) * new).sum(axis=1)
        found[:, held] = (
            np.full(len(new), df),
            new @ weights,
            np.sqrt(squares / df * (1 + leverage)),
        )
    return stats.t(*found)


def assert_scores(check, right):
    low, high = right.interval(0.95)
    assert_allclose(check.rmse, np.sqrt(np.mean((Y - right.mean()) ** 2)))
    assert_allclose(check.log_score, right.logpdf(Y).mean())
    assert check.coverage == np.mean((low <= Y) & (high >= Y))
    assert_allclose(check.rows.residual, stats.norm.ppf(right.cdf(Y)))


def test_a_check_is_that_of_refits_without_each_row():
    check = jb.fit(TABLE, Y, LINE).check(TABLE, Y[::-1])
    assert_scores(check, refitted(np.arange(N)))
    assert_allclose(jb.cross_validate(TABLE, Y, LINE, folds=N).crps, check.crps)


def test_groups_and_blocks_are_held_out_whole():
    groups = pd.Series(list("abcd") * 10, TABLE.index)
    by_group = jb.cross_validate(TABLE, Y, LINE, folds=4, groups=groups.sort_values())
    assert_scores(by_group, refitted(groups.values))
    halves = ((TABLE.min() + TABLE.max()) / 2 < TABLE).to_numpy()
    assert_scores(jb.cross_validate(TABLE, Y, LINE, folds=4, blocks=2), refitted(halves @ [1, 2]))
    strips = jb.cross_validate(TABLE, Y, LINE, folds=2, blocks={"north": 2})
    assert_scores(strips, refitted(halves[:, 1]))


def test_a_masked_group_is_refused():
    groups = np.ma.masked_equal(np.arange(N) % 5, 4)
    with pytest.raises(jb.InputError, match="groups has None in row 4"):
        jb.cross_validate(TABLE, Y, LINE, folds=4, groups=groups)


def test_the_worst_rows_are_named():
    y = Y.where(Y.index != "s7", 9.0).where(Y.index != "s3")
    check = jb.fit(TABLE, y, LINE, noise_variance=0.01).check(TABLE, y)
    assert check.worst(1)[0].tolist() == [7]
    assert len(check.worst(99)[0]) == N - 1
    assert check.rows.residual[7] > 40
    assert "of 39 observations" in check.summary()
    assert check.summary().split("residual\n")[1].split(",")[0].strip() == "row s7"
    assert check.to_xarray()["observed"].sel(point="s7") == 9


def test_a_row_that_no_other_informs_is_counted_apart():
    kinds = ["a"] * 5 + ["b"]
    post = jb.fit(kinds, Y.values[:6], Categorical(), prior=jb.prior.Flat(), noise_variance=1.0)
    check = post.check(kinds, Y.values[:6])
    assert np.isfinite([check.crps, check.log_score]).all()
    assert "1 more cannot be predicted" in check.summary()


def test_weights_count_in_the_means_and_errors_in_the_intervals():
    weight, errors = np.arange(N) % 3, np.linspace(0.05, 0.2, N)
    given = {"sample_weight": weight, "std_error": errors}
    check = jb.cross_validate(
        TABLE, Y, LINE, folds=int((weight > 0).sum()), noise_variance=0, **given
    )
    loo = jb.fit(TABLE, Y, LINE, noise_variance=0, **given).loo(TABLE, Y, **given)
    assert_allclose(check.log_score, np.average(loo.log_prob(Y), weights=weight))


def test_a_field_with_outputs_is_checked_cell_by_cell():
    coordinates = {"lat": np.arange(6.0), "lon": np.arange(7.0), "output": ["u", "v"]}
    field = xr.DataArray(np.random.default_rng(1).normal(size=(6, 7, 2)) * [1, 10], coordinates)
    field[0, 0, 0], field[2, 3, 1] = np.nan, 500
    zones = (field.lon // 2).astype(str)
    for check in (
        jb.fit(field, basis=LINE).check(field),
        jb.cross_validate(field, basis=LINE, blocks=3),
        jb.cross_validate(field, basis=LINE, groups=zones, folds=4),
    ):
        assert check.rmse[0] < 2 < check.rmse[1]
        assert "lat 2, lon 3, output v" in check.summary()
        assert np.isnan(check.rows.mean).sum() == 1
        scatter, _, places = check.plot(at={"output": "v"})
        assert scatter.collections[0].get_offsets()[:, 1].max() == 500
        assert (places.get_xlabel(), places.get_ylabel()) == ("lon", "lat")


def test_residuals_of_counts_are_standard_normal():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    counts, spline = rng.poisson(np.exp(np.sin(6 * x))), BSpline(0, 1, 8)
    check = jb.cross_validate(x, counts, spline, folds=2, likelihood=jb.likelihood.Poisson())
    assert stats.kstest(check.rows.residual, "norm").pvalue > 0.01
    assert check.plot()[2].get_ylabel() == "residual"
