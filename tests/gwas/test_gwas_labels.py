"""People and SNPs are matched by label, or refused. Plain arrays in order are the check."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from bed_reader import to_bed
from frames import polars
from numpy.testing import assert_allclose, assert_array_equal

import jbayes as jb
from jbayes.gwas import Genotypes, hyperlasso, read_plink

ALL, N = slice(None), 120
RANDOM = np.random.default_rng(0)
CALLS = RANDOM.binomial(2, 0.4, (N, 6)).astype(float)
AGE = RANDOM.normal(50, 9, N)
Y = CALLS[:, [1, 4]] @ [2, -2] + AGE / 9 + RANDOM.normal(size=N)
SHUFFLE, ROWS = RANDOM.permutation(N), np.arange(N)
NAMES = [f"rs{snp}" for snp in range(6)]
TEXT = np.array([f"p{row}" for row in ROWS])
# Thirty families, each with members 1 to 4.
PEOPLE = pd.DataFrame({"FID": [f"f{row // 4}" for row in ROWS], "IID": ROWS % 4 + 1})
TABLE = PEOPLE.assign(y=Y, age=AGE).iloc[SHUFFLE].reset_index(drop=True)


@pytest.fixture(scope="module")
def families(tmp_path_factory):
    path = tmp_path_factory.mktemp("families") / "study.bed"
    to_bed(path, CALLS, properties={"fid": PEOPLE.FID, "iid": PEOPLE.IID, "sid": NAMES})
    return read_plink(path)


@pytest.fixture(scope="module")
def expected():
    fit = hyperlasso(CALLS, Y, covariates=AGE)
    assert fit.selected.tolist() == [1, 4]
    return fit.predict(CALLS, covariates=AGE)


@pytest.fixture
def check(expected):
    def fit_and_compare(genotypes, y, covariates):
        fit = hyperlasso(genotypes, y, covariates=covariates)
        assert_allclose(fit.predict(CALLS, covariates=AGE), expected)

    return fit_and_compare


def with_ids(samples):
    return Genotypes.from_array(CALLS, samples=samples)


def shuffled(values, index):
    return pd.Series(values, index=index).iloc[SHUFFLE]


def on_coordinates(column):
    ids = {"fid": ("sample", TABLE.FID.to_numpy()), "iid": ("sample", TABLE.IID.to_numpy())}
    return xr.DataArray(TABLE[column].to_numpy(), coords=ids, dims="sample")


HOLDERS = {
    "index": lambda c: TABLE.set_index(["FID", "IID"])[c],
    "levels swapped": lambda c: TABLE.set_index(["IID", "FID"])[[c]],
    "levels unnamed": lambda c: TABLE.set_index(["FID", "IID"]).rename_axis([None, None])[c],
    "tuples": lambda c: TABLE[c].set_axis(TABLE.set_index(["FID", "IID"]).index.to_flat_index()),
    "columns": lambda c: TABLE[["FID", "IID", c]],
    "PLINK 2": lambda c: TABLE[["FID", "IID", c]].rename(columns={"FID": "#FID"}),
    "FID as the index": lambda c: TABLE.set_index("FID")[["IID", c]],
    "IID as the index": lambda c: TABLE.set_index("IID")[["FID", c]],
    "rows to spare": lambda c: pd.concat([TABLE, TABLE.assign(FID="new")])[["FID", "IID", c]],
    "polars": lambda c: polars().DataFrame(TABLE[["FID", "IID", c]].to_dict("list")),
    "lazy": lambda c: polars().LazyFrame(TABLE[["FID", "IID", c]].to_dict("list")),
    "dict": lambda c: {"FID": TABLE.FID, "IID": TABLE.IID, c: TABLE[c].sort_values()},
    "dict of series": lambda c: {c: TABLE.set_index(["FID", "IID"])[c]},
    "xarray": lambda c: xr.DataArray(TABLE.set_index(["FID", "IID"])[c]),
    "coordinates": on_coordinates,
    "dataset": lambda c: on_coordinates(c).to_dataset(name=c),
}


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_a_person_is_a_family_and_an_id(families, expected, hold):
    fit = hyperlasso(families, hold("y"), covariates=hold("age"))
    assert_allclose(fit.predict(CALLS, covariates=AGE), expected)
    some = families.subset(people=[9, 2])
    assert_allclose(fit.predict(some, covariates=hold("age")), expected[[9, 2]])


def test_whole_families_in_another_order_are_not_taken_to_be_in_step(families, check):
    y = PEOPLE.assign(y=Y).sort_values(["FID", "IID"])
    assert_array_equal(y.IID, PEOPLE.IID)
    check(families, y.set_index(["FID", "IID"]).y, AGE)
    with pytest.raises(jb.InputError, match="'1' repeats in y"):
        hyperlasso(families, y.set_index("IID").y)


def test_graphical_matches_people_too(families):
    cases = (TABLE.set_index(["FID", "IID"]).y > 5).astype(int)
    found, plain = (jb.gwas.graphical(0, families, y, method="blocks") for y in (cases, Y > 5))
    assert_allclose(found.probability, plain.probability)


@pytest.mark.parametrize(
    ("samples", "index"),
    [
        (ROWS + 1, ROWS + 1),
        (ROWS, ROWS),
        (ROWS[::-1], ROWS[::-1]),
        (ROWS + 10**17, ROWS + 10**17),
        (ROWS + 1001, ROWS + 1001.0),
        ([f"{row:03}" for row in ROWS], ROWS),
        (TEXT, TEXT),
        (TEXT.astype("S"), pd.CategoricalIndex(TEXT)),
        (list(zip(PEOPLE.FID, TEXT, strict=True)), TEXT),
        (PEOPLE, pd.MultiIndex.from_frame(PEOPLE)),
        (pd.MultiIndex.from_frame(PEOPLE), pd.MultiIndex.from_frame(PEOPLE.astype(str))),
    ],
)
def test_ids_are_matched_however_they_are_typed(check, samples, index):
    age = pd.DataFrame({"age": AGE}, index).sort_values("age")
    check(with_ids(samples), shuffled(Y, index), age)


@pytest.mark.parametrize("samples", [TEXT, ROWS + 1, ROWS, None])
def test_a_default_index_goes_by_position(check, samples):
    check(with_ids(samples), pd.Series(Y), pd.DataFrame({"age": AGE}))
    check(with_ids(samples), pd.Series(Y).to_xarray(), xr.DataArray(AGE))


def test_an_unnamed_index_may_have_people_to_spare(check):
    y = pd.concat([shuffled(Y, ROWS + 1), pd.Series([0.0], [999])])
    check(with_ids(ROWS + 1), y, AGE)


@pytest.mark.parametrize(
    ("samples", "y", "message"),
    [
        (TEXT, pd.Series(Y).sort_values(), "y lacks 120"),
        (ROWS + 1, pd.Series(Y).sort_values(), "y lacks 1 of the genotyped samples, first '120'"),
        (ROWS + 1, pd.Series([*Y, 0]).sort_values(), "could be IDs or row numbers"),
        (ROWS + 1, pd.Series([*Y, 0]), "could be IDs or row numbers"),
        (SHUFFLE, pd.Series(Y), "could be IDs or row numbers"),
        (ROWS + 1, pd.Series(Y, 2 * ROWS), "y lacks 60"),
        (ROWS + 1, pd.Series(Y).rename_axis("IID"), "y lacks 1"),
        (["007", "7", *TEXT[2:]], pd.Series(Y, ["07", "7", *TEXT[2:]]), "first '007'"),
        (["0001", *ROWS[1:]], pd.Series(Y, ROWS + 1), "'1' repeats in the genotypes"),
        (PEOPLE, TABLE[["FID", "IID", "y"]].assign(FID=0), r"first \('f0', '1'\)"),
    ],
)
def test_labels_that_differ_or_are_ambiguous_are_refused(samples, y, message):
    with pytest.raises(jb.InputError, match=message):
        hyperlasso(with_ids(samples), y)


def test_a_column_taken_from_a_table_without_its_ids_is_refused(families):
    with pytest.raises(jb.InputError, match="y has the same row numbers but no IDs"):
        hyperlasso(families, TABLE.y, covariates=TABLE[["FID", "IID", "age"]])
    with pytest.raises(jb.InputError, match="covariates has the same row numbers but no IDs"):
        hyperlasso(families, TABLE[["FID", "IID", "y"]], covariates=TABLE[["age"]])


def test_frames_are_matched_by_their_row_numbers(check):
    frame = pd.DataFrame(CALLS, columns=NAMES).assign(y=Y, age=AGE)
    check(frame[NAMES], frame.y.sort_values(), frame.age.sort_values())
    check(frame.sort_values("age")[NAMES], frame.y, {"age": frame.age[::-1]})
    with pytest.raises(jb.InputError, match="y lacks"):
        hyperlasso(frame[NAMES][frame.age > 50], frame.y[frame.age > 50].reset_index(drop=True))


@pytest.mark.parametrize(
    "index", [ROWS, TEXT, pd.Index(ROWS + 7, name="id"), pd.MultiIndex.from_frame(PEOPLE)]
)
@pytest.mark.parametrize("genotypes", [CALLS, pd.DataFrame(CALLS)], ids=["array", "frame"])
def test_covariates_follow_y_when_the_genotypes_name_nobody(check, genotypes, index):
    y = pd.Series(Y, index)
    check(genotypes, y, shuffled(AGE, index))
    with pytest.raises(jb.InputError, match="covariates lacks 1"):
        hyperlasso(genotypes, y, covariates=shuffled(AGE, index)[1:])


def test_each_series_of_a_dict_has_its_own_order():
    plain = {"age": AGE, "sex": np.array(["F", "M"])[ROWS % 2]}
    series = {"age": pd.Series(AGE, TEXT), "sex": shuffled(plain["sex"], TEXT)}
    fit, same = (hyperlasso(CALLS, Y, covariates=table) for table in (plain, series))
    assert_allclose(same.predict(CALLS, covariates=series), fit.predict(CALLS, covariates=plain))


def test_covariate_columns_are_matched_by_name():
    both = np.c_[AGE, ROWS % 3]
    plain = hyperlasso(CALLS, Y, covariates=both).predict(CALLS, covariates=both)
    frame = pd.DataFrame(both, TEXT, ["age", "dose"])
    for table in (frame, pd.DataFrame(both)):
        fit = hyperlasso(CALLS, Y, covariates=table)
        assert_allclose(fit.predict(CALLS, covariates=table.iloc[:, ::-1]), plain)
    fit = hyperlasso(with_ids(TEXT), Y, covariates=xr.DataArray(frame.iloc[SHUFFLE]))
    assert list(fit.covariate_effects) == ["age", "dose"]
    assert_allclose(fit.predict(CALLS, covariates=xr.DataArray(frame.iloc[:, ::-1])), plain)


@pytest.mark.parametrize("levels", [["low", "mid", "high"], [3, 1, 2]])
def test_a_category_is_a_factor_in_its_own_order(levels):
    codes = np.where(ROWS == 5, -1, ROWS % 3)
    dummies = np.where(codes[:, None] < 0, np.nan, codes[:, None] == [1, 2])
    plain = hyperlasso(CALLS, Y, covariates=dummies)
    cells = [None if code < 0 else levels[code] for code in codes]
    columns = [pd.Categorical(cells, [levels[0], "unused", *levels[1:]])]
    if isinstance(levels[0], str):
        columns.append(polars().Series(cells, dtype=polars().Enum(levels)))
    for column in columns:
        fit = hyperlasso(CALLS, Y, covariates={"dose": column})
        assert list(fit.covariate_effects) == [f"dose={level}" for level in levels[1:]]
        assert_allclose(
            fit.predict(CALLS, covariates={"dose": cells}), plain.predict(CALLS, covariates=dummies)
        )


def test_minus_nine_is_a_missing_covariate_unless_it_is_on_the_scale():
    fit = hyperlasso(CALLS, Y, covariates=np.where(ROWS < 7, -9, AGE))
    assert fit.people == N - 7
    assert np.isnan(fit.predict(CALLS[:1], covariates=[-9]))
    fit = hyperlasso(CALLS, Y, covariates=np.where(ROWS < 7, -9, AGE - 50))
    assert fit.people == N
    assert np.isfinite(fit.predict(CALLS[:1], covariates=[-9]))


def test_subsets_by_label(families):
    rows, indexed = SHUFFLE[:9], TABLE.set_index(["FID", "IID"])
    for people in (TABLE[:9], indexed.index[:9], indexed.index[:9].tolist()):
        assert_array_equal(families.subset(people=people).read(ALL), CALLS[rows])
    old = families.subset(people=indexed.age > 50)
    assert_array_equal(old.read(ALL), CALLS[AGE > 50])
    assert_array_equal(old.families, PEOPLE.FID[AGE > 50])
    for people in (pd.Series(rows + 1, name="IID"), (rows + 1).astype(str), rows):
        assert_array_equal(with_ids(ROWS + 1).subset(people=people).read(ALL), CALLS[rows])
    common = pd.Series([True, False, False, True, False, False], NAMES)[::-1]
    assert_array_equal(families.subset(snps=common).read(ALL), CALLS[:, [0, 3]])
    assert_array_equal(families.read(["rs4", "rs1"]), CALLS[:, [4, 1]])
    assert_array_equal(families.codes("rs4"), families.codes([4]))


def test_a_map_is_matched_to_the_snps():
    bim = pd.DataFrame({"snp": NAMES, "bp": [60, 10, 50, 20, 40, 30], "chrom": 1.0})
    frame, by_name = pd.DataFrame(CALLS, columns=NAMES), bim.set_index("snp").sort_values("bp")
    for genotypes in (
        Genotypes.from_array(frame, position=by_name.bp, chromosome=by_name.chrom),
        Genotypes.from_array(CALLS, name=NAMES, position=by_name.bp, chromosome=1),
        Genotypes.from_array(frame, name=bim.snp, position=bim.bp.sort_values(), chromosome=1),
        Genotypes.from_array(frame, position=bim.bp, chromosome=bim.chrom),
        Genotypes.from_array(xr.DataArray(frame), position=xr.DataArray(by_name.bp), chromosome=1),
    ):
        assert_array_equal(genotypes.variants.position, bim.bp)
        assert genotypes.variants.name.tolist() == NAMES
        assert genotypes.variants.chromosome.tolist() == ["1"] * 6
    some = bim[bim.bp > 20]
    genotypes = Genotypes.from_array(frame[some.snp], name=some.snp, position=some.bp)
    assert_array_equal(genotypes.variants.position, some.bp)


def test_genotypes_in_a_table_of_plinks(check):
    raw = pd.concat([PEOPLE.assign(PAT=0, MAT=0, SEX=1, PHENOTYPE=2), pd.DataFrame(CALLS)], axis=1)
    text = raw.set_axis([*raw.columns[:6], *NAMES], axis=1).to_csv(index=False)
    for table in (pd.read_csv(io.StringIO(text)), polars().read_csv(text.encode())):
        assert_array_equal(Genotypes.from_array(table).read(ALL), CALLS)
        check(table, TABLE[["FID", "IID", "y"]], AGE)


@pytest.mark.parametrize("name", [NAMES, ".", ["a", "b", "c", "d", "b", "e"], None])
def test_prediction_finds_snps_in_another_order_and_flipped(expected, name):
    names = np.broadcast_to("" if name is None else name, 6)
    known = Genotypes.from_array(
        CALLS, name=name, chromosome="X", position=range(1, 7), allele="A", other_allele="G"
    )
    new = Genotypes.from_array(
        2 - CALLS[:, ::-1],
        name=names[::-1],
        chromosome=23,
        position=range(6, 0, -1),
        allele="G",
        other_allele="A",
    )
    assert_allclose(hyperlasso(known, Y, covariates=AGE).predict(new, covariates=AGE), expected)


def test_prediction_matches_numbered_columns(expected):
    fit = hyperlasso(pd.DataFrame(CALLS), Y, covariates=AGE)
    assert fit.table()["snp"] == ["column 1", "column 4"]
    assert_allclose(fit.predict(pd.DataFrame(CALLS).iloc[:, ::-1], covariates=AGE), expected)


def test_levels_are_matched_to_the_columns_of_a_frame():
    data = pd.DataFrame({"a": ROWS % 2, "b": ROWS % 3})
    marginal = jb.gwas.log_marginal_likelihood
    assert marginal(data, [], levels=pd.Series({"b": 3, "a": 4})) == marginal(
        data, [], levels=[4, 3]
    )
