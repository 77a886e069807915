"""The entry point for sampling a regression."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import ConvergenceWarning, InputError
from jbayes._foundation.learn import Learn, is_learned
from jbayes._foundation.numbers import as_count
from jbayes._foundation.precision import TOLERANCE, in_float64
from jbayes._foundation.trees import is_traced
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.gather import Rows, gather, root_is_cheap
from jbayes._gaussian.model import Model
from jbayes._inference.draws import as_seed
from jbayes._inference.nuts import Chains, run_nuts
from jbayes._inference.parameters import fill, unknowns
from jbayes._interchange.observations import read_observations
from jbayes._models import diagnose
from jbayes._models.auto import fit_auto
from jbayes._models.estimate import allowed_centring, centre, estimate, middle
from jbayes._models.fit import outputs
from jbayes._models.posterior import Posterior
from jbayes._models.specify import bind, specify
from jbayes._sampling import defaults
from jbayes._sampling.mixing import Output, draw_weights
from jbayes._sampling.results import Draws, Predictor
from jbayes._sampling.target import Regression, around, with_hyperpriors
from jbayes.basis import Auto, Basis, Constant

# A first guess at the posterior standard deviation of the logarithm of a prior's hyperparameter.
_SPREAD = 0.25


class _Sampled(NamedTuple):
    run: Chains
    named: dict[str, np.ndarray]
    output: Output


def _prepare(rows: Rows, spec: Model, columns: Columns) -> tuple[Regression, Belief]:
    """Read the rows, give every unknown a hyperprior, and find the mode."""
    origin, offset = middle(rows, spec.basis)
    spec = spec._replace(basis=allowed_centring(spec._replace(basis=centre(spec.basis, origin))))
    summary = gather(rows, spec.basis, offset, root=root_is_cheap(len(rows.y), spec.basis.size))
    diagnose.check_features(summary, rows)
    diagnose.check_data(summary, spec, columns)
    with_root = functools.cache(lambda: gather(rows, spec.basis, offset, root=True))
    if unknowns(spec):
        spec = jax.device_get(with_hyperpriors(summary, spec))
    mode = estimate(summary, spec, columns, with_root, settled=1e-3)
    if spec.noise is None:
        # No hyperprior means flat in the logarithm: the reference prior, as in `fit`.
        spec = spec._replace(noise=Learn())
    # Draws stray from the mode, so the faster route needs digits to spare.
    exact = bool(mode.error > TOLERANCE / 100)
    summary = with_root() if exact and summary.root is None else summary
    return around(summary, spec, mode.model, exact=exact), jax.device_get(mode)


def _sample_output(
    seed: np.random.SeedSequence, target: Regression, mode: Belief, chains: int, draws: int
) -> _Sampled:
    spread = np.full(sum(value.size for value in target.mode), _SPREAD)
    if is_learned(target.spec.noise):
        spread[-1] = min(_SPREAD, (2 / float(target.summary.count)) ** 0.5)
    first, second = seed.spawn(2)
    run, complaint = run_nuts(first, target, spread, chains=chains, draws=draws)
    if complaint:
        diagnose.warn(complaint, ConvergenceWarning)
    values = [x.reshape(chains * draws, *x.shape[2:]) for x in run.values]
    output, drawn = Output(target, mode, values, chains * draws), fill(target.spec, run.values)
    named = {
        "weights": draw_weights(output, np.random.default_rng(second)).reshape(chains, draws, -1),
        "noise_variance": np.broadcast_to(drawn.noise, (chains, draws)),
        **defaults.by_name(target.spec.priors, drawn.priors),
    }
    return _Sampled(run, named, output)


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
    y: Any,
    basis: Basis | None = None,
    *,
    prior: Any = None,
    noise_variance: Any = None,
    sample_weight: Any = None,
    chains: int = 4,
    draws: int = 1000,
) -> Draws:
    """Draw the hyperparameters of a regression by NUTS, and then its weights exactly.

    The model and its arguments are those of `jb.fit`. A hyperparameter given as a number is held
    fixed, and one given as a NumPyro distribution is drawn under it. The rest are drawn under weak
    hyperpriors in the data's units. After one pass over the rows, a gradient costs M³.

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
    if is_traced(X, y, basis, prior, noise_variance, sample_weight):
        raise InputError("Sampling compiles itself, so call it outside jit, vmap and grad.")
    chains, draws = as_count(chains, "chains", least=1), as_count(draws, "draws", least=1)
    seed, data = as_seed(key), read_observations(X, y, sample_weight)
    basis, found = bind(Constant() + Auto() if basis is None else basis, data.columns), []
    for rows in outputs(data):
        sized = basis
        if any(isinstance(term, Auto) for term in basis.terms):
            pilot = fit_auto(rows, basis, prior, noise_variance, data.columns)
            sized = centre(jax.device_get(pilot.model.basis), None)
        prepared = _prepare(rows, specify(sized, prior, noise_variance), data.columns)
        found.append(_sample_output(seed.spawn(1)[0], *prepared, chains, draws))
    (runs, named, each), several = zip(*found, strict=True), data.y.ndim == 2
    modes = tuple(output.mode for output in each)
    return Draws(
        _stack(list(named)) if several else named[0],
        np.any([run.diverging for run in runs], axis=0),
        Predictor(each, Posterior(modes, data.columns, several, isinstance(prior, list | tuple))),
    )
