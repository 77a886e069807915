"""The posterior of a `Process` and of the terms beside it, held at the rows.

With K the covariance of the rows, R the inverse of its Cholesky factor, k the covariances of a
point with the rows, and φ its features in the other terms, the function there has

    mean = φᵀβ + kᵀα,    variance = prior - |Rk|² + |W(φ - ΦᵀK⁻¹k)|² + |SᵀJ|².

WᵀW is the covariance of β, SSᵀ is that of the hyperparameters, and J is the mean's slope by them.
"""

from typing import Any, NamedTuple, cast

import jax
import numpy as np

from jbayes._data.order import numbered
from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime import linalg
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array
from jbayes._solvers.process.joint import Observed, of_copies, of_observations
from jbayes.basis import Auto
from jbayes.prior import Isotropic
from jbayes.prior._process import Points, Process


class Solution(NamedTuple):
    """What conditioning finds, in the unit of the process."""

    points: Points  # of the rows
    root: Array  # R
    seen: Array  # RΦ
    weight_root: Array  # W
    # The first column of each belongs to y. The others make up the rows' share of SᵀJ.
    alpha: Array
    beta: Array
    log_evidence: Array


@jax.tree_util.register_static
class Outliers(NamedTuple):
    """The outliers among the rows as the user passed them."""

    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()  # their index labels, or else their numbers


class ProcessPosterior(NamedTuple):
    """The model, the rows that it holds, and their solution."""

    model: Model  # whose other terms are centred, and whose noise is the mean over the rows
    rows: Rows  # observed, with an `error_variance` if any had one
    outlying: Array  # the further error variance of each row that is an outlier, and otherwise 0
    offset: Array  # the constant that was taken from y
    solution: Any  # a `Solution`, or what stands for one among many rows
    missing: Array
    converged: Array
    outliers: Outliers = Outliers()


class AtRows(NamedTuple):
    """The posterior of f at each row that is held, in the unit of the process."""

    residual: Array
    leverage: Array
    variance: Array
    alpha: Array  # Py, where P is `left_out`
    precision: Array  # Pᵢᵢ
    own: Array  # the variance of the error of one copy
    noise: Array  # that of a new observation there
    scale: Array  # a local factor on the variances, which owes nothing to the row itself


class Loadings(NamedTuple):
    """How f at some points depends on the rows, in the unit of the process."""

    mean: Array  # (count,)
    explained: Array  # Rk: (count, rows)
    added: Array  # (count, weights + hyperparameters)


def place_of(model: Model) -> int:
    """The number of the term that the process belongs to."""
    return [isinstance(term, Auto) for term in model.basis.terms].index(True)


def process_of(model: Model) -> Process:
    process = model.priors[place_of(model)]
    assert isinstance(process, Process)
    return process


def columns_of(model: Model, X: Array) -> Array:
    """The columns of X that the process reads, with any longitude from 0 to 360."""
    term = cast(Auto, model.basis.terms[place_of(model)])
    columns = X[:, np.array(term.reads)]
    for k in map(term.reads.index, term.on_sphere[:1]):
        columns = put(columns, (slice(None), k), columns[:, k] % 360)
    return columns


def points_of(model: Model, X: Array) -> Points:
    """Rows of X in the frame of the model's process."""
    return process_of(model).points(columns_of(model, X))


def with_process(model: Model, process: Process) -> Model:
    place = place_of(model)
    return model._replace(priors=(*model.priors[:place], process, *model.priors[place + 1 :]))


def design_of(model: Model, X: Array) -> Array:
    """The features of the other terms, as (count, size), less any reference levels."""
    parts = [term.features(X).T for term in model.basis.terms if not isinstance(term, Auto)]
    used = np.logical_or(*model.directions())
    return xp.concatenate([X[:, :0], *parts], axis=1) * used[None, :].astype(float)


def observed_of(model: Model, rows: Rows, outlying: Array) -> Observed:
    """Rows as the process sees them."""
    process, columns = process_of(model), columns_of(model, rows.X)
    known = outlying + (0 if rows.error_variance is None else rows.error_variance)
    known = known / process.scale**2 + process.doubt(columns)
    return Observed(
        process.points(columns), rows.counts, known, numbered(columns.T), 0 * rows.counts
    )


