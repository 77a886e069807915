"""Rough fields: the competition of Heaton et al. (2019), and long series.

Each contender is a whole program that fits the training cells and predicts the test cells, so
jbayes pays for compiling. JBAYES_DATA names the folder that holds `heaton`, and GPBOOST_PYTHON an
interpreter that has GPBoost, if this one does not.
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

import numpy as np
from scipy import stats

from bench.case import DATA, ROOT, Case, Job, Reported, UnavailableError
from bench.external import PROGRAMS, run_program

# The training points and values, then the test points and values.
Split = tuple[np.ndarray, ...]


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


def _job(split: Callable[[], Split], python: str, program: str, *arguments: str) -> Job:
    X, y, new, truth = split()

    def run() -> Reported:
        with tempfile.TemporaryDirectory() as folder:
            np.savez(path := Path(folder) / "rows.npz", X=X, y=y, new=new)
            command = [python, str(PROGRAMS / program), str(path), *arguments]
            paths = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
            found = run_program(command, {"PYTHONPATH": paths})
        return Reported(found.result[1:].reshape(2, -1), found.result[0], found.peak_bytes)

    return Job(run, figures=lambda result: scores(*result, truth))


def ours(split: Callable[[], Split]) -> Job:
    return _job(split, sys.executable, "rough_jbayes.py")


def gpboost(split: Callable[[], Split], *settings: str) -> Job:
    if "GPBOOST_PYTHON" not in os.environ and not importlib.util.find_spec("gpboost"):
        raise UnavailableError("install gpboost, or name an interpreter with it in GPBOOST_PYTHON")
    python = os.environ.get("GPBOOST_PYTHON", sys.executable)
    return _job(split, python, "rough_gpboost.py", *settings)


def _case(name: str, split: Callable[[], Split], *neighbours: tuple[int, int]) -> Case:
    peers = {
        f"GPBoost, {fitting} and {predicting}": functools.partial(
            gpboost, split, str(fitting), str(predicting)
        )
        for fitting, predicting in neighbours
    }
    return Case(name, functools.partial(ours, split), peers, target=2, memory=8e9)


CASES = [
    _case("satellite", functools.partial(heaton, "satellite"), (7, 20), (8, 30), (10, 30)),
    _case("simulated", functools.partial(heaton, "simulated")),
    *(_case(f"series-{n}", functools.partial(series, n)) for n in (100_000, 1_000_000)),
]
