"""Labelled arguments are matched by label, and group labels of every kind stay apart."""

import datetime

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.hierarchical import Binomial, Normal, Regression

xr = pytest.importorskip("xarray")

RNG, LINE = np.random.default_rng(0), jb.basis.Constant() + jb.basis.Linear()
TABLE = pd.DataFrame({"g": list("cabd") * 6, "x": RNG.random(24), "n": RNG.integers(5, 30, 24)})
TABLE = TABLE.assign(y=np.arange(24) % 4 + 2 * TABLE.x + RNG.normal(0, 0.3, 24), e=RNG.random(24))
TABLE = TABLE.assign(k=RNG.binomial(TABLE.n, TABLE.y / 7 + 0.1))
HELD = {"scale": 1.0, "noise_variance": 0.1}
ROWS = {
    Normal: ({"y": "y", "groups": "g", "std_error": "e"}, HELD),
    Binomial: ({"successes": "k", "trials": "n", "groups": "g"}, {"mean": 0.4, "concentration": 3}),
    Regression: ({"X": "x", "y": "y", "groups": "g"}, HELD),
}
EACH = pytest.mark.parametrize("kind", ROWS)
FORMS = pytest.mark.parametrize("form", [pd.Series, pd.Series.to_xarray])


def shuffled(values, seed=1):
    return values.iloc[np.random.default_rng(seed).permutation(len(values))]


def columns(kind, form=np.asarray, mix=False):
    each = enumerate(ROWS[kind][0].items())
    return {k: form(shuffled(TABLE[c], n) if mix else TABLE[c]) for n, (k, c) in each}


def fitted(kind):
    return kind(**columns(kind), **ROWS[kind][1]).fit()


@EACH
@FORMS
def test_rows_are_matched_by_label_in_a_model_and_in_an_update(kind, form):
    plain, mixed = fitted(kind), columns(kind, form, mix=True)
    assert_allclose(kind(**mixed, **ROWS[kind][1]).fit().effects.mean, plain.effects.mean)
    assert_allclose(plain.update(**mixed).effects.mean, plain.update(**columns(kind)).effects.mean)
    for name in list(mixed)[1:]:
        other = TABLE[ROWS[kind][0][name]].set_axis(range(1, 25))
        with pytest.raises(jb.InputError, match=f"{name} has nothing labelled"):
            kind(**mixed | {name: form(other)})


@EACH
@FORMS
def test_a_prediction_matches_its_arguments_and_its_values_by_label(kind, form):
    response = "successes" if kind is Binomial else "y"
    plain, mixed = columns(kind), columns(kind, form, mix=True)
    values, labelled = plain.pop(response), mixed.pop(response)
    model = kind(**columns(kind), **ROWS[kind][1])
    for result in (model.fit(), model.sample(0, draws=3)):
        exact = result.predict(**plain).log_prob(values)
        found = result.predict(**mixed).log_prob(labelled)
        assert_allclose(np.sort(found), np.sort(exact))


def test_values_by_group_are_matched_to_the_groups():
    fit, value = fitted(Normal), pd.Series([4.0, 3, 2, 1], list("dcba"))
    ordered = [1.0, 2, 3, 4]
    assert_allclose(fit.effects.cdf(value), fit.effects.cdf(ordered))
    assert_allclose(fit.predict(std_error=value).std, fit.predict(std_error=ordered).std)
    two = fit.predict(groups=["a", "d"], std_error=[1, 4]).std
    assert_allclose(fit.predict(groups=["a", "d"], std_error=value).std, two)
    assert_allclose(fit.predict(groups=["a", "d"], std_error=pd.Series([1, 4], [9, 7])).std, two)
    assert_allclose(
        fit.predict(groups="a", std_error=value).cdf(value[::-1]),
        fit.predict(groups="a", std_error=ordered[::-1]).cdf(ordered[::-1]),
    )
    with pytest.raises(jb.InputError, match="std_error has no value where group is a"):
        fit.predict(std_error=value.rename({"a": "z"}))
    rates = fitted(Binomial).effects
    assert_allclose(rates.update(value, 9).a, rates.a + ordered)


def test_rows_that_are_their_own_groups_remember_their_labels():
    table = TABLE.sort_values("x")
    fit = Normal(table.y[:20], std_error=table.e[:20], scale=1).fit()
    fit = fit.update(table.y[20:], std_error=table.e[20:])
    assert_allclose(fit.effects.log_prob(TABLE.y), fit.effects.log_prob(table.y.to_numpy()))
    assert_allclose(fit.predict(std_error=TABLE.e).std, np.hypot(fit.effects.std, table.e))


@pytest.mark.parametrize("form", [pd.DataFrame, xr.DataArray, lambda t: xr.DataArray(t).T])
def test_the_columns_of_tables_are_matched(form):
    y, errors = (pd.DataFrame(TABLE[k].to_numpy().reshape(4, 6)) for k in "ye")
    exact = Normal(y.to_numpy(), std_error=errors.to_numpy(), scale=1).fit()
    given = y if form is pd.DataFrame else xr.DataArray(y)
    found = Normal(given, std_error=form(errors.iloc[::-1, ::-1]), scale=1).fit()
    assert_allclose(found.effects.mean, exact.effects.mean)


