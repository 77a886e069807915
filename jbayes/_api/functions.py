"""Functions drawn from a posterior."""

from typing import Any

import equinox as eqx

from jbayes._api.outputs import stacked
from jbayes._data.where import read_where
from jbayes._model.protocols import Drawn
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, Module
from jbayes._tables.columns import Columns


class Functions(Module):
    """Posterior functions. Each call evaluates the same ones, and JAX can differentiate it."""

    _outputs: tuple[Drawn, ...]
    _columns: Columns = eqx.field(static=True)
    _has_outputs: bool = eqx.field(static=True)

    def __len__(self) -> int:
        return self._outputs[0].coefficients.weights.shape[-2]

    @in_float64
    def __call__(self, where: Any) -> Array:
        """The functions at points or on a `jb.Grid`, with shape (count, ...)."""
        sites = read_where(where, self._columns, len(self) * len(self._outputs))
        values = [output.at(sites) for output in self._outputs]
        return stacked(values) if self._has_outputs else values[0]

    def __repr__(self) -> str:
        return f"Functions({len(self):,} draws)"
