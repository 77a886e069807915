"""The evidence of group means that are normal around a population mean."""

import math
from typing import NamedTuple

import numpy as np

from jbayes._runtime.backend import xp
from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, namespace
from jbayes.conjugate._normal import log_student_evidence
from jbayes.hierarchical._labels import Labels
from jbayes.hierarchical._pooling import FEW, pool
from jbayes.hierarchical._problem import CERTAIN, Evidence, Values, pad, room_for

_LOG_2PI = math.log(2 * math.pi)


class Groups(NamedTuple):
    """What each group's rows say. Variances are in units of the noise variance."""

    mean: np.ndarray
    variance: np.ndarray  # of the mean: zero if it is exact, and infinite if there is no data
    squares: np.ndarray  # about the mean
    freedom: np.ndarray
    constant: float  # the part of the log evidence that no hyperparameter affects

    def observed(self) -> "Groups":
        seen = self.variance < np.inf
        return self if seen.all() else Groups._make([*(a[seen] for a in self[:4]), self.constant])

    def with_unseen(self) -> "Groups":
        """With a last group, of no data, to stand for every group that has not been seen."""
        return Groups._make([*np.c_[self[:4], [0, np.inf, 0, 0]], self.constant])


def gather(y: Array, variance: Array, labels: Labels) -> Groups:
    """Reduce y and the variance of each observation, both (rows, observations)."""
    library = namespace(y, variance)
    used = ~library.isnan(y) & (variance < np.inf)
    exact, y = used & (variance == 0), library.where(used, y, 0)
    weight = library.where(used & ~exact, 1 / library.where(variance > 0, variance, 1), 0)

    def total(array: Array) -> np.ndarray:
        return labels.total(array.sum(axis=1) if array.shape[1] > 1 else array[:, 0])

    precision, known = total(weight), total(exact)
    uncertain = (precision > 0) & (known == 0)
    mean = total(weight * y) / np.where(precision > 0, precision, 1)
    certain = exact.nonzero()  # indexing by a mask would fetch it from a device
    mean[labels.codes[certain[0]]] = y[certain]
    residual = y - namespace(y, labels.codes).asarray(mean)[labels.codes, None]
    if residual[certain].any():
        label = labels.distinct[labels.codes[(exact & (residual != 0)).nonzero()[0][0]]]
        raise InputError(
            f"Group {label} has different values that each have std_error 0; give them positive "
            "errors, or groups of their own."
        )
    freedom = total(weight > 0) - uncertain
    log_weights = float(library.log(library.where(weight > 0, weight, 1)).sum())
    log_weights -= np.log(precision[uncertain]).sum()
    spread = np.where(uncertain, 1 / np.where(uncertain, precision, 1), np.where(known, 0, np.inf))
    constant = 0.5 * (log_weights - _LOG_2PI * freedom.sum())
    return Groups(mean, spread, total(weight * residual**2), freedom, constant)


class SharedNoise(Evidence):
    """Groups pooled by the precision of their means, so that a step costs little for any number.

    `values["mean"]` is None for a flat mean, and otherwise has the variance `values["doubt"]`.
    """

    variance: Array
    sums: Array  # (3, pools): of 1, the means and their squares, measured from `centre`
    centre: Array
    within: Array
    freedom: Array
    constant: Array
    floor: Array

    @classmethod
    def of(cls, groups: Groups, most_sizes: int, unit: float) -> "SharedNoise":
        # The most precise mean is the origin, so that its huge weight multiplies an exact zero.
        centre = groups.mean[groups.variance.argmin()]
        offset = groups.mean - centre
        variance, sums = pool(groups.variance, np.array([offset**0, offset, offset**2]))
        size = room_for(min(most_sizes, FEW) if len(variance) <= FEW else most_sizes)
        return cls(
            variance=pad(size, variance[-1], variance),
            sums=pad(size, 0, sums),
            centre=np.asarray(centre),
            within=np.asarray(groups.squares.sum()),
            freedom=np.asarray(groups.freedom.sum()),
            constant=np.asarray(groups.constant),
            floor=np.asarray(1e-60 * unit**2),
        )

    def _weigh(self, values: Values) -> tuple[Array, Array, Array]:
        """The precision of a mean about the population's, the total of those, and the average."""
        weight = 1 / (values["scale"] ** 2 + self.floor + values["noise_variance"] * self.variance)
        total = (weight * self.sums[0]).sum(axis=-1)
        return weight, total, (weight * self.sums[1]).sum(axis=-1) / total

    def log_evidence(self, values: Values) -> Array:
        (weight, total, average), noise = self._weigh(values), values["noise_variance"]
        deviance = (weight * self.sums[2] + self.sums[0] * (_LOG_2PI - xp.log(weight))).sum(axis=-1)
        deviance += self.freedom * xp.log(noise) + self.within / noise - total * average**2
        if values["mean"] is None:
            return self.constant - 0.5 * (deviance + xp.log(total) - _LOG_2PI)
        gap, ratio = values["mean"] - self.centre - average, total * values["doubt"]
        return self.constant - 0.5 * (deviance + xp.log1p(ratio) + gap**2 * total / (1 + ratio))

    def describe(self, values: Values) -> Values:
        _, total, average = self._weigh(values)
        values = {name: values[name] for name in ("mean", "doubt", "scale", "noise_variance")}
        if values["mean"] is None:
            return values | {"mean": self.centre + average, "doubt": 1 / total}
        ratio = total * values["doubt"]
        mean = values["mean"] + ratio / (1 + ratio) * (self.centre + average - values["mean"])
        return values | {"mean": mean, "doubt": values["doubt"] / (1 + ratio)}


