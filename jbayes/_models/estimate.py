"""From rows to a posterior, by the fastest route that keeps enough digits."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbayes._foundation.blocks import bucket, padded
from jbayes._foundation.columns import Columns
from jbayes._foundation.kernel import kernel
from jbayes._foundation.learn import Learn, is_learned
from jbayes._foundation.precision import TOLERANCE
from jbayes._foundation.trees import Array, in_trace, is_traced, namespace, unless
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.gather import gather, root_is_cheap
from jbayes._gaussian.model import Model
from jbayes._gaussian.rows import Errors, Rows
from jbayes._gaussian.summary import Summary
from jbayes._gaussian.tiling import is_small
from jbayes._inference.parameters import unknowns
from jbayes._models import diagnose, pruning, revisit
from jbayes._models.centring import allowed_centring, centre, middle
from jbayes._models.revisit import Data
from jbayes._models.solve import Effort, solve
from jbayes.basis import Constant

# Up to this size, one QR costs too little to try the Gram matrix first.
_SMALL_QR = 48
# Up to this size a search can afford to polish its optimum to rounding error.
_CHEAP_STEPS, _POLISHED = 256, 1e-13
# Up to this many rows, a small fit is one call.
_FEW_ROWS = 1024


def estimate(
    summary: Summary,
    spec: Model,
    columns: Columns,
    regather: Callable[[], Summary] | None,
    *,
    tolerance: float = TOLERANCE,
    settled: float | None = None,
    restarts: int | None = None,
    prompt: bool = False,
) -> Belief:
    """The posterior: from the Gram matrix, and again from its root if that lost digits.

    `regather` rereads the rows for a root, if the summary has none and the rows are at hand.
    The search stops when it expects to gain less than `settled` in log evidence. `prompt` puts a
    short compilation before a fast search.
    """
    size, searches = spec.basis.size, bool(unknowns(spec))
    settled = settled or (_POLISHED if size <= _CHEAP_STEPS else 1e-8)
    run = solve.sized(small=is_small(size, size) and (prompt or not searches))
    diagnose.check_data(summary, spec, columns)
    kept = [summary]

    def with_root() -> Summary:
        if kept[0].root is None and regather:
            found = regather()
            kept[0] = kept[0] if is_traced(found) else found
            return found
        return kept[0]

    def exactly() -> Belief:
        return run(with_root(), spec, settled, effort=Effort(True, restarts))[0]

    if summary.root is not None and size <= _SMALL_QR and not searches:
        belief = exactly()
    else:
        belief, graded = run(summary, spec, settled, effort=Effort(False, restarts))
        error, graded = (
            (belief.error, graded) if is_traced(graded) else jax.device_get((belief.error, graded))
        )
        accurate = error <= tolerance
        if summary.root is None and regather is None:
            diagnose.require_digits(accurate)
            return belief._replace(converged=belief.converged & accurate, summary=summary)
        belief = unless(accurate & ~graded if size <= _SMALL_QR else accurate, belief, exactly)
    diagnose.check_determined(belief, spec, columns, with_root)
    return belief._replace(summary=kept[0])


@kernel("restarts")
def _small_search(data: Data, spec: Model, *, restarts: int | None) -> tuple[Belief, Array]:
    """A whole small fit in one call, and whether it needs no second look."""
    summary = revisit.summarise(data, spec, root=False)
    belief, graded = solve(summary, spec, _POLISHED, effort=Effort(False, restarts))
    return belief._replace(summary=summary), belief.determined & (
        belief.error <= TOLERANCE
    ) & ~graded


def _in_one_call(data: Data, spec: Model, columns: Columns, restarts: int | None) -> Belief | None:
    """The posterior of a search so small that calls cost more than arithmetic, if all is well."""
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
    small = (
        spec.basis.size <= min(_SMALL_QR, length)
        and length <= _FEW_ROWS
        and set(options) == {"restarts"}
    )
    on_host = not in_trace() and all(isinstance(array, np.ndarray) for array in data.rows)
    if (
        searches
        and small
        and on_host
        and data.std_error is None
        and (belief := _in_one_call(data, spec, columns, **options))
    ):
        return belief
    read = functools.partial(revisit.summarise, data, spec)
    if data.std_error is not None:
        read = functools.partial(revisit.summarise, data, _with_known_noise(spec))
    # A search tries the Gram matrix first, unless there are fewer rows than features.
    root = 2 * length <= spec.basis.size if searches else root_is_cheap(length, spec.basis.size)
    summary = read(root=root)
    diagnose.check_features(summary, data.rows)
    return estimate(summary, spec, columns, lambda: read(root=True), **options)


def _with_known_noise(spec: Model) -> Model:
    """`spec` without the unknowns that a pass has no use for."""
    return spec._replace(
        priors=tuple(
            jax.tree.map(
                lambda a: np.ones(()) if is_learned(a) else a, spec.priors, is_leaf=is_learned
            )
        )
    )


def _pilot(data: Data, spec: Model, columns: Columns) -> Belief:
    """A rough fit, with the basis at its start and the errors as mere weights."""
    box = gather(data.rows, Constant(), data.offset, root=False)
    diagnose.check_data(box, spec, columns)
    held, rows = revisit.pilot_model(spec, box.high - box.low), data.rows
    if data.std_error is not None:
        xp, squares = namespace(data.std_error), data.std_error.astype(float) ** 2
        typical = xp.maximum(squares.mean(), 1e-100)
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

    if size <= _SMALL_QR and root_is_cheap(len(data.rows.y), size):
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
