"""The six published studies run from their files as shipped, write all they promise, and give the known results."""

import re
import shutil
import subprocess
import tomllib

import pytest
from trials import ROOT

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline

STUDIES = ("morocco", "star", "job_corps", "actg175", "hillstrom", "smoking")


@pytest.fixture
def run(tmp_path, real_data):
    def tables_of(name):
        text = (ROOT / f"pipelines/{name}.toml").read_text("utf-8")
        (tmp_path / "study.toml").write_text(text.replace("M = 100", "M = 2"), "utf-8")
        pipeline = read_pipeline(tmp_path / "study.toml", real_data(tomllib.loads(text)["data"]))
        tables = run_pipeline(pipeline)
        promised = [pipeline.report, *(path for call in pipeline.calls for path in (call.output, call.plot) if path)]
        assert all(path.stat().st_size for path in promised)
        page = pipeline.report.read_text("utf-8")
        assert page.index(">Design<") < page.index(">Findings<") < page.index(">References<")
        require_latex_to_fit([path for path in promised if path.suffix == ".tex"], tmp_path)
        return tables

    return tables_of


def require_latex_to_fit(paths, folder):
    if shutil.which("pdflatex"):
        body = "".join(path.read_text("utf-8") for path in paths)
        (folder / "a.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", "utf-8")
        log = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=folder, capture_output=True).stdout
        assert b"Output written" in log and not re.findall(b"(?m)^!.*|Overfull.*|Float too large.*", log)


def agrees(result, term, known, error=None):
    """Another adjustment for covariates moves an estimate by a fraction of its standard error."""
    row = result.tidy().set_index("term").loc[term]
    assert row["estimate"] == pytest.approx(known, abs=0.6 * row["std_error"])
    assert error is None or row["std_error"] == pytest.approx(error, rel=0.1)


@pytest.mark.parametrize("name", STUDIES)
def test_each_says_whom_to_credit_and_where_its_data_are(name):
    path = ROOT / f"pipelines/{name}.toml"
    assert read_pipeline(path).title and all(word in path.read_text("utf-8") for word in ("# Credit: ", "# Data: "))


@pytest.mark.slow
def test_morocco(run):
    agrees(run("morocco")["blp"], "beta1", 1145, 360)


@pytest.mark.slow
def test_star(run):
    effects = run("star")["blp"]
    for outcome, known, error in [("readk", 6.6, 1.7), ("mathk", 8.9, 2.8)]:
        agrees(effects.select(arm="small", outcome=outcome), "beta1", known, error)
        assert effects.select(arm="regular+aide", outcome=outcome).tidy()["p_value"][0] > 0.2


@pytest.mark.slow
def test_job_corps(run, real_data):
    tables = run("job_corps")
    for outcome, known, error in [("earny3", 41.2, 9.4), ("earny4", 55.8, 11.3)]:
        agrees(tables["blp"].select(outcome=outcome), "beta1", known, error)
    assert tables["blp"].tidy()["take_up"][0] == pytest.approx(0.340, abs=0.005)
    # Each sex's share of the compliers is its size times its own first stage. Pooling the sexes, whose chances of an
    # offer differed, would give 53% women.
    data = hd.read_data(real_data("JC.RData"))
    trained = data.pivot_table("trainy1", "female", "assignment")
    compliers = (trained[1] - trained[0]) * data["female"].value_counts()
    women = tables["compliers"].tidy().query("variable == 'female'").set_index("term")["estimate"]
    assert women[["compliers", "all"]].tolist() == pytest.approx([compliers[1] / compliers.sum(), 0.44], abs=0.005)


@pytest.mark.slow
def test_actg175(run):
    tables = run("actg175")
    for arm, restricted_mean in [(1, 840.1), (2, 837.9), (3, 824.8)]:
        agrees(tables["blp"].select(arm=arm), "beta1", restricted_mean - 763.7)
    assert tables["subgroups"].tidy()["control_mean"][0] == pytest.approx(763.7, abs=4)


@pytest.mark.slow
def test_hillstrom(run):
    tables = run("hillstrom")
    for outcome, known in {"visit": (0.0766, 0.0452), "spend": (0.770, 0.424)}.items():
        for arm, effect in zip(("Mens E-Mail", "Womens E-Mail"), known, strict=True):
            agrees(tables["blp"].select(arm=arm, outcome=outcome), "beta1", effect)
    at_random = tables["targeting"].tidy().query("term == 'random-none' and arm == 'Mens E-Mail'")
    assert at_random["estimate"].item() == pytest.approx(0.25 * 0.0766, rel=0.03)


@pytest.mark.slow
def test_smoking(run):
    tables = run("smoking")
    # The known risks are of births under 2,500 grams; Stata's own column also counts one of just that weight.
    for outcome, known, error in [("bweight", -230.0, 24.5), ("lbweight", 0.0523, 0.0122)]:
        agrees(tables["tmle"].select(outcome=outcome), "ate", known, error)
        agrees(tables["gates"].select(outcome=outcome), "all", known)
    agrees(tables["tmle"].select(outcome="lbweight"), "risk_ratio", 2.00)
    agrees(tables["subgroups"], "all", 2.00)
