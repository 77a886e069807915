"""The evidence and the posterior when rows are far fewer than weights, with nothing M × M.

Let B be the proper features scaled by D, and QT the QR factorisation of the flat ones. With LLᵀ
the covariance I + B̃B̃ᵀ of the rows, where B̃ = (I - QQᵀ)B, the whitened proper weights have
covariance I - GᵀG, for G = L⁻¹B̃. Given them, the flat weights follow by least squares. With
C = I - (L + I)⁻ᵀ, the matrix I - GᵀCG is a root of that covariance.

The statistics are then the weighted rows themselves: a `Summary` with a root and no Gram matrix.
"""

from typing import NamedTuple

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._runtime import linalg
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.padding import padded, power_above
from jbayes._runtime.trees import Array, in_trace, to_numpy
from jbayes._solvers.dense.deflation import Deflation
from jbayes._solvers.dense.evidence import Problem, Whitening, gaussian_log_evidence
from jbayes._solvers.dense.gather import ends, root_of_rows
from jbayes._solvers.dense.posterior import DensePosterior, natural_magnitude, reliability
from jbayes._solvers.dense.summary import Summary, added, weigh
from jbayes._solvers.dense.triangles import factorise
from jbayes.basis._base import Basis
from jbayes.basis._sites import column_squares

# Rows are padded to at least this many.
_SHORTEST = 32
# With fewer functions than this, the M × M posterior is cheap to form, and quicker to ask.
_NARROWEST = 256
# The same holds with fewer functions than this for each row.
_FUNCTIONS_PER_ROW = 2


def few_length(rows: int) -> int:
    """The length to pad to: a power of two or, since costs grow as its cube, a quarter less."""
    size = max(power_above(rows), _SHORTEST)
    return 3 * size // 4 if 128 < rows <= 3 * size // 4 else size


def suits(model: Model, rows: int) -> bool:
    """Whether the rows are few enough, and the prior's weights independent.

    Under a trace the Gram matrix is always needed, since it carries the derivatives.
    """
    if in_trace() or model.basis.size < max(_NARROWEST, _FUNCTIONS_PER_ROW * few_length(rows)):
        return False
    flat, proper = model.directions()
    is_plain = not (model.is_rotated or model.has_kernel)
    return is_plain and bool((flat | proper).all() and flat.sum() < rows)


@kernel()
def _gather(rows: Rows, basis: Basis, offset: Array, noise: Array | None) -> Summary:
    weight, y, totals = weigh(rows, offset, noise)
    root = root_of_rows(basis, weight, rows.X, y)
    low, high = ends(rows.X, (weight > 0)[:, None])
    return Summary(basis, offset, None, root, column_squares(root), totals, low, high, noise)


def gather(rows: Rows, basis: Basis, offset: Array, noise: Array | None) -> Summary:
    """The statistics. `noise` is the variance that the rows' known errors add to."""
    rows = jax.tree.map(fetch, rows.listed()).padded(few_length(len(rows.y)))
    return _gather.using(basis.mode_for(len(rows.y)))(rows, basis, fetch(offset), noise)


def _unpadded(root: Array | None) -> np.ndarray:
    array = np.asarray(root)
    return array[array.any(axis=1)]


def extended(old: Summary, rows: Rows, noise: Array | None, model: Model) -> Summary | None:
    """Such statistics after more rows; or None, if those would no longer be few."""
    if in_trace() or not suits(model, len(_unpadded(old.root)) + len(rows.y)):
        return None
    parts = to_numpy((old, gather(rows, old.basis, old.offset, noise)))
    both = added(*(part._replace(gram=np.zeros(()), root=None) for part in parts))
    root = np.concatenate([_unpadded(part.root) for part in parts])
    return both._replace(gram=None, root=padded(root, 0, few_length(len(root)), 0))


class ByRows(NamedTuple):
    """The factorisation of the n × n covariance of the rows."""

    half_log_det: Array
    misfit: Array
    mean: Array
    seen: Array  # G
    lower: Array  # L
    y: Array  # L⁻¹(I - QQᵀ)y
    inverse_flat: Array  # T⁻¹
    along: Array  # T⁻¹Qᵀ[B, y]: the least-squares coefficients on the flat features

    def leverage(self) -> Array:
        return column_squares(self.seen)

    def explained(self, vectors: Array) -> Array:
        seen = self.seen @ vectors
        return seen.T @ seen


class Projected(NamedTuple):
    """The rows, unscaled, with the flat features projected out."""

    rows: Array  # (I - QQᵀ)[Φ, y]
    inverse_flat: Array  # T⁻¹
    along: Array  # T⁻¹Qᵀ[Φ, y]

    @property
    def half_log_det(self) -> Array:
        return -xp.log(xp.abs(xp.diag(self.inverse_flat))).sum()


