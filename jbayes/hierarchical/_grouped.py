"""The rows of a mixed model, reduced; and its compiled kernels, fed in a few fixed shapes."""

import math
from typing import Any

import jax
import numpy as np

from jbayes._data.rows import Rows
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._runtime.errors import InputError
from jbayes._runtime.padding import bucket, power_below
from jbayes._runtime.trees import Array, namespace
from jbayes.basis import Basis, Constant
from jbayes.hierarchical import _blocks, _mixed
from jbayes.hierarchical._covariance import rough_sizes
from jbayes.hierarchical._design import lay_out
from jbayes.hierarchical._labels import Labels
from jbayes.hierarchical._problem import Values, pad, room_for

# The most numbers in the largest array of one call to a kernel, and the most draws.
_ROOM, _MOST_DRAWS = 1 << 21, 256


def _some(values: Values, start: int, count: int) -> Values:
    """`count` draws from `start`, with the last repeated if there are too few."""
    chosen = np.minimum(start + np.arange(count), len(values["root"]) - 1)
    return jax.tree.map(lambda draws: draws[chosen], values)


class Grouped:
    """All that the rows say, in memory linear in the number of groups."""

    def __init__(
        self, spec: Model, varying: Basis, X: Array, y: Array, labels: Labels, exact: bool
    ) -> None:
        xp, seen, self.count = namespace(X, y), y == y, len(labels)
        if not seen.any():
            raise InputError("There are no observations: every y is missing. Pass some.")
        kept = slice(None) if seen.all() else xp.flatnonzero(seen)
        X, y, codes = (xp.asarray(array)[kept] for array in (X, y, labels.codes))
        self.rows = len(y)
        origin = jax.device_get(middle(Rows(y**0, X, y), spec.basis)[0])
        spec = centred(spec, origin)
        self.design, columns, own = lay_out(spec, varying, X, y)
        self.energy = np.asarray((columns[:-1] ** 2).mean(axis=1))
        self.box, self.rounding = np.stack([X.min(axis=0), X.max(axis=0)]), 1e-26 * float(y @ y)
        blocks, within = _blocks.factorise(own, columns, codes, self.count)
        self.start = rough_sizes(blocks, within, columns[-1])
        # The last of the padding, with no rows, stands for every group that has not been seen.
        self.blocks = blocks.padded(room_for(self.count + 1))
        weight, size = np.ones(self.count), room_for(self.count)
        if isinstance(varying, Constant):
            blocks, weight = _blocks.pool_intercepts(blocks)
            # n rows make at most this many stand-ins, so the size follows from shapes alone.
            size = min(size, room_for(math.isqrt(2 * len(seen) * len(within)) + 2 * len(within)))
        freedom = np.asarray(float(self.rows - spec.directions()[0].sum()))
        pooled = blocks.padded(size), pad(size, 0, weight)
        self.mixed = _mixed.Mixed(
            spec.basis, *pooled, within, freedom, self.design.log_stretch, exact
        )

    def moments(
        self, values: Values, codes: np.ndarray, features: Any, varying: Any, points: Any = None
    ) -> Array:
        """`_mixed.moments` for any draws and cells, as (3, draws, cells), where `features` lies."""
        draws, most = len(values["root"]), max(_ROOM // self.blocks.carried[..., 0].size // 16, 64)
        size, step = bucket(len(codes), 2 * power_below(most)), 1 if draws == 1 else 64
        xp, mixed = namespace(features), self.mixed if draws == 1 else jax.device_put(self.mixed)
        run = _mixed.moments.using(mixed.mode_for(size) if draws == 1 else "optimised")
        found = [xp.empty((3, draws, 0))]
        for first in range(0, len(codes), size):
            cells = np.minimum(first + np.arange(size), len(codes) - 1)
            where = self.blocks.take(codes[cells]), None if points is None else points[cells]
            probes = _mixed.Probes(features[:, cells], varying[:, cells], *where)
            probes = probes if draws == 1 else jax.device_put(probes)
            chunks = (_some(values, start, step) for start in range(0, draws, step))
            parts = [xp.stack(run(mixed, some, probes, self.box)) for some in chunks]
            found.append(xp.concatenate(parts, axis=1)[:, :draws, : len(codes) - first])
        return xp.concatenate(found, axis=2)

    @property
    def draws_at_once(self) -> int:
        return min(max(_ROOM // self.blocks.upper[0].size, 1), _MOST_DRAWS)

    def draw(self, values: Values, random: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Centred weights (draws, p), deviations (draws, groups, q), and the noise variances."""
        design, draws, step = self.design, len(values["root"]), self.draws_at_once
        own = random.standard_normal((step, len(design.frame), self.count))
        shared = random.standard_normal((step, len(design.anchor)))
        normals = shared, pad(self.blocks.upper.shape[-1], 0, own)
        found = _mixed.draw(self.mixed, _some(values, 0, step), self.blocks, normals)
        weights, deviations, noise = (np.asarray(array)[:draws] for array in found)
        deviations = deviations[..., : self.count].mT @ design.frame.T
        return design.anchor + weights @ design.mixing.T, deviations, noise