def pool_effects(
    values: Values, shrinkage: np.ndarray, observed: np.ndarray, kind: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance, over all the draws, of observed + shrinkage · (mean - observed).

    `shrinkage`, which is overwritten, has a row for each `kind` of group. Every average over the
    draws is a product with such a row, so groups of one size share the work. Both factors are
    measured from their first draws, so that nothing cancels.
    """
    first, shift = shrinkage[:, 0].copy(), values["mean"] - values["mean"][0]
    terms = np.array([shift**0, shift, shift**2 + values["doubt"], values["scale"] ** 2]).T
    terms /= len(terms)
    shrinkage -= first[:, None]
    once, overall = (shrinkage @ terms)[kind].T, terms.sum(axis=0)
    twice = (np.square(shrinkage, out=shrinkage) @ terms)[kind].T
    first, gap = first[kind], values["mean"][0] - observed
    moved = gap * once[0] + once[1] + first * overall[1]
    square = gap * (gap * twice[0] + 2 * (twice[1] + first * once[1])) + twice[2]
    square += first * (2 * once[2] + first * overall[2])
    within = first * overall[3] + once[3]
    return observed + first * gap + moved, np.maximum(square - moved**2, 0) + within


class SeparateNoise(Evidence):
    """Each group has a normal-inverse-gamma prior, and so a Student-t evidence.

    The population mean has no closed form, so it is one of the hyperparameters. Where it is flat
    and `values["restricted"]` is 1, Laplace's method integrates it out.
    """

    mean: Array
    variance: Array
    squares: Array
    rows: Array  # 0 for padding
    sizes: Array  # the distinct numbers of rows
    counts: Array
    constant: Array

    @classmethod
    def of(cls, groups: Groups, most_groups: int, most_sizes: int) -> "SeparateNoise":
        rows, size = groups.freedom + 1, room_for(most_groups)
        each = groups.mean, groups.variance, groups.squares, rows
        fields = list(map(pad, [size] * 4, (groups.mean[0], 1, 0, 0), each))
        fields += [pad(room_for(most_sizes), 0, x) for x in np.unique(rows, return_counts=True)]
        fields.append(np.asarray(groups.constant + 0.5 * _LOG_2PI * groups.freedom.sum()))
        return cls(*fields)

    def _information(self, values: Values, spread: Array) -> Array:
        """The Fisher information about the population mean."""
        df = xp.minimum(values["noise_df"], CERTAIN) + self.rows
        each = xp.where(self.rows > 0, df / (df + 2) / spread, 0)
        return each.sum() / values["noise_variance"]

    def log_evidence(self, values: Values) -> Array:
        a, noise = xp.minimum(values["noise_df"], CERTAIN) / 2, values["noise_variance"]
        spread = values["scale"] ** 2 / noise + self.variance
        misfit = self.squares + (self.mean - values["mean"]) ** 2 / spread
        each = (a + self.rows / 2) * xp.log1p(misfit / (2 * a * noise)) + 0.5 * xp.log(spread)
        peaks = (self.counts * log_student_evidence(self.sizes, 0.0, a, a * noise)).sum()
        width = 0.5 * (_LOG_2PI - xp.log(self._information(values, spread)))
        total = peaks - xp.where(self.rows > 0, each, 0).sum()
        return self.constant + total + values["restricted"] * width

    def describe(self, values: Values) -> Values:
        spread = values["scale"] ** 2 / values["noise_variance"] + self.variance
        return values | {"doubt": values["restricted"] / self._information(values, spread)}
