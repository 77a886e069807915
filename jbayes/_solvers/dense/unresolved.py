"""The part of a Gaussian process that its basis cannot express."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax

from jbayes._model.model import Model
from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, add_up
from jbayes.basis._base import Basis
from jbayes.basis._sites import Sites
from jbayes.prior._base import Prior
from jbayes.prior._waves import Waves

# From sites to the standard deviation at each.
Amplitude = Callable[[Sites], Array]


def _root(variance: Array) -> Array:
    return xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0)


def _remainder(prior: Prior, term: Basis) -> Array:
    found = prior.remainder(term)
    return xp.zeros(()) if found is None else found


class Unresolved(NamedTuple):
    """Independent processes of mean zero that add to φᵀw, and that the data says nothing about."""

    parts: tuple[tuple[Prior, Basis], ...]
    low: Array  # the corners of the data's bounding box
    high: Array

    @classmethod
    def of(cls, model: Model, low: Array, high: Array) -> "Unresolved":
        terms = model.basis.terms if len(model.priors) > 1 else (model.basis,)
        parts = tuple(
            pair for pair in zip(model.priors, terms, strict=True) if pair[0].exceeds_basis
        )
        return cls(parts, low, high)

    def remainder(self) -> Array:
        """The variance that is the same everywhere."""
        return add_up([xp.zeros(()), *(_remainder(*part) for part in self.parts)])

    def restore(self, variance: Array, sites: Sites) -> Array:
        """`variance`, plus the rest."""
        for prior, term in self.parts:
            variance = prior.restore(variance, term, sites, self.low, self.high)
        return variance

    def processes(self) -> Iterator[tuple[Waves, Amplitude]]:
        """Processes of unit variance, each with what multiplies it."""
        for prior, term in self.parts:
            (fine, broad), remainder = prior.waves(term), _remainder(prior, term)
            rest = remainder if fine is None else xp.zeros(())

            def varying(
                sites: Sites, prior: Prior = prior, term: Basis = term, rest: Array = rest
            ) -> Array:
                return _root(
                    prior.restore(xp.full(sites.shape, rest), term, sites, self.low, self.high)
                )

            def steady(sites: Sites, remainder: Array = remainder) -> Array:
                return xp.full(sites.shape, _root(remainder))

            yield from ((w, a) for w, a in ((fine, steady), (broad, varying)) if w is not None)

    def slope_variance(self, sites: Sites, index: int) -> Array:
        """The variance of the derivative along a column."""
        steps: tuple[Array, ...]
        if sites.layout is None:
            steps = (xp.zeros_like(sites.arrays[0]).at[:, index].set(1),)
        else:
            pairs = zip(sites.arrays, sites.layout, strict=True)
            steps = tuple(xp.full_like(array, float(column == index)) for array, column in pairs)
        total = xp.zeros(sites.shape)
        for waves, amplitude in self.processes():
            size, slope = jax.jvp(
                lambda *arrays, f=amplitude: f(Sites(arrays, sites.layout)), sites.arrays, steps
            )
            total += size**2 * waves.slope_variance(index) + slope**2
        return total
