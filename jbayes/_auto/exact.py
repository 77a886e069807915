"""Learning `Auto`'s hyperparameters from the exact process, where rows are fewer than functions.

A step then costs n³ whatever the basis, and one small kernel serves every size that is considered.
The host steers, since a compiled search takes longer to compile than this one takes to run.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._auto.draft import Draft
from jbayes._auto.residuals import Sample
from jbayes._inference.newton import Trial, maximise
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._models.revisit import Data
from jbayes._models.start import needs_start
from jbayes._parameters.space import Space, clip, fill, log_hyperprior, unknowns, values_of
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.dense.evidence import absorbs_offset
from jbayes._solvers.dense.rows import Rows
from jbayes._solvers.dense.wide import few_length
from jbayes._solvers.process.exact import Component, curvature
from jbayes.basis import Basis
from jbayes.basis._base import design_matrix
from jbayes.basis._kernel import CLOSED_FORMS
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._spectral import Spectral

# Past this many rows n³ is dear, and up to this many functions a search over them is cheap.
_MOST_ROWS, _CHEAP_BASIS = 1024, 160
# A basis with this many functions for each row is dearer to search, counting its compilation.
_COMPARABLE = 0.75
# Up to this many rows, optimised code would not repay its compilation.
_TINY = 64
# The gain in log evidence too small to search on for, and the rounding error that would hide it.
_SETTLED, _NOISY = 1e-3, 1e-5
# A search from lengthscales so much shorter follows one that calls this share of y noise, and must
# gain so much to be preferred.
_SHORTER, _MOSTLY_NOISE, _CLEARLY = 0.2, 0.4, 2.0
# The share of y's variance that a start gives the noise.
_FIRST_NOISE = 0.1
_LEAST_CURVATURE = 0.01


class Learned(NamedTuple):
    """What the exact process makes of the rows."""

    model: Model  # whose basis is only the one under consideration
    log_evidence: float
    residuals: np.ndarray
    effective_size: float
    converged: bool

    @property
    def mean_square(self) -> Array:
        return self.model.noise


class _NoDigitsError(Exception):
    """The noise has fallen so far that the covariance of y is singular to working precision."""


def _is_plain(prior: Prior, term: Basis) -> bool:
    return type(prior) in (Flat, Isotropic) and not unknowns(term)


def suits(draft: Draft, spec: Model, rows: int) -> bool:
    """Whether the exact process is known in closed form, and is cheaper than the basis."""
    # Over three columns or more the first basis seldom does, so its search would be wasted.
    widest = max(len(sizer.region.indices) for sizer in draft.sizers.values())
    is_cheaper = widest > 2 or spec.basis.size >= max(_COMPARABLE * rows, _CHEAP_BASIS)
    if rows > _MOST_ROWS or not is_cheaper or not unknowns(spec):
        return False
    return rows > spec.directions()[0].sum() and all(
        _has_closed_form(prior) if k in draft.sizers else _is_plain(prior, term)
        for k, (prior, term, _) in enumerate(spec.parts)
    )


def _has_closed_form(prior: Prior) -> bool:
    return isinstance(prior, Spectral) and prior.smoothness in (*CLOSED_FORMS, np.inf)


def _logarithms(priors: tuple[Prior, ...], noise: Array, inputs: list[Array]) -> Array:
    """The hyperparameters in the order of `Curvature`."""
    values = []
    for prior, points in zip(priors, inputs, strict=True):
        if isinstance(prior, Spectral):
            values += [jnp.broadcast_to(prior.lengthscale, points.shape[1:]), prior.variance]
        elif isinstance(prior, Isotropic):
            values.append(1 / prior.precision)
    return jnp.log(jnp.hstack([*values, jnp.maximum(noise, 1e-100)]))


def _components(priors: tuple[Prior, ...], inputs: list[Array]) -> tuple[list[Component], Array]:
    """The parts of y's covariance, and the flat features."""
    components, flat = [], [jnp.zeros((len(inputs[0]), 0))]
    for prior, points in zip(priors, inputs, strict=True):
        if isinstance(prior, Spectral):
            scaled = points / jnp.reshape(prior.lengthscale, (1, -1))
            components.append(Component(prior.variance, scaled, prior.smoothness))
        elif isinstance(prior, Isotropic):
            components.append(Component(1 / prior.precision, points, None))
        else:
            flat.append(points)
    return components, jnp.concatenate(flat, axis=1)


class _Job(NamedTuple):
    """What every step reads."""

    unfilled: tuple[tuple[Prior, ...], Any]  # the priors and the noise
    inputs: list[Array]  # for each term: its features, or the centred columns of its process
    data: Data


