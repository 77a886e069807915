"""Tuning a support vector machine by Thompson sampling, against random search.

Each step fits the errors seen so far, draws one function from the posterior, and tries the
settings at which that function is least.
"""

import functools
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import jbayes as jb
from jbayes.basis import Constant, Sine

IMAGES, DIGITS = (part[:450] for part in load_digits(return_X_y=True))
LOG_C, LOG_GAMMA = np.linspace(-3, 3, 31), np.linspace(-8, 1, 46)
GRID = jb.Grid(LOG_C, LOG_GAMMA)
BASIS = Constant() + Sine(-9, 9, 14) * Sine(-13, 6, 24)
PRIOR = jb.prior.Matern(lengthscale=jb.Learn(bounds=(1, 4)))
STEPS, WARM_UP, REPEATS = 20, 5, 5


@functools.cache
def error(log_c: float, log_gamma: float) -> float:
    model = SVC(C=10**log_c, gamma=10**log_gamma)
    return 1 - cross_val_score(model, IMAGES, DIGITS, cv=2).mean()


def search(seed: int, guided: bool) -> tuple[np.ndarray, np.ndarray]:
    """The settings tried, and the error of each."""
    rng, tried = np.random.default_rng(seed), []
    for step in range(STEPS):
        i, j = rng.integers(GRID.shape)
        if guided and step >= WARM_UP:
            post = jb.fit(
                tried,
                np.log([error(*point) for point in tried]),
                BASIS,
                prior=PRIOR,
                noise_variance=0.01,
            )
            i, j = np.unravel_index(post.draw(rng.integers(2**31))(GRID).argmin(), GRID.shape)
        tried.append((LOG_C[i], LOG_GAMMA[j]))
    return np.array(tried), np.array([error(*point) for point in tried])


def main() -> None:
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for guided, label in ((False, "random search"), (True, "Thompson sampling")):
        points, errors = zip(*(search(seed, guided) for seed in range(REPEATS)), strict=True)
        best = np.minimum.accumulate(errors, axis=1).mean(axis=0)
        left.semilogy(np.arange(1, STEPS + 1), best, label=label)
        right.plot(*np.concatenate([run[WARM_UP:] for run in points]).T, "o", alpha=0.4)
        print(f"{label}: best error {best[-1]:.2%}, the mean of {REPEATS} runs")
    left.set(
        title=f"Best error so far, mean of {REPEATS} runs",
        xlabel="models trained",
        xticks=[1, 5, 10, 15, 20],
    )
    left.legend()
    right.set(title=f"Settings tried after the first {WARM_UP}", xlabel="log₁₀ C", ylabel="log₁₀ γ")
    Path("figures").mkdir(exist_ok=True)
    figure.savefig("figures/bayesian_optimisation.png")


if __name__ == "__main__":
    main()
