"""The evidence and the conditionals of a linear mixed model, in time linear in its groups.

With ΛΛᵀ the covariance of a group's coefficients over the noise variance, and Bⱼ = RⱼΛ, integrating
the effects out leaves an ordinary regression whose Gram matrix is

    WᵀW + Σⱼ Cⱼᵀ (I + BⱼBⱼᵀ)⁻¹ Cⱼ,

where W is the triangle within groups. Every term is positive, so nothing cancels.
"""

import math
from typing import NamedTuple

import equinox as eqx
import numpy as np

from jbayes._model.model import Model
from jbayes._runtime.backend import map_each, stop_gradient, xp
from jbayes._runtime.kernel import Mode, kernel
from jbayes._runtime.linalg import invert
from jbayes._runtime.trees import Array, add_up
from jbayes._solvers.dense.evidence import whitening
from jbayes._solvers.dense.triangles import factorise
from jbayes.basis._base import Basis
from jbayes.basis._sites import Sites
from jbayes.hierarchical._blocks import Blocks
from jbayes.hierarchical._problem import Evidence, Values

# Up to this order, arithmetic written out beats a call to LAPACK, and fuses with the sampler.
_SMALL = 8


def _product(left: Array, right: Array) -> Array:
    """Matrix products over the first two axes."""
    if left.shape[1] > _SMALL:
        return xp.einsum("ik...,kj...->ij...", left, right)
    return add_up(left[:, k, None] * right[None, k] for k in range(left.shape[1]))


def _plus_identity(matrix: Array) -> Array:
    return matrix + np.eye(len(matrix)).reshape(matrix.shape[:2] + (1,) * (matrix.ndim - 2))


def _whiten(matrix: Array, right: Array) -> tuple[Array, Array]:
    """log |L| and L⁻¹ · right, where LLᵀ = matrix, over the first two axes."""
    rows, logs, found = xp.concatenate([matrix, right], axis=1), [], []
    for left in reversed(range(len(matrix))):
        logs.append(xp.log(rows[0, 0]))
        head = rows[0, 1:] / xp.sqrt(rows[0, :1])
        rows = rows[1:, 1:] - head[:left, None] * head[None]
        found.append(head[left:])
    return 0.5 * add_up(logs), xp.stack(found)


class Population(NamedTuple):
    """The weights given the hyperparameters, in the coordinates of the blocks."""

    log_evidence: Array
    mean: Array
    root: Array  # W, with covariance WᵀW
    spread: Array  # Λ
    noise: Array  # the standard deviation


class Mixed(Evidence):
    """The hyperparameters are "priors", "noise_variance", and the covariance of the effects.

    That is "root", or else "scale" and the Cholesky factor "correlation", which "frame" takes to
    the coordinates of the blocks.
    """

    basis: Basis
    blocks: Blocks
    count: Array
    within: Array
    freedom: Array
    log_stretch: Array  # of the flat weights, from the user's coordinates to these
    exact: bool = eqx.field(static=True)

    def mode_for(self, cells: int) -> Mode:
        """How to run the conditionals of one draw, at some cells."""
        return self.basis.mode_for(cells + len(self.count), len(self.blocks.upper) ** 2)

    def model(self, values: Values) -> Model:
        return Model(self.basis, values["priors"], values["noise_variance"])

    def describe(self, values: Values) -> Values:
        root = values.get("root")
        if root is None:
            root = _product(values["frame"], values["scale"][:, None] * values["correlation"])
        return {
            "root": root,
            "priors": values["priors"],
            "noise_variance": values["noise_variance"],
        }

    def _solve(self, rows: Array, model: Model, log_scale: Array) -> tuple[Array, ...]:
        """log |L|, the penalised sum of squares, L⁻¹Φᵀy and L⁻¹, from the rows' transpose."""
        size, ridge = len(log_scale), np.append(~model.directions()[0], 0.0)
        if size < _SMALL and not self.exact:
            scale = xp.append(xp.exp(log_scale), 1)
            within = (self.within[:, :, None] * self.within[:, None, :]).sum(axis=0)
            gram = within + (rows[:, None] * rows[None]).sum(axis=-1)
            matrix = scale[:, None] * gram * scale[None, :] + np.diag(ridge)
            right = xp.concatenate([matrix[:-1, -1:], np.eye(size)], axis=1)
            half_log_det, solved = _whiten(matrix[:-1, :-1], right)
            return (
                half_log_det,
                matrix[-1, -1] - (solved[:, 0] ** 2).sum(),
                solved[:, 0],
                solved[:, 1:],
            )
        gram = self.within.T @ self.within + rows @ rows.T
        root = stop_gradient(xp.concatenate([self.within, rows.T])) if self.exact else None
        ridge = ridge + np.eye(size + 1)[-1] * (1e-14 * stop_gradient(gram[-1, -1]) + 1e-300)
        lower = factorise(gram, root, xp.append(log_scale, 0), ridge)
        inverse = invert(lower[:-1, :-1], exact=self.exact)
        misfit = lower[-1, -1] ** 2 - ridge[-1]
        return xp.log(xp.diag(lower)[:-1]).sum(), misfit, lower[-1, :-1], inverse

    def population(self, values: Values) -> Population:
        model = self.model(values)
        log_scale, log_noise = whitening(model)
        noise = xp.exp(log_noise / 2)
        spread = self.describe(values)["root"] / noise
        reach = _product(self.blocks.upper, spread[:, :, None])
        covariance = _plus_identity(_product(reach, reach.swapaxes(0, 1)))
        by_group, rows = _whiten(covariance, self.blocks.carried)
        half_log_det, misfit, projection, inverse = self._solve(
            xp.hstack(list(rows)), model, log_scale
        )
        deviance = self.freedom * (math.log(2 * math.pi) + log_noise) + misfit / noise**2
        half_log_det += (self.count * by_group).sum() + self.log_stretch
        inverse = inverse * xp.exp(log_scale)[None, :]
        mean = _product(projection[None], inverse)[0]
        return Population(-0.5 * deviance - half_log_det, mean, noise * inverse, spread, noise)

    def log_evidence(self, values: Values) -> Array:
        return self.population(values).log_evidence


