"""The advice in each error of `save` and `load`, followed once."""

import contextlib
import json
import pickle
import shutil
import zipfile
from typing import NamedTuple

import advice
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from advice import unmet
from kriging import by_hand
from numpy.testing import assert_allclose

import jbayes as jb
from jbayes._runtime import device
from jbayes._saving import own
from jbayes.basis import BSpline, Categorical, Constant, Custom, Kernel, Lattice, Linear
from jbayes.prior import Isotropic, Markov, Matern

pytestmark = pytest.mark.slow
COVERS = ("_saving",)

x = np.linspace(0, 1, 12)
Y = np.sin(3 * x)
LINE, HELD = Constant() + Linear(), {"prior": Isotropic(1.0), "noise_variance": 0.01}
FIT = ("fits", 0)


@contextlib.contextmanager
def refused(phrase, kind=jb.InputError):
    """`load` words its errors in one place, so those that led to one count as met too."""
    with advice.refused(phrase, kind) as caught:
        yield
    error = caught.value
    while error := error.__context__:
        with advice.refused(str(error), type(error)):
            raise error


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.jbayes"


def same(first, second):
    return np.allclose(first.latent(x).std, second.latent(x).std)


def saves(post, path, custom=None):
    post.save(path)
    return same(jb.load(path, custom), post)


