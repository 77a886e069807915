"""The main entry point."""

import functools
from typing import Any

import numpy as np

from jbayes._api.outputs import output_errors, outputs, over_batch
from jbayes._api.posterior import Posterior, starts_of
from jbayes._api.summarize import fit_stream, is_stream
from jbayes._auto import fit_best
from jbayes._data.observations import Observations, read_for
from jbayes._model.model import Model
from jbayes._model.specify import as_basis, specify
from jbayes._models import diagnose
from jbayes._models.passes import from_rows
from jbayes._models.rough import fit_rough, is_rough, specify_rough
from jbayes._models.solvers import Fit
from jbayes._models.warm import warm
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import Array, assemble, is_traced
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.rows import Rows
from jbayes.basis import Auto, Basis, Constant
from jbayes.basis._auto import has_auto

# From this many outputs of a basis up to this size, one batch beats a loop.
_MANY_OUTPUTS, _SMALL_BASIS = 16, 128


def _one(spec: Model, rows: Rows, std_error: Array | None, **options: Any) -> Belief:
    return from_rows(rows, spec, std_error=std_error, **options)


def _as_batch(data: Observations, spec: Model, restarts: int | None) -> Belief:
    one = functools.partial(_one, spec, columns=data.columns, restarts=restarts)
    diagnose.check_noise(spec, data.std_error)
    batch = over_batch(one, data)
    if not is_traced(batch.determined):
        # Alone, an output raises the error that names the cause. Some errors hold for them all.
        for k in np.flatnonzero(~np.asarray(batch.determined))[:1]:
            try:
                one(outputs(data)[k], output_errors(data)[k])
            except ValueError as error:
                raise type(error)(f"In output {k}: {error}") from None
        diagnose.check_ranges(
            spec, np.min(batch.low, axis=0), np.max(batch.high, axis=0), data.columns
        )
    return batch


def _fit_outputs(
    data: Observations, basis: Basis, prior: Any, noise: Any, start: Any, restarts: int | None
) -> tuple[list[Fit], bool]:
    """A fit for each output, or one batch of them all; and whether it is a batch."""
    count, columns, rough = data.y.size // len(data.y), data.columns, is_rough(basis, prior)
    if has_auto(basis):
        spec = None
    elif rough:
        spec = specify_rough(basis, prior, noise)
    else:
        spec = specify(basis, prior, noise, has_errors=data.std_error is not None)
        if start is None and count >= _MANY_OUTPUTS and basis.size <= _SMALL_BASIS:
            return [_as_batch(data, spec, restarts)], True

    def alone(rows: Rows, errors: Array | None, first: Fit | None) -> Fit:
        if spec is None:
            return fit_best(
                rows, basis, prior, noise, columns, errors, start=first, restarts=restarts
            )
        solve, begun = fit_rough if rough else from_rows, warm(spec, first) if first else spec
        return solve(rows, begun, columns, errors, restarts=restarts)

    return list(map(alone, outputs(data), output_errors(data), starts_of(start, count))), False


@in_float64
def fit(
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    prior: Any = None,
    noise_variance: Any = None,
    std_error: Any = None,
    sample_weight: Any = None,
    start: Posterior | None = None,
    restarts: int | None = None,
) -> Posterior:
    """Fit y = w · φ(x) + noise, with the weights w integrated out exactly.

    A hyperparameter given as a number is held fixed. One that is left out, or given as `jb.Learn`,
    maximises the evidence; one given as a NumPyro distribution goes to its posterior mode. If
    every weight is flat and the noise is left out, results are Student-t.

    With an explicit basis this works under `jit`, `vmap` and `grad`. It costs one pass over the
    rows, and M³ for each step of the search, where M is the number of features. Each step rereads
    the rows if it changes the basis, or a noise that `std_error` adds to. With a `Lattice` a step
    costs M^1.5, or M on a line, and the fit cannot be traced.

    Args:
        X: The inputs: (n,), (n, d), a frame or a `jb.Grid`. Or, with no y, an iterable of
            `(X, y)` or `(X, y, sample_weight)` chunks.
        y: The responses: (n,) or a grid's shape, with a last axis for independent outputs. NaN is
            a missing value.
        basis: The features φ. Left out, `Constant() + Auto()`.
        prior: A prior from `jb.prior`, or a list with one (or None) for each `+` term.
        noise_variance: The variance of the noise.
        std_error: Each row's known measurement error, whose square adds to the noise variance.
        sample_weight: How many times each row counts.
        start: An earlier fit of the same model, whose values start the search.
        restarts: How many searches to run side by side from scattered starts, keeping the best.

    Example:
        >>> x = np.linspace(0, 1, 50)
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> post = jb.fit(x, 1 + 2 * x, line, noise_variance=0.01)
        >>> post.weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    basis = as_basis(Constant() + Auto() if basis is None else basis)
    restarts = None if restarts is None else as_count(restarts, "restarts", least=1)
    if is_stream(X, y, std_error, sample_weight):
        return fit_stream(
            X, basis, prior=prior, noise_variance=noise_variance, start=start, restarts=restarts
        )
    data = read_for(basis, X, y, sample_weight, std_error)
    beliefs, batched = _fit_outputs(
        data, basis.bind(data.columns), prior, noise_variance, start, restarts
    )
    for belief in beliefs:
        diagnose.check_converged(belief)
    return assemble(
        Posterior,
        _beliefs=tuple(beliefs),
        _columns=data.columns,
        _has_outputs=data.y.ndim == 2,
        _listed_priors=isinstance(prior, list | tuple),
        _batched=batched,
        _sized=has_auto(basis),
    )
