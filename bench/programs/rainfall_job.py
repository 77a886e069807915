"""What the two rainfall programs share: the data, and drawing the bands."""

import io
import sys

import numpy as np

NOVEMBER = np.array([23.9, 43.3, 36.3, 40.6, 57.0, 52.5, 46.1, 142.0, 112.6, 23.7])
DECEMBER = np.array([41.0, 52.0, 18.7, 55.0, 40.0, 29.2, 51.0, 17.6, 46.6, 57.0])
CENTRES, X = np.array([0, 50, 100, 150.0]), np.linspace(0, 150, 151)
# With "figures" a program also fits its default smooth model, and draws both of the figures.
FIGURES = sys.argv[1:] == ["figures"]


def report(bands: list[tuple[np.ndarray, np.ndarray]]) -> None:
    """Print the ten-row Bayesian table, and draw the bands if asked."""
    print(*bands[3][0][::30], *bands[3][1][::30])
    if FIGURES:
        import matplotlib.pyplot as plt

        for group in (bands[:4], bands[3:]):
            figure, panels = plt.subplots(len(group) // 2, 2)
            for axes, (mean, std) in zip(panels.flat, group, strict=True):
                axes.fill_between(X, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25)
                axes.plot(X, mean, NOVEMBER, DECEMBER, "ko")
            figure.savefig(io.BytesIO())
