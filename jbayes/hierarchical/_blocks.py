"""Rows reduced to a small block for each group, by a QR factorisation of all groups at once.

With Zⱼ = QⱼRⱼ the varying features of group j, and A = [Φ, y], the effects touch only Cⱼ = QⱼᵀAⱼ.
What is left of A, the variation within groups, pools into one triangle.
"""

from typing import NamedTuple

import numpy as np

from jbayes._runtime.trees import Array, namespace
from jbayes._solvers.dense.triangles import compress
from jbayes.hierarchical._labels import by_group
from jbayes.hierarchical._problem import pad

# A feature with less than this share of its length left adds nothing to those before it.
DEPENDENT = 1e-9


class Blocks(NamedTuple):
    """Groups run along the last axis, where arithmetic on small matrices vectorises."""

    upper: Array  # R: (q, q, groups)
    carried: Array  # C: (q, p + 1, groups)

    def take(self, codes: Array | slice) -> "Blocks":
        return Blocks(self.upper[..., codes], self.carried[..., codes])

    def padded(self, size: int) -> "Blocks":
        """With further groups that have no rows."""
        return Blocks(pad(size, 0, self.upper), pad(size, 0, self.carried))


def factorise(
    varying: Array, columns: Array, codes: Array, groups: int
) -> tuple[Blocks, np.ndarray]:
    """The blocks, and the triangle of what they leave. Both arrays have a column for each row.

    The rows are worked on where they lie, and only the results come to the host.
    """
    xp, order = namespace(columns), len(varying)
    rest, codes = list(xp.concatenate([varying, columns])), xp.asarray(codes)
    lengths = [by_group(codes, z * z, groups) for z in varying]
    found = np.zeros((order, len(rest), groups))
    for k in range(order):
        square = by_group(codes, rest[k] ** 2, groups)
        length = xp.where(square > DEPENDENT**2 * lengths[k], xp.sqrt(square), 0)
        found[k, k], unit = length, rest[k] * (1 / xp.where(length > 0, length, np.inf))[codes]
        for later in range(k + 1, len(rest)):
            found[k, later] = along = by_group(codes, unit * rest[later], groups)
            rest[later] -= unit * along[codes]
    return Blocks(found[:, :order], found[:, order:]), triangle(xp.stack(rest[order:]))


def triangle(columns: Array) -> np.ndarray:
    """A square upper triangle with the Gram matrix of the rows of `columns`, on the host."""
    upper = np.asarray(namespace(columns).linalg.qr(columns.T, mode="r"))
    return np.concatenate([upper, np.zeros((len(columns) - len(upper), len(columns)))])


def pool_intercepts(blocks: Blocks) -> tuple[Blocks, np.ndarray]:
    """Groups of one size, with an intercept alone, compressed to at most p + 1 stand-ins.

    Also returns how many groups' determinants each stand-in answers for.
    """
    lengths, kind, counts = np.unique(blocks.upper[0, 0], return_inverse=True, return_counts=True)
    members = np.split(blocks.carried[0].T[np.argsort(kind, kind="stable")], counts.cumsum()[:-1])
    roots = list(map(compress, members))
    kept = np.array([len(root) for root in roots])
    pooled = Blocks(np.repeat(lengths, kept)[None, None], np.concatenate(roots).T[None])
    return pooled, np.repeat(counts / kept, kept)
