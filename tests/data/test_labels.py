"""A labelled column means the same in every format, whichever of its codes occur."""

import ast
import re
import tomllib
import unicodedata

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from labelled_files import WITH_CODES, WITH_TEXT, write
from matplotlib.text import Text

import hte_dask as hd
from hte_dask.data import codebook, scales, values
from hte_dask.data.arguments import load_study
from hte_dask.store.frames import frame_from_bytes, frame_to_bytes

SCALE = {1: "very bad", 2: "bad", 3: "fair", 4: "good", 5: "very good"}
QUICK = {"M": 1, "algorithms": ["lm"], "metalearner": "t", "seed": 1, "progress": False}


def trial(n=120, **columns):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n).round(3), "d": rng.permutation(n) % 2})
    frame["y"] = (frame["x"] + frame["d"] + rng.normal(size=n)).round(3)
    return frame.assign(**{name: np.resize(cells, n) for name, cells in columns.items()})


@pytest.fixture(params=["dta", "sav", "rds"])
def read(request, tmp_path):
    """The column `v`, with these cells and labels, after it was written and read."""

    def read(cells, labels, **options):
        return hd.read_data(write(tmp_path, request.param, trial(v=cells), v=labels), **options)

    return read


def outcome(data, n):
    return values.numbers(data["v"], "outcome")[:n]


@settings(max_examples=10)
@given(
    st.sampled_from([(0, 1), (1, 0), (1, 2), (2, 1), (5, 1)]),
    st.lists(st.integers(0, 6), min_size=2, max_size=2, unique=True),
    st.lists(st.integers(1, 60), min_size=4, max_size=4, unique=True),
    st.sampled_from([9, 99, -1]),
    st.integers(0, 99),
)
def test_one_labelled_frame_gives_one_result_in_every_format(tmp_path_factory, yes_no, arms, regions, refused, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("formats")
    names = ["north", "São Tomé", "east", "far west"]
    answer, region, d = rng.choice(3, 60, p=[0.45, 0.45, 0.1]), rng.permutation(60) % 4, rng.permutation(60) % 2
    frame = trial(
        60, works=np.array([*yes_no, refused])[answer], arm=np.array(arms)[d], region=np.array(regions)[region]
    )
    labels = {
        "works": {yes_no[0]: "Yes", yes_no[1]: "No", refused: "Refused"},
        "arm": dict(zip(arms, ["placebo", "drug"], strict=True)),
        "region": dict(zip(regions, names, strict=True)),
    }
    frame["village"] = [f"1.{at % 20 + 1}" for at in range(60)]
    options = {"treated": "drug", "train_idx": "complete", "se_cluster_id": "village"}
    for ending in WITH_CODES + WITH_TEXT:
        data = hd.read_data(write(folder, ending, frame, **labels), missing_values=["Refused"])
        for source in (data, frame_from_bytes(frame_to_bytes(data))):
            study = load_study("works", "arm", ["x", "region"], source, **options)
            np.testing.assert_array_equal(study.y, np.array([1, 0, np.nan])[answer], ending)
            np.testing.assert_array_equal(study.d, d, ending)
            np.testing.assert_allclose(study.X, np.c_[frame["x"], region[:, None] == [2, 3, 0, 1]], 1e-14, 0, ending)
            assert study.design.clusters.tolist() == [at % 20 for at in range(60)] and study.arms == ("placebo", "drug")


@pytest.mark.parametrize(
    ("labels", "cells", "blanked"),
    [
        ({1: "Yes", 2: "No", 9: "Refused"}, [1, 2, 9], ["Refused"]),
        ({1: "Yes", 2: "No", 9: "Refused"}, [1, 2, 9], [9]),
        ({1: "Yes", 2: "No", 9: "Refused"}, [1, 2, np.nan], []),
        ({1: "1. yes", 5: "5. no", 8: "8. DK"}, [1, 5, 8], {"V": 8}),
        ({1: "Sí", 2: "No", 8: "Missing", 9: "Missing"}, [1, 2, 8, 9], "missing"),
        ({1: "Yes", 2: "Maybe", 3: "No"}, [1, 3, 2], ["Maybe"]),
        ({0: "Yes", 1: "No"}, [0, 1, 7], [7]),
    ],
)
def test_yes_is_one_whatever_was_blanked(read, labels, cells, blanked):
    np.testing.assert_array_equal(outcome(read(cells, labels, missing_values=blanked), 3), [1, 0, np.nan])


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (SCALE | {99: "Don't know"}, [1, 5], [1, 5]),
        ({0: "No", 1: "Somewhat", 2: "Yes"}, [0, 2], [0, 2]),
        ({1: "low", 2: "low", 3: "high"}, [1, 2, 3], [1, 2, 3]),
        ({1: "10", 2: "20", 3: "50"}, [1, 2, 3], [10, 20, 50]),
        ({1: "not at all", 10: "fully"}, [1, 4, 7, 10], [1, 4, 7, 10]),
        ({99: "99 or more"}, [30, 41, 99], [30, 41, 99]),
    ],
)
def test_a_scale_counts_as_its_codes(read, labels, cells, expected):
    assert outcome(read(cells, labels), len(cells)).tolist() == expected


