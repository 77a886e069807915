"""Fill the gaps that moving clouds leave in hourly images of temperature.

The weather is made up: a landscape, a daily cycle and a pattern that drifts east. The cube goes to
`jb.fit` as it is, with NaN under the clouds, and comes back whole.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage

import jbayes as jb

HOURS, SIDE = 120, 20
COVER = 0.35


def pattern(seed: int, hours: float, cells: float, wind: float = 0.0) -> np.ndarray:
    """A field of variance 1 that is smooth over so many hours and cells, and drifts east."""
    noise = np.random.default_rng(seed).normal(size=(HOURS, 4 * SIDE, 4 * SIDE))
    field = ndimage.gaussian_filter(noise, (hours, cells, cells), mode="wrap")
    moved = [ndimage.shift(at, (0, wind * hour), mode="grid-wrap") for hour, at in enumerate(field)]
    return np.array(moved)[:, :SIDE, :SIDE] / field.std()


def weather() -> xr.DataArray:
    land, noise = pattern(0, 0, 2)[0], np.random.default_rng(1).normal(size=(HOURS, SIDE, SIDE))
    day = -np.cos(2 * np.pi * (np.arange(HOURS) - 3) / 24)[:, None, None]
    values = 12 + 1.5 * land + (3 + 0.5 * land) * day + 2 * pattern(2, 8, 4, 0.4) + 0.2 * noise
    coords = {
        "time": pd.date_range("2024-06-01", periods=HOURS, freq="h"),
        "lat": 48 + np.arange(SIDE) / 4,
        "lon": 5 + np.arange(SIDE) / 4,
    }
    return xr.DataArray(values, coords, name="temperature", attrs={"units": "°C"})


def draw(truth: xr.DataArray, seen: xr.DataArray, filled: xr.Dataset, path: Path) -> None:
    figure, axes = plt.subplot_mosaic("ABC;DDD", figsize=(11, 6), layout="constrained")
    now, here = {"time": HOURS // 2}, {"lat": SIDE // 2, "lon": SIDE // 2}
    limits = {"vmin": truth[now].min(), "vmax": truth[now].max(), "cmap": "RdYlBu_r"}
    seen[now].plot(ax=axes["A"], **limits)
    filled["mean"][now].plot(ax=axes["B"], **limits)
    filled["std"][now].plot(ax=axes["C"], cmap="magma")
    mean, std = filled["mean"][here], filled["std"][here]
    axes["D"].fill_between(mean.time, mean - 2 * std, mean + 2 * std, alpha=0.4, label="± 2 sd")
    axes["D"].plot(mean.time, truth[here], "k", linewidth=0.7, label="truth")
    axes["D"].plot(mean.time, seen[here], "k.", label="seen")
    axes["D"].legend(loc="upper left", ncols=3)
    titles = "One hour, as seen", "Posterior mean", "Standard deviation", "One cell, by the hour"
    for axis, title in zip(axes.values(), titles, strict=True):
        axis.set_title(title)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=90)


def main() -> None:
    truth, clouds = weather(), pattern(3, 6, 3, 0.3)
    hidden = clouds > np.quantile(clouds, 1 - COVER)
    cube = truth.where(~hidden)

    post = jb.fit(cube)
    print(post.summary())

    field = post.predict(cube)
    low, high = field.interval(0.95)
    error = np.sqrt(np.mean((field.mean - truth.values)[hidden] ** 2))
    covered = np.mean(((low <= truth.values) & (truth.values <= high))[hidden])
    print(f"\nUnder the clouds: RMS error {error:.2f} °C, 95% intervals cover {covered:.1%}")
    day = {"time": "2024-06-03"}
    mean = post.average(cube.sel(day))
    print(f"The mean of 3 June is {mean.mean:.3f} ± {mean.std:.3f} °C", end="; ")
    print(f"in truth {truth.sel(day).mean():.3f} °C")

    draw(truth, cube, field.to_xarray(), path := Path("figures/space_time.png"))
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
