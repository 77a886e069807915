"""A posterior by the fastest factorisation that keeps enough digits."""

from collections.abc import Callable

import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.space import unknowns
from jbayes._runtime.backend import xp
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, in_trace, is_traced, unless
from jbayes._solvers.dense import checks
from jbayes._solvers.dense.one_pass import OnePass
from jbayes._solvers.dense.posterior import DensePosterior
from jbayes._solvers.dense.summary import Summary, observing, with_gram
from jbayes._tables.columns import Columns

# Up to this many weights, one QR costs too little to try the Gram matrix first.
SMALL_QR = 48
# A scan of the Gram matrix can miss an optimum if features differ this much in squared length.
_GRADED = 1e9


def _is_graded(solver: OnePass) -> Array:
    lengths = xp.asarray(solver.problem.magnitude)[:-1]
    return lengths.max() / _GRADED > xp.where(lengths > 0, lengths, np.inf).min()


def fit_accurately(
    summary: Summary,
    spec: Model,
    columns: Columns,
    fit: Callable[[OnePass, Model], DensePosterior],
    regather: Callable[[], Summary] | None,
    tolerance: float = TOLERANCE,
) -> DensePosterior:
    """Fit from the Gram matrix, and again from its root if that lost digits.

    Args:
        summary: The statistics.
        spec: The model, perhaps with unknowns.
        columns: For error messages.
        fit: Learns any unknowns, and conditions on the statistics.
        regather: Reads the rows again for a root, if they are at hand.
        tolerance: The relative error that is allowed.
    """
    checks.check_data(summary, spec, columns)
    is_small, searches = spec.basis.size <= SMALL_QR, bool(unknowns(spec))
    spec = observing(spec, summary)
    if summary.gram is None:
        found = fit(OnePass.of(summary, spec), spec)
        if found.error <= min(tolerance, TOLERANCE):
            return found
        summary = with_gram(summary)

    def with_root() -> Summary:
        nonlocal summary
        found = regather() if summary.root is None and regather else summary
        # What a traced branch gathers cannot be kept outside it.
        summary = summary if is_traced(found) else found
        return found

    def by_qr() -> DensePosterior:
        return fit(OnePass.of(with_root(), spec, exact=True), spec)._replace(summary=summary)

    if summary.root is not None and is_small and not (searches and in_trace()):
        found = by_qr()
    else:
        found = fit(solver := OnePass.of(summary, spec), spec)
        accurate = xp.asarray(found.error) <= tolerance
        if summary.root is None and regather is None:
            checks.require_digits(accurate)
            return found._replace(converged=found.converged & accurate)
        if is_small and searches:
            accurate &= ~_is_graded(solver)
        found = unless(accurate, found, by_qr)
    checks.check_determined(found, spec, columns, with_root)
    return found._replace(summary=summary)
