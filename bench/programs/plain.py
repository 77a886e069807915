"""What the programs that time a default model share.

The first argument is a file with X, y and the `new` points. Each prints a time, and then the means
and the variances at those points. If the file has the axes `across` and `up`, the program also maps
their grid `maps` times, and the time is that of the last map. If it has `sphere`, the columns are
longitude and latitude.
"""

import contextlib
import sys
import time
from collections.abc import Callable

import numpy as np

# The rows of an array, or the axes of a grid.
Where = np.ndarray | tuple[np.ndarray, np.ndarray]
# From there to means and variances.
Predictor = Callable[[Where], tuple[np.ndarray, np.ndarray]]


def listed(where: Where) -> np.ndarray:
    """The points themselves, or the cells of the grid."""
    return np.stack(np.meshgrid(*where), -1).reshape(-1, 2) if isinstance(where, tuple) else where


def on_sphere(points: np.ndarray) -> np.ndarray:
    """Replace the first two columns, longitude and latitude in degrees, by a unit vector."""
    lon, lat = np.radians(points[:, :2].T)
    return np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat), points[:, 2:]]


def main(fit: Callable[..., Predictor]) -> None:
    """Run `fit(X, y, *settings)`, with the settings from the command line."""
    given, seconds = np.load(sys.argv[1]), 0.0
    with contextlib.redirect_stdout(sys.stderr):  # GPBoost prints its warnings
        options = {"sphere": True} if "sphere" in given else {}
        predict = fit(given["X"], given["y"], *sys.argv[2:], **options)
        mean, variance = predict(given["new"])
        for _ in range(given.get("maps", 0)):
            start = time.perf_counter()
            predict((given["across"], given["up"]))
            seconds = time.perf_counter() - start
    print(seconds, *np.r_[mean, variance].tolist())
