"""A basis with its priors and its noise."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jbayes._model.contrasts import Effect, effects, reference_levels
from jbayes._runtime import linalg
from jbayes._runtime.backend import put, xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes.basis._base import Basis, side_by_side, spans, unit_weights
from jbayes.basis._kernel import Kernel
from jbayes.prior._base import Prior

# Rows are weighted in units of the noise variance. This is the unit where all noise is std_error.
NO_NOISE = 1e-100


def as_unit(noise: Array) -> Array:
    """The variance in whose units the rows are weighted."""
    return xp.where(noise == 0, NO_NOISE, noise)


def from_unit(unit: Array) -> Array:
    """The noise variance that such a unit stands for."""
    return xp.where(unit == NO_NOISE, 0, unit)


class Part(NamedTuple):
    """A prior, the features that it covers, and their place among the weights."""

    prior: Prior
    term: Basis
    place: slice


class Model(NamedTuple):
    """Everything but the data. Any hyperparameter may be a `Learn`, until a search fills it in."""

    basis: Basis
    priors: tuple[Prior, ...]  # one for each term, or one for them all
    noise: Any  # the variance; None where it is integrated out

    @property
    def parts(self) -> list[Part]:
        terms = self.basis.terms if len(self.priors) > 1 else (self.basis,)
        return [
            Part(prior, *placed) for prior, placed in zip(self.priors, spans(terms), strict=True)
        ]

    def _with_terms(self, terms: Sequence[Basis]) -> "Model":
        return self._replace(basis=side_by_side([t for term in terms for t in term.terms]))

    @property
    def has_kernel(self) -> bool:
        """Whether some term is a `Kernel`, whose features depend on its prior's lengthscales."""
        return any(isinstance(term, Kernel) for term in self.basis.terms)

    def shaped(self) -> "Model":
        """The model with each prior's hyperparameters passed to a basis that depends on them."""
        return _shaped(self) if self.has_kernel else self

    def with_kernels_of(self, other: "Model") -> "Model":
        """The model with the lengthscales that shape its basis held at those of `other`."""
        priors = (
            prior if prior.shapes(term) is None else replace(prior, lengthscale=held.shapes(term))
            for (prior, term, _), held in zip(self.parts, other.priors, strict=True)
        )
        return self._replace(priors=tuple(priors))

    def observing(self, gram: Array | None, mass: Array) -> "Model":
        """The model with each `Kernel` told how much of its process it misses at the rows."""
        if not self.has_kernel:
            return self
        return self._with_terms(
            [
                replace(term, missed=xp.maximum(1 - xp.diag(gram)[place].sum() / mass, 0))
                if isinstance(term, Kernel)
                else term
                for term, place in spans(self.basis.terms)
            ]
        )

    def total_noise(self) -> Array:
        """The noise plus the prior's unresolved detail, or `NO_NOISE` if that is zero."""
        return as_unit(self.noise + self.remainder())

    def directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rotated weights are flat, and which have a proper prior.

        The rest are held at zero, since other terms supply them. They are unpenalised polynomials,
        and the reference levels of factors.
        """
        flat = np.concatenate([prior.flat(term) for prior, term, _ in self.parts])
        proper = ~flat
        present = {
            monomial
            for prior, whole, place in self.parts
            if flat[place].all()
            for term in whole.terms
            for monomial in term.monomials() or ()
        }
        factors = self._flat_effects(flat)
        for prior, term, place in self.parts:
            for index, monomial in prior.null_space(term).items():
                flat[place.start + index] = monomial not in present
                present.add(monomial)
        flat[reference_levels(factors, present)] = False
        return flat, proper

    def _flat_effects(self, flat: np.ndarray) -> dict[int, Effect]:
        """The flat features of the terms that hold a `Categorical`, by their places."""
        return {
            index: effect
            for term, place in spans(self.basis.terms)
            if term.categories() and flat[place].all()
            for index, effect in enumerate(effects(term), place.start)
            if effect is not None
        }

    def count_flat(self) -> int:
        return int(self.directions()[0].sum())

    def absorbs_offset(self) -> bool:
        """Whether the constant function has a flat prior, so that centring changes nothing."""
        unit = unit_weights(self.basis)
        return any(
            prior.flat(term).all() or () in prior.null_space(term).values()
            for prior, term, place in self.parts
            if unit[place].any()
        )

    def log_variance(self) -> Array:
        """The log prior variance of each rotated weight that has a proper prior."""
        return xp.concatenate([prior.log_variance(term) for prior, term, _ in self.parts])

    def remainder(self) -> Array:
        """The prior variance of detail too fine for the basis."""
        found = (prior.remainder(term) for prior, term, _ in self.parts)
        return sum((value for value in found if value is not None), start=xp.zeros(()))

    def weight_mean(self) -> Array:
        means = [(prior.weight_mean(term), term.size) for prior, term, _ in self.parts]
        return xp.concatenate([xp.zeros(size) if mean is None else mean for mean, size in means])

    @property
    def is_rotated(self) -> bool:
        return any(prior.rotates for prior in self.priors)

    def rotate(self, array: Array, *, back: bool = False, squared: bool = False) -> Array:
        """array · U, or array · Uᵀ if `back`, or array · (U ∘ U) if `squared`.

        Entries of the last axis beyond the weights are left alone.
        """
        for prior, term, place in self.parts:
            if (factors := prior.rotation(term)) is not None:
                factors = [f.T if back else f**2 if squared else f for f in factors]
                rotated = _times_kronecker(array[..., place], factors)
                array = put(array, (..., place), rotated)
        return array


@kernel(mode="numpy")
def _shaped(model: Model) -> Model:
    return model._with_terms([prior.shape(term) for prior, term, _ in model.parts])


def _times_kronecker(array: Array, factors: Sequence[Array]) -> Array:
    tensor = array.reshape(math.prod(array.shape[:-1]), *(len(factor) for factor in factors))
    for factor in factors:
        tensor = xp.moveaxis(tensor, 1, -1)
        tensor = linalg.product(tensor.reshape(-1, len(factor)), factor).reshape(tensor.shape)
    return tensor.reshape(array.shape)
