"""From rows to a posterior, in as few passes as the unknowns allow."""

import functools
from typing import Any

import numpy as np

from jbayes._foundation.blocks import bucket, padded
from jbayes._foundation.columns import Columns
from jbayes._foundation.kernel import kernel
from jbayes._foundation.learn import Learn
from jbayes._foundation.precision import TOLERANCE
from jbayes._foundation.trees import Array, in_trace, is_traced, namespace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.gather import gather, root_is_cheap
from jbayes._gaussian.model import Model
from jbayes._gaussian.rows import Errors, Rows
from jbayes._inference.parameters import fill, unknowns
from jbayes._models import diagnose, pruning, revisit
from jbayes._models.centring import allowed_centring, centre, middle
from jbayes._models.estimate import POLISHED, SMALL_QR, estimate
from jbayes._models.revisit import Data
from jbayes._models.solve import Effort, solve
from jbayes.basis import Constant

# Up to this many rows, a small search is one call.
_FEW_ROWS = 1024


@kernel("restarts")
def _small_search(data: Data, spec: Model, *, restarts: int | None) -> tuple[Belief, Array]:
    """A whole small fit in one call, and whether it needs no second look."""
    summary = revisit.summarise(data, spec, root=False)
    belief, graded = solve(summary, spec, POLISHED, effort=Effort(False, restarts))
    sound = belief.determined & (belief.error <= TOLERANCE) & ~graded
    return belief._replace(summary=summary), sound


def _in_one_call(data: Data, spec: Model, columns: Columns, restarts: int | None) -> Belief | None:
    """The posterior of a search so small that calls cost more than arithmetic, if all is well."""
    if (
        in_trace()
        or data.std_error is not None
        or not all(isinstance(a, np.ndarray) for a in data.rows)
    ):
        return None
    if len(data.rows.y) > _FEW_ROWS or spec.basis.size > min(SMALL_QR, len(data.rows.y)):
        return None
    (weight, X, y), size = data.rows, bucket(len(data.rows.y), _FEW_ROWS)
    rows = Rows(padded(weight, 0, size, 0), padded(X, 0, size), padded(y, 0, size))
    belief, sound = _small_search(data._replace(rows=rows), spec, restarts=restarts)
    if not np.asarray(sound):
        return None
    if belief.summary and any(prior.has_shape for prior in spec.priors):
        diagnose.check_data(belief.summary, spec, columns)
    return belief


def _in_one_pass(data: Data, spec: Model, columns: Columns, **options: Any) -> Belief:
    """The posterior when the statistics depend on no unknown."""
    spec, length = revisit.shaped(spec), len(data.rows.y)
    searches = bool(unknowns(spec))
    ordinary = searches and set(options) == {"restarts"}
    if ordinary and (belief := _in_one_call(data, spec, columns, **options)):
        return belief
    # A pass has no use for the unknowns that are left, but cannot compute with them in place.
    known = spec._replace(priors=fill(spec.priors, [np.ones(())] * len(unknowns(spec.priors))))
    read = functools.partial(revisit.summarise, data, known)
    # A search tries the Gram matrix first, unless there are fewer rows than features.
    root = 2 * length <= spec.basis.size if searches else root_is_cheap(length, spec.basis.size)
    summary = read(root=root)
    diagnose.check_features(summary, data.rows)
    return estimate(summary, spec, columns, lambda: read(root=True), **options)


def _pilot(data: Data, spec: Model, columns: Columns) -> Belief:
    """A rough fit, with the basis at its start and the errors as mere weights."""
    box = gather(data.rows, Constant(), data.offset, root=False)
    diagnose.check_data(box, spec, columns)
    held, rows = revisit.pilot_model(spec, box.high - box.low), data.rows
    if data.std_error is not None:
        xp, squares = namespace(data.std_error), data.std_error.astype(float) ** 2
        typical = xp.median(squares)
        typical = xp.where(typical > 0, typical, xp.maximum(squares.mean(), 1e-100))
        held = revisit.shaped(held._replace(noise=Learn()))
        read = functools.partial(
            gather, rows, held.basis, data.offset, errors=Errors(data.std_error, typical)
        )
        return estimate(
            read(root=False), held, columns, lambda: read(root=True), settled=1e-2, tolerance=1e-2
        )
    return _in_one_pass(data, held, columns, settled=1e-2, tolerance=1e-2)


def _in_many_passes(
    data: Data,
    spec: Model,
    columns: Columns,
    *,
    settled: float = 1e-10,
    restarts: int | None = None,
    **options: Any,
) -> Belief:
    pilot, size = _pilot(data, spec, columns), spec.basis.size

    def attempt(exact: bool) -> Belief:
        model, converged = revisit.climb(data, spec, pilot, settled, Effort(exact, restarts))
        belief = _in_one_pass(data, pruning.reopened(spec, model), columns, **options)
        return belief._replace(converged=belief.converged & converged)

    if size <= SMALL_QR and root_is_cheap(len(data.rows.y), size):
        return attempt(exact=True)
    belief = attempt(exact=False)
    lost = not is_traced(belief.error) and not belief.converged and belief.error > TOLERANCE
    return attempt(exact=True) if lost else belief


def from_rows(
    rows: Rows, spec: Model, columns: Columns, std_error: Array | None = None, **options: Any
) -> Belief:
    """The posterior of one output. The options are those of `estimate`."""
    diagnose.check_noise(spec, std_error)
    origin, offset = middle(rows, spec.basis)
    spec = spec._replace(basis=allowed_centring(spec._replace(basis=centre(spec.basis, origin))))
    passes = _in_many_passes if revisit.needs_rows(spec, std_error is not None) else _in_one_pass
    return passes(Data(rows, std_error, offset), spec, columns, **options)
