"""Find changed genes from four samples a side, by shrinking each gene's variance.

With no arguments, the expression levels are simulated. To use real ones, pass a CSV file with a
header, a first column of gene names and a column for each sample, then the positions of the two
sets of samples: `python examples/genes.py expression.csv 1,2,3,4 51,52,53,54`.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import jbayes as jb

GENES, CHANGED = 6000, 300


def simulate() -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    noise = np.sqrt(0.05 * 6 / rng.chisquare(6, (GENES, 1)))
    change = np.where(np.arange(GENES) < CHANGED, rng.normal(0, 0.8, GENES), 0)
    return [rng.normal(8 + shift[:, None], noise, (GENES, 4)) for shift in (0 * change, change)]


def read(path: str, *sets: str) -> list[np.ndarray]:
    columns = ([int(position) for position in text.split(",")] for text in sets)
    return [np.loadtxt(path, delimiter=",", skiprows=1, usecols=chosen) for chosen in columns]


def main() -> None:
    before, after = read(*sys.argv[1:]) if sys.argv[1:] else simulate()
    m, n = before.shape[1], after.shape[1]
    change, df = after.mean(axis=1) - before.mean(axis=1), m + n - 2
    raw = (m * before.var(axis=1) + n * after.var(axis=1)) / df * (1 / m + 1 / n)

    fit = jb.hierarchical.Normal(change, std_error=np.sqrt(raw), df=df).fit()
    print(fit.summary())

    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
    left.loglog(np.sqrt(raw), np.sqrt(fit.moderated_variance), ".", markersize=3)
    left.axline((0.1, 0.1), (1, 1), color="grey", linestyle=":")
    left.set(xlabel="a gene's own standard error", ylabel="moderated standard error")
    tests = {"ordinary t": (raw, df), "moderated t": (fit.moderated_variance, df + fit.noise_df)}
    for label, (variance, freedom) in tests.items():
        p = 2 * stats.t.sf(abs(change) / np.sqrt(variance), freedom)
        rates = np.sort(stats.false_discovery_control(p))
        right.step(rates, np.arange(1, len(p) + 1), where="post", label=label)
        print(f"{label}: {(rates < 0.05).sum()} genes at a false discovery rate of 5%")
    right.set(xlabel="false discovery rate", ylabel="genes found", xlim=(0, 0.2))
    right.set_ylim(0, 1.1 * (rates < 0.2).sum() + 5)
    right.legend()
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/genes.png")


if __name__ == "__main__":
    main()
