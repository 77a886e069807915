"""The plain `jb.fit(X, y)` and a prediction, as a whole program from a cold start; and its maps.

JBAYES_DATA names the folder that holds `heaton`, the competition of Heaton et al. (2019).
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


def heaton(name: str) -> Split:
    with gzip.open(DATA / "heaton" / f"{name}.csv.gz", "rt") as file:
        cells = [row for row in csv.DictReader(file) if row["split"] != "missing"]
    table = np.array([[row["lon"], row["lat"], row["temp"]] for row in cells], float)
    training = np.array([row["split"] == "train" for row in cells])
    return table[training, :2], table[training, 2], table[~training, :2], table[~training, 2]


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


def _field(side: int, length: float, nu: float, seed: int) -> np.ndarray:
    """A periodic Matérn field of variance 1, whose lengthscale is a share of its side."""
    waves = (2 * np.pi * length * np.fft.fftfreq(side, 1 / side)) ** 2
    root = (2 * nu + waves[:, None] + waves[: side // 2 + 1]) ** (-(nu + 1) / 2)
    values = np.fft.irfft2(
        root * np.fft.rfft2(np.random.default_rng(seed).normal(size=(side, side)))
    )
    return values / values.std()


def rough(rows: int) -> Split:
    """Scattered samples of an exponential field, with noise."""
    rng, field = np.random.default_rng(0), _field(2048, 0.1, 0.5, 0)
    X = rng.random((rows + _NEW, 2))
    y = field[tuple((X.T * len(field)).astype(int))] + rng.normal(0, 0.1, len(X))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def raster(side: int) -> Split:
    """The same field as an image, with a fifth of its cells under clouds."""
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


def _job(split: Callable[[], Split], is_map: bool, program: str, *settings: str) -> Job:
    python = _python_with_gpboost() if program == "gpboost" else sys.executable
    X, y, new, truth = split()
    grid = {"axis": np.linspace(0, 1, 1000)} if is_map else {}

    def run() -> Reported:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder) / "rows.npz", X=X, y=y, new=new, **grid)
            command = [python, str(PROGRAMS / f"plain_{program}.py"), str(path), *settings]
            paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
            found = run_program(command, {"PYTHONPATH": paths})
        seconds = found.result[0] if is_map else found.seconds
        return Reported(found.result[1:].reshape(2, -1), seconds, found.peak_bytes)

    return Job(run, figures=lambda result: scores(*result, truth))


def _case(split: Callable[..., Split], size: object, *peers: str, **goals: Any) -> Case:
    """Each peer is a program and its settings.

    A case with `is_map` times a 1000 × 1000 map, and one with a `prior` gives that to jbayes.
    """
    is_map, prior = goals.pop("is_map", False), goals.pop("prior", "")
    job = functools.partial(_job, functools.partial(split, size), is_map)
    others = {peer: functools.partial(job, *peer.split()) for peer in peers}
    name = "map-" * is_map + f"{split.__name__}-{size}" + f"-{prior}" * bool(prior)
    return Case(name, functools.partial(job, "jbayes", prior), others, first=True, **goals)


_EXPONENTIAL = "gpboost matern 0.5 10 30 obs_only"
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
    _case(raster, 1500, enough=120, memory=6e9),
    _case(series, 1_000_000, enough=120, memory=6e9),
    _case(smooth, 300, "sklearn 2.5", is_map=True, target=20),
    _case(rough, 300, "sklearn 0.5", is_map=True, target=20),
    _case(rough, 20_000, _EXPONENTIAL, is_map=True, target=20),
]
