"""Levels, labels, LaTeX and results side by side."""

import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from matplotlib.figure import Figure
from trials import X, given_fit, trial

import hte_dask as hd
from hte_dask.results.labels import Labels
from hte_dask.results.side_by_side import shared_title, side_by_side
from hte_dask.results.table import Table

Z90 = 1.644854


@pytest.fixture(scope="module")
def fit():
    data = trial(600).assign(site=["north", "south", "-1"] * 200)
    data["y"] = 1e4 * data["y"] - 3e4 * data["d"]
    return given_fit(data, data["x1"], M=2, X=X)


@pytest.fixture(scope="module")
def results(fit):
    by_site = [hd.subgroups(fit, ["site"]), hd.gates_restricted(fit, "site")]
    plain = [hd.gates, hd.blp, hd.clan, hd.targeting, hd.balance, hd.projection, hd.summary]
    return [*by_site, *(each(fit) for each in plain), hd.effect_curve(fit, "x1"), side_by_side(by_site[0], by_site[0])]


def drawn(result, **options):
    """The plot's text, and the extent of what it draws."""
    ax = result.plot(Figure().subplots(), **options)
    texts = ax.findobj(lambda artist: hasattr(artist, "get_text"))
    return " ".join(text.get_text() for text in texts).replace("\n", " "), ax.dataLim.size.prod()


def test_the_level_reaches_every_form_of_every_result(results):
    for result in results:
        narrow = result.at_level(0.9)
        pd.testing.assert_frame_equal(narrow.tidy(), result.tidy(0.9))
        pd.testing.assert_frame_equal(
            pd.read_csv(io.StringIO(result.to_csv(level=0.9))).filter(like="conf_"), narrow.tidy().filter(like="conf_")
        )
        assert repr(narrow) == result.to_string(level=0.9) and narrow.to_latex() == result.to_latex(level=0.9)
        (text, area), usual = drawn(result, level=0.9), drawn(result)[1]
        assert "95%" not in repr(narrow) + narrow.to_markdown() + narrow._repr_html_() + text and area < usual


def test_an_analysis_takes_its_level(fit):
    for result in (each(fit, level=0.9) for each in (hd.gates, hd.blp, hd.balance)):
        row = result.tidy().iloc[0]
        low, high = row["estimate"] + np.array([-Z90, Z90]) * row["std_error"]
        assert f"{low:z,.1f} to {high:z,.1f}" in result.to_string(digits=1) and "90% interval" in repr(result)
    with pytest.raises(hd.InputError, match=r"such as 0\.95, not 90"):
        hd.gates(fit, level=90)


def test_contrasts_have_no_control_mean(fit):
    result = hd.gates(fit)
    means = result.tidy().set_index("term")["control_mean"]
    assert means.index[means.isna()].tolist() == ["top-bottom", "top-all"] and "n/a" not in repr(result)


@pytest.mark.parametrize("ending", ["dta", "sav"])
def test_a_files_labels_are_shown_and_tidy_keeps_the_names(tmp_path, ending):
    labels = {"y": "Income, $", "d": "Grant", "x1": "Age", "x2": "Score", "x3": "Score", "att": "Unrelated"}
    data = trial().assign(att=1, sex=[0, 1] * 150)
    path = tmp_path / f"t.{ending}"
    getattr(pyreadstat, f"write_{ending}")(data, path, column_labels=labels | {"sex": "Sex"})
    fit = given_fit(hd.read_data(path), data["x1"], X=X)
    for source in (fit, fit.store):
        groups, who = hd.gates(source), hd.clan(source)
        assert "effect of Grant on Income, $, by" in repr(groups)
        assert r"Effect of Grant on Income, \$" in drawn(groups)[0] and "Age" in drawn(who)[0]
        assert all(f"\n{name} " in repr(who) for name in ("Age", "Score (x2)", "Score (x3)"))
        assert who.tidy()["variable"].unique().tolist() == X
    printed = repr(hd.tmle("y", "d", X, path, library=["lm"], cv_folds=2, progress=False))
    assert "Income, $" in printed and "Unrelated" not in printed
    own = hd.subgroups(fit, "sex").with_labels({"sex=1": "Women", "d=1": "cash", "d=0": "nothing", "y": "Pay"})
    assert "effect of Grant (cash against nothing) on Pay, by Sex" in repr(own) and "Women" in own.to_latex()


def test_latex_has_the_caption_label_digits_minus_signs_and_notes(fit):
    result = hd.blp(fit)
    latex = result.to_latex(caption="Effects & 5%", label="tab:blp_1", digits=1)
    assert r"\caption{Effects \& 5\%}\label{tab:blp_1}" in latex and "Trained on all 600 rows" in latex
    assert f"& $-${-result.frame['estimate'][0]:,.1f} &" in latex and not re.search(r"[ &]-\d", latex)
    assert "Trained" not in (own := result.to_latex(notes="Mine.")) and "Mine." in own and "draft" in own
    for wrong in ({"label": "a}b"}, {"digits": -1}):
        with pytest.raises(hd.InputError, match=f"`{next(iter(wrong))}`"):
            result.to_latex(**wrong)


