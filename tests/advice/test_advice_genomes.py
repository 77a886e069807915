"""The advice in each error of `jb.gwas` works."""

import numpy as np
import pandas as pd
import pytest
from advice import refused, unmet
from bed_reader import to_bed
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.gwas import Genotypes, graphical, hyperlasso, log_marginal_likelihood, read_plink

pytestmark = pytest.mark.slow
COVERS = ("gwas",)

ALL, N = slice(None), 200
RANDOM, ROWS = np.random.default_rng(0), np.arange(N)
CALLS, AGE = RANDOM.binomial(2, 0.4, (N, 3)).astype(float), RANDOM.normal(50, 9, N)
Y = 3 * CALLS[:, 1] + RANDOM.normal(size=N)
CASES = Y > 2
NAMES, IDS = ["rs0", "rs1", "rs2"], [f"p{row}" for row in ROWS]
NAMED = Genotypes.from_array(CALLS, name=NAMES, samples=IDS, allele="A", other_allele="G")
BIM = "".join(f"1 {name} 0 5 A G\n" for name in NAMES)
FAM = "".join(f"f p{row} 0 0 1 {1 + row % 2}\n" for row in range(8))


def works(genotypes=NAMED, y=Y, people=N, **options):
    fit = hyperlasso(genotypes, y, **options)
    assert (fit.selected.tolist(), fit.people) == ([1], people)
    return fit


@pytest.fixture
def fileset(tmp_path):
    def write(name="a", bim=BIM, fam=FAM, rows=range(8), encoding="utf-8", bed=bytes):
        path = tmp_path / f"{name}.bed"
        to_bed(path, CALLS[rows])
        path.write_bytes(bed(path.read_bytes()))
        path.with_suffix(".bim").write_text(bim, encoding)
        path.with_suffix(".fam").write_text(fam, encoding)
        return path

    return write


@pytest.mark.parametrize(
    ("advice", "fault", "mended"),
    [
        ("save it as UTF-8", {"encoding": "utf-16"}, {}),
        ("restore it, with one line each of FID", {"fam": ""}, {}),
        ("with no space inside a field", {"fam": FAM.replace("p1", "p 1")}, {}),
        ("Give every line just FID", {"fam": FAM.replace("\n", " 0.5\n")}, {}),
        ("Write it as a plain number", {"bim": BIM.replace("5", "5,000")}, {}),
        ("delete the line if it is a header", {"bim": "CHR SNP CM BP A1 A2\n" + BIM}, {}),
        ("delete it", {"fam": "FID IID PA MA SEX Y\n" + FAM}, {}),
        ("start it with #", {"fam": "F I P M S Y\n" + FAM}, {"fam": "#F I P M S Y\n" + FAM}),
        ("write 0 for a position", {"bim": BIM.replace("5", "-1")}, {"bim": BIM.replace("5", "0")}),
        ("write one with plink --make-bed", {"bed": lambda raw: b"chr1\t0\t5\n"}, {}),
        ("Restore the three files as written", {"bed": lambda raw: raw[:-1]}, {}),
    ],
)
def test_files(fileset, advice, fault, mended):
    with refused(advice):
        read_plink(fileset(**fault))
    assert_array_equal(read_plink(fileset(**mended)).read(ALL), CALLS[:8])


def test_filesets(fileset):
    short = FAM[: FAM.index("f p7")]
    with refused("Restore the .fam, and drop people with .subset(people=)"):
        read_plink(fileset(fam=short))
    assert_array_equal(read_plink(fileset()).subset(people=slice(7)).read(ALL), CALLS[:7])
    for fam in (FAM.replace("f", "0"), FAM.replace("p1", "p0")):
        with refused("correct the IDs"):
            read_plink(fileset(), fileset("b", fam=fam))
    assert read_plink(fileset(), fileset("b")).shape == (8, 6)
    fewer = fileset("b", fam=short, rows=range(7))
    with refused("keep only those whom they share"):
        read_plink(fileset(), fewer)
    assert read_plink(fileset(fam=short, rows=range(7)), fewer).shape == (7, 6)


