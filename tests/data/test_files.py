"""Files as people really save them give the clean file's values, or a message that names the cause."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rdata
from hypothesis import given
from hypothesis import strategies as st

import hte_dask as hd
from hte_dask.base import limits
from hte_dask.data.arguments import load_study

CLEAN = pd.DataFrame(
    {
        "y": [1.5, -0.25, 1234.125, 7.0, 0.1, 3.0],
        "d": [0, 1, 0, 1, 1, 0],
        "größe": [170.5, np.nan, 181.0, 165.25, 158.0, 190.0],
        "dose, mg": ["low", "high", "None", "low", "high", "low"],
    }
)
TEXT = CLEAN.to_csv(index=False, lineterminator="\n")
SEMICOLONS = CLEAN.to_csv(index=False, sep=";", decimal=",", lineterminator="\n")


def study_of(data, **options):
    return load_study("y", "d", ["größe", "dose, mg"], data, **options)


def assert_clean(data):
    ours, clean = study_of(data), study_of(CLEAN)
    for name in ("y", "d", "X"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(clean, name))


def saved(tmp_path, contents, name="trial.csv"):
    path = tmp_path / name
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


SPELLINGS = {
    "plain": TEXT,
    "semicolons and decimal commas": SEMICOLONS,
    "thousands commas": TEXT.replace("1234.125", '"1,234.125"'),
    "thousands points": SEMICOLONS.replace("1234,125", "1.234,125"),
    "thousands spaces": SEMICOLONS.replace("1234,125", "1\xa0234,125"),
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "byte-order mark": "\ufeff" + TEXT,
    "Windows line ends": TEXT.replace("\n", "\r\n"),
    "old Mac line ends": TEXT.replace("\n", "\r"),
    "blank rows": "\n" + TEXT.replace("\n", "\n\n,,,\n  \n"),
    "padded headers": TEXT.replace("y,d,größe", " y , D,Größe "),
    "spaces after separators": CLEAN.to_csv(index=False, sep=";").replace(";", "; "),
    "title": "Trial of 2024, wave 2\n\n" + TEXT,
    "title from a spreadsheet": "Trial of 2024;;;\nExported;today;;\n;;;\n" + SEMICOLONS,
    "separator line": "sep=;\n" + SEMICOLONS,
    "empty last column": TEXT.replace("\n", ",\n"),
    "row names": CLEAN.to_csv(),
    "letter case": TEXT.replace(",low\n", ",LOW \n", 1),
    **{f"missing as {code}": CLEAN.to_csv(index=False, na_rep=code) for code in ("NA", "n/a", ".", " ", "N/a")},
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_as_people_save_it(tmp_path, spelling):
    assert_clean(saved(tmp_path, SPELLINGS[spelling]))


WRITERS = {
    **{f"csv.{end}": lambda path: CLEAN.to_csv(path, index=False) for end in ("gz", "bz2", "xz", "zip")},
    "TSV": lambda path: CLEAN.to_csv(path, index=False, sep="\t"),
    "parquet": CLEAN.to_parquet,
    "xlsx": lambda path: CLEAN.to_excel(path, index=False, startrow=2, startcol=1),
    "rda": lambda path: rdata.write_rda(path, {"trial": CLEAN.astype({"dose, mg": "category"}), "n": 3}),
    "rds": lambda path: rdata.write_rds(path, CLEAN.astype({"dose, mg": "category"})),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_every_format(tmp_path, ending):
    WRITERS[ending](tmp_path / f"trial.{ending}")
    assert_clean(tmp_path / f"trial.{ending}")


def test_polars_frames():
    assert_clean(pl.from_pandas(CLEAN))
    assert_clean(pl.from_pandas(CLEAN).lazy())


def test_stata_labels(tmp_path):
    data = pd.DataFrame({"y": [1, 2, 3, 2], "d": [0, 1, 1, 0], "arm": [1, 2, 2, 1], "age": [30, 99, 41, 52]})
    labels = {
        "y": {1: "poor", 2: "fair", 3: "good"},
        "d": {0: "placebo", 1: "drug"},
        "arm": {1: "placebo", 2: "drug"},
        "age": {99: "99 or more"},
    }
    data.to_stata(tmp_path / "trial.dta", value_labels=labels, write_index=False)
    for D, treated in [("d", None), ("d", "drug"), ("arm", "drug"), ("arm", 2)]:
        study = load_study("y", D, ["age"], tmp_path / "trial.dta", treated=treated)
        assert (study.d.tolist(), study.y.tolist()) == ([0, 1, 1, 0], [1, 2, 3, 2])
        assert study.X[:, 0].tolist() == [30, 99, 41, 52]


@pytest.mark.parametrize(
    ("contents", "message", "options"),
    [
        (TEXT.encode("cp1252"), "`encoding`", {"encoding": "cp1252"}),
        (TEXT.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}),
        (TEXT.replace(",", ":").replace("dose: mg", "dose, mg"), "`separator`", {"separator": ":"}),
        (TEXT.replace("1,,", "1,refused,"), "'größe' .* 'refused'.*`missing_values`", {"missing_values": ["refused"]}),
        ("a,b,c,e\n" + TEXT, "`skip_rows`", {"skip_rows": 1}),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(tmp_path, contents, message, options):
    path = saved(tmp_path, contents)
    with pytest.raises(hd.InputError, match=message):
        study_of(path)
    assert_clean(hd.read_data(path, **options))


def test_a_comma_that_could_be_either_mark_is_not_guessed(tmp_path):
    path = saved(tmp_path, "y;x\n1,500;1\n2,250;2\n")
    with pytest.raises(hd.InputError, match="`decimal` and `thousands`"):
        load_study("y", X="x", data=path)
    assert hd.read_data(path, decimal=",")["y"].tolist() == [1.5, 2.25]
    assert hd.read_data(path, thousands=",")["y"].astype(float).tolist() == [1500, 2250]
    with pytest.raises(hd.InputError, match=r"'x' cannot be used: .*decimal comma, but it has '1\.234'"):
        load_study("y", X="x", data=saved(tmp_path, "y;x\n1,5;1.234\n2,5;7\n"))


@pytest.mark.parametrize("pattern", ["{} kg", "{}-", "${}", "{}%"])
def test_decorated_numbers_never_become_categories(pattern):
    with pytest.raises(hd.InputError, match="'x' holds numbers"):
        load_study("y", X="x", data={"y": range(300), "x": [pattern.format(at % 60) for at in range(300)]})


def test_several_sheets_need_a_name(tmp_path):
    with pd.ExcelWriter(tmp_path / "trial.xlsx") as book:
        CLEAN.head(3).to_excel(book, sheet_name="pilot")
        CLEAN.to_excel(book, sheet_name="main")
    with pytest.raises(hd.InputError, match=r"'pilot', 'main'.*`sheet`"):
        hd.read_data(tmp_path / "trial.xlsx")
    assert_clean(hd.read_data(tmp_path / "trial.xlsx", sheet="main"))


def test_numeric_missing_codes_and_declared_categories(tmp_path):
    path = saved(tmp_path, "y,kids,site\n1,1,10\n2,2,20\n-99,3+,30\n4,1,10\n")
    data = hd.read_data(path, missing_values=[-99], categorical=["kids", "site"])
    assert data["y"].isna().tolist() == [False, False, True, False]
    study = load_study("y", X=["kids", "site"], data=data.dropna(subset="y"))
    assert study.encoder.levels == {"kids": ("1", "2"), "site": ("10", "20")}


@pytest.mark.parametrize("pattern", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d%b%Y", "%b %d, %Y"])
def test_dates_become_days(tmp_path, pattern):
    days = pd.to_datetime(["1970-01-02", "1970-01-31", "1970-03-01"])
    pd.DataFrame({"y": [1, 2, 3], "born": days.strftime(pattern)}).to_csv(tmp_path / "trial.csv", index=False)
    assert load_study("y", X="born", data=tmp_path / "trial.csv").X[:, 0].tolist() == [1, 30, 59]


def test_dates_that_could_be_either_way_round_are_refused():
    with pytest.raises(hd.InputError, match="either way round"):
        load_study("y", X="born", data={"y": [1, 2], "born": ["01/02/2024", "03/04/2024"]})


def test_short_labels_keep_their_case():
    study = load_study("y", X="genotype", data={"y": [1, 2, 3], "genotype": ["AA", "Aa", "aa"]})
    assert study.encoder.levels == {"genotype": ("AA", "Aa", "aa")}


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.csv", "y,d\n", "no rows|Empty"),
        ("a.csv", "y,y\n1,2\n", "Several columns are named 'y'"),
        ("a.csv", TEXT + "1,2\n", "Expected 4 columns, got 2"),
        ("a.csv.gz", gzip.compress(TEXT.encode())[:-20], "Cannot read a.csv.gz"),
        ("a.csv", "name,y\na,1\nb,2\nTotal,3\n", "last row is a total"),
        ("a.docx", "x", "the known endings"),
        *(
            (f"a.{ending}", "not really", "Cannot read")
            for ending in ("xlsx", "dta", "parquet", "rda", "sav", "xpt", "sas7bdat")
        ),
    ],
)
def test_unreadable_files(tmp_path, name, contents, message):
    with pytest.raises(hd.InputError, match=message):
        hd.read_data(saved(tmp_path, contents, name))


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(hd.InputError, match="20,001 columns; the limit is 20,000"):
        hd.read_data(saved(tmp_path, ",".join(f"x{at}" for at in range(20_001)) + "\n"))
    with pytest.raises(hd.InputError, match="1,001 levels; the limit is 1,000"):
        load_study("y", X="site", data={"y": range(5005), "site": [f"s{at}" for at in range(1001)] * 5})
    monkeypatch.setattr(limits, "MAX_ROWS", 5)
    with pytest.raises(hd.InputError, match="6 rows; the limit is 5"):
        study_of(CLEAN)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "a.csv.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", TEXT * 1000)
    for path in (tmp_path / "a.csv.zip", saved(tmp_path, gzip.compress(TEXT.encode() * 1000), "a.csv.gz")):
        with pytest.raises(hd.InputError, match="once decompressed"):
            hd.read_data(path)


@given(
    st.lists(
        st.floats(-1e30, 1e30) | st.just(np.nan) | st.integers(-(2**53), 2**53).map(float), min_size=1, max_size=8
    ),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ",")]),
    st.sampled_from(["", "NA", "."]),
)
def test_no_number_changes_on_the_way_in(tmp_path_factory, numbers, marks, missing):
    path = tmp_path_factory.mktemp("numbers") / "trial.csv"
    data = pd.DataFrame({"y": np.arange(len(numbers) + 1) + 0.5, "x": [*numbers, 0.25]})
    data.to_csv(path, index=False, sep=marks[0], decimal=marks[1], na_rep=missing)
    np.testing.assert_array_equal(load_study("y", X="x", data=path).X[:, 0], data["x"])


@given(st.text(st.sampled_from('yx01.,;\t"\n\r -eNA\ufeffé'), max_size=40), st.sampled_from(["", "y,x\n"]))
def test_any_text_gives_data_or_an_input_error(tmp_path_factory, body, header):
    try:
        study = load_study("y", X="x", data=saved(tmp_path_factory.mktemp("text"), header + body))
    except hd.InputError as error:
        assert len(str(error)) > 15
    else:
        assert np.isfinite(study.y).all() and len(study.X) == len(study.y)


CELLS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.dates()


@given(st.lists(CELLS, min_size=6, max_size=6), st.sampled_from(["y", "d", "größe"]), st.booleans())
def test_any_column_is_used_unchanged_or_refused(cells, name, as_category):
    column = pd.Series(cells, dtype=object)
    try:
        study = study_of(CLEAN.assign(**{name: column.astype("category") if as_category else column}))
    except hd.InputError as error:
        assert name in str(error)
        return
    read = {"y": study.y, "d": study.d, "größe": study.X[:, 0]}[name]
    if name != "größe" or study.encoder.levels[name] is None:
        assert all(
            ours == float(cell) or cell != cell for ours, cell in zip(read, cells, strict=True) if type(cell) is float
        )
