"""NumPyro's No-U-Turn sampler, compiled once for each kind of model and shape of data.

One program advances a chain by a run of transitions. The host strings those runs together, which
lets it adapt the metric, show progress and be interrupted, and makes the numbers of chains and of
draws cost no compilation. Chains are shared out among the devices. An accelerator vectorises its
share; a CPU gives each chain a thread, since no chain then waits for another's deeper tree.

The trees and the dual averaging are NumPyro's, but the warm-up is that of `metric.py`. Beside
`numpyro.infer.hmc.hmc` with its own warm-up, a run on 1,000 groups takes a tenth less time and its
first call a quarter less. That keeps it over 50 times as fast as the same model in plain NumPyro.
"""

import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._inference.diagnostics import ENOUGH_DRAWS, faults
from jbayes._inference.metric import estimate_metric, is_nearly_normal, windows
from jbayes._runtime.device import on_cpu
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import from_every_process, mesh_for, require_alike
from jbayes._runtime.options import JitWithOptions
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.threads import run_together
from jbayes._runtime.trees import Array

# The acceptance rates to aim for. A run with a divergence starts again with the next.
_GOALS = (0.85, 0.97, 0.995)
# A nearly normal posterior has no sharp corners to step carefully around, and needs less warm-up.
_BOLD_GOAL = 0.6
_LONGEST_RUN = 2048
_SECONDS_PER_RUN = 0.25
_DEEPEST = 10
_VAST = 1e300
# On a CPU the sampler's many tiny loops run as fast at this level, and compile a sixth sooner.
_COMPILER = {
    "xla_backend_optimization_level": 1,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_prefer_vector_width": 512,
}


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
    energy: Array  # the Hamiltonian: potential plus kinetic
    values: Any


class _State(NamedTuple):
    point: Array
    potential: Array
    gradient: Array
    averaging: tuple[Array, ...]  # NumPyro's dual averaging of the log step size


class _Settings(NamedTuple):
    length: Array
    goal: Array
    adapting: Array
    depth: Array


def _blank(xp: Any, target: Target, point: Array, *lead: int) -> Chains:
    values = jax.eval_shape(target.describe, point)
    row = Chains(point, point, np.array(False), np.zeros(()), values)
    return jax.tree.map(lambda leaf: xp.zeros((*lead, *leaf.shape), leaf.dtype), row)


def _transitions(
    target: Target, settings: _Settings, state: _State, metric: Array, momenta: Array, keys: Array
) -> tuple[_State, Chains]:
    from numpyro.infer import hmc_util

    kinetic = hmc_util.euclidean_kinetic_energy
    leapfrog = hmc_util.velocity_verlet(lambda point: -target.log_density(point), kinetic)[1]

    def step(index: Array, carry: tuple[_State, Chains]) -> tuple[_State, Chains]:
        state, record = carry
        tree = hmc_util.build_tree(
            leapfrog,
            kinetic,
            hmc_util.IntegratorState(state.point, momenta[index], state.potential, state.gradient),
            metric,
            jnp.exp(jnp.where(settings.adapting, state.averaging[0], state.averaging[1])),
            jax.random.wrap_key_data(jnp.asarray(keys)[index], impl="threefry2x32"),
            max_tree_depth=(settings.depth, _DEEPEST),
        )
        shortfall = settings.goal - tree.sum_accept_probs / tree.num_proposals
        tuned = hmc_util.dual_averaging()[1](shortfall, state.averaging)
        averaging = tuple(map(jnp.where, [settings.adapting] * len(tuned), tuned, state.averaging))
        point, gradient = tree.z_proposal, tree.z_proposal_grad
        row = Chains(
            point, gradient, tree.diverging, tree.z_proposal_energy, target.describe(point)
        )
        record = jax.tree.map(lambda rows, new: rows.at[index].set(new), record, row)
        return _State(point, tree.z_proposal_pe, gradient, averaging), record

    record = _blank(jnp, target, state.point, len(keys))
    # NumPyro mixes integers with floats.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.lax.fori_loop(0, settings.length, step, (state, record))


