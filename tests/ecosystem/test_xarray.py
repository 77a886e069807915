"""DataArrays going in, and datasets coming out."""

import datetime
import pickle
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from frames import polars
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.basis import Categorical, Constant, Linear

xr = pytest.importorskip("xarray")

LINE = Constant() + Linear()
DAYS = pd.date_range("2021-03-20 00:00:00.000001", periods=20, freq="25h")
FLOW = np.sin(np.arange(20.0))


def fit(*data, **options):
    return jb.fit(*data, basis=LINE, noise_variance=0.01, **options)


def plane(array):
    """Least squares on the cells that have values, evaluated on all of them."""
    table = array.to_dataframe().reset_index()
    design, seen = np.c_[np.ones(len(table)), table[list(array.dims)]], table["sst"].notna()
    weights = np.linalg.lstsq(design[seen], table["sst"][seen])[0]
    return array.copy(data=(design @ weights).reshape(array.shape))


def test_an_array_with_holes_is_training_data_in_any_order(sea, post):
    assert (post.summary().rows, post.summary().missing) == (31, 4)
    west, east = sea.isel(lon=slice(3)), sea.isel(lon=slice(3, None))
    merged = jb.summarize(west, basis=LINE) + jb.summarize(east.rename("other"), basis=LINE)
    for fitted in (
        post,
        fit(sea.T.sortby("lat")),
        fit(west).update(east.T),
        fit(sea.isel(lat=slice(4))).update(sea.isel(lat=4)),
        merged.fit(noise_variance=0.01),
        jb.maximum_likelihood(sea, basis=LINE),
    ):
        xr.testing.assert_allclose(fitted.predict(sea).to_xarray()["mean"], plane(sea))


def test_a_series_stands_for_its_coordinate_and_a_bare_list_for_its_values():
    series = xr.DataArray(FLOW, {"time": DAYS})
    for post in (fit(series), fit(series.time, series)):
        for where in (series, series.time, xr.DataArray(DAYS.to_numpy(), dims="time")):
            assert_array_equal(post.predict_mean(where), post.predict_mean(DAYS))


def test_leaving_out_a_cell_matches_a_fit_with_one_more_hole(sea, post):
    cell = {"lat": 45, "lon": 20}
    without = sea.where((sea.lat != 45) | (sea.lon != 20))
    assert_allclose(post.loo(sea.T).to_xarray()["mean"].sel(cell), plane(without).sel(cell))


def test_every_question_comes_back_with_coordinates_and_units(sea, post):
    found = post.predict(jb.Grid.like(sea.T), std_error=sea.lat / 10).to_xarray(mass=0.9)
    assert found["mean"].dims == ("lon", "lat")
    assert (found.lon.dtype, found.lat.attrs["range"]) == (sea.lon.dtype, [40, 60])
    assert (found["std"].attrs["units"], found["variance"].attrs["units"]) == ("K", "(K)^2")
    added = found["variance"] - post.latent(sea).to_xarray()["variance"]
    assert_allclose(added - (sea.lat / 10) ** 2, 0.01)
    assert_allclose(found["upper"] - found["mean"], 1.6448536 * found["std"])
    terms = sum(post.term(k, sea).to_xarray()["mean"] for k in range(2))
    xr.testing.assert_allclose(terms, plane(sea))
    slope = post.derivative(sea, "lon").to_xarray()["mean"]
    assert slope.attrs == {"long_name": "mean of slope along lon"}
    assert post.weights.to_xarray()["mean"].sel(feature="lon") == pytest.approx(slope[0, 0].item())


def test_points_keep_their_columns_whatever_happens_to_the_array(post):
    points = np.array([[50.0, 2], [41, 9], [50, 2]])
    prediction = post.predict(points)
    points[:] = 0
    found = prediction.to_xarray(chance=prediction.sf(50))
    assert found["chance"].dims == ("point",)
    assert_array_equal([found.lat, found.lon], [[50, 41, 50], [2, 9, 2]])


