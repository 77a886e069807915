"""The audit in `lowering.py` catches what it should."""

import importlib
import sys

import jax
import numpy as np
import pytest
from lowering import Audit

PLANTED = """
import functools
import jax
import jax.numpy as jnp
import numpy as np
from jbayes._foundation.device import on_cpu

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


@pytest.fixture
def planted(tmp_path, monkeypatch):
    """A package of faulty kernels, and its audit."""
    (tmp_path / "planted").mkdir()
    (tmp_path / "planted" / "kernels.py").write_text(PLANTED)
    audit = Audit("planted")
    audit.folder = tmp_path
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("jbayes")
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
