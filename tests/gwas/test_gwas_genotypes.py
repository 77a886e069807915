"""Genotypes, phenotypes and covariates as people hold them."""

import numpy as np
import pandas as pd
import pytest
from bed_reader import open_bed, to_bed
from frames import polars
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.gwas import Genotypes, _packing, hyperlasso, read_plink

ALL = slice(None)
CALLS = np.array([[0, 1, 2], [2, np.nan, 0], [1, 1, 0], [0, 2, np.nan], [1, 0, 0]])
BIM = "1\trs#1\t0\t100000\tA\tG\n1\tNA\t0.5\t247249719\tCAT\tC\nX\t007\t0\t5\tT\tC\n"
FAM = "f 001 0 0 1 2\nf Zoë 0 0 2 1\nf NA 0 0 0 0\nf 1e3 0 0 1 -9\nf #5 0 0 1 2\n"


@pytest.fixture
def fileset(tmp_path):
    def write(name="study.v1", bim=BIM, fam=FAM, calls=CALLS, **options):
        to_bed(tmp_path / f"{name}.bed", calls, **options)
        (tmp_path / f"{name}.bim").write_bytes(bim.encode())
        (tmp_path / f"{name}.fam").write_bytes(fam.encode())
        return tmp_path / name

    return write


@pytest.fixture(scope="module")
def study(linked):
    noise = np.random.default_rng(1).logistic(size=1000)
    y = (linked.read([50, 250]) @ [1.2, -1.2] + noise > 0).astype(float)
    fit = hyperlasso(linked, y)
    assert len(fit.selected) == 2
    return linked, y, fit


def assert_same(fit, expected):
    assert_array_equal(fit.selected, expected.selected)
    assert_allclose(fit.effects, expected.effects, rtol=1e-7)


@settings(max_examples=20)
@given(st.integers(1, 200), st.integers(1, 40), st.booleans(), st.integers(0, 99))
def test_packing_keeps_every_value(people, snps, dosages, seed):
    rng = np.random.default_rng(seed)
    values = rng.uniform(0, 2, (people, snps))
    values = np.where(rng.random(values.shape) < 0.2, np.nan, values if dosages else values.round())
    genotypes, kept = Genotypes.from_array(values), rng.permutation(people)[: people // 2 + 1]
    assert_allclose(genotypes.read(ALL), values, atol=3.1e-5 * dosages)
    some = rng.integers(snps, size=seed + 1)
    subset = genotypes.subset(people=kept, snps=some)
    assert_array_equal(subset.read(ALL), genotypes.read(some)[kept])
    assert_array_equal(subset.sums[:, 0], np.isfinite(values[kept][:, some]).sum(axis=0))


def test_calls_take_two_bits():
    genotypes = jb.gwas.simulate(0, 1024, 100)
    assert genotypes.words.nbytes == 1024 * 100 / 4


def test_real_files_match_bed_reader(data, asthma, mice):
    assert_array_equal(asthma.read(ALL), open_bed(data / "gwas/asthma/asthma.bed").read())
    assert (np.isnan(asthma.read(ALL)).sum(), asthma.phenotype.sum()) == (1110, 340)
    parts = [open_bed(data / f"gwas/hs_mice/mice_chr{part}.bed") for part in ("1-9", "10-X")]
    seam = np.hstack([parts[0].read(np.s_[:, -700:]), parts[1].read(np.s_[:, :700])])
    assert_array_equal(mice.read(slice(5907 - 700, 5907 + 700)), seam)
    assert mice.variants.name.tolist() == [*parts[0].sid, *parts[1].sid]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", "  ").replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t").rstrip(),
        lambda text: text.replace("100000", "1e+05").replace("-9", "NA").replace("007", '"007"'),
        lambda text: "# made by hand\n\n#FID IID\n" + text,
        lambda text: text.replace("\t0.5\t", "\t").replace("\t0\t", "\t"),
    ],
    ids=["plain", "windows", "spaces", "tabs", "r", "comments", "no centimorgans"],
)
def test_text_files_as_saved_give_the_same_result(fileset, save):
    genotypes = read_plink(fileset(bim=save(BIM), fam=save(FAM)))
    assert_array_equal(genotypes.read(ALL), CALLS)
    assert genotypes.samples.tolist() == ["001", "Zoë", "NA", "1e3", "#5"]
    assert genotypes.variants.name.tolist() == ["rs#1", "NA", "007"]
    assert genotypes.variants.position.tolist() == [100_000, 247_249_719, 5]
    assert genotypes.variants.allele.tolist() == ["A", "CAT", "T"]
    assert_array_equal(genotypes.phenotype, [1, 0, np.nan, np.nan, 1])


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([0, 1, 1, -9, 0], [0, 1, 1, np.nan, 0]),
        ([0, 1.5, 2, -9, -3], [0, 1.5, 2, np.nan, -3]),
        ([-9] * 5, [np.nan] * 5),
        (["unknown", 1, 2, ".", "nan"], [np.nan, 0, 1, np.nan, np.nan]),
        (["x", 0, -0.5, "-9.0", "inf"], [np.nan, 0, -0.5, np.nan, np.nan]),
        (["case", "control", "NONE", "case", "case"], [np.nan] * 5),
    ],
)
def test_fam_phenotypes(fileset, column, expected):
    fam = "".join(f"f p{row} 0 0 0 {value}\n" for row, value in enumerate(column))
    assert_array_equal(read_plink(f"{fileset(fam=fam)}.bed").phenotype, expected)


