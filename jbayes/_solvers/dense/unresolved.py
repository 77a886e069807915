"""The part of a Gaussian process that its basis cannot express."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jbayes._runtime.trees import Array
from jbayes._solvers.dense.belief import Belief
from jbayes.basis._base import Basis
from jbayes.basis._sites import Sites
from jbayes.prior._base import Prior
from jbayes.prior._waves import Waves

# From sites to the standard deviation at each.
Amplitude = Callable[[Sites], Array]


def _root(variance: Array) -> Array:
    return jnp.where(variance > 0, jnp.sqrt(jnp.where(variance > 0, variance, 1)), 0)


class Unresolved(NamedTuple):
    """Independent processes of mean zero that add to φᵀw, and that the data says nothing about."""

    parts: tuple[tuple[Prior, Basis], ...]
    low: Array  # the corners of the data's bounding box
    high: Array

    @classmethod
    def of(cls, belief: Belief) -> "Unresolved":
        model = belief.model
        terms = model.basis.terms if len(model.priors) > 1 else (model.basis,)
        parts = tuple(
            pair for pair in zip(model.priors, terms, strict=True) if pair[0].exceeds_basis
        )
        return cls(parts, belief.low, belief.high)

    def remainder(self) -> Array:
        """The variance that is the same everywhere."""
        found: list[Array] = [prior.remainder(term) for prior, term in self.parts]
        return sum(found, start=jnp.zeros(()))

    def restore(self, variance: Array, sites: Sites) -> Array:
        """`variance`, plus the rest."""
        for prior, term in self.parts:
            variance = prior.restore(variance, term, sites, self.low, self.high)
        return variance

    def processes(self) -> Iterator[tuple[Waves, Amplitude]]:
        """Processes of unit variance, each with what multiplies it."""
        for prior, term in self.parts:
            (fine, broad), remainder = prior.waves(term), prior.remainder(term)
            rest = remainder if fine is None else 0.0

            def varying(
                sites: Sites, prior: Prior = prior, term: Basis = term, rest: Array = rest
            ) -> Array:
                return _root(
                    prior.restore(jnp.full(sites.shape, rest), term, sites, self.low, self.high)
                )

            def steady(sites: Sites, remainder: Array = remainder) -> Array:
                return jnp.full(sites.shape, _root(remainder))

            yield from ((w, a) for w, a in ((fine, steady), (broad, varying)) if w is not None)

    def slope_variance(self, sites: Sites, index: int) -> Array:
        """The variance of the derivative along a column."""
        steps: tuple[Array, ...]
        if sites.layout is None:
            steps = (jnp.zeros_like(sites.arrays[0]).at[:, index].set(1),)
        else:
            pairs = zip(sites.arrays, sites.layout, strict=True)
            steps = tuple(jnp.full_like(array, float(column == index)) for array, column in pairs)
        total = jnp.zeros(sites.shape)
        for waves, amplitude in self.processes():
            size, slope = jax.jvp(
                lambda *arrays, f=amplitude: f(Sites(arrays, sites.layout)), sites.arrays, steps
            )
            total += size**2 * waves.slope_variance(index) + slope**2
        return total
