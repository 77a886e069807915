"""From rows to a posterior, by the fastest route that keeps enough digits."""

import functools
from collections.abc import Callable

import jax
import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.precision import TOLERANCE
from jbayes._foundation.trees import Array, namespace, unless
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.evidence import absorbs_offset
from jbayes._gaussian.gather import Rows, gather, root_is_cheap
from jbayes._gaussian.model import Model
from jbayes._gaussian.summary import Summary
from jbayes._gaussian.tiling import is_small
from jbayes._models import diagnose
from jbayes._models.solve import solve
from jbayes.basis._base import Basis, constant_term, side_by_side
from jbayes.basis._polynomial import Linear
from jbayes.prior import Flat

# Centring needs only a rough middle, which this many rows supply.
_SAMPLE = 4096
# Up to this size QR costs too little to try the Gram matrix first.
_ALWAYS_EXACT = 48
# Up to this size a search can afford to polish its optimum to rounding error.
_CHEAP_STEPS = 256


def middle(rows: Rows, basis: Basis) -> tuple[Array | None, Array]:
    """A central value of each column and of y. Only a basis with a constant can use them."""
    if constant_term(basis) is None:
        return None, np.zeros(())
    xp = namespace(*rows)
    weight, X, y = (array[:: 1 + len(array) // _SAMPLE].astype(float) for array in rows)
    weight, y = xp.where(xp.isnan(y), 0, weight), xp.where(xp.isnan(y), 0, y)
    share = weight / xp.maximum(weight.sum(), 1e-300)
    found = share @ X, xp.asarray(share @ y)
    return found if xp is np else jax.lax.stop_gradient(found)


def centre(basis: Basis, origin: Array | None) -> Basis:
    """Every term measured from `origin`; or, for None, as the user wrote it."""
    return side_by_side([term.centred(origin) for term in basis.terms])


def allowed_centring(model: Model) -> Basis:
    """The model's basis, keeping only the centring that leaves the model unchanged."""
    absorbed, priors = absorbs_offset(model), model.priors * len(model.basis.terms)
    return side_by_side(
        [
            term
            if absorbed and (isinstance(prior, Flat) or isinstance(term, Linear))
            else term.centred(None)
            for term, prior in zip(model.basis.terms, priors, strict=False)
        ]
    )


def estimate(
    summary: Summary,
    spec: Model,
    columns: Columns,
    regather: Callable[[], Summary] | None,
    *,
    tolerance: float = TOLERANCE,
    settled: float | None = None,
) -> Belief:
    """The posterior: from the Gram matrix, and again from its root if that lost digits.

    `regather` rereads the rows for a root, if the summary has none and the rows are at hand.
    The search stops when it expects to gain less than `settled` in log evidence.
    """
    settled = settled or (1e-14 if spec.basis.size <= _CHEAP_STEPS else 1e-8)
    diagnose.check_data(summary, spec, columns)
    with_root = functools.cache(regather) if regather and summary.root is None else lambda: summary

    run = solve.sized(small=is_small(spec.basis.size, spec.basis.size))

    def exactly() -> Belief:
        return run(with_root(), spec, settled, exact=True)

    if summary.root is not None and spec.basis.size <= _ALWAYS_EXACT:
        belief = exactly()
    else:
        belief = run(summary, spec, settled, exact=False)
        accurate = belief.error <= tolerance
        if summary.root is None and regather is None:
            diagnose.require_digits(accurate)
            return belief._replace(converged=belief.converged & accurate)
        belief = unless(accurate, belief, exactly)
    diagnose.check_determined(belief, spec, columns, with_root)
    return belief


def from_rows(rows: Rows, spec: Model, columns: Columns, **accuracy: float) -> Belief:
    """The posterior of one output."""
    origin, offset = middle(rows, spec.basis)
    basis = allowed_centring(spec._replace(basis=centre(spec.basis, origin)))
    spec = spec._replace(basis=basis)
    summary = gather(rows, basis, offset, root=root_is_cheap(len(rows.y), basis.size))
    diagnose.check_features(summary, rows)
    return estimate(
        summary, spec, columns, lambda: gather(rows, basis, offset, root=True), **accuracy
    )
