"""Every public call beside its nearest peer, on shapes for which nothing was tuned.

A call meets its target if it takes under 5 ms warm, or is ahead of its peer.
A case is named `<public callable>/<variant>/<shape>`.
"""

from bench.suites.calls import distributions, fitting, genomes, groups, interfaces, questions
from bench.suites.calls.table import CASES

__all__ = [
    "CASES",
    "ELSEWHERE",
    "distributions",
    "fitting",
    "genomes",
    "groups",
    "interfaces",
    "questions",
]

# Calls whose peers need minutes, by the case of another suite that times them.
ELSEWHERE = {
    "gwas.graphical": "gwas/graphical-25k",
    "gwas.hyperlasso": "gwas/laplace-case-control",
    "hierarchical.Normal.sample": "hierarchical/warm-rows",
    "sample": "hierarchical_process/hsgp",
}
