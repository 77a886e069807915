"""Genotypes that several tests share."""

import pandas as pd
import pytest

import jbayes as jb


@pytest.fixture(scope="session")
def asthma(data):
    return jb.gwas.read_plink(data / "gwas/asthma/asthma")


@pytest.fixture(scope="session")
def n3(data):
    return jb.gwas.read_plink(data / "gwas/susie_n3/n3")


@pytest.fixture(scope="session")
def mice(data):
    folder = data / "gwas/hs_mice"
    return jb.gwas.read_plink(folder / "mice_chr1-9", folder / "mice_chr10-X")


@pytest.fixture(scope="session")
def mouse_traits(data):
    return pd.read_csv(data / "gwas/hs_mice/phenotypes.tsv", sep="\t", index_col=0)


@pytest.fixture(scope="session")
def linked():
    """1,000 people at 400 SNPs in linkage disequilibrium."""
    return jb.gwas.simulate(0, 1000, 400, chromosomes=4)
