"""What is known of each SNP apart from its genotypes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.numbers import as_finite
from jbayes._tables.alignment import aligned
from jbayes.gwas._labels import Labels, as_text, labels_of
from jbayes.gwas._matching import Roster, require_no_reordering

# What files hold in place of an allele that is unknown, or that nobody in the sample carries.
_NO_ALLELE = {"", "0", "."}
# PLINK's numbers for the human chromosomes that also go by letters.
_HUMAN = {"X": "23", "Y": "24", "XY": "25", "MT": "26"}


def _code(chromosome: str) -> str:
    """A chromosome's name without the differences that PLINK ignores: chr01 is 1, and chrM MT."""
    code = chromosome.upper().removeprefix("CHR").lstrip("0") or chromosome[-1:]
    return "MT" if code == "M" else code


def _one_spelling(chromosome: np.ndarray) -> np.ndarray:
    """Each chromosome under the first of its spellings. X is 23, unless the numbers pass 26."""
    codes = {name: _code(name) for name in dict.fromkeys(chromosome.tolist())}
    if not any(code.isdecimal() and int(code) > 26 for code in codes.values()):
        codes = {name: _HUMAN.get(code, code) for name, code in codes.items()}
    first: dict[str, str] = {}
    spelling = {name: first.setdefault(code, name) for name, code in codes.items()}
    if len(first) == len(spelling):
        return chromosome
    return as_text([spelling[name] for name in chromosome.tolist()])


def _base_pairs(position: Any) -> np.ndarray:
    return np.asarray(np.rint(as_finite(position, "position")), dtype=np.int64)


def _in_order(count: int, own: Labels | None, given: dict[str, Any]) -> dict[str, np.ndarray]:
    """The columns of a map, in the order of the SNPs whose labels are `own`."""
    if rows := labels_of(given.get("name")):
        given = dict(zip(given, aligned(**given), strict=True))
        if rows.numbered:  # the map's own row numbers, which say nothing of the genotypes
            given = {key: np.asarray(column) for key, column in given.items()}
    elif np.ndim(given.get("name", "")) == 1 and (own is None or own.numbered):
        own = Labels(as_text(given["name"]))
    snps, columns = Roster(own, count, "SNPs"), {}
    for key, column in given.items():
        values = _base_pairs(column) if key == "position" else as_text(column)
        if values.ndim:
            columns[key] = values.ravel()[snps.rows(column, values.size, key)]
        else:
            columns[key] = np.full(count, values)
    return columns


