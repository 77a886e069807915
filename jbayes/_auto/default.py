"""The default model: from rows to a learned process, and from that to a posterior at the rows."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._auto import learn, outliers, tails
from jbayes._auto.candidates import Candidate
from jbayes._auto.fields import with_fields
from jbayes._auto.framing import Framing, as_given, with_levels, with_warps
from jbayes._auto.starts import Starts, smooth_with_trend, stationary
from jbayes._auto.survey import has_usual_error
from jbayes._auto.thinning import merged, thinned
from jbayes._data.order import numbered
from jbayes._data.rows import Rows
from jbayes._model.centring import centred, middle
from jbayes._model.model import Model
from jbayes._model.specify import assign_priors
from jbayes._runtime.blas import blas_on_one_thread
from jbayes._runtime.trees import replace, to_numpy
from jbayes._solvers.nearby.latent import NearbyLatent
from jbayes._solvers.process.evidence import Sample
from jbayes._solvers.process.few_rows import ExactLatent
from jbayes._solvers.process.posterior import (
    columns_of,
    design_of,
    observed_of,
    place_of,
    points_of,
    process_of,
    with_process,
)
from jbayes._tables.columns import Columns
from jbayes.basis import Auto, Basis
from jbayes.basis._base import side_by_side
from jbayes.prior import Isotropic
from jbayes.prior._coordinates import Coordinates
from jbayes.prior._frame import Frame
from jbayes.prior._process import Process

# Outliers are looked for at most this many times, since gross ones hide the rest.
_SEARCHES_FOR_OUTLIERS = 3
# The standard deviation of an outlier's error is this many times its residual.
_DISTRUST = 10.0
# Coordinates are chosen on this many rows.
_ROWS_FOR_FRAMING = 400
# The mean variance of the noise is taken over about this many rows at most.
_ROWS_FOR_A_MEAN = 8192
# Up to this many rows a process is held exactly: on a line or in a plane, and beyond those.
_HELD_EXACTLY = 1024, 2048

AtItsRows = ExactLatent | NearbyLatent


class Learned(NamedTuple):
    """A model with its process learned, and the rows that it was learned from."""

    model: Model
    found: Candidate
    rows: Rows
    outlying: np.ndarray
    offset: np.ndarray


def _blank(framing: Framing, X: np.ndarray) -> Process:
    """A process with no parts, in the frame of some rows."""
    frame, one = Frame.of(X[:, framing.reads], framing.coordinates), np.ones(())
    return Process(frame, one, {}, None, np.zeros((0, 0)), one, np.inf * one)


def _ridges(model: Model) -> dict[str, slice]:
    """The weights of each term whose variance is learned, by the name of its part."""
    numbered = enumerate(model.parts)
    return {f"term {k}": part.place for k, part in numbered if isinstance(part.prior, Isotropic)}


def _sample(model: Model, rows: Rows, outlying: np.ndarray) -> tuple[Model, Sample]:
    """The model in the unit of what its flat terms leave of y, and the rows in that unit."""
    design, usual = np.asarray(design_of(model, rows.X)), (outlying == 0) & has_usual_error(rows)
    flat = design[:, model.directions()[0]]
    flat = np.linalg.qr(flat)[0] * np.sqrt(len(flat))
    y = rows.y - flat @ np.linalg.lstsq(flat[usual], rows.y[usual])[0]
    largest = abs(y[usual]).max()
    scale = largest * np.sqrt(np.mean((y[usual] / largest) ** 2))
    model = with_process(model, replace(process_of(model), scale=np.array(scale)))
    ridges = {name: _unit_features(design[:, place]) for name, place in _ridges(model).items()}
    return model, Sample(observed_of(model, rows, outlying), y / scale, flat, ridges)


def _shifted(rows: Rows, offset: np.ndarray) -> Rows:
    # Counts that average under 1 would favour noise over f, so only their ratios are learned from.
    counts = rows.counts / min(float(rows.counts.mean()), 1)
    return rows._replace(counts=counts, y=np.asarray(rows.y) - offset)


def _unit_features(features: np.ndarray) -> np.ndarray:
    return features / np.sqrt((features**2).mean())


def specify(
    basis: Basis, prior: Any, rows: Rows, coordinates: Coordinates | None = None
) -> tuple[Model, np.ndarray]:
    """The model with a process in place of `Auto`'s prior, centred; and the offset of y."""
    terms = [replace(t, at_rows=True) if isinstance(t, Auto) else t for t in basis.terms]
    model = Model(side_by_side(terms), assign_priors(basis.terms, prior), np.zeros(()))
    if not isinstance(model.priors[place_of(model)], Process):
        framing = Framing(basis, coordinates) if coordinates else as_given(basis, rows.X)
        model = with_process(model, _blank(framing, rows.X))
    origin, _ = middle(
        rows._replace(counts=np.ones(len(rows.y)), X=np.nan_to_num(rows.X)), model.basis
    )
    # The median is near the bulk of y, even beside gross errors.
    return centred(model, origin), np.median(rows.y) * np.array(model.absorbs_offset())


