"""The main entry point."""

import functools
from typing import Any, NamedTuple

import numpy as np

from jbayes._api.outputs import outputs, over_batch
from jbayes._api.posterior import Posterior, starts_of, warn_unless_converged
from jbayes._api.summarize import fit_stream, is_stream
from jbayes._auto.represent import fit_default
from jbayes._auto.scope import is_open
from jbayes._data.default_terms import Terms, terms_for
from jbayes._data.gaps import allow_gaps, count_gaps, require_values
from jbayes._data.observations import Observations, read_for
from jbayes._data.rows import Rows
from jbayes._inference.dense import Effort, dense_predictor, fit_dense
from jbayes._inference.lattice import fit_lattice, lattice_predictor
from jbayes._model.checks import check_noise, check_ranges
from jbayes._model.model import Model
from jbayes._model.protocols import Latent
from jbayes._model.specify import as_basis, specify
from jbayes._model.warm import warm
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.trees import in_trace, is_traced
from jbayes._solvers.dense.latent import DenseLatent
from jbayes._solvers.lattice.latent import LatticeLatent
from jbayes._solvers.lattice.specify import has_lattice, specify_lattice
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._tables.alignment import row_labels
from jbayes._tables.columns import Columns
from jbayes._tables.table import as_frame
from jbayes.basis import Auto, Basis, Constant
from jbayes.basis._auto import has_auto
from jbayes.likelihood import Gaussian, Likelihood
from jbayes.prior._process import Process

DEFAULT_BASIS = Constant() + Auto()
# From this many outputs, one batch beats a loop over them, if the basis is small.
_MANY_OUTPUTS = 16
_SMALL_BASIS = 128


def _with_gaps(basis: Basis, prior: Any, noise: Any, columns: Columns) -> Columns:
    """The columns, with those marked that the model can take with missing values."""
    if in_trace() or not has_auto(basis):
        return columns
    basis, given = basis.bind(columns), prior if isinstance(prior, list | tuple) else [prior]
    is_process = any(isinstance(one, Process) for one in given) or is_open(basis, prior, noise)
    return allow_gaps(basis, columns) if is_process else columns


def read_model(
    basis: Basis, X: Any, y: Any, sample_weight: Any, std_error: Any, prior: Any, noise: Any
) -> tuple[Basis, Observations]:
    """The basis, with any factors that the default model adds for X; and the rows, read for it."""

    def read(terms: Terms) -> Observations:
        with_gaps = functools.partial(_with_gaps, terms.basis, prior, noise)
        options: dict[str, Any] = {"prior": prior, "ignored": terms.ignored, "with_gaps": with_gaps}
        return read_for(terms.basis, X, y, sample_weight, std_error, **options)

    if y is None or not has_auto(basis):
        data = read(terms := Terms(basis))
    else:
        data = read(terms := terms_for(basis, X := as_frame(X)))
    # Which rows count is known only once y is read, and the others must not choose the levels.
    if terms.remarks and (used := data.used()).any() and not used.all():
        data = read(terms := terms_for(basis, X, used))
    require_values(terms.basis, data)
    return terms.basis, data._replace(columns=count_gaps(data)._replace(remarks=terms.remarks))


def _one(spec: Model, rows: Rows, *, columns: Columns, restarts: int | None) -> DenseLatent:
    return fit_dense(rows, spec, columns, Effort(restarts=restarts))


def _as_batch(data: Observations, spec: Model, restarts: int | None) -> DenseLatent:
    one = functools.partial(_one, spec, columns=data.columns, restarts=restarts)
    check_noise(spec, data.std_error)
    batch = over_batch(one, data)
    if not is_traced(batch.determined):
        # Alone, an output raises the error that names the cause. Some errors hold for them all.
        for k in np.flatnonzero(~np.asarray(batch.determined))[:1]:
            try:
                one(outputs(data)[k])
            except ValueError as error:
                raise type(error)(f"In output {k}: {error}") from None
        check_ranges(spec, np.min(batch.low, axis=0), np.max(batch.high, axis=0), data.columns)
    return batch


class _Request(NamedTuple):
    """The arguments of `fit` that describe the model and its search."""

    basis: Basis
    prior: Any
    noise: Any
    likelihood: Likelihood | None  # None if it is Gaussian
    restarts: int | None

    def specify(self, *, has_errors: bool) -> Model:
        if has_lattice(self.basis, self.prior):
            return specify_lattice(self.basis, self.prior, self.noise)
        has_errors |= self.likelihood is not None
        return specify(self.basis, self.prior, self.noise, has_errors=has_errors)

    def fit(self, columns: Columns, rows: Rows, start: Latent | None) -> Latent:
        """The posterior of one output."""
        basis, prior, noise, likelihood, restarts = self
        if has_auto(basis):
            return fit_default(rows, basis, prior, noise, columns, start=start, restarts=restarts)
        spec = self.specify(has_errors=rows.error_variance is not None)
        spec = spec if start is None else warm(spec, start)
        if has_lattice(basis, prior):
            return fit_lattice(rows, spec, columns, restarts or 1, likelihood)
        return fit_dense(rows, spec, columns, Effort(restarts=restarts), likelihood)

    def suits_a_batch(self, count: int) -> bool:
        is_plain = not (
            self.likelihood or has_auto(self.basis) or has_lattice(self.basis, self.prior)
        )
        return is_plain and count >= _MANY_OUTPUTS and self.basis.size <= _SMALL_BASIS


