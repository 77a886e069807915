"""The posterior over the weights when rows are far fewer, with nothing of size M × M.

Let B be the proper features scaled by D, and QT the QR factorisation of the flat ones. With LLᵀ
the covariance I + B̃B̃ᵀ of the rows, where B̃ = (I - QQᵀ)B, the whitened proper weights have
covariance I - GᵀG, for G = L⁻¹B̃. Given them, the flat weights follow by least squares. With
C = I - (L + I)⁻ᵀ, the matrix I - GᵀCG is a root of that covariance.
"""

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.padding import power_above
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.belief import Belief, judge, natural_magnitude
from jbayes._solvers.dense.deflation import Deflation
from jbayes._solvers.dense.evidence import Problem, gaussian_log_evidence, whitening
from jbayes._solvers.dense.summary import Summary
from jbayes._solvers.dense.triangles import invert
from jbayes.basis._kernel import Kernel

_SHORTEST = 32
# With fewer functions than this, or than so many for each row, the M × M posterior is cheap enough
# to form, and quicker to ask.
_NARROWEST, _FUNCTIONS_PER_ROW = 256, 2


def few_length(rows: int) -> int:
    """The length to pad to: a power of two or, since costs grow as its cube, a quarter less."""
    size = max(power_above(rows), _SHORTEST)
    return 3 * size // 4 if 128 < rows <= 3 * size // 4 else size


def has_room(model: Model, rows: int) -> bool:
    """Whether the rows are few enough, and the prior's weights independent."""
    if model.basis.size < max(_NARROWEST, _FUNCTIONS_PER_ROW * few_length(rows)):
        return False
    flat, proper = model.directions()
    is_plain = not model.is_rotated and not any(isinstance(t, Kernel) for t in model.basis.terms)
    return is_plain and bool((flat | proper).all() and flat.sum() < rows)


def _projected(flat: Array, rows: Array) -> tuple[Array, Array, Array]:
    """The rows with the flat features regressed out, the coefficients of that, and T⁻¹."""
    if not flat.shape[1]:
        return rows, rows[:0], jnp.zeros((0, 0))
    span, upper = jnp.linalg.qr(flat)
    inverse, along = invert(upper.T, exact=True).T, span.T @ rows
    return rows - span @ along, inverse @ along, inverse


def condition(summary: Summary, problem: Problem, model: Model) -> Belief:
    """The posterior, for a model whose hyperparameters are all numbers, from the root alone."""
    (log_scale, log_noise), is_flat = whitening(model), model.directions()[0]
    flat, scale = np.flatnonzero(is_flat), jnp.where(is_flat, 0, jnp.exp(log_scale))
    assert problem.root is not None
    features, count = problem.root[:, flat], len(problem.root)
    rows, along, inverse_flat = _projected(features, problem.root[:, :-1] * scale[None, :])
    y, level, _ = _projected(features, problem.root[:, -1:])
    lower = jax.lax.linalg.cholesky(rows @ rows.T + jnp.eye(count), symmetrize_input=False)
    inverse = invert(lower, exact=False)
    seen, y = inverse @ rows, inverse @ y[:, 0]
    whitened, misfit, deviation = y @ seen, y @ y + problem.floor, jnp.exp(log_noise / 2)
    half_log_det = jnp.log(jnp.diag(lower)).sum() - jnp.log(jnp.abs(jnp.diag(inverse_flat))).sum()
    evidence = gaussian_log_evidence(problem.freedom, log_noise, misfit, half_log_det)

    # No variance falls by a larger factor than the trace of the rows' covariance.
    magnitude = natural_magnitude(model, problem.magnitude)
    inflation = magnitude[:-1] * (scale**2).at[flat].set((inverse_flat**2).sum(axis=1))
    cancellation = jnp.sqrt(magnitude[-1] / jnp.maximum(misfit, problem.freedom * deviation**2))
    border = deviation * (-along.T).at[flat].set(inverse_flat.T)
    core = jnp.eye(count) - invert(lower + jnp.eye(count), exact=False).T
    return Belief(
        model=model,
        mean=problem.anchor + (scale * whitened).at[flat].set(level[:, 0] - along @ whitened),
        root=Deflation(deviation * scale, border, seen, core, tuple(flat.tolist())),
        covariance=None,
        df=None,
        log_evidence=evidence + problem.log_share / 2,
        effective_size=len(flat) + count - jnp.vdot(inverse, inverse),
        mean_square=misfit / summary.totals.mass,
        residual_squares=((y @ inverse) ** 2).sum(),
        **judge(evidence, inflation, cancellation, is_flat, summary),
    )