def project(problem: Problem) -> Projected:
    """The part of the factorisation that no hyperparameter enters."""
    assert problem.root is not None
    if not len(problem.flat):
        return Projected(problem.root, xp.zeros((0, 0)), problem.root[:0])
    span, upper = xp.linalg.qr(problem.root[:, problem.flat])
    inverse_flat, along = linalg.invert(upper.T, exact=True).T, span.T @ problem.root
    return Projected(problem.root - span @ along, inverse_flat, inverse_flat @ along)


@kernel("exact", mode="numpy")
def by_rows(problem: Problem, log_scale: Array, *, exact: bool) -> ByRows:
    """Factorise from the root: by QR if `exact`."""
    projected = project(problem)
    scale = xp.append(problem.mask(problem.proper) * xp.exp(log_scale), 1)[None, :]
    rows, along, count = projected.rows * scale, projected.along * scale, len(projected.rows)
    features = rows[:, :-1]
    gram, root = (None, features.T) if exact else (linalg.product(features, features.T), None)
    lower = factorise(gram, root, xp.zeros(count), xp.ones(count))
    solved = linalg.product(linalg.invert(lower, exact=exact), rows)
    seen, y = solved[:, :-1], solved[:, -1]
    half_log_det = xp.log(xp.diag(lower)).sum() + projected.half_log_det
    misfit = y @ y + problem.floor
    return ByRows(half_log_det, misfit, y @ seen, seen, lower, y, projected.inverse_flat, along)


def draw(
    problem: Problem, projected: Projected, at: Whitening, normals: Array
) -> tuple[Array, Array]:
    """The log evidence, and a draw of the weights from M + n standard normals.

    By Matheron's rule, that is a draw from the prior plus the posterior mean given what it leaves
    of y. It needs no G, and so a third of the work.
    """
    scale, deviation = problem.mask(problem.proper) * xp.exp(at.log_scale), xp.exp(at.log_noise / 2)
    features, y = projected.rows[:, :-1] * scale[None, :], projected.rows[:, -1]
    prior, errors = deviation * normals[: len(scale)], deviation * normals[len(scale) :]
    lower = linalg.cholesky(features @ features.T + xp.eye(len(y)))
    own, left = linalg.solve_lower(lower, xp.stack([y, y - features @ prior - errors], axis=1)).T
    proper = scale * (prior + linalg.solve_lower(lower, left, transposed=True) @ features)
    flat = projected.along @ xp.append(-proper, 1) + projected.inverse_flat @ prior[problem.flat]
    half_log_det = xp.log(xp.diag(lower)).sum() + projected.half_log_det
    return (
        gaussian_log_evidence(problem, half_log_det, own @ own + problem.floor, at.log_noise),
        problem.anchor + put(proper, problem.flat, flat),
    )


def trimmed(summary: Summary) -> Summary:
    """The statistics with less padding, for work that factorises them thousands of times."""
    root = _unpadded(summary.root)
    return summary._replace(root=padded(root, 0, -(-len(root) // _SHORTEST) * _SHORTEST, 0))


@kernel(mode="numpy")
def condition(
    summary: Summary, problem: Problem, model: Model, at: Whitening, factor: ByRows
) -> DensePosterior:
    """The posterior, for a model whose hyperparameters are all numbers."""
    is_flat, misfit, identity = model.directions()[0], factor.misfit, xp.eye(len(factor.lower))
    flat, scale = np.flatnonzero(is_flat), xp.where(is_flat, 0, xp.exp(at.log_scale))
    along, level, deviation = factor.along[:, :-1], factor.along[:, -1], xp.exp(at.log_noise / 2)
    log_evidence = gaussian_log_evidence(problem, factor.half_log_det, misfit, at.log_noise)
    # No variance falls by a larger factor than the trace of the rows' covariance.
    magnitude = natural_magnitude(model, problem)
    inflation = magnitude[:-1] * put(scale**2, flat, (factor.inverse_flat**2).sum(axis=1))
    cancellation = xp.sqrt(magnitude[-1] / xp.maximum(misfit, problem.freedom * deviation**2))
    border = deviation * put(-along.T, flat, factor.inverse_flat.T)
    core = identity - linalg.invert(factor.lower + identity, exact=False).T
    residuals = linalg.solve_lower(factor.lower, factor.y, transposed=True)
    return DensePosterior(
        model=model,
        summary=summary,
        mean=problem.anchor + put(scale * factor.mean, flat, level - along @ factor.mean),
        root=Deflation(deviation * scale, border, factor.seen, core, tuple(flat.tolist())),
        covariance=None,
        df=None,
        log_evidence=log_evidence,
        effective_size=len(flat) + factor.leverage().sum(),
        mean_square=misfit / summary.totals.mass,
        residual_squares=residuals @ residuals,
        **reliability(summary, model, log_evidence, inflation, cancellation),
    )
