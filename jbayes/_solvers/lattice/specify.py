"""From the arguments of `fit` to a lattice model and its rows."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.model import Model
from jbayes._model.specify import assign_priors
from jbayes._parameters.learn import as_hyperparameter
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import InputError
from jbayes._runtime.padding import bucket
from jbayes._runtime.trees import in_trace
from jbayes._solvers.lattice.local import Terms
from jbayes._solvers.lattice.pattern import Pattern, require_room
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Lattice
from jbayes.basis._lattice import ON_A_NODE
from jbayes.prior import Flat, Isotropic, Markov, Normal, Prior, Smooth
from jbayes.prior._markov import refuse_dense_use


def has_lattice(basis: Basis, prior: Any) -> bool:
    """Whether some term is a `Lattice` under a `Markov` prior."""
    if not any(isinstance(term, Lattice) for term in basis.terms):
        return False
    return any(isinstance(one, Markov) for one in assign_priors(basis.terms, prior))


def objection(terms: Sequence[Basis], priors: Sequence[Prior]) -> str | None:
    """Why these other terms cannot stand beside a lattice, if they cannot."""
    for term, prior in zip(terms, priors, strict=True):
        if not isinstance(prior, Flat | Isotropic | Normal | Smooth) or unknowns(term):
            return (
                "Beside a Lattice, each term needs a Flat, Isotropic, Normal or Smooth prior, and "
                f"nothing to learn in its basis; here a {type(term).__name__} is under "
                f"{type(prior).__name__}. Drop it, or give it such a prior and fixed parameters."
            )
    return None


def specify_lattice(basis: Basis, prior: Any, noise_variance: Any) -> Model:
    """The model for a bound basis, checked."""
    if in_trace():
        refuse_dense_use()
    priors = list(assign_priors(basis.terms, prior))
    noise = as_hyperparameter(noise_variance, "noise_variance", or_zero=True)
    place, lattice, markov, dense = Terms.of(Model(basis, tuple(priors), noise))
    if complaint := objection(dense.basis.terms, dense.priors):
        raise InputError(complaint)
    for part in dense.parts:
        part.prior.check(part.term)
    require_room(Pattern(lattice.meshes, dense.basis.size))
    priors[place] = markov.fitted_to(lattice)
    return jax.device_get(Model(basis, tuple(priors), noise))


def observed(rows: Rows) -> Rows:
    """The rows that count, on the host, each with an error variance."""
    if in_trace():
        refuse_dense_use()
    rows = rows.observed()
    return rows._replace(error_variance=0 * rows.y) if rows.error_variance is None else rows


def on_device(rows: Rows) -> Rows:
    """The rows padded to one of a few lengths, so that other rows seldom compile anything."""
    step = max(bucket(len(rows.y), 1 << 40) // 8, 1024)
    return jax.device_put(rows.padded(-(-len(rows.y) // step) * step))


def stray_column(lattice: Lattice, X: np.ndarray) -> int | None:
    """The first axis along which some row lies outside the lattice."""
    ends = jax.device_get(lattice).position(np.stack([X.min(axis=0), X.max(axis=0)]))
    last = np.array(lattice.meshes.shape) - 1
    beyond = (ends[:, 0] < -ON_A_NODE) | (ends[:, 1] > last + ON_A_NODE)
    return int(beyond.argmax()) if beyond.any() else None


def require_inside(lattice: Lattice, X: np.ndarray, columns: Columns) -> None:
    """Refuse rows outside the lattice."""
    if (axis := stray_column(lattice, X)) is not None:
        index = lattice.reads[axis]
        raise InputError(
            f"Column {columns.key(index)!r} of X runs from {X[:, index].min():g} to "
            f"{X[:, index].max():g}, outside the lattice, which covers [{lattice.low[axis]:g}, "
            f"{lattice.high[axis]:g}]. Fit again with a wider Lattice, or with Auto(bounds=...) "
            "covering all the rows to come."
        )
