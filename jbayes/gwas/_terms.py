"""Every coding of every SNP as a standardised column that is never stored.

Term c × p + j is coding c of SNP j. It is centred and scaled over the observed calls, and is zero
where the call is missing.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from jbayes._runtime.errors import InputError
from jbayes._runtime.trees import Array, namespace
from jbayes.gwas._genotypes import Genotypes
from jbayes.gwas._packing import Format, block_size, resident, scan

# What the first and the second copy of the allele each add. A dosage is a fraction of a copy.
CODINGS = {"additive": (1, 1), "dominant": (1, 0), "recessive": (0, 1), "heterozygous": (1, -1)}
# Variance below this is rounding, in a coding that takes one value.
_CONSTANT = 1e-12
# A bound on the relative error of a score computed in float32.
ROUNDING = 1e-5


def read_codings(codings: Any) -> tuple[str, ...]:
    """One or several names of codings, in the order that settles ties."""
    names = [codings] if isinstance(codings, str) else list(codings)
    if not names or any(name not in CODINGS for name in names):
        raise InputError(f"codings is {codings!r}, but must name some of {list(CODINGS)}.")
    return tuple(name for name in CODINGS if name in names)


def apply_coding(coding: str, copies: Array, one: int = 1) -> Array:
    """The value of a coding at `copies` of the allele, both in units of 1/`one`."""
    if coding == "additive":
        return copies
    first = namespace(copies).minimum(copies, one)
    return CODINGS[coding][0] * first + CODINGS[coding][1] * (copies - first)


def _centred(form: Format, coding: str, codes: Array, centre: Array) -> Array:
    values = apply_coding(coding, codes, form.one).astype(centre.dtype) - centre[:, None]
    return namespace(codes).where(codes == form.missing, 0, values)


def _products(form: Format, codings: tuple, residual: Array, words: Array, centre: Array) -> Array:
    """Columns times a vector. Adding up a word's fields first fuses decoding and multiplying."""
    found, ones = [], jnp.ones(words.shape[1], residual.dtype)
    for index, coding in enumerate(codings):
        total = sum(
            _centred(form, coding, form.field(words, field), centre[:, index]) * part[None, :]
            for field, part in enumerate(residual)
        )
        found.append(jnp.dot(total, ones, precision="highest"))
    return jnp.stack(found, axis=1)


def _squares(
    form: Format, codings: tuple, weight: Array, basis: Array, words: Array, centre: Array
) -> Array:
    """Each column's weighted sum of squares, less the part that lies along `basis`."""
    codes = form.unpack(words)
    columns = [_centred(form, coding, codes, centre[:, c]) for c, coding in enumerate(codings)]
    parts = [x**2 @ weight - ((x @ basis) ** 2).sum(axis=1) for x in columns]
    return jnp.stack(parts, axis=1)


class Terms:
    """The columns of some codings. Arrays over terms have shape (codings, snps)."""

    def __init__(self, genotypes: Genotypes, codings: tuple[str, ...]) -> None:
        self.genotypes, self.codings = genotypes, codings
        self._weights = np.array([CODINGS[name] for name in codings]).T[:, :, None]
        self.observed, first, second, first_square, second_square = genotypes.sums.T
        self.snps, count, (a, b) = len(first), np.maximum(self.observed, 1), self._weights
        self.mean = (a * first + b * second) / count
        # The second copy is only there when the first is whole, so their product is the second.
        square = a**2 * first_square + 2 * a * b * second + b**2 * second_square
        variance = square / count - self.mean**2
        self.varies = variance > _CONSTANT
        self.std = np.sqrt(np.where(self.varies, variance, 1))

    def angles(self, snps: np.ndarray) -> np.ndarray:
        """The direction of each coding, in the plane where the cosine is their correlation."""
        count, *sums = self.genotypes.sums[snps].T
        first, second, first_square, second_square = np.array(sums) / np.maximum(count, 1)
        spread = np.sqrt(np.maximum(first_square - first**2, _CONSTANT))
        along = second * (1 - first) / spread
        across = np.sqrt(np.maximum(second_square - second**2 - along**2, 0))
        a, b = self._weights
        return np.arctan2(b * across, a * spread + b * along) % np.pi

    def columns(self, terms: np.ndarray) -> np.ndarray:
        """Some standardised columns, with shape (terms, people)."""
        form, (codings, snps) = self.genotypes.form, np.divmod(terms, self.snps)
        found = np.empty((len(terms), self.genotypes.people))
        for index, coding in enumerate(self.codings):
            chosen = snps[codings == index]
            centre, std = (form.one * part[index, chosen, ...] for part in (self.mean, self.std))
            values = _centred(form, coding, self.genotypes.codes(chosen), centre)
            found[codings == index] = values / std[:, None]
        return found

    def scores(self, residual: np.ndarray, snps: np.ndarray | None = None) -> np.ndarray:
        """The product of `residual` with the columns of all SNPs, or of some.

        This pass only screens, so it runs in float32 at twice the speed. Its error is below
        `ROUNDING` × √n × |residual|.
        """
        fields = self._spread(residual.astype(np.float32)).reshape(self.genotypes.form.fields, -1)
        unit = self._unit if snps is None else self._unit[:, snps]
        return self._scan(_products, (fields,), snps) * unit

    def squares(self, weight: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """xᵀWx − |xᵀ basis|² for every column x."""
        shared = self._spread(weight), self._spread(basis)
        return self._scan(_squares, shared, None) * self._unit**2

    @functools.cached_property
    def _unit(self) -> np.ndarray:
        return self.varies / (self.std * self.genotypes.form.one)

    @functools.cached_property
    def _words(self) -> Array:
        return resident(self.genotypes.words)

    def _spread(self, values: np.ndarray) -> np.ndarray:
        return self.genotypes.form.spread(values, self.genotypes.words.shape[1])

    def _scan(self, kernel: Any, shared: tuple, snps: np.ndarray | None) -> np.ndarray:
        form, size = self.genotypes.form, block_size(*self._words.shape)
        rows = self._words, (self.mean.T * form.one).astype(shared[0].dtype)
        return scan(kernel, (form, self.codings), shared, rows, size, snps).T
