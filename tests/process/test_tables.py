"""Tables as they are: columns of labels, and missing covariates, under the default model."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from frames import polars
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.basis import Auto, Categorical, Constant, Linear

EFFECTS = {"ash": -1.0, "elm": 0.5, "oak": 2.0, None: 1.0}


def trees(rows=120, seed=0, kinds=("ash", "elm", "oak")):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((rows, 3)), columns=list("abc"))
    table.insert(1, "kind", labels := [kinds[k] for k in rng.integers(len(kinds), size=rows)])
    y = np.sin(3 * table.a) + table.b + 2 * table.c + [EFFECTS[k] for k in labels]
    return table, y.to_numpy() + rng.normal(0, 0.1, rows)


def groups(count, rows, seed):
    """Rows in groups of unequal sizes, whose effects have a standard deviation of 1."""
    rng = np.random.default_rng(seed)
    x, group = rng.random(rows), (count * rng.random(rows) ** 2).astype(int)
    y = np.sin(4 * x) + rng.normal(size=count)[group] + rng.normal(0, 0.3, rows)
    return pd.DataFrame({"x": x, "group": [f"g{k}" for k in group]}), y


def with_gaps(table, column, step=7):
    return table.assign(**{column: table[column].mask(np.arange(len(table)) % step == 0)})


def same(found, right, tolerance=1e-7):
    assert_allclose(found.mean, right.mean, atol=tolerance, equal_nan=False)
    assert_allclose(found.std, right.std, atol=tolerance, equal_nan=False)


def covered(predicted, y):
    low, high = predicted.interval(0.95)
    return (low <= y) & (y <= high)


def as_lists(table):
    return {k: [None if pd.isna(cell) else cell for cell in table[k]] for k in table}


def arrow(table):
    return pytest.importorskip("pyarrow").table(as_lists(table))


def polars_frame(table, kind):
    library = polars()
    return library.DataFrame(as_lists(table), schema_overrides={"kind": kind(library)})


FORMS = {
    "category": lambda table: table.astype({"kind": "category"}),
    "nullable": lambda table: table.convert_dtypes(),
    "polars": lambda table: polars_frame(table, lambda pl: pl.String),
    "polars categorical": lambda table: polars_frame(table, lambda pl: pl.Categorical),
    "polars enum": lambda table: polars_frame(table, lambda pl: pl.Enum(["oak", "elm", "ash"])),
    "polars lazy": lambda table: polars_frame(table, lambda pl: pl.String).lazy(),
    "arrow": arrow,
    "arrow dictionary": lambda table: (own := arrow(table)).set_column(
        1, "kind", own["kind"].dictionary_encode()
    ),
    "pandas on arrow": lambda table: FORMS["arrow dictionary"](table).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "dict": as_lists,
    "masked": lambda table: {
        k: np.ma.array(table[k].tolist(), mask=table[k].isna()) for k in table
    },
    "objects": lambda table: table.to_numpy(object),
    "rows": lambda table: table.to_numpy(object).tolist(),
}


@pytest.fixture(scope="module")
def labelled():
    table, y = trees(kinds=tuple(EFFECTS))
    return table, y, jb.fit(table, y)


@pytest.fixture(scope="module")
def holed():
    table, y = trees(kinds=tuple(EFFECTS))
    table = with_gaps(table, "b")
    return table, y, jb.fit(table, y)


def test_labels_give_the_explicit_model_with_a_level_for_missing_and_one_for_new(labelled):
    table, y, post = labelled
    factor = Categorical(["ash", "elm", "oak", "none", "unused", "yew"], column="kind")
    filled = table.fillna({"kind": "none"})
    explicit = jb.fit(filled, y, Constant() + Auto() + factor)
    same(post.predict(table), explicit.predict(filled))
    same(post.latent(table.assign(kind="yew")), explicit.latent(table.assign(kind="yew")))
    effects = post.weights.mean[1:5]
    assert_allclose(effects - effects[0], np.array(list(EFFECTS.values())) + 1, atol=0.1)


@pytest.mark.parametrize("case", ["labelled", "holed"])
@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_same_fit(form, case, request):
    table, y, post = request.getfixturevalue(case)
    other = FORMS[form](table)
    same(jb.fit(other, y).predict(other), post.predict(table), 1e-4)
    same(post.predict(other), post.predict(table))


def test_a_table_of_labels_alone_is_a_model_of_random_effects():
    table, y = groups(12, 100, 0)
    post = jb.fit(table[["group"]], y)
    assert list(map(type, post.basis.terms)) == [Constant, Categorical]
    indicators = pd.get_dummies(table.group).to_numpy(float)
    between = 1 / post.prior[1].precision
    inverse = np.linalg.inv(between * indicators @ indicators.T + post.noise_variance * np.eye(100))
    new = post.latent({"group": ["unseen", None]})
    assert_allclose(new.mean, inverse.sum(0) @ y / inverse.sum())
    assert_allclose(new.variance, between + 1 / inverse.sum())
    same(jb.fit(table.group.tolist(), y).predict(["g0"]), post.predict(["g0"]))


@pytest.mark.slow
def test_intervals_cover_groups_that_were_never_seen():
    hits = []
    for seed in range(8):
        table, y = groups(60, 400, seed)
        held = table.group.str[1:].astype(int).to_numpy() % 2 == 1
        hit = covered(jb.fit(table[~held], y[~held]).predict(table[held]), y[held])
        hits.extend(pd.Series(hit).groupby(table.group[held].to_numpy()).mean())
    assert 0.9 <= np.mean(hits) <= 0.98


@pytest.mark.slow
def test_the_rarest_labels_are_pooled_and_their_intervals_stay_honest():
    table, y = groups(300, 3000, 0)
    post, counts = jb.fit(table[:900], y[:900]), table.group[:900].value_counts()
    own = counts.index.isin(map(str, levels := post.basis.terms[-1].levels))
    assert len(levels) == 128
    assert counts[own].min() >= counts[~own].max()
    assert f"{len(counts)} labels. The rarest {len(counts) - 126} " in post.summary()
    hit = covered(post.predict(table[900:]), y[900:])
    assert hit[~table.group[900:].isin(counts.index[own])].mean() >= 0.9
    assert 0.9 <= hit.mean() <= 0.99


def test_rows_with_no_y_choose_no_levels():
    table, y = trees()
    table["rare"] = ["yes"] + ["no"] * 119
    gone = (table.kind == "elm") | (table.rare == "yes")
    post, right = jb.fit(table, np.where(gone, np.nan, y)), jb.fit(table[~gone], y[~gone])
    same(post.predict(table), right.predict(table))
    check = jb.cross_validate(table, y, folds=3)
    assert check.rmse < 0.2
    assert_array_equal(check.to_xarray()["rare"], table.rare)


def test_many_factors_share_the_room():
    rng = np.random.default_rng(0)
    table = {f"f{k}": rng.choice(list("abcd"), 200) for k in range(70)}
    post = jb.fit(table, rng.normal(size=200), prior=jb.prior.Isotropic(1.0))
    assert 120 < post.basis.size <= 129
    assert "is left out: other factors take all the room" in post.summary()


@pytest.mark.parametrize("form", [lambda table: table, FORMS["objects"]])
def test_names_and_single_labels_are_left_out(labelled, form):
    table, y, post = labelled
    wide = form(table.assign(name=[f"tree {k}" for k in range(len(y))], site="north"))
    found = jb.fit(wide, y)
    same(found.predict(wide), post.predict(table))
    assert "is left out: its labels hardly ever repeat" in found.summary()
    assert "is left out: it has only one label" in found.summary()
    assert jb.cross_validate(wide, y, folds=2).rmse < 0.3
    if isinstance(wide, pd.DataFrame):
        same(found.predict(table), post.predict(table))


def test_booleans_and_dates_stay_numbers_and_a_category_of_numbers_is_a_factor():
    table, y = trees()
    codes = table.kind.map({"ash": 2, "elm": 0, "oak": 1})
    days = pd.Timestamp("2020") + pd.to_timedelta((100 * table.c).round(), "D")
    table = table.assign(kind=codes.astype("category"), b=table.b > 0.5, c=days.astype("category"))
    post = jb.fit(table, y)
    assert [term.reads for term in post.basis.terms] == [(), (0, 2, 3), (1,)]
    grid = jb.Grid(kind=[2, 0, 7], a=[0.5], b=[1], c=days[:1])
    points = pd.DataFrame({"kind": [2, 0, 7], "a": 0.5, "b": True, "c": days[0]})
    assert_allclose(post.predict(grid).std.ravel(), post.predict(points).std)
    assert post.predict(grid).to_xarray()["kind"].values.tolist() == [2, 0, 7]


@pytest.mark.parametrize(
    ("cells", "blamed"),
    [
        ([0.5, 1.5, 2.5, "n/a"], "'n/a' in row 3"),
        (["0.5", "1.5", "1,5", "2"], "'1,5' in row 2"),
        (["?", "?", "?", "?", "?", "1.5", "2.5"], "'?' in row 0"),
        ([0, 0, 0, 0, 1, 1, 1, "?", "-", "n/a"], "'?' in row 7"),
        (["1", "2", "3"], "'1' in row 0"),
        (["$12.50", "7%", "1e-3"], "'$12.50' in row 0"),
        (["2020-01-31", "2020-02-01T12:00", "1/31/2020"], "'2020-01-31' in row 0"),
    ],
)
def test_numbers_and_dates_in_text_are_never_a_factor(cells, blamed):
    table = pd.DataFrame({"b": cells * 12}).assign(a=lambda t: np.arange(len(t)))
    with pytest.raises(jb.InputError) as caught:
        jb.fit(table, np.sin(table.a))
    assert f"X['b'] has {blamed}" in str(caught.value)


def test_ranges_in_text_are_labels():
    ages = ["18-24", "25-34", "65+", "<18"] * 5
    assert jb.fit(ages, np.sin(np.arange(20))).basis.size == 7


def test_a_grid_takes_new_and_missing_labels_and_gaps(holed):
    _, _, post = holed
    kinds, b = ["oak", "yew", None, "ash"], np.array([0.2, np.nan, 0.4, np.nan])
    grid = jb.Grid(a=[0.1, 0.6], c=[0.3, 0.5])
    grid = grid.with_columns(kind=np.reshape(kinds, (2, 2)), b=b.reshape(2, 2))
    points = {"a": [0.1, 0.1, 0.6, 0.6], "c": [0.3, 0.5] * 2, "kind": kinds, "b": b}
    assert_allclose(post.predict(grid).mean.ravel(), post.predict(points).mean, equal_nan=False)
    assert_allclose(post.predict(grid).std.ravel(), post.predict(points).std, equal_nan=False)


def test_an_update_teaches_nothing_about_labels_that_it_lacks(labelled):
    table, y, post = labelled
    later = post.update(table[:40].assign(kind="yew"), y[:40])
    assert_allclose(later.weights.std[-1], post.weights.std[-1])
    assert later.latent(table[:1].assign(kind="fir")).std > post.weights.std[-1]


@pytest.mark.parametrize("case", ["labelled", "holed"])
def test_the_fit_is_saved_and_passed_back(case, request, tmp_path):
    table, y, post = request.getfixturevalue(case)
    asked = with_gaps(table, "c").replace({"kind": {"elm": "yew"}}) if case == "holed" else table
    post.save(tmp_path / "fit")
    loaded = jb.load(tmp_path / "fit")
    assert loaded.summary() == post.summary()
    same(loaded.predict(asked), post.predict(asked))
    for basis in (post.basis, None):
        same(jb.fit(table, y, basis, prior=post.prior).predict(asked), post.predict(asked), 1e-5)


@pytest.mark.parametrize("case", ["labelled", "holed"])
def test_checks_and_pictures_take_the_table(case, request):
    table, y, post = request.getfixturevalue(case)
    assert post.loo(table, y).mean.shape == y.shape
    by_kind = jb.cross_validate(table, y, folds=4, groups=table.kind.fillna("none"))
    checks = post.check(table, y), jb.cross_validate(table, y, folds=2, blocks={"b": 6}), by_kind
    for check in checks:
        assert np.isfinite(check.rows.crps).all()
        assert "kind" in check.summary()
        assert_array_equal(check.to_xarray()["b"], table.b)
        check.plot()
    assert checks[0].rmse < 0.25 < 1 < by_kind.rmse
    predicted = post.predict(table)
    assert set(predicted.to_xarray()["kind"].values) == {"ash", "elm", "oak", "(missing)"}
    assert "nan" not in predicted.summary()
    for options in ({}, {"over": "b"}, {"at": {"b": 0.5}}):
        predicted.plot(**options)
    plt.close("all")


def test_missing_covariates_are_counted_in_the_rows_that_count(holed):
    table, y, post = holed
    assert post.summary().missing_covariates == {"b": 18}
    assert "Rows with a missing covariate: 18 in b." in post.summary()
    more = with_gaps(table[:10], "c", 2)
    later = post.update(more, np.r_[np.nan, y[1:10] + 0.01])
    assert later.summary().missing_covariates == {"b": 19, "c": 4}


def test_a_missing_date_is_shown_as_one():
    table, y = trees()
    days = pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta((99 * table.b).round(), "D")
    table = with_gaps(table.assign(b=days), "b")
    post = jb.fit(table, y)
    assert "NaT" in post.predict(table[:3]).summary()
    assert post.predict(table).to_xarray()["b"].to_index().equals(pd.Index(table.b))
    post.check(table, y).plot()
    post.predict(table).plot(over="b")
    plt.close("all")


def test_a_gap_is_an_error_wherever_the_model_cannot_take_it():
    table, y = trees()
    numbers = with_gaps(table, "b").drop(columns="kind")
    for X, options in [
        (numbers[["a", "b"]], {}),
        (numbers, {"basis": Constant() + Linear()}),
        (numbers, {"basis": Constant() + Auto() + Linear("b")}),
        (numbers, {"prior": jb.prior.Matern()}),
        (numbers, {"noise_variance": 0.01}),
        (numbers.fillna(np.inf), {}),
    ]:
        with pytest.raises(jb.InputError, match="in row 0, column 'b'; inputs must be finite"):
            jb.fit(X, y, **options)
    with pytest.raises(jb.InputError, match="where has nan in row 0, column 'b'"):
        jb.fit(table[["a", "b"]], y).predict(numbers)
    with pytest.raises(jb.InputError, match="Column 'c' of X is constant"):
        jb.fit(table.assign(c=1.0), y)


@pytest.mark.parametrize("columns", [["a", "b", "c"], ["b", "kind"], ["a", "b", "kind"]])
def test_a_gap_widens_a_prediction_even_if_training_had_none(columns):
    table, y = trees(kinds=("ash",) if "kind" not in columns else ("ash", "oak"))
    y = y - 2 * table.c.to_numpy() * ("c" not in columns)
    y[0] = 99  # which sines could not hold
    post = jb.fit(table[columns], y)
    known, unknown = post.latent(table), post.latent(table.assign(b=np.nan))
    assert np.median(unknown.std) > 2 * np.median(known.std)
    assert covered(post.predict(table.assign(b=np.nan)), y).mean() >= 0.9


def test_a_fit_that_is_held_on_sines_refuses_a_gap():
    table, y = trees()
    post = jb.fit(table[["b", "kind"]], y - 2 * table.c.to_numpy())
    with pytest.raises(jb.InputError, match="nan in row 0, column 'b'"):
        post.predict(table.assign(b=np.nan))


def test_labels_are_constants_under_jit():
    table, y = groups(12, 100, 0)
    post = jb.fit(table[["group"]], y)
    with jax.enable_x64(True):
        found = jax.jit(lambda post: post.predict(["g1", "new"]))(post)
    same(found, post.predict(["g1", "new"]))


@pytest.mark.parametrize("rows", [400, pytest.param(2500, marks=pytest.mark.slow)])
def test_every_question_has_the_variance_that_a_gap_adds(rows, rng):
    X, where = rng.normal(size=(rows, 3)), np.array([[0.2, np.nan, 0.5], [0.2, 0.1, 0.5]])
    post = jb.fit(X, np.sin(X[:, 0]) + X[:, 1] + X[:, 2] + rng.normal(0, 0.2, rows))
    std = post.latent(where).std
    assert std[0] > 0.7 > 10 * std[1]
    assert_allclose(np.std(post.draw(jax.random.key(0), 2000)(where), axis=0), std, rtol=0.15)
    assert_allclose(np.sqrt(np.diag(post.covariance(where))), std, rtol=0.05)
    assert_allclose(post.average(where[:1]).std, std[0], rtol=0.05)


@pytest.mark.parametrize("rows", [400, pytest.param(3000, marks=pytest.mark.slow)])
def test_a_slope_may_differ_by_label(rows, rng, tmp_path):
    table = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.normal(size=rows)})
    table["side"] = rng.choice(["up", "down"], rows)
    f = np.where(table.side == "up", table.a, -table.a)
    post = jb.fit(table, y := f + rng.normal(0, 0.2, rows))
    assert np.std(post.predict_mean(table) - f) < 0.06
    assert "The shape of the function may differ by side." in post.summary()
    assert covered(post.latent(table.assign(side="new")), f).mean() > 0.85
    post.save(tmp_path / "fit")
    same(jb.load(tmp_path / "fit").predict(table), post.predict(table))
    same(jb.fit(table, y, post.basis, prior=post.prior).predict(table), post.predict(table), 1e-3)
    with pytest.raises(jb.InputError, match=r"needs post\.basis"):
        jb.fit(table, y, prior=post.prior)
    same(jb.fit(table, y, post.basis).predict(table), post.predict(table))
