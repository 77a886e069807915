"""Treatment contrasts for `Categorical` factors under a flat prior.

The indicators of a factor add up to 1. So the indicator of its first level, times anything, adds
nothing to a model that already has that thing alone. Its weight is then held at zero.
"""

import itertools
from typing import NamedTuple

from jbayes.basis._base import Basis, Monomial, multiply
from jbayes.basis._categorical import Categorical


class Effect(NamedTuple):
    """A feature that is a monomial times some indicators, each given as (column, level)."""

    monomial: Monomial
    indicators: frozenset[tuple[int, int]] = frozenset()

    def without_references(self) -> "Effect":
        """What is left once the indicators of first levels are taken out."""
        return Effect(self.monomial, frozenset(pair for pair in self.indicators if pair[1]))


def _product(parts: tuple[Effect | None, ...]) -> Effect | None:
    known = [part for part in parts if part is not None]
    indicators = frozenset(pair for part in known for pair in part.indicators)
    monomial = multiply([part.monomial for part in known])
    return Effect(monomial, indicators) if len(known) == len(parts) else None


def effects(basis: Basis) -> list[Effect | None]:
    """Each feature as an `Effect`, or None if it is not one."""
    if isinstance(basis, Categorical):
        return [Effect((), frozenset({(basis.index, level)})) for level in range(basis.size)]
    if len(basis.terms) > 1:
        return [effect for term in basis.terms for effect in effects(term)]
    if len(basis.factors) > 1:
        return list(map(_product, itertools.product(*map(effects, basis.factors))))
    monomials = basis.monomials()
    return [None] * basis.size if monomials is None else [Effect(one) for one in monomials]


def reference_levels(flat: dict[int, Effect], present: set[Monomial]) -> list[int]:
    """The places of the features to hold at zero, given the monomials that other terms supply.

    Main effects come before interactions. A feature with no first level in it is never held, so a
    term that is simply repeated is still refused.
    """
    spanned, held = set(map(Effect, present)), []
    for place, effect in sorted(flat.items(), key=lambda item: len(item[1].indicators)):
        rest = effect.without_references()
        if rest != effect and rest in spanned:
            held.append(place)
        spanned.add(rest)
    return held