@pytest.mark.parametrize("major", ["SNP", "individual"])
@pytest.mark.parametrize("people", [1, 6, 256, 259, 1028])
def test_files_in_either_order_are_read_in_pieces(fileset, rng, monkeypatch, major, people):
    monkeypatch.setattr(_packing, "_BLOCK", 7 * (people // 4 + 1))
    calls = rng.choice([0, 1, 2, np.nan], (people, 38))
    fam, bim = "f p 0 0 0 1\n" * people, "1 rs 0 5 A G\n" * 19
    halves = {"a": calls[:, :19].copy(), "b": calls[:, 19:].copy()}
    genotypes = read_plink(*(fileset(k, bim, fam, v, major=major) for k, v in halves.items()))
    assert_array_equal(genotypes.read(ALL), calls)
    assert_array_equal(genotypes.words, Genotypes.from_array(calls).words)
    counts = np.sum([calls >= 0, calls >= 1, calls == 2, calls >= 1, calls == 2], axis=1)
    assert_array_equal(genotypes.sums, counts.T)


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        (".bed", lambda raw: raw[:-1], "has 8 bytes, but 5 people and 3 SNPs take 9: it is trunc"),
        (".bed", lambda raw: raw + b"00", "does not belong with its .bim"),
        (".bed", lambda raw: b"chr1" + raw, "does not start as a PLINK"),
        (".bim", lambda raw: raw[:-5], "Line 3 of .*bim has 4 field"),
        (".bim", lambda raw: b"CHR SNP CM BP A1 A2\n" + raw, "Line 1 .* 'BP' as its position"),
        (".bim", lambda raw: raw.replace(b"100000", b"0.1"), "'0.1' as its position"),
        (".fam", lambda raw: raw.replace(b"-9", b"1,5"), "Line 4 .* '1,5' as its phenotype"),
        (".fam", lambda raw: b"FID IID PAT MAT SEX PHENO\n" + raw, "Line 1 .* is a header"),
        (".bim", lambda raw: raw.replace(b"\t0.5", b""), "Line 2 of .*bim has 5 field"),
        (".fam", lambda raw: raw[: raw.index(b"f #5")], "4 people"),
        (".fam", lambda raw: raw.decode().encode("utf-16"), "not UTF-8"),
        (".fam", lambda raw: b"", "is empty"),
    ],
)
def test_damaged_files_are_named(fileset, suffix, damage, message):
    prefix = fileset()
    path = prefix.with_name(prefix.name + suffix)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(jb.InputError, match=message):
        read_plink(prefix)


def test_a_fam_that_lost_a_line_is_noticed_though_the_size_fits(fileset):
    fam = "".join(f"f p{row} 0 0 0 1\n" for row in range(7))
    with pytest.raises(jb.InputError, match="more people than the 7"):
        read_plink(fileset(fam=fam, calls=np.vstack([CALLS, CALLS[:3]])))


