"""Weakly informative hyperpriors in the data's units. Densities are up to a constant."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._model.model import Model
from jbayes._parameters.hyperpriors import LogNormal, or_default
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import fill, unknowns, values_of
from jbayes._runtime.trees import Array, replace
from jbayes.basis import Basis, Kernel
from jbayes.prior import Prior
from jbayes.prior._base import per_axis
from jbayes.prior._spectral import Spectral

# A function's typical size, before any data is seen, over that of what it has to explain.
HEADROOM = 2.0


class HalfStudent(NamedTuple):
    """A value s^power, where s / unit is half Student-t with 3 degrees of freedom."""

    unit: Array
    power: Array = np.array(1.0)

    def log_prob(self, value: Array) -> Array:
        log_root = jnp.log(value) / self.power
        return log_root - jnp.log(value) - 2 * jnp.log1p(jnp.exp(2 * log_root) / (3 * self.unit**2))


class _Near(NamedTuple):
    """A value of either sign, normal around `centre` with a standard deviation of two units."""

    centre: Array
    unit: Array

    def log_prob(self, value: Array) -> Array:
        return -0.125 * ((value - self.centre) / self.unit) ** 2


def for_noise(mean_square: Array) -> HalfStudent:
    """The hyperprior of a noise variance, given the mean square of what there is to explain."""
    return HalfStudent(mean_square**0.5, np.array(2.0))


def for_priors(spec: Model, energy: Array, extent: Array, mean_square: Array) -> tuple[Prior, ...]:
    """The priors of `spec`, with a hyperprior for each hyperparameter that lacks one.

    `energy` is the mean square of each rotated feature, and `mean_square` that of y, once the flat
    features are projected out. `extent` is the data's range in each column.
    """
    priors, proper = [], spec.directions()[1]
    for prior, term, place in spec.parts:
        typical = prior.typical(term, extent, jnp.full((), 0.5))
        defaults: dict[str, Any] = {k: LogNormal(v, np.array(2.0)) for k, v in typical.items()}
        if isinstance(prior, Spectral):
            lengths = per_axis(
                jnp.stack([extent[index] for f in term.factors for index in f.reads])
            )
            # Among many columns distances are longer, and some columns are irrelevant.
            many = isinstance(term, Kernel) and len(term.reads) > 1
            share, spread = (0.5 * len(term.reads) ** 0.5, 2.0) if many else (0.3, 1.25)
            defaults["lengthscale"] = LogNormal(share * lengths, np.array(spread))
            defaults["variance"] = for_noise(HEADROOM**2 * mean_square)
        elif prior.amplitude is not None:
            name, power = prior.amplitude
            variances = jnp.exp(replace(prior, **typical).log_variance(term))
            explained = jnp.where(proper[place], energy[place] * variances, 0)
            # With an amplitude for each weight, any one feature may have to explain it all.
            each = explained if typical[name].size == term.size > 1 else explained.sum()
            gain = HEADROOM**2 * mean_square / jnp.where(each > 0, each, 1)
            defaults[name] = HalfStudent(
                jnp.sqrt(gain * typical[name] ** power), np.array(2 / power)
            )
        changes = {name: or_default(getattr(prior, name), d) for name, d in defaults.items()}
        priors.append(replace(prior, **changes))
    return tuple(priors)


def for_basis(basis: Basis) -> Basis:
    """`basis`, with a hyperprior around the start of each hyperparameter that lacks one."""
    nodes = [
        or_default(
            n, LogNormal(n.initial, np.ones(())) if n.unit is None else _Near(n.initial, n.unit)
        )
        for n in unknowns(basis)
    ]
    return fill(basis, nodes)


def by_name(spec: Sequence[Any], filled: Sequence[Any]) -> dict[str, Array]:
    """The learned hyperparameters of each term. Those that share a name get their place too."""
    found = []
    for number, (given, values) in enumerate(zip(spec, filled, strict=True)):
        leaves = jax.tree.leaves_with_path(given, is_leaf=is_learned)
        paths = [path for path, leaf in leaves if is_learned(leaf)]
        for path, value in zip(paths, values_of(given, values), strict=True):
            keys = jax.tree_util.keystr(path, simple=True, separator=" ").split()
            name = next(key for key in reversed(keys) if not key.isdigit())
            found.append((name, "_".join([name, str(number), *filter(str.isdigit, keys)]), value))
    shorts, longs = [one[0] for one in found], [one[1] for one in found]
    return {
        short if shorts.count(short) == 1 else long + f"_{k}" * (longs.count(long) > 1): value
        for k, (short, long, value) in enumerate(found)
    }
