"""Map real terrain, and how well it is known, from 50,000 scattered samples.

The elevations are the Jacksboro fault model that matplotlib ships. Three gaps get no samples, and
the east is sampled more thinly than the west.
"""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook, colors

import jbayes as jb

SAMPLES, CELLS = 50_000, 2000
GAPS = [(0.25, 0.7, 0.09), (0.7, 0.3, 0.12), (0.75, 0.8, 0.05)]  # centre and radius, as shares


def load_terrain() -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude of every cell, and its elevation in metres."""
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as model:
        elevation = model["elevation"]
        lon = np.linspace(model["xmin"], model["xmax"], elevation.shape[1])
        lat = np.linspace(model["ymin"], model["ymax"], elevation.shape[0])
    return np.stack(np.meshgrid(lon, lat), axis=-1).reshape(-1, 2), elevation.ravel()


def split(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which cells are sampled, and which lie in a gap."""
    unit = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    in_gap = np.any([np.hypot(*(unit - (x, y)).T) < radius for x, y, radius in GAPS], axis=0)
    chance = np.where(in_gap, 0, 0.05 ** (unit[:, 0] ** 2))
    chosen = np.random.default_rng(0).choice(
        len(unit), SAMPLES, replace=False, p=chance / chance.sum()
    )
    return np.isin(np.arange(len(unit)), chosen), in_gap


def draw(grid: jb.Grid, field: jb.Distribution, path: Path) -> None:
    lon, lat = grid.axes
    place = {"origin": "lower", "extent": (lon[0], lon[-1], lat[0], lat[-1])}
    figure, (left, right) = plt.subplots(1, 2, figsize=(12, 4.6), sharey=True, layout="constrained")
    figure.colorbar(left.imshow(field.mean.T, cmap="gist_earth", **place), label="metres")
    spread = right.imshow(field.std.T, cmap="magma", norm=colors.LogNorm(), **place)
    figure.colorbar(
        spread, label="metres", format="%.0f", ticks=[1, 2, 5, 10, 20, 50, 100, 200]
    ).minorticks_off()
    left.set(title="Posterior mean", xlabel="longitude", ylabel="latitude")
    right.set(title="Posterior standard deviation", xlabel="longitude")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    points, elevation = load_terrain()
    sampled, in_gap = split(points)

    print(f"Fitting {SAMPLES:,} samples", flush=True)
    start = time.perf_counter()
    post = jb.fit(points[sampled], elevation[sampled])
    print(f"  {time.perf_counter() - start:.1f} s\n{post.summary()}\n")

    print(f"Mapping mean and variance on {CELLS} × {CELLS} cells", flush=True)
    lon, lat = np.linspace(points.min(axis=0), points.max(axis=0), CELLS).T
    grid = jb.Grid(lon=lon, lat=lat)
    for label in ("with compilation", "again"):
        start = time.perf_counter()
        field = post.latent(grid)
        print(f"  {time.perf_counter() - start:.2f} s {label}")

    print(f"Held-out cells (elevations have a standard deviation of {elevation.std():.0f} m)")
    for label, held_out in (("between samples", ~sampled & ~in_gap), ("in the gaps", in_gap)):
        forecast, truth = post.predict(points[held_out]), elevation[held_out]
        low, high = forecast.interval(0.95)
        error = np.sqrt(np.mean((forecast.mean - truth) ** 2))
        covered = np.mean((low <= truth) & (truth <= high))
        print(f"  {label}: RMS error {error:.1f} m, 95% intervals cover {covered:.1%}")

    path = Path("figures/terrain.png")
    draw(grid, field, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