def _predictor(likelihood: Likelihood, fit: Latent, rows: Rows) -> Latent:
    if isinstance(fit, LatticeLatent):
        return lattice_predictor(fit, likelihood, rows)
    assert isinstance(fit, DenseLatent)
    return dense_predictor(fit, likelihood, rows)


def _naming_outliers(fits: tuple[Latent, ...], data: Observations, X: Any) -> tuple[Latent, ...]:
    labels = None if data.grid or not (found := row_labels(X)) else found.index
    return tuple(
        fit.naming_outliers(outputs(data)[k], labels) if isinstance(fit, ProcessLatent) else fit
        for k, fit in enumerate(fits)
    )


def _noise_of(likelihood: Any, noise_variance: Any) -> Any:
    """The variance of the noise, which the likelihood of an earlier fit may hold."""
    if not isinstance(likelihood, Gaussian) or likelihood.noise_variance is None:
        return noise_variance
    if noise_variance is not None:
        raise InputError("likelihood already holds a noise_variance; leave one of the two out.")
    return likelihood.noise_variance


def _non_gaussian(likelihood: Any, basis: Basis, streams: bool, **noises: Any) -> Likelihood | None:
    """The likelihood, checked against the other arguments; or None if it is Gaussian."""
    if likelihood is None or isinstance(likelihood, Gaussian):
        return None
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            "likelihood must come from jb.likelihood, such as jb.likelihood.Poisson(), but it is "
            f"{likelihood!r}."
        )
    name = type(likelihood).__name__
    for given in (key for key, value in noises.items() if value is not None):
        raise InputError(f"{given} describes Gaussian noise, and {name} has none; leave it out.")
    if unknowns(likelihood):
        raise InputError(f"The parameters of {name} cannot be learned; give each as a number.")
    if has_auto(basis):
        raise InputError(
            f"Auto is only for Gaussian y. Under {name}, pass a BSpline, Sine or Lattice."
        )
    if streams:
        raise InputError(f"{name} reads the rows many times, so pass X and y, and not chunks.")
    return likelihood


@in_float64
def fit(
    X: Any,
    y: Any = None,
    basis: Basis | None = None,
    *,
    prior: Any = None,
    likelihood: Likelihood | None = None,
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
            `(X, y)` or `(X, y, sample_weight)` chunks. The default model takes columns of
            labels, and missing values unless X is just one or two columns of numbers.
        y: The responses: (n,) or a grid's shape, with a last axis for independent outputs. NaN is
            a missing value.
        basis: The features φ. Left out, `Constant() + Auto()`, with a `Categorical` term for each
            column of labels.
        prior: A prior from `jb.prior`, or a list with one (or None) for each `+` term.
        likelihood: The distribution of y given the function, from `jb.likelihood`. Left out,
            `Gaussian()`. Under any other, the weights are integrated out by Laplace's method.
        noise_variance: The variance of the noise.
        std_error: Each row's known measurement error, whose square adds to the noise variance.
        sample_weight: How many times each row counts.
        start: An earlier fit of the same model, whose values start the search.
        restarts: How many searches to run from scattered starts, keeping the best.

    Example:
        >>> x = np.linspace(0, 1, 50)
        >>> line = jb.basis.Constant() + jb.basis.Linear()
        >>> post = jb.fit(x, 1 + 2 * x, line, noise_variance=0.01)
        >>> post.weights.mean.round(6).tolist()
        [1.0, 2.0]
    """
    basis = as_basis(DEFAULT_BASIS if basis is None else basis)
    restarts = None if restarts is None else as_count(restarts, "restarts", least=1)
    noise_variance = _noise_of(likelihood, noise_variance)
    streams = is_stream(X, y, std_error, sample_weight)
    family = _non_gaussian(
        likelihood, basis, streams, noise_variance=noise_variance, std_error=std_error
    )
    if streams:
        return fit_stream(
            X, basis, prior=prior, noise_variance=noise_variance, start=start, restarts=restarts
        )
    basis, data = read_model(basis, X, y, sample_weight, std_error, prior, noise_variance)
    if family:
        family.check(data.y)
    noise, count = 0.0 if family else noise_variance, data.y.size // len(data.y)
    request = _Request(basis.bind(data.columns), prior, noise, family, restarts)
    latents: tuple[Latent, ...]
    if batched := start is None and request.suits_a_batch(count):
        spec = request.specify(has_errors=data.std_error is not None)
        latents = (_as_batch(data, spec, restarts),)
    else:
        one = functools.partial(request.fit, data.columns)
        latents = tuple(map(one, outputs(data), starts_of(start, count)))
        latents = _naming_outliers(latents, data, X)
    predictors = tuple(map(_predictor, [family] * count, latents, outputs(data))) if family else ()
    warn_unless_converged(latents)
    listed = isinstance(prior, list | tuple)
    takes_gaps = all(isinstance(latent, ProcessLatent) for latent in latents)
    return Posterior(
        latents,
        data.columns if takes_gaps else data.columns._replace(gaps=()),
        data.y.ndim == 2,
        listed,
        batched,
        has_auto(basis),
        family,
        predictors,
    )
