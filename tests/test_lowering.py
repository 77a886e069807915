"""The audit in `lowering.py` catches what it should, and sees kernels that no other test calls."""

import importlib
import sys
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lowering import Audit
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes._data.rows import Rows
from jbayes._runtime.blocks import map_blocks
from jbayes._runtime.precision import in_float64
from jbayes._solvers.dense.gather import gather
from jbayes._solvers.dense.routes import require_finite_features
from jbayes._solvers.dense.summary import with_root
from jbayes._tables.table import require_finite

pytestmark = pytest.mark.slow

PLANTED = """
import functools
import jax
import jax.numpy as jnp
import numpy as np
from jbayes._runtime.device import on_cpu

@jax.jit
def callback(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

@jax.jit
def printing(x):
    jax.debug.print("{}", x)
    return x

@jax.jit(static_argnames="precision")
def product(x, precision=None):
    return jnp.dot(x, x, precision=precision)

@jax.jit
def convolution(x):
    return jnp.convolve(x[0], x[1])

@jax.jit
def only_off_the_cpu(x):
    return x if on_cpu() else jax.lax.map(inner, x[None])

@functools.partial(jax.jit, inline=False)
def inner(x):
    return x @ x

def factory():
    return jax.jit(lambda x: x + 1)
"""
SINGLE = np.eye(3, dtype=np.float32)
AS_GPU = mock.patch("jax.default_backend", return_value="gpu")


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A package of faulty kernels, and its audit."""
    (tmp_path / "planted").mkdir()
    (tmp_path / "planted" / "kernels.py").write_text(PLANTED)
    audit = Audit("planted")
    audit.folder = tmp_path
    monkeypatch.syspath_prepend(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(jax, "jit", audit.jit)
        yield importlib.import_module("planted.kernels"), audit
    del sys.modules["planted"], sys.modules["planted.kernels"]


@pytest.mark.parametrize(
    ("name", "options", "fault"),
    [
        ("callback", {}, "a host callback"),
        ("printing", {}, "a host callback"),
        ("product", {}, "a float32 product"),
        ("product", {"precision": "high"}, "a float32 product"),
        ("convolution", {}, "a float32 product"),
        ("only_off_the_cpu", {}, "a float32 product"),
    ],
)
def test_planted_faults_are_found(planted, name, options, fault):
    kernels, audit = planted
    getattr(kernels, name).trace(SINGLE, **options)
    (found,) = audit.check()
    assert found.startswith(f"planted.kernels.{name} has {fault}")


def test_float32_is_checked_with_each_option_that_float64_passed_with(planted, x64):
    kernels, audit = planted
    kernels.product.trace(SINGLE.astype(float), precision="default")
    kernels.product.trace(SINGLE, precision="highest")
    assert audit.check() == []
    kernels.product.trace(SINGLE, precision="default")
    assert len(audit.check()) == 1


def test_kernels_that_nothing_traced_are_reported(planted):
    kernels, audit = planted
    kernels.only_off_the_cpu.trace(SINGLE)
    audit.check()
    left = ["callback", "convolution", "factory", "printing", "product"]
    assert audit.missed() == [f"planted.kernels.{name}" for name in left]
    kernels.factory().trace(SINGLE)
    audit.check()
    assert "planted.kernels.factory" not in audit.missed()


def test_conjugate_formulas_can_be_traced(x64):
    def formulas(x):
        beta, both = jb.conjugate.Beta(x, x), jb.conjugate.NormalInverseGamma(x, x, x, x)
        noise, y = both.noise_variance, x[:, None]
        return [
            *(beta.log_prob(x), beta.log_likelihood(x, x, x), beta.predict(x).mean),
            *(noise.mean, noise.log_prob(x), both.log_likelihood(x, y, x)),
            jb.conjugate.Normal.log_likelihood(x, y, x),
        ]

    assert {found.shape for found in jax.eval_shape(formulas, np.ones(3))} == {(3,)}


def test_a_fit_on_four_cards_can_be_traced(x64):
    def variance(x, y):
        return jb.fit(x, y, jb.basis.Constant() + jb.basis.Linear()).predict(x).variance

    mesh = jax.sharding.AbstractMesh((4,), ("card",), (jax.sharding.AxisType.Auto,))
    rows = jax.ShapeDtypeStruct((4096,), float, sharding=jax.NamedSharding(mesh, jax.P("card")))
    traced = jax.jit(variance).trace(rows, rows)
    assert "shard_map" in str(traced.jaxpr)


def test_a_map_is_pasted_together_on_the_device(x64):
    def tiles(axes):
        return (axes[0][:, None] * axes[1][None, :],)

    axes = jnp.arange(150.0), jnp.arange(70.0)
    with AS_GPU:
        (found,) = in_float64(map_blocks)(tiles, axes, block=(64, 64), outputs=1)
    assert_array_equal(found, np.outer(*axes))


def test_a_grid_on_the_device_is_checked_there(x64):
    x = np.random.default_rng(0).uniform(1, 2, (30, 2))
    post = jb.fit(x, x[:, 0], jb.basis.Polynomial(2) * jb.basis.Polynomial(2), noise_variance=1)
    with AS_GPU, pytest.raises(jb.InputError, match="overflows at cell"):
        post.predict_mean(jb.Grid([1.0, 1e200], [1.0, 2.0]))


@pytest.mark.parametrize("check", [require_finite, require_finite_features])
def test_nan_is_found_in_a_long_device_array(check):
    with pytest.raises(jb.InputError, match="row 77"):
        check(jnp.ones(9001).at[77].set(np.nan), "X")


def test_a_root_is_recovered_from_a_gram_matrix(x64):
    x, basis = np.linspace(1, 2, 30), jb.basis.Polynomial(2)
    summary = gather(Rows(x**0, x[:, None], np.sin(x)), basis, np.zeros(()), root=False)
    root, columns = with_root(summary).root, np.c_[x, x**2, np.sin(x)]
    assert_allclose(root.T @ root, columns.T @ columns, rtol=1e-12)
