"""Labelled arguments meet by label, whatever order they come in."""

import pickle

import dask.dataframe
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jbayes as jb
from jbayes.basis import Auto, BSpline, Categorical, Constant, Kernel, Lattice, Linear

LINE = Constant() + Linear()
RNG = np.random.default_rng(0)
N = 30
TABLE = pd.DataFrame(RNG.uniform(0.5, 1.5, (N, 4)), columns=["a", "b", "w", "e"])
TABLE["y"] = 2 * TABLE.a - TABLE.b + RNG.normal(0, 0.1, N)
INDEXES = {
    "numbers": pd.RangeIndex(N),
    "text": pd.Index([f"s{k}" for k in range(N)], name="site"),
    "dates": pd.date_range("2020", periods=N, tz="Asia/Tokyo"),
    "pairs": pd.MultiIndex.from_product([["p", "q"], range(N // 2)], names=["f", "i"]),
}


def shuffled(values, seed):
    return values.sample(frac=1, random_state=seed)


def weighted_line(table):
    design = np.c_[np.ones(len(table)), table[["a", "b"]]]
    root = np.sqrt(table.w / (0.01 + table.e**2)).to_numpy()
    return np.linalg.lstsq(design * root[:, None], table.y * root)[0]


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("seed", range(2))
def test_every_argument_may_come_in_an_order_of_its_own(index, seed):
    table = TABLE.set_axis(INDEXES[index])
    a, b, y, w, e = (shuffled(table[name], 5 * seed + k) for k, name in enumerate("abywe"))
    rows = {"sample_weight": w, "std_error": e}
    for X in (shuffled(table[["a", "b"]], 99), {"a": a, "b": b}):
        post = jb.fit(X, y, LINE, noise_variance=0.01, **rows)
        statistics = jb.summarize(X, y, LINE, noise_variance=0.01, **rows)
        for found in (post, statistics.fit(noise_variance=0.01), post.update(X, y, **rows)):
            assert_allclose(found.weights.mean, weighted_line(TABLE))


def test_every_way_to_fit_matches_rows():
    X, y = TABLE.sort_values("a")[["a", "b"]], TABLE.y
    right = jb.fit(X.to_numpy(), y[X.index].to_numpy(), LINE)
    assert_allclose(jb.maximum_likelihood(X, y, LINE).weights, right.weights.mean)
    assert_allclose(jb.fit([(X, y)], basis=LINE).weights.mean, right.weights.mean)
    assert_allclose(right.loo(X, y).mean, right.loo(X.to_numpy(), y[X.index].to_numpy()).mean)
    assert_allclose(jb.fit(X, y.to_xarray(), LINE).weights.mean, right.weights.mean)


def test_arrays_with_only_further_coordinates_are_matched_by_those():
    data = xr.Dataset({"y": ("obs", TABLE.y.values)}, {"a": ("obs", TABLE.a.values)})
    post = jb.fit(data.sortby("a").a, data.y, LINE)
    assert_allclose(post.weights.mean, np.polyfit(TABLE.a, TABLE.y, 1)[::-1])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (TABLE.y.set_axis(range(1, N + 1)), "y has nothing labelled 0, as X has"),
        (TABLE.y.set_axis([0, *range(N - 1)]), "the label 0 repeats"),
        (TABLE.y[1:], "y has 29 rows but X has 30"),
        (TABLE.y.set_axis(INDEXES["pairs"]), "y has nothing labelled 0"),
    ],
)
def test_labels_that_differ_are_refused_by_name(y, message):
    with pytest.raises(jb.InputError, match=message):
        jb.fit(TABLE[["a"]], y, LINE)


def test_repeated_labels_in_one_order_and_arrays_go_by_position():
    table, right = TABLE.set_axis([7] * N), np.polyfit(TABLE.a, TABLE.y, 1)[::-1]
    assert_allclose(jb.fit(table[["a"]], table.y, LINE).weights.mean, right)
    assert_allclose(jb.fit(TABLE.a[::-1], TABLE.y.to_numpy()[::-1], LINE).weights.mean, right)


def test_scikit_learn_goes_by_position():
    from jbayes.sklearn import BasisRegressor

    X, y, e = TABLE[["a"]], TABLE.y[::-1], TABLE.e[::-1]
    found = BasisRegressor(LINE).fit(X, y, std_error=e).predict(X, True, e)
    right = BasisRegressor(LINE).fit(X.values, y.values, std_error=e.values)
    assert_allclose(found, right.predict(X.values, True, e.values))


def test_errors_meet_outputs_by_name():
    y, errors = TABLE[["y", "w"]], pd.DataFrame({"w": TABLE.e, "y": 0.1 * TABLE.e})
    post = jb.fit(TABLE[["a"]], y, LINE, std_error=shuffled(errors, 0), noise_variance=0)
    right = jb.fit(
        TABLE.a.values, y.values, LINE, std_error=errors.values[:, ::-1], noise_variance=0
    )
    assert_allclose(post.weights.std, right.weights.std)
    found = post.predict(TABLE[["a"]], std_error=shuffled(errors, 1))
    expected = right.predict(TABLE.a.values, std_error=errors.values[:, ::-1])
    assert_allclose(found.log_prob(shuffled(y[["w", "y"]], 2)), expected.log_prob(y.values))


@pytest.mark.parametrize("index", INDEXES)
@pytest.mark.parametrize("likelihood", [None, jb.likelihood.Poisson()])
def test_a_prediction_remembers_the_labels_of_its_rows(index, likelihood):
    table = TABLE.set_axis(INDEXES[index]).assign(y=np.arange(N) % 4)
    post = jb.fit(table[["a", "b"]], table.y, LINE, likelihood=likelihood)
    order = shuffled(table, 0)
    result = pickle.loads(pickle.dumps(post.predict(order[["a", "b"]])))
    for method in (result.log_prob, result.cdf, result.sf):
        assert_array_equal(method(table.y), method(order.y.to_numpy()))
    assert_array_equal(result.quantile(table.w / 2), result.quantile(order.w.to_numpy() / 2))
    assert_array_equal(result.to_xarray(seen=table.y)["seen"], order.y)
    assert_allclose(post.average(order, table.w).mean, post.average(table, table.w.values).mean)
    if index != "pairs":
        assert result.to_xarray().indexes["point"].equals(order.index)
    with pytest.raises(jb.InputError, match="value has nothing labelled"):
        result.cdf(table.y.set_axis(range(50, 50 + N)))


def test_labelled_results_pass_through_jit():
    post, where = jb.fit(TABLE[["a"]], TABLE.y, LINE), shuffled(TABLE, 0)
    with jax.enable_x64(True):
        through = jax.jit(lambda result: result)
        for rows in (where, TABLE):
            found = through(post.predict(rows)).log_prob(TABLE.y)
            assert_allclose(found, post.predict(rows).log_prob(rows.y.values))


def test_a_series_over_the_one_column_meets_it_by_value():
    flow = TABLE.y.set_axis(pd.date_range("2020", periods=N))
    result = jb.fit(flow.index, flow, LINE).predict(flow.index)
    assert_array_equal(result.cdf(flow[::-1]), result.cdf(flow.values))
    framed = jb.fit(TABLE[["a"]], TABLE.y, LINE).predict(TABLE[["a"]])
    assert_allclose(framed.cdf(framed.to_xarray()["mean"].sortby("a")), 0.5)


def test_weights_meet_a_series_by_feature():
    weights = jb.fit(TABLE[["a", "b"]], TABLE.y, LINE).weights
    given = pd.Series({"b": -1.0, "intercept": 0.0, "a": 2.0})
    assert_array_equal(weights.sf(given), weights.sf([0, 2, -1]))


def rearranged(sea):
    """The same field in every way that it might be held."""
    flipped = sea.isel(lat=slice(None, None, -1), lon=[3, 0, 6, 1, 2, 5, 4])
    yield from (flipped, flipped.T, flipped.expand_dims(band=[1]), flipped.chunk(2))
    yield flipped.rename(lat="latitude", lon="longitude").T
    yield sea.reindex(lat=[*sea.lat.values, 0.0, 70.0])


def test_a_field_meets_a_result_cell_by_cell(sea, post):
    result = post.predict(sea)
    right = stats.norm(result.mean, result.std)
    frames = (
        sea.to_pandas()[::-1].T,
        sea.to_pandas()[::-1].rename_axis(None).rename_axis(columns=None),
    )
    for given in (*rearranged(sea), *frames):
        assert_allclose(result.log_prob(given), right.logpdf(sea))
        assert_allclose(result.sf(given), right.sf(sea))
        assert_array_equal(result.to_xarray(seen=given)["seen"], sea)
        again = jb.fit(jb.Grid.like(sea), given, LINE, noise_variance=0.01)
        assert_allclose(again.weights.mean, post.weights.mean)
    by_row = xr.DataArray(np.linspace(0.1, 0.9, 5), {"lat": sea.lat})
    assert_allclose(result.quantile(by_row[::-1]), right.ppf(by_row.values[:, None]))
    levels = xr.DataArray([0.0, 0.1], dims="level")
    assert_allclose(result.cdf(sea + levels)[1], right.cdf(sea + 0.1))
    image = result.plot(show={"seen": sea[::-1]}).collections[0].get_array()
    assert_array_equal(image.filled(np.nan), sea[::-1])


def test_a_grid_with_no_names_still_turns_a_field_the_right_way_up(sea, post):
    found = jb.fit(jb.Grid(sea.lat.values, sea.lon.values), sea[::-1].T, LINE, noise_variance=0.01)
    assert_allclose(found.weights.mean, post.weights.mean)


def test_a_map_is_written_to_the_right_cells(sea, post, monkeypatch):
    monkeypatch.setattr("jbayes._api.maps._TILE", 8)
    right = post.latent(sea).to_xarray()["std"]
    for like in rearranged(sea):
        target = xr.full_like(like, -1.0)
        jb.write_map(post.latent, jb.Grid.like(sea), std=target)
        if "latitude" in target.dims:
            target = target.rename(latitude="lat", longitude="lon")
        assert_allclose(target.squeeze().reindex_like(sea).transpose("lat", "lon"), right)
        assert (target == -1).sum() == target.size - sea.size


def test_a_dask_array_is_a_target(sea, post):
    target = sea.chunk(2).data * 0
    jb.write_map(post.latent, jb.Grid.like(sea), mean=target)
    assert_allclose(target.compute(), post.latent(sea).mean)


def test_settings_that_are_labelled_by_column_must_be_in_its_order():
    X, y = TABLE[["a", "b"]], TABLE.y
    low, high, scale = X.min()[::-1], X.max()[::-1], X.std()[::-1]
    for model in (
        {"basis": Linear(scale=scale)},
        {"basis": Lattice(low, high, [5, 5])},
        {"basis": Auto(bounds=pd.concat([low, high], axis=1))},
        {"prior": jb.prior.Matern(lengthscale=scale)},
    ):
        with pytest.raises(jb.InputError, match=r"labelled \['b', 'a'\], but its term reads"):
            jb.fit(X, y, **model)


def test_inducing_points_are_read_by_name():
    X, prior = TABLE[["a", "b"]], jb.prior.Matern(2.5, [1.0, 2.0], 1.0)
    fits = (
        jb.fit(X, TABLE.y, Kernel(points, columns=["a", "b"]), prior=prior, noise_variance=0.1)
        for points in (X[:5][["b", "a"]], X[:5].values)
    )
    assert_allclose(*(post.log_evidence for post in fits))


def test_tables_from_xarray_and_records_are_read_by_name():
    post = jb.fit(TABLE[["a", "b"]], TABLE.y, LINE)
    for where in (xr.DataArray(TABLE[["b", "a"]]), TABLE[["b", "a"]].to_records(index=False)):
        assert_allclose(post.predict_mean(where), post.predict_mean(TABLE))


@pytest.fixture(scope="module")
def swath():
    """A surface over a sheared grid, whose dimensions have no coordinates."""
    row, column = np.indices((12, 15))
    lat, lon = 50 + 0.5 * row + 0.2 * column, 3 + 0.6 * column - 0.1 * row
    values = np.sin(lat / 3) + lon / 5 + np.random.default_rng(0).normal(0, 0.01, lat.shape)
    coordinates = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon), "area": (("j", "i"), row)}
    return xr.DataArray(values, coordinates, ("j", "i"), name="sst")


