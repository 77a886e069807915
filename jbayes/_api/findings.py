"""What the default model's process has found, in words and in the units of the data."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jbayes._display.text import duration, show
from jbayes._runtime.trees import Array, to_numpy
from jbayes._solvers.nearby.latent import NearbyLatent
from jbayes._solvers.process.posterior import ProcessPosterior, columns_of, place_of, process_of
from jbayes._tables.captions import Caption
from jbayes._tables.columns import Columns
from jbayes.prior._components import COMPONENTS, SCALED, SEASONS, SMOOTHNESS
from jbayes.prior._coordinates import Coordinates
from jbayes.prior._directions import correlation, is_turned, metric
from jbayes.prior._process import Points, Process

# Shares of the variance are measured on about this many rows at most.
_MOST_ROWS = 400
# Fields are described from about this many.
_ROWS_FOR_FIELDS = 8192
# A component is listed if it has this share of the variance, or more variance than the noise.
_MATTERS = 0.01
# The direction of a turned component is given if its metric has this correlation.
_TURNED = 0.3
# A field grows with a column if its logarithm has this correlation with it.
_GROWS = 0.85
# Tails are heavy on fewer degrees of freedom than this.
_HEAVY = 15
# y is skewed if its skewness is above this.
_SKEWED = 1.0
# At most this many columns, or outliers, are named in one line.
_MOST_NAMED = 12
_FIELDS = {
    "amplitude": "The function's variation",
    "noise_field": "The noise",
}


class Findings(NamedTuple):
    components: list[str]  # a line for each
    remarks: list[str]
    lengthscales: dict[str, float]  # along each column, the shortest of the listed components
    outliers: tuple[int, ...]


def _listed(items: list[str]) -> str:
    return ", ".join(items[:_MOST_NAMED] + ["…"] * (len(items) > _MOST_NAMED))


def _length(value: float, caption: Caption) -> str:
    return duration(value) if caption.is_time else f"{value:.4g}"


def _variances(process: Process, points: Points) -> dict[str, float]:
    """The variance among the rows that each part is expected to cause."""
    some = Points(*(array[:: 1 + len(array) // _MOST_ROWS] for array in points))
    found, factors = {}, process.field("amplitude", some)
    for name in (name for name in COMPONENTS if name in process.parts):
        values = process.component(name, some.place, some.place).values
        if name in SCALED:
            values = factors[:, None] * values * factors[None, :]
        found[name] = float(np.diag(values).mean() - values.mean())
    errors = (name for name in ("site", "noise") if name in process.parts)
    return found | {name: float(process.error(name, points).mean()) for name in errors}


def _has_direction(process: Process, name: str, captions: list[Caption]) -> bool:
    if process.frame.axes != 2 or any(caption.is_time for caption in captions):
        return False
    covariance = process.uncertainty @ process.uncertainty.T
    return abs(correlation(process, name)) > _TURNED and is_turned(process, name, covariance)


def _along_columns(process: Process, name: str) -> np.ndarray:
    """The lengthscales of a component. Factors are read last, and have none."""
    coordinates = process.frame.coordinates
    return np.diag(metric(process, name))[: coordinates.width - len(coordinates.factors)] ** -0.5


def _lengths(process: Process, name: str, captions: list[Caption]) -> str:
    if _has_direction(process, name, captions):
        rates, axes = np.linalg.eigh(metric(process, name))
        angle = np.degrees(np.arctan2(axes[1, 0], axes[0, 0])) % 180
        return (
            f"lengthscale {rates[0] ** -0.5:.4g} at {angle:.0f}° from {captions[0].name} towards "
            f"{captions[1].name}, and {rates[1] ** -0.5:.4g} across that"
        )
    pairs = zip(_along_columns(process, name), captions, strict=False)
    return "lengthscale " + _listed([f"{_length(x, c)} along {c.name}" for x, c in pairs])


def _component(process: Process, name: str, captions: list[Caption]) -> str:
    if name in SMOOTHNESS:
        return f"{name} variation, with {_lengths(process, name, captions)}"
    if name in SEASONS:
        own = process.frame.coordinates.plain[process.clock]
        period = np.exp(process.parts[name][1]) / abs(process.frame.rates[own, process.clock])
        memory = metric(process, name)[own, own] ** -0.5
        period, memory = (_length(float(value), captions[own]) for value in (period, memory))
        along = f" along {captions[own].name}" * (len(captions) > 1)
        return f"a season{along} with period {period}, whose shape changes over {memory}"
    if name == "trend":
        return "a linear trend"
    deviation = process.scale * np.exp(process.parts[name][0] / 2)
    is_level = "noise_field" not in process.parts
    words = "noise" if name == "noise" else "an error that the rows at one site share"
    return words + f", with standard deviation {deviation:.4g}" * is_level


def _field(name: str, factors: np.ndarray, X: Array, captions: list[Caption]) -> str:
    """Where a field is high, and its range over the rows."""
    with np.errstate(all="ignore"):
        along = np.nan_to_num([np.corrcoef(np.log(factors), column)[0, 1] for column in X.T])
    if abs(along[best := int(np.argmax(abs(along)))]) > _GROWS:
        where = f"{'grows' if along[best] > 0 else 'shrinks'} with {captions[best].name}"
    else:
        pairs = zip(X[np.argmax(factors)], captions, strict=True)
        values = [(c.restore(np.array([x]))[0], c) for x, c in pairs]
        where = "is greatest near " + _listed([f"{c.name} = {show(x, c)}" for x, c in values])
    low, high = np.array([factors.min(), factors.max()]) / np.sqrt((factors**2).mean())
    return (
        f"{_FIELDS[name]} {where}. Its standard deviation runs from {low:.2g} to {high:.2g} times "
        "the overall one."
    )


def _on_the_family(y: Array) -> Iterator[str]:
    """The likelihood that would suit y better, where normal intervals reach below zero."""
    if y.min() < 0 or np.mean((y - y.mean()) ** 3) <= _SKEWED * y.std() ** 3:
        return
    if y.min() == 0 and (y == y.round()).all():
        yield "y looks like counts. The Poisson likelihood, on an explicit basis, would suit it."
    elif 0 < y.min() < y.std():
        yield "y is positive and skewed. A log-normal likelihood would suit it, so fit log y."


def _on_the_coordinates(own: Coordinates, captions: list[Caption]) -> Iterator[str]:
    sphere, warped, factors = (
        [str(captions[k].name) for k in some] for some in (own.sphere, own.warped, own.factors)
    )
    if sphere:
        yield (
            f"Distances are those on a globe, with longitude {sphere[0]} and latitude {sphere[1]}. "
            "Their lengthscales are in degrees, at the rows' median latitude."
        )
    if warped:
        yield (
            f"Long tails are read on a log scale in {_listed(warped)}. "
            "Their lengthscales are those at the median."
        )
    if factors:
        yield f"The shape of the function may differ by {_listed(factors)}."


def _remarks(fit: ProcessPosterior, X: Array, captions: list[Caption]) -> Iterator[str]:
    process = process_of(fit.model)
    yield from _on_the_coordinates(process.frame.coordinates, captions)
    for name in (name for name in _FIELDS if name in process.parts):
        yield _field(name, np.asarray(process.field(name, process.points(X))), X, captions)
    if isinstance(fit, NearbyLatent) and fit.solution.scale.power:
        low, high = np.quantile(fit.at_rows().scale, [0.05, 0.95]) ** 0.5
        yield f"Intervals follow the nearby residuals, by factors of about {low:.2g} to {high:.2g}."
    if process.df < _HEAVY:
        yield f"Predictions have heavy tails: Student-t, on {process.df:.2g} degrees of freedom."
    if count := len(fit.outliers.names):
        treated = (
            "1 row is treated as an outlier"
            if count == 1
            else f"{count} rows are treated as outliers"
        )
        yield f"{treated}: row{'s' * (count > 1)} {_listed(list(fit.outliers.names))}."
    yield from _on_the_family(fit.rows.y[fit.outlying == 0])
    yield "The fit holds the training rows, and so does any file that is saved from it."


def findings(fit: ProcessPosterior, columns: Columns) -> Findings:
    fit = to_numpy(fit)
    process, reads = process_of(fit.model), fit.model.basis.terms[place_of(fit.model)].reads
    captions = [columns.caption(index) for index in reads]
    X = columns_of(fit.model, fit.rows.X[:: 1 + len(fit.rows.X) // _ROWS_FOR_FIELDS])
    variances = _variances(process, process.points(X))
    total = sum(variances.values())
    least = min(_MATTERS * total, variances["noise"] + variances.get("site", 0))
    listed = [name for name, value in variances.items() if value >= least or name == "noise"]
    lines = [f"{variances[k] / total:6.1%}  {_component(process, k, captions)}" for k in listed]
    with_lengths = SMOOTHNESS.keys() & listed or SMOOTHNESS.keys() & variances
    shortest = map(min, zip(*(_along_columns(process, k) for k in with_lengths), strict=True))
    remarks = _remarks(fit, X, captions)
    lengthscales = {c.name: float(x) for c, x in zip(captions, shortest, strict=False)}
    return Findings(lines, list(remarks), lengthscales, fit.outliers.numbers)
