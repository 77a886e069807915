"""Fill values, packing, zones, calendars and categories, on the way in and on the way out."""

import datetime
import zoneinfo
from pathlib import Path

import cftime
import dask.array
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import rasterio
import rioxarray
import xarray as xr
import zarr
from frames import polars
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.basis import BSpline, Categorical, Constant, Fourier, Gaussian, Lattice, Linear

LINE = Constant() + Linear()
FLAT = {"prior": jb.prior.Flat(), "noise_variance": 1.0}
NORTH, EAST = 4e6 - 30 * (np.arange(9) + 0.5), 5e5 + 30 * (np.arange(12) + 0.5)
HEIGHTS = 300 + np.add.outer(0.5 * np.arange(9), 0.7 * np.arange(12))
HOLES = np.random.default_rng(0).random(HEIGHTS.shape) < 0.2
PACKED = np.where(HOLES, -9999, np.rint((HEIGHTS - 250) / 0.1)).astype("int16")
PACKING = {"_FillValue": np.int16(-9999), "scale_factor": 0.1, "add_offset": 250.0}
GRID = jb.Grid(y=NORTH, x=EAST)
WAVE = np.sin(np.arange(48) / 4) + np.random.default_rng(1).normal(0, 0.05, 48)


@pytest.fixture
def geotiff(tmp_path):
    corner = rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)
    profile = {"crs": "EPSG:32613", "transform": corner, "nodata": -9999, "dtype": "int16"}
    with rasterio.open(tmp_path / "in.tif", "w", "GTiff", 12, 9, 1, **profile) as file:
        file.write(PACKED, 1)
        file.scales, file.offsets = (0.1,), (250.0,)
    return tmp_path / "in.tif"


@pytest.fixture
def variable(tmp_path):
    with netCDF4.Dataset(tmp_path / "in.nc", "w") as file:
        file.createDimension("y", 9)
        file.createDimension("x", 12)
        stored = file.createVariable("height", "i2", ("y", "x"), fill_value=-9999)
        stored.scale_factor, stored.add_offset = 0.1, 250.0
        stored[:] = np.ma.array(HEIGHTS, mask=HOLES)
        yield stored


def assert_fits_the_heights(y):
    post = jb.fit(GRID, y, LINE, noise_variance=1.0)
    assert_allclose(post.predict_mean(GRID), HEIGHTS, rtol=1e-6)
    assert post.summary().missing == HOLES.sum()


@pytest.mark.parametrize(
    "y",
    [
        xr.DataArray(PACKED, dims=("y", "x"), attrs=PACKING),
        xr.DataArray(PACKED.astype(">i2"), dims=("y", "x"), attrs=PACKING).chunk(4),
        xr.Variable(("y", "x"), PACKED, PACKING),
        xr.DataArray(np.where(HOLES, 1e20, HEIGHTS), attrs={"missing_value": 1e20}),
        xr.DataArray(np.where(HOLES, 0, HEIGHTS), attrs={"nodata": 0}),
        dask.array.ma.masked_array(dask.array.from_array(HEIGHTS * ~HOLES, 4), HOLES),
        list(np.ma.array(HEIGHTS * ~HOLES, mask=HOLES)),
        np.where(HOLES, np.nan, HEIGHTS).astype(">f4"),
        np.where(HOLES, np.nan, HEIGHTS).astype(np.longdouble),
    ],
    ids=[
        "packed",
        "lazy",
        "variable",
        "missing_value",
        "nodata",
        "dask",
        "rows",
        "big-endian",
        "long",
    ],
)
def test_stored_numbers_are_decoded(y):
    assert_fits_the_heights(y)


def test_a_netcdf_variable_is_decoded_however_it_is_set(variable):
    assert_fits_the_heights(variable)
    variable.set_auto_mask(False)
    assert_fits_the_heights(variable)
    assert type(variable[:]) is np.ndarray


def test_rasters_masks_and_values_are_decoded_too():
    raw = xr.DataArray(PACKED, {"y": NORTH, "x": EAST}, attrs=PACKING)
    swapped = np.where(HOLES, np.nan, HEIGHTS).astype(">f8")
    post = jb.fit(GRID.with_columns(h=raw).where(raw), 2 * HEIGHTS, Linear("h"), **FLAT)
    for raster in (raw, swapped):
        result = post.latent(GRID.with_columns(h=raster).where(raw))
        assert_allclose(result.mean, 2 * swapped)
    assert_array_equal(result.sf(raw), np.where(HOLES, np.nan, 1))


