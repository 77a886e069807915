"""Which form holds the default model: its process at the rows, or a basis that sizes itself."""

from typing import Any

import numpy as np

from jbayes._auto import default
from jbayes._auto.held import fit_held
from jbayes._auto.on_basis import fit_sized
from jbayes._auto.on_lattice import fit_markov, markov_aside
from jbayes._auto.on_sines import on_sines
from jbayes._auto.reach import require_in_reach
from jbayes._auto.scope import MOST_ROWS, is_open, rows_for_a_process
from jbayes._data.rows import Rows
from jbayes._model.centring import centre
from jbayes._model.protocols import Latent
from jbayes._runtime.trees import in_trace, to_numpy
from jbayes._solvers.process.few_rows import ExactLatent
from jbayes._solvers.process.latent import ProcessLatent, joined
from jbayes._tables.columns import Columns
from jbayes.basis import Basis
from jbayes.prior._process import Process


def fit_default(
    rows: Rows, basis: Basis, prior: Any, noise: Any, columns: Columns, **search: Any
) -> Latent:
    """The posterior of one output under a bound basis with `Auto` terms."""
    given = prior if isinstance(prior, list | tuple) else [prior]
    if any(isinstance(one, Process) for one in given):
        return fit_held(rows, basis, prior, noise)
    if markov_aside(basis, prior)[1]:
        return fit_markov(rows, basis, prior, noise, columns, **search)
    may_learn = not in_trace() and is_open(basis, prior, noise)
    if not may_learn or (few := rows_for_a_process(basis, prior, rows)) is None:
        return fit_sized(rows, basis, prior, noise, columns, **search)
    model, offset = default.specify(basis, prior, few)
    learned = default.learn_process(model, few, offset)
    dense = on_sines(learned, rows, basis, prior, columns)
    return dense or default.at_rows(learned, rows.missing())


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
