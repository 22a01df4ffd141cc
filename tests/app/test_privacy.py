"""A report singles nobody out, whichever estimator or table it shows."""

import base64
import re

import numpy as np
import pandas as pd
import pytest
from trials import LINEAR, X, fit_of, trial, write_pipeline

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline
from hte_dask.app.settings import shareable


def read_page(path):
    """With the text of its plots, which SVG keeps in comments."""
    page = path.read_text()
    return page + "".join(base64.b64decode(image).decode() for image in re.findall(r"base64,([^\"]+)", page))


@pytest.fixture(scope="module")
def data():
    data = trial(600)
    data["job"] = np.resize(["nurse", "clerk"], 600).astype(object)
    data.loc[[*data.index[data["d"] == 0][:5], *data.index[data["d"] == 1][:4]], "job"] = "O'Mayor"
    data["y"] += 6 * data["d"] * (data["job"] == "nurse") + 60 * data["d"] * (data["job"] == "O'Mayor")
    return data.assign(contact=[f"person{i % 250}@example.org" for i in range(600)], transplant=[1] + [0] * 599)


ESTIMATORS = {
    "ensemble_hte": {"M": 2, **LINEAR},
    "cate": {"cv_folds": 2},
    "tmle": {"cv_folds": 2},
    "causal_forest": {"n_trees": 200},
    "cre": {"learner_y": "lm", "node_size": 2},
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_no_estimators_report_shows_a_level_of_nine_people(name, data, tmp_path):
    fit = getattr(hd, name)("y", "d", ["x1", "job"], data, prop_score=0.5, seed=1, progress=False, **ESTIMATORS[name])
    page = read_page(hd.write_report(fit, tmp_path / "r.html"))
    assert "Mayor" not in page and "job=nurse" in page
    if name == "causal_forest":
        assert "O'Mayor" in [tick.get_text() for tick in fit.plot().get_xticklabels()] and "<!-- nurse -->" in page


def test_a_rule_that_names_few_people_is_left_out(data, tmp_path):
    options = {"ite": 50.0 * (data["job"] == "O'Mayor") + data["x2"], "intervention_vars": ["job"], "seed": 1}
    lenient = {"node_size": 1, "t_ext": 0.001, "stability_selection": "no", "t_pvalue": 1, "refine": False}
    result = hd.cre("y", "d", ["x1", "job"], data, progress=False, **options, **lenient)
    assert "Mayor" in repr(result) and "Mayor" not in read_page(hd.write_report(result, tmp_path / "r.html"))


def test_further_tables_lose_only_their_rows_about_few_people(data, tmp_path):
    fit = fit_of(data, X=["x1", "job", "contact", "transplant"], **LINEAR)
    tables = [hd.clan(fit), hd.subgroups(fit, "job"), hd.balance(fit), hd.clan(fit, "contact")]
    page = read_page(hd.write_report(fit, tmp_path / "r.html", tables))
    assert all("Mayor" in repr(table) for table in tables[:3])
    assert not re.search(r"Mayor|@example|>transplant<", page) and "fewer than 10 people are left out" in page
    whole = tables[0].tidy().query("variable in ['x1', 'job=clerk', 'job=nurse']").reset_index(drop=True)
    pd.testing.assert_frame_equal(tables[0].for_sharing().tidy(), whole)


def test_people_are_counted_and_not_their_rows():
    data = trial(600).assign(person=np.arange(600) // 4)
    data["job"] = np.select([data["person"] < 9, data["person"] < 19], ["nine", "ten"], "rest")
    fit = fit_of(data, individual_id="person", **LINEAR)
    assert hd.clan(fit, "job").private == {"job=nine"}
    assert hd.clan(fit, "job", subset={"person": {"above": 9}}).private == {"job=nine", "job=ten"}


def test_a_pipelines_report_shows_conditions_but_no_identifiers(tmp_path):
    data = trial().assign(id=[f"P{i:04}" for i in range(300)], region=["north", "south"] * 150)
    tables = (
        f"[[blp]]\nsubset = {{ id = {data['id'][:150].tolist()}, region = 'north', x1 = {{ above = -9 }} }}\n"
        f"[[gates]]\nsubset = {list(range(100, 300))}\n"
    )
    pipeline = write_pipeline(tmp_path, data, tables, M=1)
    pipeline.write_text('report = "r.html"\n' + pipeline.read_text())
    run_pipeline(read_pipeline(pipeline))
    page = (tmp_path / "r.html").read_text()
    assert not re.search(r"P0\d{3}\W|298, 299", re.sub(r"base64,[^\"]+", "", page))
    assert all(text in page for text in ("150 value(s), not shown", "north", "above"))


def test_settings_keep_names_and_lose_vectors():
    study, names = fit_of(trial(), **LINEAR).study, [f"x{i}" for i in range(40)]
    given = {"X": names, "Y": trial()["y"], "D": [0, 1] * 150, "shares": [0.1], "train_idx": {"name": "Ada"}}
    assert shareable("cate", given, [study]) == {
        "X": names,
        "Y": "(300 value(s), not shown)",
        "D": "(300 value(s), not shown)",
        "shares": [0.1],
        "train_idx": {"name": "(1 value(s), not shown)"},
    }
    assert shareable("controls", X, []) == X
