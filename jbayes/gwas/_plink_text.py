"""The text files of a PLINK fileset: the .fam of people, and the .bim of SNPs.

The formats are at https://www.cog-genomics.org/plink/1.9/formats and .../plink/2.0/formats.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jbayes._runtime.errors import InputError
from jbayes.gwas._trait import from_fam
from jbayes.gwas._variants import Variants

_FAM = "FID, IID, father, mother, sex and phenotype"
_BIM = "chromosome, name, centimorgans (which may be left out), position and two alleles"
# The lines that start with # at the top of a file, which PLINK skips.
_COMMENTS = re.compile(r"(?:\s*#.*)*")
# How every number starts, and so does a faulty one such as "1,5".
_NUMBER = re.compile(r"[-+−]?[.,]?\d")


def _text(cells: Sequence[str]) -> np.ndarray:
    return np.array(cells, dtype=np.dtypes.StringDType())


def _read_table(
    path: Path, widths: tuple[int, ...], fields: str
) -> tuple[list[Sequence[str]], np.ndarray]:
    """The columns of a .bim or .fam file as text, and the line that each row came from."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}); save it as UTF-8.") from None
    text = _COMMENTS.sub(lambda found: "\n" * found[0].count("\n"), text, count=1)
    if not (cells := text.split()):
        raise InputError(f"{path} is empty; restore it, with one line each of {fields}.")
    counts = np.fromiter(map(len, map(str.split, text.split("\n"))), int)
    usual = int(np.bincount(counts)[1:].argmax()) + 1
    width = usual if usual in widths else widths[0]
    for line in np.flatnonzero((counts != 0) & (counts != width))[:1]:
        raise InputError(
            f"Line {line + 1} of {path} has {counts[line]} field(s), not {width}. Give every line "
            f"just {fields}, separated by spaces or tabs, and with no space inside a field."
        )
    if '"' in text:  # which R's write.table puts around text
        cells = [cell.strip('"') for cell in cells]
    return [cells[column::width] for column in range(width)], 1 + np.flatnonzero(counts)


def _parse(
    cells: Sequence[str], convert: Callable[[str], float], path: Path, lines: np.ndarray, what: str
) -> np.ndarray:
    with contextlib.suppress(ValueError, OverflowError):
        return np.fromiter(map(int, cells), np.int64)  # as nearly all are
    numbers = []
    for line, cell in zip(lines, cells, strict=True):
        try:
            numbers.append(convert(cell))
        except (ValueError, OverflowError):
            raise InputError(
                f"Line {line} of {path} has {cell!r} as its {what}. Write it as a plain number, or "
                "delete the line if it is a header."
            ) from None
    return np.array(numbers)


def _trait_value(cell: str) -> float:
    """A phenotype. Text is missing, as in PLINK 1.9; a faulty number is an error, as in PLINK 2."""
    return float(cell) if _NUMBER.match(cell) else np.nan


def _base_pairs(cell: str) -> int:
    position = float(cell)  # R writes 100000 as 1e+05
    if position != int(position):
        raise ValueError
    return int(np.int64(position))


class Fam(NamedTuple):
    """The people of one .fam file."""

    path: Path
    lines: np.ndarray
    families: np.ndarray
    ids: np.ndarray
    phenotype: np.ndarray

    def rows_of(self, first: "Fam") -> np.ndarray | None:
        """The row here of each person of another file; or None if they are in the same order."""
        own, wanted = (
            list(zip(fam.families.tolist(), fam.ids.tolist(), strict=True)) for fam in (self, first)
        )
        if own == wanted:
            return None
        rows, known = {person: row for row, person in enumerate(own)}, set(wanted)
        if len(own) != len(wanted):
            problem = f"lists {len(own)} people, but {first.path} lists {len(wanted)}"
        elif strangers := [row for row, person in enumerate(own) if person not in known]:
            (family, person), (their_family, theirs) = own[strangers[0]], wanted[strangers[0]]
            problem = (
                f"has {person!r} on line {self.lines[strangers[0]]}, where {first.path} has "
                f"{theirs!r} (of families {family!r} and {their_family!r})"
            )
        elif len(rows) < len(own):
            problem = f"repeats a person, and is not in the order of {first.path}"
        else:
            return np.array([rows[person] for person in wanted])
        raise InputError(
            f"{self.path} {problem}. Filesets need the same people by FID and IID, once each; "
            "correct the IDs, or keep only those whom they share."
        )


def read_fam(path: Path) -> Fam:
    """The people of a .fam file, and their phenotype."""
    columns, lines = _read_table(path, (6,), _FAM)
    families, ids, _, _, sex, trait = columns
    first = [column[0] for column in columns]
    # A header would pass for a person with no phenotype, and shift everyone else by one.
    if not any(_NUMBER.match(cell) or cell == "NA" for cell in first) and sex[0] not in sex[1:]:
        raise InputError(f"Line {lines[0]} of {path} is a header; delete it, or start it with #.")
    phenotype = _parse(trait, _trait_value, path, lines, "phenotype").astype(float)
    return Fam(path, lines, _text(families), _text(ids), from_fam(phenotype))


def read_bim(path: Path) -> Variants:
    """The SNPs of a .bim file, those with negative positions included."""
    (chromosome, name, *_, places, allele, other), lines = _read_table(path, (6, 5), _BIM)
    position = _parse(places, _base_pairs, path, lines, "position in base pairs")
    return Variants(_text(name), _text(chromosome), position, _text(allele), _text(other))
