"""The prior of a `Process` as a sum of waves at random frequencies."""

import math
from typing import NamedTuple

import jax
import numpy as np

from jbayes._runtime.backend import map_each, special, xp
from jbayes._runtime.device import require_memory
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, add_up
from jbayes.prior._components import SCALED, SEASONS, SMOOTHNESS, lengths_of, metric_root
from jbayes.prior._process import Points, Process

# The Matérn smoothness of each component that is a sum of waves. A season's is that of its drift.
_SMOOTHNESS = SMOOTHNESS | dict.fromkeys(SEASONS, 1.5)
# Each such component has this many frequencies.
_FREQUENCIES = 512
# At most this many functions share their frequencies, so that the error from those averages out.
_GROUP = 64
# Log frequencies are spread as a logistic of at least this centre and scale, in radians per
# lengthscale.
_LOG_CENTRE, _LOG_SPREAD = 1.8, 1.3


class Waves(NamedTuple):
    """One component of the prior, in groups of frequencies. Any one group stands for it all."""

    frequencies: Array  # (groups, frequencies, d)
    sizes: Array  # the standard deviation of each wave: (groups, frequencies)


def _spectrum(nu: float, normals: Array, finest: Array) -> tuple[Array, Array]:
    """Stratified frequencies of a unit Matérn process, with the share of its variance at each."""
    directions, columns = normals[..., 1:], normals.shape[-1] - 1
    level = (xp.arange(float(_FREQUENCIES))[None] + special.ndtr(normals[..., 0])) / _FREQUENCIES
    centre = xp.log(xp.maximum(finest, math.exp(_LOG_CENTRE)))
    spread = xp.maximum(centre / 4, _LOG_SPREAD)
    radius = xp.exp(centre + spread * special.logit(level))
    # The squared radius over 2ν has a beta prime distribution.
    ratio, half = radius**2 / (2 * nu), columns / 2
    constant = math.lgamma(nu + half) - math.lgamma(nu) - math.lgamma(half)
    density = 2 * xp.exp(constant + half * xp.log(ratio) - (nu + half) * xp.log1p(ratio))
    shares = density * spread / (_FREQUENCIES * level * (1 - level))
    return directions * (radius / xp.linalg.norm(directions, axis=-1))[..., None], shares


def _harmonics(parameters: Array, normals: Array) -> tuple[Array, Array]:
    """A harmonic of a season for each frequency of its drift, and a factor on that one's share."""
    # Harmonics fall off as √ρ, more slowly than their variances. Golden steps spread them out.
    period, odds = xp.exp(parameters[1:3])
    root, steps = xp.sqrt(odds / (1 + odds)), (np.sqrt(5) - 1) / 2 * np.arange(_FREQUENCIES)[None]
    above = xp.floor(xp.log1p(-((steps + special.ndtr(normals[:, :1, 0])) % 1)) / xp.log(root))
    return 2 * np.pi / period * (1 + above), (1 + root) * root**above


def _waves(process: Process, name: str, normals: Array, finest: Array | float) -> Waves:
    parameters, axes, is_season = process.parts[name], process.frame.axes, name in SEASONS
    lengths = lengths_of(name, parameters)
    finest = xp.zeros(()) if is_season else finest * xp.exp(lengths[0])
    frequencies, shares = _spectrum(_SMOOTHNESS[name], normals[..., 1:], finest)
    frequencies = frequencies @ metric_root(lengths, axes).T
    if is_season:
        harmonics, factors = _harmonics(parameters, normals)
        frequencies = frequencies + harmonics[..., None] * np.eye(axes)[None, None, process.clock]
        shares = shares * factors
    return Waves(frequencies, xp.sqrt(xp.exp(parameters[0]) * shares))


def _names(process: Process) -> list[str]:
    return [name for name in _SMOOTHNESS if name in process.parts]


def _slope_size(process: Process) -> Array:
    variance = xp.exp(process.parts["trend"][0]) if "trend" in process.parts else 0.0
    return xp.sqrt(variance / process.frame.axes)


def _features(process: Process, name: str, group: Waves, points: Points) -> Array:
    phase, sizes = group.frequencies @ points.place.T, group.sizes[:, None]
    values = xp.concatenate([sizes * xp.cos(phase), sizes * xp.sin(phase)])
    return values * process.field("amplitude", points)[None] if name in SCALED else values


def features(process: Process, points: Points, finest: float) -> Array:
    """Fixed features, as (count, points), whose products are close to the prior's covariances."""
    shape, rng = (1, _FREQUENCIES, 2 + process.frame.axes), np.random.default_rng(0)
    each = {k: _waves(process, k, rng.normal(size=shape), finest) for k in _names(process)}
    found = [_features(process, k, Waves(*(a[0] for a in own)), points) for k, own in each.items()]
    return xp.concatenate([_slope_size(process) * points.place.T, *found])


class PriorFunctions(NamedTuple):
    """Functions drawn from the prior, in the unit of the process."""

    slopes: Array  # of the trend: (count, d)
    waves: dict[str, Waves]
    heights: dict[str, Array]  # of the cosines and then the sines: (groups, functions, waves)
    steps: Array  # independent of the rest, for `scatter`: (count, d)

    @classmethod
    def of(cls, process: Process, normals: list[Array], finest: Array | float) -> "PriorFunctions":
        """From the last of `normals_for`. Waves are densest at `finest` radians in the frame."""
        pairs = zip(_names(process), normals[1::2], strict=True)
        waves = {name: _waves(process, name, own, finest) for name, own in pairs}
        heights = dict(zip(waves, normals[2::2], strict=True))
        # Only the later digits of those normals count in `scatter`.
        return cls(_slope_size(process) * normals[0], waves, heights, 1e4 * normals[0])

    def scatter(self, place: Array, variance: Array) -> Array:
        """Normal errors that are as good as independent from place to place: (count, places)."""
        shares = (self.steps @ (place.T + np.pi)) % 1
        return special.ndtri(shares.clip(1e-9, 1 - 1e-9)) * xp.sqrt(variance + 1e-300)[None]

    def at(self, process: Process, points: Points) -> Array:
        """Their values, as (count, points)."""

        def component(name: str) -> Array:
            groups = map_each(
                lambda own: own[1] @ _features(process, name, own[0], points),
                (self.waves[name], self.heights[name]),
            )
            return xp.concatenate(groups)[: len(self.slopes)]

        return add_up([self.slopes @ points.place.T, *map(component, self.waves)])


@kernel("shapes", mode="quick")
def _normals(key: Array, *, shapes: tuple[tuple[int, ...], ...]) -> list[Array]:
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = xp.split(jax.random.normal(key, (ends[-1],), float), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def normals_for(process: Process, key: Array, count: int, widths: tuple[int, ...]) -> list[Array]:
    """Normals of shape (count, width) for each width, then those for `PriorFunctions`."""
    groups, columns = -(-count // _GROUP), process.frame.axes
    waves = (groups, _FREQUENCIES, 2 + columns), (groups, -(-count // groups), 2 * _FREQUENCIES)
    shapes = *((count, width) for width in (*widths, columns)), *waves * len(_names(process))
    require_memory(
        5 * sum(map(math.prod, shapes)), f"Drawing {count:,} functions", "draw fewer at a time"
    )
    return _normals(key, shapes=shapes)
