"""Tables and Manhattan plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from jbayes._runtime.extras import import_extra
from jbayes.gwas._variants import Variants

_SHADES = ("#4a5a70", "#a3afc0")
_HIGHLIGHT = "#d1362f"


def format_table(columns: Mapping[str, Sequence[Any]]) -> str:
    """Columns as aligned text under their names."""
    cells = [
        [name, *(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in column)]
        for name, column in columns.items()
    ]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def name_columns(variants: Variants, snps: np.ndarray) -> dict[str, Any]:
    """The columns that say which SNP each row of a table is about."""
    chosen = variants[snps]
    names = [variants.label(snp) for snp in snps]
    return {"snp": names, "chromosome": chosen.chromosome.tolist(), "position": chosen.position}


def minus_log10_p(z: np.ndarray) -> np.ndarray:
    """−log₁₀ of a two-sided normal p-value, which stays finite however large Z is."""
    return -(special.log_ndtr(-abs(z)) + np.log(2)) / np.log(10)


def _layout(variants: Variants) -> tuple[np.ndarray, np.ndarray, dict[float, str]]:
    """Each SNP's place along the axis and its chromosome, and a label amid each chromosome."""
    numbers, ticks, start = variants.chromosome_numbers(), {}, 0.0
    place = np.where(variants.position.any(), variants.position, np.arange(len(variants))) * 1.0
    for number in range(numbers.max() + 1):
        snps = np.flatnonzero(numbers == number)
        place[snps] += start - place[snps].min()
        ticks[(start + place[snps].max()) / 2] = variants.chromosome[snps[0]]
        start = place[snps].max() + 1
    return place, numbers, ticks


def manhattan(
    variants: Variants,
    trend_z: np.ndarray,
    height: np.ndarray,
    label: str,
    marked: np.ndarray,
    axes: Any = None,
) -> Any:
    """Draw the trend test above a model's `height` for each SNP, and return the two axes."""
    if axes is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        axes = pyplot.subplots(2, sharex=True, figsize=(10, 5), layout="constrained")[1]
    place, numbers, ticks = _layout(variants)
    for ax, values in zip(axes, (minus_log10_p(trend_z), height), strict=True):
        for parity, shade in enumerate(_SHADES):
            shown = numbers % 2 == parity
            ax.plot(place[shown], values[shown], ".", color=shade, markersize=3, rasterized=True)
        ax.plot(place[marked], values[marked], "o", color=_HIGHLIGHT, markersize=4.5)
        ax.spines[["top", "right"]].set_visible(False)
        ax.margins(x=0.01)
        if len(ticks) > 1:
            ax.set_xticks(list(ticks), list(ticks.values()))
    axes[1].vlines(place[marked], 0, height[marked], color=_HIGHLIGHT, linewidth=1)
    along = "base pairs from the first SNP" if variants.position.any() else "SNP"
    axes[0].set_ylabel("trend test, −log₁₀ p")
    axes[1].set(ylabel=label, xlabel="chromosome" if len(ticks) > 1 else along)
    return axes
