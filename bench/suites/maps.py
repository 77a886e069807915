"""A map of 10⁹ cells, written to disk. Each case needs 8 GB of room in the temporary folder."""

import resource
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench import surfaces
from bench.case import Case, Job

SIDE, FUNCTIONS, CHECKED = 31_623, 64, 20


def _memmap(path: Path) -> Any:
    return np.lib.format.open_memmap(path, "w+", np.float32, (SIDE, SIDE))


def _zarr(path: Path) -> Any:
    import zarr

    shape = SIDE, SIDE
    return zarr.create_array(path, shape=shape, chunks=(1024, 1024), dtype="f4", compressors=None)


def billion(create: Any) -> Job:
    import jbayes as jb

    sines = jb.basis.Sine(-0.25, 1.25, FUNCTIONS)
    prior = jb.prior.Matern(lengthscale=0.2, variance=1.0)
    X, y = surfaces.samples(10**5)
    post = jb.fit(X, y, jb.basis.Constant() + sines * sines, prior=prior, noise_variance=0.01)
    axis, cells = (
        np.linspace(0, 1, SIDE),
        np.random.default_rng(0).integers(SIDE, size=(CHECKED, 2)),
    )

    def run() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            mean, std = (create(Path(folder, name)) for name in ("mean", "std"))
            jb.write_map(post.predict, jb.Grid(axis, axis), mean=mean, std=std)
            return np.array([[mean[i, j], std[i, j]] for i, j in cells])

    def figures(written: np.ndarray) -> dict[str, float]:
        alone = post.predict(axis[cells])
        np.testing.assert_allclose(written.T, [alone.mean, alone.std], rtol=1e-6, atol=1e-7)
        return {"process GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}

    return Job(run, figures=figures)


CASES = [
    Case(f"billion-{name}", partial(billion, create))
    for name, create in (("memmap", _memmap), ("zarr", _zarr))
]
