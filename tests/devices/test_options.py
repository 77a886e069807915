"""An XLA that has dropped one of the options that kernels name still runs them."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from jbayes._runtime import kernel
from jbayes._runtime.options import JitWithOptions

GONE = {"xla_no_such_option": True}
X = np.arange(3, dtype=np.float32)


def test_xla_refuses_an_option_that_it_lacks():
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_no_such_option"):
        jax.jit(jnp.negative, compiler_options=GONE)(X)


@pytest.mark.parametrize("mode", ["quick", "optimised"])
@pytest.mark.parametrize("ahead", [False, True])
def test_a_kernel_runs_without_it_and_compiles_once(monkeypatch, compilations, mode, ahead):
    monkeypatch.setattr(kernel, "_OPTIMISED", kernel._OPTIMISED | GONE)
    monkeypatch.setattr(kernel, "_QUICK", kernel._QUICK | GONE)
    scale = kernel.kernel("factor", mode=mode)(lambda x, factor: factor * x)
    if ahead:
        scale.compile(X, factor=2)
    assert_array_equal(scale(X, factor=2), [0, 2, 4])
    with compilations() as names:
        scale(X, factor=2)
    assert names == []


@pytest.mark.parametrize("bad", [GONE, {"xla_cpu_prefer_vector_width": "a new kind of value"}])
def test_the_other_options_and_a_donated_array_survive(tmp_path, bad):
    kept = {"xla_dump_to": str(tmp_path), "xla_dump_hlo_as_text": True}
    offset = hash(tmp_path) % 10**6  # so that no cache holds the program
    shift = JitWithOptions(lambda x: x + offset, bad | kept, donate_argnums=0)
    assert_array_equal(shift(jnp.array(X)), X + offset)
    assert any("lambda" in path.name for path in tmp_path.iterdir())


def test_no_other_module_hands_options_to_xla():
    files = Path(kernel.__file__).parents[1].rglob("*.py")
    assert [f.name for f in files if "compiler_options" in f.read_text("utf-8")] == ["options.py"]


def test_any_other_failure_is_passed_on():
    vast = JitWithOptions(lambda x: jnp.broadcast_to(x, (2**50, 3)), kernel._QUICK)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?i)memory|exhausted"):
        vast(X).block_until_ready()
