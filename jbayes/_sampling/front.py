"""The entry point for sampling a regression."""

import math
from typing import Any, NamedTuple

import numpy as np

from jbayes._api.outputs import outputs
from jbayes._api.posterior import Posterior
from jbayes._auto.draft import as_sized
from jbayes._auto.loop import fit_auto
from jbayes._data.observations import read_for
from jbayes._data.rows import Rows
from jbayes._inference.draws import as_seed, by_name
from jbayes._inference.nuts import run_nuts
from jbayes._model.model import Model
from jbayes._model.specify import as_basis, specify
from jbayes._parameters.space import fill
from jbayes._runtime.device import require_host_memory
from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.numbers import as_count
from jbayes._runtime.placement import fetch_small
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import in_trace
from jbayes._sampling.mixing import Output, draw_weights
from jbayes._sampling.prepare import prepare
from jbayes._sampling.results import Draws, Predictor
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis, Constant
from jbayes.basis._auto import has_auto


class _Sampled(NamedTuple):
    diverging: np.ndarray
    named: dict[str, np.ndarray]
    output: Output


def _sample_output(
    seed: np.random.SeedSequence,
    shape: tuple[int, int],
    rows: Rows,
    spec: Model,
    columns: Columns,
) -> _Sampled:
    subject = f"{math.prod(shape):,} draws of {spec.basis.size:,} weights"
    require_host_memory(2 * math.prod(shape) * spec.basis.size, subject, "ask for fewer")
    (target, spread, mode), (first, second) = prepare(rows, spec, columns), seed.spawn(2)
    run, complaint = run_nuts(first, target, spread, chains=shape[0], draws=shape[1])
    if complaint:
        warn(complaint, ConvergenceWarning)
    values = [x.reshape(-1, *x.shape[2:]) for x in run.values]
    output, drawn = Output(target, mode, values, run.diverging.size), fill(target.spec, run.values)
    named = {
        "weights": draw_weights(output, np.random.default_rng(second)).reshape(*shape, -1),
        "noise_variance": np.broadcast_to(drawn.noise, shape),
        **by_name(target.spec.priors, drawn.priors),
        **by_name(target.spec.basis.terms, drawn.basis.terms),
    }
    return _Sampled(run.diverging, named, output)


def _stack(named: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Outputs along a last axis. Weights of bases that differ in size get names of their own."""
    stacked = {}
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
    """Draw the hyperparameters of a regression by NUTS, and then its weights exactly.

    The model and its arguments are those of `jb.fit`. A hyperparameter given as a number is held
    fixed, and one given as a NumPyro distribution is drawn under it. The rest are drawn under weak
    hyperpriors in the data's units. A gradient costs what a step of `jb.fit` does.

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
    if in_trace():
        raise InputError("Sampling compiles itself, so call it outside jit, vmap and grad.")
    shape = as_count(chains, "chains", least=1), as_count(draws, "draws", least=1)
    seed, basis = as_seed(key), as_basis(Constant() + Auto() if basis is None else basis)
    data, found = read_for(basis, X, y, sample_weight, std_error), []
    basis, columns = basis.bind(data.columns), data.columns
    for rows in outputs(data):
        rows, sized = fetch_small(rows), (basis, prior)
        if has_auto(basis):
            pilot = fit_auto(rows, basis, prior, noise_variance, columns)
            sized = as_sized(basis, prior, pilot.model)
        spec = specify(*sized, noise_variance, has_errors=rows.error_variance is not None)
        found.append(_sample_output(seed.spawn(1)[0], shape, rows, spec, columns))
    (diverging, named, each), several = zip(*found, strict=True), data.y.ndim == 2
    at_mode = Posterior(tuple(one.mode for one in each), columns, several, isinstance(prior, list))
    named = _stack(list(named)) if several else named[0]
    predictor = Predictor(each, at_mode, int((data.y != data.y).sum()))
    return Draws(named, np.any(diverging, axis=0), predictor)
