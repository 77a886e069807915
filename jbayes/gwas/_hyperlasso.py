"""All SNPs in one regression, under a prior that sets most effects to zero."""

import warnings
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jbayes._foundation.errors import ConvergenceWarning, InputError
from jbayes._foundation.numbers import as_count, as_positive
from jbayes._foundation.precision import in_float64
from jbayes._foundation.progress import progress_bar
from jbayes.gwas._climb import Likelihood
from jbayes.gwas._keys import generator
from jbayes.gwas._modes import Mode, Units, describe, distinct
from jbayes.gwas._null import Basis, Null
from jbayes.gwas._priors import NEG, SparsePrior
from jbayes.gwas._rates import Calibrated, Formula
from jbayes.gwas._search import Problem, Search
from jbayes.gwas._selection import Selection
from jbayes.gwas._study import Study, read_study
from jbayes.gwas._terms import Terms, read_codings

_DEFAULT_PRIOR = NEG()


def as_probability(value: Any, name: str) -> float:
    """`value` as a number strictly between 0 and 1."""
    number = float(as_positive(value, name, rank=0))
    if number >= 1:
        raise InputError(f"{name} is a probability, so it must be below 1, not {number:g}.")
    return number


def fit_null(study: Study, *, by_residual: bool) -> tuple[Null, Units]:
    """The null model, with a measurement scaled by its own spread or that of its residuals."""
    basis, y = Basis.of(study.covariates), study.y
    centre, scale = (0.0, 1.0) if study.binary else (y.mean(), y.std())
    null = Null(Likelihood((y - centre) / scale, study.binary, basis.rows))
    null.require_unexplained()
    if by_residual and not study.binary:
        scale *= null.variance**0.5
        null = Null(null.likelihood._replace(y=(y - centre) / scale))
    return null, Units(centre, scale, basis.transform)


def _trend(problem: Problem, std: np.ndarray) -> np.ndarray:
    """The single-SNP score test of the additive coding, as Z."""
    if problem.terms.codings[0] == "additive":
        return problem.scores[0] / std[0]
    additive = Terms(problem.terms.genotypes, ("additive",))
    return (additive.scores(problem.null.residual) / problem.null.score_std(additive))[0]


def _explore(
    problem: Problem, units: Units, restarts: int, key: Any, interactions: bool
) -> tuple[Mode, ...]:
    random = generator(jax.random.key(0) if key is None else key) if restarts else None
    modes = []
    with progress_bar("hyperlasso", unit=" entries") as bar:
        for run in range(restarts + 1):
            bar.set_postfix_str(f"run {run + 1} of {restarts + 1}", refresh=False)
            order = random.permutation(problem.terms.snps) if random and run else None
            search = Search(problem, order, bar.update)
            search.run()
            if interactions:
                search.add_interactions()
            modes.append(describe(search, problem.terms, units))
    return distinct(modes)


@in_float64
def hyperlasso(
    genotypes: Any,
    y: Any = None,
    *,
    covariates: Any = None,
    prior: SparsePrior = _DEFAULT_PRIOR,
    type1_error: float = 1e-5,
    codings: str | Sequence[str] = "additive",
    interactions: bool = False,
    restarts: int = 0,
    key: Any = None,
    trait: str | None = None,
    calibrate: bool = True,
) -> Selection:
    """Select SNPs as the non-zero effects at a posterior mode (Hoggart et al. 2008).

    The regression is logistic for cases and controls, and otherwise linear. From all effects at
    zero, a SNP enters when its score exceeds the prior's rate ξ = √V z, where V is the score's
    null variance and z its critical value at `type1_error`. Time is linear in n and in p.

    Args:
        genotypes: `Genotypes`, or an (n, p) array of calls or dosages with NaN for missing.
        y: the trait, with NaN for missing; by default that of the .fam file.
        covariates: an array, frame or dict of columns, fitted without shrinkage. Text columns
            are categories.
        prior: `NEG` or `Laplace`.
        type1_error: the chance that a SNP with no effect passes the entry rule, in any coding.
        codings: any of "additive", "dominant", "recessive" and "heterozygous". A SNP enters in
            at most one.
        interactions: whether to try, at the same error rate, each pair of selected SNPs.
        restarts: further runs, each admitting SNPs in a random order drawn from `key`. The first
            run admits the strongest first. The result describes the best mode and lists all.
        trait: "binary" or "quantitative"; by default binary if y has two values.
        calibrate: if False, use the paper's single rate, from the variance of y and the normal
            quantile, which misses `type1_error` with few cases, several codings or covariates.
    """
    if not isinstance(prior, SparsePrior):
        raise InputError(f"prior must be jb.gwas.NEG() or jb.gwas.Laplace(), not {prior!r}.")
    level, codings = as_probability(type1_error, "type1_error"), read_codings(codings)
    restarts = as_count(restarts, "restarts", least=0)
    study = read_study(genotypes, y, covariates, trait)
    null, units = fit_null(study, by_residual=calibrate)
    terms = Terms(study.genotypes, codings)
    std = null.score_std(terms)
    rates = Calibrated(terms, null, level, std) if calibrate else Formula(terms, null, level)
    problem = Problem(terms, null, rates, prior, terms.scores(null.residual))
    modes = _explore(problem, units, restarts, key, interactions)
    if not all(mode.converged for mode in modes):
        message = "The search stopped short of a mode; lower type1_error to keep the model sparse."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    return Selection(
        modes=modes,
        trend_z=_trend(problem, std),
        variants=study.genotypes.variants,
        encoding=study.encoding,
        people=len(study.y),
        binary=study.binary,
        type1_error=level,
    )
