"""A normal mean, with the variance of the noise known or unknown."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._distributions import symmetric
from jbayes._distributions.elementwise import common_shape, elementwise
from jbayes._distributions.gamma import log_rising_excess
from jbayes._distributions.student import StudentT
from jbayes._runtime.numbers import as_finite, as_positive, in_row, require
from jbayes._runtime.placement import as_data, stays
from jbayes._runtime.precision import for_caller, in_float64
from jbayes._runtime.trees import Array, namespace, replace
from jbayes.conjugate._units import Units
from jbayes.conjugate._variance import InverseGamma

_UNIT = np.ones(())


class Sample(NamedTuple):
    """What each unit's observations say, each weighted by its precision."""

    weight: Array
    mean: Array
    squares: Array  # about the mean
    log_peak: Array  # the sum of ½ log(precision / 2π)


def _read_noise(noise_variance: Any) -> Array:
    return as_data(noise_variance, "noise_variance", as_positive)


def _read_sample(y: Any, noise: Array) -> Sample:
    y = as_data(y, "y")
    bad = abs(y) == np.inf
    require(~bad, f"y is infinite{in_row(bad)}; correct it, or make it NaN to leave it out.")
    y = y if y.ndim else y[None]
    noise = noise if noise.ndim == y.ndim else noise[..., None]
    common_shape(y=y.shape, noise_variance=noise.shape)
    return (_summarise_on_device if stays(y) or stays(noise) else _summarise)(y, noise)


def _total(*factors: Array) -> Array:
    """The sum of a product along the last axis."""
    if namespace(*factors) is np:  # whose `sum` is several times slower along a short axis
        return np.einsum(",".join(["...k"] * len(factors)) + "->...", *factors)
    return jnp.sum(math.prod(jnp.broadcast_arrays(*factors)), axis=-1)


def _summarise(y: Array, noise: Array) -> Sample:
    xp = namespace(y, noise)
    seen, y = (y == y).astype(float), xp.where(y == y, y, 0)
    precision = xp.multiply(*xp.broadcast_arrays(seen, 1 / noise))
    weight = _total(precision)
    mean = _total(y, precision) / xp.where(weight == 0, 1, weight)
    residual = xp.subtract(*xp.broadcast_arrays(y, mean[..., None]))
    log_peak = _total(seen, -0.5 * xp.log(2 * math.pi * noise))
    return Sample(weight, mean, _total(residual, residual, precision), log_peak)


# Compiled as one program, it makes no temporary array as large as y.
_summarise_on_device = jax.jit(_summarise)


@elementwise
def _log_likelihood(mean: Array, *sample: Array) -> Array:
    weight, centre, squares, log_peak = sample
    return log_peak - 0.5 * (squares + weight * (mean - centre) ** 2)


@elementwise
def _update_mean(mean: Array, variance: Array, so_far: Array, *sample: Array) -> tuple[Array, ...]:
    weight, centre, squares, log_peak = sample
    xp, flat = namespace(mean), (variance == np.inf) & (weight > 0)
    proper, weight_if_flat = xp.where(variance == np.inf, 0, variance), xp.where(flat, weight, 1)
    kept = xp.where(flat, 0, 1 / (1 + weight * proper))
    width = xp.where(flat, xp.log(weight_if_flat / (2 * math.pi)), xp.log1p(weight * proper))
    evidence = log_peak - 0.5 * (squares + kept * weight * (centre - mean) ** 2 + width)
    return (
        kept * mean + xp.where(flat, 1, kept * weight * proper) * centre,
        xp.where(flat, 1 / weight_if_flat, xp.where(weight > 0, kept * proper, variance)),
        so_far + evidence,
    )


@elementwise
def _add(mean: Array, variance: Array, noise: Array) -> tuple[Array, Array]:
    return mean, variance + noise


class Normal(symmetric.Normal):
    """A mean that is Normal(mean, variance), observed with noise of known variance.

    Arguments broadcast over units. An infinite variance is the flat prior of density 1.

    Attributes:
        log_evidence: The log density of all the observations that `update` has taken.

    Example:
        >>> school = jb.conjugate.Normal(60, 20).update([90, 75, 92, 65], noise_variance=100)
        >>> round(float(school.mean), 5)
        69.11111
    """

    log_evidence: Array

    _shown = ("mean", "variance")

    def __init__(self, mean: Any, variance: Any) -> None:
        mean, variance = (units := Units()).each(mean=mean, variance=variance)
        mean, variance = as_data(mean, "mean", as_finite), as_data(variance, "variance")
        require(variance >= 0, "variance must be zero or positive, and not NaN.")
        self.log_evidence = np.zeros(common_shape(mean=mean.shape, variance=variance.shape))
        self.mean, self._scale_squared = namespace(mean, variance).broadcast_arrays(mean, variance)
        self._places = units.places(self.mean.shape)

    @in_float64
    def update(self, y: Any, noise_variance: Any) -> "Normal":
        """The posterior, whose precision is the prior's plus that of each observation.

        Args:
            y: The last axis holds one unit's observations. NaN is a missing one.
            noise_variance: One for each unit; or, with as many axes as y, for each observation.
        """
        y, noise_variance = (units := Units(self)).observations(y, noise_variance)
        sample = _read_sample(y, _read_noise(noise_variance))
        common_shape(prior=self.mean.shape, units=sample.mean.shape)
        mean, square, total = _update_mean(
            self.mean, self._scale_squared, self.log_evidence, *sample
        )
        found = replace(self, mean=mean, _scale_squared=square, log_evidence=total)
        return found._at(units.places(mean.shape))

    @in_float64
    def predict(self, noise_variance: Any) -> symmetric.Normal:
        """The distribution of a further observation of each unit."""
        (noise,) = (units := Units(self)).each(noise_variance=noise_variance)
        noise = as_data(noise, "noise_variance", as_positive, or_zero=True)
        shape = common_shape(units=self.mean.shape, noise_variance=noise.shape)
        found = symmetric.Normal(*_add(self.mean, self._scale_squared, noise))
        return found._at(units.places(shape))

    @staticmethod
    @in_float64
    def log_likelihood(mean: Any, y: Any, noise_variance: Any) -> Array:
        """The log density of each unit's observations, if its mean were `mean`."""
        (mean,) = (units := Units()).each(mean=mean)
        y, noise_variance = units.observations(y, noise_variance)
        mean, sample = as_data(mean, "mean"), _read_sample(y, _read_noise(noise_variance))
        common_shape(mean=mean.shape, units=sample.mean.shape)
        return _log_likelihood(mean, *sample)


