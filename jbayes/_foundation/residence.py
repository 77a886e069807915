"""Which of the caller's arrays are worked on where they lie."""

from typing import Any

import jax
import jax.numpy as jnp

from jbayes._foundation.device import on_cpu
from jbayes._foundation.trees import is_traced

# Below this many elements NumPy has finished before XLA has compiled.
WORTH_COMPILING = 200_000


def stays(value: Any) -> bool:
    """Whether `value` is a real array on an accelerator, and too large to be worth fetching."""
    if not isinstance(value, jax.Array) or is_traced(value) or value.size <= WORTH_COMPILING:
        return False
    return not on_cpu() and len(value.devices()) == 1 and not jnp.iscomplexobj(value)
