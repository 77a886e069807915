"""Whether the design of a mixed model can tell its variance components apart.

The covariance of y is linear in them: the noise variance times I, plus ZΣZᵀ within each group, plus
ΦΦᵀ times the variance of each isotropic prior. Let P project out the flat features. Components
with matrices Vₖ are identified if and only if the PVₖP are linearly independent, which is when
tr(PVₖPVₗ) has full rank. That matrix is twice the Fisher information of REML where y is all noise.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import SingularError
from jbayes._runtime.trees import Array
from jbayes.hierarchical._blocks import Blocks
from jbayes.hierarchical._grouped import Grouped
from jbayes.hierarchical._problem import Values
from jbayes.hierarchical._unknowns import is_left_to_data
from jbayes.prior import Isotropic

# An eigenvalue of the scaled information below this is rounding error.
_ROUNDING = 1e-12
# The noise needs this many residual degrees of freedom. One spare row in any group gives it 1.
_LEAST_FREEDOM = 0.5
# The most numbers in the largest array made from one batch of groups.
_ROOM = 1 << 21


def _directions(frame: np.ndarray, scale: Any, correlation: Any, free: set[str]) -> np.ndarray:
    """A basis, (k, q, q), of the changes that the `free` hyperparameters can make to Σ.

    Where the changes depend on the scales, they are taken at arbitrary ones.
    """
    order, identity = len(frame), np.eye(len(frame))
    axes = np.linalg.inv(frame).T  # each of the user's coefficients, in orthonormal features
    axes = axes / np.linalg.norm(axes, axis=1)[:, None]
    if not free:
        return np.zeros((0, order, order))
    if free == {"scale", "correlation"}:
        left, right = (identity[index] for index in np.triu_indices(order))
    elif free == {"scale"}:
        matrix = correlation @ correlation.T if isinstance(correlation, Array) else identity
        left, right = axes, matrix @ (np.sqrt(2 + np.arange(order))[:, None] * axes)
    else:
        varies = axes if is_learned(scale) else axes[scale > 0]
        left, right = (varies[index] for index in np.triu_indices(len(varies), 1))
    changes = left[:, :, None] * right[:, None, :]
    return np.linalg.qr((changes + changes.mT).reshape(-1, order**2).T)[0].T.reshape(changes.shape)


def _isotropic_terms(spec: Model) -> np.ndarray:
    """A row for each isotropic prior that is left to the data, with 1 at each of its features."""
    features = np.arange(spec.basis.size)
    masks = [
        np.isin(features, features[place])
        for prior, _, place in spec.parts
        if isinstance(prior, Isotropic) and any(map(is_left_to_data, unknowns(prior)))
    ]
    return np.array(masks, float).reshape(-1, len(features))


class _Sums(NamedTuple):
    """Sums over groups of products of A = ZΣZᵀ, for each direction of Σ, and the features Φ."""

    trace: np.ndarray  # tr Aₖ
    square: np.ndarray  # tr AₖAₗ
    overlap: np.ndarray  # tr ΦᵀAₖAₗΦ, over the flat features
    between: np.ndarray  # ΦᵀAₖΦ
    gram: np.ndarray  # ΦᵀΦ, less its part within groups

    @classmethod
    def of(cls, blocks: Blocks, directions: np.ndarray, flat: np.ndarray) -> "_Sums":
        upper, features = blocks
        each = np.einsum("kbig,jbg->kijg", np.tensordot(directions, upper, (1, 1)), upper)
        moved = np.einsum("kijg,jpg->kipg", each, features)
        square, overlap = (np.tensordot(x, x, ((1, 2, 3),) * 2) for x in (each, moved[:, :, flat]))
        between, gram = (np.tensordot(x, features, ((-3, -1), (0, 2))) for x in (moved, features))
        return cls(np.einsum("kiig->k", each), square, overlap, between, gram)


def _information(rows: Grouped, directions: np.ndarray) -> np.ndarray:
    """tr(PVₖPVₗ) for the noise, each isotropic prior and each direction. All but I are scaled."""
    flat, terms = rows.design.spec.directions()[0], _isotropic_terms(rows.design.spec)
    used = np.flatnonzero(flat | terms.any(axis=0))
    flat, terms, within = flat[used], terms[:, used], rows.mixed.within[:, used]
    blocks, order = rows.blocks._replace(carried=rows.blocks.carried[:, used]), directions.shape[1]
    step = max(_ROOM // ((1 + len(directions)) * order * (order + len(used))), 1)
    batches = (blocks.take(slice(start, start + step)) for start in range(0, rows.count, step))
    sums = _Sums.of(next(batches), directions, flat)
    for batch in batches:
        sums = _Sums(*map(np.add, sums, _Sums.of(batch, directions, flat)))
    # The flat features are orthonormal, and have been projected out of the others.
    gram, absorbed = sums.gram + within.T @ within, sums.between[:, flat][:, :, flat]
    effects = sums.square - 2 * sums.overlap + np.tensordot(absorbed, absorbed, ((1, 2),) * 2)
    priors, mixed = terms @ gram**2 @ terms.T, np.einsum("tp,kpp->tk", terms, sums.between)
    noise = np.r_[rows.mixed.freedom, terms @ np.diag(gram), sums.trace]
    noise[1 + len(terms) :] -= np.einsum("kpp->k", absorbed)
    whole = np.block([[noise], [noise[1:, None], np.block([[priors, mixed], [mixed.T, effects]])]])
    squares = np.r_[1, np.diag(priors), np.full(len(effects), sums.square.max(initial=0))]
    sizes = np.sqrt(np.where(squares > 0, squares, 1))
    return whole / sizes / sizes[:, None]


def _noise_freedom(information: np.ndarray) -> float:
    """The residual degrees of freedom that the other components leave to the noise, at best."""
    values, vectors = np.linalg.eigh(information[1:, 1:])
    kept = values > _ROUNDING
    return information[0, 0] - (information[0, 1:] @ vectors[:, kept]) ** 2 @ (1 / values[kept])


def _has_full_rank(information: np.ndarray, directions: int) -> bool:
    """Whether the directions of Σ are independent of one another, and of the priors."""
    priors = slice(1, len(information) - directions)
    whole, others = (
        np.count_nonzero(np.linalg.eigvalsh(part) > _ROUNDING)
        for part in (information[1:, 1:], information[priors, priors])
    )
    return bool(whole - others == directions)


def _noise_fault(rows: Grouped, information: np.ndarray, *, sampling: bool) -> str | None:
    """Why the noise cannot be learned, if it cannot."""
    within = rows.mixed.within
    if rows.start.freedom >= len(within) and within[-1, -1] ** 2 <= rows.rounding:
        return "The features fit y exactly"
    if _noise_freedom(information) >= _LEAST_FREEDOM:
        return None
    if rows.start.groups == rows.rows:
        return "No group has two observations"
    if rows.mixed.freedom <= 0:
        return None if sampling else "There are no more observations than flat weights"
    return "At these X, the varying features can mimic the noise in every group"


def require_identified(rows: Grouped, given: Values, *, sampling: bool) -> None:
    """Refuse to learn a hyperparameter of which the data says nothing.

    The user's hyperprior is information. So is a default one on a scale or a correlation, whose
    draws then stay as wide as it is. But no default can divide the variance of y between the
    noise and the effects, and a fit would follow any hyperprior on the effects to zero noise.
    """
    learned = {name for name in ("scale", "correlation") if not isinstance(given[name], Array)}
    left = {name for name in learned if given[name] is None or is_left_to_data(given[name])}

    @functools.cache
    def judge(*free: str) -> tuple[np.ndarray, bool]:
        directions = _directions(rows.design.frame, given["scale"], given["correlation"], set(free))
        information = _information(rows, directions)
        return information, _has_full_rank(information, len(directions))

    if is_left_to_data(given["noise_variance"]):
        information = judge(*sorted(left if sampling else learned))[0]
        if cause := _noise_fault(rows, information, sampling=sampling):
            raise SingularError(
                f"{cause}, so noise_variance cannot be learned. Give it a value, or add rows to "
                "some groups."
            )
    if sampling or judge(*sorted(left))[1]:
        return
    if "scale" in left and not judge("scale")[1]:
        raise SingularError(
            "The population's features already tell every group apart, or the varying features "
            "change too little, so scale cannot be learned. Give it a value, with correlation=0; "
            "or use sample."
        )
    raise SingularError(
        "Within groups, the varying features take too few combinations of values, so correlation "
        "cannot be learned. Pass correlation=0, or use sample."
    )
