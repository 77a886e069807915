"""Genotypes, a trait and covariates for the same people, with nothing missing but calls."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_float
from jbayes.gwas._covariates import Encoding
from jbayes.gwas._genotypes import Genotypes, as_genotypes, row_labels
from jbayes.gwas._trait import read_trait


class Study(NamedTuple):
    """The people who have a phenotype and all covariates."""

    genotypes: Genotypes
    y: np.ndarray
    binary: bool
    covariates: np.ndarray  # (n, columns)
    encoding: Encoding


def _in_order(values: np.ndarray, source: Any, genotypes: Genotypes, name: str) -> np.ndarray:
    """Rows in the genotypes' order: by ID where both sides have IDs, and otherwise as given."""
    labels, samples = row_labels(source), genotypes.samples
    if labels is None or samples is None or np.array_equal(labels, samples):
        if len(values) != genotypes.people:
            raise InputError(
                f"{name} has {len(values)} rows but the genotypes have {genotypes.people} people; "
                "pass one row for each, in the same order, with NaN for missing."
            )
        return values
    rows = {label: row for row, label in enumerate(labels.tolist())}
    if len(rows) < len(labels) or len(set(samples.tolist())) < len(samples):
        raise InputError(
            f"Sample IDs repeat, so {name} cannot be matched by them; pass a plain array in the "
            "genotypes' order."
        )
    absent = [sample for sample in samples.tolist() if sample not in rows]
    if absent:
        raise InputError(
            f"The index of {name} lacks {len(absent)} of the genotyped samples, first "
            f"{absent[0]!r}; use .reindex(genotypes.samples) to leave them out, or pass a plain "
            "array in the genotypes' order."
        )
    return values[[rows[sample] for sample in samples.tolist()]]


def read_covariates(table: Any, encoding: Encoding, genotypes: Genotypes) -> np.ndarray:
    """Covariates as numbers, a row for each genotyped person."""
    if table is None and encoding.levels:
        raise InputError(f"The model has covariates {list(encoding.levels)}; pass covariates=.")
    if table is None or not (encoding.levels or np.size(table)):
        return np.empty((genotypes.people, 0))
    return _in_order(encoding.encode(table), table, genotypes, "covariates")


def _read_y(y: Any, genotypes: Genotypes) -> np.ndarray:
    if y is None:
        if genotypes.phenotype is None:
            raise InputError("y is needed, since these genotypes come with no phenotype.")
        return genotypes.phenotype
    values = np.asarray(as_float(y, "y"))
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise InputError(f"y has shape {values.shape}, but must be (people,): one trait at a time.")
    return _in_order(values.ravel(), y, genotypes, "y")


def read_study(genotypes: Any, y: Any, covariates: Any, trait: str | None) -> Study:
    """Check and match the inputs, and leave out people with a missing phenotype or covariate."""
    genotypes, encoding = as_genotypes(genotypes), Encoding.of(covariates)
    if genotypes.samples is None and np.shape(y)[:1] == (genotypes.people,):
        # With no IDs of their own the genotypes are in y's order, which covariates must follow.
        genotypes = dataclasses.replace(genotypes, samples=row_labels(y))
    y, binary = read_trait(_read_y(y, genotypes), trait)
    columns = read_covariates(covariates, encoding, genotypes)
    complete = ~np.isnan(y) & ~np.isnan(columns).any(axis=1)
    if not complete.any() or np.ptp(y[complete]) == 0:
        raise InputError(
            f"y does not vary among the {complete.sum()} people with complete data; there is "
            "nothing to associate."
        )
    if not complete.all():
        genotypes = genotypes.subset(people=complete)
    return Study(genotypes, y[complete], binary, columns[complete], encoding)
