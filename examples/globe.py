"""Map a field over the whole globe from readings along ships' tracks.

The field and the voyages are made up. Tracks cross the date line and pass the poles, where a flat
map would have a seam and many values for one place.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr

import jbayes as jb
from jbayes.basis import Auto, Constant

VOYAGES, READINGS = 70, 60


def temperature(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Warm at the equator, with eddies of many sizes."""
    rng, east, north = np.random.default_rng(0), np.radians(lon), np.radians(lat)
    radius = np.cos(north)
    place = np.stack([radius * np.cos(east), radius * np.sin(east), np.sin(north)], axis=-1)
    waves = 4 * rng.normal(size=(3, 300)) / np.sqrt(rng.chisquare(3, 300) / 3)
    eddies = np.cos(place @ waves + rng.uniform(0, 2 * np.pi, 300)).sum(axis=-1) / np.sqrt(150)
    return 27 * radius**2 + 2.5 * eddies


def voyages() -> pd.DataFrame:
    """Each follows a third of a great circle."""
    rng = np.random.default_rng(1)
    planes = np.linalg.qr(rng.normal(size=(VOYAGES, 3, 2)))[0]
    turns = rng.uniform(0, 2 * np.pi, (VOYAGES, 1)) + np.linspace(0, 2 * np.pi / 3, READINGS)
    x, y, z = np.hstack(planes @ np.stack([np.cos(turns), np.sin(turns)], axis=1))
    table = pd.DataFrame({"lon": np.degrees(np.arctan2(y, x)), "lat": np.degrees(np.arcsin(z))})
    return table.assign(reading=temperature(table.lon, table.lat) + rng.normal(0, 0.3, len(table)))


def draw(table: pd.DataFrame, field: xr.Dataset, path: Path) -> None:
    figure, axes = plt.subplots(
        1, 2, figsize=(11, 3.6), layout="constrained", subplot_kw={"projection": "mollweide"}
    )
    cells = np.radians(field.lon), np.radians(field.lat)
    panels = ("mean", "RdYlBu_r", "Posterior mean"), ("std", "magma", "Standard deviation")
    for axis, (name, colours, title) in zip(axes, panels, strict=True):
        shown = axis.pcolormesh(*cells, field[name].transpose("lat", "lon"), cmap=colours)
        figure.colorbar(shown, orientation="horizontal", shrink=0.6, label="°C")
        axis.set(title=title, xticks=[], yticks=[])
    axes[0].plot(np.radians(table.lon), np.radians(table.lat), "k,")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    table = voyages()
    post = jb.fit(table[["lon", "lat"]], table.reading, Constant() + Auto(sphere=("lon", "lat")))
    print(post.summary())

    lon, lat = np.arange(-179.5, 180), np.arange(-89.5, 90)
    globe, truth = jb.Grid(lon=lon, lat=lat), temperature(*np.meshgrid(lon, lat, indexing="ij"))
    areas = np.broadcast_to(np.cos(np.radians(lat)), globe.shape)  # cells shrink towards the poles
    field, mean = post.latent(globe), post.average(globe, areas)
    low, high = field.interval(0.95)
    covered = np.average((low <= truth) & (truth <= high), weights=areas)
    print(f"\n95% intervals cover {covered:.1%} of the globe")
    print(f"Its mean is {mean.mean:.2f} ± {mean.std:.2f} °C", end="; ")
    print(f"in truth {np.average(truth, weights=areas):.2f} °C")

    draw(table, field.to_xarray(), path := Path("figures/globe.png"))
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
