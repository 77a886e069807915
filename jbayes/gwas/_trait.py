"""Phenotypes as people code them, turned into numbers with NaN for missing."""

import numpy as np

from jbayes._runtime.errors import InputError

# PLINK's code for a missing phenotype or covariate.
PLINK_MISSING = -9
KINDS = (None, "binary", "quantitative")


def reaches_missing_code(values: np.ndarray) -> bool:
    """Whether -9 could be a value: the others run down to it, or are signed whole numbers."""
    others = values[(values != PLINK_MISSING) & ~np.isnan(values)]
    negative = others[others < 0]
    return bool(negative.size and (negative.min() <= -8 or (others == np.rint(others)).all()))


def _levels(y: np.ndarray) -> list[float]:
    return np.unique(y[~np.isnan(y)]).tolist()


def from_fam(y: np.ndarray) -> np.ndarray:
    """The sixth column of a .fam file, with cases as 1 and controls as 0."""
    y = np.where(y == PLINK_MISSING, np.nan, y)
    levels = set(_levels(y))
    if levels <= {0, 1, 2} and levels != {0, 1}:
        return np.where(y == 0, np.nan, y - 1)
    return y


def read_trait(y: np.ndarray, kind: str | None) -> tuple[np.ndarray, bool]:
    """The trait, and whether it is case-control, in which case it is coded 0 and 1."""
    if kind not in KINDS:
        raise InputError(f'trait must be "binary" or "quantitative", not {kind!r}.')
    if not reaches_missing_code(y):
        y = np.where(y == PLINK_MISSING, np.nan, y)
    levels = _levels(y)
    if kind == "quantitative":
        return y, False
    if levels == [0, 1, 2]:
        if kind is None:
            raise InputError(
                'y holds 0, 1 and 2. Pass trait="binary" if that is PLINK\'s missing, control '
                'and case, or trait="quantitative" if it is a measurement.'
            )
        return from_fam(y), True
    if len(levels) == 2:
        return np.where(np.isnan(y), np.nan, y == levels[1]), True
    if kind == "binary" and len(levels) > 2:
        raise InputError(
            f"y has {len(levels)} different values, but must be case-control: 0 and 1, or 1 and "
            "2. Split a measurement at a threshold first."
        )
    return y, False
