"""Bumps of a few widths, whose weighted sum is a smooth field over the rows."""

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.trees import Array, Module
from jbayes.prior._components import squared_distances

# The width of a bump, as a share of the greatest distance from any row to the nearest centre.
_WIDTH = 0.8


class Bumps(Module):
    """Gaussian bumps in layers. Each layer is scaled to the same length at every point.

    Independent weights then give a field with one variance everywhere, which keeps its last value
    beyond the rows.
    """

    centres: tuple[Array, ...]  # of each layer
    widths: Array

    @classmethod
    def among(cls, points: np.ndarray, counts: list[int]) -> "Bumps":
        """Layers of so many bumps. Each centre is the point farthest from those before it."""
        chosen, reaches, gaps = [], [], ((points - points.mean(axis=0)) ** 2).sum(axis=1)
        for _ in range(max(counts)):
            chosen.append(points[np.argmax(gaps.round(9))])  # so that rounding breaks no tie
            new = ((points - chosen[-1]) ** 2).sum(axis=1)
            gaps = np.minimum(gaps, new) if len(chosen) > 1 else new
            reaches.append(np.sqrt(gaps.max()))
        widths = _WIDTH * np.array([reaches[count - 1] for count in counts])
        return cls(tuple(np.array(chosen[:count]) for count in counts), widths)

    @property
    def size(self) -> int:
        return sum(map(len, self.centres))

    def __call__(self, points: Array) -> Array:
        """The bumps at (..., d) points, along a last axis."""
        layers = []
        for centres, width in zip(self.centres, self.widths, strict=True):
            square = squared_distances(points.reshape(-1, points.shape[-1]), centres) / width**2
            heights = xp.exp(0.5 * (square.min(axis=1, keepdims=True) - square))
            layers.append(heights / xp.sqrt(len(self.centres) * (heights**2).sum(1, keepdims=True)))
        return xp.concatenate(layers, axis=1).reshape(*points.shape[:-1], self.size)
