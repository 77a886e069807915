"""What the programs that time a default model share.

The first argument is a file with X, y and the `new` points. Each prints a time, and then the means
and the variances at those points. If the file has an `axis`, the time is that of a second map over
its square. Otherwise it is 0, and the time that counts is the whole program's.
"""

import contextlib
import sys
import time
from collections.abc import Callable

import numpy as np

# From the rows of an array, or from the axis of a square grid, to means and variances.
Predictor = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def listed(where: np.ndarray) -> np.ndarray:
    """The points themselves, or the cells of the grid over an axis."""
    return where if where.ndim == 2 else np.stack(np.meshgrid(where, where), -1).reshape(-1, 2)


def on_sphere(points: np.ndarray) -> np.ndarray:
    """Replace the first two columns, longitude and latitude in degrees, by a unit vector."""
    lon, lat = np.radians(points[:, :2].T)
    return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat), points[:, 2:]]


def main(fit: Callable[..., Predictor]) -> None:
    """Run `fit(X, y, *settings)`, with the settings from the command line."""
    given, seconds = np.load(sys.argv[1]), 0.0
    with contextlib.redirect_stdout(sys.stderr):  # GPBoost prints its warnings
        predict = fit(given["X"], given["y"], *sys.argv[2:])
        mean, variance = predict(given["new"])
        for _ in range(2 * ("axis" in given)):
            start = time.perf_counter()
            predict(given["axis"])
            seconds = time.perf_counter() - start
    print(seconds, *np.r_[mean, variance].tolist())
