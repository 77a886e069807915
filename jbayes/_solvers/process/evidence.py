"""The log evidence of a `Process`, as a sum over blocks, with its gradient and information.

For a block, let R hold the targets' rows of the inverse of the Cholesky factor, so that z = Ry are
their standardised innovations. With a = K⁻¹y, and g the same for the given rows alone,

    log density = Σ log Rᵢᵢ - |z|² / 2,    gradient = tr((aaᵀ - ggᵀ - RᵀR) ∂K) / 2.

The information is the outer product of R ∂K (g + Rᵀz / √2), whose expectation is Fisher's. It costs
no matrix product for each hyperparameter, as the "average information" of REML does not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jbayes._model.protocols import Derivatives
from jbayes._runtime import linalg
from jbayes._runtime.trees import Array
from jbayes._solvers.process.blocks import Blocks
from jbayes._solvers.process.joint import Observed, of_copies, of_observations
from jbayes.prior._components import Covariance, linear
from jbayes.prior._process import Process

# Blocks are taken together until their matrices have this many entries, which fit a cache.
_ENTRIES = 1 << 16
# A flat weight has this variance, where y and its feature have a variance of 1.
_VAGUE = 30.0
# The error variance of a row that only pads a block.
_PADDING = 1e12


class Sample(NamedTuple):
    """What the evidence is of."""

    rows: Observed
    y: np.ndarray  # in the unit of the process, less its least-squares fit by `flat`
    flat: np.ndarray  # the features that have flat weights, made orthogonal with mean square 1
    # The features of each term whose weights share a learned variance.
    ridges: dict[str, np.ndarray]

    def take(self, index: Array) -> "Sample":
        return jax.tree.map(lambda array: array[index], self)


def covariance(process: Process, sample: Sample, index: np.ndarray) -> Covariance:
    """That of some rows, with the weights of the other terms integrated out."""
    rows = sample.rows.take(index)
    own = of_observations(process, rows._replace(known=rows.known + _PADDING * (index < 0)))
    ridges = [
        linear(process.parts[k], F[index], F[index]) for k, F in sorted(sample.ridges.items())
    ]
    flat = sample.flat[index]
    values = sum((one.values for one in ridges), own.values + _VAGUE * flat @ flat.swapaxes(-1, -2))
    return Covariance(values, lambda w: np.concatenate([k.tangents(w) for k in (own, *ridges)], -1))


def _of_blocks(process: Process, sample: Sample, blocks: Blocks) -> Derivatives:
    (values, tangents), y = covariance(process, sample, blocks.rows), sample.y[blocks.rows]
    inverse = linalg.inverse_roots(values)
    innovations, is_target = (inverse @ y[..., None]).swapaxes(1, 2), blocks.is_target[:, None, :]
    whole, own = innovations @ inverse, (innovations * is_target) @ inverse
    density = np.log(np.diagonal(inverse, 0, 1, 2)) - 0.5 * innovations[:, 0] ** 2
    root = (inverse * is_target.swapaxes(1, 2))[:, np.argmax(blocks.is_target.any(axis=0)) :]
    both = np.concatenate([whole, whole - own], axis=1)
    weights = (both.swapaxes(1, 2) * np.array([[[1, -1]]])) @ both - root.swapaxes(1, 2) @ root
    changes = np.concatenate(root @ tangents(whole - (1 - 0.5**0.5) * own))
    value = (density[blocks.is_target] - 0.5 * np.log(2 * np.pi)).sum()
    return Derivatives(value, 0.5 * tangents(weights).sum(axis=(0, 1)), changes.T @ changes)


def _of_copies(process: Process, rows: Observed) -> Derivatives:
    slopes, places = np.zeros((len(rows.counts), len(process.vector))), process.places
    share = process.error("noise", rows.points) / rows.own_variance(process)
    slopes[:, places["noise"]] = share[:, None]
    if "noise_field" in places:
        slopes[:, places["noise_field"]] = (
            2 * share[:, None] * process.field_slopes("noise_field", rows.points)
        )
    further, seen = np.asarray(rows.counts) - 1, rows.scatter / rows.own_variance(process)
    # Exact copies push the noise down without limit, and only its floor bends the density.
    bend = np.where(seen > 0, (further + seen) / 2, further * (1 - share) / share.clip(1e-300))
    curvature = 0.5 * (slopes.T * bend.clip(0)) @ slopes
    return Derivatives(of_copies(process, rows), 0.5 * (seen - further) @ slopes, curvature)


def left_out_of_blocks(process: Process, sample: Sample, blocks: Blocks) -> np.ndarray:
    """The residual of each target from the rest of its block, and its leverage there: two rows."""
    found = []
    for index, is_target in _in_chunks(blocks):
        inverse = linalg.inverse_roots(covariance(process, sample, index).values)
        alpha = (inverse.swapaxes(1, 2) @ (inverse @ sample.y[index][..., None]))[..., 0]
        rows, precision = sample.rows.take(index), (inverse**2).sum(axis=1)
        error = rows.own_variance(process) / rows.counts + process.error("site", rows.points)
        found.append([(alpha / precision)[is_target], (1 - error * precision)[is_target]])
    return np.hstack(found)


def _in_chunks(blocks: Blocks) -> Iterator[Blocks]:
    step = max(_ENTRIES // blocks.rows.shape[1] ** 2, 1)
    for start in range(0, len(blocks.rows), step):
        yield Blocks(*(array[start : start + step] for array in blocks))


def differentiate(process: Process, sample: Sample, blocks: Blocks) -> Derivatives:
    """The log evidence and its derivatives by `process.vector`. It is NaN if a factor fails."""
    found = [_of_blocks(process, sample, chunk) for chunk in _in_chunks(blocks)]
    if (sample.rows.counts != 1).any():
        found.append(_of_copies(process, sample.rows.take(blocks.rows[blocks.is_target])))
    return jax.tree.map(lambda *terms: sum(terms), *found)
