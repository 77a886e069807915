"""Maps written tile by tile equal those computed at once."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._api import maps
from jbayes.basis import Constant, Linear, Sine

AXES = np.linspace(0, 1, 37), np.linspace(1, 0, 50)
RASTER = np.sin(np.add.outer(3 * AXES[0], AXES[1]))


@pytest.fixture(autouse=True)
def _small_tiles(monkeypatch):
    monkeypatch.setattr(maps, "_TILE", 900)


@pytest.fixture(scope="module")
def post():
    rng = np.random.default_rng(0)
    X, basis = rng.uniform(size=(200, 3)), Constant() + Linear([2]) + Sine(0, 1, 6) * Sine(0, 1, 6)
    Y = rng.normal(X[:, :2], 0.1)
    return jb.fit(X, Y, basis, prior=jb.prior.Isotropic(1.0), noise_variance=0.01)


@pytest.fixture(scope="module")
def grid():
    mask = np.add.outer(AXES[0], 0.1 * AXES[1]) < 0.6  # whole tiles lie outside it
    return jb.Grid(*AXES).with_columns(height=np.where(mask, RASTER, np.nan)).where(mask)


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_memmaps_hold_the_whole_answer(post, grid, tmp_path, mode):
    paths = {name: tmp_path / f"{name}.npy" for name in ("mean", "variance", "std")}
    for path in paths.values():
        np.save(path, np.zeros((37, 50, 2)))
    targets = {name: np.load(path, mmap_mode=mode) for name, path in paths.items()}
    jb.write_map(post.latent, grid, **targets)
    whole = post.latent(grid)
    for name, path in paths.items():
        written = targets[name] if mode == "c" else np.load(path)
        assert_allclose(written, getattr(whole, name), rtol=1e-9)


def test_each_zarr_chunk_is_written_once(post, grid, tmp_path, monkeypatch):
    zarr = pytest.importorskip("zarr")
    std = zarr.create_array(tmp_path / "m", shape=(37, 50, 2), chunks=(10, 15, 2), dtype="f4")
    places, write = [], maps._write
    monkeypatch.setattr(maps, "_write", lambda *a: places.append(a[1]) or write(*a))
    jb.write_map(post.latent, grid, mean=np.empty((37, 50, 2)), std=std)
    assert_allclose(zarr.open_array(tmp_path / "m")[...], post.latent(grid).std, atol=1e-6)
    assert len(places) > 2
    assert all(a.start % 10 == 0 and b.start % 15 == 0 for a, b in places)


def test_tiles_follow_the_order_of_a_file_and_the_chunks_of_every_target():
    def tile(*arrays):
        return maps._tile_shape((100, 200), [maps._Target(array, None) for array in arrays])

    assert tile(np.empty((100, 200))) == [4, 200]
    assert tile(np.empty((100, 200), order="F")) == [100, 8]
    stored = [SimpleNamespace(shape=(100, 200), chunks=c) for c in ((4, 10), (6, 15))]
    assert tile(*stored) == [12, 60]


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({}, "nowhere to write"),
        ({"mean": "mean.npy"}, "must be an array to write into"),
        ({"mean": np.zeros((50, 37, 2))}, r"has shape \(50, 37, 2\) but the grid"),
        ({"mean": np.zeros((37, 50))}, "Give it a last axis"),
        ({"mean": np.zeros((37, 50, 2), int)}, "would round"),
        ({"std": np.zeros((37, 50, 2))}, "a mean alone"),
    ],
)
def test_unusable_targets_are_refused(post, grid, targets, message):
    with pytest.raises(jb.InputError, match=message):
        jb.write_map(post.predict_mean, grid, **targets)


def test_a_failed_write_is_reported(post, grid):
    with pytest.raises(ValueError, match="read-only"):
        jb.write_map(post.predict_mean, grid, mean=np.broadcast_to(0.0, (37, 50, 2)))
