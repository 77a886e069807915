"""Genotypes, a trait and covariates for the same people, with nothing missing but calls."""

from typing import Any, NamedTuple

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes.gwas._columns import Table, read_numbers
from jbayes.gwas._covariates import Encoding
from jbayes.gwas._genotypes import Genotypes, as_genotypes, people_of
from jbayes.gwas._matching import Roster
from jbayes.gwas._trait import read_trait


class Study(NamedTuple):
    """The people who have a phenotype and all covariates."""

    genotypes: Genotypes
    y: np.ndarray
    binary: bool
    covariates: np.ndarray  # (n, columns)
    encoding: Encoding


def _read_y(y: Any, phenotype: np.ndarray | None, people: Roster) -> np.ndarray:
    if y is None:
        if phenotype is None or np.isnan(phenotype).all():
            raise InputError(
                "y is needed, since these genotypes come with no phenotype in numbers; pass y, "
                "with 0 for a control and 1 for a case, or a measurement."
            )
        return phenotype
    table = Table.of(y, "y")
    if len(table.columns) != 1:
        raise InputError(
            f"y has {len(table.columns)} columns, but must have one trait at a time; keep one, "
            "and name any columns of IDs FID and IID."
        )
    (column,), (rows,) = table.columns.values(), table.rows(people, "y").values()
    return read_numbers(column, rows, "y")


def read_study(genotypes: Any, y: Any, covariates: Any, trait: str | None) -> Study:
    """Check and match the inputs, and leave out people with a missing phenotype or covariate."""
    genotypes = as_genotypes(genotypes)
    people = people_of(genotypes)
    y, binary = read_trait(_read_y(y, genotypes.phenotype, people), trait)
    encoding, columns = Encoding.learn(covariates, people)
    complete = ~np.isnan(y) & ~np.isnan(columns).any(axis=1)
    if not complete.any() or np.ptp(y[complete]) == 0:
        raise InputError(
            f"y does not vary among the {complete.sum()} people with complete data; there is "
            "nothing to associate. Check that y is not constant, and that neither it nor a "
            "covariate is missing for nearly everyone."
        )
    if not complete.all():
        genotypes = genotypes.subset(people=complete)
    return Study(genotypes, y[complete], binary, columns[complete], encoding)
