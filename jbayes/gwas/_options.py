"""Checked conversion of the options that both methods take."""

from typing import Any

import numpy as np

from jbayes._inference.draws import as_seed
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_positive


def as_chance(value: Any, name: str) -> float:
    """`value` as a number strictly between 0 and 1."""
    number = float(as_positive(value, name, rank=0))
    if number >= 1:
        raise InputError(f"{name} is a probability, so it must be below 1, not {number:g}.")
    return number


def generator(key: Any) -> np.random.Generator:
    """Random numbers on the host, from a JAX key or a seed."""
    return np.random.default_rng(as_seed(key))
