"""Tables, plots and the HTML page, with column names that try to be more than text."""

import csv
import io
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from trials import X, fit_of, trial

import hte_dask as hd
from hte_dask.app.outputs import write_output
from hte_dask.store.store import Store

NAMES = ["<script>alert(1)</script>", "50%_a&b|c", "$x^$", "=1+1", "\x1b[31m[red]"]


@pytest.fixture(scope="module")
def fit():
    data = hd.simulate_trial(400, seed=0).rename(columns=dict(zip([*X, "x4", "x5"], NAMES, strict=True)))
    data = data.rename(columns={"y": "<b>$y^$"}).assign(site=NAMES[:4] * 100)
    return fit_of(data, Y="<b>$y^$", X=NAMES, M=4)


@pytest.fixture(scope="module")
def results(fit):
    plain = [
        hd.gates,
        hd.blp,
        hd.clan,
        hd.gavs,
        hd.blp_pred,
        hd.targeting,
        hd.learner_table,
        hd.convergence,
        hd.summary,
    ]
    by_site = [hd.gates_restricted, hd.gavs_restricted, hd.subgroups]
    return [*(function(fit) for function in plain), *(function(fit, "site") for function in by_site)]


def test_every_result_prints_exports_plots_and_says_which_rows_it_used(results):
    for result in results:
        assert "Trained on all 400 rows; analysed 400" in repr(result) and "\x1b" not in repr(result)
        assert "<script>" not in result._repr_html_() and "<b>$" not in result._repr_html_()
        assert len(list(csv.DictReader(io.StringIO(result.to_csv())))) == len(result.tidy())
        assert r"\begin{tabular}" in result.to_latex() and "--:" in result.to_markdown()
        figure = Figure()
        ax = figure.subplots()
        assert result.plot(ax) is ax and ax.has_data()
        # Drawing fails if "$x^$" is read as mathematics.
        figure.savefig(io.BytesIO())


def test_tidy_columns_and_levels(fit):
    tidy = hd.blp(fit).tidy(level=0.9)
    assert list(tidy) == ["term", "estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
    np.testing.assert_allclose(tidy["conf_high"] - tidy["estimate"], 1.644854 * tidy["std_error"], rtol=1e-6)


def test_the_group_plot_draws_the_estimates_and_the_overall_line(fit):
    result = hd.gates(fit)
    ax, table = result.plot(Figure().subplots()), result.tidy()
    np.testing.assert_allclose(ax.containers[0].lines[0].get_ydata().astype(float), table["estimate"][:3])
    assert next(line for line in ax.lines if line.get_label() == "overall").get_ydata()[0] == table["estimate"][4]


def test_names_stay_text_in_exports(fit, tmp_path):
    result = hd.clan(fit)
    assert {"'=1+1", NAMES[1]} <= {row["variable"] for row in csv.DictReader(io.StringIO(result.to_csv()))}
    latex = result.to_latex()
    assert r"50\%\_a\&b\textbar{}c &" in latex and r"\$x\textasciicircum{}\$ &" in latex and "<" not in latex
    page = MarkdownIt("commonmark").enable("table").render(result.to_markdown())
    assert "&lt;script&gt;" in page and ">50%_a&amp;b|c</td>" in page
    write_output(hd.ite(fit).head(1).rename(index={0: "=cmd()"}), tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().splitlines()[1].startswith("'=cmd(),")


def test_the_report_reads_each_repetition_once_and_holds_no_rows(tmp_path, monkeypatch):
    data = trial(600).assign(name=[f"participant-{at}" for at in range(600)]).set_index("name", drop=False)
    fit, reads, read = fit_of(data, M=5), Counter(), Store.read
    monkeypatch.setattr(Store, "read", lambda self, column, key: reads.update([column]) or read(self, column, key))
    page = hd.write_report(fit, tmp_path / "report.html").read_text()
    assert reads == Counter(range(5))
    assert "participant-" not in page and str(fit.store) not in page
    assert "<h1>The effect differs between people.</h1>" in page and "it rises with x1" in page
    assert all(word in page for word in ("numpy", hd.__version__, "seed", "ensemble_strategy"))
    assert len(re.sub('base64,[^"]*', "", page)) < 30_000


def test_the_report_does_not_claim_what_it_did_not_find(tmp_path):
    data = trial(heterogeneity=0)
    no_ranking = fit_of(data.assign(x1=0), X=["x1"])
    assert "does not show that the effect differs" in hd.write_report(no_ranking, tmp_path / "a.html").read_text()
    outcomes = hd.ensemble_pred("y", X, data, algorithms=["lm"], M=1, progress=False)
    assert "The covariates predict y." in hd.write_report(outcomes, tmp_path / "b.html").read_text()


def test_the_report_opens_offline_in_a_browser(fit, tmp_path):
    browser_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser_path is None:
        pytest.skip("needs chromium on the PATH")
    from playwright.sync_api import sync_playwright

    address = hd.write_report(fit, tmp_path / "report.html", [hd.subgroups(fit, "site")]).as_uri()
    events = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=browser_path, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 375, "height": 700})
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on("request", lambda request: request.url.startswith((address, "data:")) or events.append(request))
        page.goto(address)
        assert all(name in page.inner_text("body") for name in NAMES[:4]) and page.locator("script").count() == 0
        assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") == 9
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        browser.close()
    assert events == []
