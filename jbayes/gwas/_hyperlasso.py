"""All SNPs in one regression, under a prior that sets most effects to zero."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jbayes._runtime.errors import ConvergenceWarning, InputError, warn
from jbayes._runtime.numbers import as_count
from jbayes._runtime.precision import in_float64
from jbayes._runtime.progress import progress_bar
from jbayes.gwas._modes import Mode, describe, distinct
from jbayes.gwas._null import Units, fit_null, trend_test
from jbayes.gwas._options import as_chance, generator
from jbayes.gwas._priors import NEG, SparsePrior
from jbayes.gwas._rates import Calibrated, Formula
from jbayes.gwas._search import Problem, Search
from jbayes.gwas._selection import Selection
from jbayes.gwas._study import Study, read_study
from jbayes.gwas._terms import Terms, read_codings

_DEFAULT_PRIOR = NEG()


def set_up(
    study: Study, codings: tuple[str, ...], prior: SparsePrior, level: float, calibrate: bool
) -> tuple[Problem, Units, np.ndarray]:
    """Fit the null and score every term. The trend test of each SNP comes with that."""
    null, units = fit_null(study, by_residual=calibrate)
    terms = Terms(study.genotypes, codings)
    scores, std = terms.scores(null.residual), null.score_std(terms)
    rates = Calibrated(terms, null, level, std) if calibrate else Formula(terms, null, level)
    trend_z = scores[0] / std[0] if codings[0] == "additive" else trend_test(study.genotypes, null)
    return Problem(terms, null, rates, prior, scores), units, trend_z


def _explore(
    problem: Problem, units: Units, restarts: int, key: Any, interactions: bool
) -> tuple[Mode, ...]:
    random = generator(key)
    modes = []
    with progress_bar("hyperlasso", unit=" entries") as bar:
        for run in range(restarts + 1):
            bar.set_postfix_str(f"run {run + 1} of {restarts + 1}", refresh=False)
            order = random.permutation(problem.terms.snps) if run else None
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
    key: Any = 0,
    trait: str | None = None,
    calibrate: bool = True,
) -> Selection:
    """Select SNPs as the non-zero effects at a posterior mode (Hoggart et al. 2008).

    The regression is logistic for cases and controls, and otherwise linear. From all effects at
    zero, a SNP enters when its score exceeds the prior's rate ξ = √V z, where V is the score's
    null variance and z its critical value at `type1_error`. Time is linear in n and in p.

    Args:
        genotypes: `Genotypes`, or an (n, p) array of calls or dosages with NaN for missing.
        y: the trait, with NaN for missing; by default that of the .fam file. Rows that have an
            index of IDs, or columns FID and IID, are matched to the people by them.
        covariates: an array, frame or dict of columns, matched as y is and fitted without
            shrinkage. Text and categorical columns are factors.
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
    level, codings = as_chance(type1_error, "type1_error"), read_codings(codings)
    restarts = as_count(restarts, "restarts", least=0)
    study = read_study(genotypes, y, covariates, trait)
    problem, units, trend_z = set_up(study, codings, prior, level, calibrate)
    modes = _explore(problem, units, restarts, key, interactions)
    if not all(mode.converged for mode in modes):
        message = "The search stopped short of a mode; lower type1_error to keep the model sparse."
        warn(message, ConvergenceWarning)
    return Selection(
        modes=modes,
        trend_z=trend_z,
        variants=study.genotypes.variants,
        encoding=study.encoding,
        people=len(study.y),
        binary=study.binary,
        type1_error=level,
    )