def weight_precisions(model: Model) -> Array:
    """Those of the other terms' weights. A reference level gets 1, and has no feature."""
    each = [
        xp.full(term.size, prior.precision if isinstance(prior, Isotropic) else 0.0)
        for prior, term, _ in model.parts
    ]
    unused = ~np.logical_or(*model.directions())
    return xp.concatenate(each) * process_of(model).scale ** 2 + unused.astype(float)


def evidence_of(model: Model, rows: Rows, weight_root: Array, of_rows: Array) -> Array:
    """The log evidence, given the terms of it that depend on the covariance of the rows."""
    flat, precisions = model.directions()[0].sum(), weight_precisions(model)
    of_weights = xp.log(
        abs(xp.diag(weight_root)) * xp.sqrt(xp.where(precisions > 0, precisions, 1))
    )
    unit = (rows.counts.sum() - flat) * xp.log(process_of(model).scale)
    return of_rows + of_weights.sum() - 0.5 * (len(rows.y) - flat) * np.log(2 * np.pi) - unit


@kernel(mode="numpy")
def solve(model: Model, rows: Rows, outlying: Array, offset: Array) -> Solution:
    """Condition on some rows. It costs their number cubed."""
    process, observed = process_of(model), observed_of(model, rows, outlying)
    values, tangents = of_observations(process, observed)
    root = linalg.invert(linalg.cholesky(values), exact=False)
    seen, precisions = linalg.product(root, design_of(model, rows.X)), weight_precisions(model)
    upper = xp.linalg.qr(xp.concatenate([seen, xp.diag(xp.sqrt(precisions))]), mode="r")
    weight_root = linalg.invert(upper.T, exact=True)

    def coefficients(responses: Array) -> tuple[Array, Array]:
        whitened = linalg.product(root, responses)
        beta = weight_root.T @ (weight_root @ (seen.T @ whitened))
        return linalg.product(root.T, whitened - seen @ beta), beta

    y = ((rows.y - offset) / process.scale)[:, None]
    alpha, beta = coefficients(y)
    by_slopes = coefficients(tangents(alpha.T) @ process.uncertainty)
    of_rows = xp.log(xp.diag(root)).sum() - 0.5 * (y * alpha).sum() + of_copies(process, observed)
    log_evidence = evidence_of(model, rows, weight_root, of_rows)
    alpha, beta = (xp.hstack(pair) for pair in zip((alpha, beta), by_slopes, strict=True))
    return Solution(observed.points, root, seen, weight_root, alpha, beta, log_evidence)


def loadings(fit: ProcessPosterior, cross: Array, slopes: Array, design: Array) -> Loadings:
    """From the covariances with the rows, their `tangents` along α, and the other features."""
    found, process = fit.solution, process_of(fit.model)
    fitted, explained = cross @ found.alpha + design @ found.beta, cross @ found.root.T
    by_weights = (design - explained @ found.seen) @ found.weight_root.T
    by_parameters = slopes @ process.uncertainty[: slopes.shape[1]] - fitted[:, 1:]
    return Loadings(fitted[:, 0], explained, xp.concatenate([by_weights, by_parameters], axis=1))


def loadings_at(fit: ProcessPosterior, points: Points, design: Array) -> Loadings:
    values, tangents = process_of(fit.model).covariance(points, fit.solution.points)
    return loadings(fit, values, tangents(fit.solution.alpha[None, :, 0]), design)


def left_out(found: Solution) -> Array:
    """The matrix P whose product with y is α. Row i, left out, has residual αᵢ / Pᵢᵢ."""
    flat = found.weight_root @ found.seen.T @ found.root
    return linalg.product(found.root.T, found.root) - flat.T @ flat


@kernel(mode="numpy")
def at_rows(fit: ProcessPosterior) -> AtRows:
    model, found, process = fit.model, fit.solution, process_of(fit.model)
    rows, precision = observed_of(model, fit.rows, fit.outlying), left_out(found)
    own, together = rows.own_variance(process), rows.sites[:, None] == rows.sites[None, :]
    errors = xp.diag(own / rows.counts) + xp.where(
        together, process.error("site", rows.points)[:, None], 0
    )
    # The errors e = y - f have the posterior mean Eα, and the covariance E - EPE.
    spread = errors @ precision if "site" in process.parts else xp.diag(errors)[:, None] * precision
    variance, alpha = xp.diag(errors) - (spread * errors).sum(axis=1), found.alpha[:, 0]
    of_errors = own, process.noise(rows.points), xp.ones(len(own))
    return AtRows(
        errors @ alpha, 1 - xp.diag(spread), variance, alpha, xp.diag(precision), *of_errors
    )
