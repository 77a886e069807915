"""December rainfall from November's, 1971-1980 (P. M. Lee, Bayesian Statistics, chapter 6).

The first figure compares maximum likelihood with the Bayesian fit on four Gaussian bumps. The
second shows what that basis gets wrong, beside the default model.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jbayes as jb

NOVEMBER = np.array([23.9, 43.3, 36.3, 40.6, 57.0, 52.5, 46.1, 142.0, 112.6, 23.7])
DECEMBER = np.array([41.0, 52.0, 18.7, 55.0, 40.0, 29.2, 51.0, 17.6, 46.6, 57.0])
X = np.linspace(15, 150, 250)
BUMPS = jb.basis.Constant() + jb.basis.Gaussian([0, 50, 100, 150], width=10, normalized=True)


def band(axes: plt.Axes, mean: np.ndarray, std: np.ndarray, rows: slice, title: str) -> None:
    axes.fill_between(X, mean - 1.96 * std, mean + 1.96 * std, alpha=0.25)
    axes.plot(X, mean)
    axes.plot(NOVEMBER[rows], DECEMBER[rows], "ko", markersize=4)
    axes.set(title=title, ylim=(-60, 160))


def save(figure: plt.Figure, name: str) -> None:
    figure.supxlabel("November rainfall")
    figure.supylabel("December rainfall, with 95% band")
    Path("figures").mkdir(exist_ok=True)
    figure.savefig(f"figures/{name}.png")


def main() -> None:
    noise = jb.maximum_likelihood(NOVEMBER, DECEMBER, BUMPS).noise_variance
    figure, panels = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, sharey=True)
    for (left, right), rows, label in zip(
        panels, (slice(5, 10), slice(10)), ("last five", "all ten"), strict=True
    ):
        x, y = NOVEMBER[rows], DECEMBER[rows]
        point = jb.maximum_likelihood(x, y, BUMPS).predict(X)
        bayes = jb.fit(x, y, BUMPS, prior=jb.prior.Isotropic(1e-10), noise_variance=noise).predict(
            X
        )
        band(left, point.mean, np.sqrt(noise), rows, f"Maximum likelihood, {label} years")
        band(right, bayes.mean, bayes.std, rows, f"Bayesian, {label} years")
    save(figure, "rainfall_bumps")

    default = jb.fit(NOVEMBER, DECEMBER).predict(X)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.5), sharey=True)
    band(left, bayes.mean, bayes.std, slice(10), "Four bumps")
    band(right, default.mean, default.std, slice(10), "The default model")
    save(figure, "rainfall_default")


if __name__ == "__main__":
    main()
