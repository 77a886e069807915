"""Fill the gaps that clouds leave in an image, and say how well each pixel is known.

The image is the relief of the Salish Sea that matplotlib ships, and the clouds are made up. A NaN
is a missing pixel, so the image goes to `jb.fit` as it is.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib import cbook
from scipy import ndimage

import jbayes as jb

COVER = 0.2


def clouds(shape: tuple[int, ...]) -> np.ndarray:
    """Which pixels are hidden."""
    thickness = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3)
    return thickness > np.quantile(thickness, 1 - COVER)


def draw(heights: dict[str, np.ndarray], spread: np.ndarray, path: Path) -> None:
    figure, axes = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    for axis, (title, image) in zip(axes.flat, heights.items(), strict=False):
        shown = axis.imshow(image, cmap="gist_earth", vmin=-1000, vmax=2000, origin="lower")
        axis.set_title(title)
    figure.colorbar(shown, ax=axes[0, 1], label="metres")
    figure.colorbar(axes[1, 1].imshow(spread, cmap="magma", origin="lower"), label="metres")
    axes[1, 1].set_title("Posterior standard deviation")
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    with cbook.get_sample_data("topobathy.npz") as relief:
        truth = relief["topo"]
    hidden = clouds(truth.shape)
    image = np.where(hidden, np.nan, truth)
    grid = jb.Grid(row=np.arange(truth.shape[0]), column=np.arange(truth.shape[1]))

    post = jb.fit(grid, image)
    print(post.summary())

    field = post.predict(grid)
    low, high = field.interval(0.95)
    error = np.sqrt(np.mean((field.mean - truth)[hidden] ** 2))
    covered = np.mean(((low <= truth) & (truth <= high))[hidden])
    print(f"\nUnder the clouds: RMS error {error:.0f} m, 95% intervals cover {covered:.1%}")
    # Neighbouring errors are alike, so this is far wider than independent pixels would make it.
    mean = post.average(grid.where(hidden))
    print(
        f"Their mean is {mean.mean:.0f} ± {mean.std:.0f} m; in truth {truth[hidden].mean():.0f} m"
    )

    (possible,) = post.draw(0)(grid)
    heights = {"As seen": image, "Posterior mean": field.mean, "One possible image": possible}
    draw(heights, field.std, path := Path("figures/clouds.png"))
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
