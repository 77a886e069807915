"""Graphs with overlapping cliques, as a Markov chain along each region.

A SNP's *depth* k joins it to the k SNPs before it, and is at most one more than the depth of the
last, so cliques may overlap by any amount. In each connected stretch the phenotype is joined to at
most one run of consecutive SNPs. Every such graph is decomposable. A SNP's *phase* says whether
that run is still to come, is over, or has it as its rth member.

Arrays have axes (site, depth, phase, region), or some of them in that order.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.padding import power_above
from jbayes._runtime.trees import Array
from jbayes.gwas._packing import device_threads, in_parallel, items_in_flight
from jbayes.gwas._regions import LENGTH, NEVER, Regions, Summary

_WAITING, _OVER, _FIRST = 0, 1, 2
# The prior probability that a run takes in the next SNP too.
_EXTEND = 0.25
# The number of regions whose tables fit in a core's cache.
_REGIONS_IN_CACHE = 32
# The memory that one draw of one region takes, with its random numbers.
_BYTES_PER_DRAW = 64


class GraphPrior(NamedTuple):
    """Uniform over depths. Given those, a run starts at each chance with probability π."""

    depth: np.ndarray  # log weight, as (k, next k)
    phase: np.ndarray  # log probability, as (next k, phase, next phase)
    chance: np.ndarray  # (k,): whether a waiting SNP of that depth could have started a run

    @classmethod
    def of(cls, most: int, probability: float, overlap: bool) -> "GraphPrior":
        k, following = np.ogrid[:most, :most]
        depth = following <= k + 1 if overlap else (following == 0) | (following == k + 1)
        chance = overlap | (np.arange(most) == 0)
        start, extend = probability * chance[:, None], _EXTEND if overlap else 1
        phase, members = np.zeros((most, most + 2, most + 2)), np.arange(_FIRST, _FIRST + most - 1)
        phase[:, _WAITING, [_WAITING, _FIRST]] = np.hstack([1 - start, start])
        phase[:, members, members + 1] = extend
        phase[:, _OVER:, _OVER] = 1 - phase[:, _OVER:].sum(axis=2)
        phase[0] = phase[0, _WAITING]  # depth zero begins a new stretch
        log_phase = np.log(phase, out=np.full_like(phase, NEVER), where=phase > 0)
        return cls(np.where(depth, 0, NEVER), log_phase, chance)


class Draws(NamedTuple):
    """Graphs, as (draw, region) arrays."""

    edges: Array  # bit j is set if site j is joined to the phenotype
    loci: Array  # the number of runs
    passes: Array  # the number of chances to start one that were not taken


def _emissions(regions: Regions) -> Array:
    most = regions.linkage.shape[1]
    # A member's joined parents are those of its parents that are earlier members.
    parents = np.minimum(*np.ogrid[:most, :most])
    gain = jnp.pad(regions.association[:, parents], ((0, 0), (0, 0), (_FIRST, 0), (0, 0)))
    return regions.linkage[:, :, None] + gain


def _normalise(logs: jax.Array, axis: int) -> tuple[jax.Array, jax.Array]:
    top = logs.max(axis=axis, keepdims=True)
    weight = jnp.exp(logs - top)
    total = weight.sum(axis=axis, keepdims=True)
    return (top + jnp.log(total)).squeeze(axis), weight / total


def _filter(prior: GraphPrior, emissions: Array) -> tuple[Array, Array, tuple[Array, Array]]:
    """The log total, the law of the last site, and the law of each site given the next."""

    def step(logs: jax.Array, emission: Array) -> tuple[jax.Array, tuple[Array, Array]]:
        logs, depth = _normalise(logs[:, None] + prior.depth[:, :, None, None], 0)
        logs, phase = _normalise(logs[:, :, None] + prior.phase[..., None], 1)
        return logs + emission, (depth, phase)

    start = jnp.full(emissions.shape[1:], NEVER).at[0, _WAITING].set(0)
    logs, tables = jax.lax.scan(step, start, emissions)
    total, last = _normalise(logs.reshape(-1, logs.shape[2]), 0)
    return total, last.reshape(logs.shape), tables


@jax.jit
def _smooth(prior: GraphPrior, regions: Regions) -> tuple[Array, Array]:
    """The log total, and the law of every site."""

    def step(law: Array, tables: tuple[Array, Array]) -> tuple[Array, Array]:
        depth, phase = tables
        return (depth * (phase * law[:, None]).sum(axis=2)[None]).sum(axis=1), law

    total, last, tables = _filter(prior, _emissions(regions))
    laws = jax.lax.scan(step, last, tables, reverse=True)[1]
    passes = (laws[:, :, _WAITING] * prior.chance.astype(float)[None, :, None]).sum(axis=1)
    by_phase = laws.sum(axis=1)
    joined, apart = by_phase[:, _FIRST:].sum(axis=1), by_phase[:, :_FIRST].sum(axis=1)
    return total, jnp.stack([joined, apart, by_phase[:, _FIRST], passes])


def _pick(law: Array, row: Array, uniform: Array) -> Array:
    """An outcome for each (draw, region), from a `law` with axes (outcome, row, region)."""
    flat = row * law.shape[2] + jnp.arange(law.shape[2], dtype=row.dtype)[None, :]
    found, bound = jnp.zeros_like(row), jnp.zeros(law[0].size)
    for chance in law[:-1]:
        bound += chance.ravel()
        passed = bound.astype(uniform.dtype).at[flat].get(mode="promise_in_bounds") <= uniform
        found += passed.astype(row.dtype)
    return found


@functools.partial(jax.jit, static_argnums=0)
def _draw(count: int, key: Array, prior: GraphPrior, regions: Regions) -> Draws:
    """Forward filtering, backward sampling."""
    _, last, tables = _filter(prior, _emissions(regions))
    most, phases, width = last.shape

    def step(carry: tuple, site: tuple) -> tuple[tuple, None]:
        (k, phase, found), (key, real, (depth_law, phase_law)) = carry, site
        found = Draws(
            found.edges << 1 | (phase >= _FIRST).astype(jnp.uint64),
            found.loci + (phase == _FIRST).astype(jnp.uint8),
            found.passes + ((phase == _WAITING) & prior.chance[k] & real[None]).astype(jnp.uint8),
        )
        first, second = jax.random.uniform(key, (2, count, width), jnp.float32)
        phase = _pick(
            phase_law.swapaxes(0, 1).reshape(phases, -1, width), k * phases + phase, first
        )
        k = _pick(depth_law.reshape(most, -1, width), k * phases + phase, second)
        return (k, phase, found), None

    keys, zeros = jax.random.split(key, LENGTH + 1), jnp.zeros((count, width), jnp.int32)
    uniform = jax.random.uniform(keys[-1], zeros.shape, jnp.float32)
    bounds = last.reshape(-1, 1, width).cumsum(axis=0)[:-1].astype(jnp.float32)
    state = (bounds <= uniform[None]).sum(axis=0, dtype=jnp.int32)
    none = Draws(*(zeros.astype(dtype) for dtype in (jnp.uint64, jnp.uint8, jnp.uint8)))
    sites = keys[:-1], regions.snp >= 0, tables
    return jax.lax.scan(step, (*divmod(state, phases), none), sites, reverse=True)[0][2]


def _batch_size(regions: Regions, draws: int) -> int:
    """A pass takes the same steps for any number of regions, so an accelerator is given many."""
    _, most, count = regions.linkage.shape
    if on_cpu() or count <= _REGIONS_IN_CACHE:
        return _REGIONS_IN_CACHE
    tables = 8 * LENGTH * most * (most + 2) * (2 * most + 4)
    return min(items_in_flight(2 * tables + _BYTES_PER_DRAW * draws), power_above(count))


def _over_regions(
    kernel: Callable[[int, Regions], Any], regions: Regions, task: str, draws: int = 0
) -> list:
    """Join the arrays that `kernel(first, some regions)` gives for batches of one fixed size."""
    count, size = regions.snp.shape[1], _batch_size(regions, draws)

    def run(first: int) -> list[np.ndarray]:
        chosen = np.arange(first, first + size)
        batch = Regions(*(part.take(chosen, axis=-1, mode="clip") for part in regions))
        return [np.asarray(part)[..., : count - first] for part in kernel(first, batch)]

    batches = in_parallel(run, range(0, count, size), task, device_threads())
    return [np.concatenate(parts, axis=-1) for parts in zip(*batches, strict=True)]


def _totals(regions: Regions, prior: GraphPrior) -> list[np.ndarray]:
    return _over_regions(lambda _, batch: _smooth(prior, batch), regions, "summing over graphs")


def expected_counts(regions: Regions, prior: GraphPrior) -> tuple[float, float]:
    """The expected numbers of loci, and of chances passed by."""
    loci, passes = _totals(regions, prior)[1][2:, regions.snp >= 0].sum(axis=1)
    return loci, passes


def summarize_graphs(regions: Regions, prior: GraphPrior) -> Summary:
    """Each SNP's probability of an edge to the phenotype, summed over all graphs."""
    total, (joined, apart, *_) = _totals(regions, prior)
    barred = regions._replace(association=np.full_like(regions.association, NEVER))
    return Summary(joined, apart, _totals(barred, prior)[0] - total)


def draw_graphs(key: Array, regions: Regions, prior: GraphPrior, count: int) -> Draws:
    """Independent draws from the posterior of each region's graph."""

    def draw(first: int, batch: Regions) -> Draws:
        return _draw(count, jax.random.fold_in(key, first), prior, batch)

    return Draws(*_over_regions(draw, regions, "drawing graphs", count))
