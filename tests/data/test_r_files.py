"""Files that R itself wrote; r/write.R shows what is in those that it names."""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hte_dask as hd
from hte_dask.data import codebook, values
from hte_dask.data.arguments import load_study
from hte_dask.store.frames import frame_from_bytes, frame_to_bytes

FILES = Path(__file__).parent / "r"
NUMBERS = {
    "works": [1, 0, 0, np.nan],
    "declared": [10, 20, np.nan, np.nan],
    "date": [np.nan, 1, 2, 3],
    "time": [np.nan, 1, 1.25, 1.5],
    "clock": [0, 0.25, 0.5, 0.75],
    "minutes": [5, 10, 15, 20],
    "scaled": [-1, -1, 1, 1],
    "sequence": [1, 2, 3, 4],
    "deferred": [np.nan, 2, 3, 4],
}
LEVELS = {
    "sex": ([0, 1, 1, 0], ["Male", "Female"]),
    "latin": ([1, 0, -1, -1], ["a b", "größe"]),
    "with_na": ([1, 0, 2, 1], ["NA", "a", "b"]),
    "ordered": ([2, 0, -1, 1], ["low", "mid", "high"]),
}


@pytest.fixture(params=["classes.rds", "classes_ascii.rds", "through a store"])
def classes(request):
    if request.param == "through a store":
        return frame_from_bytes(frame_to_bytes(hd.read_data(FILES / "classes.rds")))
    return hd.read_data(FILES / request.param)


def test_columns_of_known_classes(classes):
    for name, expected in NUMBERS.items():
        np.testing.assert_array_equal(values.numbers(classes[name], "outcome"), expected, name)
    for name, expected in LEVELS.items():
        codes, labels = values.ordered_levels(classes[name])
        assert (codes.tolist(), labels) == expected
    assert codebook.variable_labels(classes)["works"] == "Has a job"
    assert codebook.value_labels(classes["works"]) == {1: "Yes", 2: "No"}


def test_large_integers_are_exact():
    assert hd.read_data(FILES / "classes.rds")["big"][1:].tolist() == [2**53 + 1, 2**53, -5]
    with pytest.raises(hd.InputError, match="ascii"):
        load_study("y", X="big", data=FILES / "classes_ascii.rds")
    income = hd.read_data(FILES / "big_integers.rds")["income"]
    assert income.isna().sum() == 3 and 1e9 < income.median() < 5e9


@pytest.mark.parametrize(("name", "cause"), [("mystery", "'mystery'"), ("wide", "4 by 2 matrix"), ("listed", "list")])
def test_other_columns_are_refused_once_used(classes, name, cause):
    assert load_study("y", "d", ["scaled"], classes).y.tolist() == [1.5, 2, 0.25, 4]
    for roles in ({"X": ["renamed"]}, {"X": ["scaled"], "se_cluster_id": "renamed"}):
        with pytest.raises(hd.InputError, match=f"'renamed' cannot be used: .*{cause}"):
            load_study("y", "d", data=classes.rename(columns={name: "renamed"}), **roles)


def test_labels_and_declared_missing_values():
    assert hd.read_data(FILES / "user_missing.rds")["v"].isna().sum() == 20
    assert set(hd.read_data(FILES / "labelled.rds")["v"]) == {"north", "south", "east", "west"}


@pytest.mark.parametrize(("name", "n"), [("scaled_column.rds", 400), ("workspace.RData", 400), ("models.RData", 4)])
def test_ordinary_files_open(name, n):
    assert len(hd.read_data(FILES / name)) == n


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two_named_y.rds", "named 'y'"),
        ("no_frame.RData", r"no data frame, .*Z \(a 4 by 3 matrix.*compiled \(function"),
    ],
)
def test_refusals(name, message):
    with pytest.raises(hd.InputError, match=message):
        hd.read_data(FILES / name)


def test_a_file_cut_short_anywhere(tmp_path):
    contents = lzma.decompress((FILES / "classes.rds").read_bytes())
    for end in range(0, len(contents), 37):
        (tmp_path / "cut.rds").write_bytes(contents[:end])
        with pytest.raises(hd.InputError, match="Cannot read"):
            hd.read_data(tmp_path / "cut.rds")


def test_a_sas_file():
    data = hd.read_data(FILES / "trial.sas7bdat")
    assert data["y"].tolist() == [1.5, 2, 0.25, 4] and codebook.variable_labels(data)["y"] == "Income"
    assert data["date"][1] == pd.Timestamp("1970-01-02")
