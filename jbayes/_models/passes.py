"""From rows to a posterior, in as few passes as the unknowns allow."""

import functools

import numpy as np

from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._models import diagnose, few_rows, pruning, revisit
from jbayes._models.estimate import POLISHED, SMALL_QR, USUAL, Goal, estimate
from jbayes._models.revisit import Data
from jbayes._models.solve import Effort, solve
from jbayes._parameters.learn import Learn
from jbayes._parameters.space import fill, unknowns
from jbayes._runtime.kernel import kernel
from jbayes._runtime.padding import bucket
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace, is_traced, namespace
from jbayes._solvers.dense.belief import Belief
from jbayes._solvers.dense.gather import gather, root_is_cheap
from jbayes._solvers.dense.rows import Errors, Rows
from jbayes._tables.columns import Columns
from jbayes.basis import Constant

# Up to this many rows, a small search is one call.
_FEW_ROWS = 1024
_ROUGHLY = Goal(tolerance=1e-2, settled=1e-2)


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
    data = data.padded(bucket(len(data.rows.y), _FEW_ROWS))
    belief, sound = _small_search.fetched(small=False)(data, spec, restarts=restarts)
    if not np.asarray(sound):
        return None
    diagnose.check_ranges(spec, belief.low, belief.high, columns)
    return belief


def _in_one_pass(
    data: Data, spec: Model, columns: Columns, goal: Goal, restarts: int | None = None
) -> Belief:
    """The posterior of a shaped model whose statistics depend on no unknown."""
    length, searches, known = len(data.rows.y), bool(unknowns(spec)), spec
    if searches:  # A pass has no use for the unknowns, but cannot compute with them in place.
        known = spec._replace(priors=fill(spec.priors, [np.ones(())] * len(unknowns(spec.priors))))
    read = functools.partial(revisit.summarise, data, known)
    # A search tries the Gram matrix first, unless there are fewer rows than features.
    root = 2 * length <= spec.basis.size if searches else root_is_cheap(length, spec.basis.size)
    summary = few_rows.summarise(data, known) if few_rows.suits(spec, length) else read(root=root)
    diagnose.check_features(summary, data.rows)
    return estimate(summary, spec, columns, lambda: read(root=True), goal, restarts)


def _pilot(data: Data, spec: Model, columns: Columns) -> Belief:
    """A rough fit, with the basis at its start and the errors as mere weights."""
    box = gather(data.rows, Constant(), data.offset, root=False)
    diagnose.check_data(box, spec, columns)
    held = revisit.shaped(revisit.pilot_model(spec, box.high - box.low))
    if data.std_error is None:
        return _in_one_pass(data, held, columns, _ROUGHLY)
    xp, squares = namespace(data.std_error), data.std_error.astype(float) ** 2
    typical = xp.median(squares)
    typical = xp.where(typical > 0, typical, xp.maximum(squares.mean(), 1e-100))
    errors, held = Errors(data.std_error, typical), held._replace(noise=Learn())
    read = functools.partial(gather, data.rows, held.basis, data.offset, errors=errors)
    return estimate(read(root=False), held, columns, lambda: read(root=True), _ROUGHLY)


def _in_many_passes(
    data: Data, spec: Model, columns: Columns, goal: Goal, restarts: int | None
) -> Belief:
    pilot, size, settled = _pilot(data, spec, columns), spec.basis.size, goal.settled or 1e-10

    def attempt(exact: bool) -> Belief:
        model, converged = revisit.climb(data, spec, pilot, settled, Effort(exact, restarts))
        found = revisit.shaped(pruning.reopened(spec, model))
        belief = _in_one_pass(data, found, columns, goal._replace(settled=None))
        return belief._replace(converged=belief.converged & converged)

    if size <= SMALL_QR and root_is_cheap(len(data.rows.y), size):
        return attempt(exact=True)
    belief = attempt(exact=False)
    lost = not is_traced(belief.error) and not belief.converged and belief.error > TOLERANCE
    return attempt(exact=True) if lost else belief


def from_rows(
    rows: Rows,
    spec: Model,
    columns: Columns,
    std_error: Array | None = None,
    *,
    goal: Goal = USUAL,
    restarts: int | None = None,
) -> Belief:
    """The posterior of one output."""
    diagnose.check_noise(spec, std_error)
    origin, offset = middle(rows, spec.basis)
    data, spec = Data(rows, std_error, offset), centred(spec, origin)
    if revisit.needs_rows(spec, std_error is not None):
        return _in_many_passes(data, spec, columns, goal, restarts)
    spec = revisit.shaped(spec)
    if goal == USUAL and unknowns(spec) and (belief := _in_one_call(data, spec, columns, restarts)):
        return belief
    return _in_one_pass(data, spec, columns, goal, restarts)
