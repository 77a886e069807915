import matplotlib.pyplot as plt
import numpy as np
import pytest

import jbayes as jb
from jbayes.basis import Constant, Linear


@pytest.fixture(scope="module")
def sea():
    """A plane with a hole in it, whose latitudes descend and whose longitudes are uneven."""
    xr = pytest.importorskip("xarray")
    lat, lon = np.linspace(60, 40, 5), np.array([0, 1, 3, 7, 15, 20, 30])
    values = np.add.outer(lat, lon / 10) + np.random.default_rng(0).normal(0, 0.01, (5, 7))
    values[1:3, 2:4] = np.nan
    coordinates = {"lat": ("lat", lat, {"units": "degrees_north", "range": np.array([40, 60])})}
    coordinates["lon"] = lon
    return xr.DataArray(values, coordinates, ("lat", "lon"), name="sst", attrs={"units": "K"})


@pytest.fixture(scope="module")
def post(sea):
    return jb.fit(sea, basis=Constant() + Linear(), noise_variance=0.01)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