def test_genotypes(fileset):
    path = fileset(fam=FAM.replace("1\n", "control\n").replace("2\n", "case\n"))
    with refused("read it first, with jb.gwas.read_plink"):
        hyperlasso(path)
    with refused("pass y, with 0 for a control and 1 for a case"):
        hyperlasso(read_plink(path))
    assert hyperlasso(read_plink(path), ROWS[:8] % 2).people == 8
    with refused("must be (people, SNPs)"):
        hyperlasso(CALLS[:, 1], Y)
    assert hyperlasso(CALLS[:, [1]], Y).selected.tolist() == [0]
    with refused("with NaN for a missing call"):
        hyperlasso(np.where(ROWS[:, None] == 0, 9, CALLS), Y)
    works(np.where(ROWS[:, None] == 0, np.nan, CALLS))


def test_labels_of_an_array():
    with refused("list IDs, or pairs of FID and IID"):
        Genotypes.from_array(CALLS, samples=np.c_[IDS, IDS, IDS])
    for samples in (IDS, np.c_[IDS, IDS]):
        works(Genotypes.from_array(CALLS, samples=samples), pd.Series(Y, IDS)[::-1])
    frame = pd.DataFrame(CALLS, columns=NAMES)
    with refused("Put the genotypes in that order, or leave name out"):
        Genotypes.from_array(frame, name=NAMES[::-1])
    for genotypes in (Genotypes.from_array(frame[NAMES[::-1]], name=NAMES[::-1]), frame):
        assert works(genotypes).table()["snp"] == ["rs1"]


def test_subsets():
    with refused("keep at least one person and one SNP"):
        NAMED.subset(people=[])
    with refused("by whole positions from 0 to 199, by a mask, or by labels as text"):
        NAMED.subset(people=[N])
    with refused("leave it out, or pick by position or by a mask"):
        NAMED.subset(people=["p3", "nobody"])
    for people in ([3], ROWS == 3, ["p3"]):
        assert NAMED.subset(people=people).samples.tolist() == ["p3"]
    numbered, chosen = Genotypes.from_array(CALLS, samples=ROWS + 1), pd.Series([3])
    with refused("Pass labels as text, like '1', or positions with .to_numpy()"):
        numbered.subset(people=chosen)
    assert numbered.subset(people=chosen.astype(str)).samples.tolist() == ["3"]
    assert numbered.subset(people=chosen.to_numpy()).samples.tolist() == ["4"]


def test_people_who_are_absent_or_repeated():
    y = pd.Series(Y, IDS)
    with refused("pass one row for each, in the same order"):
        hyperlasso(NAMED, Y[1:])
    with refused("Reindex it to the labels of the genotypes, where NaN leaves a person out"):
        hyperlasso(NAMED, y[1:])
    works(y=y[1:].reindex(NAMED.samples), people=N - 1)
    with refused("If it is already in the genotypes' order, pass it as a plain array"):
        hyperlasso(NAMED, y.add_prefix("x"))
    works(y=y.add_prefix("x").to_numpy())
    twice = pd.concat([y, y[:1]])
    with refused("Keep one row for each"):
        hyperlasso(NAMED, twice)
    works(y=twice[~twice.index.duplicated()])


