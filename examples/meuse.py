"""Zinc in the topsoil of the Meuse flood plain, with distance to the river as a covariate.

Usage: python examples/meuse.py FOLDER, where FOLDER holds meuse.csv and meuse_grid.csv: the data
sets `meuse` and `meuse.grid` of the R package sp, written as CSV.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import jbayes as jb
from jbayes.basis import Auto, Constant, Linear


def main(folder: str) -> None:
    sites, cells = (pd.read_csv(Path(folder) / name) for name in ("meuse.csv", "meuse_grid.csv"))
    basis = Constant() + Auto(columns=["x", "y"]) + Linear(columns=["dist"])
    post = jb.fit(sites[["x", "y", "dist"]], np.log(sites["zinc"]).rename("log zinc"), basis)
    print(post.summary())

    distance = cells.pivot(index="x", columns="y", values="dist")
    x, y = distance.index, distance.columns
    grid = jb.Grid(x=x, y=y).with_columns(dist=distance).where(distance.notna())
    field, area = post.latent(grid), post.average(grid)
    print(f"Mean log zinc over the area: {area.mean:.3f} ± {area.std:.3f}")

    chance = {"chance that a sample exceeds 500 ppm": post.predict(grid).sf(np.log(500))}
    panels = field.plot(show=["mean", "std", chance])
    for axes in panels:
        axes.plot(sites["x"], sites["y"], "w.", markersize=2)
    Path("figures").mkdir(exist_ok=True)
    panels[0].figure.savefig("figures/meuse.png")


if __name__ == "__main__":
    main(sys.argv[1]) if len(sys.argv) == 2 else sys.exit(__doc__)
