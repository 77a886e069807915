"""Jobs on a CPU that NumPy finishes sooner than a kernel would, from the same features.

A call to compiled code takes some 40 µs, and copies its rows. That is more than the arithmetic of a
small job, and a basis that is only a constant and columns of X leaves a kernel nothing to fuse.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jbayes._runtime.device import on_cpu
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.shards import worth_sharing
from jbayes._runtime.trees import Array, in_trace, namespace, on_host
from jbayes._solvers.dense.deflation import Deflation
from jbayes._solvers.dense.routes import masked, require_finite_features
from jbayes._solvers.dense.rows import Errors, Rows, weigh
from jbayes._solvers.dense.summary import Summary, added
from jbayes._solvers.dense.tiling import is_small
from jbayes._solvers.dense.triangles import compress
from jbayes.basis._base import Basis, spans
from jbayes.basis._polynomial import is_linear
from jbayes.basis._sites import Sites

# A chunk has about this many entries, and at least so many rows. Fewer would suit the cache, but
# each product makes BLAS's threads meet, which on a busy machine is slow.
_ENTRIES, _LEAST_ROWS = 1 << 19, 512
# NumPy's loops are slow along shorter rows of X, and kernels have the faster product of wider ones.
_NARROWEST, _WIDEST = 32, 256
# So many rows are laid end to end when their least and greatest values are sought.
_ABREAST = 128


def _is_at_hand(*arrays: Array) -> bool:
    on_one_cpu = not in_trace() and on_cpu() and not worth_sharing(len(arrays[0]))
    return on_one_cpu and namespace(*arrays) is np


def _is_brief(basis: Basis, points: int) -> bool:
    return basis.takes_numpy and is_small(points, basis.size)


def suits(basis: Basis, sites: Sites) -> bool:
    """Whether NumPy should evaluate a basis at some sites."""
    return (
        sites.layout is None
        and sites.dtype == "float64"
        and (is_linear(basis) or _is_brief(basis, sites.shape[0]))
        and _is_at_hand(sites.arrays[0])
    )


def suits_rows(basis: Basis, rows: Rows, errors: Errors | None, *, root: bool) -> bool:
    """Whether NumPy should summarise some rows."""
    is_long = not root and is_linear(basis) and _NARROWEST <= basis.size <= _WIDEST
    return (is_long or _is_brief(basis, len(rows.y))) and _is_at_hand(*rows, *(errors or ())[:1])


def _chunks(X: np.ndarray) -> list[slice]:
    rows = max(_ENTRIES // X.shape[1], _LEAST_ROWS)
    return [slice(start, start + rows) for start in range(0, max(len(X), 1), rows)]


@np.errstate(all="ignore")
def _in_chunks(function: Callable[[np.ndarray], Any], sites: Sites, name: str) -> tuple[Array, ...]:
    (X,) = sites.arrays
    chunks = _chunks(X)
    results = parts = function(np.asarray(X[chunks[0]], float))
    if chunks[1:]:
        results = [np.empty((*part.shape[:-1], len(X))) for part in parts]
        for chunk in chunks:
            parts = function(np.asarray(X[chunk], float)) if chunk.start else parts
            for result, part in zip(results, parts, strict=True):
                result[..., chunk] = part
    first = results[0] if results[0].ndim == 1 else results[0][0]
    require_finite_features(masked(first, sites, 0), name)
    return tuple([masked(result, sites) for result in results])


def mean_at(basis: Basis, weights: Array, sites: Sites, name: str) -> Array:
    """weights · φ at every site. A leading axis of `weights` is kept."""
    basis, weights = on_host((basis, weights))

    def at(X: np.ndarray) -> tuple[np.ndarray]:
        terms = spans(basis.terms)
        first, *rest = [weights[..., place].dot(term.features(X)) for term, place in terms]
        return (sum(rest, first),)

    return _in_chunks(at, sites, name)[0]


def moments(
    basis: Basis, weights: Array, root: Array, sites: Sites, noise: Array
) -> tuple[Array, ...]:
    """weights · φ, and ‖root · φ‖² + noise."""
    basis, weights, root, noise = on_host((basis, weights, root, noise))

    def at(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        design = basis.features(X).T
        if isinstance(root, Deflation):
            return design @ weights, root.squared_norms(design.T) + noise
        rotated = design @ root.T
        return design @ weights, np.einsum("nm,nm->n", rotated, rotated) + noise

    return _in_chunks(at, sites, "where")


@np.errstate(all="ignore")
def weighted_sum(
    basis: Basis, weights: Array, root: Array, sites: Sites, shares: Array
) -> tuple[Array, Array]:
    """The mean and variance of Σ shares · f."""
    (basis, weights, root, shares), (X,) = on_host((basis, weights, root, shares)), sites.arrays
    total = sum(basis.features(np.asarray(X[run], float)) @ shares[run] for run in _chunks(X))
    rotated = root @ total
    return np.asarray(weights @ total), np.asarray(rotated @ rotated)


def _ends(X: np.ndarray) -> list[np.ndarray]:
    """The least and the greatest value of each column."""
    if len(X) < 4 * _ABREAST or not X.flags.c_contiguous:
        X = np.asfortranarray(X)
        return [np.fmin.reduce(X, initial=np.inf), np.fmax.reduce(X, initial=-np.inf)]
    long = X[len(X) % _ABREAST :].reshape(-1, _ABREAST * X.shape[1])
    return [
        best.reduce(best(best.reduce(long).reshape(_ABREAST, -1), X[:_ABREAST]))
        for best in (np.fmin, np.fmax)
    ]


@np.errstate(all="ignore")
def _summary(
    basis: Basis, offset: Array, rows: Rows, errors: Errors | None, *, root: bool
) -> Summary:
    weight, y, totals = weigh(rows.weight, rows.y, offset, errors)
    X = np.asarray(rows.X, float)
    features = basis.features(X)
    if np.count_nonzero(weight != 1):
        X, roots = X[weight > 0], np.sqrt(weight)
        features, y = features * roots, y * roots
    gram = np.empty((len(features) + 1,) * 2)
    gram[:-1, :-1], gram[-1, -1] = features @ features.T, y @ y
    gram[-1, :-1] = gram[:-1, -1] = features @ y
    upper = compress(np.concatenate([features, y[None]]).T) if root else None
    return Summary(basis, offset, gram, upper, gram.diagonal().copy(), totals, *_ends(X))


def gather(
    rows: Rows, basis: Basis, offset: Array, errors: Errors | None, *, root: bool
) -> Summary:
    """The statistics of rows that NumPy suits."""
    basis, offset, errors = on_host((basis, offset, errors))
    if len(chunks := _chunks(rows.X)) == 1:
        return _summary(basis, offset, rows, errors, root=root)

    def part(chunk: slice) -> Summary:
        own = errors and errors._replace(std_error=errors.std_error[chunk])
        return _summary(basis, offset, Rows(*(array[chunk] for array in rows)), own, root=root)

    return functools.reduce(added, map(part, progress_bar("reading rows", iterable=chunks)))