def best_framing(basis: Basis, prior: Any, rows: Rows, columns: Columns) -> Framing:
    """Factors, and then warps, are kept if they raise the evidence of a simple process."""
    usual = np.flatnonzero(~outliers.codes(np.asarray(rows.y)).astype(bool))
    some = np.random.default_rng(0).permutation(usual)[:_ROWS_FOR_FRAMING]

    def evidence(framing: Framing) -> float:
        model, offset = specify(framing.basis, prior, rows, framing.coordinates)
        sample = _sample(model, _shifted(rows, offset).take(some), np.zeros(len(some)))[1]
        return smooth_with_trend(sample, process_of(model)).log_evidence

    best, to_beat = as_given(basis, rows.X), None
    with blas_on_one_thread(), np.errstate(all="ignore"):
        for change in with_levels, with_warps:
            if other := change(best, rows.X, columns):
                to_beat = evidence(best) if to_beat is None else to_beat
                if (found := evidence(other)) > to_beat:
                    best, to_beat = other, found
    return best


def _without_outliers(model: Model, rows: Rows) -> tuple[Model, Sample, Starts, np.ndarray]:
    """The model, its sample and their starts, once each outlier has its further error variance."""
    y = np.asarray(rows.y)
    outlying = (_DISTRUST * (y - np.median(y)) * outliers.codes(y)) ** 2
    place = process_of(model).frame.placed(columns := columns_of(model, rows.X))
    along = columns if place.shape[1] <= 2 and not np.isnan(columns).any() else place
    doubted = (_DISTRUST * outliers.suspects(along, y, outlying == 0)) ** 2
    doubted *= np.ptp(y[outlying + doubted == 0]) > 0
    for search in range(_SEARCHES_FOR_OUTLIERS + 1):
        model, whole = _sample(model, rows, outlying + doubted)
        starts = stationary(thinned(series := merged(whole)), blank := process_of(model))
        if search == _SEARCHES_FOR_OUTLIERS:
            break
        judged = whole._replace(rows=observed_of(model, rows, outlying)) if doubted.any() else whole
        residuals = (outlying == 0) * outliers.find_outliers(starts.chosen.process, judged, y)
        # Where all the other rows agree exactly, these are all that there is to learn from.
        residuals *= np.ptp(y[(residuals == 0) & (outlying == 0)]) > 0
        if not (residuals.any() or doubted.any()):
            break
        outlying, doubted = outlying + (_DISTRUST * blank.scale * residuals) ** 2, 0 * doubted
    if np.isnan(columns).any():  # Rows with gaps are the less precise, by what the start says.
        _, whole = _sample(with_process(model, starts.chosen.process), rows, outlying)
        series = merged(whole)
    return model, series, starts, outlying


def learn_process(model: Model, rows: Rows, offset: np.ndarray, *, plain: bool = False) -> Learned:
    """Learn the process and the other terms' variances, and find the outliers.

    A `plain` process is one smooth component with its errors, and has no outliers.
    """
    shifted, y = _shifted(rows, offset), np.asarray(rows.y)
    with blas_on_one_thread(), np.errstate(all="ignore"):
        if plain:
            model, whole = _sample(model, shifted, outlying := np.zeros(len(rows.y)))
            found = learn.one_smooth(thinned(merged(whole)), process_of(model))
        else:
            model, series, starts, outlying = _without_outliers(model, shifted)
            as_known = form_for(model, len(rows.y)) is NearbyLatent
            found = with_fields(*learn.refined(series, starts), y, as_known=as_known)
    return Learned(model, found, rows, outlying, offset)


def filled(learned: Learned) -> Model:
    """The model with every learned value in its place."""
    model, found, rows = learned[:3]
    priors, parts, design = list(model.priors), dict(found.process.parts), design_of(model, rows.X)
    for name, place in _ridges(model).items():
        unit = (design[:, place] ** 2).sum(axis=1).mean() / found.process.scale**2
        priors[int(name.split()[1])] = Isotropic(unit / np.exp(parts.pop(name)[0]))
    own = sum(map(len, parts.values()))
    uncertainty = np.linalg.cholesky(np.linalg.inv(found.precision)[:own, :own])
    sites = int(numbered(columns_of(model, rows.X).T).max()) + 1
    dfs = np.array([tails.scale_df(found, count) for count in (sites, len(rows.y))])
    inflation, of_noise = dfs / (dfs - 2)
    widening = {"inflation": inflation, "relief": of_noise / inflation, "df": dfs[1]}
    known = {name: np.array(value) for name, value in widening.items()}
    process = replace(found.process, parts=parts, uncertainty=uncertainty, **known)
    return with_process(model._replace(priors=tuple(priors)), process)


def with_noise(model: Model, rows: Rows) -> Model:
    """The model with the mean variance of the noise over the rows."""
    process = process_of(model)
    noise = process.noise(points_of(model, rows.X[:: 1 + len(rows.X) // _ROWS_FOR_A_MEAN])).mean()
    return model._replace(noise=np.asarray(process.inflation * process.scale**2 * noise))


def form_for(model: Model, rows: int) -> type[AtItsRows]:
    """The form that holds the model's process at so many rows."""
    is_few = rows <= _HELD_EXACTLY[process_of(model).frame.axes > 2]
    return ExactLatent if is_few else NearbyLatent


def at_rows(learned: Learned, missing: int) -> AtItsRows:
    """Hold a learned process at its rows."""
    _, found, rows, outlying, offset = learned
    model, converged = with_noise(filled(learned), rows), np.array(found.converged)
    fit = form_for(model, len(rows.y)).given(model, rows, outlying, offset, missing, converged)
    process, at = process_of(model), to_numpy(fit.at_rows())
    residuals = at.alpha / np.sqrt(np.maximum(at.precision * at.scale, 1e-300))
    of_errors = tails.error_df(np.where(outlying > 0, np.inf, residuals))
    df = max(1 / (1 / process.df + 1 / of_errors), 3.0)
    return fit._replace(model=with_process(model, replace(process, df=np.array(df))))
