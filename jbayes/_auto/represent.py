"""Which form holds the default model: its process at the rows, or a basis that sizes itself."""

from typing import Any

import numpy as np

from jbayes._auto import default
from jbayes._auto.default import Learned
from jbayes._auto.held import fit_held
from jbayes._auto.loop import fit_auto, fit_best
from jbayes._auto.reach import require_in_reach
from jbayes._auto.scope import MOST_ROWS, is_open, rows_for_a_process
from jbayes._data.rows import Rows
from jbayes._model.centring import centre
from jbayes._model.protocols import Latent
from jbayes._runtime.trees import in_trace, to_numpy
from jbayes._solvers.process.few_rows import ExactLatent
from jbayes._solvers.process.latent import ProcessLatent, joined
from jbayes._solvers.process.posterior import place_of
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.prior._components import metric_root
from jbayes.prior._directions import is_turned
from jbayes.prior._process import Process

# Sines hold a process over at most this many columns.
_MOST_SINE_COLUMNS = 3
# They may leave out this share of the variance of the noise.
_LEFT_OUT = 0.01
# Their box is wider than the data by this many lengthscales.
_ROOM = 3.6
# They are at most this many.
_MOST_SINES = 2048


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
    covariance = np.linalg.inv(learned.found.precision)
    turned = len(reads) == 2 and is_turned(process, "smooth", covariance)
    return sizes.prod() <= _MOST_SINES and not turned


def fit_default(
    rows: Rows, basis: Basis, prior: Any, noise: Any, columns: Columns, **search: Any
) -> Latent:
    """The posterior of one output under a bound basis with `Auto` terms."""
    given = prior if isinstance(prior, list | tuple) else [prior]
    if any(isinstance(one, Process) for one in given):
        return fit_held(rows, basis, prior, noise)
    may_learn = not in_trace() and is_open(basis, prior, noise)
    if not may_learn or (few := rows_for_a_process(basis, prior, rows)) is None:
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
        form = default.form_for(fit.model, count := len(fit.rows.y) + len(new.y))
        is_too_many = form is ExactLatent and count > 2 * MOST_ROWS
        return _refitted(fit, new, columns) if is_too_many else fit.updated_as(form, rows)
    found = fit.update(rows, columns)
    require_in_reach(fit, found, columns)
    return found
