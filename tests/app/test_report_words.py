"""The report says what its tables show, for the user's own analysis."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from trials import LINEAR, X, fit_of, given_fit, in_blocks, trial, write_pipeline

import hte_dask as hd
from hte_dask.app import report
from hte_dask.app.methods import references
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline
from hte_dask.base.text import format_number, with_minus_signs


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    monkeypatch.setattr(report, "_plot", lambda table: {})


@pytest.fixture
def read(tmp_path):
    def text_of(fit, results=(), **options):
        page = hd.write_report(fit, tmp_path / "report.html", results, **options).read_text("utf-8")
        return html.unescape(re.sub("<[^>]*>", "", page.partition("<body>")[2].replace("</t", " </t")))

    return text_of


def section(text, name, following):
    return text.partition(name)[2].partition(following)[0]


def quoted(result, term):
    row = result.tidy().set_index("term").loc[term]
    estimate, low, high = (with_minus_signs(format_number(row[name])) for name in ("estimate", "conf_low", "conf_high"))
    return f"{estimate} ({result.interval} {low} to {high}"


@pytest.fixture(scope="module")
def fit():
    return fit_of(trial(600), **LINEAR)


def test_the_finding_follows_the_users_groups_controls_and_level(fit, read):
    own = hd.gates(fit, 5, controls=["x2"], level=0.9)
    text = read(fit, [hd.gates(fit, subset={"x3": {"above": 0}}, level=0.9), own])
    finding = section(text, "Findings", "Caution")
    assert quoted(own, "top-bottom") in finding and "the fifth with the highest" in finding
    assert quoted(hd.blp(fit, controls=["x2"], level=0.9), "beta1") in finding
    assert "95%" not in text and text.count("GATES: ") == 2 and "bottom of 5 groups" in text
    assert "into 5 groups" in text and "adjusted for the predicted outcome and x2" in text
    direct = read(fit, n_groups=5, controls=["x2"], level=0.9)
    assert section(direct, "Findings", "(Table") == finding.partition("(Table")[0]


def test_a_table_of_another_fit_does_not_set_the_finding(fit, read):
    other = hd.gates(fit_of(trial(600, seed=5), **LINEAR), 4)
    assert quoted(hd.gates(fit), "top-bottom") in read(fit, [other])


def test_each_caution_stands_once(fit, read):
    text = read(fit, [hd.subgroups(fit, fit.study.frame["x1"] > 0), hd.summary(fit)])
    assert text.count("This is a draft") == 1 and text.count("GATES: ") == 1


def test_the_design_comes_first_and_the_methods_cite_only_what_was_used(read):
    data = in_blocks(400).assign(arm=lambda frame: frame["d"].map({0: "usual care", 1: "coaching"}))
    data.loc[data.index[::20], "y"] = np.nan
    design = {"D": "arm", "control": "usual care", "strata": "block", "missing_outcomes": "weight"}
    text = read(fit_of(data, **design, **LINEAR))
    opening = section(text, "Design", "Findings")
    assert "compares “coaching” with “usual care”" in opening and "200 strata (block)" in opening
    assert "similar rows stand for them" in opening and "joint p" in opening
    cited = re.findall(r"(?m)(\w[\w -]+), [A-Z]\.[^()]*\(\d{4}\)", section(text, "References", "To reproduce"))
    assert {"Fava", "Künzel", "Lee", "de Chaisemartin"} <= set(cited) and not {"Nie", "Cui", "Athey"} & set(cited)


def test_every_citation_in_the_package_has_its_reference():
    for path in Path(report.__file__).parents[1].rglob("*.py"):
        for method in re.findall(r"\n    method = \(\n(.*?)\n    \)", path.read_text("utf-8"), re.DOTALL):
            joined = re.sub(r'"\s+"', "", method)
            assert len(references([joined])) == len(re.findall(r"\d{4}[);]", joined)), path.name


def test_a_drug_that_prevents_a_bad_event_is_recommended(read):
    data = trial(1500)
    data["y"] = 1 * (np.random.default_rng(1).random(1500) < 0.4 - 0.25 * data["d"])
    text = read(fit_of(data, better="lower", **LINEAR))
    finding = section(text, "Findings", "Caution")
    assert "Since lower is taken as better, that is a benefit" in finding and "percentage points" in finding
    assert "treating everyone" in finding and finding.lower().count("lower") >= 2


def test_a_share_is_worded_as_one(read):
    data = trial(1500).assign(womens=lambda frame: 1 * (frame["x1"] > -0.1))
    text = read(given_fit(data, data["x1"], X=["womens", "x2"]), labels={"womens": "bought for women"})
    assert "“bought for women” is 1 for 100% against 0%" in text


def test_several_arms_and_outcomes_each_have_their_finding(read):
    fit = fit_of(trial(900, arms=3, outcomes=2), Y=["y", "y2"], control=0, **LINEAR)
    text = read(fit, labels={"d=0": "none", "d=1": "cash", "d=2": "food"})
    assert "compares “cash” and “food” with “none”" in text and "effect of d (each arm against none) on each" in text
    finding = section(text, "Findings", "Caution").split("y2: “food” against “none”")[1]
    assert quoted(hd.blp(fit, arm=2, outcome="y2"), "beta1") in finding and "Romano, J. P." in text
    assert len(hd.summary(fit).tidy().query("term == 'any'")) == 4


def test_an_estimators_own_average_leads_and_names_its_assumption(read):
    result = hd.tmle("y", "d", X, trial(600), library=["lm"], cv_folds=2, seed=1, progress=False)
    text = read(result)
    assert quoted(result, "ate") in section(text, "Findings", "Results") and "randomised trial" not in text
    assert "causal only if" in text and "van der Laan, M. J. and Rubin" in text


def test_a_pipelines_level_labels_and_layouts_reach_its_files(tmp_path):
    tables = (
        '[[blp]]\noutput = "a b.tex"\ncaption = "Mine"\ndigits = 1\n[[blp]]\ncontrols = ["x2"]\n[labels]\ny = "Pay"\n'
        '[side_by_side]\nresults = { Plain = "blp", Adjusted = "blp_2" }\noutput = "both.md"\nbelow = "interval"\n'
    )
    path = write_pipeline(tmp_path, trial(), tables, M=1)
    path.write_text('report = "r.html"\ntitle = "Our <study>"\nlevel = 0.9\n' + path.read_text())
    run_pipeline(read_pipeline(path))
    latex, both, page = ((tmp_path / name).read_text("utf-8") for name in ("a b.tex", "both.md", "r.html"))
    assert r"\caption{Mine}\label{tab:a-b}" in latex and r"90\%" in latex
    assert "| Plain | Adjusted |" in both and "on Pay" in both and "90% intervals" in both
    assert "Our &lt;study&gt;" in page and "95%" not in page and "effect on Pay" in page
    for right, wrong in [
        ("blp_2", "blp_3"),
        ("a b.tex", "a.csv"),
        ("0.9", "90"),
        ('"Pay"', "1"),
        ('"interval"', '"ci"'),
    ]:
        (tmp_path / "wrong.toml").write_text(path.read_text().replace(right, wrong))
        with pytest.raises(hd.InputError, match=r"blp_3|`caption`|`level`|`labels`|`below`"):
            read_pipeline(tmp_path / "wrong.toml")


def test_unequal_groups_are_not_called_thirds(read):
    data = trial(900)
    fit = given_fit(data, data["x1"], train_idx=(data["x1"] > 0) | (data.index % 3 == 0))
    sizes = hd.gates(fit).frame["size"]
    assert f"in the {sizes[2] / sizes[4]:.0%} of rows with the highest" in read(fit)
