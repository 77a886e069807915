"""Passes over the rows, whose noise includes what the mesh misses between its nodes."""

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.rows import Rows
from jbayes._runtime.device import on_cpu
from jbayes._runtime.kernel import kernel
from jbayes._runtime.padding import weighted_rows
from jbayes._runtime.trees import Array
from jbayes._solvers.lattice.capacity import at_hand, capacity, repadded
from jbayes._solvers.lattice.local import IN_BOUNDS, Design, Features, Local
from jbayes._solvers.lattice.pattern import Pattern

T = TypeVar("T")

# Any number of rows up to this is padded to one length.
_FEW_ROWS = 1 << 14
# On an accelerator, any number of rows up to this makes a chunk of one length.
_SHORTEST_CHUNK = 1024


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


class _Chunks(NamedTuple):
    """Rows padded to whole chunks and beyond, so that like numbers of them share a kernel."""

    arrays: tuple[Array, ...]  # those of `Rows`, each with a first axis of chunks
    used: Array  # how many of the chunks hold rows

    @classmethod
    def of(cls, data: Rows, chunk: int) -> "_Chunks":
        if not on_cpu():  # where a chunk may be far longer than all the rows
            chunk = min(chunk, capacity("rows", len(data.y), _SHORTEST_CHUNK))
        used = -(-len(data.y) // chunk)
        count = capacity(("chunks", chunk), used, _FEW_ROWS // chunk)
        arrays = weighted_rows(jax.tree.map(at_hand, list(data)), 0, count * chunk)
        return cls(tuple(a.reshape(count, chunk, *a.shape[1:]) for a in arrays), np.array(used))

    def fold(self, add: Callable[..., T], total: T) -> T:
        """The total after `add(total, counts, X, y, error_variance)` for each chunk."""

        def step(k: jax.Array, total: T) -> T:
            pick = functools.partial(jax.lax.dynamic_index_in_dim, allow_negative_indices=False)
            return add(total, *(pick(array, k, 0, False) for array in self.arrays))

        return jax.lax.fori_loop(0, self.used, step, total)


@kernel("entries", "size", shuffles=True)
def _gather(features: Features, noise: Array, chunks: _Chunks, *, entries: int, size: int) -> Sums:
    def add(total: Sums, counts: Array, X: Array, y: Array, errors: Array) -> Sums:
        local = features.at(X)
        variance = noise @ noise_shapes(local) + errors
        (unknowns, linear), (places, values) = local.linear(), local.quadratic()
        precision = (counts / variance)[None, :]
        pulls = precision * (y - local.offset)[None, :] * linear
        return Sums(
            jnp.asarray(total.gram).at[places].add(precision * values, **IN_BOUNDS),
            jnp.asarray(total.moment).at[unknowns].add(pulls, **IN_BOUNDS),
            total.log_noise + counts @ jnp.log(2 * np.pi * variance),
        )

    return chunks.fold(add, Sums(jnp.zeros(entries), jnp.zeros(size), jnp.zeros(())))


def gather(design: Design, noise: Array, data: Rows) -> Sums:
    """The sums over some rows."""
    pattern, features = design.pattern, design.features
    chunks = _Chunks.of(data, features.chunk)
    found = _gather(
        features, noise, chunks, entries=pattern.padded_values, size=pattern.padded_size
    )
    gram, moment, log_noise = map(at_hand, found)
    return Sums(gram[: pattern.entries], moment[: pattern.size], log_noise)


class Residuals(NamedTuple):
    """Sums over the rows of what the mean leaves.

    U = v ∂D⁻¹/∂noise · Dr has a column for each noise. The factor v, the first of them, keeps
    UᵀDU within float64 whatever the units of y.
    """

    misfit: Array  # rᵀDr
    squares: Array  # the same with the rows' counts in place of D
    slope: Array  # of -2 log evidence, by `Coefficients.noise`
    moments: Array  # ΦᵀDU
    gram: Array  # UᵀDU


@kernel(shuffles=True)
def _residuals(
    features: Features, noise: Array, chunks: _Chunks, mean: Array, inverse: Array
) -> Residuals:
    def add(total: Residuals, counts: Array, X: Array, y: Array, errors: Array) -> Residuals:
        local = features.at(X)
        shapes, (unknowns, linear) = noise_shapes(local), local.linear()
        variance, latent = noise @ shapes + errors, local.variance(inverse)
        residual, precision = y - local.offset - local.value(mean), counts / variance
        changes = shapes * (residual * (noise[0] / variance))[None, :]
        weighted = changes * precision[None, :]
        pushes = linear[:, :, None] * weighted.T[None]
        return Residuals(
            total.misfit + precision @ residual**2,
            total.squares + counts @ residual**2,
            total.slope + shapes @ (precision * (1 - (residual**2 + latent) / variance)),
            jnp.asarray(total.moments).at[unknowns].add(pushes, **IN_BOUNDS),
            total.gram + weighted @ changes.T,
        )

    shapes = [(), (), noise.shape, (len(mean), len(noise)), 2 * noise.shape]
    return chunks.fold(add, Residuals(*map(jnp.zeros, shapes)))


def residuals(design: Design, noise: Array, data: Rows, mean: Array, inverse: Array) -> Residuals:
    """The sums over some rows, given the posterior."""
    pattern, features = design.pattern, design.features
    posterior = repadded(mean, pattern.padded_size), repadded(inverse, pattern.padded_values)
    found = _residuals(features, noise, _Chunks.of(data, features.chunk), *posterior)
    found = Residuals(*map(at_hand, found))
    return found._replace(moments=found.moments[: pattern.size])


def compilations(design: Design, data: Rows) -> list[Callable[[], None]]:
    """Jobs that compile the kernels of `gather` and `residuals`."""
    pattern, features = design.pattern, design.features
    entries, size = pattern.padded_values, pattern.padded_size
    noise, mean, inverse = (np.empty(length) for length in (1 + 3**pattern.axes, size, entries))
    given = features, noise, _Chunks.of(data, features.chunk)
    return [
        functools.partial(_gather.compile, *given, entries=entries, size=size),
        functools.partial(_residuals.compile, *given, mean, inverse),
    ]
