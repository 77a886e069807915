"""Random numbers on the host, from a JAX key."""

from typing import Any

import jax
import numpy as np

from jbayes._foundation.errors import InputError


def generator(key: Any) -> np.random.Generator:
    """A NumPy generator that `key` determines."""
    try:
        return np.random.default_rng(np.asarray(jax.random.key_data(key)).ravel())
    except (TypeError, ValueError):
        found = type(key).__name__
        raise InputError(f"key must be a JAX key such as jax.random.key(0), not {found}.") from None
