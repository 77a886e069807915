"""Fitting a lattice model."""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jbayes._data.rows import Rows as Data
from jbayes._model.model import Model
from jbayes._models import diagnose
from jbayes._models.passes import from_rows
from jbayes._models.rough.repeats import counted_once
from jbayes._models.rough.search import Outcome, Search
from jbayes._models.rough.specify import count_missing, observed, require_inside
from jbayes._parameters.learn import is_learned
from jbayes._parameters.space import unknowns
from jbayes._runtime.errors import SingularError
from jbayes._runtime.host import host, on_host
from jbayes._runtime.kernel import kernel
from jbayes._runtime.mesh import fetch
from jbayes._runtime.precision import EPSILON
from jbayes._runtime.progress import progress_bar
from jbayes._runtime.trees import Array, replace
from jbayes._solvers.dense.predict import mean_at
from jbayes._solvers.dense.rows import Rows
from jbayes._solvers.lattice.belief import LatticeBelief
from jbayes._solvers.lattice.evidence import effective_size
from jbayes._solvers.lattice.local import Design, Terms
from jbayes._solvers.lattice.pattern import number
from jbayes._tables.columns import Columns
from jbayes.basis import Lattice
from jbayes.basis._base import side_by_side
from jbayes.basis._sites import Sites
from jbayes.prior import Markov

# Where each field's lengthscale and grain start, in cells of its mesh.
FIRST_LENGTH, FIRST_GRAIN = 6.0, 1.5
# The least variance that a field is given, beside the first guess at it.
_LEAST_SHARE = 1e-7


def _first_guess(lattice: Lattice, data: Data, left: np.ndarray) -> tuple[Markov, Array]:
    """A prior and a noise, from the variance of `left` within and among ever larger boxes."""
    means = [left]
    for stride in lattice.meshes.strides[1:]:
        boxes = number(lattice.boxes(data.X, stride), lattice.meshes.shape)
        mass, total = (np.bincount(boxes, data.counts * v)[boxes] for v in (1, left))
        means.append(total / mass)
    pairs = itertools.pairwise([*means, 0 * left])
    squares = np.array([np.average((a - b) ** 2, weights=data.counts) for a, b in pairs])
    # With few rows, each may have a small box to itself.
    squares = np.where(squares > 1e-12 * squares.sum(), squares, squares.sum() / 10)
    squares += (100 * EPSILON * np.abs(data.y).max()) ** 2 + 1e-60
    lengths, level = (k * lattice.cells for k in (FIRST_LENGTH, FIRST_GRAIN)), 0 * squares
    prior = Markov(next(lengths), squares, tilt=level, grain=next(lengths), grain_tilt=level)
    return prior, np.array(squares[0] / 4)


@kernel()
def _frame(model: Model, mean: Array) -> tuple[Array, Array]:
    """The mixing and the anchor of the dense terms. Flat weights are measured from `mean`."""
    (flat, proper), centre = model.directions(), model.weight_mean()
    active = flat | (proper & jnp.isfinite(model.log_variance()))
    mixing = jnp.where(active[:, None], model.rotate(jnp.eye(len(mean))).T, 0)
    return mixing, centre + jnp.where(flat, mixing @ (mean - centre), 0) @ mixing


def _start(spec: Model, data: Data, spread: float, columns: Columns) -> tuple[Model, Design]:
    """A guess at every value. Fitted alone, the dense terms are checked, centred and sized up."""
    place, lattice, _, dense = Terms.of(spec)
    rows = Rows(*data[:3])
    if not dense.basis.reads:  # one row says as much of a constant, and compiles less
        total = data.counts.sum(keepdims=True)
        rows = Rows(total, data.X[:1], data.counts @ data.y / total)
    with host():
        alone = from_rows(rows, dense._replace(noise=np.array(spread)), columns)
        left = data.y - fetch(mean_at(alone.model.basis, alone.mean, Sites((rows.X,))))
    prior, noise = _first_guess(lattice, data, left)
    others = slice(len(spec.priors) - 1)
    terms, priors = list(alone.model.basis.terms[others]), list(alone.model.priors[others])
    terms.insert(place, lattice)
    priors.insert(place, prior)
    design = Design(lattice, alone.model.basis, *on_host(_frame, alone.model, alone.mean))
    return jax.device_get((Model(side_by_side(terms), tuple(priors), noise), design))


def _floored(spec: Model, guess: Model) -> Model:
    """`spec` with a least variance for each field, so that a search ends where y has no detail."""
    (place, _, prior, _), priors = Terms.of(spec), list(spec.priors)
    if is_learned(variance := prior.variance):
        least = np.minimum(_LEAST_SHARE * Terms.of(guess).prior.variance, variance.high / 2)
        floored = replace(variance, low=np.where(variance.low > 0, variance.low, least))
        priors[place] = replace(prior, variance=floored)
    return Model(guess.basis, tuple(priors), spec.noise)


def _searched(
    search: Callable[..., Search], spec: Model, restarts: int, every_scale: bool
) -> Outcome:
    """The outcome of a search that shows its progress."""
    task = f"fitting {spec.basis.size:,} functions"
    with progress_bar(task, unit="step", mininterval=0, miniters=1) as bar:

        def report(stage: str) -> None:
            bar.set_postfix_str(stage, refresh=False)
            bar.update()

        found = search(report).run(spec, restarts, every_scale=every_scale)
    if not np.isfinite(found.at.value):
        raise SingularError(
            "The evidence is not finite; check the scale of the prior and the noise, and that no "
            "lengthscale is thousands of times its mesh's spacing."
        )
    return found


def fit_rough(
    rows: Rows,
    spec: Model,
    columns: Columns,
    std_error: Array | None,
    restarts: int | None = None,
    *,
    every_scale: bool = False,
) -> LatticeBelief:
    """The posterior of one output. `every_scale` is as for `Search.run`."""
    data = observed(rows, std_error)
    diagnose.require_observations(count := data.counts.sum())
    require_inside(lattice := Terms.of(spec).lattice, data.X, columns)
    squares = data.counts @ (data.y - data.counts @ data.y / count) ** 2
    once = (counted_once(data, lattice) if unknowns(spec) else None) or data
    guess, design = _start(spec, once, squares / count or 1.0, columns)
    search = functools.partial(Search, guess, design, data, once)
    model, at, converged = _searched(search, _floored(spec, guess), restarts or 1, every_scale)
    figures = {
        "log_evidence": at.value,
        "effective_size": effective_size(at.sums, at.solution),
        "r_squared": 1 - float(at.residuals.squares) / squares if squares else np.nan,
        "low": data.X.min(axis=0),
        "high": data.X.max(axis=0),
        "rows": count,
        "missing": count_missing(rows),
        "has_errors": std_error is not None,
        "converged": converged,
    }
    figures = {name: np.asarray(value) for name, value in figures.items()}
    return LatticeBelief(model, design.mixing, design.anchor, at.sums, at.solution, **figures)