@pytest.mark.parametrize("major", ["SNP", "individual"])
def test_filesets_are_matched_by_person_and_lose_negative_positions(
    tmp_path, rng, monkeypatch, major
):
    monkeypatch.setattr(_packing, "_BLOCK", 20)
    calls, position = rng.choice([0, 1, 2, np.nan], (14, 45)), rng.integers(-5, 9, 45)
    position[15:30] = -1
    family, member = np.divmod(np.arange(14), 2)
    paths = [tmp_path / f"{part}.bed" for part in "abc"]
    orders = np.arange(14), rng.permutation(14), np.roll(np.arange(14), 2)
    for path, rows, snps in zip(paths, orders, np.arange(45).reshape(3, 15), strict=True):
        known = {"fid": family[rows], "iid": member[rows] + 1, "bp_position": position[snps]}
        to_bed(path, calls[np.ix_(rows, snps)], properties=known, major=major)
    for files in (paths, paths[::-1]):
        genotypes, parts = read_plink(*files), [open_bed(path) for path in files]
        rows = 2 * parts[0].fid.astype(int) + parts[0].iid.astype(int) - 1
        snps = np.arange(45).reshape(3, 15)[:: 1 if files is paths else -1].ravel()
        snps = snps[position[snps] >= 0]
        assert_array_equal(genotypes.read(ALL), calls[np.ix_(rows, snps)])
        assert_array_equal(genotypes.variants.position, position[snps])
        assert genotypes.families.tolist() == parts[0].fid.tolist()


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("X 23 chrX x 0X", "X X X X X"),
        ("24 Y 25 XY 26 MT chrM", "24 24 25 25 26 26 26"),
        ("chr1 1 01 CHR1 10 0 chrUn_1", "chr1 chr1 chr1 chr1 10 0 chrUn_1"),
        ("PAR1 X PAR2", "PAR1 X PAR2"),
        ("23 29 X chrX", "23 29 X X"),  # cattle, whose chromosome 23 is an autosome
    ],
)
def test_a_chromosome_has_one_name(fileset, written, read):
    files = [
        fileset(f"part{k}", f"{code} rs{k} 0 5 A G", calls=CALLS[:, :1].copy())
        for k, code in enumerate(written.split())
    ]
    packed = Genotypes.from_array(np.ones((2, len(files))), chromosome=written.split())
    for genotypes in (read_plink(*files), packed):
        assert genotypes.variants.chromosome.tolist() == read.split()


def test_filesets_of_different_people_are_refused(fileset):
    with pytest.raises(jb.InputError, match=r"has 'Zoe' on line 2, where .* has 'Zoë'"):
        read_plink(fileset("a"), fileset("b", fam=FAM.replace("ë", "e")))


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: np.nan_to_num(x, nan=-127).astype("int8"),
        lambda x: np.nan_to_num(x, nan=-1).astype(int).tolist(),
        lambda x: np.asfortranarray(x, dtype="float32"),
        lambda x: np.ma.masked_equal(np.nan_to_num(x, nan=7), 7),
        lambda x: pd.DataFrame(x).astype("Int8"),
        lambda x: polars().DataFrame(x, nan_to_null=True),
    ],
)
def test_arrays_as_held(hold):
    assert_array_equal(Genotypes.from_array(hold(CALLS)).read(ALL), CALLS)


@pytest.mark.parametrize(
    "recode",
    [
        lambda y: y + 1,
        lambda y: y.astype(bool).tolist(),
        lambda y: 2 * y[:, None] - 1,
        lambda y: polars().Series(y + 1).cast(int),
        lambda y: pd.Series(y, index=np.arange(1000)[::-1]),
    ],
)
def test_case_control_codings_agree(study, recode):
    genotypes, y, fit = study
    assert_same(hyperlasso(genotypes, recode(y)), fit)


def test_missing_phenotypes_and_covariates_leave_people_out(study, rng):
    genotypes, y, _ = study
    seen, calls, age = rng.random(1000) > 0.1, genotypes.read(ALL), rng.normal(50, 9, 1000)
    expected = hyperlasso(calls[seen], y[seen])
    assert_same(hyperlasso(genotypes, np.where(seen, y, np.nan)), expected)
    assert_same(hyperlasso(genotypes, np.where(seen, y + 1, -9)), expected)
    assert_same(hyperlasso(genotypes, np.where(seen, y + 1, 0), trait="binary"), expected)
    height = age + 9 * calls[:, 50]
    assert_same(
        hyperlasso(genotypes, np.where(seen, height, -9)), hyperlasso(calls[seen], height[seen])
    )
    fit = hyperlasso(genotypes, y, covariates=np.where(seen, age, np.nan))
    assert_same(fit, hyperlasso(calls[seen], y[seen], covariates=age[seen]))
    assert fit.people == seen.sum()