@pytest.mark.parametrize(
    "basis",
    [
        None,
        LINE,
        BSpline(50, 59, 6) * BSpline(1, 12, 5),
        Constant() + Lattice([50, 1], [59, 12], [9, 9]),
    ],
    ids=["Auto", "Linear", "BSpline", "Lattice"],
)
def test_two_dimensional_coordinates_say_where_cells_are(swath, basis):
    points = {name: swath[name].values.ravel() for name in ("lat", "lon")}
    post = jb.fit(swath, basis=basis, noise_variance=1e-3)
    right = jb.fit(points, swath.values.ravel(), basis, noise_variance=1e-3).latent(points)
    crop, cells = swath[4:9, 6:], np.s_[4:9, 6:]
    found = post.latent(crop)
    assert_allclose(found.mean, right.mean.reshape(swath.shape)[cells], rtol=1e-6)
    assert_allclose(found.std, right.std.reshape(swath.shape)[cells], rtol=1e-5)
    assert_array_equal(found.to_xarray()["lat"], crop.lat)
    assert_allclose(post.average(crop).mean, found.mean.mean(), rtol=1e-6)
    assert_allclose(np.diag(post.covariance(crop)), found.variance.ravel(), rtol=1e-5)
    assert post.draw(0, 2)(crop).shape == (2, *crop.shape)
    assert post.derivative(crop, "lon").shape == post.loo(crop).shape == crop.shape
    assert_array_equal(found.cdf(crop.T), found.cdf(crop.values))
    with pytest.raises(jb.InputError, match="at other places"):
        found.cdf(swath[3:8, 6:])


