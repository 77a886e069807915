"""NumPyro's No-U-Turn sampler, compiled once for each kind of model and shape of data.

One program advances a chain by a run of transitions. The host strings those runs together, which
lets it adapt the metric, show progress and be interrupted, and makes the numbers of chains and of
draws cost no compilation. Chains are shared out among the devices. An accelerator vectorises its
share; a CPU gives each chain a thread, since no chain then waits for another's deeper tree.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.device import on_cpu
from jbayes._foundation.errors import InputError
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array
from jbayes._inference.metric import estimate_metric, windows

T = TypeVar("T")

# The acceptance rates to aim for. A run with a divergence starts again with the next.
_GOALS = (0.85, 0.97, 0.995)
_LONGEST_RUN = 512
_SECONDS_PER_RUN = 0.25


class Target(Protocol):
    """A pytree that holds a density over unconstrained vectors, with its mass near zero."""

    def log_density(self, point: Array) -> Array: ...

    def describe(self, point: Array) -> Any:
        """The pytree of values to record for a draw."""


class Chains(NamedTuple):
    """A record of each transition, with leading axes (chain, draw)."""

    point: Array
    gradient: Array
    diverging: Array
    values: Any


class _State(NamedTuple):
    point: Array
    energy: Array
    gradient: Array
    averaging: tuple[Array, ...]  # NumPyro's dual averaging of the log step size


class _Settings(NamedTuple):
    count: Array
    goal: Array
    adapting: Array
    depth: Array


def _transitions(
    target: Target, state: _State, metric: Array, momenta: Array, keys: Array, settings: _Settings
) -> tuple[_State, Chains]:
    from numpyro.infer import hmc_util

    kinetic = hmc_util.euclidean_kinetic_energy
    leapfrog = hmc_util.velocity_verlet(lambda point: -target.log_density(point), kinetic)[1]

    def step(index: Array, carry: tuple[_State, Chains]) -> tuple[_State, Chains]:
        state, record = carry
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            hmc_util.IntegratorState(state.point, momenta[index], state.energy, state.gradient),
            metric,
            jnp.exp(jnp.where(settings.adapting, *state.averaging[:2])),
            jax.random.wrap_key_data(keys[index], impl="threefry2x32"),
            max_tree_depth=(settings.depth, 10),
        )
        shortfall = settings.goal - tree.sum_accept_probs / tree.num_proposals
        tuned = hmc_util.dual_averaging()[1](shortfall, state.averaging)
        averaging = tuple(map(jnp.where, [settings.adapting] * len(tuned), tuned, state.averaging))
        point, gradient = tree.z_proposal, tree.z_proposal_grad
        row = Chains(point, gradient, tree.diverging, target.describe(point))
        record = jax.tree.map(lambda rows, new: rows.at[index].set(new), record, row)
        return _State(point, tree.z_proposal_pe, gradient, averaging), record

    row = Chains(state.point, state.point, np.False_, jax.eval_shape(target.describe, state.point))
    record = jax.tree.map(lambda leaf: jnp.zeros((len(keys), *leaf.shape), leaf.dtype), row)
    # NumPyro mixes integers with floats.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.lax.fori_loop(0, settings.count, step, (state, record))


@jax.jit
def _advance(target: Target, settings: _Settings, *lanes: Any) -> tuple[_State, Chains]:
    """`_transitions` for chains along the first axis of `lanes`."""
    if len(lanes[-1]) > 1:
        return jax.vmap(lambda *lane: _transitions(target, *lane, settings))(*lanes)
    found = _transitions(target, *jax.tree.map(lambda leaf: leaf[0], lanes), settings)
    return jax.tree.map(lambda leaf: leaf[None], found)


class _Team:
    """Chains that advance together, on one device."""

    def __init__(
        self,
        target: Target,
        spread: np.ndarray,
        seeds: Sequence[np.random.SeedSequence],
        report: Callable[[int], None],
    ) -> None:
        self.target, self.report, self.pace = target, report, 16
        self.randoms, lanes = [np.random.default_rng(seed) for seed in seeds], len(seeds)
        self.metric = np.tile(np.diag(spread**2), (lanes, 1, 1))
        reach = np.minimum(4 * spread, 1)
        point = np.stack([random.uniform(-reach, reach) for random in self.randoms])
        # One negligible step from an infinite energy is always accepted, and so it finds the true
        # energy and gradient without a second copy of the model to compile.
        self.state = _State(point, np.full(lanes, 1e300), 0 * point, ())
        self.restart(np.full(lanes, -50.0))

    def restart(self, log_step: np.ndarray) -> None:
        zero = np.zeros_like(log_step)
        averaging = log_step, log_step, zero, zero.astype(np.int64), log_step + 1
        self.state = self.state._replace(averaging=averaging)

    def advance(self, count: int, goal: float, *, adapting: bool, depth: int = 10) -> Chains:
        size, records, done = self.metric.shape[-1], [], 0
        room = count + _LONGEST_RUN
        normals, keys = (
            np.zeros((len(self.metric), room, size)),
            np.zeros((len(self.metric), room, 2), np.uint32),
        )
        for lane, random in enumerate(self.randoms):
            normals[lane, :count] = random.standard_normal((count, size))
            keys[lane, :count] = random.integers(1 << 32, size=(count, 2), dtype=np.uint32)
        momenta = normals @ np.linalg.inv(np.linalg.cholesky(self.metric))
        while done < count:
            run, began = min(self.pace, count - done), time.perf_counter()
            settings = _Settings(
                np.int64(run), np.float64(goal), np.bool_(adapting), np.int64(depth)
            )
            inputs = (array[:, done : done + _LONGEST_RUN] for array in (momenta, keys))
            state, record = _advance(self.target, settings, self.state, self.metric, *inputs)
            self.state = jax.tree.map(np.asarray, state)
            records.append(jax.tree.map(lambda rows: np.asarray(rows)[:, :run], record))  # noqa: B023
            affordable = _SECONDS_PER_RUN * run / (time.perf_counter() - began)
            self.pace, done = int(min(max(affordable, 1), _LONGEST_RUN)), done + run
            self.report(run * len(self.metric))
        return _join(records, axis=1)

    def begin(self) -> None:
        self.advance(1, 0.0, adapting=False, depth=1)
        if (self.state.energy >= 1e300).any() or not np.isfinite(self.state.gradient).all():
            raise InputError(
                "The posterior density is zero or NaN where sampling starts. Check that each "
                "hyperprior covers values of the size that the data suggests."
            )
        self.restart(np.full(len(self.metric), -1.0))

    def sample(self, goal: float, draws: int, stride: int) -> Chains:
        *learning, last = windows(self.metric.shape[-1])
        for number, length in enumerate(learning):
            record = self.advance(length, goal, adapting=True, depth=8 if number else 6)
            # The first window is mostly the journey to where the mass is.
            kept = slice(0 if number else length // 2, None)
            self.metric = estimate_metric(
                record.point[:, kept], record.gradient[:, kept], self.metric
            )
            self.restart(np.full(len(self.metric), -1.0))
        self.advance(last, goal, adapting=True)
        record = self.advance(draws * stride, goal, adapting=False)
        return jax.tree.map(lambda rows: rows[:, stride - 1 :: stride], record)._replace(
            diverging=record.diverging.reshape(-1, draws, stride).any(axis=2)
        )


def _join(records: Sequence[Chains], axis: int) -> Chains:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=axis), *records)


def _placements(chains: int) -> list[tuple[Any, np.ndarray]]:
    """The device and the chains of each team."""
    chosen = jax.default_device.value
    devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    teams = np.array_split(np.arange(chains), chains if on_cpu() else min(chains, len(devices)))
    return [(devices[k % len(devices)], members) for k, members in enumerate(teams)]


def side_by_side(jobs: Sequence[Callable[[], T]], stop: threading.Event | None = None) -> list[T]:
    """Run jobs in threads, in float64. An error or an interrupt sets `stop`."""

    def run(job: Callable[[], T]) -> T:
        with jax.enable_x64(True):
            return job()

    with ThreadPoolExecutor(min(len(jobs), os.cpu_count() or 1)) as pool:
        try:
            return list(pool.map(run, jobs))
        except BaseException:
            if stop:
                stop.set()
            raise


def run_nuts(
    seed: np.random.SeedSequence,
    target: Target,
    spread: np.ndarray,
    *,
    chains: int,
    draws: int,
    stride: int = 1,
) -> Chains:
    """Warm up, then keep `draws` draws from each chain, `stride` transitions apart.

    `spread` is a rough guess at the posterior standard deviation of each coordinate.
    """
    if not len(spread):
        only = Chains(spread, spread, np.False_, jax.device_get(_describe(target, spread)))
        return jax.tree.map(lambda x: np.broadcast_to(x, (chains, draws, *x.shape)), only)
    places, stop = _placements(chains), threading.Event()
    copies = {device: jax.device_put(target, device) for device in {place[0] for place in places}}
    length = 1 + sum(windows(len(spread))) + draws * stride
    for goal in _GOALS:
        with progress_bar("sampling", total=chains * length, unit="step") as bar:

            def report(steps: int) -> None:
                if stop.is_set():
                    raise KeyboardInterrupt
                bar.update(steps)

            seeds = seed.spawn(chains)
            teams = [_Team(copies[d], spread, [seeds[k] for k in ks], report) for d, ks in places]
            for team in teams:
                side_by_side([team.begin])
            jobs = [lambda team=team, goal=goal: team.sample(goal, draws, stride) for team in teams]
            record = _join(side_by_side(jobs, stop), axis=0)
        if not record.diverging.any():
            break
    return record


@jax.jit
def _describe(target: Target, point: Array) -> Any:
    return target.describe(point)
