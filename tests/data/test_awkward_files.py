"""Identifiers, unused columns, and small files that expand hugely."""

import bz2
import gzip
import struct
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hte_dask as hd
from hte_dask.base import limits
from hte_dask.data import codebook, columns
from hte_dask.data.arguments import load_study
from hte_dask.store.frames import frame_from_bytes, frame_to_bytes

PLAIN = pd.DataFrame({"y": np.arange(60) / 4, "d": np.arange(60) % 2, "x": np.arange(60) % 7 + 0.5})


def saved(folder, contents, name="trial.csv"):
    (folder / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return folder / name


def study_of(data, X=("x",), **roles):
    return load_study("y", "d", list(X), data, **roles)


CODES = {
    "1.1 and 1.10": [f"{at // 15 + 1}.{at % 15 + 1}" for at in range(30)],
    "01 and 001": [f"{at // 2:0{2 + at % 2}}" for at in range(30)],
    "seventeen digits and a gap": [f"{10**16 + at}" for at in range(30)],
    "twenty digits": [f"{10**19 + at}" for at in range(30)],
}


@pytest.mark.parametrize("marks", [{}, {"sep": ";", "decimal": ","}, {"sep": " "}], ids=str)
@pytest.mark.parametrize("kind", CODES)
def test_identifiers_that_differ_as_text_stay_apart(tmp_path, kind, marks):
    data = PLAIN.assign(village=np.repeat(CODES[kind], 2), inside=[1] * 59 + [0])
    data.loc[59, "village"] = None
    data.to_csv(path := tmp_path / "trial.csv", index=False, **marks)
    assert hd.read_data(path, categorical=["village"])["village"][:59].tolist() == data["village"][:59].tolist()
    for source in (path, frame_from_bytes(frame_to_bytes(hd.read_data(path)))):
        study = study_of(source, se_cluster_id="village", train_idx="inside")
        assert study.design.clusters[:59].tolist() == [at // 2 for at in range(59)]


@given(
    st.lists(st.from_regex(r"0{0,2}[1-3]{1,2}(\.[12]0{0,2})?|9{17,20}[0-3]", fullmatch=True), min_size=2, max_size=9)
)
def test_no_two_codes_are_merged(tmp_path_factory, codes):
    path = saved(tmp_path_factory.mktemp("codes"), "id,y\n" + "".join(f"{code},1\n" for code in codes))
    found = columns.group_codes(hd.read_data(path)["id"], "identifier", np.ones(len(codes), bool))
    assert found.tolist() == pd.factorize(np.array(codes))[0].tolist()


@pytest.mark.parametrize(
    "cells", [("1.50", "2.25", "0.10"), ("12", "12.0", "3"), ("-0.0", "0.0", "1.5"), ("0", "10", "7")]
)
def test_plain_numbers_stay_numbers(tmp_path, cells):
    data = hd.read_data(saved(tmp_path, "x,y\n" + "".join(f"{cell},1\n" for cell in cells)))
    assert data["x"].tolist() == [float(cell) for cell in cells]


def test_text_far_down_a_column_of_numbers(tmp_path):
    path = saved(tmp_path, "y,x\n" + "1,-0.5\n" * 300 + "2,refused\n")
    study = load_study("y", X="x", data=hd.read_data(path, missing_values="refused"))
    np.testing.assert_array_equal(study.X[:, 0], [-0.5] * 300 + [np.nan])


def test_numbers_that_stayed_text_still_count_as_numbers(tmp_path):
    path = saved(tmp_path, "y,month\n1.5,01\n1.50,02\n3,12\n")
    study = load_study("y", X="month", data=path, train_idx={"month": [1, "02", 12]})
    assert (study.y.tolist(), study.X[:, 0].tolist()) == ([1.5, 1.5, 3], [1, 2, 12])
    assert hd.read_data(path, numeric=["month"])["month"].tolist() == [1, 2, 12]


TOWNS = PLAIN.assign(town=["La Paz", "Cali", "a, b"] * 20, x=PLAIN["x"].mask(PLAIN.index == 3))
QUOTED = TOWNS.assign(town='"' + TOWNS["town"] + '"')
SPACED = {
    "single spaces": TOWNS.to_csv(sep=" ", index=False),
    "decimal commas": TOWNS.to_csv(sep=" ", index=False, decimal=",", na_rep="NA"),
    "lined up": QUOTED.to_string(index=False),
    "lined up, Windows": QUOTED.to_string(index=False).replace("\n", "  \r\n"),
    "R's write.table": TOWNS.to_csv(sep=" ", index_label=False, na_rep="NA"),
    "R's write.table with tabs": TOWNS.to_csv(sep="\t", index_label=False, na_rep="NA"),
}


@pytest.mark.parametrize("kind", SPACED)
def test_text_separated_by_spaces(tmp_path, kind):
    pd.testing.assert_frame_equal(hd.read_data(saved(tmp_path, SPACED[kind], "trial.txt"))[list(TOWNS)], TOWNS)


@pytest.mark.parametrize(
    "frame", [PLAIN, TOWNS[3:], TOWNS[["town"]].assign(sex=list("ffmmm") * 12)], ids=["numbers", "mixed", "text"]
)
def test_a_file_with_no_header_says_so(tmp_path, frame):
    frame.to_csv(tmp_path / "trial.csv", header=False, index=False)
    frame.to_excel(tmp_path / "trial.xlsx", header=False, index=False)
    for name in ("trial.csv", "trial.xlsx"):
        with pytest.raises(hd.InputError, match="no header"):
            hd.read_data(tmp_path / name)


@pytest.mark.parametrize(
    ("header", "options"), [("0,1,2", {}), ("y,7,8", {}), ("1990,2000,2010", {}), ("5,7,9", {"skip_rows": 0})]
)
def test_numbers_as_column_names(tmp_path, header, options):
    assert list(hd.read_data(saved(tmp_path, f"{header}\n1,2,3\n4,5,6\n"), **options)) == header.split(",")


def workbook(path, **cells):
    book = openpyxl.Workbook()
    for row in [[*TOWNS, "ratio"], *TOWNS.assign(x=PLAIN["x"], ratio=0.5).to_numpy().tolist()]:
        book.active.append(row)
    for place, cell in cells.items():
        book.active[place] = cell
    book.save(path)
    return path


def test_spreadsheet_errors_are_named_where_they_are_used(tmp_path):
    path = workbook(tmp_path / "trial.xlsx", E4="#DIV/0!", D6="#REF!", C2="#N/A")
    assert np.isnan(study_of(path).X).sum() == 1
    for name, cause in (("ratio", "row 3: '#DIV/0!'"), ("town", "row 5: '#REF!'")):
        with pytest.raises(hd.InputError, match=f"'{name}' has 1 spreadsheet error.*{cause}"):
            study_of(path, [name])
    assert np.isnan(study_of(hd.read_data(path, missing_values=["#DIV/0!"]), ["ratio"]).X).sum() == 1


def test_numbers_typed_as_text_in_a_workbook(tmp_path):
    assert study_of(workbook(tmp_path / "trial.xlsx", A2="1.234,5", A3="0,25")).y[:3].tolist() == [1234.5, 0.25, 0.5]


def test_an_unused_column_of_a_text_file_stops_nothing(tmp_path):
    frame = PLAIN.assign(note="caf\xe9", version="1.234", shape=["x" * 200_000] + ["x"] * 59)
    path = saved(tmp_path, frame.to_csv(sep=";", decimal=",", index=False).encode("cp1252"))
    assert study_of(path).y.tolist() == PLAIN["y"].tolist()
    for name, option in (("note", "`encoding`"), ("version", "`thousands`")):
        with pytest.raises(hd.InputError, match=f"'{name}' cannot be used.*{option}"):
            study_of(path, [name])


@pytest.mark.parametrize(
    ("write", "ending", "form"), [("dta", "dta", "%td"), ("sav", "sav", "DATE11"), ("xport", "xpt", "DATE9")]
)
def test_an_impossible_date_spoils_only_its_column(tmp_path, write, ending, form):
    frame, path = (
        PLAIN.assign(born=pd.Timestamp("1970-01-03"), died=1.9e12 * (1 if ending != "sav" else 1e3)),
        tmp_path / f"trial.{ending}",
    )
    getattr(pyreadstat, f"write_{write}")(frame, path, variable_format={"died": form})
    assert study_of(path, ["born"]).X[0] == 2
    with pytest.raises(hd.InputError, match=r"'died' cannot be used: .*dates"):
        study_of(path, ["died"])


@pytest.mark.parametrize("version", [114, 118])
@pytest.mark.parametrize("spelling", ["Ár".encode(), "Ár ".encode("cp1252")])
def test_stata_labels_in_either_encoding(tmp_path, version, spelling):
    PLAIN.assign(v=1).to_stata(path := tmp_path / "trial.dta", version=version, value_labels={"v": {1: "@@@"}})
    path.write_bytes(path.read_bytes().replace(b"@@@", spelling))
    assert codebook.value_labels(hd.read_data(path)["v"]) == {1: "Ár"}


@pytest.mark.parametrize("options", [{"skip_rows": -1}, {"skip_rows": "1"}, {"separator": "ab"}, {"numeric": "z"}])
def test_bad_options_are_named(tmp_path, options):
    with pytest.raises(hd.InputError, match=f"`{next(iter(options))}`"):
        hd.read_data(saved(tmp_path, "y,x\n1,2\n"), **options)


ODD_CELLS = {"list": [1, 2], "record": {"a": 1}, "array": np.ones(2), "huge": 10**400, "complex": 1j, "1e155": 1e155}


@pytest.mark.parametrize("kind", ODD_CELLS)
def test_an_odd_column_is_stored_and_refused_once_used(kind):
    data = PLAIN.assign(odd=pd.Series([ODD_CELLS[kind]] * 60, dtype=complex if kind == "complex" else object))
    assert study_of(frame_from_bytes(frame_to_bytes(data))).y.tolist() == PLAIN["y"].tolist()
    with pytest.raises(hd.InputError, match="'odd'"):
        study_of(data, ["odd"])


def many_rows(path):
    path.write_bytes(gzip.compress(b"y,d\n") + gzip.compress(b"1,0\n" * 10**6) * 200)


def many_columns(path):
    path.write_bytes(bz2.compress(",".join(f"x{at}" for at in range(30_000)).encode() + b"\n"))


def tall_parquet(path):
    part = pa.table({f"x{at}": pa.nulls(10**6, pa.int8()) for at in range(100)})
    pq.write_table(pa.concat_tables([part] * 10), path)


def long_text(path):
    text = pa.DictionaryArray.from_arrays(np.zeros(10**5, "i4"), ["a" * 10**5])
    pq.write_table(pa.table({"y": np.zeros(10**5), "text": text}), path, store_schema=False, write_statistics=False)


def tall_r_frame(path):
    path.write_bytes(gzip.compress(b"X\n" + struct.pack(">7i", 2, 1, 1, 0x313, 100, 14, 10**7) + bytes(1000)))


def stray_in_ods(path):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            '<office:document-content xmlns:office="urn:oasis:names:tc:opendocument:xmlns:office:1.0" '
            'xmlns:table="urn:oasis:names:tc:opendocument:xmlns:table:1.0"><table:table table:name="S">'
            f'<table:table-row>{cell * 3}</table:table-row><table:table-row table:number-rows-repeated="1048000">'
            f"<table:table-cell/></table:table-row><table:table-row>{cell}</table:table-row></table:table>"
            "</office:document-content>",
        )


EXPANDING = {
    "rows.csv.gz": (many_rows, "limit is 20,000,000"),
    "columns.csv.bz2": (many_columns, "limit is 20,000"),
    "tall.parquet": (tall_parquet, "limit is 500,000,000 cells"),
    "text.parquet": (long_text, "limit of 4.0 GB"),
    "tall.rds": (tall_r_frame, "limit is 500,000,000 cells"),
    "corner.xlsx": (lambda path: workbook(path, XFD1048576="note"), "row 1,048,576 .* limit is 1,000,000"),
    "last.xlsx": (lambda path: workbook(path, A1048576="note"), "row 1,048,576 .* limit is 1,000,000"),
    "last.ods": (stray_in_ods, "row 1,048,002 .* limit is 1,000,000"),
}


@pytest.mark.parametrize("name", EXPANDING)
def test_a_small_file_that_expands_hugely(tmp_path, name):
    write, message = EXPANDING[name]
    write(tmp_path / name)
    with pytest.raises(hd.InputError, match=message):
        hd.read_data(tmp_path / name)


def test_formats_and_other_sheets_do_not_count_as_stray_cells(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "trial.xlsx"))
    book.active["Z1048576"].number_format = "0.00"
    book.create_sheet("notes")["XFD1048576"] = "note"
    book.save(path)
    assert hd.read_data(path, sheet="Sheet").shape == (60, 5)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": "2000", "slurm/job_7/step_0/memory.max": "max"}),
        ("3:cpu:/a\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": "2000", "a/memory.max": "1"}),
        ("4:memory:/docker/elsewhere", {"memory/memory.limit_in_bytes": "2000"}),
    ],
)
def test_the_limit_of_any_enclosing_cgroup(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert limits._cgroup_limits(tmp_path) == [2000]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce ulimit -v")
def test_memory_checks_see_ulimit():
    program = (
        "import resource; from hte_dask.base import limits; resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9));"
        "limits.check_memory('This', 2e9, '')"
    )
    assert (
        "the limit here is 1.0 GB"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


def test_every_published_table_opens_with_no_option(real_data):
    shapes = {"ACTG175.txt": 2139, "JC.RData": 9240, "cattaneo2.dta": 4642, "hillstrom.csv.gz": 64_000}
    shapes |= {"microcredit.csv": 1113, "microcredit.rda": 1113, "morocco.csv.gz": 5513, "acic2016.csv.gz": 4802}
    assert {name: len(hd.read_data(real_data(name))) for name in shapes} == shapes
    with pytest.raises(hd.InputError, match="5513 by 96 matrix"):
        hd.read_data(real_data("morocco_preprocessed.Rdata"))