@pytest.mark.parametrize(
    ("labels", "cells", "levels"),
    [
        ({0: "north", 1: "south", 2: "east"}, [1, 0], ["north", "south"]),
        ({1: "north", 2: "south", 3: "east"}, [4, 3, 2, 1], ["north", "south", "east", "4"]),
        ({1: "San José", 2: "Azul", 3: "San José"}, [1, 2, 3], ["San José (1)", "Azul", "San José (3)"]),
        ({1: "NA", 2: "EU", 9: "Don't know"}, [9, 2, 1], ["NA", "EU", "Don't know"]),
    ],
)
def test_categories_stay_categories_in_their_order(read, labels, cells, levels):
    data = frame_from_bytes(frame_to_bytes(read(cells, labels)))
    assert values.ordered_levels(data["v"])[1] == levels and codebook.value_labels(data["v"]) == labels
    assert set(load_study("y", "d", ["v"], data).encoder.levels["v"]) == set(levels)


@pytest.mark.parametrize(
    ("labels", "unlabelled", "apart"),
    [
        (SCALE | {6: "Don’t know"}, [], {6}),
        (SCALE | {8: "sijui", 9: "amekataa"}, [], {8, 9}),
        (SCALE | {7: "a", 8: "b", 9: "c"}, [], {7, 8, 9}),
        (SCALE | {50: "other"}, [], {50}),
        (SCALE | {-1: "a", -2: "b"}, [], {-1, -2}),
        (SCALE | {0: "IAP", 77: "a"}, [], {0, 77}),
        ({-2: "a", -1: "b", 0: "c", 1: "d", 2: "e", -9: "f"}, [], {-9}),
        ({at: f"level {chr(97 + at)}" for at in range(11)}, [], set()),
        ({0: "never", 1: "monthly", 4: "weekly", 30: "daily"}, [], set()),
        ({0: "none", 1: "weekly", 2: "twice", 3: "thrice", 7: "daily"}, [], set()),
        ({0: "worst", 10: "best", 88: "a"}, range(1, 10), {88}),
        ({1: "worst", 5: "best", 9: "a"}, range(2, 5), {9}),
        ({1: "worst", 5: "fair", 9: "best"}, range(1, 10), set()),
        ({1: "worst", 9: "best"}, range(2, 9), set()),
        ({0: "none", 999: "sijui"}, range(10, 5000, 10), {999}),
        ({98: "a", 99: "b"}, range(18, 98), {98, 99}),
        ({-1: "a", 89: "89 or older"}, range(18, 89), {-1}),
        ({97: "top-coded"}, range(18, 89), set()),
        ({1: "accepted", 2: "refused the vaccine", 3: "deferred"}, [], set()),
    ],
)
def test_which_codes_stand_apart(labels, unlabelled, apart):
    assert scales.codes_apart(labels, np.array([*unlabelled, *labels], float)) == apart


