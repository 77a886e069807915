"""The evidence over a grid of hyperparameters."""

import dataclasses
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._runtime.errors import InputError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.numbers import as_positive
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace, replace
from jbayes._solvers.dense import checks, evidence
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.profile import profile
from jbayes._solvers.dense.summary import Summary, observing
from jbayes._tables.columns import Columns
from jbayes.prior import Flat

_NOISE = "noise_variance"
# Ratios go through a profile this many at a time, which keeps its arrays in cache.
_RATIOS = 1024


def _set(spec: Model, values: dict[str, Array]) -> Model:
    priors = tuple(
        replace(prior, **{k: v for k, v in values.items() if is_learned(getattr(prior, k, None))})
        for prior in spec.priors
    )
    return Model(spec.basis, priors, values[_NOISE])


def _one_by_one(summary: Summary, spec: Model, points: dict[str, Array], exact: bool) -> Array:
    solver = OnePass.of(summary, spec, exact=exact)
    return jax.lax.map(lambda values: solver.condition(_set(spec, values)).log_evidence, points)


def _by_profiles(
    summary: Summary, spec: Model, axes: dict[str, Array], scale: tuple[str, int], exact: bool
) -> Array:
    """The evidence with the other axes first, then the prior's scale, then the noise."""
    problem, (name, power) = evidence.pose(summary, spec), scale
    reduced = evidence.reduce(problem, by_root=exact)
    flat, proper = (np.flatnonzero(mask) for mask in spec.directions())
    flat_root = (
        jnp.linalg.qr(problem.root[:, flat], mode="r")
        if exact and problem.root is not None
        else jnp.linalg.cholesky(problem.full_gram()[flat][:, flat])
    )
    constant = problem.freedom * np.log(2 * np.pi) + 2 * jnp.log(jnp.abs(jnp.diag(flat_root))).sum()
    others = {k: v for k, v in axes.items() if k not in (name, _NOISE)}

    def surface(values: dict[str, Array]) -> Array:
        model = _set(spec, {**values, name: jnp.ones(()), _NOISE: jnp.ones(())})
        factor = axes[name][:, None] ** power
        total = axes[_NOISE][None, :] + factor * model.remainder()
        along = profile(reduced, jnp.exp(model.log_variance()[proper]))
        log_det, misfit = jax.lax.map(
            lambda r: jax.tree.map(jnp.squeeze, along(r[None])),
            (factor / total).ravel(),
            batch_size=_RATIOS,
        )
        return -0.5 * (
            constant
            + problem.freedom * jnp.log(total)
            + misfit.reshape(total.shape) / total
            + log_det.reshape(total.shape)
        )

    return jax.lax.map(surface, _combinations(others)) if others else surface({})


def _combinations(axes: dict[str, Array]) -> dict[str, Array]:
    return dict(
        zip(axes, (m.ravel() for m in jnp.meshgrid(*axes.values(), indexing="ij")), strict=True)
    )


@kernel("names", "exact")
def _surface(
    summary: Summary, spec: Model, values: tuple[Array, ...], *, names: tuple[str, ...], exact: bool
) -> Array:
    axes = {name: value.reshape(-1) for name, value in zip(names, values, strict=True)}
    spec = observing(spec, summary)
    proper = [prior for prior in spec.priors if not isinstance(prior, Flat)]
    if len(proper) == 1 and proper[0].amplitude and proper[0].amplitude[0] in names:
        last = (proper[0].amplitude[0], _NOISE)
        order = [*(k for k in names if k not in last), *last]
        found = _by_profiles(summary, spec, axes, proper[0].amplitude, exact)
    else:
        order, found = list(names), _one_by_one(summary, spec, _combinations(axes), exact)
    found = found.reshape([len(axes[name]) for name in order]).transpose(
        [order.index(k) for k in names]
    )
    return found.reshape([len(value) for value in values if value.ndim])


def _error(summary: Summary, model: Model) -> Array:
    return OnePass.of(summary, model).condition(model).evidence_error


def evidence_surface(
    summary: Summary, spec: Model, axes: dict[str, Any], columns: Columns
) -> Array:
    """The log evidence at every combination of the values in `axes`."""
    left_out = {
        f.name for p in spec.priors for f in dataclasses.fields(p) if is_learned(getattr(p, f.name))
    }
    if set(axes) != left_out | {_NOISE}:
        raise InputError(
            f"This model needs values for {sorted(left_out | {_NOISE})}, not {sorted(axes)}."
        )
    axes = {name: as_positive(value, name, rank=1) for name, value in axes.items()}
    # Rounding is worst in the corner with the most prior variance and the least noise.
    corners = [
        [value.min() if name in (_NOISE, "precision") else value.max()]
        if name != "lengthscale"
        else [value.min(), value.max()]
        for name, value in axes.items()
    ]
    models = [
        _set(spec, dict(zip(axes, map(np.asarray, c), strict=True)))
        for c in itertools.product(*corners)
    ]
    checks.check_data(summary, models[0], columns)
    accurate = in_trace() or all(float(_error(summary, model)) <= TOLERANCE for model in models)
    checks.require_digits(accurate or summary.root is not None)
    exact = summary.root is not None and (in_trace() or not accurate)
    return _surface(summary, spec, tuple(axes.values()), names=tuple(axes), exact=bool(exact))
