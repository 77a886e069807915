"""The data sets, and what each holds out. docs/quality.md credits their sources."""

import fnmatch
import functools
import importlib
from collections.abc import Callable

import numpy as np
import pandas as pd

from bench.case import DATA
from bench.quality import splits
from bench.quality.splits import Split

ASIDE = "aside/"
BEYOND = "beyond/"


def _shared(path: str) -> pd.DataFrame:
    return pd.read_csv(DATA / path)


def _statsmodels(name: str) -> pd.DataFrame:
    return importlib.import_module(f"statsmodels.datasets.{name}").load_pandas().data


def _matplotlib(name: str, array: str) -> np.ndarray:
    from matplotlib import cbook

    with cbook.get_sample_data(f"{name}.npz") as arrays:
        return arrays[array]


def _photograph(name: str) -> np.ndarray:
    return getattr(importlib.import_module("skimage.data"), name)()


def _columns(table: pd.DataFrame, inputs: list[str], output: str) -> tuple[np.ndarray, np.ndarray]:
    return table[inputs].to_numpy(float), table[output].to_numpy(float)


def _cells(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each cell that has a value, and that value."""
    seen = np.isfinite(image)
    return np.argwhere(seen).astype(float), image[seen].astype(float)


def _series(values: np.ndarray, start: float, a_year: int) -> tuple[np.ndarray, np.ndarray]:
    return start + np.arange(values.size)[:, None] / a_year, np.ravel(values).astype(float)


def _folded(X: np.ndarray, y: np.ndarray, run: int = 1, period: float | None = None) -> Split:
    return Split(X, y, splits.random_folds(len(y), run=run), period)


def _sampled(X: np.ndarray | pd.DataFrame, y: np.ndarray, train: int, test: int) -> Split:
    return Split(X, y, splits.random_rows(len(y), train, test))


def _gapped(X: np.ndarray, y: np.ndarray, radius: float) -> Split:
    return Split(X, y, splits.round_gaps(X, radius))


def _forecast(values: pd.Series, start: int, a_year: int, origins: int, *, season: bool) -> Split:
    """Forecasts two years ahead."""
    X, y = _series(values.to_numpy(), start, a_year)
    return Split(X, y, splits.forecasts(len(y), 2 * a_year, origins), 1.0 if season else None)


def _elnino() -> Split:
    X, y = _series(_statsmodels("elnino").drop(columns="YEAR").to_numpy(), 1950, 12)
    return _folded(X, y, run=6, period=1.0)


def _membrane() -> Split:
    from matplotlib import cbook

    y = np.fromfile(cbook.get_sample_data("membrane.dat", asfileobj=False), "<f4")[:4000]
    return _gapped(*_cells(y), radius=2)


def _sic2004(output: str) -> Split:
    train, test = (_shared(f"sic/sic2004_{part}.csv") for part in ("train", "test"))
    X, y = _columns(pd.concat([train, test]), ["x", "y"], output)
    return Split(X, y, splits.given(np.arange(len(y)) >= len(train)))


def _sic97() -> Split:
    table = _shared("sic/sic97.csv")
    return Split(*_columns(table, ["x", "y"], "rainfall"), splits.given(table.train.values == 0))


def _argo() -> Split:
    X, y = _columns(_shared("argo2016/argo2016.csv.gz"), ["lon", "lat"], "temp100")
    kept = np.sort(splits.shuffled(len(y))[:25_000])
    return _gapped(X[kept], y[kept], radius=2)


def _argo_atlantic() -> Split:
    table = _shared("argo2016/argo2016.csv.gz").query("lon > 280 and lat > 10")
    return _sampled(*_columns(table, ["lon", "lat"], "temp200"), 1000, 1000)


def _diabetes() -> Split:
    from sklearn.datasets import load_diabetes

    X, y = load_diabetes(return_X_y=True, scaled=False)
    return Split(X, y, splits.random_folds(len(y), 2))


def _schools() -> Split:
    table = _statsmodels("star98").eval("share = NABOVE / (NABOVE + NBELOW)")
    inputs = ["LOWINC", "PERASIAN", "PERBLACK", "PERHISP", "PERMINTE", "AVSALK"]
    return Split(*_columns(table, inputs, "share"), splits.random_folds(len(table), 3))


def _satellite_crop(top: int, left: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A square of the image, without the competition's test cells."""
    table = _shared("heaton/satellite.csv.gz")
    image = table.temp.where(table.split == "train").to_numpy().reshape(300, 500)
    return _cells(image[top : top + side, left : left + side])


def _satellite() -> Split:
    table = _shared("heaton/satellite.csv.gz").query("split != 'missing'")
    held = (table.split == "test").to_numpy()
    return Split(*_columns(table, ["lon", "lat"], "temp"), splits.given(held))


def _era5() -> tuple[np.ndarray, np.ndarray]:
    """The longitude, latitude and hour of each cell in turn, and the cube of temperatures."""
    with np.load(DATA / "era5/era5.npz") as file:
        cube = file["t2m_hundredths"] / 100
        hour, lat, lon = np.meshgrid(range(len(cube)), file["lat"], file["lon"], indexing="ij")
    return np.c_[lon.ravel(), lat.ravel(), hour.ravel()], cube


def _era5_stations() -> Split:
    X, cube = _era5()
    rank = np.tile(splits.shuffled(cube[0].size), len(cube))
    kept = rank < 130
    return Split(X[kept], cube.ravel()[kept], splits.given(rank[kept] >= 100))


def _era5_cube() -> Split:
    X, cube = _era5()
    return Split(X, cube.ravel(), splits.moving_gaps(cube.shape, 20_000))


def _pm10(*, whole_stations: bool) -> Split:
    table = _shared("de_pm10/pm10.csv.gz").join(
        _shared("de_pm10/stations.csv").set_index("station"), on="station"
    )
    X, y = _columns(table, ["x", "y", "day"], "PM10")
    stations = table.station.to_numpy(str)
    if whole_stations:
        return Split(X, y, splits.whole_groups(stations, 5))
    return Split(X, y, splits.outages(stations, X[:, 2], lost=5, cycle=25))


def _argo_sphere(output: str, part: int) -> Split:
    X, y = _columns(_shared("argo2016/argo2016.csv.gz"), ["lon", "lat", "day"], output)
    cells = X[:, 0] % 360 // 3 + 120 * (X[:, 1] // 3)
    return Split(X, y, splits.whole_groups(cells, 6, part), sphere=True)


def _housing() -> Split:
    table = _shared("housing/housing.csv.gz")
    y = np.log(table.pop("median_house_value").to_numpy())
    return _sampled(table, y, 16_300, len(y) - 16_300)


def _randhie() -> Split:
    table = _statsmodels("randhie")
    return _sampled(table.drop(columns="mdvis"), np.log1p(table.mdvis.to_numpy()), 15_000, 5000)


def _diamonds() -> Split:
    """Log price from the 24 columns of a design matrix, without its intercept."""
    table = _shared("posteriordb/diamonds.csv.gz")
    return _sampled(table.drop(columns=["Y", "X_1"]), table.Y.to_numpy(), 4000, 1000)


_STATES = ["hs_grad", "poverty", "single", "white", "urban"]

# Every third set is set aside. The order was fixed before any score was seen, so add new sets in
# threes, and move none.
_LISTED: dict[str, Callable[[], Split]] = {
    # Curves and series.
    "mcycle": lambda: _folded(*_columns(_shared("mcycle/mcycle.csv"), ["times"], "accel")),
    "sunspots": lambda: _folded(
        *_columns(_statsmodels("sunspots"), ["YEAR"], "SUNACTIVITY"), run=3, period=11.0
    ),
    "engel": lambda: _folded(*_columns(_statsmodels("engel"), ["income"], "foodexp")),
    "elnino": _elnino,
    "membrane": _membrane,
    "nile": lambda: _folded(*_columns(_statsmodels("nile"), ["year"], "volume")),
    # Forecasts.
    "co2": lambda: _forecast(_shared("co2/co2.csv").co2_ppm, 1959, 12, 4, season=True),
    "gdp": lambda: _forecast(_statsmodels("macrodata").realgdp, 1959, 4, 6, season=False),
    "equipment": lambda: _forecast(_statsmodels("elec_equip").iloc[:, 0], 1995, 12, 4, season=True),
    # Stations in a plane.
    "sic2004": functools.partial(_sic2004, "dayx"),
    "joker": functools.partial(_sic2004, "joker"),
    "sic97": _sic97,
    "meuse": lambda: _folded(*_columns(_shared("meuse/meuse.csv"), ["x", "y"], "zinc")),
    "argo": _argo,
    "argo-atlantic": _argo_atlantic,
    # Few rows in several columns.
    "diabetes": _diabetes,
    "statecrime": lambda: _folded(*_columns(_statsmodels("statecrime"), _STATES, "violent")),
    "schools": _schools,
    # Random cells of rasters.
    "bei": lambda: _sampled(
        *_columns(_shared("bei/covariates.csv.gz"), ["x", "y"], "elev"), 2000, 2000
    ),
    "cell": lambda: _sampled(*_cells(_photograph("cell")[300:450, 350:500]), 6000, 2000),
    "jacksboro": lambda: _sampled(
        *_cells(_matplotlib("jacksboro_fault_dem", "elevation")[:200, :200]), 5000, 2000
    ),
    # Rasters with gaps.
    "topobathy": lambda: _gapped(*_cells(_matplotlib("topobathy", "topo")), radius=4),
    "camera": lambda: _gapped(*_cells(_photograph("camera")[80:190, 200:310]), radius=3),
    "coins": lambda: _gapped(*_cells(_photograph("coins")[90:180, 70:180]), radius=3),
    # The satellite image.
    "satellite-cells": lambda: _sampled(*_satellite_crop(200, 0, 100), 3000, 2000),
    "satellite-gaps": lambda: _gapped(*_satellite_crop(130, 200, 100), radius=5),
    "satellite": _satellite,
}
# Space and time, the sphere, and tables. Which are set aside was fixed before any score was seen.
_BEYOND: dict[str, Callable[[], Split]] = {
    "era5": _era5_stations,
    "pm10": functools.partial(_pm10, whole_stations=False),
    "argo-sphere": functools.partial(_argo_sphere, "temp100", 0),
    "housing": _housing,
    "era5-cube": _era5_cube,
    ASIDE + "pm10-stations": functools.partial(_pm10, whole_stations=True),
    ASIDE + "argo-deep": functools.partial(_argo_sphere, "temp200", 1),
    ASIDE + "randhie": _randhie,
    ASIDE + "diamonds": _diamonds,
}
SETS = {
    ASIDE + name if place % 3 == 0 else name: make
    for place, (name, make) in enumerate(_LISTED.items(), start=1)
} | {BEYOND + name: make for name, make in _BEYOND.items()}


def folder(name: str) -> str:
    """All of a name up to its last slash, with the slash."""
    return name[: name.rfind("/") + 1]


def matching(pattern: str) -> list[str]:
    """The sets that a name, a folder or a wildcard chooses. None reaches into a deeper folder."""
    whole = pattern + "*" if pattern == folder(pattern) else pattern
    return [name for name in fnmatch.filter(SETS, whole) if folder(name) == folder(pattern)]
