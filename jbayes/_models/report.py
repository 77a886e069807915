"""A fit in words and figures."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from jbayes._foundation.columns import Columns
from jbayes._foundation.display.places import Legend, Places, labelled
from jbayes._gaussian.belief import Belief
from jbayes._gaussian.summary import Summary
from jbayes.basis import Basis, Categorical, Constant, Linear, Polynomial
from jbayes.basis._base import spans
from jbayes.prior import ARD, Normal, Prior

# Weights are listed for terms whose features have names, up to this many.
_MOST_LISTED = 25


class Report(str):
    """The text of `post.summary()`, with its main figures as attributes."""

    rows: float
    missing: int
    effective_degrees_of_freedom: float
    r_squared: float

    def __repr__(self) -> str:
        return str(self)


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.4e}"


def _numbers(values: object) -> str:
    flat = np.ravel(np.asarray(values))
    shown = ", ".join(f"{value:.4g}" for value in flat[:6]) + (", …" if len(flat) > 6 else "")
    return shown if len(flat) == 1 else f"[{shown}]"


def _label(columns: Columns, index: int) -> str:
    key = columns.key(index)
    return key if isinstance(key, str) else f"x{key}"


def _describe_term(term: Basis, columns: Columns) -> str:
    def one(factor: Basis) -> str:
        reads = [_label(columns, index) for index in factor.reads]
        inside = ", ".join(reads) if len(reads) <= 4 else f"{len(reads)} columns"
        learned = [
            f"{k} {_numbers(getattr(factor, k))}" for k in ("width", "period") if hasattr(factor, k)
        ]
        return f"{type(factor).__name__}({'; '.join([inside, *learned])})"

    return (
        " * ".join(map(one, term.factors))
        + f", size {' × '.join(str(f.size) for f in term.factors)}"
    )


def _describe_prior(prior: Prior) -> str:
    if isinstance(prior, ARD):
        precision = np.asarray(prior.precision)
        return (
            f"ARD, {np.isinf(precision).sum()} pruned"
            if precision.ndim
            else f"ARD({_numbers(precision)})"
        )
    names = [] if isinstance(prior, Normal) else [field.name for field in dataclasses.fields(prior)]
    return (
        f"{type(prior).__name__}({', '.join(f'{k}={_numbers(getattr(prior, k))}' for k in names)})"
    )


def _feature_names(term: Basis, columns: Columns) -> list[str]:
    if isinstance(term, Constant):
        return ["intercept"]
    labels = [_label(columns, index) for index in term.reads]
    if isinstance(term, Polynomial):
        return [f"{labels[0]}^{power}" for power in range(1, term.size + 1)]
    if isinstance(term, Categorical):
        return [f"{labels[0]} = {level}" for level in term.levels or ()]
    return labels if isinstance(term, Linear) and term.scale is None else []


def feature_names(basis: Basis, columns: Columns) -> list[str]:
    """A name for each feature. Those with none of their own are numbered within their term."""
    names = []
    for number, term in enumerate(basis.terms):
        own = _feature_names(term, columns) if len(term.factors) == 1 else []
        names += own if len(own) == term.size else [f"term {number}, {k}" for k in range(term.size)]
    return names


def feature_places(basis: Basis, columns: Columns, has_outputs: bool = False) -> Places:
    """The places of a distribution of weights."""
    legend = Legend(columns, has_outputs=has_outputs, quantity="weight")
    return labelled(legend, feature=feature_names(basis, columns))


def inputs(columns: Columns) -> str:
    """The columns in a few words."""
    if columns.names and columns.width <= 4:
        return ", ".join(_label(columns, index) for index in range(columns.width))
    return f"{columns.width:,} column{'s' * (columns.width > 1)}"


def _weight_lines(
    belief: Belief, columns: Columns, mean: np.ndarray, square: np.ndarray
) -> Iterator[str]:
    rows = [
        (name, _number(mean[place][k]), _number(np.sqrt(square[place][k])))
        for term, place in spans(belief.model.basis.terms)
        if term.size <= _MOST_LISTED
        for k, name in enumerate(_feature_names(term, columns))
    ]
    if rows:
        width = max(len(row[0]) for row in rows)
        yield ""
        for name, estimate, error in [("", "estimate", "std. error"), *rows]:
            yield f"  {name:{width}}  {estimate:>12}  {error:>12}"


def _r_squared(belief: Belief, summary: Summary) -> float:
    mass, response = float(summary.totals.mass), float(summary.totals.response)
    spread = float(np.asarray(summary.gram)[-1, -1]) - response**2 / mass
    return 1 - float(belief.residual_squares) / spread if spread > 0 else float("nan")


def report(belief: Belief, columns: Columns, mean: np.ndarray, square: np.ndarray) -> Report:
    """The report on one output, given the means and squared scales of its weights."""
    summary, model = belief.summary, belief.model
    assert summary is not None
    rows, missing = float(summary.count), int(summary.totals.missing)
    edf, r_squared = float(belief.effective_size), _r_squared(belief, summary)
    priors = model.priors * len(model.basis.terms)
    family = (
        "" if belief.df is None else f", on {float(belief.df):g} degrees of freedom (Student-t)"
    )
    lines = [
        f"Posterior from {rows:,.10g} rows"
        + (f", with {missing:,} more missing" if missing else ""),
        *(
            f"  {_describe_term(t, columns)} ~ {_describe_prior(p)}"
            for t, p in zip(model.basis.terms, priors, strict=False)
        ),
        *_weight_lines(belief, columns, mean, square),
        "",
        f"  noise standard deviation       {float(model.noise) ** 0.5:.4g}{family}",
        f"  effective degrees of freedom   {edf:.4g} of {model.basis.size:,}",
        f"  R²                             {r_squared:.4f}",
        f"  log evidence                   {float(belief.log_evidence):.4f}",
        *([] if belief.converged else ["  The search for hyperparameters did not converge."]),
    ]
    found = Report("\n".join(lines))
    found.rows, found.missing, found.effective_degrees_of_freedom, found.r_squared = (
        rows,
        missing,
        edf,
        r_squared,
    )
    return found


def combine(reports: list[Report], columns: Columns) -> Report:
    """The report on several outputs. Its figures are arrays, and its text covers the first few."""
    names = columns.outputs or range(len(reports))
    shown = [f"Output {k}: {one}" for k, one in zip(names, reports[:_MOST_LISTED], strict=False)]
    found = Report("\n\n".join(shown + ["…"] * (len(reports) > len(shown))))
    for name in Report.__annotations__:
        setattr(found, name, np.array([getattr(one, name) for one in reports]))
    return found