def test_stations_are_placed_by_their_coordinates():
    places = {"lon": ("station", TABLE.a.values), "lat": ("station", TABLE.b.values)}
    readings = xr.DataArray(TABLE.y.values, places, "station")
    post = jb.fit(readings, basis=LINE)
    assert_allclose(post.weights.mean, jb.fit(TABLE[["a", "b"]], TABLE.y, LINE).weights.mean)
    assert_allclose(post.predict_mean(readings[5:]), post.predict_mean(readings)[5:])


def test_text_along_an_axis_is_matched_by_label():
    coordinates = {"kind": ["oak", "ash", "elm"], "x": np.arange(4.0)}
    field = xr.DataArray(np.add.outer([0, 10, 20], np.arange(4.0)), coordinates)
    basis = Categorical(column="kind") + Linear("x")
    post = jb.fit(field, basis=basis, prior=jb.prior.Flat(), noise_variance=1.0)
    result = post.latent(field.sel(kind=["elm", "oak"]))
    assert_allclose(result.mean, field[[2, 0]], atol=1e-9)
    assert_allclose(result.cdf(field), 0.5)
    assert list(result.to_xarray()["kind"].values) == ["elm", "oak"]


def test_an_index_as_the_input_meets_a_series_in_another_order():
    flow = pd.Series(2.0 * np.arange(N), pd.date_range("2020", periods=N))
    post = jb.fit(flow.index, shuffled(flow, 0), LINE, noise_variance=1.0)
    assert_allclose(post.predict_mean(flow.index), flow, atol=1e-6)
    numbered = jb.fit(pd.Index([2, 0, 1]), pd.Series([4, 0, 2]), LINE, noise_variance=1.0)
    assert_allclose(numbered.weights.mean, [0, 2], atol=1e-9)


