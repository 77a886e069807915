"""Which form holds the default model: its process at the rows, or a basis that sizes itself."""

from typing import Any

from jbayes._auto import default
from jbayes._auto.framing import without_factors
from jbayes._auto.held import fit_held
from jbayes._auto.on_basis import fit_sized
from jbayes._auto.on_lattice import fit_markov, markov_aside
from jbayes._auto.on_sines import on_sines
from jbayes._auto.reach import require_in_reach
from jbayes._auto.scope import is_open, rows_for_a_process
from jbayes._auto.sphere import on_the_sphere
from jbayes._data.rows import Rows
from jbayes._model.protocols import Latent
from jbayes._runtime.trees import in_trace
from jbayes._solvers.process.latent import ProcessLatent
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
    if may_learn := not in_trace() and is_open(basis, prior, noise):
        basis = without_factors(basis, columns)
    if not may_learn or (few := rows_for_a_process(basis, prior, rows)) is None:
        return fit_sized(rows, basis, prior, noise, columns, **search)
    basis, few = on_the_sphere(basis, few, columns)
    basis, coordinates = default.best_framing(basis, prior, few, columns)
    model, offset = default.specify(basis, prior, few, coordinates)
    learned = default.learn_process(model, few, offset)
    dense = on_sines(learned, rows, basis, prior, columns)
    return dense or default.at_rows(learned, rows.missing())


def updated_auto(fit: Latent, rows: Rows, *, columns: Columns) -> Latent:
    """The posterior after more rows, in a form that can still hold them."""
    if isinstance(fit, ProcessLatent) and not in_trace():
        count = len(fit.rows.y) + len(rows.observed().y)
        return fit.updated_as(default.form_for(fit.model, count), rows)
    found = fit.update(rows, columns)
    require_in_reach(fit, found, columns)
    return found
