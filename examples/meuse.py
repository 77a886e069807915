"""Zinc in the topsoil of the Meuse flood plain, with distance to the river as a covariate.

Usage: python examples/meuse.py FOLDER, where FOLDER holds meuse.csv and meuse_grid.csv: the data
sets `meuse` and `meuse.grid` of the R package sp, written as CSV.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jbayes as jb
from jbayes.basis import Auto, Constant, Linear


def main(folder: str) -> None:
    sites, cells = (pd.read_csv(Path(folder) / name) for name in ("meuse.csv", "meuse_grid.csv"))
    basis = Constant() + Auto(columns=["x", "y"]) + Linear(columns=["dist"])
    post = jb.fit(sites[["x", "y", "dist"]], np.log(sites["zinc"]), basis)
    print(post.summary())

    distance = cells.pivot(index="x", columns="y", values="dist")
    x, y = distance.index, distance.columns
    grid = jb.Grid(x=x, y=y).with_columns(dist=distance).where(distance.notna())
    field, area = post.latent(grid), post.average(grid)
    print(f"Mean log zinc over the area: {area.mean:.3f} ± {area.std:.3f}")

    figure, panels = plt.subplots(1, 3, figsize=(13, 5), sharey=True, layout="constrained")
    maps = {
        "Log zinc": field.mean,
        "Its standard deviation": field.std,
        "Chance that a sample exceeds 500 ppm": post.predict(grid).sf(np.log(500)),
    }
    for axes, (title, values) in zip(panels, maps.items(), strict=True):
        figure.colorbar(axes.pcolormesh(x / 1000, y / 1000, values.T), shrink=0.8)
        axes.plot(sites["x"] / 1000, sites["y"] / 1000, "w.", markersize=2)
        axes.set(title=title, aspect="equal", xlabel="km")
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/meuse.png")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