@pytest.mark.parametrize("ending", WITH_CODES)
def test_one_refusal_lists_every_code_apart_with_the_option_to_paste(tmp_path, ending):
    frame = trial(rating=[1, 2, 3, 4, 5, 98, 99], age=[20, 31, 42, 53, 64, 75, -9], kids=[0, 1, 99, -7])
    labels = {"rating": SCALE | {98: "Refused", 99: "Don't know"}, "age": {-9: "Not asked"}}
    path, roles = write(tmp_path, ending, frame, **labels), ("rating", "d", ["age", "kids"])
    with pytest.raises(hd.InputError, match=r"""98 "Refused", 99 "Don't know"; 'age' has -9""") as refusal:
        load_study(*roles, hd.read_data(path, missing_values=[-7]))
    pasted = ast.literal_eval(re.search(r"missing_values=(\{.*?\})", str(refusal.value))[1])
    assert tomllib.loads(re.search(r"missing_values = \{.*?\}", str(refusal.value))[0])["missing_values"] == pasted
    study = load_study(*roles, hd.read_data(path, missing_values=pasted), train_idx="complete")
    assert (np.nanmax(study.y), *np.nanmin(study.X, axis=0), *np.nanmax(study.X, axis=0)) == (5, 20, 0, 75, 99)
    assert load_study(*roles, hd.read_data(path, numeric=["rating", "age"])).y.max() == 99


def test_codes_apart_are_refused_in_vectors_and_later_analyses(read):
    data = read([20, 31, 42, 53, 99], {99: "Don't know"})
    with pytest.raises(hd.InputError, match="Don't know"):
        load_study(data["v"], data["d"], data[["x"]])
    fit = hd.ensemble_hte("y", "d", ["x"], data, **QUICK)
    with pytest.raises(hd.InputError, match="Don't know"):
        hd.clan(hd.open_fit(fit.store), variables=["v"])


def test_a_recoded_column_sheds_its_labels(read):
    data = read([1, 2, 2], {1: "Yes", 2: "No"})
    data["v"] = (data["v"] == "No") + 1
    assert outcome(data, 3).tolist() == [1, 2, 2]
    data = read([0, 1], {0: "nonsmoker", 1: "smoker"})
    assert load_study(data["y"], data["v"] == 0, data[["x"]]).arms == ("False", "True")


@pytest.mark.parametrize("ending", ["dta", "sav", "parquet", "csv"])
def test_a_missing_code_in_single_precision(tmp_path, ending):
    frame = trial(v=np.float32([-99.9, -99.8, 1]))
    frame = frame if ending in ("dta", "parquet") else frame.astype(float)
    assert hd.read_data(write(tmp_path, ending, frame), missing_values=[-99.9])["v"].isna().sum() == 40


def test_missing_codes_by_column_spare_the_others(tmp_path):
    path = write(tmp_path, "csv", trial(age=[98, 99, -1], q=[1, 99, -1]))
    assert hd.read_data(path, missing_values={"q": [99], "*": -1})[["age", "q"]].isna().sum().tolist() == [40, 80]
    with pytest.raises(hd.InputError, match="Did you mean 'age'"):
        hd.read_data(path, missing_values={"ages": [99]})


def test_values_that_spss_declares_missing(tmp_path):
    frame, path = trial(v=[1, 7, 95, 97], text=["a", "b", "x"]), tmp_path / "trial.sav"
    ranges = {"v": [7, {"lo": 90, "hi": 99}], "text": ["x"]}
    pyreadstat.write_sav(frame, path, missing_ranges=ranges, column_labels={"v": "Visits"})
    data = hd.read_data(path)
    assert set(data["v"].dropna()) == {1} and values.labels_of(data["text"])[1] == ["a", "b"]
    assert codebook.variable_labels(data)["v"] == "Visits"


def test_new_rows_may_give_codes_for_labels(tmp_path):
    frame = trial(region=[1, 2, 3], age=[20, 31, 42, 99], site=["01", "02"])
    path = write(tmp_path, "dta", frame, region={1: "north", 2: "south", 3: "east"}, age={99: "Refused"})
    data = hd.read_data(path, missing_values=["Refused"], categorical=["site"])
    study = load_study("y", "d", ["region", "age", "site"], data)
    for new_rows in (path, frame.astype({"site": int})):
        np.testing.assert_array_equal(study.encoder.transform(new_rows), study.X)


