"""Short cuts on a CPU for a basis that is only a constant and the columns of X.

NumPy makes its predictions: with nothing to fuse, a kernel would only add a copy and a call.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jbayes._foundation.device import on_cpu
from jbayes._foundation.shards import worth_sharing
from jbayes._foundation.trees import Array, in_trace
from jbayes._gaussian.routes import masked, require_finite_features
from jbayes._gaussian.triangles import squared_norms, weighted_product
from jbayes.basis._base import Basis, spans
from jbayes.basis._polynomial import is_linear
from jbayes.basis._sites import Sites

# A chunk has about this many entries, and at least so many rows. Fewer would suit the cache, but
# each product makes BLAS's threads meet, which on a busy machine is slow.
_ENTRIES, _LEAST_ROWS = 1 << 18, 512


def suits(basis: Basis, sites: Sites) -> bool:
    """Whether the basis is such, and the sites are float64 points that the host should handle."""
    return (
        is_linear(basis)
        and sites.layout is None
        and sites.dtype == "float64"
        and isinstance(sites.arrays[0], np.ndarray)
        and not in_trace()
        and on_cpu()
        and not worth_sharing(sites.shape[0])
    )


def _on_host(basis: Basis, weights: Array) -> tuple[Basis, np.ndarray]:
    if isinstance(weights, np.ndarray):
        return basis, weights
    return jax.tree.map(np.asarray, basis), np.asarray(weights)


@np.errstate(all="ignore")
def _in_chunks(function: Callable[[np.ndarray], Any], sites: Sites, name: str) -> tuple[Array, ...]:
    (X,) = sites.arrays
    rows = max(_ENTRIES // X.shape[1], _LEAST_ROWS)
    results = function(np.asarray(X[:rows], float))
    if len(X) > rows:
        first, results = results, [np.empty(len(X)) for _ in results]
        for start in range(0, len(X), rows):
            parts = function(np.asarray(X[start : start + rows], float)) if start else first
            for result, part in zip(results, parts, strict=True):
                result[start : start + rows] = part
    require_finite_features(masked(results[0], sites, 0), name)
    return tuple([masked(result, sites) for result in results])


def mean_at(basis: Basis, weights: Array, sites: Sites, name: str) -> Array:
    """weights · φ at every site."""
    basis, weights = _on_host(basis, weights)

    def at(X: np.ndarray) -> tuple[np.ndarray]:
        first, *rest = [weights[place].dot(term.features(X)) for term, place in spans(basis.terms)]
        return (sum(rest, first),)

    return _in_chunks(at, sites, name)[0]


def moments(
    basis: Basis, weights: Array, root: Array, sites: Sites, noise: Array
) -> tuple[Array, ...]:
    """weights · φ, and ‖root · φ‖² + noise."""
    (basis, weights), root, noise = _on_host(basis, weights), np.asarray(root), np.asarray(noise)

    def at(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = basis.features(X)
        return weights @ features, squared_norms(root, features, triangular=False) + noise

    return _in_chunks(at, sites, "where")


@jax.custom_batching.sequential_vmap
def _in_turn(left: Array, weight: Array, right: Array) -> Array:
    return weighted_product(left.T, weight, right.T)


@jax.custom_jvp
def product(left: Array, weight: Array, right: Array) -> Array:
    """`weighted_product` of columns of X. Under `vmap`, the members of a batch take turns.

    Each then stays in cache, where a weighted copy of them all would take a third of a fit.
    """
    return _in_turn(left.T, weight, right.T)


# JAX cannot transpose a custom batching rule, so derivatives take the plain product.
product.defjvp(functools.partial(jax.jvp, weighted_product))
