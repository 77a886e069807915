"""Adding rows to a lattice posterior and leaving them out, and its dense terms on their own."""

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._models.rework import without_each_row
from jbayes._models.rough.specify import count_missing, observed, on_device, require_inside
from jbayes._models.weights import as_written, term_of
from jbayes._runtime.errors import InputError
from jbayes._runtime.mesh import fetch
from jbayes._runtime.trees import Array
from jbayes._solvers.dense.predict import Field, field_moments
from jbayes._solvers.dense.rows import Rows
from jbayes._solvers.dense.unresolved import Unresolved
from jbayes._solvers.lattice import predict
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._solvers.lattice.evidence import condition, effective_size
from jbayes._solvers.lattice.rows import gather
from jbayes._solvers.lattice.stencils import coefficients_of
from jbayes._tables.columns import Columns
from jbayes.basis._sites import Sites

_ZERO = np.zeros(())


def _at_rows(belief: LatticeBelief, X: Array) -> tuple[Array, ...]:
    """The mean, the variance of φᵀw, and the noise that the fit gave a row there."""
    mean, own, between = map(fetch, predict.parts_at(belief, Sites((X,))))
    return mean, own, between + coefficients_of(belief.model).noise[0]


def update(
    belief: LatticeBelief, rows: Rows, std_error: Array | None, columns: Columns
) -> LatticeBelief:
    """The posterior after more rows. It takes one factorisation, however few they are."""
    data = observed(rows, std_error)
    belief = belief._replace(missing=belief.missing + count_missing(rows))
    if not len(data.y):
        return belief
    design, given = belief.design, coefficients_of(belief.model)
    require_inside(design.lattice, data.X, columns)
    before, _, noise = _at_rows(belief, data.X)
    added = gather(design, given.noise, on_device(data))
    sums = jax.tree.map(jnp.add, belief.sums, added)
    new = belief._replace(sums=sums, solution=condition(design.pattern, given.precision, sums)[0])
    # The penalised misfit grows by the product of the residuals before and after.
    after = _at_rows(new, data.X)[0]
    misfit = data.counts @ ((data.y - before) * (data.y - after) / (noise + data.error_variance))
    growth = new.solution.log_determinant - belief.solution.log_determinant
    return new._replace(
        log_evidence=belief.log_evidence - (growth + added.log_noise + misfit) / 2,
        effective_size=effective_size(new.sums, new.solution),
        low=np.minimum(belief.low, data.X.min(axis=0)),
        high=np.maximum(belief.high, data.X.max(axis=0)),
        r_squared=np.array(np.nan),
        rows=belief.rows + data.counts.sum(),
        has_errors=belief.has_errors | (std_error is not None),
    )


def leave_one_out(
    belief: LatticeBelief, rows: Rows, std_error: Array | None
) -> tuple[Array, Array, None]:
    """The mean and variance of each row, predicted without it."""
    if std_error is None and belief.has_errors:
        raise InputError("The model was fitted with std_error; give loo the same errors.")
    rows = jax.tree.map(fetch, rows.listed())
    mean, own, noise = _at_rows(belief, rows.X)
    noise = noise + (0 if std_error is None else fetch(std_error).astype(float) ** 2)
    found = without_each_row(rows, mean, own, noise)
    return found.mean, found.variance + noise, None


def _dense_field(belief: LatticeBelief) -> Field:
    """The sum of the dense terms, with their weights as the user wrote them."""
    design, pattern = belief.design, belief.design.pattern
    corner = belief.solution.inverse[-(pattern.dense**2) :].reshape(pattern.dense, -1)
    mean = design.anchor + belief.mean[pattern.nodes :] @ design.mixing
    root, nothing = jnp.linalg.cholesky(corner).T @ design.mixing, Unresolved((), _ZERO, _ZERO)
    return as_written(Field(design.basis, mean, root, root.T @ root, nothing))


def term_moments(belief: LatticeBelief, index: int, sites: Sites) -> tuple[Array, ...]:
    """The mean and variance of one `+` term at every site."""
    place = belief.terms.place
    if index == place:
        return predict.moments_at(belief, sites, _ZERO, lattice_alone=True)
    return field_moments(term_of(_dense_field(belief), index - (index > place)), sites, _ZERO)


def weights(belief: LatticeBelief) -> tuple[Array, Array, None]:
    """The mean and variance of each weight. Their joint covariance is not kept."""
    field, pattern, model = _dense_field(belief), belief.design.pattern, belief.model
    start, count = model.parts[belief.terms.place].place.start, model.basis.size - pattern.nodes
    own = belief.mean, belief.solution.inverse[:: pattern.half]
    mean, variance = (
        jnp.concatenate([dense[:start], nodes[: pattern.nodes], dense[start:count]])
        for dense, nodes in zip((field.mean, jnp.diag(field.covariance)), own, strict=True)
    )
    return mean, variance, None
