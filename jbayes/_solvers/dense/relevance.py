"""Maximising the evidence over one prior precision at a time (Tipping and Faul, 2003).

Along one precision the optimum has a closed form, and it is infinite, pruning the feature, unless
the feature explains more than noise would. The state is the Gram matrix of [Φ, y] swept on the
features in the model. With Σ and μ their posterior covariance and mean in units of the noise, it
holds -Σ and μ for those, and for the others the Gram matrix of what the model leaves unexplained.
Changing one precision changes it by a matrix of rank one.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._runtime.kernel import kernel
from jbayes._runtime.linalg import invert
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.triangles import factorise

# A feature with less than this share of its length unexplained is lost in rounding.
_COLLINEAR = 1e-11
_STEPS_PER_FEATURE = 40


class Choice(NamedTuple):
    """Prior precisions times the noise variance; the noise; and the most that one change gains."""

    ridge: Array
    noise: Array
    gain: Array


def _sweep(gram: Array, ridge: Array) -> Array:
    inside = jnp.isfinite(ridge)
    lower = factorise(
        gram[:-1, :-1], None, jnp.where(inside, 0.0, -jnp.inf), jnp.where(inside, ridge, 1)
    )
    root = invert(lower, exact=False) * inside.astype(float)[None, :]
    whitened = root @ gram[:-1]
    root, inside = jnp.pad(root, ((0, 0), (0, 1))), jnp.append(inside, False)
    # One signed product gives all four blocks, since each column belongs to just one side.
    both = jnp.where(inside[None, :], -root, whitened)
    return jnp.where(inside[:, None] | inside[None, :], 0, gram) - both.T @ both


@kernel()
def select(
    gram: Array,
    start: Choice,
    limits: tuple[Array, Array],
    freedom: Array | None,
    floor: Array,
    tolerance: Array,
    cost: Array,
) -> Choice:
    """Make the best single change to a precision until none gains `tolerance`.

    `limits` bound each precision, and are equal for one that is held. The noise follows its own
    optimum if `freedom`, the number of rows less the flat weights, is given. Each feature in the
    model is charged `cost`.
    """
    size, least = len(start.ridge), _COLLINEAR * jnp.diag(gram)[:-1]
    movable = limits[0] < limits[1]

    def best_change(swept: Array, ridge: Array) -> tuple[Array, ...]:
        noise = start.noise if freedom is None else (jnp.abs(swept[-1, -1]) + floor) / freedom
        inside, diagonal = jnp.isfinite(ridge), jnp.diag(swept)[:-1]
        undo = jnp.where(inside, -1 / diagonal, 1)
        # With feature j left out: its unexplained length, and its fit to the residuals.
        length = jnp.where(inside, undo - ridge, diagonal)
        fit = (swept[-1, :-1] / jnp.sqrt(noise) * undo) ** 2
        wanted = jnp.where(fit > length, length / (fit / length - 1), jnp.inf)
        wanted = jnp.clip(wanted, limits[0] * noise, limits[1] * noise)
        old, new = (
            0.5 * (fit / (value + length) - jnp.log1p(length / value))
            - jnp.where(jnp.isinf(value), 0, cost)
            for value in (ridge, wanted)
        )
        pruned = (new < 0) & jnp.isinf(limits[1])
        wanted, new = jnp.where(pruned, jnp.inf, wanted), jnp.where(pruned, 0, new)
        gain = jnp.where(movable & (length > least), new - old, 0)
        j = jnp.argmax(gain)  # its row is taken now, so that the next step can work in place
        return j, gain[j], noise, jnp.stack([wanted, length])[:, j], swept[j] * undo[j]

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        swept, ridge, count, j, _, _, (wanted, length), column = map(jnp.asarray, state)
        old, new = 1 / (length + ridge[j]), 1 / (length + wanted)
        edge = jnp.where(new > 0, column * new, column).at[j].set(jnp.where(new > 0, -new, length))
        swept = (swept + jnp.outer((old - new) * column, column)).at[j].set(edge).at[:, j].set(edge)
        ridge = ridge.at[j].set(wanted)
        return swept, ridge, count + 1, *best_change(swept, ridge)

    def promising(state: tuple[Array, ...]) -> Array:
        going = (state[4] > tolerance) & (state[2] < _STEPS_PER_FEATURE * size)
        if freedom is None:
            return going
        # Once chosen features pass through the rows, the noise only creeps on towards zero.
        kept = (jnp.isfinite(state[1]) & jnp.isinf(limits[1])).sum(dtype=float)
        return going & ((kept < freedom) | (size <= freedom + 2))

    swept = _sweep(gram, start.ridge)
    first = (swept, start.ridge, jnp.zeros((), int), *best_change(swept, start.ridge))
    _, ridge, _, _, gain, noise, *_ = jax.lax.while_loop(promising, step, first)
    return Choice(ridge, noise, gain)
