"""What the parts of one record share while it is written or read."""

from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jbayes._runtime.trees import Array
from jbayes._saving.archive import DamagedError
from jbayes._tables.columns import Columns

T = TypeVar("T")
Record = dict[str, Any]


class Writer(NamedTuple):
    """In a stacked record, every array has a first axis of outputs."""

    stacked: bool
    low: np.ndarray  # the corners of the first output's bounding box
    high: np.ndarray

    @classmethod
    def around(cls, low: Array, high: Array, *, stacked: bool) -> "Writer":
        return cls(stacked, *(np.asarray(end[0] if stacked else end) for end in (low, high)))

    def numbers(self, value: Array | None) -> np.ndarray | None:
        """An array to store; in a stack, only once if all outputs have the same."""
        if value is None:
            return None
        array = np.asarray(value)
        return array[:1] if self.stacked and (array == array[:1]).all() else array

    def first(self, tree: T) -> T:
        """A pytree as the first output has it."""
        return jax.tree.map(lambda leaf: leaf[0], tree) if self.stacked else tree


class Reader(NamedTuple):
    """The same, with what the caller of `load` passed."""

    stack: tuple[int, ...]  # (outputs,), or () for a record of one output
    columns: Columns
    custom: tuple[Any, ...]

    def numbers(self, value: Any, *shape: int, dtype: Any = float) -> Array:
        """A stored array, for every output, of any shape if none is given."""
        if not isinstance(value, np.ndarray | int | float):
            raise DamagedError("something else stands where numbers belong")
        array, rank = np.asarray(value, dtype), len(self.stack)
        if shape and array.shape[rank:] != shape:
            raise DamagedError(f"an array has shape {array.shape}, where the model needs {shape}")
        return np.broadcast_to(array, self.stack + array.shape[rank:]) if rank else array

    def optional(self, value: Any, *shape: int) -> Array | None:
        """`numbers`, where there may be none."""
        return None if value is None else self.numbers(value, *shape)

    def scalar(self, value: Any, dtype: Any = float) -> Array:
        array = self.numbers(value, dtype=dtype)
        if array.shape != self.stack:
            raise DamagedError("something else stands where one number belongs")
        return array

    def first(self, tree: T) -> T:
        """A pytree as the first output has it."""
        return jax.tree.map(lambda leaf: leaf[0, ...], tree) if self.stack else tree

    def repeated(self, tree: T) -> T:
        """One output's pytree, for every output."""
        return jax.tree.map(lambda a: np.broadcast_to(a, self.stack + np.shape(a)), tree)
