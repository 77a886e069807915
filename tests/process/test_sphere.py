"""The default model on a globe."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes.basis import Auto, Constant

GLOBE = Constant() + Auto(sphere=("lon", "lat"))
# For each survey: its longitudes, its latitudes, and the frequency of its field.
SURVEYS = {"date line": ((170, 190), (-10, 10), 25), "pole": ((0, 360), (70, 90), 12)}


def field(lon, lat, frequency):
    east, north = np.radians(lon), np.radians(lat)
    x, y, z = np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)
    return np.sin(frequency * (y + z / 2) + 1) * np.cos(frequency * (x + z / 3))


def survey(name, rows, rng):
    """Longitudes run from -180 to 180."""
    east, north, frequency = SURVEYS[name]
    lat = np.degrees(np.arcsin(rng.uniform(*np.sin(np.radians(north)), rows)))
    table = pd.DataFrame({"lon": (rng.uniform(*east, rows) + 180) % 360 - 180, "lat": lat})
    return table, field(table.lon, table.lat, frequency).to_numpy()


@pytest.mark.parametrize("rows", [300, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", SURVEYS)
def test_there_is_no_seam_and_a_pole_has_one_value(name, rows, rng):
    (table, f), (new, truth) = survey(name, rows, rng), survey(name, 500, rng)
    post = jb.fit(table, f + rng.normal(0, 0.1, rows), GLOBE)
    found = post.latent(new)
    assert np.std(found.mean - truth) < 0.08
    assert np.mean(abs(found.mean - truth) < 1.96 * found.std) > 0.9
    line = post.latent(jb.Grid(lon=[-180, 180 - 1e-9, 540], lat=np.linspace(*SURVEYS[name][1], 9)))
    pole = post.latent(jb.Grid(lon=np.arange(-180, 180, 30), lat=[90]))
    for values in line.mean, line.std, pole.mean, pole.std:
        assert np.ptp(np.asarray(values), axis=0).max() < 1e-6


@pytest.mark.parametrize("rows", [150, pytest.param(2500, marks=pytest.mark.slow)])
def test_the_convention_for_longitude_changes_nothing(rows, rng):
    (table, f), (new, _) = survey("date line", rows, rng), survey("date line", 50, rng)
    table["day"], new["day"] = rng.random(rows), 0.5
    y = f + table.day.to_numpy() + rng.normal(0, 0.1, rows)
    signed = jb.fit(table, y, GLOBE).predict(new)
    eastward = jb.fit(table.assign(lon=table.lon % 360), y, GLOBE).predict(new)
    assert_allclose(eastward.mean, signed.mean, atol=1e-5)
    assert_allclose(eastward.std, signed.std, 1e-4)


def raster(lon, units):
    lat = np.linspace(-40, 40, 9)
    values = field(*np.meshgrid(lon, lat), 3) + np.random.default_rng(0).normal(0, 0.05, (9, 12))
    coords = {"lat": ("lat", lat, {"units": "degrees_north"}), "lon": ("lon", lon, units)}
    return xr.DataArray(values, coords, ("lat", "lon"))


@pytest.mark.parametrize(
    ("lon", "units", "is_globe"),
    [
        (np.arange(0, 360, 30), {"units": "degrees_east"}, True),
        (np.arange(150, 210, 5), {"units": "degreeE"}, True),
        (np.r_[-175:-145:5, 150:180:5], {"units": "degrees_east"}, True),
        (np.arange(0, 60, 5), {"units": "degrees_east"}, False),
        (np.arange(0, 360, 30), {}, False),
    ],
)
def test_longitudes_in_cf_units_get_a_sphere_if_they_need_one(lon, units, is_globe):
    summary = str(jb.fit(raster(lon, units)).summary())
    assert ("on a globe, with longitude lon and latitude lat" in summary) == is_globe


def test_a_sphere_that_was_not_asked_for_is_saved_passed_back_and_updated(tmp_path):
    array = raster(np.arange(0, 360, 30), {"units": "degrees_east"})
    (post := jb.fit(array)).save(tmp_path / "fit")
    again = jb.fit(array, basis=post.basis, prior=post.prior)
    half = jb.fit(array.where(array.lon < 180), basis=post.basis, prior=post.prior)
    where = jb.Grid(lat=[0, 20], lon=[-15, 345])
    expected = np.asarray(post.latent(where).mean)
    assert_allclose(expected[:, 0], expected[:, 1])
    for other in jb.load(tmp_path / "fit"), again, half.update(array.where(array.lon >= 180)):
        assert_allclose(other.latent(where).mean, expected, 1e-6)


def test_rows_may_all_lie_on_one_parallel(rng):
    table = pd.DataFrame({"lon": rng.uniform(-180, 180, 300), "lat": 30.0})
    post = jb.fit(table, (f := np.sin(np.radians(table.lon))) + rng.normal(0, 0.1, 300), GLOBE)
    on, off = post.latent(table), post.latent(table.assign(lat=60.0))
    assert np.std(on.mean - f) < 0.04
    assert (off.std > 3 * on.std).all()
