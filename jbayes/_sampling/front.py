"""The entry point for sampling a regression."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._api.fit import DEFAULT_BASIS
from jbayes._api.outputs import outputs
from jbayes._api.posterior import Posterior
from jbayes._auto.draft import as_sized
from jbayes._auto.on_basis import fit_auto
from jbayes._data.observations import read_for
from jbayes._data.rows import Rows
from jbayes._inference.diagnostics import faults
from jbayes._inference.draws import as_seed, by_name
from jbayes._inference.independence import MOST_DIMENSIONS, run_independence
from jbayes._inference.nuts import run_nuts
from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._model.specify import as_basis, specify
from jbayes._parameters.space import fill
from jbayes._runtime.device import require_host_memory
from jbayes._runtime.errors import ConvergenceWarning, warn
from jbayes._runtime.numbers import as_count
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array
from jbayes._sampling.likelihood import Fitted, unshared
from jbayes._sampling.mixing import Output
from jbayes._sampling.prepare import prepare
from jbayes._sampling.results import Draws, Predictor
from jbayes._sampling.target import Conditional, Regression, draw_weights
from jbayes._solvers.dense.summary import transition
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.basis._auto import has_auto

# NUTS first takes no hyperparameter's logarithm to have a larger standard deviation than this.
_WIDEST_START = 0.25


class _Sampled(NamedTuple):
    diverging: Array
    energy: Array
    named: dict[str, Array]
    output: Output
    fitted: Fitted


def _run(
    seed: np.random.SeedSequence, shape: tuple[int, int], target: Regression, information: Array
) -> tuple[Array, Array, Array, Conditional]:
    """The points, which diverged, their energy, and what was drawn at each, by (chain, draw)."""
    first, second = seed.spawn(2)
    random = np.random.default_rng(second)
    evaluate = functools.partial(draw_weights, jax.device_put(target), random)
    suits = target.is_costly and 0 < len(information) <= MOST_DIMENSIONS
    if suits and (found := run_independence(random, evaluate, np.asarray(information), shape)):
        (points, log_density, drawn), diverging = found, np.zeros(shape, bool)
        # This sampler has no momentum. An invented one would make a stuck chain's BFMI look good.
        energy, complaint = -log_density, faults(points, diverging)
    else:
        spread = np.minimum(np.diag(information) ** -0.5, _WIDEST_START)
        run, complaint = run_nuts(first, target, spread, chains=shape[0], draws=shape[1])
        points, diverging, energy = map(np.asarray, (run.point, run.diverging, run.energy))
        drawn = evaluate(points.reshape(diverging.size, len(information)))[1]
        drawn = jax.tree.map(lambda rows: rows.reshape(*shape, *rows.shape[1:]), drawn)
    if complaint:
        warn(complaint, ConvergenceWarning)
    return points, diverging, energy, drawn


def _as_written(basis: Basis, weights: np.ndarray) -> np.ndarray:
    """Weights of a centred basis, as those of the user's."""
    if (change := transition(centre(basis, None), basis)) is not None:
        moved = np.flatnonzero((change != np.eye(len(change))).any(axis=1))
        weights = weights.copy()
        weights[..., moved] = weights @ change[moved].T
    return weights


def _sample_output(
    seed: np.random.SeedSequence, shape: tuple[int, int], rows: Rows, spec: Model, columns: Columns
) -> _Sampled:
    count = math.prod(shape)
    subject = f"{count:,} draws of {spec.basis.size:,} weights"
    require_host_memory(2 * count * spec.basis.size, subject, "ask for fewer")
    target, information, mode = prepare(rows, spec, columns)
    points, diverging, energy, drawn = _run(seed, shape, target, information)
    model = fill(target.spec, drawn.values)
    named = {
        "weights": _as_written(mode.model.basis, np.asarray(drawn.weights)),
        "noise_variance": np.broadcast_to(model.noise, shape),
        **by_name(target.spec.priors, model.priors),
        **by_name(target.spec.basis.terms, model.basis.terms),
    }
    points, drawn = jax.tree.map(lambda x: x.reshape(count, *x.shape[2:]), (points, drawn))
    output, fitted = Output(target, mode, points), Fitted(unshared(rows), target.spec, drawn)
    return _Sampled(diverging, energy, named, output, fitted)


def _stack(named: list[dict[str, Array]]) -> dict[str, Array]:
    """Outputs along a last axis. Weights of bases that differ in size get names of their own."""
    stacked: dict[str, Array] = {}
    for name in named[0]:
        parts = [one[name] for one in named]
        if len({part.shape for part in parts}) == 1:
            stacked[name] = np.stack(parts, axis=-1)
        else:
            stacked |= {f"{name}_{number}": part for number, part in enumerate(parts)}
    return stacked


@in_float64
def sample(
    key: Any,
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    prior: Any = None,
    noise_variance: Any = None,
    std_error: Any = None,
    sample_weight: Any = None,
    chains: int = 4,
    draws: int = 1000,
) -> Draws:
    """Draw the hyperparameters of a regression by MCMC, and then its weights exactly.

    The model and its arguments are those of `jb.fit`. A hyperparameter given as a number is held
    fixed, and one given as a NumPyro distribution is drawn under it. The rest are drawn under weak
    hyperpriors in the data's units.

    Args:
        key: A JAX random key, or a seed. The same key gives the same draws.
        chains: How many independent chains to run.
        draws: How many draws to keep from each chain, after a warm-up.

    Example:
        >>> x = np.linspace(0, 1, 50)
        >>> draws = jb.sample(0, x, np.sin(6 * x) + np.cos(99 * x) / 9, jb.basis.BSpline(0, 1, 12))
        >>> draws["precision"].shape, draws.divergences
        ((4, 1000), 0)
    """
    shape = as_count(chains, "chains", least=1), as_count(draws, "draws", least=1)
    seed, basis = as_seed(key), as_basis(DEFAULT_BASIS if basis is None else basis)
    data, found = read_for(basis, X, y, sample_weight, std_error, prior=prior), []
    basis, columns = basis.bind(data.columns), data.columns
    for rows in outputs(data):
        rows, sized = fetch_small(rows), (basis, prior)
        if has_auto(basis):
            pilot = fit_auto(rows, basis, prior, noise_variance, columns)
            sized = as_sized(basis, prior, pilot.model)
        spec = specify(*sized, noise_variance, has_errors=rows.error_variance is not None)
        found.append(_sample_output(seed.spawn(1)[0], shape, rows, spec, columns))
    (diverging, energy, named, each, fitted), several = zip(*found, strict=True), data.y.ndim == 2
    at_mode = Posterior(tuple(one.mode for one in each), columns, several, isinstance(prior, list))
    named = _stack(list(named)) if several else named[0]
    predictor = Predictor(each, fitted, at_mode, int((data.y != data.y).sum()))
    return Draws(named, np.any(diverging, axis=0), np.sum(energy, axis=0), predictor)
