"""The large products of a prediction in float32, with estimates of what that loses.

Everything that costs less than a product at each site stays in float64.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular

from jbayes._runtime.errors import PrecisionError
from jbayes._runtime.trees import Array, is_traced, namespace
from jbayes._solvers.dense.triangles import squared_norms
from jbayes.basis._sites import Form, Sites, column_sums

# The relative error that a variance in float32 may have.
TOLERANCE = 1e-4

_LIMITS = np.finfo(np.float32)
_EPSILON, _TINY, _HUGE = float(_LIMITS.eps), float(_LIMITS.tiny), float(_LIMITS.max)
# How many rounding errors a sum is allowed to collect.
_SAFETY = 4
_RIDGE = 1e-12


def _product(left: Array, right: Array) -> Array:
    # At any lesser precision an NVIDIA card would keep only ten bits of each operand.
    return jnp.matmul(left.astype(np.float32), right.astype(np.float32), precision="highest")


class SingleGrid(Sites):
    """A grid on which sums of forms are float32."""

    def _balanced(self, forms: Sequence[Form]) -> tuple[Array, Array]:
        """`along_lines`, with functions that are orthonormal over the line.

        Large coefficients that cancel on this grid, as they do where the data is, then become
        small ones before they are rounded. Any triangle would leave the sum unchanged.
        """
        coefficients, functions = self.along_lines(forms)
        gram = jax.lax.stop_gradient(functions @ functions.T)
        ridge = jnp.where(jnp.diag(gram) > 0, _RIDGE * jnp.diag(gram), 1e-200)
        lower = jnp.linalg.cholesky(gram + jnp.diag(ridge))
        return coefficients @ lower, solve_triangular(lower, functions, lower=True)

    def on_axes(self, forms: Sequence[Form]) -> Array:
        return _product(*self._balanced(forms))

    def keeps(self, variance: Array, forms: Sequence[Form]) -> Array:
        """Whether a variance that came from `total(forms)` is accurate at every cell."""
        coefficients, functions = map(jnp.abs, self._balanced(forms))
        coefficients *= _SAFETY * _EPSILON
        # Most lines pass on a bound that costs nothing for each cell.
        passes = tolerates(variance, (coefficients @ functions.max(axis=1))[..., None])
        return jax.lax.cond(
            passes, lambda: passes, lambda: tolerates(variance, _product(coefficients, functions))
        )


def rounded_norms(root: Array, vectors: Array, *, triangular: bool) -> tuple[Array, Array]:
    """`squared_norms`, and a generous estimate of its error.

    The errors in the entries of root · v add in squares, to about ε‖root ∘ v‖. Longer sums
    collect more, but then the errors of more entries also cancel in the norm.
    """
    with jax.default_matmul_precision("highest"):
        norms = squared_norms(
            *(a.astype(np.float32) for a in (root, vectors)), triangular=triangular
        )
    norms, terms = norms.astype(float), column_sums(root**2) @ vectors**2
    return norms, _EPSILON * _SAFETY * jnp.sqrt(terms * norms)


def tolerates(variance: Array, error: Array) -> Array:
    """Whether every variance is within the range of float32, and large beside its error."""
    # Near the end of the range, terms that matter are flushed to zero.
    error = error.astype(variance.dtype) + 100 * _TINY
    return ((error <= TOLERANCE * variance) & (variance < _HUGE)).all()


def holds(weights: Array) -> bool:
    """Whether weights are known to be far from both ends of float32's range."""
    return not is_traced(weights) and bool(
        _TINY**0.5 < np.abs(np.asarray(weights)).max() < _HUGE**0.5
    )


def rounded(values: Array) -> Array:
    """Part of a result in float32. Nothing becomes zero, so `require_range` can judge the whole."""
    vanishes = (jnp.abs(values) < _TINY) & (values != 0)
    return jnp.where(vanishes, jnp.sign(values) * _TINY, values).astype(np.float32)


def require_range(sizes: Array, *, may_vanish: bool = False) -> None:
    """Refuse a result whose largest size float32 cannot hold accurately."""
    if is_traced(sizes):
        return
    largest = float(namespace(sizes).nanmax(sizes, initial=0))
    if largest > _HUGE or (0 < largest < _TINY / TOLERANCE and not may_vanish):
        raise PrecisionError(
            f"The prediction is too {'large' if largest > 1 else 'small'}, and lies beyond the "
            "range of float32; rescale y, or leave dtype out."
        )


def narrowed(values: Array, dtype: str, *, may_vanish: bool) -> Array:
    """`values` in the dtype asked for, if it can hold them."""
    if values.dtype == dtype:
        return values
    xp = namespace(values)
    require_range(xp.where(xp.isfinite(values), abs(values), 0), may_vanish=may_vanish)
    return values.astype(dtype)
