"""Test scores in five schools, letting go of one assumption at a time."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist

import jbayes as jb

SCHOOLS = {
    "A": [90, 75, 92, 65],
    "B": [87, 84],
    "C": [80, 90, 50, 55, 75],
    "D": [48, 45, 42],
    "E": [55, 60, 75, 70],
}
NOISE = 100.0


def save(figure: plt.Figure, name: str) -> None:
    Path("figures").mkdir(exist_ok=True)
    figure.savefig(f"figures/{name}.png")


def one_school() -> None:
    figure, panels = plt.subplots(2, 2, figsize=(9, 6), sharex=True, sharey=True)
    for axes, variance in zip(panels.flat, (5, 20, 30, 60), strict=True):
        prior = jb.conjugate.Normal(60, variance)
        post = prior.update(SCHOOLS["A"], NOISE)
        prior.plot(axes, label="prior")
        post.plot(axes, label="posterior")
        axes.axvline(np.mean(SCHOOLS["A"]), color="grey", linestyle=":", label="average score")
        axes.set_title(f"Prior variance {variance}")
        print(f"Prior variance {variance}: mean {post.mean:.5f}, variance {post.variance:.5f}")
    panels[1, 1].legend(loc="upper left")
    figure.supxlabel("mean of school A")
    save(figure, "five_schools_priors")


def shrinkage() -> None:
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    variances = np.linspace(0, 400, 200)
    for name, scores in SCHOOLS.items():
        means = jb.conjugate.Normal(60, variances).update(scores, NOISE).mean
        (line,) = axes.plot(variances, means)
        axes.axhline(np.mean(scores), color=line.get_color(), linestyle=":")
        axes.annotate(name, (404, means[-1]), color=line.get_color(), va="center")
    axes.set(xlabel="prior variance", ylabel="posterior mean", title="Dotted: the school's average")
    save(figure, "five_schools_shrinkage")


def letting_go() -> None:
    y = np.concatenate(list(SCHOOLS.values()))
    school = [name for name, scores in SCHOOLS.items() for _ in scores]

    def model(**hyperparameters: object) -> jb.hierarchical.Normal:
        return jb.hierarchical.Normal(y, groups=school, **hyperparameters)

    hyperpriors = {"mean": dist.Normal(60, 20), "scale": dist.HalfNormal(15)}
    unknown_noise = dist.InverseGamma(3.0, 200.0)
    results = {
        "prior Normal(60, 20)": model(mean=60, scale=20**0.5, noise_variance=NOISE).fit(),
        "empirical Bayes": model(noise_variance=NOISE).fit(),
        "hyperpriors": model(**hyperpriors, noise_variance=NOISE).sample(0),
        "and unknown noise": model(**hyperpriors, noise_variance=unknown_noise).sample(0),
    }
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for number, (label, result) in enumerate(results.items()):
        means, places = result.latent(groups=[*SCHOOLS, "new"]), np.arange(6) + 0.15 * number
        errors = abs(np.array(means.interval()) - means.mean)
        axes.errorbar(places - 0.225, means.mean, errors, fmt="o", label=label)
    axes.plot([np.mean(scores) for scores in SCHOOLS.values()], "k_", ms=55, label="average score")
    axes.set_xticks(range(6), [*SCHOOLS, "a new school"])
    axes.set_ylabel("mean score, with 95% interval")
    figure.legend(loc="outside upper center", ncols=3, markerscale=0.5)
    print(results["and unknown noise"].summary())
    save(figure, "five_schools_models")


if __name__ == "__main__":
    one_school()
    shrinkage()
    letting_go()
