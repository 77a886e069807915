"""Which of the caller's arrays are worked on where they lie."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.mesh import admit, local
from jbayes._runtime.numbers import as_float
from jbayes._runtime.trees import Array, is_traced

T = TypeVar("T")

# Below this many elements NumPy has finished before XLA has compiled.
WORTH_COMPILING = 200_000


def stays(value: Any) -> bool:
    """Whether `value` is a real array on an accelerator, and too large to be worth fetching."""
    if not isinstance(value, jax.Array) or is_traced(value) or value.size <= WORTH_COMPILING:
        return False
    return not on_cpu() and len(value.devices()) == 1 and not jnp.iscomplexobj(value)


def as_data(value: Any, name: str, read: Callable[..., Array] = as_float, **options: Any) -> Array:
    """`read(value, name)`; but of an array that `stays`, only the least and greatest are read."""
    if not (jax.enable_x64.value and stays(value)):
        return read(value, name, **options)
    array = admit(value).astype(float)
    # A compiled minimum may skip NaN.
    for end in [np.nan] if jnp.isnan(array).any() else [array.min(), array.max()]:
        read(end, name, **options)
    return array


def fetch_small(tree: T) -> T:
    """A pytree with its arrays on the host, but for those that stay."""
    return jax.tree.map(lambda leaf: leaf if stays(leaf) else jax.device_get(leaf), local(tree))
