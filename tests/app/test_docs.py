"""The manual's examples run, and its links lead somewhere."""

import doctest
import importlib
import re

import matplotlib.pyplot as plt
import pytest
from trials import ROOT, trial

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_DOCTESTS = sorted(path for path in (ROOT / "hte_dask").rglob("*.py") if ">>>" in path.read_text("utf-8"))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(compile("\n".join(blocks(page, "python")), page.name, "exec"), names)
    plt.close("all")
    assert names["hd"] is hd


def test_the_example_pipeline_runs(tmp_path):
    trial().to_csv(tmp_path / "trial.csv", index=False)
    (tmp_path / "example.toml").write_text(blocks(ROOT / "docs/pipelines.md", "toml")[0].replace("M = 1000", "M = 1"))
    assert list(run_pipeline(read_pipeline(tmp_path / "example.toml"))) == ["gates", "blp", "clan"]


@pytest.mark.parametrize("path", WITH_DOCTESTS, ids=lambda path: path.stem)
def test_docstring_examples(path):
    outcome = doctest.testmod(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    assert outcome.attempted and not outcome.failed


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
                assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
