"""The advice about precision, memory, extras and processes works."""

import ast
import importlib.metadata
import multiprocessing
import re
import sys
import tomllib
import types

import jax
import numpy as np
import pytest
from advice import PACKAGE, files_of, refused, unmet
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import device, forks, mesh

pytestmark = pytest.mark.slow

# The errors of numbers.py are about the user's data, and are tried with the others that are.
COVERS = tuple(f"_runtime/{f.name}" for f in files_of("_runtime") if f.name != "numbers.py")

X = np.linspace(0, 1, 30)
Y = 2 * X + 0.01 * np.cos(99 * X)
LINE = jb.basis.Constant() + jb.basis.Linear()
ENDS = np.polyval(np.polyfit(X, Y, 1), [0, 1])


def ends(y):
    return jb.fit(X, y, LINE, noise_variance=1.0).predict_mean(np.array([0.0, 1.0]))


def test_x64_is_turned_on_for_a_trace():
    advice = 'Run jax.config.update("jax_enable_x64", True)'
    field, variance = jb.fit(X, Y, LINE).predict(X), jax.jit(lambda field: field.variance)
    with refused(advice, jb.PrecisionError):
        jax.jit(ends)(Y)
    with refused(advice, jb.PrecisionError):
        variance(field)
    expected = field.variance
    jax.config.update("jax_enable_x64", True)
    try:
        assert_allclose(jax.jit(ends)(Y), ENDS)
        assert_allclose(variance(field), expected, rtol=1e-14)
    finally:
        jax.config.update("jax_enable_x64", False)


def test_a_map_too_large_is_written_to_a_file_or_made_in_parts(monkeypatch, tmp_path):
    post = jb.fit(np.column_stack([X, X[::-1] ** 2]), Y, LINE)
    down, across = np.linspace(0, 1, 4200), np.linspace(0, 1, 4200)
    grid = jb.Grid(down, across)
    monkeypatch.setattr(device, "host_bytes", lambda: 2e8)
    with refused("write a grid to a file with jb.write_map, or predict one part at a time"):
        post.predict(grid)
    mean = np.lib.format.open_memmap(tmp_path / "mean.npy", "w+", float, grid.shape)
    jb.write_map(post.predict, grid, mean=mean)
    assert_allclose(post.predict(jb.Grid(down[-9:], across)).mean, mean[-9:], atol=1e-12)


def test_a_missing_package_is_in_the_extra_that_is_named(monkeypatch):
    field = jb.fit(X, Y, LINE).predict(X)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with refused('run pip install ".[plot]"', ImportError):
        field.plot()
    settings = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))
    extras = settings["project"]["optional-dependencies"]
    makers = importlib.metadata.packages_distributions()
    calls = (re.findall(r'import_extra(\(".*?"\))', f.read_text("utf-8")) for f in files_of(""))
    for module, extra in (ast.literal_eval(call) for some in calls for call in some):
        (maker,) = set(makers[module.partition(".")[0]])
        assert any(line.startswith(maker) for line in extras[extra]), (module, extra)


def test_workers_are_spawned(monkeypatch):
    """`tests/devices/test_forks.py` forks in earnest, and starts workers before JAX too."""
    monkeypatch.setattr(forks._state, "has_lost_threads", True)
    with refused('Start the workers with multiprocessing.get_context("spawn")', RuntimeError):
        ends(Y)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        post = pool.apply(jb.fit, (X, Y, LINE))
    monkeypatch.undo()
    assert_allclose(post.predict_mean([0.0, 1.0]), ENDS)


def test_processes_pass_the_same_arrays(monkeypatch):
    """`tests/devices/test_meshes.py` has two real processes, and joins their own rows too."""
    two = types.SimpleNamespace(is_multi_process=True)
    monkeypatch.setattr(mesh, "from_every_process", lambda own: np.stack([own, 2 * own]))
    with refused("each must make the same call with the same arguments"):
        mesh.require_alike(Y, two)
    monkeypatch.setattr(mesh, "from_every_process", lambda own: np.stack([own, own]))
    assert mesh.require_alike(Y, two) is None


def test_every_error_was_met():
    assert unmet(*COVERS) == []
