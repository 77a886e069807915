"""The features of a mixed model, in coordinates that make its arithmetic well conditioned.

Flat features are made orthonormal and projected out of the rest, and the varying features are made
orthonormal too. Neither changes the model, and results go back to the user's coordinates.
"""

from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import solve_triangular

from jbayes._model.centring import centre
from jbayes._model.model import Model
from jbayes._runtime import backend
from jbayes._runtime.device import memory_bytes, require_host_memory
from jbayes._runtime.errors import SingularError
from jbayes._runtime.kernel import kernel
from jbayes._runtime.padding import bucket
from jbayes._runtime.precision import TOLERANCE
from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.routes import require_finite_features
from jbayes._solvers.dense.summary import transition
from jbayes.basis._base import Basis, spans, unit_weights
from jbayes.hierarchical._blocks import DEPENDENT, triangle

_BLOCK = 1 << 16


class _Features(NamedTuple):
    centred: Array  # (p, n)
    varying: Array  # (q, n)
    marks: Array  # (p + q,): equal for features that are equal as the user wrote them
    rotation: Array
    prior_mean: Array
    to_user: Array


@kernel()
def _block(spec: Model, varying: Basis, X: Array, probe: Array) -> _Features:
    written, identity = centre(spec.basis, None), backend.xp.eye(spec.basis.size)
    own, change = varying.features(X), transition(written, spec.basis)
    marks = (backend.xp.concatenate([written.features(X), own]) * probe[None, :]).sum(axis=1)
    constants = spec.rotate(identity), spec.weight_mean(), identity if change is None else change
    return _Features(spec.basis.features(X), own, marks, *constants)


def _features(spec: Model, varying: Basis, X: Array, name: str) -> _Features:
    """The features lie where X does, and all else is on the host."""
    xp, size, parts = namespace(X), bucket(len(X), _BLOCK), []
    run = _block.using((spec.basis + varying).mode_for(size))
    probe = xp.asarray(np.random.default_rng(0).uniform(1, 2, size))
    for start in range(0, max(len(X), 1), size):
        rows = X[start : start + size]
        padded = xp.pad(rows, ((0, size - len(rows)), (0, 0)), "edge" if len(rows) else "constant")
        found = run(spec._replace(noise=None), varying, padded, probe)
        parts.append(jax.device_get(found) if xp is np else found)
    centred, own = (xp.hstack([part[k] for part in parts])[:, : len(X)] for k in range(2))
    require_finite_features(centred.sum(axis=0) + own.sum(axis=0), name)
    return _Features(centred, own, *jax.device_get((sum(p.marks for p in parts), *parts[0][3:])))


def _require_independent(
    upper: np.ndarray, basis: Basis, among: np.ndarray, name: str, remedy: str
) -> None:
    lost = abs(np.diag(upper)) <= DEPENDENT * np.linalg.norm(upper, axis=0) / 1e3
    for index in among[lost][:1]:
        term = next(term for term, place in spans(basis.terms) if index < place.stop)
        raise SingularError(
            f"On these rows, feature {index} of {name} ({type(term).__name__}) vanishes or is a "
            f"combination of those before it, so it has no answer of its own. {remedy}."
        )


class Design(NamedTuple):
    """Centred weights are anchor + mixing · u, and a group's deviations are frame · b."""

    spec: Model
    varying: Basis
    anchor: np.ndarray
    mixing: np.ndarray
    to_user: Array  # from centred weights
    frame: np.ndarray
    shared: np.ndarray  # (q, p): from centred weights, the population's share of each coefficient
    log_stretch: np.ndarray

    def at(self, X: Array) -> tuple[Array, Array, Array]:
        """The function at u = 0, the features of u, and the features of b."""
        found = _features(self.spec, self.varying, X, "X")
        return (
            self.anchor @ found.centred,
            self.mixing.T @ found.centred,
            self.frame.T @ found.varying,
        )

    def curves(self, X: Array, centred: np.ndarray, deviations: np.ndarray) -> Array:
        """The function at each row, from weights (draws, p) and deviations (draws, n, q)."""
        found = _features(self.spec, self.varying, X, "X")
        return centred @ found.centred + np.einsum("dnq,qn->dn", deviations, found.varying)

    @property
    def swamps_deviations(self) -> bool:
        """Whether an effect is too large to keep its deviation's digits, as far from X = 0."""
        shared, own = (abs(rows).max(axis=1) for rows in (self.shared @ self.mixing, self.frame))
        return bool((TOLERANCE * shared > own).any())


def _with_rows(array: Array, chosen: np.ndarray, rows: Array) -> Array:
    if isinstance(array, jax.Array):
        return array.at[chosen].set(rows)
    array[chosen] = rows
    return array


def lay_out(spec: Model, varying: Basis, X: Array, y: Array) -> tuple[Design, Array, Array]:
    """The design, its features of u with the residual y below them, and its features of b."""
    size, (flat, proper) = spec.basis.size, spec.directions()
    floats = 4 * len(y) * (size + varying.size)
    if namespace(X) is np or 16 * floats > memory_bytes():  # a device cannot work in place
        require_host_memory(floats, "The design matrix", "use a smaller basis")
        X, y = jax.device_get((X, y))
    found = _features(spec, varying, X, "X")
    offset = float(y.mean()) * spec.absorbs_offset()
    rotation, flats = found.rotation * (flat | proper), np.flatnonzero(flat)
    residual = y - offset - found.prior_mean @ found.centred
    columns = namespace(X, y).vstack([rotation.T @ found.centred, residual])
    mixing, upper = np.eye(size + 1), triangle(columns[flats])
    if len(flats):
        remedy = "Remove it, or give it a proper prior such as jb.prior.Isotropic()"
        _require_independent(upper, spec.basis, flats, "basis", remedy)
        inverse = solve_triangular(upper, np.eye(len(flats)))
        orthonormal = inverse.T @ columns[flats]
        overlap = np.asarray(orthonormal @ columns.T)
        columns -= overlap.T @ orthonormal
        columns, mixing[flats] = _with_rows(columns, flats, orthonormal), -inverse @ overlap
        mixing[np.ix_(flats, flats)] = inverse
    anchor = found.prior_mean + offset * unit_weights(spec.basis) - rotation @ mixing[:-1, -1]
    own = triangle(found.varying) / np.sqrt(len(y))
    _require_independent(own, varying, np.arange(varying.size), "varying", "Remove it")
    frame = solve_triangular(own * np.sign(np.diag(own))[:, None], np.eye(varying.size))
    same = np.isclose(found.marks[size:, None], found.marks[None, :size], rtol=1e-12, atol=0)
    shared = (same & (same.cumsum(axis=1) == 1)) @ found.to_user
    stretch = np.asarray(np.log(abs(np.diag(upper))).sum())
    design = Design(
        spec, varying, anchor, rotation @ mixing[:-1, :-1], found.to_user, frame, shared, stretch
    )
    return design, columns, frame.T @ found.varying