@dataclasses.dataclass(frozen=True, eq=False)
class Variants:
    """The map: one entry for each SNP. Genotypes count copies of `allele`."""

    name: np.ndarray  # text; without names, empty strings or a frame's column numbers
    chromosome: np.ndarray
    position: np.ndarray  # base pairs; all zero where there is no map
    allele: np.ndarray
    other_allele: np.ndarray

    def __repr__(self) -> str:
        chromosomes = len(set(self.chromosome.tolist()))
        return f"Variants({len(self):,} SNPs on {chromosomes} chromosome{'s' * (chromosomes != 1)})"

    @classmethod
    def of(cls, count: int, own: Labels | None = None, **given: Any) -> "Variants":
        """A checked map of `count` SNPs, which may have labels of their `own`, from its columns."""
        columns = _in_order(count, own, {k: v for k, v in given.items() if v is not None})
        if "name" in columns:
            require_no_reordering(Labels(columns["name"]), own, "name")
        blank = np.full(count, as_text(""))
        return cls(
            columns.get("name", own.stored[0] if own else blank),
            _one_spelling(columns.get("chromosome", blank)),
            columns.get("position", np.zeros(count, dtype=np.int64)),
            columns.get("allele", blank),
            columns.get("other_allele", blank),
        )

    @classmethod
    def join(cls, parts: Sequence["Variants"]) -> "Variants":
        """Several maps, one after another."""
        name, chromosome, *rest = map(
            np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)
        )
        return cls(name, _one_spelling(chromosome), *rest)

    def __len__(self) -> int:
        return len(self.name)

    def __getitem__(self, snps: Any) -> "Variants":
        return Variants(*(column[snps] for column in vars(self).values()))

    @property
    def _named(self) -> bool:
        return isinstance(self.name[0], str) and self.name[0] != ""

    def roster(self) -> Roster:
        """The SNPs that a mask or a list of names is matched to."""
        return Roster(None if self.name[0] == "" else Labels.restore(self.name), len(self), "SNPs")

    def label(self, snp: int) -> str:
        """The name of a SNP, or else its column."""
        return (self._named and self.name[snp]) or f"column {snp}"

    def chromosome_numbers(self) -> np.ndarray:
        """The chromosome of each SNP, counted from 0 in order of first appearance."""
        seen: dict[str, int] = {}
        return np.array([seen.setdefault(name, len(seen)) for name in self.chromosome.tolist()])

    def locate(self, known: "Variants", snps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the `snps` of another map are in this one, and which count the other allele."""
        named = self._named and known._named
        if not named and not (self.position.any() and known.position.any()):
            places = self._by_column(known)[snps]
        elif self._in_step(known):
            places = snps
        else:
            places = np.array([self._find(known, snp, named) for snp in snps], int)
        pairs = zip(places, snps, strict=True)
        return places, np.array([self._is_swapped(here, known, j) for here, j in pairs], bool)

    def _in_step(self, known: "Variants") -> bool:
        """Whether the names, chromosomes and positions agree, as far as both maps have them."""
        pairs = [(self.chromosome, known.chromosome), (self.position, known.position)]
        if self._named and known._named:
            pairs.append((self.name, known.name))
        return len(self) == len(known) and all(
            np.array_equal(a, b) or not (np.count_nonzero(a) and np.count_nonzero(b))
            for a, b in pairs
        )

    def _by_column(self, known: "Variants") -> np.ndarray:
        if len(self) != len(known):
            raise InputError(
                f"genotypes has {len(self)} SNPs, but the model was fitted to {len(known)}; pass "
                "the same SNPs in the same order, or give both sets names."
            )
        if self._named or known._named:
            return np.arange(len(self))
        snps = dataclasses.replace(known.roster(), owner="the fit")
        return snps.match(self.roster().labels, len(self), "genotypes")

    def _find(self, known: "Variants", snp: int, named: bool) -> int:
        """The SNP of the same name. Where several share it, the same place and then alleles."""
        same = self.name == known.name[snp] if named else self.position == known.position[snp]
        places = matches = np.flatnonzero(same)
        if len(places) > 1 or not named:
            places = places[self.position[places] == known.position[snp]]
            spelled = _one_spelling(as_text([known.chromosome[snp], *self.chromosome[places]]))
            places = places[spelled[1:] == spelled[0]]
        if len(places) > 1:
            wanted = set(known._alleles(snp))
            places = places[[set(self._alleles(k)) == wanted for k in places.tolist()]]
        if len(places) != 1:
            shared = "name" if named else "position"
            raise InputError(
                f"The model uses SNP {known.label(snp)!r}, at position {known.position[snp]}, and "
                f"genotypes has {len(matches if named else places)} SNPs of that {shared}. Keep "
                "exactly one; a column of NaN stands for one that was not typed."
            )
        return int(places[0])

    def _alleles(self, snp: int) -> tuple[str, str]:
        return self.allele[snp], self.other_allele[snp]

    def _is_swapped(self, here: int, known: "Variants", there: int) -> bool:
        ours, theirs = self._alleles(here), known._alleles(there)
        for swapped, wanted in ((False, theirs), (True, theirs[::-1])):
            if all(a == b or {a, b} & _NO_ALLELE for a, b in zip(ours, wanted, strict=True)):
                return swapped
        raise InputError(
            f"{known.label(there)} has alleles {'/'.join(ours)}, but the model was fitted to "
            f"{'/'.join(theirs)}; put both sets of genotypes on the same strand."
        )