@pytest.mark.parametrize("options", [{}, {"masked": True}, {"mask_and_scale": True}, {"chunks": 4}])
def test_a_geotiff_comes_out_where_it_went_in(geotiff, tmp_path, options):
    with rioxarray.open_rasterio(geotiff, **options) as raster:
        jb.fit(raster, basis=LINE, noise_variance=1.0).save(tmp_path / "model.jbayes")
        post = jb.load(tmp_path / "model.jbayes")
        field = post.latent(raster).to_xarray().squeeze("band", drop=True)
    field[["mean", "std"]].rio.to_raster(tmp_path / "out.tif")
    with rasterio.open(geotiff) as source, rasterio.open(tmp_path / "out.tif") as written:
        assert (written.crs, written.transform) == (source.crs, source.transform)
        assert_allclose(written.read(1), HEIGHTS, rtol=1e-6)
        assert np.isnan(written.nodata)
    finer = post.latent(jb.Grid(y=NORTH[0] - 10 * np.arange(5), x=EAST[0] + 10 * np.arange(5)))
    assert finer.to_xarray().rio.crs == "EPSG:32613"
    assert finer.to_xarray().rio.resolution() == (10, -10)


@pytest.mark.parametrize(
    "basis", [None, Constant() + Lattice([3.999e6, 5e5], [4e6, 5.01e5], [9, 9])]
)
def test_a_lone_band_is_no_input(geotiff, basis):
    with rioxarray.open_rasterio(geotiff) as raster:
        post = jb.fit(raster, basis=basis, noise_variance=1.0)
        whole, flat = post.latent(raster), post.latent(raster[0])
        assert post.update(raster).summary().rows == 2 * (~HOLES).sum()
    assert_allclose(whole.mean[0], flat.mean)
    assert_allclose(whole.std[0], flat.std, rtol=1e-6)
    assert_allclose(flat.mean, HEIGHTS, atol=1)


def test_a_packed_target_is_packed_again(geotiff):
    with rioxarray.open_rasterio(geotiff) as raster:
        target = xr.zeros_like(raster, float)
        post = jb.fit(raster, basis=LINE, noise_variance=1.0)
        jb.write_map(post.latent, jb.Grid.like(raster), mean=target)
    assert_allclose(xr.decode_cf(target.to_dataset(name="h"))["h"][0], HEIGHTS)


def test_masked_cells_get_the_fill_value_of_a_target(tmp_path):
    post, land = jb.fit(GRID, HEIGHTS, LINE, noise_variance=1.0), GRID.where(~HOLES)
    target = xr.DataArray(np.zeros_like(HEIGHTS), dims=("y", "x")).rio.write_nodata(-9999)
    xr.zeros_like(target).drop_attrs().to_dataset(name="h").to_zarr(tmp_path, consolidated=False)
    stored = zarr.open_array(tmp_path / "h")
    jb.write_map(post.latent, land, mean=target)
    jb.write_map(post.latent, land, mean=stored)
    assert_allclose(target, np.where(HOLES, -9999, HEIGHTS))
    assert_fits_the_heights(stored)


def test_another_crs_is_refused_and_another_spelling_is_not(geotiff):
    with rioxarray.open_rasterio(geotiff) as raster:
        post = jb.fit(raster, basis=LINE, noise_variance=1.0)
        same = raster.rio.write_crs(rasterio.CRS.from_proj4("+proj=utm +zone=13 +datum=WGS84"))
        assert_allclose(post.predict_mean(same)[0], HEIGHTS)
        with pytest.raises(jb.InputError, match=r"is in WGS 84 / UTM zone 14N, but .* 13N"):
            post.latent(raster.rio.write_crs("EPSG:32614"))


# These hours pass through the night on which Denver's clocks go back.
DENVER = pd.date_range("2021-11-06", periods=48, freq="h", tz="America/Denver")
ZONED = {
    "index": DENVER,
    "frame": pd.DataFrame({"t": DENVER}),
    "list": list(DENVER.to_pydatetime()),
    "rows": [[stamp] for stamp in DENVER],
    "arrow": pa.table({"t": DENVER}),
    "arrow in pandas": pd.Series(DENVER).astype("timestamp[us, America/Denver][pyarrow]"),
    "xarray": xr.DataArray(WAVE, {"t": DENVER})["t"],
}


def fit(times, y=WAVE):
    return jb.fit(times, y, LINE, noise_variance=1.0)


@pytest.mark.parametrize("kind", [*ZONED, "polars"])
def test_a_zone_is_honoured_and_comes_back(kind, tmp_path):
    times = ZONED[kind] if kind in ZONED else polars().from_pandas(pd.Series(DENVER))
    fit(times).save(tmp_path / "model.jbayes")
    post, hours = jb.load(tmp_path / "model.jbayes"), np.arange(48)
    right = np.polyval(np.polyfit(hours, WAVE, 1), hours)
    assert_allclose(post.predict_mean(DENVER.tz_convert("Asia/Tokyo")), right)
    for where in (times, jb.Grid.covering(times, 48)):
        (index,) = post.predict(where).to_xarray().indexes.values()
        assert (index == DENVER).all()
        assert str(index.tz) == "America/Denver"
    naive = DENVER.tz_localize(None)
    for ask in (post.predict, lambda t: post.latent(jb.Grid(t)), lambda t: post.update(t, WAVE)):
        with pytest.raises(jb.InputError, match=r"has no time zone, but .* is in America/Denver"):
            ask(naive)