def log_student_evidence(rows: Array, misfit: Array | float, a: Array, b: Array) -> Array:
    """log ∫ (2πv)^(-rows/2) exp(-misfit / 2v) dv, over v ~ InverseGamma(a, b)."""
    xp, half = namespace(rows, misfit, a, b), rows / 2
    normaliser = log_rising_excess(a, half) - half * xp.log(2 * math.pi * b / a)
    return normaliser - (a + half) * xp.log1p(misfit / (2 * b))


@elementwise
def _update_both(
    mean: Array, count: Array, a: Array, b: Array, rows: Array, centre: Array, squares: Array
) -> tuple[Array, ...]:
    total = count + rows
    misfit = squares + count / total * rows * (centre - mean) ** 2
    gain = log_student_evidence(rows, misfit, a, b) - 0.5 * namespace(rows).log1p(rows / count)
    return (count * mean + rows * centre) / total, total, a + rows / 2, b + misfit / 2, gain


@elementwise
def _log_joint_likelihood(mean: Array, noise: Array, rows: Array, *sample: Array) -> Array:
    misfit = sample[1] + rows * (mean - sample[0]) ** 2
    return -0.5 * (rows * namespace(noise).log(2 * math.pi * noise) + misfit / noise)


class NormalInverseGamma(StudentT):
    """A mean and a noise variance v: v ~ InverseGamma(a, b), and mean ~ Normal(mean, v / count).

    As a distribution, it is the Student-t of the mean alone. Arguments broadcast over units.

    Attributes:
        log_evidence: The log density of all the observations that `update` has taken.

    Example:
        >>> post = jb.conjugate.NormalInverseGamma(0, count=1, a=2, b=2).update([1.0, 2.0, 3.0])
        >>> float(post.mean), float(post.noise_variance.mean)
        (1.5, 1.8)
    """

    count: Array
    a: Array
    b: Array
    log_evidence: Array

    _per_element = (*StudentT._per_element, "count", "a", "b")
    _shown = ("mean", "count", "a", "b")

    def __init__(self, mean: Any, count: Any, a: Any, b: Any) -> None:
        mean, count, a, b = (units := Units()).each(mean=mean, count=count, a=a, b=b)
        given = {"mean": as_data(mean, "mean", as_finite)}
        for name, value in (("count", count), ("a", a), ("b", b)):
            given[name] = as_data(value, name, as_positive)
        self.log_evidence = np.zeros(common_shape(**{k: v.shape for k, v in given.items()}))
        arrays = namespace(*given.values()).broadcast_arrays(*given.values())
        self.mean, self.count, self.a, self.b = arrays
        self._scale_squared, self.df = self.b / (self.a * self.count), 2 * self.a
        self._places = units.places(self.mean.shape)

    @in_float64
    def update(self, y: Any) -> "NormalInverseGamma":
        """The posterior. The last axis of y holds one unit's observations; NaN is a missing one."""
        sample = _read_sample((units := Units(self)).observations(y)[0], _UNIT)
        common_shape(prior=self.mean.shape, units=sample.mean.shape)
        *after, gain = _update_both(self.mean, self.count, self.a, self.b, *sample[:3])
        evidence = _add(gain, gain, self.log_evidence)[1]
        return replace(NormalInverseGamma(*after), log_evidence=evidence)._at(
            units.places(gain.shape)
        )

    @property
    def noise_variance(self) -> InverseGamma:
        """The distribution of v."""
        return for_caller(InverseGamma(self.a, self.b)._at(self._places))

    @in_float64
    def predict(self) -> StudentT:
        """The distribution of a further observation of each unit."""
        return StudentT(self.mean, self._scale_squared * (1 + self.count), self.df)._at(
            self._places
        )

    @staticmethod
    @in_float64
    def log_likelihood(mean: Any, y: Any, noise_variance: Any) -> Array:
        """The log density of each unit's observations, at the given mean and noise variance."""
        mean, noise = (units := Units()).each(mean=mean, noise_variance=noise_variance)
        y, noise = units.observations(y)[0], _read_noise(noise)
        mean, sample = as_data(mean, "mean"), _read_sample(y, _UNIT)
        common_shape(mean=mean.shape, noise_variance=noise.shape, units=sample.mean.shape)
        return _log_joint_likelihood(mean, noise, *sample[:3])
