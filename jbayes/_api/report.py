"""A fit in words and figures."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jbayes._api.findings import Findings, findings
from jbayes._display.text import Text, duration, numbers, time_unit
from jbayes._model.model import Model
from jbayes._model.protocols import Latent
from jbayes._solvers.process.latent import ProcessLatent
from jbayes._tables.columns import Columns
from jbayes.basis import Basis, Lattice
from jbayes.basis._base import spans
from jbayes.basis._names import column_captions, names_read, own_names
from jbayes.likelihood import Likelihood
from jbayes.prior import ARD, Markov, Normal, Prior
from jbayes.prior._process import Process

# Weights are listed for terms whose features have names, up to this many.
_MOST_LISTED = 25


class Report(Text):
    """The text of `post.summary()`, with its main figures as attributes."""

    rows: float
    missing: int
    missing_covariates: dict[str, int]  # the number of rows, for each column that has any
    effective_degrees_of_freedom: float
    r_squared: float
    lengthscales: dict[str, float]
    outliers: Any  # an array of row numbers, or a list of those for several outputs


def _number(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 0.01 <= abs(value) < 1e6 else f"{value:.4e}"


def _extent(value: object, term: Basis, columns: Columns) -> str:
    """A length along each column of a term, by name, and as a duration along a date."""
    lengths, captions = np.ravel(np.asarray(value)), column_captions(term, columns)
    if len(lengths) != len(captions):
        return numbers(lengths)
    shown = [
        duration(x) if c.is_time else f"{x:.4g}" for x, c in zip(lengths, captions, strict=True)
    ]
    if len(shown) == 1:
        return shown[0]
    named = [f"{c.name}: {x}" for c, x in zip(captions, shown, strict=True)]
    return f"{{{', '.join(named[:_MOST_LISTED] + ['…'] * (len(named) > _MOST_LISTED))}}}"


def _describe_term(term: Basis, columns: Columns) -> str:
    def one(factor: Basis) -> str:
        reads = names_read(factor, columns)
        inside = ", ".join(reads) if len(reads) <= 4 else f"{len(reads)} columns"
        learned = [
            f"{k} {_extent(getattr(factor, k), factor, columns)}"
            for k in ("width", "period")
            if hasattr(factor, k)
        ]
        return f"{type(factor).__name__}({'; '.join([inside, *learned])})"

    size = f", size {' × '.join(f'{f.size:,}' for f in term.factors)}"
    return " * ".join(map(one, term.factors)) + size * (term.size > 0)


def _describe_meshes(prior: Markov, lattice: Lattice, columns: Columns) -> Iterator[str]:
    for k, shape in enumerate(lattice.meshes.shapes):
        yield f"    {' × '.join(map(str, shape))} nodes: variance {numbers(prior.variance[k])}"
        for name, tilt in (("lengthscale", prior.tilt), ("grain", prior.grain_tilt)):
            tilted = f", tilt {tilt[k]:.2f}" * (len(shape) == 2)
            yield f"      {name} {_extent(getattr(prior, name)[k], lattice, columns)}{tilted}"


def _describe_prior(prior: Prior, term: Basis, columns: Columns, found: Findings) -> str:
    if isinstance(prior, Process):
        return "\n    ".join(["Gaussian process, whose variance divides into", *found.components])
    if isinstance(prior, Markov) and isinstance(term, Lattice):
        return "\n".join(["Markov", *_describe_meshes(prior, term, columns)])
    if isinstance(prior, ARD):
        precision = np.asarray(prior.precision)
        return (
            f"ARD, {np.isinf(precision).sum()} pruned"
            if precision.ndim
            else f"ARD({numbers(precision)})"
        )
    names = [] if isinstance(prior, Normal) else [field.name for field in dataclasses.fields(prior)]
    shown = (
        f"{k}={_extent(value, term, columns) if k == 'lengthscale' else numbers(value)}"
        for k in names
        if (value := getattr(prior, k)) is not None
    )
    return f"{type(prior).__name__}({', '.join(shown)})"


def _lengthscales(model: Model, columns: Columns) -> dict[str, float]:
    """The lengthscale along each column: the shortest, if several processes read it."""
    found: dict[str, float] = {}
    for prior, term, _ in model.parts:
        lengths, names = getattr(prior, "lengthscale", None), names_read(term, columns)
        lengths = prior.lengthscale.min(axis=0) if isinstance(prior, Markov) else lengths
        if lengths is not None and np.shape(lengths) in ((), (1,), (len(names),)):
            for name, length in zip(names, np.resize(lengths, len(names)).tolist(), strict=True):
                found[name] = min(length, found.get(name, np.inf))
    return found


def _unit(term: Basis, feature: int, columns: Columns, ranges: np.ndarray) -> tuple[str, float]:
    """Words for the unit of a slope along dates, and the factor that converts it from seconds."""
    powers = (term.monomials() or [()] * term.size)[feature]
    if not (powers and columns.caption(powers[0]).is_time):
        return "", 1.0
    unit, seconds = time_unit(ranges[powers[0]])
    return f" per {unit[:-1]}{f'^{len(powers)}' * (len(powers) > 1)}", seconds ** len(powers)


def _weight_lines(
    model: Model, columns: Columns, mean: np.ndarray, square: np.ndarray, ranges: np.ndarray
) -> Iterator[str]:
    rows = []
    for term, place in spans(model.basis.terms):
        for k, name in enumerate(own_names(term, columns) if term.size <= _MOST_LISTED else ()):
            unit, factor = _unit(term, k, columns, ranges)
            figures = factor * mean[place][k], factor * np.sqrt(square[place][k])
            rows.append((name + "," * bool(unit) + unit, *map(_number, figures)))
    if rows:
        width = max(len(row[0]) for row in rows)
        yield ""
        for name, estimate, error in [("", "estimate", "std. error"), *rows]:
            yield f"  {name:{width}}  {estimate:>12}  {error:>12}"


def report(latent: Latent, columns: Columns, likelihood: Likelihood | None) -> Report:
    """The report on one output."""
    model, edf = latent.model, float(latent.effective_size)
    rows, missing, r_squared = latent.tally()
    mean, square = jax.device_get(latent.weights()[:2])
    r_squared = float("nan") if likelihood else r_squared
    priors, held = model.priors * len(model.basis.terms), isinstance(latent, ProcessLatent)
    told = (
        findings(latent, columns) if isinstance(latent, ProcessLatent) else Findings([], [], {}, ())
    )
    family = (
        "" if latent.df is None else f", on {float(latent.df):g} degrees of freedom (Student-t)"
    )
    gaps = {columns.caption(index).name: count for index, count in columns.gaps if count}
    counted = ", ".join(f"{count:,} in {name}" for name, count in gaps.items())
    remarks = [*columns.remarks, *[f"Rows with a missing covariate: {counted}."] * bool(gaps)]
    lines = [
        f"Posterior from {rows:,.10g} rows"
        + (f", with {missing:,} more missing" if missing else ""),
        *(
            f"  {_describe_term(t, columns)} ~ {_describe_prior(p, t, columns, told)}"
            for t, p in zip(model.basis.terms, priors, strict=False)
        ),
        *_weight_lines(model, columns, mean, square, np.asarray(latent.high - latent.low)),
        "",
        f"  likelihood                     {likelihood!r}, by Laplace's method"
        if likelihood
        else f"  noise standard deviation       {float(model.noise) ** 0.5:.4g}{family}",
        f"  effective degrees of freedom   {edf:.4g}" + f" of {model.basis.size:,}" * (not held),
        *[f"  R²                             {r_squared:.4f}"] * (likelihood is None),
        f"  log evidence                   {float(latent.log_evidence):.4f}",
        *([] if latent.converged else ["  The search for hyperparameters did not converge."]),
        *[""] * (held or bool(remarks)),
        *(f"  {remark}" for remark in [*remarks, *told.remarks]),
    ]
    found = Report("\n".join(lines))
    found.rows, found.missing, found.missing_covariates = rows, missing, gaps
    found.effective_degrees_of_freedom, found.r_squared = edf, r_squared
    found.lengthscales = _lengthscales(model, columns) | told.lengthscales
    found.outliers = np.array(told.outliers, int)
    return found


def combine(reports: list[Report], columns: Columns) -> Report:
    """The report on several outputs. Its figures are arrays, and its text covers the first few."""
    names = columns.outputs or range(len(reports))
    shown = [f"Output {k}: {one}" for k, one in zip(names, reports[:_MOST_LISTED], strict=False)]
    found = Report("\n\n".join(shown + ["…"] * (len(reports) > len(shown))))
    for name in Report.__annotations__.keys() - {"lengthscales", "missing_covariates", "outliers"}:
        setattr(found, name, np.array([getattr(one, name) for one in reports]))
    each: Any = {k: np.array([r.lengthscales[k] for r in reports]) for k in reports[0].lengthscales}
    found.lengthscales, found.outliers = each, [one.outliers for one in reports]
    found.missing_covariates = reports[0].missing_covariates
    return found
