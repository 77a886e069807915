"""The plain `jb.fit(X, y)` and a prediction, as a whole program from a cold start; and its maps.

JBAYES_DATA names the folder that holds `argo2016`, and `heaton` from Heaton et al. (2019).
GPBOOST_PYTHON names an interpreter that has GPBoost, if this one does not.
"""

import csv
import functools
import gzip
import importlib.util
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from bench.case import DATA, ROOT, Case, Job, Reported, UnavailableError
from bench.external import PROGRAMS, run_program

# The training points and values, then the test points and values.
Split = tuple[np.ndarray, ...]
# Scattered data is scored at this many new points.
_NEW = 2000
# The axes of a 1000 × 1000 map of the unit square.
_SQUARE = {"across": np.linspace(0, 1, 1000), "up": np.linspace(0, 1, 1000)}
# The axes of a 1° map of the globe.
_GLOBE = {"across": np.arange(-179.5, 180), "up": np.arange(-89.5, 90), "sphere": True}


def heaton(name: str) -> Split:
    with gzip.open(DATA / "heaton" / f"{name}.csv.gz", "rt") as file:
        cells = [row for row in csv.DictReader(file) if row["split"] != "missing"]
    table = np.array([[row["lon"], row["lat"], row["temp"]] for row in cells], float)
    training = np.array([row["split"] == "train" for row in cells])
    return table[training, :2], table[training, 2], table[~training, :2], table[~training, 2]


def globe(output: str) -> Split:
    """Ocean temperature by longitude and latitude, with rows held out at random."""
    table = np.genfromtxt(DATA / "argo2016" / "argo2016.csv.gz", delimiter=",", names=True)
    table = np.random.default_rng(0).permutation(table)
    X, y = np.c_[table["lon"], table["lat"]], table[output]
    return X[_NEW:], y[_NEW:], X[:_NEW], y[:_NEW]


def series(length: int) -> Split:
    """A random walk seen through noise, with 40 steps in every 1,000 held out."""
    rng, time = np.random.default_rng(0), np.arange(length)
    y, held = rng.normal(size=length).cumsum() + rng.normal(0, 0.5, length), time % 1000 // 40 == 12
    return time[~held, None], y[~held], time[held, None], y[held]


