"""The log density of each training row, under each draw of the weights and the noise."""

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._distributions.symmetric import Normal
from jbayes._model.model import Model
from jbayes._parameters.space import fill
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import Array, Module
from jbayes._sampling.target import Conditional
from jbayes._solvers.dense.rereading import needs_rows

# Training data of up to this many numbers is copied. Beyond that, draws refer to the caller's.
_CHEAP_TO_COPY = 1 << 24


def unshared(rows: Rows) -> Rows:
    """Rows that a later edit of the caller's arrays cannot change."""

    def copy(leaf: Array) -> Array:
        is_small = isinstance(leaf, np.ndarray) and leaf.size <= _CHEAP_TO_COPY
        return np.array(leaf) if is_small else leaf

    return jax.tree.map(copy, rows)


@kernel()
def _curves(spec: Model, values: list[Array], weights: Array, X: Array) -> Array:
    """Each draw of the function at X. A basis that no draw changes is evaluated once."""
    if not needs_rows(spec, False):
        return weights @ spec.shaped().basis.features(X)

    def one(draw: tuple[list[Array], Array]) -> Array:
        return draw[1] @ fill(spec, draw[0]).shaped().basis.features(X)

    return jax.lax.map(one, (values, weights))


class Fitted(Module):
    """One output's rows, and its draws along one axis, with the weights of the centred basis."""

    rows: Rows
    spec: Model
    drawn: Conditional

    def observed(self) -> np.ndarray:
        """y, with NaN in each row that does not count."""
        return np.where(fetch(self.rows.counts) > 0, fetch(self.rows.y), np.nan)

    def log_likelihood(self, which: np.ndarray, chosen: np.ndarray) -> Array:
        """An array (draws, rows). A row counts with all of its weight, as in `Posterior.loo`."""
        rows = jax.device_get(self.rows.take(chosen))
        values, weights, noise = jax.tree.map(lambda draws: draws[which], self.drawn)
        mean = np.asarray(_curves(self.spec, values, weights, rows.X))
        variance = noise[:, None] + (0 if rows.error_variance is None else rows.error_variance)
        return rows.counts[None] * Normal(*np.broadcast_arrays(mean, variance)).log_prob(rows.y)