def test_people_who_are_ambiguous():
    table = pd.DataFrame({"FID": ROWS // 2, "IID": ROWS % 2 + 1, "y": Y, "age": AGE})
    genotypes = Genotypes.from_array(CALLS, samples=table)
    table = table.sort_values("age", ignore_index=True)
    with refused("if IIDs repeat across families, give both FID and IID"):
        hyperlasso(genotypes, table.set_index("IID").y)
    works(genotypes, table.set_index(["FID", "IID"]).y)
    covariates = table[["FID", "IID", "age"]]
    with refused("Give it FID and IID too. If it is already in the genotypes' order, pass it as"):
        hyperlasso(genotypes, table.y, covariates=covariates)
    for y in (table[["FID", "IID", "y"]], Y):
        works(genotypes, y, covariates=covariates)
    backwards = Genotypes.from_array(CALLS, samples=ROWS[::-1])
    with refused('name it with .rename_axis("IID"). Otherwise pass y as a plain array'):
        hyperlasso(backwards, pd.Series(Y[::-1]))
    for y in (pd.Series(Y[::-1]).rename_axis("IID"), Y):
        works(backwards, y)


def test_traits():
    with refused("keep one, and name any columns of IDs FID and IID"):
        hyperlasso(NAMED, pd.DataFrame({"id": IDS, "y": Y, "age": AGE}))
    works(y=pd.DataFrame({"IID": IDS, "y": Y})[::-1])
    with refused("make it NaN if it is missing"):
        hyperlasso(NAMED, np.where(ROWS == 0, np.inf, Y))
    works(y=np.where(ROWS == 0, np.nan, Y), people=N - 1)
    coded = np.where(ROWS == 0, 0, CASES + 1)
    with refused('Pass trait="binary" if that is PLINK\'s missing, control and case, or trait="q'):
        hyperlasso(NAMED, coded)
    with refused('trait must be "binary" or "quantitative"'):
        hyperlasso(NAMED, coded, trait="cases")
    works(y=coded, trait="binary", people=N - 1)
    works(y=coded, trait="quantitative")
    with refused("Split a measurement at a threshold first"):
        hyperlasso(NAMED, Y, trait="binary")
    works(y=Y > 2, trait="binary")
    for y, age in ((0 * Y, AGE), (Y, np.nan * AGE)):
        with refused("Check that y is not constant, and that neither it nor a covariate is miss"):
            hyperlasso(NAMED, y, covariates=age)
    works(covariates=AGE)


@pytest.mark.parametrize(
    ("advice", "fault", "mended"),
    [
        ("must be (n,) or (n, columns)", AGE[:, None, None], [AGE, AGE[:, None]]),
        ("needs columns of one length", {"IID": IDS, "a": AGE[1:]}, [{"IID": IDS, "a": AGE}]),
        ("give each of its columns a name", {"pc": np.c_[AGE, ROWS]}, [{"a": AGE, "b": ROWS}]),
        (
            "drop or rename one",
            pd.DataFrame(np.c_[AGE, ROWS], columns=["a", "a"]),
            [pd.DataFrame({"a": AGE}), pd.DataFrame({"a": AGE, "b": ROWS})],
        ),
        (
            'with NaN for missing. If each is a level, say so with .astype("category")',
            pd.Series(ROWS % 25).astype(str),
            [pd.Series(ROWS % 25), pd.Series(ROWS % 25).astype(str).astype("category")],
        ),
        ("neither y itself nor a column of IDs", {"y": Y, "a": AGE}, [{"a": AGE}]),
        ("neither y itself nor a column of IDs", {"id": IDS, "a": AGE}, [{"a": AGE}]),
    ],
)
def test_covariates(advice, fault, mended):
    with refused(advice):
        hyperlasso(NAMED, Y, covariates=fault)
    for covariates in mended:
        works(covariates=covariates)


def test_covariates_at_prediction():
    fit, one = works(covariates={"age": AGE, "sex": ["F", "M"] * (N // 2)}), CALLS[:1]
    with refused("pass covariates="):
        fit.predict(one)
    with refused("pass the same columns"):
        fit.predict(one, covariates=[50])
    with refused("Add or rename it"):
        fit.predict(one, covariates={"age": [50], "gender": ["F"]})
    with refused("make it one of them, or None if it is missing"):
        fit.predict(one, covariates={"age": [50], "sex": ["f"]})
    named = fit.predict(one, covariates={"age": [50], "sex": ["F"]})
    assert_allclose(fit.predict(one, covariates=[[50, "F"]]), named, equal_nan=False)
    assert np.isnan(fit.predict(one, covariates={"age": [50], "sex": [None]}))


def test_snps_at_prediction():
    fit, frame = works(), pd.DataFrame(CALLS, columns=NAMES)
    with refused("pass the same SNPs in the same order, or give both sets names"):
        fit.predict(CALLS[:, 1:])
    for absent_or_twice in (["rs0"], ["rs1", "rs1"]):
        with refused("Keep exactly one; a column of NaN stands for one that was not typed"):
            fit.predict(frame[absent_or_twice])
    assert_allclose(fit.predict(frame[["rs0"]].assign(rs1=np.nan)), Y.mean())
    with refused("put both sets of genotypes on the same strand"):
        fit.predict(Genotypes.from_array(frame, allele="T", other_allele="C"))
    flipped = Genotypes.from_array(frame, allele="A", other_allele="G")
    for genotypes in (CALLS, frame[["rs1"]], flipped):
        assert_allclose(fit.predict(genotypes), fit.predict(NAMED))


def test_options_of_hyperlasso():
    with refused("prior must be jb.gwas.NEG() or jb.gwas.Laplace()"):
        hyperlasso(NAMED, Y, prior="lasso")
    with refused("must be below 1"):
        hyperlasso(NAMED, Y, type1_error=5)
    with refused("must name some of ['additive', 'dominant'"):
        hyperlasso(NAMED, Y, codings="dom")
    for prior in (jb.gwas.NEG(), jb.gwas.Laplace()):
        works(prior=prior, type1_error=0.001, codings=["additive", "dominant"])


def test_options_of_graphical():
    with refused("method must be one of ['mcmc', 'blocks'"):
        graphical(0, NAMED, CASES, method="exact")
    with refused("can be at most 8"):
        graphical(0, NAMED, CASES, max_clique=9)
    with refused("add SNPs or people"):
        graphical(0, 0 * CALLS, CASES)
    more = np.c_[0 * CALLS, CALLS[:, 1]]
    assert graphical(0, more, CASES, method="blocks", max_clique=8).leads().tolist() == [3]


def test_graphs():
    data, cycle = np.c_[CALLS, CASES], [(0, 1), (1, 2), (2, 3), (3, 0)]
    with refused("must be (n, variables)"):
        log_marginal_likelihood(data[:, 0], [])
    with refused("count from 0"):
        log_marginal_likelihood(data, [(1, 4)])
    with refused("give one for each, or one number for all"):
        log_marginal_likelihood(data, [], levels=[3, 3])
    with refused("recode it, or raise levels"):
        log_marginal_likelihood(data + 1, [])
    with refused("Add an edge across the cycle"):
        log_marginal_likelihood(data, cycle)
    chordal = [*cycle, (0, 2)]
    each = log_marginal_likelihood(data, chordal, levels=[4] * 4)
    assert_allclose(log_marginal_likelihood(data + 1, chordal, levels=4), each)


def test_chains_that_disagree():
    with pytest.warns(jb.ConvergenceWarning, match="raise draws"):
        graphical(0, NAMED, CASES, chains=4, draws=4)
    assert graphical(0, NAMED, CASES, chains=4, draws=500).sampling.converged


def test_a_search_that_stops_short(monkeypatch):
    monkeypatch.setattr("jbayes.gwas._search._MOST_ROUNDS", 2)  # which small data never reach
    calls = np.c_[CALLS, np.random.default_rng(1).binomial(2, 0.4, (N, 300))]
    with pytest.warns(jb.ConvergenceWarning, match="lower type1_error"):
        hyperlasso(calls, Y, type1_error=0.9)
    assert works(calls, type1_error=1e-5).modes[0].converged


def test_every_error_was_met():
    assert unmet(*COVERS) == []
