"""A straight line under the reference prior, as the years of rainfall come in.

One `vmap` fits every prefix of the data: a row of weight zero is a row left out.
"""

from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
from rainfall import DECEMBER, NOVEMBER

import jbayes as jb

LINE = jb.basis.Constant() + jb.basis.Linear()
X = np.linspace(15, 150, 100)


def first_years(years: jax.Array) -> tuple[tuple[jax.Array, jax.Array], ...]:
    """50% intervals of the weights, of the line and of a new December."""
    post = jb.fit(NOVEMBER, DECEMBER, LINE, sample_weight=np.arange(10) < years)
    return tuple(part.interval(0.5) for part in (post.weights, post.latent(X), post.predict(X)))


def main() -> None:
    years = np.arange(3, 11)
    with jax.enable_x64(True):
        weights, line, new = jax.device_get(jax.jit(jax.vmap(first_years))(years))
    print(jb.fit(NOVEMBER, DECEMBER, LINE).summary())

    figure, (left, *panels) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    left.vlines(years, weights[0][:, 1], weights[1][:, 1], linewidth=4)
    left.axhline(0, color="grey", linewidth=0.8)
    left.set(title="50% interval of the slope", xlabel="years of data")
    for axes, count in zip(panels, (5, 10), strict=True):
        for (low, high), label in ((new, "a new December"), (line, "the line")):
            axes.fill_between(X, low[count - 3], high[count - 3], alpha=0.35, label=label)
        axes.plot(NOVEMBER[:count], DECEMBER[:count], "ko", markersize=4)
        axes.set(
            title=f"50% bands from {count} years",
            xlabel="November",
            ylabel="December",
            ylim=(0, 120),
        )
    panels[0].legend()
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/straight_line.png")


if __name__ == "__main__":
    main()
