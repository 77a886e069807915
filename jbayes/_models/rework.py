"""Adding rows to a posterior, and taking them away, with its hyperparameters held."""

from typing import NamedTuple, cast

import jax
import numpy as np

from jbayes._model.model import Model
from jbayes._models import diagnose, few_rows
from jbayes._models.estimate import estimate
from jbayes._models.revisit import total_noise
from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import require
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace, namespace
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.gather import gather, root_is_cheap
from jbayes._solvers.dense.predict import Field, field_moments, moments_at
from jbayes._solvers.dense.rows import Errors, Rows
from jbayes._solvers.dense.summary import Summary, added, with_gram, with_root
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._tables.columns import Columns
from jbayes.basis import Kernel
from jbayes.basis._sites import Sites
from jbayes.prior._spectral import Spectral, sines

# New rows may come this many lengthscales from the edge of a box that `Auto` chose.
_LEAST_ROOM = 0.75
# A row with less than this share of its variance left to the others is fitted by itself alone.
_ALONE = 1e-12

_added = jax.jit(added)


def require_known_noise(belief: Belief | LatticeBelief, std_error: Array | None) -> None:
    """Refuse measurement errors where the noise was integrated out."""
    if std_error is not None and belief.df is not None:
        raise InputError(
            "std_error needs a noise variance to add to, and this fit integrated that out; fit "
            "with noise_variance=jb.Learn(), or with std_error."
        )


def update(belief: Belief, rows: Rows, std_error: Array | None, columns: Columns) -> Belief:
    """The posterior after more rows."""
    old = belief.summary
    spec = belief.model._replace(noise=None) if belief.df is not None else belief.model
    assert old is not None
    require_known_noise(belief, std_error)
    diagnose.check_noise(spec, std_error)
    if old.gram is None and (few := few_rows.extended(old, rows, std_error, spec)):
        diagnose.check_features(few, rows)
        found = estimate(few, spec, columns, None)
    else:
        found = _from_sums(with_gram(old), belief.error, rows, std_error, spec, columns)
    return found._replace(converged=found.converged & belief.converged)


def _from_sums(
    old: Summary, error: Array, rows: Rows, std_error: Array | None, spec: Model, columns: Columns
) -> Belief:
    errors = None if std_error is None else Errors(std_error, total_noise(spec))

    def merged(root: bool) -> Summary:
        new = gather(rows, old.basis, old.offset, root=root, errors=errors)
        diagnose.check_features(new, rows)
        # The old Gram matrix was accurate enough for the old posterior, which was wider.
        before = with_root(old) if root and old.root is None else old
        return (added if namespace(before.gram, new.gram) is np else _added)(before, new)

    needed = not in_trace() and error > TOLERANCE
    root = old.root is not None and (needed or root_is_cheap(len(rows.y), spec.basis.size))
    return estimate(merged(root), spec, columns, lambda: merged(True))


def require_in_reach(old: Belief, new: Belief, columns: Columns) -> None:
    """Refuse new rows that lie beyond what the basis that `Auto` chose can model."""
    for number, (prior, term, _) in enumerate(() if in_trace() else old.model.parts):
        later = new.model.basis.terms[number]
        if isinstance(term, Kernel) and isinstance(later, Kernel):
            missed = np.asarray(cast(Spectral, prior).variance) * np.array(
                [term.missed, later.missed]
            )
            if missed[1] > 2 * missed[0] + 0.25 * np.asarray(old.model.noise):
                raise InputError(
                    "The new rows lie too far from the old for the basis that Auto chose; fit "
                    "again on all the rows."
                )
        for k, sine in enumerate(sines(term) if isinstance(prior, Spectral) else ()):
            edges, index = np.array([sine.low, sine.high]), sine.index
            before, after = (
                abs(edges - [np.asarray(b.low)[index], np.asarray(b.high)[index]])
                for b in (old, new)
            )
            length = np.broadcast_to(cast(Spectral, prior).lengthscale, len(term.reads))[k]
            if (after < _LEAST_ROOM * np.minimum(length, before)).any():
                raise InputError(
                    f"The new rows reach too far beyond the old in column {columns.key(index)!r} "
                    "for the basis that Auto chose. Fit again, with Auto(bounds=...) covering all "
                    "the rows to come."
                )


class Omitted(NamedTuple):
    """φᵀw at each row, had that row been left out."""

    mean: Array
    variance: Array
    weight: Array  # of the row; 0 if it is missing
    misfit: Array  # what the row adds to the penalised sum of squares, in units of the noise


def without_each_row(rows: Rows, mean: Array, own: Array, noise: Array) -> Omitted:
    """Take each row out of the mean and the variance, `own`, that φᵀw has there."""
    weight, _, y = rows
    xp = namespace(mean, weight, y, noise)
    weight = xp.where(xp.isnan(y), 0, weight.astype(float))
    residual = xp.where(xp.isnan(y), 0, y.astype(float) - mean)
    left = 1 - weight * own / noise
    require(
        left > -1e-6, "These are not the rows that were fitted; loo needs those, or some of them."
    )
    alone, left = left < _ALONE, xp.maximum(left, _ALONE)
    return Omitted(
        xp.where(alone, mean, mean - residual * (1 - left) / left),
        xp.where(alone, xp.inf, own / left),
        weight,
        weight * residual**2 / (left * noise),
    )


def leave_one_out(
    belief: Belief, rows: Rows, std_error: Array | None
) -> tuple[Array, Array, Array | None]:
    """The mean, squared scale and degrees of freedom of each row, predicted without it."""
    require_known_noise(belief, std_error)
    if std_error is None and belief.summary and belief.summary.noise is not None:
        raise InputError("The model was fitted with std_error; give loo the same errors.")
    rows = rows.listed()
    field, sites, zero = Field.of(belief), Sites((rows.X,)), np.zeros(())
    resolved = field._replace(unresolved=field.unresolved._replace(parts=()))
    # The leverage is subtracted from 1, so it needs every digit.
    mean, own = field_moments(
        resolved, sites, zero, triangular=not belief.model.is_rotated, exact=True
    )
    errors = 0 if std_error is None else std_error.astype(float) ** 2
    noise = total_noise(belief.model) if field.unresolved.parts else belief.model.noise.clip(1e-100)
    noise = noise if in_trace() else np.asarray(noise)
    beside = (
        moments_at(belief, sites, belief.model.noise)[1] - own if field.unresolved.parts else noise
    )
    mean, variance, weight, standardised = without_each_row(rows, mean, own, noise + errors)
    square, xp = variance + beside + errors, namespace(mean)
    if belief.df is None:
        return mean, square, None
    before = belief.df if in_trace() else np.asarray(belief.df)
    df = xp.maximum(before - weight, 1e-300)
    rest = xp.maximum(before - standardised, 0)
    return (
        mean,
        xp.where(
            xp.isinf(square) | (before <= weight), xp.inf, square * xp.minimum(rest / df, 1e100)
        ),
        df,
    )