def test_a_zoned_array_is_training_data_and_is_shown_in_its_zone():
    series = xr.DataArray(WAVE, {"t": DENVER})
    result = jb.fit(series, basis=LINE).predict(series)
    assert_array_equal(result.cdf(series[::-1]), result.cdf(WAVE))
    assert result.to_xarray().indexes["t"].equals(series.indexes["t"])
    assert "2021-11-06 00:00:00 MDT" in repr(jb.Grid.like(series))
    assert result.plot().get_xlabel() == "t [America/Denver]"
    assert "03:00:00 MDT" in result.plot(at={"t": "2021-11-06 03:00"}).get_title()


def test_a_fixed_offset_is_a_zone():
    times = DENVER.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5)))
    (index,) = fit(times).predict(times).to_xarray().indexes.values()
    assert index[0].isoformat() == times[0].isoformat()


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian", "standard"])
def test_a_calendar_is_honoured_and_comes_back(calendar, tmp_path):
    days = 20.0 * np.arange(48)
    times = cftime.num2date(days, "days since 0850-01-01", calendar)
    series = xr.DataArray(3 * days, {"time": times})
    basis = Constant() + Linear() + Fourier(datetime.timedelta(days=360), 1)
    jb.fit(series, basis=basis, **FLAT).save(tmp_path / "model.jbayes")
    post = jb.load(tmp_path / "model.jbayes")
    assert_allclose(post.weights.mean[1] * 86400, 3)
    result = post.latent(series)
    assert_array_equal(result.to_xarray()["time"], times)
    assert_allclose(result.cdf(series[::-1]), 0.5, atol=1e-4)
    assert result.plot().lines[0].get_xdata()[0] == 850
    assert "0850-01-21" in result.plot(at={"time": "0850-01-22"}).get_title()
    assert jb.fit(series, basis=BSpline(times[0], times[-1], 5), **FLAT).converged
    if calendar != "standard":
        with pytest.raises(jb.InputError, match=f"standard calendar, but .* {calendar} calendar"):
            post.predict(pd.date_range("2000", periods=2))


@pytest.mark.parametrize("frequency", ["M", "Q", "Y", "W", "D"])
def test_a_period_stands_for_its_start(frequency):
    periods = pd.period_range("1990", periods=48, freq=frequency)
    right = fit(periods.start_time).predict_mean(periods.start_time)
    for times in (periods, list(periods), pd.DataFrame({"t": periods})):
        result = fit(times).predict(times)
        assert_allclose(result.mean, right)
        assert next(iter(result.to_xarray().indexes.values())).equals(periods)
    series = xr.DataArray(WAVE, {"t": periods})
    assert_allclose(jb.fit(series, basis=LINE).predict_mean(series), right)


def test_columns_that_mean_different_things_are_refused():
    naive = DENVER.tz_localize(None)
    since = [xr.DataArray(np.arange(48), attrs={"units": f"days since {y}"}) for y in (1950, 2000)]
    for trained, asked, message in (
        (naive, DENVER, "is in the time zone America/Denver, but the training data has none"),
        (2000 + np.arange(48), naive, "holds dates, but the training data holds numbers"),
        (naive, naive - naive[0], "holds durations, but the training data holds dates"),
        (*since, "days since 2000, but the training data holds numbers of days since 1950"),
    ):
        with pytest.raises(jb.InputError, match=message):
            fit(trained).predict(asked)
        with pytest.raises(jb.InputError, match=message):
            jb.summarize(trained, WAVE, LINE) + jb.summarize(asked, WAVE, LINE)
    mixed = [datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("CET")), naive[0]]
    with pytest.raises(jb.InputError, match="times with a zone and times without"):
        fit(mixed, [1, 2])


DAYS = pd.date_range("2020", periods=48, freq="D")