def alter(path, place, value, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        document, numbers = json.loads(archive.read("jbayes.json")), archive.read("numbers.bin")
    node = document
    for key in place[:-1]:
        node = node[key]
    node[place[-1]] = value
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("jbayes.json", json.dumps(document))
        archive.writestr("numbers.bin", numbers)


def held():
    return jb.fit(x, Y, prior=by_hand(1))


def test_paths(path, tmp_path, monkeypatch):
    post = jb.fit(x, Y, LINE)
    with refused("path must be the name of a file"):
        post.save(3)
    with refused("give the name of a file"):
        post.save(tmp_path)
    with refused("No such file or directory", FileNotFoundError):
        post.save(tmp_path / "absent" / "model")
    path.write_bytes(pickle.dumps(post))
    with refused("load one that save wrote"):
        jb.load(path)
    with refused("Permission denied", PermissionError), monkeypatch.context() as patch:
        patch.setattr("os.access", lambda *_: False)  # which root would always pass
        post.save(path)
    assert saves(post, path)


def test_traced_and_batched_fits(path):
    with jax.enable_x64(True):
        with refused("save outside it"):
            jax.jit(lambda y: jb.fit(x, y, LINE).save(path))(Y)
        assert saves(jax.jit(lambda y: jb.fit(x, y, LINE))(Y), path)
        posts = jax.vmap(lambda y: jb.fit(x, y, LINE))(np.stack([Y, 2 * Y]))
        with refused("jax.tree.map(lambda a: a[0], posts).save(path)"):
            posts.save(path)
        assert saves(jax.tree.map(lambda a: a[0], posts), path)


class Counts(jb.likelihood.Likelihood):
    def log_density(self, y, f):
        return y * f - jnp.exp(f)

    def predictive(self, mean, variance):
        return jb.likelihood.Poisson().predictive(mean, variance)


def scaled(row, factor):
    return factor.astype(float) * row


def test_what_a_file_cannot_hold(path):
    post = jb.fit(x, np.arange(12), LINE, likelihood=Counts())
    with refused("pickle it"):
        post.save(path)
    assert same(pickle.loads(pickle.dumps(post)), post)
    with refused("Make it text, a number, a date or a tuple of those"):
        jb.fit([[0], [1]], [1, 2], Categorical([0, 1, frozenset()]), **HELD).save(path)
    jb.fit([[0], [1]], [1, 2], Categorical([0, 1, ()]), **HELD).save(path)
    assert jb.load(path).basis.levels == (0, 1, ())
    with refused("make it float64"):
        jb.fit(x, Y, Custom(scaled, np.array(2, jnp.int4)), **HELD).save(path)
    assert saves(jb.fit(x, Y, Custom(scaled, np.array(2.0)), **HELD), path, scaled)


def test_code_is_passed_again(path):
    post = jb.fit(x, Y, Custom(jnp.sin), **HELD)
    post.save(path)
    with refused("jb.load(path, custom=function)"):
        jb.load(path)
    with refused("Pass the function that was fitted, unchanged"):
        jb.load(path, custom=jnp.cos)
    with refused("custom takes functions, and instances of bases and priors"):
        jb.load(path, custom=Custom)
    assert same(jb.load(path, custom=jnp.sin), post)


class Factor(NamedTuple):
    size: np.ndarray


def test_parameters_of_a_type_that_a_file_cannot_name(path):
    with refused("has no layout"):  # which `save` catches, to ask for the type on loading
        own._write_layout(Factor(np.ones(1)))
    basis = Custom(lambda row, factor: factor.size * row, Factor(np.array(2.0)))
    (post := jb.fit(x, Y, basis, **HELD)).save(path)
    with refused("custom=Custom(function, parameters)"):
        jb.load(path)
    assert same(jb.load(path, custom=basis), post)


def test_files_of_a_later_release_or_a_larger_machine(path, monkeypatch):
    for place, value in (("version",), 2), ((*FIT, "kind"), "future"):
        jb.fit(x, Y, LINE).save(path)
        alter(path, place, value)
        with refused("Upgrade jbayes"):
            jb.load(path)
    for post in jb.fit(x, Y, BSpline(0, 1, 600), **HELD), held():
        post.save(path)
        with refused("too large for this machine"), monkeypatch.context() as patch:
            patch.setattr(device, "memory_bytes", lambda: 1e3)
            jb.load(path)
        assert same(jb.load(path), post)


def models():
    process = {"prior": Matern(2.5, 1.0, 1.0), "noise_variance": 0.01}
    field = {"prior": Markov(1.0, 1.0, grain=0.1), "noise_variance": 0.01}
    return {
        "line": jb.fit(x, Y, LINE, **HELD),
        "counts": jb.fit(x, np.arange(12), LINE, likelihood=jb.likelihood.Poisson()),
        "custom": jb.fit(x, Y, Custom(jnp.sin), **HELD),
        "kernel": jb.fit(x, Y, Kernel(x[:3]), **process),
        "lattice": jb.fit(x, Y, Lattice(0, 1, 20, scales=1), **field),
        "process": held(),
    }


DAMAGE = [
    ("line", ("format",), "other"),
    ("line", ("fits",), []),
    ("line", ("columns", "names"), {}),
    ("line", (*FIT, "mean", "shape"), [-1]),
    ("line", (*FIT, "mean", "shape"), [10**9]),
    ("line", (*FIT, "mean", "shape"), [1]),
    ("line", (*FIT, "root"), 1.0),
    ("line", (*FIT, "log_evidence"), "high"),
    ("line", (*FIT, "log_evidence"), {"array": "float64", "shape": [0], "start": 0}),
    ("line", (*FIT, "priors", 0, "precision"), None),
    ("counts", ("predictors",), []),
    ("custom", (*FIT, "basis", "probed"), None),
    ("kernel", (*FIT, "priors", 0), {"kind": "Smooth", "order": 2, "precision": 1.0}),
    ("lattice", (*FIT, "priors", 0), {"kind": "Flat"}),
    ("process", (*FIT, "terms"), [{"basis": {"kind": "Constant"}, "prior": {"kind": "Flat"}}]),
    ("process", (*FIT, "terms", 1, "prior", "parts"), {}),
    ("process", (*FIT, "terms", 1, "prior", "parts", "smooth", "shape"), [1]),
    ("process", (*FIT, "terms", 1, "prior", "uncertainty"), 1.0),
    ("process", (*FIT, "terms", 1, "prior", "scale"), 0.0),
    ("process", (*FIT, "rows", "y", "shape"), [0]),
    ("process", (*FIT, "rows", "X", "shape"), [6, 2]),
    ("process", (*FIT, "outliers", "numbers"), ["first"]),
]


def test_damaged_files(path, tmp_path):
    posts, original = models(), tmp_path / "original"
    for name, place, value in DAMAGE:
        assert saves(posts[name], path, jnp.sin)
        alter(path, place, value)
        with refused("Copy the file again, or save the model again"):
            jb.load(path, jnp.sin)
    posts["line"].save(original)
    whole = original.read_bytes()
    size = whole.rindex(b"PK\x01\x02") + 24  # where the directory gives the size of the numbers
    for damaged in whole[:-9], whole[:size] + b"\xff\xff\xff\x7f" + whole[size + 4 :]:
        path.write_bytes(damaged)
        with refused("Copy the file again"):
            jb.load(path)
    alter(shutil.copy(original, path), ("version",), 1, zipfile.ZIP_DEFLATED)
    with refused("Copy the file again"):
        jb.load(path)
    assert_allclose(jb.load(shutil.copy(original, path)).weights.mean, posts["line"].weights.mean)


def test_every_error_was_met():
    assert unmet(*COVERS) == []