def test_levels_and_outputs_come_back_as_labels():
    table = {"soil": ["sand", "clay"] * 10}
    y = pd.DataFrame({"a": FLOW, "b": 10 * FLOW})
    post = jb.fit(table, y, Categorical(column="soil"), prior=jb.prior.Flat(), noise_variance=1.0)
    assert post.predict(table).to_xarray().soil.values.tolist() == table["soil"]
    found = post.predict(jb.Grid(soil=[0, 1])).to_xarray()["mean"]
    assert_allclose(found.sel(soil="sand", output="b"), 10 * FLOW[::2].mean())


def test_a_dimension_named_output_holds_outputs(sea):
    both = xr.concat([sea, -sea], pd.Index(["up", "down"], name="output"))
    post = fit(both).update(both.sel(output=["down", "up"]))
    found = post.predict(both).to_xarray()["mean"].sel(output="down", drop=True)
    xr.testing.assert_allclose(found, -plane(sea))


@pytest.mark.parametrize(
    "times",
    [
        DAYS,
        DAYS.as_unit("ns").to_numpy(),
        list(DAYS.to_pydatetime()),
        "DataFrame",
        "LazyFrame",
        xr.DataArray(DAYS, dims="row"),
    ],
    ids=lambda times: type(times).__name__,
)
def test_dates_stay_dates(times):
    if isinstance(times, str):
        times = getattr(polars(), times)({"t": DAYS.to_numpy()})
    post = fit(times, FLOW)
    for where in (times, jb.Grid(DAYS), jb.Grid.covering(times, 20)):
        (index,) = post.predict(where).to_xarray().indexes.values()
        assert_array_equal(index, DAYS)


@settings(max_examples=50)
@given(st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2240, 1, 1)))
def test_any_date_comes_back_to_the_microsecond(date):
    found = fit(DAYS, FLOW).predict([date]).to_xarray()
    assert found.x.values[0] == np.datetime64(date)


@pytest.mark.filterwarnings("ignore::UserWarning:zarr", "ignore::FutureWarning:zarr")
@pytest.mark.parametrize("engine", ["scipy", "zarr"])
def test_datasets_round_trip_through_files(engine, sea, tmp_path):
    pytest.importorskip(engine)
    days = pd.date_range("2020-01-01", periods=7)
    dated = sea.rename(lon="time").assign_coords(time=days)
    both = xr.concat([dated, -dated], pd.Index(["up", "down"], name="output"))
    written = fit(both).predict(jb.Grid.like(dated).where(dated.notnull())).to_xarray()
    if engine == "zarr":
        written.to_zarr(tmp_path / "out", consolidated=False)
        read = xr.open_zarr(tmp_path / "out", consolidated=False, chunks=None).load()
    else:
        written.to_netcdf(tmp_path / "out", engine=engine)
        read = xr.load_dataset(tmp_path / "out", engine=engine)
    xr.testing.assert_identical(read, written)
    assert_array_equal(read.time, days)
    assert read["mean"].isnull().sum() == 8


def test_rasters_and_masks_are_matched_by_coordinate(sea, post):
    grid, height = jb.Grid.like(sea), sea.lat * sea.lon
    wider = height.reindex(lon=np.arange(40), fill_value=-1)
    rounded = height.assign_coords(lat=sea.lat + 1e-6)
    for raster in (height.T, height.sortby("lat"), wider, rounded):
        assert_array_equal(grid.with_columns(height=raster).rasters[0], height)
    south = (sea.lat < 46).sortby("lat")
    assert_array_equal(grid.where(south).mask, (sea.lat < 46).broadcast_like(sea))
    assert_allclose(post.average(sea, south).mean, plane(sea).where(south).mean())


def test_predictions_keep_their_places_through_transforms(sea, post, x64, compilations):
    grid = jb.Grid.like(sea)
    eager = post.predict(grid)
    jitted = jax.jit(lambda post, grid: post.predict(grid))(post, grid)
    for found in (jitted, jax.device_get(eager), pickle.loads(pickle.dumps(eager))):
        xr.testing.assert_allclose(found.to_xarray(), eager.to_xarray())
    batch = jax.vmap(lambda e: post.predict(grid, std_error=e))(np.array([0.0, 1.0]))
    xr.testing.assert_allclose(batch.to_xarray().isel(dim_0=0), eager.to_xarray())
    apart = jax.vmap(post.predict)(np.arange(12.0).reshape(2, 3, 2))
    with pytest.raises(jb.InputError, match="take one of them"):
        apart.to_xarray()
    assert_array_equal(jax.tree.map(lambda leaf: leaf[1], apart).to_xarray().lon, [7, 9, 11])
    total = jax.jit(lambda prediction: prediction.mean.sum())
    total(eager)
    moved = post.predict(jb.Grid.like(sea.assign_coords(lon=sea.lon + 1)))
    with compilations() as names:
        total(moved)
    assert names == []