@pytest.mark.parametrize(
    "model",
    [
        lambda length: {"basis": Fourier(length, 2)},
        lambda length: {"basis": Constant() + Linear() * Fourier(jb.Learn(length), 1, column=0)},
        lambda length: {"basis": Gaussian(DAYS[::8], length)},
        lambda length: {"prior": jb.prior.Matern(lengthscale=length)},
        lambda length: {
            "prior": [None, jb.prior.Matern(lengthscale=jb.Learn(bounds=(None, length)))]
        },
    ],
)
def test_a_length_along_dates_needs_a_unit(model):
    with pytest.raises(jb.InputError, match=r"datetime.timedelta\(days=25.25\)"):
        jb.fit(DAYS, WAVE, **model(25.25))
    post = jb.fit(DAYS, WAVE, **model(datetime.timedelta(days=25.25)))
    assert post.predict(DAYS).mean.dtype.metadata is None


def test_a_duration_may_be_shorter_than_the_spacing():
    times = DAYS + pd.to_timedelta(np.random.default_rng(0).uniform(0, 12, 48), "h")
    tide = np.sin(2 * np.pi * ((times - pd.Timestamp(0)) / pd.Timedelta(hours=3)))
    post = jb.fit(times, tide, Fourier(pd.Timedelta(hours=3), 1), **FLAT)
    assert_allclose(post.weights.mean, [1, 0], atol=1e-6)


def test_slopes_along_dates_are_shown_with_a_unit():
    post = fit(pd.DataFrame({"day": DAYS}), 2.0 * np.arange(48))
    assert ["day,", "per", "day", "2.0000"] in [r.split()[:4] for r in post.summary().splitlines()]
    assert "per second" in post.weights.summary()
    assert "per second" in post.derivative(DAYS).to_xarray()["mean"].attrs["long_name"]


ORDER = ["low", "mid", "high"]
DOSES = ["high", "low", "mid"] * 2


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_a_category_keeps_its_own_order(kind):
    frame = pd.DataFrame({"dose": pd.Categorical(DOSES, ["none", *ORDER], ordered=True)})
    if kind == "polars":
        frame = polars().DataFrame({"dose": DOSES}, {"dose": polars().Enum(["none", *ORDER])})
    post = jb.fit(
        pa.table(frame) if kind == "arrow" else frame, [3, 1, 2] * 2, Categorical(), **FLAT
    )
    assert post.basis.levels == tuple(ORDER)
    assert_allclose(post.weights.mean, [1, 2, 3])


def test_an_arrow_column_keeps_its_order_alone_and_in_pandas():
    column = pa.array(pd.Categorical(DOSES, ORDER, ordered=True))
    for X in (column, pa.chunked_array([column]), column.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_allclose(jb.fit(X, [3, 1, 2] * 2, Categorical(), **FLAT).weights.mean, [1, 2, 3])


def test_a_grid_takes_labels():
    table = pd.DataFrame({"x": [0, 0, 0, 1, 1, 1], "dose": DOSES})
    post = jb.fit(table, [3, 1, 2, 13, 11, 12], Linear("x") + Categorical(column="dose"), **FLAT)
    grid = jb.Grid(x=[0, 1, 2, 3])
    cover = np.array(["mid", "high", None, "water"], object)
    for labels in (cover, pd.Series(cover, dtype="category"), xr.DataArray(cover, dims="x")):
        found = post.predict_mean(grid.with_columns(dose=labels).where([1, 1, 0, 0]))
        assert_allclose(found, [2, 13, np.nan, np.nan])
    assert_allclose(post.predict_mean(jb.Grid(dose=ORDER, x=[1])), [[11], [12], [13]])
    trained = jb.fit(
        grid.with_columns(dose=["a", "b", "a", "b"]),
        [1, 2, 1, 2],
        Categorical(column="dose"),
        **FLAT,
    )
    assert_allclose(trained.predict_mean({"x": [0], "dose": ["b"]}), 2)


@pytest.mark.parametrize("first", [10**17, -(10**18), 2**63 + 5])
def test_long_integers_are_kept_apart(first, tmp_path):
    ids, means = [first + k for k in (0, 1, 2)], [0, 10, 20]
    for X in (ids * 2, np.array(ids * 2), pd.DataFrame({"id": ids * 2, "x": 0.5})[["id"]]):
        jb.fit(X, means * 2, Categorical(), **FLAT).save(tmp_path / "model.jbayes")
        post = jb.load(tmp_path / "model.jbayes")
        for where in (ids, np.array(ids), jb.Grid(np.array(ids))):
            assert_allclose(post.predict_mean(where), means, atol=1e-9)
        (index,) = post.latent(ids).to_xarray().indexes.values()
        assert list(map(int, index)) == ids


def test_a_file_that_does_not_say_what_its_columns_held_takes_dates():
    post = jb.load(Path(__file__).parents[1] / "saving" / "version_1" / "spline.jbayes")
    second = np.array([0, 1], "datetime64[s]")
    assert_array_equal(post.predict_mean(second), post.predict_mean([0, 1]))
    assert_array_equal(post.predict_mean(jb.Grid(second)), post.predict_mean([0, 1]))