def test_minus_nine_is_kept_on_a_scale_that_reaches_it(study, rng):
    change = np.append(rng.integers(-7, 9, 999), -9)
    assert hyperlasso(study[0], change).people == 1000


def test_labelled_rows_are_matched_by_id(study, rng):
    genotypes, y, _ = study
    ids, names = [f"p{row}" for row in range(1000)], genotypes.variants.name.tolist()
    frame = pd.DataFrame(genotypes.read(ALL), index=ids, columns=names)
    table = pd.DataFrame({"y": y, "age": rng.normal(size=1000)}, index=ids)
    shuffled = table.sample(frac=1, random_state=0)
    fit = hyperlasso(frame, shuffled.y, covariates=shuffled[["age"]])
    assert_same(fit, hyperlasso(genotypes, y, covariates=table.age.to_numpy()))
    assert_same(fit, hyperlasso(genotypes, table.y, covariates=shuffled[["age"]]))
    assert fit.table()["snp"] == [names[snp] for snp in fit.selected]
    with pytest.raises(jb.InputError, match="lacks 1 of the genotyped samples, first 'p7'"):
        hyperlasso(frame, table.y.drop("p7"))


def test_text_covariates_are_categories(study, rng):
    genotypes, y, _ = study
    site = rng.choice(["Oslo", "Århus", "Bonn", None], 1000)
    dummies = np.where(np.equal(site, None)[:, None], np.nan, site[:, None] == ["Oslo", "Århus"])
    expected = hyperlasso(genotypes, y, covariates=dummies)
    tables = (
        {"site": site},
        pd.DataFrame({"site": site}, dtype="category"),
        polars().DataFrame({"site": site.tolist()}),
    )
    for table in tables:
        fit = hyperlasso(genotypes, y, covariates=table)
        assert_same(fit, expected)
        assert list(fit.covariate_effects) == ["site=Oslo", "site=Århus"]
        assert_allclose(
            fit.predict(genotypes, covariates=table),
            expected.predict(genotypes, covariates=dummies),
        )
    with pytest.raises(jb.InputError, match="has 'Rome', which is not among"):
        fit.predict(genotypes, covariates={"site": ["Rome"] * 1000})


def test_snps_with_no_variation_change_nothing(study):
    genotypes, y, expected = study
    constant = np.tile([0, 1, 2, np.nan], (1000, 1))
    fit = hyperlasso(np.hstack([genotypes.read(ALL), constant]), y)
    assert_same(fit, expected)
    assert np.isnan(fit.trend_z[400:]).all()
    assert len(hyperlasso(constant, y, codings=["additive", "recessive"]).selected) == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"genotypes": np.full((5, 3), 3)}, "has 3 in row 0, column 0"),
        ({"genotypes": np.full((5, 3), np.inf)}, "has inf in row 0"),
        ({"genotypes": np.zeros(5)}, r"must be \(people, SNPs\)"),
        ({"genotypes": CALLS.T}, "y has 5 rows but the genotypes have 3 people"),
        ({"genotypes": "study"}, "read_plink"),
        ({"y": None}, "y is needed"),
        ({"y": [1, 1, 1, np.nan, 1]}, "does not vary among the 4 people"),
        ({"y": [np.nan] * 5}, "does not vary among the 0 people"),
        ({"y": [0, 1, 2, 1, 2]}, 'Pass trait="binary"'),
        ({"y": [0, 1, np.inf, 1, 0]}, "infinite in row 2"),
        ({"y": ["case"] * 5}, "'case' in row 0"),
        ({"y": np.ones((5, 2))}, "one trait at a time"),
        ({"y": [1, 2, 3, 4, 5], "trait": "binary"}, "5 different values"),
        ({"covariates": np.ones(4)}, "covariates has 4 rows"),
        ({"covariates": [0, 1, 0, 1, 1]}, "predict y exactly"),
        ({"type1_error": 5}, "must be below 1"),
        ({"type1_error": 0}, "must be positive"),
        ({"codings": "dom"}, "must name some of"),
        ({"prior": jb.gwas.NEG}, "prior must be"),
        ({"restarts": -1}, "at least 0"),
    ],
)
def test_bad_input_is_explained(change, message):
    with pytest.raises(jb.InputError, match=message):
        hyperlasso(**{"genotypes": CALLS, "y": [0, 1, 0, 1, 1], **change})