def test_labels_are_matched_or_refused_under_jit_and_vmap(sea, post):
    X, y = TABLE[["a"]], TABLE.y
    result = jb.fit(X, y, LINE, noise_variance=1.0).predict(X)
    right = stats.norm(result.mean, result.std).cdf(y)
    with jax.enable_x64(True):
        assert_allclose(jax.jit(lambda result: result.cdf(y[::-1]))(result), right)
        batch = jax.vmap(lambda v: jb.fit(X, y, LINE, noise_variance=v).predict(X))(np.ones(2))
        assert_allclose(batch.cdf(y[::-1]), [right, right])
        with pytest.raises(jb.InputError, match="those that it must match are traced"):
            jax.jit(lambda result: result.cdf(sea[::-1]))(post.predict(sea))


def test_a_line_of_values_along_an_unknown_dimension_is_refused(sea, post):
    square = sea[:, :5]
    with pytest.raises(jb.InputError, match="has dimension 'latitude'"):
        post.predict(square).cdf(square.mean("lon").rename(lat="latitude"))


@pytest.mark.parametrize(
    "index",
    [pd.CategoricalIndex(INDEXES["text"]), pd.interval_range(0, N), pd.Index([0, *"ab" * N][:N])],
    ids=["categories", "intervals", "mixed"],
)
def test_the_labels_of_rows_do_not_stop_a_dataset_being_written(index, tmp_path):
    X = TABLE[["a", "b"]].set_axis(index)
    result = jb.fit(X, TABLE.y.values, LINE).predict(X)
    result.to_xarray().to_netcdf(tmp_path / "result.nc")
    assert_array_equal(xr.load_dataset(tmp_path / "result.nc")["mean"], result.mean)


