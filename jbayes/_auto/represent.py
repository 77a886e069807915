"""Which form holds the default model: its process at the rows, or a basis that sizes itself."""

from typing import Any

import numpy as np

from jbayes._auto import default
from jbayes._auto.default import MOST_ROWS, Learned
from jbayes._auto.held import fit_held
from jbayes._auto.loop import fit_auto, fit_best
from jbayes._auto.reach import require_in_reach
from jbayes._auto.sines import MOST_FUNCTIONS
from jbayes._data.rows import Rows
from jbayes._model.centring import centre
from jbayes._model.checks import are_too_few, require_scale
from jbayes._model.protocols import Latent
from jbayes._model.specify import assign_priors
from jbayes._parameters.learn import Learn, is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import in_trace, to_numpy
from jbayes._solvers.process.latent import ProcessLatent, joined
from jbayes._solvers.process.posterior import design_of, place_of
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.prior import Flat, Isotropic, Prior
from jbayes.prior._components import metric_root
from jbayes.prior._directions import is_turned
from jbayes.prior._process import Process

# Rows are searched for copies only if there are at most this many.
_MOST_WITH_COPIES = 1 << 16
# A process needs this many more sites than there are flat weights.
_FEWEST_SITES = 6
# It takes at most this many features of other terms.
_MOST_FEATURES = 256
# Below this share of the size of y, what flat terms leave of it is rounding error.
_ROUNDING = 1e-12
# Sines hold a process over at most this many columns.
_MOST_SINE_COLUMNS = 3
# They may leave out this share of the variance of the noise.
_LEFT_OUT = 0.01
# Their box is wider than the data by this many lengthscales.
_ROOM = 3.6


def _is_left_out(prior: Prior) -> bool:
    """Whether a term is flat, or has one variance of which the user said nothing."""
    if type(prior) is not Isotropic:
        return type(prior) is Flat
    given = prior.precision
    return is_learned(given) and given.hyperprior is None and repr(given) == repr(Learn())


def _is_open(basis: Basis, prior: Any, noise: Any) -> bool:
    """Whether the user left a single `Auto` term, and the noise, wholly to jbayes."""
    if (
        noise is not None
        or unknowns(basis)
        or not (prior is None or isinstance(prior, list | tuple))
    ):
        return False
    pairs = zip(
        basis.terms,
        prior or [None] * len(basis.terms),
        assign_priors(basis.terms, prior),
        strict=True,
    )
    marks = [
        (isinstance(t, Auto), given is None if isinstance(t, Auto) else _is_left_out(p))
        for t, given, p in pairs
    ]
    others = sum(term.size for term in basis.terms if not isinstance(term, Auto))
    return (
        sum(is_auto for is_auto, _ in marks) == 1
        and all(ok for _, ok in marks)
        and others <= _MOST_FEATURES
    )


def _few_rows(rows: Rows, most: int) -> Rows | None:
    """The distinct observed rows, unless there are none or too many."""
    if (
        not 0
        < np.count_nonzero(~np.isnan(fetch(rows.y)) & (fetch(rows.counts) > 0))
        <= _MOST_WITH_COPIES
    ):
        return None
    found = default.distinct(to_numpy(rows.observed()))
    return found if len(found.y) <= most else None


def _can_learn(basis: Basis, prior: Any, rows: Rows) -> bool:
    """Whether the rows determine a process. If not, the fit on sines says what they lack."""
    (reads,) = (term.reads for term in basis.terms if isinstance(term, Auto))
    low, high = rows.X.min(axis=0), rows.X.max(axis=0)
    if len(reads) > default.MOST_COLUMNS or any(
        (low == high)[list(t.reads)].any() for t in basis.terms
    ):
        return False
    model, offset = default.specify(basis, prior, rows)
    design, y = np.asarray(design_of(model, rows.X)), rows.y - offset
    flat, sites = design[:, model.directions()[0]], len(np.unique(rows.X[:, reads], axis=0))
    if sites < flat.shape[1] + _FEWEST_SITES or are_too_few(
        rows.counts.sum(), flat.shape[1], low, high
    ):
        return False
    if not (np.isfinite(design).all() and flat.any(axis=0).all()):
        return False
    weights, _, rank, _ = np.linalg.lstsq(flat := flat / abs(flat).max(axis=0), y, rcond=1e-8)
    return (
        rank == flat.shape[1]
        and np.abs(y - flat @ weights).max() > _ROUNDING * np.abs(rows.y).max()
    )


def _suits_sines(learned: Learned) -> bool:
    """Whether the process is smooth and stationary, and a few thousand sines resolve it."""
    process, model = learned.found.process, learned.model
    reads = model.basis.terms[place_of(model)].reads
    parts = {name for name in process.parts if not name.startswith("term")}
    if parts != {"smooth", "noise"} or learned.outlying.any() or len(reads) > _MOST_SINE_COLUMNS:
        return False
    smooth = process.parts["smooth"]
    rates = np.linalg.norm(process.matrix @ metric_root(smooth[1:], len(reads)), axis=1)
    # A Matérn 5/2 process has about (5 / c²)^2.5 of its variance above c radians a lengthscale.
    top = np.sqrt(5) * (np.exp(smooth[0] - process.parts["noise"][0]) / _LEFT_OUT) ** 0.2
    sizes = top * (np.ptp(learned.rows.X[:, reads], axis=0) * rates + _ROOM) / np.pi
    turned = len(reads) == 2 and is_turned(
        process, "smooth", np.linalg.inv(learned.found.precision)
    )
    return sizes.prod() <= MOST_FUNCTIONS / 2 and not turned


def fit_default(
    rows: Rows, basis: Basis, prior: Any, noise: Any, columns: Columns, **search: Any
) -> Latent:
    """The posterior of one output under a bound basis with `Auto` terms."""
    if any(
        isinstance(one, Process) for one in (prior if isinstance(prior, list | tuple) else [prior])
    ):
        return fit_held(rows, basis, prior, noise)
    is_open = not in_trace() and _is_open(basis, prior, noise)
    if not is_open or (few := _few_rows(rows, MOST_ROWS)) is None:
        return fit_best(rows, basis, prior, noise, columns, **search)
    require_scale(few.y)
    if not _can_learn(basis, prior, few):
        return fit_best(rows, basis, prior, noise, columns, **search)
    model, offset = default.specify(basis, prior, few)
    if _suits_sines(learned := default.learn_process(model, few, offset)):
        return fit_auto(rows, basis, prior, noise, columns)
    return default.at_rows(learned, rows.missing())


def _refitted(fit: ProcessLatent, new: Rows, columns: Columns) -> Latent:
    """A fit from the start to the rows that a process holds, less its outliers, and to new ones."""
    old = to_numpy(fit.rows).take(np.flatnonzero(np.asarray(fit.outlying) == 0))
    priors = [None if isinstance(one, Process) else type(one)() for one in fit.model.priors]
    basis = centre(fit.model.basis, None).bind(columns)
    return fit_default(joined(old, new), basis, priors, None, columns, start=None, restarts=None)


def updated_auto(fit: Latent, rows: Rows, *, columns: Columns) -> Latent:
    """The posterior after more rows, in a form that can still hold them."""
    if isinstance(fit, ProcessLatent) and not in_trace():
        new = to_numpy(rows.observed())
        if len(fit.rows.y) + len(new.y) > 2 * MOST_ROWS:
            return _refitted(fit, new, columns)
    found = fit.update(rows, columns)
    require_in_reach(fit, found, columns)
    return found