@functools.partial(JitWithOptions, options=_COMPILER)
def _advance(target: Target, settings: _Settings, *lanes: Any) -> tuple[_State, Chains]:
    """`_transitions` for chains along the first axis of `lanes`."""
    if len(lanes[-1]) > 1:
        return jax.vmap(functools.partial(_transitions, target, settings))(*lanes)
    found = _transitions(target, settings, *jax.tree.map(lambda leaf: leaf[0], lanes))
    return jax.tree.map(lambda leaf: leaf[None], found)


class _Progress:
    """Counts transitions, and carries an interrupt or an error to the other threads."""

    def __init__(self, total: int) -> None:
        self.bar, self.stop = progress_bar("sampling", total=total, unit="step"), threading.Event()

    def add(self, steps: int) -> None:
        if self.stop.is_set():
            raise CancelledError
        self.bar.update(steps)


class _Team:
    """Chains that advance together, on one device."""

    def __init__(
        self, target: Target, spread: np.ndarray, seeds: Sequence[np.random.SeedSequence]
    ) -> None:
        self.target, self.randoms, self.pace = target, list(map(np.random.default_rng, seeds)), 1
        self.progress: _Progress | None = None
        self.metric = np.tile(np.diag(spread**2), (len(seeds), 1, 1))
        reach = np.minimum(4 * spread, 1)
        point = np.stack([random.uniform(-reach, reach) for random in self.randoms])
        # One negligible step down from a vast energy is always accepted, and so it finds the true
        # energy and gradient without a second copy of the model to compile.
        self.state = _State(point, np.full(len(seeds), _VAST), 0 * point, ())
        self.restart(-50.0)
        self.advance(1, 0.0, adapting=False, depth=1)
        if (self.state.potential >= _VAST).any() or not np.isfinite(self.state.gradient).all():
            raise InputError(
                "The posterior density is zero or NaN where sampling starts. Check that each "
                "hyperprior covers values of the size that the data suggests."
            )

    def restart(self, log_step: float) -> None:
        zero = np.zeros(len(self.randoms))
        start = zero + log_step
        averaging = start, start, zero, zero.astype(np.int64), start + 1
        self.state = self.state._replace(averaging=averaging)

    def _randomness(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """A momentum and a key for each transition, padded so that any run has the same shape."""
        lanes, size, _ = self.metric.shape
        momenta = np.zeros((lanes, count + _LONGEST_RUN, size))
        keys = np.zeros((lanes, count + _LONGEST_RUN, 2), np.uint32)
        roots = np.linalg.inv(np.linalg.cholesky(self.metric))
        for lane, random in enumerate(self.randoms):
            momenta[lane, :count] = random.standard_normal((count, size)) @ roots[lane]
            keys[lane, :count] = random.integers(1 << 32, size=(count, 2), dtype=np.uint32)
        return momenta, keys

    def advance(self, count: int, goal: float, *, adapting: bool, depth: int = _DEEPEST) -> Chains:
        randomness, records, done = self._randomness(count), [], 0
        while done < count:
            run, began = min(self.pace, count - done), time.perf_counter()
            settings = _Settings(*map(np.asarray, (run, goal, adapting, depth)))
            inputs = (array[:, done : done + _LONGEST_RUN] for array in randomness)
            found = _advance(self.target, settings, self.state, self.metric, *inputs)
            self.state, record = jax.tree.map(np.asarray, found)
            records.append(_some(record, slice(run)))
            affordable = _SECONDS_PER_RUN * run / (time.perf_counter() - began)
            self.pace, done = int(min(max(affordable, 1), _LONGEST_RUN)), done + run
            if self.progress:
                self.progress.add(run * len(self.randoms))
        return records[0] if len(records) == 1 else _join(records, axis=1)

    def sample(self, progress: _Progress, goal: float, draws: int, stride: int) -> Chains:
        self.progress, (*learning, last) = progress, windows(self.metric.shape[-1])
        for number, length in enumerate(learning):
            self.restart(-0.5 if number else -1.0)
            record = self.advance(length, goal, adapting=True, depth=8 if number else 5)
            # The first window starts with the journey to where the mass is.
            record = record if number else _some(record, slice(length // 2, None))
            self.metric = estimate_metric(record.point, record.gradient, self.metric)
            if number and goal == _GOALS[0] and is_nearly_normal(*record[:2], self.metric):
                progress.add(sum(learning[number + 1 :]) * len(self.randoms))
                goal = _BOLD_GOAL
                break
        self.restart(-0.5)
        self.advance(last, goal, adapting=True)
        record = self.advance(draws * stride, goal, adapting=False)
        diverging = np.asarray(record.diverging.reshape(-1, draws, stride).any(axis=2))
        return _some(record, slice(stride - 1, None, stride))._replace(diverging=diverging)


def _some(record: Chains, draws: slice) -> Chains:
    return jax.tree.map(lambda rows: rows[:, draws], record)


def _join(records: Sequence[Chains], axis: int) -> Chains:
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=axis), *records)


def _placements(chains: int, mesh: Any) -> list[tuple[Any, np.ndarray]]:
    """The device and the chains of each team that this process runs."""
    chosen = jax.default_device.value
    devices = [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    devices = list(mesh.devices.flat) if mesh else devices
    teams = np.array_split(np.arange(chains), chains if on_cpu() else min(chains, len(devices)))
    # Taking the devices of a mesh in turn would leave some hosts idle while others are full.
    stride = max(len(devices) // len(teams), 1)
    places = [(devices[k * stride % len(devices)], members) for k, members in enumerate(teams)]
    return [place for place in places if place[0].process_index == jax.process_index()]


def _all_chains(records: Sequence[Chains], teams: Sequence[np.ndarray], blank: Chains) -> Chains:
    """The records of every process's teams, in the order of their chains."""

    def together(whole: np.ndarray, *parts: np.ndarray) -> np.ndarray:
        for members, part in zip(teams, parts, strict=True):
            whole[members] = part
        return from_every_process(whole).sum(axis=0, dtype=whole.dtype)

    return jax.tree.map(together, blank, *records)


def run_nuts(
    seed: np.random.SeedSequence,
    target: Target,
    spread: np.ndarray,
    *,
    chains: int,
    draws: int,
    stride: int = 1,
) -> tuple[Chains, str | None]:
    """Warm up, then keep `draws` draws from each chain, `stride` transitions apart.

    A run that diverges starts again with smaller steps, and one that mixes slowly with a longer
    stride. If that does not cure it, the second result says what is wrong. `spread` is a rough
    guess at the posterior standard deviation of each coordinate.
    """
    if not len(spread):
        values = jax.device_get(_describe(target, spread))
        only = Chains(spread, spread, np.array(False), np.zeros(()), values)
        return jax.tree.map(lambda x: np.broadcast_to(x, (chains, draws, *x.shape)), only), None
    mesh, goals, may_lengthen = mesh_for(), list(_GOALS), draws >= ENOUGH_DRAWS
    places, apart = _placements(chains, mesh), bool(mesh and mesh.is_multi_process)
    if apart:
        require_alike((target, spread, seed.generate_state(1)), mesh)
    copies = {device: jax.device_put(target, device) for device in {place[0] for place in places}}
    while True:
        seeds = seed.spawn(chains)
        teams = [_Team(copies[device], spread, [seeds[k] for k in ks]) for device, ks in places]
        members = [ks for _, ks in places]
        progress = _Progress(sum(map(len, members)) * (sum(windows(len(spread))) + draws * stride))
        jobs = [functools.partial(team.sample, progress, goals[0], draws, stride) for team in teams]
        with progress.bar:
            records = run_together(jobs, progress.stop)
        if apart:
            record = _all_chains(records, members, _blank(np, target, spread, chains, draws))
        else:
            record = _join(records, axis=0)
        if not (found := faults(record.point, record.diverging)):
            return record, None
        if record.diverging.any() and goals[1:]:
            del goals[0]
        elif may_lengthen and not record.diverging.any():
            stride, may_lengthen = 4 * stride, False
        else:
            return record, found


@jax.jit
def _describe(target: Target, point: Array) -> Any:
    return target.describe(point)