def test_a_lattice_under_jit_asks_for_the_error_of_a_new_row():
    prior = jb.prior.Markov(variance=1.0, lengthscale=0.5)
    post = jb.fit(TABLE.a, TABLE.y, Lattice(0, 2, 9), prior=prior, noise_variance=0.1, std_error=1)
    with jax.enable_x64(True), pytest.raises(jb.InputError, match="fitted with std_error"):
        jax.jit(lambda post: post.predict(TABLE.a.values).variance)(post)


def test_an_average_meets_a_series_by_output():
    found = jb.fit(TABLE[["a"]], TABLE[["y", "w"]], LINE).average(TABLE)
    assert_allclose(found.cdf(TABLE[["w", "y"]].mean()), 0.5)


def test_dask_frames_are_matched_by_label():
    X, y = (dask.dataframe.from_pandas(v, 2, sort=False) for v in (TABLE[["a"]][::-1], TABLE.y))
    assert_allclose(jb.fit(X, y, LINE).weights.mean, np.polyfit(TABLE.a, TABLE.y, 1)[::-1])


def test_a_series_meets_the_dates_of_a_question_or_is_refused():
    flow = TABLE.w.set_axis(pd.date_range("2020", periods=N))
    post, days = jb.fit(flow.index, flow, LINE), flow.index
    assert_allclose(post.average(days, flow[::-1]).mean, post.average(days, flow.values).mean)
    with pytest.raises(jb.InputError, match="value has no value where x is 2020-01-01"):
        post.predict(days).cdf(flow.shift(3, freq="D"))


def test_repeated_labels_in_one_order_meet_a_result():
    counts = pd.Series([1.0, 2.0], pd.Index(["a", "a"], name="kind"))
    assert_allclose(jb.conjugate.Beta(counts, 1).cdf(counts / 9), [1 / 9, (2 / 9) ** 2])
