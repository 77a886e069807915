"""Passes over the rows, whose noise includes what the mesh misses between its nodes."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.rows import Rows
from jbayes._runtime.chunks import reduce_chunks
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.local import Design, Local, chunk_for
from jbayes._solvers.lattice.pattern import Pattern

T = TypeVar("T")


def noise_shapes(local: Local) -> Array:
    """What multiplies each of `Coefficients.noise` in the variance of each row."""
    return jnp.concatenate([jnp.ones_like(local.offset)[None], local.bubbles**2])


class Sums(NamedTuple):
    """All that the rows say, at one level of noise."""

    gram: Array  # ΦᵀDΦ at the entries of the pattern
    moment: Array  # ΦᵀDy
    log_noise: Array  # -log|D| + n log 2π

    @classmethod
    def of_no_rows(cls, pattern: Pattern) -> "Sums":
        return cls(np.zeros(pattern.entries), np.zeros(pattern.size), np.zeros(()))


def _over_rows(add: Callable[..., T], total: T, design: Design, data: Rows) -> T:
    return reduce_chunks(add, total, *data, chunk=chunk_for(design.pattern))


@kernel(shuffles=True)
def gather(design: Design, noise: Array, data: Rows) -> Sums:
    """The sums over some rows."""

    def add(total: Sums, weight: Array, X: Array, y: Array, errors: Array) -> Sums:
        local = design.at(X)
        variance = noise @ noise_shapes(local) + errors
        (unknowns, features), (places, values) = local.linear(), local.quadratic()
        precision = (weight / variance)[None, :]
        return Sums(
            total.gram.at[places].add(precision * values),
            total.moment.at[unknowns].add(precision * (y - local.offset)[None, :] * features),
            total.log_noise + weight @ jnp.log(2 * np.pi * variance),
        )

    empty = jax.tree.map(jnp.zeros_like, Sums.of_no_rows(design.pattern))
    return _over_rows(add, empty, design, data)


class Residuals(NamedTuple):
    """Sums over the rows of what the mean leaves. U = ∂D⁻¹/∂noise · Dr has a column for each."""

    misfit: Array  # rᵀDr
    squares: Array  # the same with the rows' weights in place of D
    slope: Array  # of -2 log evidence, by `Coefficients.noise`
    moments: Array  # ΦᵀDU
    gram: Array  # UᵀDU


@kernel(shuffles=True)
def residuals(design: Design, noise: Array, data: Rows, mean: Array, inverse: Array) -> Residuals:
    """The sums over some rows, given the posterior."""

    def add(total: Residuals, weight: Array, X: Array, y: Array, errors: Array) -> Residuals:
        local = design.at(X)
        shapes, (unknowns, features) = noise_shapes(local), local.linear()
        variance, latent = noise @ shapes + errors, local.variance(inverse)
        residual, precision = y - local.offset - local.value(mean), weight / variance
        changes = shapes * (residual / variance)[None, :]
        weighted = changes * precision[None, :]
        return Residuals(
            total.misfit + precision @ residual**2,
            total.squares + weight @ residual**2,
            total.slope + shapes @ (precision * (1 - (residual**2 + latent) / variance)),
            total.moments.at[unknowns].add(features[:, :, None] * weighted.T[None]),
            total.gram + weighted @ changes.T,
        )

    shapes = [(), (), noise.shape, (len(mean), len(noise)), 2 * noise.shape]
    return _over_rows(add, Residuals(*map(jnp.zeros, shapes)), design, data)
