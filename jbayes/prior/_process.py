"""The process that the default model learns."""

import functools
from typing import ClassVar, NamedTuple

import equinox as eqx
import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, replace
from jbayes.basis import Auto, Basis
from jbayes.prior._base import Prior
from jbayes.prior._bumps import Bumps
from jbayes.prior._components import COMPONENTS, SCALED, SEASONS, Covariance, row_sums
from jbayes.prior._frame import Frame

# The parts that f depends on, and then those of the noise. Hyperparameters come in this order.
OF_FUNCTION = (*COMPONENTS, "amplitude")
OF_NOISE = ("noise", "site", "noise_field")
# The least variance of a row's own error, beside the variance of y. It keeps factorisations sound.
LEAST_NOISE = 1e-10
# The log of each field levels off at plus or minus this. The amplitude multiplies the mean too, so
# a wider one could make it stray between the rows.
_WIDEST = {"amplitude": 1.5, "noise_field": 3.0}
# This share of the variance of f is detail that no row resolves. It outweighs rounding errors.
UNRESOLVED = 1e-11


class Points(NamedTuple):
    """Points in the frame of a process, with its bumps there."""

    place: Array  # (..., count, d)
    bumps: Array  # (..., count, size)


class Earlier(NamedTuple):
    """What else `jb.fit` needs of a fit whose process is passed back to it."""

    noise_variance: Array
    outliers: Array  # for each: its values of the process's columns, and then its y
    outlying: Array  # the further error variance of each