def _effects(blocks: Blocks, spread: Array) -> tuple[Array, Array]:
    """H and T such that a group's deviation is Tᵀ(H · [-w, 1] + noise · standard normal)."""
    back = _product(blocks.upper, spread[:, :, None]).swapaxes(0, 1)
    right = [_product(back, blocks.carried), xp.broadcast_to(spread.T[:, :, None], back.shape)]
    solved = _whiten(_plus_identity(_product(back, back.swapaxes(0, 1))), xp.hstack(right))[1]
    return solved[:, : -len(spread)], solved[:, -len(spread) :]


class Probes(NamedTuple):
    """Linear functions φ · w + z · (the deviation of a group), along the last axis."""

    features: Array
    varying: Array
    blocks: Blocks
    points: Array | None  # (n, d), where the functions are values of the curve


@kernel()
def moments(mixed: Mixed, values: Values, probes: Probes, box: Array) -> tuple[Array, ...]:
    """For each draw: the mean, the variance, and the part of it left were the weights known."""

    def one(values: Values) -> tuple[Array, ...]:
        population, model = mixed.population(values), mixed.model(values)
        carried, root = _effects(probes.blocks, population.spread)
        along = _product(root, probes.varying[:, None])
        pulled = _product(along.swapaxes(0, 1), carried)[0]
        features, own = probes.features - pulled[:-1], population.noise**2 * (along**2).sum((0, 1))
        variance = own + (_product(population.root, features) ** 2).sum(axis=0)
        if probes.points is not None:
            variance = variance + model.remainder()
            for prior, term, _ in model.parts:
                variance = prior.restore(variance, term, Sites((probes.points,)), *box)
        return pulled[-1] + _product(population.mean[None], features)[0], variance, own

    return map_each(one, values)


@kernel()
def draw(
    mixed: Mixed, values: Values, blocks: Blocks, normals: tuple[Array, Array]
) -> tuple[Array, ...]:
    """For each draw of the hyperparameters: weights (p,), deviations (q, groups), and the noise.

    That is a variance, and includes any detail that is too fine for the basis.
    """

    def one(inputs: tuple[Values, Array, Array]) -> tuple[Array, ...]:
        population = mixed.population(inputs[0])
        weights = population.mean + _product(inputs[1][None], population.root)[0]
        residual = _product(
            xp.append(-weights, 1)[None, :, None, None], blocks.carried.swapaxes(0, 1)[:, None]
        )
        pull, root = _effects(blocks._replace(carried=residual[0, 0][:, None]), population.spread)
        whitened = pull + population.noise * inputs[2][:, None]
        return weights, _product(root.swapaxes(0, 1), whitened)[:, 0], population.noise**2

    return map_each(one, (values, *normals))


weights_of = kernel()(Mixed.population)