@kernel()
def _step(job: _Job, first: list[Array], shift: Array) -> tuple[Array, ...]:
    """The log posterior and its derivatives, at a `shift` from the values `first`."""
    (weight, _, y), errors, offset = job.data
    space = Space(job.unfilled, tuple(value.shape for value in first))
    point = space.pack(list(map(clip, unknowns(space.tree), first))) + shift

    def logarithms(point: Array) -> Array:
        priors, noise = fill(space.tree, space.unpack(point))
        return _logarithms(priors, noise, job.inputs)

    def hyperprior(point: Array) -> Array:
        return log_hyperprior(space.tree, space.unpack(point))

    values, chain = space.unpack(point), jax.jacfwd(logarithms)(point)
    priors, noise = fill(space.tree, values)
    own = jnp.zeros_like(y) if errors is None else errors**2
    at = curvature(
        *_components(priors, job.inputs), y - offset, weight, jnp.maximum(noise, 1e-100), own
    )
    # Each value has a hyperprior of its own, so the Hessian is diagonal.
    (log_prior, pull), (_, bend) = jax.jvp(
        jax.value_and_grad(hyperprior), (point,), (jnp.ones_like(point),)
    )
    stiffness = jnp.diag(jnp.maximum(-bend, _LEAST_CURVATURE))
    return (
        jnp.stack([at.value + log_prior, at.error, at.value, at.effective_size]),
        at.gradient @ chain + pull,
        chain.T @ at.information @ chain + stiffness,
        at.residuals,
        *values,
    )


def _job(spec: Model, draft: Draft, rows: Rows, std_error: Array | None) -> _Job:
    origin, offset = middle(rows, spec.basis)
    offset = offset if absorbs_offset(spec) else np.zeros(())
    data = Data(rows, std_error, offset).padded(few_length(len(rows.y)))
    X, regions = data.rows.X, {k: sizer.region for k, sizer in draft.sizers.items()}
    inputs = [
        regions[k].place(X) - regions[k].extent / 2 if k in regions else design_matrix(term, X)
        for k, term in enumerate(centred(spec, origin).basis.terms)
    ]
    # Starts travel apart, so that fits with and without them share one compilation.
    unfilled = spec.priors, spec.noise
    bare = fill(unfilled, [replace(node, initial=None) for node in unknowns(unfilled)])
    return _Job(bare, inputs, data)


def _first_values(job: _Job, spec: Model, draft: Draft, share: float) -> list[np.ndarray]:
    """A start for each unknown: its own, or else one in the units of the data."""
    priors, variance = list(spec.priors), np.array(draft.spread / len(draft.sizers))
    for k, prior in enumerate(spec.priors):
        if k in draft.sizers:
            lengthscale = share * draft.sizers[k].hyperprior()[0]
            priors[k] = replace(prior, lengthscale=lengthscale, variance=variance)
        elif isinstance(prior, Isotropic):
            # From too small a variance the evidence is level, and the term would stay left out.
            squares = np.average(
                (fetch(job.inputs[k]) ** 2).sum(axis=1), weights=job.data.rows.weight
            )
            priors[k] = replace(prior, precision=(squares or 1.0) / (_FIRST_NOISE * variance))
    unfilled, guess = (spec.priors, spec.noise), (tuple(priors), _FIRST_NOISE * variance)
    return [
        np.asarray(value) if node.initial is None else np.resize(node.initial, np.shape(value))
        for node, value in zip(unknowns(unfilled), values_of(unfilled, guess), strict=True)
    ]


def _climb(job: _Job, spec: Model, first: list[np.ndarray], rows: int) -> tuple[float, Learned]:
    run = _step.sized(small=len(job.data.rows.y) <= _TINY)

    def objective(shift: np.ndarray) -> Trial[Any]:
        (value, error, *figures), gradient, information, *rest = map(
            np.asarray, run(job, first, shift)
        )
        if not error < _NOISY:
            raise _NoDigitsError
        return Trial(value, gradient, information, (figures, *rest))

    best, converged = maximise(objective, np.zeros(sum(v.size for v in first)), _SETTLED)
    (evidence, size), residuals, *values = best.found
    return best.value, Learned(fill(spec, values), evidence, residuals[:rows], size, converged)


def _may_be_missing_detail(spec: Model, draft: Draft, found: Learned) -> bool:
    lengths = [prior.lengthscale for prior in spec.priors if isinstance(prior, Spectral)]
    is_free = any(map(needs_start, lengths))
    return is_free and found.model.noise > _MOSTLY_NOISE * draft.spread


def learn(
    spec: Model, draft: Draft, sample: Sample, rows: Rows, std_error: Array | None
) -> Learned | None:
    """The posterior mode of the unknowns; or None, if the basis must find it after all."""
    observed = Rows(*map(np.asarray, rows.take(sample.places)))
    errors = None if std_error is None else fetch(std_error)[sample.places]
    job, count = _job(spec, draft, observed, errors), len(sample.y)
    try:
        value, best = _climb(job, spec, _first_values(job, spec, draft, 1.0), count)
        if _may_be_missing_detail(spec, draft, best):
            finer, other = _climb(job, spec, _first_values(job, spec, draft, _SHORTER), count)
            best = other if finer > value + _CLEARLY else best
    except _NoDigitsError:
        return None
    return best if best.converged else None