def awkward_tables(rng):
    letters = list("WWMm%&_#$^~\\{}<>|'`\"[]*-=é≤−β iltaeon012")

    def words(most):
        return "".join(rng.choice(letters, rng.integers(1, most)))

    for n_rows, n_numbers in [(3, 1), (5, 4), (12, 7), (130, 3), (90, 1), (30, 16), (4, 6)]:
        numbers = {f"column_{at}": rng.normal(size=n_rows) * 10.0 ** rng.integers(-6, 9) for at in range(n_numbers)}
        names = {"term": [words(90 if n_numbers > 1 else 9) for _ in range(n_rows)]}
        frame = pd.DataFrame(names | numbers | ({"shape": [words(40)] * n_rows} if n_rows < 6 else {}))
        yield Table(title=words(200), frame=frame, notes=tuple(words(300) for _ in range(n_rows // 2)))


@pytest.mark.parametrize("points", [10, 11, 12])
def test_latex_compiles_and_fits_the_page(points, fit, results, tmp_path):
    if shutil.which("pdflatex") is None:
        pytest.skip("needs pdflatex on the PATH")
    wide = side_by_side(
        {f"Outcome number {at // 3}: with controls {at}": results[2] for at in range(9)}, below="interval"
    )
    tables = [*results, wide, hd.heterogeneity_test(fit), *awkward_tables(np.random.default_rng(points))]
    body = "".join(table.to_latex(label=f"t:{at}") + "\\clearpage\n" for at, table in enumerate(tables))
    (tmp_path / "a.tex").write_text(rf"\documentclass[{points}pt]{{article}}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, capture_output=True)
    log = done.stdout.decode(errors="replace")
    assert not re.findall("(?m)^!.*|Overfull.*|Float too large.*", log) and done.returncode == 0


def test_results_stand_side_by_side(fit):
    plain, other = hd.blp(fit), hd.blp(fit, outcome="x2")
    assert side_by_side(plain, other).columns == ["y", "x2"] and side_by_side([plain, plain]).columns == ["(1)", "(2)"]
    table = side_by_side({"Plain": plain, "Groups": hd.gates(fit)}, terms=["all", "beta1"], stars=True)
    (estimate, error), rows = plain.frame.loc[0, ["estimate", "std_error"]], table.grid(digits=0).rows
    assert [row[:2] for row in rows] == [
        ["all", ""],
        ["", ""],
        ["beta1", f"{estimate:,.0f}***"],
        ["", f"({error:,.0f})"],
    ]
    assert table.tidy()["column"].tolist() == ["Plain", "Groups"] and repr(table).count("This is a draft") == 1
    with pytest.raises(hd.InputError, match="different levels"):
        side_by_side(plain, other.at_level(0.9))
    with pytest.raises(hd.InputError, match="not Fit"):
        side_by_side(fit, fit)


def test_a_shared_title_keeps_what_the_columns_share():
    title = "GATES: effect of arm ({} against none) on {}, by predicted effect".format
    assert shared_title([title("a", "y"), title("b", "y")]) == "GATES: effect of arm on y, by predicted effect"
    assert shared_title([title("a", "y"), title("b", "z")]) == "GATES: effect of arm, by predicted effect"
    assert (
        shared_title([title("a", "y"), title("a", "z")]) == "GATES: effect of arm (a against none), by predicted effect"
    )


def test_an_unbounded_interval_is_drawn_to_the_edge_with_an_arrow():
    data = trial(400, take_up=0.5).assign(received=np.arange(400) % 2, site=np.arange(400) // 200)
    fit = given_fit(data, data["x1"], received="received")
    for result in (hd.gates(fit), hd.blp(fit), hd.subgroups(fit, ["site"])):
        assert np.isinf(result.tidy()["conf_high"]).any() and r"$\infty$" in result.to_latex()
        ax = result.plot(Figure().subplots())
        assert {"^", ">"} & {line.get_marker() for line in ax.lines} and np.isfinite(ax.dataLim.bounds).all()


def test_notes_that_differ_in_their_figures_are_said_once(fit):
    some = hd.blp(fit, subset=np.arange(600) < 450), hd.blp(fit, subset=np.arange(600) < 300)
    notes = side_by_side(*some).footnotes
    assert "Trained on all 600 rows; analysed 450 / 300 (a subset)." in notes
    assert "[(2)] Trained on all 600 rows; analysed 600 (all)." in " ".join(
        side_by_side(some[0], hd.blp(fit)).footnotes
    )


@pytest.mark.parametrize(
    ("text", "labelled"),
    [
        ("age > 30 & of <= 2", "Age > 30 & Orders <= 2"),
        ("site=a", "site: Alpha"),
        ("age is missing", "Age is missing"),
        ("GATES: effect of of on age, by predicted effect", "GATES: effect of Orders on Age, by predicted effect"),
        ("Curve: effect of d on wage, by age", "Curve: effect of d on wage, by Age"),
    ],
)
def test_labels_replace_names_and_no_other_words(text, labelled):
    assert Labels({"age": "Age", "of": "Orders", "effect": "Wrong", "site=a": "Alpha"})(text) == labelled