def test_groups_follow_a_grid_and_scales_follow_their_features():
    on = xr.DataArray(TABLE.g.to_numpy(str), {"x": TABLE.x.to_numpy()})
    y, grid = on.copy(data=TABLE.y.to_numpy()), jb.Grid(x=np.sort(TABLE.x))
    fit, plain = Regression(grid, y, groups=on[::-1], **HELD).fit(), fitted(Regression)
    assert_allclose(fit.effects.mean, plain.effects.mean)
    table = TABLE.sort_values("x")
    assert_allclose(fit.latent(grid, groups=on).mean, plain.latent(table.x, groups=table.g).mean)
    model = Regression(TABLE[["x"]], TABLE.y, groups=TABLE.g, varying=LINE, correlation=0)
    scale = pd.Series({"x": 0.2, "intercept": 3.0})
    each = [model.log_evidence(scale=s, noise_variance=0.1) for s in (scale, [3.0, 0.2])]
    assert each[0] == each[1]


def means_by(groups):
    """A fit to three groups of two rows, whose means are 0, 10 and 20."""
    return Normal([0, 0, 10, 10, 20, 20], groups, scale=100, noise_variance=1e-4).fit()


BIG, DAYS = 10**17 + np.repeat([1, 2, 3], 2), pd.date_range("2024-01-01", periods=3).repeat(2)


@pytest.mark.parametrize(
    "groups",
    [
        pd.Series(
            pd.Categorical(np.repeat(["low", "mid", "high"], 2), ["low", "mid", "x", "high"], True)
        ),
        pd.Categorical([9, 9, 2, 2, 5, 5], [9, 2, 5], ordered=True),
        pd.cut(np.repeat([1, 5, 9], 2), 3),
        BIG,
        BIG.astype(np.uint64) + np.uint64(2**63),
        [10**30 + int(k) for k in BIG],
        [0.5, 0.5, *BIG[2:].tolist()],
        pd.Series(BIG, dtype="Int64"),
        pd.Series(list("aabbcc"), dtype="string"),
        np.ma.masked_array(BIG),
        DAYS,
        DAYS.to_numpy().astype("M8[ns]"),
        DAYS.tz_localize("America/Denver"),
        DAYS.to_period("D"),
        DAYS.date,
        (DAYS - DAYS[0]).to_numpy().astype("m8[ns]"),
    ],
)
def test_labels_of_every_kind_keep_their_order_and_stay_apart(groups):
    fit = means_by(groups)
    for one in (fit, fit.update([0, 0, 10, 10, 20, 20], groups)):
        assert_allclose(one.effects.mean, [0, 10, 20], atol=1e-3)
        assert_allclose(one.latent(groups=groups[::-1]).mean, [20, 20, 10, 10, 0, 0], atol=1e-3)
        assert_allclose(one.latent(groups=one.labels).mean, [0, 10, 20], atol=1e-3)
        shown = one.effects.to_xarray()["mean"]
        assert len(set(shown["group"].values.tolist())) == 3
        assert_allclose(one.effects.cdf(shown[::-1]), 0.5)


def test_big_integers_of_two_types_stay_apart_in_an_update():
    fit = means_by(BIG).update([30], np.array([10**17 + 4], np.uint64))
    assert_array_equal(fit.labels, 10**17 + np.arange(1, 5))


@pytest.mark.parametrize(
    "groups",
    [
        pd.Series([1, 1, None, 2, 3, 3], dtype="Int64"),
        pd.Categorical(["a", "a", None, "b", "c", "c"]),
        np.ma.masked_array(np.array(list("aabbcc"), object), np.arange(6) == 2),
        xr.DataArray([1, 1, -9, 2, 3, 3], attrs={"_FillValue": -9}),
        DAYS.where(np.arange(6) != 2),
    ],
)
def test_a_missing_label_is_named(groups):
    with pytest.raises(jb.InputError, match="no label in row 2"):
        means_by(groups)


@pytest.mark.parametrize(
    ("groups", "asked"),
    [
        (DAYS, datetime.date(2024, 1, 2)),
        (DAYS, "2024-01-02"),
        (DAYS, DAYS[2].tz_localize("UTC")),
        (DAYS.date, DAYS[2]),
        (DAYS.to_period("D"), DAYS[2]),
        (DAYS.tz_localize("America/Denver"), DAYS[2]),
        (BIG, float(BIG[2])),
        (np.array(list("aabbcc"), "S"), "b"),
    ],
)
def test_a_known_label_in_another_type_is_not_taken_for_a_new_group(groups, asked):
    with pytest.raises(jb.InputError, match="groups"):
        means_by(groups).latent(groups=[asked])


def test_a_new_row_needs_its_error_if_the_old_ones_had_errors():
    model = Normal(TABLE.y, std_error=TABLE.e, **HELD)
    line = jb.sample(0, TABLE.x, TABLE.y, LINE, std_error=TABLE.e, noise_variance=0.1, draws=3)
    for result, at in ((model.fit(), ()), (model.sample(0, draws=3), ()), (line, ([0.5],))):
        with pytest.raises(jb.InputError, match="a new row has an error too"):
            result.predict(*at)
        for error in (0, 2):
            found = result.predict(*at, std_error=error).variance - result.latent(*at).variance
            assert_allclose(found, 0.1 + error**2)
