"""What is known of each SNP apart from its genotypes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite

# What files hold in place of an allele that is unknown, or that nobody in the sample carries.
_NO_ALLELE = {"", "0", "."}


def as_text(values: Any) -> np.ndarray:
    """Labels as strings of any length."""
    return np.asarray(values, dtype=object).astype(np.dtypes.StringDType())


def require_length(values: np.ndarray, name: str, count: int, each: str) -> np.ndarray:
    """`values`, if there is one for each of `count` things."""
    if values.shape != (count,):
        raise InputError(
            f"{name} has shape {values.shape}, but the genotypes have {count} {each}; pass one "
            "entry for each, in the same order."
        )
    return values


@dataclasses.dataclass(frozen=True, eq=False)
class Variants:
    """The map: one entry for each SNP. Genotypes count copies of `allele`."""

    name: np.ndarray  # empty strings where SNPs have no names
    chromosome: np.ndarray
    position: np.ndarray  # base pairs; all zero where there is no map
    allele: np.ndarray
    other_allele: np.ndarray

    def __repr__(self) -> str:
        chromosomes = len(set(self.chromosome.tolist()))
        return f"Variants({len(self):,} SNPs on {chromosomes} chromosome{'s' * (chromosomes != 1)})"

    @classmethod
    def of(cls, count: int, *, position: Any = None, **labels: Any) -> "Variants":
        """A checked map of `count` SNPs from whichever of its columns are given."""
        columns = {"position": np.zeros(count, dtype=np.int64)}
        if position is not None:
            columns["position"] = np.rint(as_finite(position, "position")).astype(np.int64)
        for name in ("name", "chromosome", "allele", "other_allele"):
            given = labels.get(name)
            text = as_text("" if given is None else given)
            columns[name] = np.full(count, text) if text.ndim == 0 else text
        return cls(**{k: require_length(v, k, count, "SNPs") for k, v in columns.items()})

    @classmethod
    def join(cls, parts: Sequence["Variants"]) -> "Variants":
        """Several maps, one after another."""
        return cls(*map(np.concatenate, zip(*(vars(p).values() for p in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, snps: Any) -> "Variants":
        return Variants(*(column[snps] for column in vars(self).values()))

    def label(self, snp: int) -> str:
        """The name of a SNP, or else its column."""
        return self.name[snp] or f"column {snp}"

    def chromosome_numbers(self) -> np.ndarray:
        """The chromosome of each SNP, counted from 0 in order of first appearance."""
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(name, len(seen)) for name in self.chromosome.tolist()])

    def locate(self, known: "Variants", snps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the `snps` of another map are in this one, and which count the other allele."""
        unnamed = not (self.name[0] and known.name[0])
        if unnamed and len(self) != len(known):
            raise InputError(
                f"genotypes has {len(self)} SNPs, but the model was fitted to {len(known)}; pass "
                "the same SNPs in the same order, or give both sets names."
            )
        in_step = unnamed or np.array_equal(self.name, known.name)
        places = snps if in_step else np.array([self._find(known.name[j]) for j in snps], int)
        pairs = zip(places, snps, strict=True)
        return places, np.array([self._is_swapped(here, known, j) for here, j in pairs], bool)

    def _find(self, name: str) -> int:
        places = np.flatnonzero(self.name == name)
        if len(places) != 1:
            raise InputError(
                f"The model uses SNP {name!r}, and genotypes has {len(places)} SNPs of that name; "
                "it needs exactly one."
            )
        return int(places[0])

    def _is_swapped(self, here: int, known: "Variants", there: int) -> bool:
        ours = (self.allele[here], self.other_allele[here])
        theirs = (known.allele[there], known.other_allele[there])
        for swapped, wanted in ((False, theirs), (True, theirs[::-1])):
            if all(a == b or {a, b} & _NO_ALLELE for a, b in zip(ours, wanted, strict=True)):
                return swapped
        raise InputError(
            f"{known.label(there)} has alleles {'/'.join(ours)}, but the model was fitted to "
            f"{'/'.join(theirs)}; put both sets of genotypes on the same strand."
        )