def smooth(rows: int) -> Split:
    """A wave over the unit square, seen through noise."""
    rng = np.random.default_rng(0)
    X = rng.random((rows + _NEW, 2))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]) + rng.normal(0, 0.2, len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def _field(side: int, length: float, nu: float, seed: int, columns: int = 2) -> np.ndarray:
    """A periodic Matérn field of variance 1, whose lengthscale is a share of its side."""
    waves = (2 * np.pi * length * np.fft.fftfreq(side, 1 / side)) ** 2
    root = sum(np.ix_(*[waves] * columns), 2 * nu) ** (-(nu + columns / 2) / 2)
    noise = np.random.default_rng(seed).normal(size=root.shape)
    values = np.fft.irfftn(root[..., : side // 2 + 1] * np.fft.rfftn(noise))
    return values / values.std()


def rough(rows: int, side: int = 2048, columns: int = 2) -> Split:
    """Scattered samples of an exponential field, with noise."""
    rng, field = np.random.default_rng(0), _field(side, 0.1, 0.5, 0, columns)
    X = rng.random((rows + _NEW, columns))
    y = field[tuple((X.T * len(field)).astype(int))] + rng.normal(0, 0.1, len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def volume(rows: int) -> Split:
    """The same in three columns."""
    return rough(rows, 256, 3)


def raster(side: int) -> Split:
    """The field of `rough` as an image, with a fifth of its cells under clouds."""
    X = np.indices((side, side)).reshape(2, -1).T / side
    y = _field(side, 0.1, 0.5, 0).ravel() + np.random.default_rng(0).normal(0, 0.1, len(X))
    hidden = _field(side, 0.02, 1.5, 1).ravel() > 0.84
    return X[~hidden], y[~hidden], X[hidden], y[hidden]


def scores(mean: np.ndarray, variance: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """The competition's scores of normal predictions."""
    error, spread = np.abs(truth - mean), np.sqrt(variance)
    z, half = error / spread, stats.norm.ppf(0.975) * spread
    crps = spread * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    return {
        "MAE": error.mean(),
        "RMSE": np.sqrt(np.mean(error**2)),
        "CRPS": crps.mean(),
        "interval score": np.mean(2 * half + 40 * np.maximum(error - half, 0)),
        "coverage": np.mean(error <= half),
    }


def _python_with_gpboost() -> str:
    if "GPBOOST_PYTHON" not in os.environ and not importlib.util.find_spec("gpboost"):
        raise UnavailableError("install gpboost, or name an interpreter with it in GPBOOST_PYTHON")
    return os.environ.get("GPBOOST_PYTHON", sys.executable)


def _job(
    split: Callable[[], Split], grid: dict[str, Any], is_map: bool, program: str, *settings: str
) -> Job:
    python = _python_with_gpboost() if program == "gpboost" else sys.executable
    X, y, new, truth = split()
    # A map alone is timed when it is drawn for the second time.
    maps = 2 if is_map else int(bool(grid))

    def run() -> Reported:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder) / "rows.npz", X=X, y=y, new=new, maps=maps, **grid)
            command = [python, str(PROGRAMS / f"plain_{program}.py"), str(path), *settings]
            paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
            found = run_program(command, {"PYTHONPATH": paths})
        seconds = found.result[0] if is_map else found.seconds
        return Reported(found.result[1:].reshape(2, -1), seconds, found.peak_bytes)

    return Job(run, figures=lambda result: scores(*result, truth))


def _case(split: Callable[..., Split], size: object, *peers: str, **goals: Any) -> Case:
    """Each peer is a program and its settings.

    A case with a `grid` also maps it. One with `is_map` times the map alone, by default over the
    unit square. One with a `prior` gives that to jbayes.
    """
    is_map, prior = goals.pop("is_map", False), goals.pop("prior", "")
    grid = goals.pop("grid", _SQUARE if is_map else {})
    job = functools.partial(_job, functools.partial(split, size), grid, is_map)
    others = {peer: functools.partial(job, *peer.split()) for peer in peers}
    name = "map-" * is_map + f"{split.__name__}-{size}" + f"-{prior}" * bool(prior)
    return Case(name, functools.partial(job, "jbayes", prior), others, first=True, **goals)


_EXPONENTIAL = "gpboost matern 0.5 10 30 obs_only"
_ON_THE_GLOBE = _EXPONENTIAL, "gpboost matern_ard 0.5 10 30 obs_only"
CASES = [
    _case(smooth, 300, "sklearn 2.5", target=1 / 1.5),
    _case(rough, 300, "sklearn 0.5", target=1 / 1.5),
    _case(smooth, 2000, "gpboost matern 2.5 20 60 obs_only", target=1),
    _case(rough, 2000, _EXPONENTIAL, target=1),
    _case(smooth, 20_000, "gpboost matern 2.5 10 60 obs_only", target=3),
    _case(rough, 20_000, _EXPONENTIAL, target=2),
    _case(
        heaton,
        "satellite",
        "gpboost matern 0.5 10 30 all",
        "gpboost matern_ard 0.5 10 30 all",
        target=3,
    ),
    _case(heaton, "satellite", prior="Markov"),
    _case(heaton, "simulated"),
    _case(rough, 1_000_000, enough=120, memory=6e9),
    _case(volume, 1_000_000, enough=60, memory=3e9),
    _case(raster, 1500, enough=120, memory=6e9),
    _case(series, 1_000_000, enough=120, memory=6e9),
    _case(smooth, 300, "sklearn 2.5", is_map=True, target=20),
    _case(rough, 300, "sklearn 0.5", is_map=True, target=20),
    _case(rough, 20_000, _EXPONENTIAL, is_map=True, target=20),
    _case(globe, "temp100", *_ON_THE_GLOBE, grid=_GLOBE),
    _case(globe, "temp100", *_ON_THE_GLOBE, grid=_GLOBE, is_map=True, target=10),
]