def test_a_new_label_is_not_taken_for_the_one_level_without_a_code():
    study = load_study("y", "d", ["v"], trial(v=["1", "2", "many"]).astype({"v": "category"}))
    with pytest.warns(UserWarning, match="never saw: 'few'"):
        assert not study.encoder.transform({"v": ["few"]}).any()


@pytest.mark.parametrize(
    "labels",
    [
        ("drug", "placebo"),
        ("0_indomethacin", "1_placebo"),
        ("small class", "Control group"),
        ("Treatment", "Usual care"),
        ("Intervention", "Brochure"),
        ("vaccinated", "not vaccinated"),
        ("Standard dose", "Placebo"),
        ("cash", "no cash"),
    ],
)
def test_a_control_never_counts_as_treated_unasked(read, labels):
    data = read([0, 1], dict(enumerate(labels)))
    with pytest.raises(hd.InputError, match=f"treated='{labels[0]}', control='{labels[1]}'"):
        load_study("y", "v", ["x"], data)
    for named in ({"treated": labels[0]}, {"control": 1}):
        study = load_study("y", "v", ["x"], data, **named)
        assert study.d[:2].tolist() == [1, 0] and study.arms == labels[::-1]


@pytest.mark.parametrize(
    "labels", [("placebo", "drug"), ("nonsmoker", "smoker"), ("No treatment", "Cash"), ("usual care", "tight control")]
)
def test_labelled_arms_the_usual_way_round(read, labels):
    study = load_study("y", "v", ["x"], read([0, 1], dict(enumerate(labels))))
    assert study.d[:2].tolist() == [0, 1] and study.arms == labels
    assert all(repr(label) in study.account() for label in labels)


def test_arms_that_share_a_label_or_are_pooled(read):
    data = read([1, 2, 3, 4], {1: "control", 2: "control", 3: "low", 4: "high"})
    study = load_study("y", "v", ["x"], data, treated=["high", 3], control="control")
    assert study.d[:4].tolist() == [0, 0, 1, 1] and study.arms == ("control (1) + control (2)", "low + high")
    assert load_study("y", "d", ["x"], data, train_idx={"v": ["control", 4]}).train[:4].tolist() == [1, 1, 0, 1]


def test_every_table_and_plot_names_both_arms():
    data = trial(200).assign(arm=lambda frame: frame["d"].map({0: "regular", 1: "tiny"}))
    roles = {"Y": "y", "D": "arm", "X": ["x"], "data": data, "treated": "tiny"}
    fit, quiet = hd.ensemble_hte(**roles, **QUICK | {"M": 2}), {"prop_score": 0.5, "seed": 1, "progress": False}
    analyses = (hd.blp, hd.blp_pred, hd.gates, hd.gavs, hd.clan, hd.convergence, hd.learner_table, hd.targeting)
    single = [hd.tmle(**roles, **quiet), hd.causal_forest(**roles, **quiet, n_trees=50)]
    for result in [*(analysis(fit) for analysis in analyses), *single]:
        plot = " ".join(text.get_text() for text in result.plot().figure.findobj(Text))
        plt.close()
        assert all("tiny" in text and "regular" in text for text in (str(result), plot)), result.title


def test_levels_keep_their_order_and_spelling_through_a_store(tmp_path):
    data = trial(continent=["NA", "EU", "AS"], dose=["low", "mid", "high"], town=["Bogotá", "Cali"])
    data = data.astype({"continent": "category", "dose": pd.CategoricalDtype(["low", "mid", "high"], ordered=True)})
    data.loc[::4, "town"] = unicodedata.normalize("NFD", "Bogotá")
    hd.ensemble_hte("y", "d", ["x"], data, store=tmp_path / "s", **QUICK)
    fit = hd.open_fit(tmp_path / "s")
    for name, levels in {"continent": "AS EU NA", "dose": "low mid high", "town": "Bogotá Cali"}.items():
        terms = [f"{name}={level}" for level in levels.split()]
        assert hd.subgroups(fit, by=name).tidy()["term"].tolist() == terms
        assert list(dict.fromkeys(hd.clan(fit, variables=[name]).tidy()["variable"])) == terms
