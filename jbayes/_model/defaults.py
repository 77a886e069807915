"""The weak hyperpriors of `fit` under `Auto`, of `sample` and of hierarchical models.

They are in the data's units. `mean_square` is that of y, once the flat features are projected out,
and `extent` is the data's range in each column.
"""

import math
from typing import Any, TypeVar

import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.hyperpriors import (
    HalfNormalRoot,
    HalfStudent,
    LeaningLogNormal,
    LogNormal,
    Normal,
    PowerLaw,
    or_default,
)
from jbayes._parameters.space import fill, unknowns
from jbayes._runtime.backend import xp
from jbayes._runtime.kernel import kernel
from jbayes._runtime.trees import Array, replace
from jbayes.basis import Basis, Kernel
from jbayes.prior import Markov, Prior
from jbayes.prior._base import per_axis
from jbayes.prior._spectral import Spectral

P = TypeVar("P", bound=Prior)

# A function's typical size, before any data is seen, over that of what it has to explain.
_HEADROOM = 2.0
# The same for a process over many columns, whose long lengthscales go with a large variance.
_HEADROOM_AMONG_MANY = 10.0
# The spread of the logarithm of a value that is known only to an order of magnitude.
_VAGUE = 2.0
# The same for a lengthscale or a grain, which the data's range or the mesh pins down better.
_MODERATE = 1.25
# The spread of a value that is all but held.
_HELD = 0.01

# The median of the degrees of freedom that tie the groups' noise variances together.
TYPICAL_DF = 10.0
NOISE_DF = LogNormal(np.array(TYPICAL_DF), np.array(1.5))
# The mean of some rates is uniform.
RATE = PowerLaw(np.array(0.0))
# Under this, their standard deviation is uniform between zero and the most that the mean allows.
CONCENTRATION = PowerLaw(np.array(-1.5))


def for_noise(mean_square: Array | float) -> HalfStudent:
    """The hyperprior of a noise variance."""
    return HalfStudent(xp.asarray(mean_square**0.5), np.array(2.0))


def for_scale(size: Array | float) -> HalfStudent:
    """The hyperprior of the standard deviation of effects that may have to explain `size`."""
    return HalfStudent(xp.asarray(_HEADROOM * size), np.array(1.0))


def for_lengthscales(extent: Array, *, many: bool) -> LogNormal | LeaningLogNormal:
    """The hyperprior of a process's lengthscales. `many` is for a `Kernel` over several columns."""
    if not many:
        return LogNormal(0.3 * per_axis(extent), np.array(_MODERATE))
    # Distances grow as the root of the number of columns, and many columns are irrelevant.
    mode = 0.5 * math.sqrt(len(extent)) * extent
    return LeaningLogNormal(mode, below=np.array(1.5), above=np.array(8.0))


def _under(prior: P, **defaults: Any) -> P:
    return replace(prior, **{k: or_default(getattr(prior, k), d) for k, d in defaults.items()})


def _for_variance(mean_square: Array | float, headroom: float) -> HalfNormalRoot:
    return HalfNormalRoot(xp.asarray(headroom**2 * mean_square))


def spectral(prior: Spectral, extent: Array, mean_square: Array | float, *, many: bool) -> Spectral:
    """A process, with a hyperprior wherever it has none. `extent` is for its own columns."""
    variance = _for_variance(mean_square, _HEADROOM_AMONG_MANY if many else _HEADROOM)
    return _under(prior, lengthscale=for_lengthscales(extent, many=many), variance=variance)


def markov(prior: Markov, scales: int, length: Array, grain: Array, mean_square: float) -> Markov:
    """The same on `scales` meshes, given the medians of its lengthscales and of their grains."""
    # Left free, the grain of a middle mesh slows the search, and predicts gaps no better.
    middle = np.isin(np.arange(scales), range(1, scales - 1))
    return _under(
        prior,
        lengthscale=LogNormal(length, np.array(_VAGUE)),
        variance=_for_variance(mean_square, _HEADROOM),
        tilt=Normal(np.zeros(()), np.array(np.inf)),
        grain=LogNormal(grain, np.where(middle, _HELD, _MODERATE)[:, None]),
        grain_tilt=Normal(np.zeros(()), np.where(middle, _HELD, np.inf)),
    )


def _other(prior: Prior, term: Basis, energy: Array, extent: Array, mean_square: Array) -> Prior:
    """The same for any other prior. The size of the term's function is half-t."""
    typical = prior.typical(term, extent, xp.full((), 0.5))
    defaults: dict[str, Any] = {k: LogNormal(v, np.array(_VAGUE)) for k, v in typical.items()}
    if prior.amplitude is not None:
        name, power = prior.amplitude
        variances = xp.exp(replace(prior, **typical).log_variance(term))
        explained = xp.where(energy > 0, energy * variances, 0)
        # With an amplitude for each weight, any one feature may have to explain it all.
        each = explained if typical[name].size == term.size > 1 else explained.sum()
        gain = _HEADROOM**2 * mean_square / xp.where(each > 0, each, 1)
        defaults[name] = HalfStudent(xp.sqrt(gain * typical[name] ** power), np.array(2 / power))
    return _under(prior, **defaults)


@kernel(mode="numpy")
def priors(spec: Model, energy: Array, extent: Array, mean_square: Array) -> tuple[Prior, ...]:
    """The priors of a dense model, with a hyperprior for each hyperparameter that lacks one.

    `energy` is the mean square of each rotated feature, once the flat ones are projected out.
    """
    found: list[Prior] = []
    energy = xp.where(spec.directions()[1], energy, 0)
    for prior, term, place in spec.parts:
        if isinstance(prior, Spectral):
            own = xp.stack([extent[index] for factor in term.factors for index in factor.reads])
            many = isinstance(term, Kernel) and len(own) > 1
            found.append(spectral(prior, own, mean_square, many=many))
        else:
            found.append(_other(prior, term, energy[place], extent, mean_square))
    return tuple(found)


def basis(given: Basis) -> Basis:
    """A basis, with a hyperprior around the start of each hyperparameter that lacks one."""
    nodes = []
    for node in unknowns(given):
        assert node.initial is not None
        if node.unit is None:
            nodes.append(or_default(node, LogNormal(node.initial, np.ones(()))))
        else:
            nodes.append(or_default(node, Normal(node.initial, 2 * node.unit)))
    return fill(given, nodes)
