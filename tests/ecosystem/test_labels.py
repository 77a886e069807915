"""Names in text, in groups' results, and in ArviZ."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.basis import BSpline, Constant, Custom, Fourier, Gaussian, Linear, Sine

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # ArviZ 0 announces its successor
    arviz = pytest.importorskip("arviz")

SCHOOL = np.repeat(["west", "$east", "north", "south"], 6)
DAY = np.tile(np.arange(6.0), 4)
SCORE = np.repeat([60, 70, 65, 80], 6) + np.sin(np.arange(24))


def test_group_results_carry_their_labels():
    fit = jb.hierarchical.Normal(SCORE, groups=SCHOOL).fit()
    assert_allclose(fit.effects.to_xarray()["mean"].sel(group="south"), 80, atol=0.5)
    found = fit.latent(groups=["new", "west"]).to_xarray()["mean"]
    assert_allclose(found.sel(group="new"), fit.population.mean)
    ax = fit.plot(mass=0.5)
    assert [tick.get_text() for tick in ax.get_yticklabels()] == [r"\$east", *fit.labels[1:]]
    assert_allclose(np.array(ax.collections[0].get_segments())[..., 0].T, fit.effects.interval(0.5))
    assert fit.effects.summary().splitlines()[-1].startswith("west")


def test_dates_as_groups_come_back_as_dates():
    days = pd.date_range("2020-01-01", periods=4, tz="Europe/Paris")
    fit = jb.hierarchical.Normal(SCORE, groups=days.repeat(6)).fit()
    assert_array_equal(fit.effects.to_xarray().group, days.tz_convert(None))


def test_draws_of_a_mixed_model_reach_arviz_with_their_names():
    fixed = {"correlation": 0, "noise_variance": 1.0}
    table, line = pd.DataFrame({"school": SCHOOL, "day": DAY}), Constant() + Linear("day")
    model = jb.hierarchical.Regression(table, SCORE, line, groups=SCHOOL, varying=line, **fixed)
    draws = model.sample(0)
    data = draws.to_arviz()
    effects = data.posterior["effects"]
    assert effects.dims == ("chain", "draw", "group", "coefficient")
    assert_array_equal(effects.sel(group="west", coefficient="day"), draws["effects"][:, :, 3, 1])
    assert_array_equal(data.sample_stats["diverging"], draws.diverging)
    assert_allclose(arviz.ess(data, var_names=["scale"])["scale"], draws.ess["scale"], rtol=0.02)
    assert "population[intercept]" in arviz.summary(data, var_names=["population"]).index
    assert "effects[north, day]" in draws.summary()
    assert_allclose(draws.plot()[1].lines[0].get_xdata(), draws["effects"][..., 1].mean((0, 1)))

    curves = draws.latent({"day": DAY}, groups=SCHOOL)
    assert isinstance(curves, jb.Distribution)
    assert_array_equal(curves.to_xarray().group, SCHOOL)
    band = curves.plot(at={"group": "south"}).collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(band.max(), curves.interval()[1][18:].max())


@pytest.mark.slow
def test_draws_of_a_regression_keep_the_names_of_an_array(sea):
    basis = Constant() + Sine(20, 80, 3, column="lat") * Sine(-30, 60, 3, column="lon")
    prior = jb.prior.Matern(variance=100.0)
    draws = jb.sample(0, sea.T, basis=basis, prior=prior, noise_variance=4.0, chains=2)
    posterior = draws.to_arviz().posterior
    assert_array_equal(posterior["weights"].sel(feature="intercept"), draws["weights"][..., 0])
    lengths = posterior["lengthscale"].sel(lengthscale_column="lon")
    assert_array_equal(lengths, draws["lengthscale"][..., 1])
    found = draws.latent(sea).to_xarray()["mean"]
    assert abs(found - sea).max() < 3


def test_lengthscales_are_named_and_dates_have_units():
    table = pd.DataFrame({"x": SCORE, "t": pd.date_range("2020-01-01", periods=24)})
    first, last = table["t"].iloc[[0, -1]]
    basis = Sine(first, last, 3, column="t") * Sine(0, 99, 3, column="x")
    prior = jb.prior.Matern(lengthscale=[3 * 86400, 7], variance=1.0)
    summary = jb.fit(table[1:-1], DAY[1:-1], basis, prior=prior, noise_variance=1.0).summary()
    assert summary.lengthscales == {"t": 3 * 86400, "x": 7}
    assert "lengthscale={t: 3 days, x: 7}" in summary


def test_objects_print_briefly(sea, post):
    assert {
        repr(thing)
        for thing in (
            post,
            post.predict(sea),
            jb.Grid.like(sea).where(sea > 0),
            jb.conjugate.Beta([1, 2], 3),
            jb.conjugate.Beta(np.ones(1000), 3),
            (Constant() + Fourier(2, 3)) * Gaussian(np.arange(9), 2) + Custom(np.sin),
            BSpline(0, 1, 8, column="x"),
            jb.prior.Matern(lengthscale=jb.Learn(2, bounds=(1, None))),
        )
    } == {
        "Posterior(lat, lon; 3 weights)",
        "Normal(lat: 5, lon: 7)",
        "Grid(lat: 5 from 60 to 40, lon: 7 from 0 to 30; masked)",
        "Beta(a=[1, 2], b=3)",
        "Beta(shape=(1000,))",
        "(Constant() + Fourier(period=2, harmonics=3)) * Gaussian(centres=<9 numbers>, width=2, "
        "normalized=False) + Custom(function='sin')",
        "BSpline(column='x', low=0, high=1, degree=3, size=8)",
        "Matern(lengthscale=Learn(initial=2, low=1), variance=Learn(), nu=2.5)",
    }


def test_least_squares_and_statistics_have_summaries():
    table, line = {"day": [0, 1, 2, 3]}, Constant() + Linear()
    lines = jb.maximum_likelihood(table, [2, 2, 4, 8], line).summary().splitlines()[2:]
    assert dict(map(str.split, lines)) == {"intercept": "1", "day": "2", "noise_variance": "1"}
    assert repr(jb.summarize(table, [2, 2, np.nan, 8], line).summary()) == (
        "Statistics(day; 2 features) from 3 rows\n  Constant() + Linear()\n"
        "1 missing observation(s) left out."
    )


def test_a_field_is_summarised_by_its_range(sea, post):
    field = post.latent(jb.Grid.like(sea).where(sea.notnull()))
    *_, means, _, masked = field.summary().splitlines()
    assert masked == "4 of 35 are masked"
    expected = np.nanquantile(field.mean, [0, 0.5, 1])
    assert_allclose(np.array(means.split()[1:], float), expected, rtol=1e-3)


@pytest.mark.parametrize("leaf", [np.shape, jax.typeof, lambda _: None])
def test_printing_survives_placeholders(leaf, sea, post):
    for thing in (post.predict(sea), post.weights, jb.Grid.like(sea), jb.prior.Matern()):
        assert repr(jax.tree.map(leaf, thing)).startswith(type(thing).__name__)