class Process(Prior):
    """A Gaussian process over the columns of an `Auto` term, and the noise about it.

    f is a linear trend, plus up to four Matérn components, plus seasons. One field multiplies the
    smooth and rough components and the seasons, and another the noise. Any part may be absent.
    `jb.fit` learns it, and holds it if it is passed back as a prior.
    """

    spans_terms: ClassVar[bool] = False

    frame: Frame
    scale: Array  # the unit of y in which the hyperparameters are given
    parts: dict[str, Array]  # the hyperparameters of each part that is present
    bumps: Bumps | None
    uncertainty: Array  # a root of the posterior covariance of `vector`
    inflation: Array  # multiplies every variance, for what fitting the scales has used of the rows
    df: Array  # of a new observation
    # It multiplies a new row's own noise, which needs less `inflation` if sites have repeats.
    relief: Array = eqx.field(default_factory=lambda: np.ones(()))
    earlier: Earlier | None = None  # only in `post.prior`
    clock: int = eqx.field(static=True, default=0)  # the axis along which any seasons repeat

    def __repr__(self) -> str:
        return f"Process({', '.join(self.names)})"

    def objection(self, term: Basis) -> str | None:
        width = self.frame.coordinates.width
        if isinstance(term, Auto) and len(term.reads) == width:
            return None
        return f"This Process needs post.basis, whose Auto reads {width} column(s)"

    def log_variance(self, term: Basis) -> Array:
        return xp.zeros(0)

    @property
    def names(self) -> list[str]:
        """The parts that are present, in order. Any others belong to terms beside this one."""
        own = [name for name in OF_FUNCTION + OF_NOISE if name in self.parts]
        return own + sorted(self.parts.keys() - set(own))

    @property
    def vector(self) -> Array:
        return xp.concatenate([self.parts[name] for name in self.names])

    @property
    def places(self) -> dict[str, slice]:
        """Where the hyperparameters of each part are in `vector`."""
        ends = np.cumsum([0, *(len(self.parts[name]) for name in self.names)]).tolist()
        return dict(zip(self.names, map(slice, ends, ends[1:]), strict=False))

    def at(self, vector: Array) -> "Process":
        return replace(self, parts={name: vector[place] for name, place in self.places.items()})

    def with_parts(self, **parts: Array) -> "Process":
        """The process with further parts, or with other values for some."""
        return replace(self, parts=self.parts | parts)

    def points(self, columns: Array) -> Points:
        """The values of the columns that the process reads, as (count, d), in its frame."""
        return self.at_places(self.frame.placed(columns))

    def at_places(self, place: Array) -> Points:
        """Places that are already in the frame, with the bumps there."""
        return Points(place, place[..., :0] if self.bumps is None else self.bumps(place))

    def field(self, name: str, points: Points) -> Array:
        """The factor by which "amplitude" or "noise_field" multiplies a standard deviation."""
        if name not in self.parts:
            return xp.ones(points.place.shape[:-1])
        return xp.exp(_WIDEST[name] * xp.tanh(points.bumps @ self.parts[name] / _WIDEST[name]))

    def field_slopes(self, name: str, points: Points) -> Array:
        """The derivative of the log of a field by its weights, along a last axis."""
        level = xp.tanh(points.bumps @ self.parts[name] / _WIDEST[name])
        return (1 - level**2)[..., None] * points.bumps

    def error(self, name: str, points: Points) -> Array:
        """The variance of a row's own "noise", or of the error that the rows at a "site" share."""
        level = xp.exp(self.parts[name][0]) if name in self.parts else 0.0
        return level * self.field("noise_field", points) ** 2

    def noise(self, points: Points) -> Array:
        """The variance of a new observation about f."""
        return self.relief * self.error("noise", points) + self.error("site", points) + LEAST_NOISE

    def variance(self, points: Points) -> Array:
        """The variance of f."""
        square, total = self.field("amplitude", points) ** 2, xp.zeros(points.place.shape[:-1])
        for name in (k for k in COMPONENTS if k in self.parts and k != "trend"):
            total = total + xp.exp(self.parts[name][0]) * (square if name in SCALED else 1)
        slopes = xp.exp(self.parts["trend"][0]) if "trend" in self.parts else 0.0
        return (1 + UNRESOLVED) * (total + slopes * (points.place**2).mean(axis=-1))

    def variance_of_difference(self, a: Points, b: Points) -> Array:
        """Of f at each point of `a` less f at its match in `b`, without unresolved detail."""
        alone = (Points(*(array[..., None, :] for array in points)) for points in (a, b))
        both = (self.variance(a) + self.variance(b)) / (1 + UNRESOLVED)
        return both - 2 * self.covariance(*alone).values[..., 0, 0]

    def doubt(self, columns: Array) -> Array:
        """The variance of f at some rows about its value where their gaps are filled in."""
        if not (self.parts and self.frame.may_have_gaps(columns)):
            return xp.zeros(len(columns))
        moved = self.at_places(self.frame.displaced(columns))
        found = self.variance_of_difference(self.points(columns), moved)
        return xp.where(xp.isnan(columns).any(axis=1), found.clip(0), 0)

    def component(self, name: str, a: Array, b: Array) -> Covariance:
        """That of one component between some places, before any field multiplies it."""
        return COMPONENTS[name](self.parts[name], a, b, *[self.clock] * (name in SEASONS))

    def covariance(self, a: Points, b: Points) -> Covariance:
        """The covariance of f, with its derivatives by the parts that are `OF_FUNCTION`."""
        each = {k: self.component(k, a.place, b.place) for k in COMPONENTS if k in self.parts}
        scaled = functools.reduce(xp.add, (each[k].values for k in each if k in SCALED))
        left, right = (self.field("amplitude", points) for points in (a, b))
        if has_field := "amplitude" in self.parts:
            scaled = left[..., :, None] * scaled * right[..., None, :]
        values = functools.reduce(xp.add, (each[k].values for k in each if k not in SCALED), scaled)

        def tangents(weights: Array) -> Array:
            inner = weights * right[..., None, :] if has_field else weights
            found = [
                left[..., None] * one.tangents(inner) if name in SCALED else one.tangents(weights)
                for name, one in each.items()
            ]
            if has_field:
                own, other = (self.field_slopes("amplitude", points) for points in (a, b))
                found.append(own * row_sums(weights, scaled) + (weights * scaled) @ other)
            return xp.concatenate(found, axis=-1)

        return Covariance(values, tangents)
