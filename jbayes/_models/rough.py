"""Fitting a model that has a `Lattice` under its `Markov` prior."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._foundation.blocks import bucket, padded
from jbayes._foundation.columns import Columns
from jbayes._foundation.errors import InputError, SingularError
from jbayes._foundation.kernel import kernel
from jbayes._foundation.learn import Learn, as_hyperparameter, is_learned
from jbayes._foundation.precision import EPSILON
from jbayes._foundation.progress import progress_bar
from jbayes._foundation.trees import Array, in_trace, replace
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.evidence import absorbs_offset
from jbayes._gaussian.model import Model
from jbayes._gaussian.predict import mean_at
from jbayes._gaussian.rows import Rows
from jbayes._inference.newton import Trial, maximise
from jbayes._inference.parameters import Space, clip, fill, log_hyperprior, unknowns, values_of
from jbayes._lattice.belief import LatticeBelief, Tally
from jbayes._lattice.evidence import Evidence, evidence
from jbayes._lattice.local import Design, Terms
from jbayes._lattice.pattern import Pattern, number, require_room
from jbayes._lattice.rows import Data
from jbayes._lattice.stencils import Coefficients, coefficients
from jbayes._models import diagnose
from jbayes._models.passes import from_rows
from jbayes._models.specify import assign_priors
from jbayes.basis import Basis, Lattice
from jbayes.basis._base import side_by_side
from jbayes.basis._sites import Sites
from jbayes.prior import Flat, Isotropic, Markov, Normal, Prior, Smooth
from jbayes.prior._markov import refuse_dense_use

# A row may lie this far outside the lattice, in cells, and count as on its edge.
_ROUNDING = 1e-3
# Each mesh starts with a lengthscale of this many of its cells.
_FIRST_LENGTH = 3.0


def is_rough(basis: Basis, prior: Any) -> bool:
    """Whether some term is a `Lattice` under a `Markov` prior."""
    if not any(isinstance(term, Lattice) for term in basis.terms):
        return False
    return any(isinstance(one, Markov) for one in assign_priors(basis.terms, prior))


def objection(terms: list[Basis], priors: list[Prior]) -> str | None:
    """Why these other terms cannot stand beside a lattice, if they cannot."""
    for term, prior in zip(terms, priors, strict=True):
        if not isinstance(prior, Flat | Isotropic | Normal | Smooth) or unknowns(term):
            return (
                "Beside a Lattice, each term needs a Flat, Isotropic, Normal or Smooth prior, and "
                f"nothing to learn in its basis; here a {type(term).__name__} is under "
                f"{type(prior).__name__}. Give it such a prior, and fix its parameters."
            )
    return None


def specify_rough(basis: Basis, prior: Any, noise_variance: Any) -> Model:
    """The model for a bound basis, checked."""
    if in_trace():
        refuse_dense_use()
    priors = list(assign_priors(basis.terms, prior))
    noise = as_hyperparameter(noise_variance, "noise_variance", or_zero=True)
    place, lattice, markov, dense = Terms.of(Model(basis, tuple(priors), noise))
    if complaint := objection(list(dense.basis.terms), list(dense.priors)):
        raise InputError(complaint)
    for part in dense.parts:
        part.prior.check(part.term)
    require_room(Pattern(lattice.meshes, dense.basis.size))
    priors[place] = markov.fitted_to(lattice)
    return Model(basis, tuple(priors), noise)


def observed(rows: Rows, std_error: Array | None) -> tuple[Data, Tally]:
    """The rows that count, on the host."""
    weight, y = np.asarray(rows.weight, float), np.asarray(rows.y, float)
    chosen = np.flatnonzero(~np.isnan(y) & (weight > 0))
    errors = np.zeros(len(chosen)) if std_error is None else np.asarray(std_error, float)[chosen]
    data = Data(*map(np.asarray, rows.take(chosen)), errors**2)
    average = data.weight @ data.y / max(data.weight.sum(), 1e-300)
    spread = data.weight @ (data.y - average) ** 2
    facts = (data.weight.sum(), np.isnan(y).sum(), average, spread, std_error is not None)
    return data, Tally(*map(np.asarray, facts))


def on_device(data: Data) -> Data:
    """The rows padded to one of a few lengths, so that other rows seldom compile anything."""
    step = max(bucket(len(data.y), 1 << 40) // 8, 64)
    length = -(-len(data.y) // step) * step
    return jax.device_put(
        Data(padded(data.weight, 0, length, 0), *(padded(a, 0, length) for a in data[1:]))
    )


def require_inside(lattice: Lattice, X: np.ndarray, columns: Columns) -> None:
    """Refuse rows outside the lattice."""
    for index, low, high, cell in zip(
        lattice.reads, *map(np.asarray, (lattice.low, lattice.high, lattice.spacing)), strict=True
    ):
        first, last = X[:, index].min(), X[:, index].max()
        if first < low - _ROUNDING * cell or last > high + _ROUNDING * cell:
            raise InputError(
                f"Column {columns.key(index)!r} of X runs from {first:g} to {last:g}, outside the "
                f"lattice, which covers [{low:g}, {high:g}]. Fit again with a wider Lattice, or "
                "with Auto(bounds=...) covering all the rows to come."
            )


def _first_guess(lattice: Lattice, data: Data, left: np.ndarray) -> tuple[Markov, Array]:
    """A prior and a noise from the variance of `left` among and within ever larger boxes."""
    cells, means = np.maximum(lattice.position(data.X), 0).astype(np.int64), [left]
    for stride in lattice.meshes.strides[1:] or [4]:
        boxes = number(cells // stride, lattice.meshes.shape)
        mass = np.bincount(boxes, data.weight)[boxes]
        means.append(np.bincount(boxes, data.weight * left)[boxes] / mass)
    means = [*means[: lattice.meshes.scales], 0 * left]
    squares = np.array(
        [np.average((a - b) ** 2, weights=data.weight) for a, b in itertools.pairwise(means)]
    )
    squares += 1e-4 * squares.sum() + (EPSILON * np.abs(data.y).max()) ** 2 + 1e-60
    length, level = _FIRST_LENGTH * lattice.cells, 0 * squares
    prior = Markov(length, squares, tilt=level, grain=length, grain_tilt=level, twist=0.03)
    return prior, np.array(squares[0] / 4)


@kernel()
def _frame(model: Model, mean: Array) -> tuple[Array, Array]:
    """The mixing and the anchor of the dense terms. Flat weights are measured from `mean`."""
    (flat, proper), centre = model.directions(), model.weight_mean()
    active = flat | (proper & jnp.isfinite(model.log_variance()))
    mixing = jnp.where(active[:, None], model.rotate(jnp.eye(len(mean))).T, 0)
    return mixing, centre + jnp.where(flat, mixing @ (mean - centre), 0) @ mixing


@kernel("shapes")
def _pack(spec: Model, values: list[Array], *, shapes: Any) -> Array:
    pairs = zip(unknowns(spec), values, shapes, strict=True)
    return Space(spec, shapes).pack([clip(node, jnp.broadcast_to(v, s)) for node, v, s in pairs])


@kernel("shapes")
def _unpack(spec: Model, point: Array, *, shapes: Any) -> tuple[Any, ...]:
    """The values at a point, and what follows from them with its derivatives."""
    space = Space(spec, shapes)

    def hyperprior(point: Array) -> Array:
        return log_hyperprior(spec, space.unpack(point))

    def both(point: Array) -> tuple[Coefficients, Array]:
        return coefficients(fill(spec, space.unpack(point))), jax.grad(hyperprior)(point)

    (given, slope), (changes, bend) = jax.vmap(
        lambda step: jax.jvp(both, (point,), (step,)), out_axes=(None, 0)
    )(jnp.eye(len(point)))
    return space.unpack(point), given, changes, (hyperprior(point), slope, bend)


def _search(
    spec: Model, guess: Model, design: Design, data: Data, settled: float
) -> tuple[Model, Evidence, bool]:
    typical, nodes = values_of(spec, guess), unknowns(spec)
    shapes = tuple(np.shape(value) for value in typical)
    starts = [v if n.initial is None else n.initial for n, v in zip(nodes, typical, strict=True)]
    point = _pack.sized(small=True)(spec, starts, shapes=shapes) if nodes else np.zeros(0)

    def objective(point: np.ndarray) -> Trial[tuple[Model, Evidence]]:
        found = _unpack.sized(small=True)(spec, point, shapes=shapes)
        values, given, changes, (density, slope, bend) = jax.device_get(found)
        at = evidence(design, data, given, changes)
        bar.set_postfix_str(f"log evidence {at.value:,.1f}", refresh=False)
        bar.update()
        if DEBUG: DEBUG(at, fill(spec, values))
        return Trial(
            at.value + density, at.gradient + slope, at.information - bend, (fill(spec, values), at)
        )

    task = f"fitting {design.lattice.size:,} functions"
    with progress_bar(task, unit="step", mininterval=0) as bar:
        best, converged = maximise(objective, np.asarray(point), settled)
    if not best.is_finite:
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise, and that no "
            "lengthscale is thousands of times its mesh's spacing."
        )
    return *best.found, converged

DEBUG = None

def _with(model: Model, place: int, lattice: Lattice, prior: Prior, count: int) -> Model:
    """A model of dense terms with the lattice put back, to make `count` terms."""
    terms, priors = list(model.basis.terms[: count - 1]), list(model.priors[: count - 1])
    terms.insert(place, lattice)
    priors.insert(place, prior)
    return Model(side_by_side(terms), tuple(priors), model.noise)


def fit_rough(
    rows: Rows, spec: Model, columns: Columns, std_error: Array | None = None
) -> LatticeBelief:
    """The posterior of one output."""
    (place, lattice, _, dense), count = Terms.of(spec), len(spec.priors)
    data, tally = observed(rows, std_error)
    diagnose.require_observations(tally.count)
    require_inside(lattice, data.X, columns)
    # Fitted alone, the dense terms are checked and centred, and their priors get a start.
    noise = np.array(float(tally.spread / tally.count) or 1.0)
    alone = from_rows(Rows(*data[:3]), dense._replace(noise=noise), columns, prompt=True)
    left = data.y - np.asarray(mean_at(alone.model.basis, alone.mean, Sites((data.X,))))
    prior, noise = _first_guess(lattice, data, left)
    guess = _with(alone.model._replace(noise=noise), place, lattice, prior, count)
    spec = spec._replace(basis=guess.basis)
    frame = jax.device_get(_frame.sized(small=True)(alone.model, alone.mean))
    design = Design(lattice, alone.model.basis, *frame)
    settled = float(np.clip(2e-6 * len(data.y), 1e-3, 0.2))
    model, at, converged = _search(spec, guess, design, on_device(data), settled)
    return LatticeBelief(
        model,
        *frame,
        at.sums,
        at.solution,
        np.asarray(at.value),
        at.residuals.leverage,
        at.residuals.squares,
        tally,
        np.asarray(converged),
    )
