"""Bases and priors, as the arguments that would make them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jbayes import basis as bases
from jbayes import prior as priors
from jbayes._runtime.trees import replace
from jbayes._saving import own
from jbayes._saving.archive import DamagedError, RefusedError
from jbayes._saving.context import Reader, Record, Writer
from jbayes._saving.labels import read_label, write_label
from jbayes.basis import Basis
from jbayes.basis._base import Product, Sum
from jbayes.prior import Prior


class Kind(NamedTuple):
    """The entries of one kind of record, each named as the attribute that has its value."""

    make: Callable[..., Any]
    settings: tuple[str, ...] = ()  # arguments that are labels: counts, flags and columns
    numbers: tuple[str, ...] = ()  # arguments that are arrays
    fitted: tuple[str, ...] = ()  # arrays that a fit fills in


_BASES = {
    "Auto": Kind(bases.Auto, ("columns", "sphere"), ("bounds",)),
    "Constant": Kind(bases.Constant),
    "Linear": Kind(bases.Linear, ("columns",), ("scale",), ("origin",)),
    "Polynomial": Kind(bases.Polynomial, ("degree", "column"), (), ("origin",)),
    "Gaussian": Kind(bases.Gaussian, ("normalized", "column"), ("centres", "width")),
    "Sigmoid": Kind(bases.Sigmoid, ("column",), ("centres", "width")),
    "Fourier": Kind(bases.Fourier, ("harmonics", "column"), ("period",)),
    "Categorical": Kind(bases.Categorical, ("levels", "column")),
    "BSpline": Kind(bases.BSpline, ("size", "degree", "column"), ("low", "high")),
    "Sine": Kind(bases.Sine, ("size", "column"), ("low", "high")),
    "Kernel": Kind(bases.Kernel, ("columns",), ("points",), ("lengthscale", "whitener", "missed")),
    "Lattice": Kind(bases.Lattice, ("nodes", "scales", "ratio", "columns"), ("low", "high")),
}
# Hyperparameters count as fitted, since a search may end where no user could start: at 0, say.
_PRIORS = {
    "Flat": Kind(priors.Flat),
    "Isotropic": Kind(priors.Isotropic, fitted=("precision",)),
    "ARD": Kind(priors.ARD, fitted=("precision",)),
    "Normal": Kind(priors.Normal, numbers=("mean", "covariance")),
    "Smooth": Kind(priors.Smooth, ("order",), fitted=("precision",)),
    "Matern": Kind(priors.Matern, ("nu",), fitted=("lengthscale", "variance")),
    "SquaredExponential": Kind(priors.SquaredExponential, fitted=("lengthscale", "variance")),
    "Markov": Kind(
        priors.Markov, fitted=("lengthscale", "variance", "tilt", "grain", "grain_tilt")
    ),
}


def find_kind(kinds: dict[str, Any], record: Record) -> Any:
    if record["kind"] not in kinds:
        raise RefusedError(
            f"The saved model has a part of kind {record['kind']!r}, which this release of jbayes "
            "does not know. Upgrade jbayes."
        )
    return kinds[record["kind"]]


def _write(kinds: dict[str, Kind], part: Any, writer: Writer) -> Record | None:
    """The record of a part that jbayes supplies, or None for the user's own."""
    for name, kind in kinds.items():
        if type(part) is kind.make:
            arrays = {key: writer.numbers(getattr(part, key)) for key in kind.numbers + kind.fitted}
            settings = {key: write_label(getattr(part, key)) for key in kind.settings}
            return {"kind": name, **settings, **arrays}
    return None


def _read(kind: Kind, record: Record, reader: Reader, prepare: Callable[[Any], Any]) -> Any:
    """The constructor checks the first output's arguments, and every output then gets its own."""
    numbers = {key: reader.optional(record[key]) for key in kind.numbers}
    fitted = {key: reader.optional(record[key]) for key in kind.fitted}
    settings = {key: read_label(record[key]) for key in kind.settings}
    part = prepare(kind.make(**settings, **reader.first(numbers)))
    return replace(reader.repeated(part) if reader.stack else part, **numbers, **fitted)


def write_basis(basis: Basis, writer: Writer) -> Record:
    if type(basis) is Sum or type(basis) is Product:
        parts = [write_basis(part, writer) for part in basis.parts]
        return {"kind": "sum" if type(basis) is Sum else "product", "parts": parts}
    record = _write(_BASES, basis, writer) or own.write_basis(basis, writer)
    if type(basis) is bases.Kernel:
        record["nu"] = write_label(basis.nu)
    if type(basis) is bases.Gaussian:
        record["even"] = basis.even
    return record


def read_basis(record: Record, reader: Reader, position: int = 0) -> Basis:
    """A bound basis. `position` is its place in a product."""
    if record["kind"] == "sum":
        return Sum(tuple(read_basis(part, reader, position) for part in record["parts"]))
    if record["kind"] == "product":
        numbered = enumerate(record["parts"], position)
        return Product(tuple(read_basis(part, reader, k) for k, part in numbered))
    if record["kind"] in ("Custom", "own basis"):
        return own.read_basis(record, reader, position)
    basis = _read(
        find_kind(_BASES, record), record, reader, lambda b: b.bind(reader.columns, position)
    )
    if record.get("origin") is not None:
        reader.optional(record["origin"], reader.columns.width)
    if type(basis) is bases.Kernel:
        reader.optional(record["whitener"], basis.size, basis.size)
        reader.optional(record["lengthscale"], len(basis.reads))
        return replace(basis, nu=read_label(record["nu"]))
    return replace(basis, even=bool(record["even"])) if type(basis) is bases.Gaussian else basis


def write_prior(prior: Prior, term: Basis, writer: Writer) -> Record:
    return _write(_PRIORS, prior, writer) or own.write_prior(prior, term, writer)


def read_prior(record: Record, term: Basis, reader: Reader) -> Prior:
    if record["kind"] == "own prior":
        return own.read_prior(record, term, reader)
    kind = find_kind(_PRIORS, record)
    prior = _read(kind, record, reader, lambda made: made)
    if any(not isinstance(getattr(prior, key), np.ndarray) for key in kind.fitted):
        raise DamagedError("a prior has lost a hyperparameter")
    if objection := prior.objection(term):
        raise DamagedError(objection)
    reader.first(prior).check(term)
    return prior
