"""A coin: how fast the data overrules priors of different strengths."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jbayes as jb

RATES = np.linspace(0, 1, 401)
STRENGTHS = np.array([1, 6, 12, 18])


def main() -> None:
    figure, panels = plt.subplots(2, 2, figsize=(9, 6.5), sharex=True, layout="constrained")
    likelihood, *densities = panels.flat
    likelihood.plot(RATES, np.exp(jb.conjugate.Beta.log_likelihood(RATES, 4, 10)), color="black")
    likelihood.set(title="Likelihood of 4 heads in 10", ylabel="probability")

    prior = jb.conjugate.Beta(STRENGTHS, STRENGTHS)
    beliefs = {
        "Priors": prior,
        "After 1 head in 5": prior.update(1, 5),
        "After 10 heads in 50": prior.update(10, 50),
    }
    for axes, (title, belief) in zip(densities, beliefs.items(), strict=True):
        belief.plot(axes).set(title=title, ylim=(0, 8.5))
        print(f"{title}: means", belief.mean.round(3))
    figure.supxlabel("probability of heads")
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/coin.png")


if __name__ == "__main__":
    main()
