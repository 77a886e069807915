"""Fill the holes in a GeoTIFF, and write the mean and the standard deviation as another.

Pass the path of a raster, or nothing for a sample. The sample is a part of the elevation model of
Tennessee's Jacksboro fault that matplotlib ships, and its holes are made up.

    python examples/geotiff.py [holes.tif]
"""

import sys
from pathlib import Path

import numpy as np
import rioxarray
import xarray as xr
from matplotlib import cbook
from scipy import ndimage

import jbayes as jb

FOLDER = Path("figures")
NO_DATA = -9999


def write_sample(path: Path) -> Path:
    with cbook.get_sample_data("jacksboro_fault_dem.npz") as model:
        heights = model["elevation"][:100, :120]
        west, north, step = model["xmin"], model["ymin"], model["dx"]
    blobs = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=heights.shape), 3)
    stored = np.where(blobs > np.quantile(blobs, 0.85), NO_DATA, heights).astype("int16")
    rows, columns = (np.arange(length) + 0.5 for length in heights.shape)
    raster = xr.DataArray(stored, {"y": north - step * rows, "x": west + step * columns})
    raster.rio.write_crs("EPSG:4326").rio.write_nodata(NO_DATA).rio.to_raster(path)
    return path


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    source = sys.argv[1] if len(sys.argv) > 1 else write_sample(FOLDER / "holes.tif")

    with rioxarray.open_rasterio(source) as bands:
        raster = bands.sel(band=1)
        post = jb.fit(raster)  # cells with the no-data value are missing observations
        field = post.predict(raster)
    print(post.summary())

    filled = field.to_xarray()[["mean", "std"]]
    filled.rio.to_raster(FOLDER / "filled.tif")
    field.plot()[0].figure.savefig(FOLDER / "filled.png", dpi=110)
    print(f"\nSaved {FOLDER / 'filled.tif'} in {filled.rio.crs}, and its picture")


if __name__ == "__main__":
    main()
