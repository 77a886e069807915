"""Genotypes as fields of 32-bit words, a row of words for each SNP, and passes over those rows.

Field k of word w holds person k × words + w, so one shift and one mask decode a run of consecutive
people. A field of all ones is a missing value, and so is the padding after the last person.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jbayes._runtime.blocks import aligned
from jbayes._runtime.device import memory_bytes, on_cpu
from jbayes._runtime.padding import bucket, power_below
from jbayes._runtime.threads import MOST_THREADS, in_threads
from jbayes._runtime.trees import Array, namespace

# Rows are whole cache lines, so JAX adopts any run of them without a copy.
_LINE = 16
_FULL = 0xFFFFFFFF
# The words in a block, which one thread takes.
_BLOCK = 1 << 20
# The words in a chunk of a block, which stays in a core's cache.
_CHUNK = 1 << 13
# An accelerator has this many blocks in flight: one arriving, one being read and one leaving.
_IN_FLIGHT = 3
# A word of calls decodes to 16 float64 numbers, and a kernel holds up to four such arrays.
_BYTES_PER_WORD = 512


class Format(NamedTuple):
    """The width of a field, and the code that stands for one copy of the allele."""

    bits: int
    one: int

    @property
    def fields(self) -> int:
        return 32 // self.bits

    @property
    def missing(self) -> int:
        return (1 << self.bits) - 1

    def allocate(self, snps: int, people: int) -> np.ndarray:
        """Rows for that many SNPs and people, not yet filled."""
        words = -(-people // (self.fields * _LINE)) * _LINE
        return aligned((snps, words // 2)).view(np.uint32)

    @property
    def _unit(self) -> np.dtype:
        """The narrowest type that holds a field. On the host, narrow types are faster."""
        return np.dtype(f"<u{-(-self.bits // 8)}")

    def pack(self, codes: Array, rows: np.ndarray) -> None:
        """Fill `rows` with `codes`, of shape (snps, people). They are packed where they lie."""
        xp, lacking = namespace(codes), self.fields * rows.shape[1] - codes.shape[1]
        padded = xp.pad(
            codes.astype(self._unit), ((0, 0), (0, lacking)), constant_values=self.missing
        )
        fields = padded.reshape(len(rows), 4 // self._unit.itemsize, -1, rows.shape[1])
        units = sum(fields[:, :, k] * (1 << k * self.bits) for k in range(fields.shape[2]))
        rows[...] = xp.stack(list(xp.swapaxes(units, 0, 1)), axis=-1).view(np.uint32)[..., 0]

    def transpose(self, words: np.ndarray) -> np.ndarray:
        """Swap field i of `words[k]` with field k of `words[i]`, in a C-ordered array of one's own.

        Each round swaps the corners of squares half as large (Warren, Hacker's Delight, 7-3).
        """
        for side in self.fields >> np.arange(1, self.fields.bit_length()):
            shift = int(side) * self.bits
            first, second = words.reshape(self.fields // side // 2, 2, -1).swapaxes(0, 1)
            change = first >> shift
            change ^= second
            change &= _FULL // (1 + (1 << shift))
            second ^= change
            change <<= shift
            first ^= change
        return words

    def interleave(self, serial: np.ndarray, rows: np.ndarray) -> None:
        """Fill `rows` from words in which people simply follow one another."""
        runs = serial.reshape(len(rows), self.fields, -1).swapaxes(0, 1).copy()
        rows.reshape(len(rows), -1, self.fields)[...] = self.transpose(runs).transpose(1, 2, 0)

    def pick(self, words: np.ndarray, snps: Array, people: Array, rows: np.ndarray) -> None:
        """Fill `rows` with some SNPs and people. Transposed, a word moves many SNPs at once."""
        chosen = words[np.resize(snps, (self.fields, -(-len(snps) // self.fields)))]
        by_person = self.transpose(chosen).transpose(0, 2, 1)
        kept = np.full((self.fields * rows.shape[1], chosen.shape[1]), _FULL, np.uint32)
        kept[: len(people)] = by_person[np.divmod(people, words.shape[1])]
        kept = kept.reshape(self.fields, rows.shape[1], -1).transpose(0, 2, 1).copy()
        rows[...] = self.transpose(kept).reshape(-1, rows.shape[1])[: len(rows)]

    def field(self, rows: Array, index: int) -> Array:
        """The codes in one field of each word."""
        return (rows.view(np.int32) >> index * self.bits) & self.missing

    def unpack(self, rows: Array) -> Array:
        """The codes in `rows`, padding included, with shape (snps, fields × words)."""
        shifts = np.arange(0, 32, self.bits, dtype=np.uint32)[None, :, None]
        codes = (rows[:, None, :] >> shifts) & self.missing
        return codes.reshape(len(rows), self.fields * rows.shape[1]).view(np.int32)

    def spread(self, values: np.ndarray, words: int) -> np.ndarray:
        """Values for each person, along the first axis, with zeros for the padding."""
        padded = np.zeros((self.fields * words, *values.shape[1:]), values.dtype)
        padded[: len(values)] = values
        return padded


CALLS = Format(bits=2, one=1)
DOSAGES = Format(bits=16, one=1 << 14)


def pieces(snps: int, each: int, least: int = 1) -> list[slice]:
    """Runs of SNPs that are short enough to be worked on by the host, with so many items `each`."""
    size = max(least, _BLOCK // each)
    return [slice(start, min(start + size, snps)) for start in range(0, snps, size)]


def items_in_flight(bytes_each: int) -> int:
    """How many items make a block on an accelerator, so that all blocks fill at most half of it."""
    return power_below(int(min(memory_bytes(), 1e11)) // (2 * _IN_FLIGHT * bytes_each))


def block_size(snps: int, words: int) -> int:
    """The number of SNPs in each block of a pass."""
    if on_cpu():
        return bucket(snps, power_below(_BLOCK // words))
    return bucket(snps, items_in_flight(_BYTES_PER_WORD * words))


def resident(words: np.ndarray) -> Array:
    """Words that are to be read several times: on the accelerator, if a quarter of it will do."""
    return words if on_cpu() or words.nbytes > memory_bytes() / 4 else jax.device_put(words)


def device_threads() -> int:
    """How many threads should feed blocks to a compiled kernel."""
    return MOST_THREADS if on_cpu() else _IN_FLIGHT


def in_parallel(
    function: Callable[[Any], Any], items: Any, task: str, threads: int = MOST_THREADS
) -> list[Any]:
    """`map` on several threads, with a progress bar if it takes long."""
    return list(in_threads(function, items, task, threads))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _by_chunk(kernel: Callable[..., Array], static: tuple, shared: tuple, rows: tuple) -> Array:
    snps, words = rows[0].shape
    chunk = min(snps, power_below(_CHUNK // words)) if on_cpu() else snps
    chunks = tuple(row.reshape(-1, chunk, *row.shape[1:]) for row in rows)
    found = jax.lax.map(lambda parts: kernel(*static, *shared, *parts), chunks)
    return found.reshape(snps, *found.shape[2:])


def scan(
    kernel: Callable[..., Array],
    static: tuple,
    shared: tuple,
    rows: tuple,
    size: int,
    snps: np.ndarray | None = None,
) -> np.ndarray:
    """`kernel(*static, *shared, *rows)` over some or all SNPs, `size` at a time.

    Words lead `rows`. Each block has a thread, so one travels to a device while another is read.
    """
    if snps is None and len(rows[0]) < size:
        snps = np.arange(len(rows[0]))
    count = len(rows[0] if snps is None else snps)
    with jax.enable_x64(True):
        shared = jax.device_put(shared)

    def run(start: int) -> np.ndarray:
        if snps is None:
            first = min(start, count - size)  # the last block steps back to stay in bounds
            block = tuple(row[first : first + size] for row in rows)
        else:
            first, block = start, tuple(_take(row, snps[start:][:size], size) for row in rows)
        return np.asarray(_by_chunk(kernel, static, shared, block))[start - first :]

    blocks = in_parallel(run, range(0, max(count, 1), size), "scanning SNPs", device_threads())
    return np.concatenate(blocks)[:count]


def _take(rows: Array, chosen: np.ndarray, size: int) -> Array:
    """Some rows, padded to `size` so that their number compiles nothing."""
    if isinstance(rows, jax.Array):
        return rows[np.pad(chosen, (0, size - len(chosen)))]
    block = np.zeros((size, *rows.shape[1:]), rows.dtype)
    block[: len(chosen)] = rows[chosen]
    return block