def test_a_loaded_model_keeps_its_dates_and_units(sea, tmp_path):
    dated = sea.rename(lon="time").assign_coords(time=DAYS[:7])
    post, points = fit(dated), {"time": DAYS[:2], "lat": [41, 42]}
    post.save(tmp_path / "model")
    found = jb.load(tmp_path / "model").predict(points).to_xarray()
    xr.testing.assert_identical(found, post.predict(points).to_xarray())
    assert (found.time.dtype.kind, found["mean"].attrs["units"]) == ("M", "K")


def test_a_grid_covers_the_data():
    table = pd.DataFrame({"t": DAYS, "x": np.linspace(0.3, 1.0, 20), "flat": 2})
    grid = jb.Grid.covering(table, {"x": 8}, spacing={"t": datetime.timedelta(days=2)})
    assert (grid.names, grid.shape) == (("t", "x", "flat"), (11, 8, 1))
    assert_allclose(grid.axes[1], np.arange(3, 11) / 10)
    assert jb.Grid.covering(table["x"], spacing=0.1).shape == (8,)
    assert_allclose(jb.Grid.covering([[0, 0], [4, 8]], (3, 2), margin=0.25).axes[1], [-2, 10])
    assert jb.Grid.covering(np.eye(2)).shape == (200, 200)


MISTAKES = {
    "no value where lon is 0": lambda sea, _: jb.Grid.like(sea).where(
        sea.assign_coords(lon=sea.lon + 0.5)
    ),
    "has dimension 'x'": lambda sea, _: jb.Grid.like(sea).with_columns(z=sea.rename(lon="x")),
    'rename it "output"': lambda sea, _: fit(sea.expand_dims(site=["a", "b"])),
    "y is missing": lambda *_: fit(xr.DataArray(FLOW)),
    "pass one variable": lambda sea, _: jb.Grid.like(sea.to_dataset()),
    "pass the basis as basis=": lambda sea, _: jb.fit(sea, LINE),
    "no column 'lon'": lambda sea, post: post.update(sea.rename(lon="x")),
    r"chance has shape \(7, 5\)": lambda sea, post: post.latent(sea).to_xarray(chance=sea.values.T),
    "two things named 'lat'": lambda sea, post: post.latent(sea).to_xarray(lat=sea.values),
    "not both": lambda *_: jb.Grid.covering([0, 1], 5, spacing=0.1),
    "shape names 'y'": lambda *_: jb.Grid.covering({"x": [0, 1]}, {"y": 5}),
    "shape has 3 values": lambda *_: jb.Grid.covering(np.eye(2), (2, 2, 2)),
    "widen the spacing": lambda *_: jb.Grid.covering([0, 1], spacing=1e-15),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_bad_input_gets_a_clear_error(message, sea, post):
    with pytest.raises(jb.InputError, match=message):
        MISTAKES[message](sea, post)


@pytest.mark.parametrize(
    ("module", "extra", "call"),
    [
        ("xarray", "xarray", jb.conjugate.Beta(1, 2).to_xarray),
        ("matplotlib.pyplot", "plot", jb.conjugate.Beta(1, 2).plot),
        ("narwhals.stable.v2", "frames", lambda: fit(polars().LazyFrame({"x": FLOW}), FLOW)),
    ],
)
def test_a_missing_extra_is_named(module, extra, call, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{extra}\]"'):
        call()


def test_no_extra_is_imported_before_it_is_used():
    extras = {"arviz", "matplotlib", "narwhals", "pandas", "polars", "xarray", "zarr"}
    code = f"import sys, jbayes.hierarchical; sys.exit(bool({extras} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
