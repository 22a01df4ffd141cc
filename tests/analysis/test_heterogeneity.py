"""`heterogeneity_test`, `projection` and `effect_curve`, and what the summary, CLAN and the report make of the test."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from trials import ESTIMATORS, LINEAR, X, estimate, estimates, fit_of, given_fit, in_blocks, trial, write_pipeline

import hte_dask as hd
from hte_dask.app.pipeline import read_pipeline
from hte_dask.app.runner import run_pipeline

NOT_WHO_GAINS = "ranking, not who gains"


def with_effect(effect, n=1500, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=X).assign(
        d=rng.integers(0, 2, n), region=rng.choice(["north", "south", "east"], n), sex=rng.choice(["f", "m"], n)
    )
    return data.assign(y=data["x2"] + data["d"] * effect(data) + rng.normal(size=n))


def unranked(data, X=X, **options):
    """A fit whose predictions are noise, with no baseline."""
    return given_fit(data, np.random.default_rng(9).normal(size=len(data)), X=X, **options)


def mirrored(data):
    """Everyone in both arms with one outcome, so that the data show no heterogeneity at all."""
    return pd.concat([data.assign(d=0), data.assign(d=1, y=data["y"] + 1)], ignore_index=True)


@pytest.mark.parametrize(
    ("effect", "expected"),
    [
        (lambda t: t["x1"], {"x1": "rising"}),
        (lambda t: -2.0 * (t["x2"] > 1), {"x2": "falling"}),
        (lambda t: t["x3"] ** 2, {"x3": "curved"}),
        (lambda t: t["x1"] * t["x3"], {"x1": "jointly with x3", "x3": "jointly with x1"}),
        (lambda t: 1.5 * (t["region"] == "south"), {"region": "by level"}),
        (lambda t: 1.5 * (t["sex"] == "f"), {"sex": "higher if f"}),
    ],
)
def test_the_modifier_and_its_shape_are_found(effect, expected):
    result = hd.heterogeneity_test(unranked(with_effect(effect), [*X, "region", "sex"]))
    table = result.tidy()
    assert table["term"][0] == "any" and sorted(table["term"][1:]) == sorted([*X, "region", "sex"])
    assert result.p_value < 0.001 and (table["p_adjusted"] >= table["p_value"]).all()
    assert table[table["p_adjusted"] < 0.005][1:].set_index("term")["shape"].to_dict() == expected


def test_gaps_and_constant_columns():
    data = with_effect(lambda t: 2.0 * (t["x1"] > 1)).assign(same=1.0)
    result = hd.heterogeneity_test(unranked(data.assign(x3=data["x3"].mask(data["x1"] > 1)), ["x2", "x3", "same"]))
    assert result.drivers["x3"] == "higher if missing"
    assert np.isnan(result.tidy().set_index("term")["p_value"]["same"])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_with_an_estimated_or_known_propensity(name):
    data = with_effect(lambda t: 1 + t["x1"], 900)
    fit = estimate(name, data)
    assert hd.heterogeneity_test(fit).drivers["x1"] == "rising"
    slopes = hd.projection(fit, on=["x1", "x3"]).tidy()
    assert (np.abs(slopes["estimate"] - [1, 1, 0]) < 3.5 * slopes["std_error"]).all()
    curve = hd.effect_curve(fit, by="x1").tidy(0.999)
    assert (1 + curve["value"]).between(curve["conf_low"], curve["conf_high"]).all()


def test_one_seed_gives_one_p_value_in_any_units():
    data = with_effect(lambda t: 0.12 * t["x1"])
    fit = unranked(data)
    first = hd.heterogeneity_test(fit, seed=1)
    assert first.tidy().equals(hd.heterogeneity_test(fit, seed=1).tidy())
    assert hd.heterogeneity_test(fit).p_value == hd.heterogeneity_test(fit.store).p_value
    others = [hd.heterogeneity_test(fit, seed=seed).p_value for seed in range(2, 8)]
    assert 0 < np.std(others) < 2 * first.monte_carlo_error < 0.25 * first.p_value
    moved = data.assign(y=1e6 + 1e3 * (data["y"] + 7 * data["d"]), x1=5 + data["x1"] / 100, d=1 - data["d"])
    assert hd.heterogeneity_test(unranked(moved), seed=1).p_value == pytest.approx(first.p_value, rel=0.02)


def test_an_outcome_without_noise_or_heterogeneity_gives_no_evidence():
    data = with_effect(lambda t: 0, 300)
    fit = fit_of(data, X=[*X, "region", "sex"], **LINEAR)
    for outcome in (np.ones(300), 2.5 + 3.0 * data["d"].to_numpy()):
        assert hd.heterogeneity_test(fit, outcome=outcome).p_value > 0.9


def test_weights_say_whose_effect_is_tested():
    data = with_effect(lambda t: 2 * t["x1"] * (t["sex"] == "f") - 2 * t["x1"] * (t["sex"] == "m"), 3000)
    for sex, shape in (("f", "rising"), ("m", "falling")):
        fit = unranked(data.assign(w=np.where(data["sex"] == sex, 10, 1)), weights="w")
        assert hd.heterogeneity_test(fit).drivers["x1"] == shape


def test_pairs_take_their_noise_out_of_the_test_and_leave_the_slope_whole():
    data = in_blocks(2000, spread=8)
    fit = estimate("cate", data.assign(y=data["y"] + 0.6 * data["d"] * data["x1"]), strata="block")
    assert hd.heterogeneity_test(fit).drivers["x1"] == "rising"
    data = in_blocks(4000, spread=0.5)
    fit = estimate("cate", data.assign(y=data["y"] + 2 * data["d"] * data["x1"]), strata="block")
    assert estimates(hd.projection(fit, "x1"))["x1"] == pytest.approx(2, abs=0.3)


def test_a_good_ranking_counts_where_no_shape_fits():
    data = with_effect(lambda t: np.sin(60 * t["x1"]))
    for covariates in (X, None):
        assert hd.heterogeneity_test(given_fit(data, np.sin(60 * data["x1"]), X=covariates)).p_value < 0.001


def test_a_prediction_fit_needs_a_treatment():
    fit = hd.ensemble_pred("y", X, with_effect(lambda t: t["x1"]), M=1, algorithms=["lm"], seed=1, progress=False)
    with pytest.raises(hd.InputError, match="treatment="):
        hd.heterogeneity_test(fit)
    assert hd.heterogeneity_test(fit, treatment="d").drivers["x1"] == "rising"
    assert NOT_WHO_GAINS not in repr(hd.clan(fit))


def test_an_effect_that_differs_without_a_good_ranking_is_said_in_words(tmp_path):
    data = with_effect(lambda t: t["x1"])
    fit = given_fit(data, -data["x1"], X=X)
    summary = fit.summary()
    for text in (repr(summary), summary.to_markdown(), summary.to_latex(), summary._repr_html_()):
        flat = " ".join(text.split())
        assert flat.index("cannot be ranked well") < flat.index("Heterogeneity") < flat.index("BLP")
    assert summary.tidy()["term"].tolist()[:: len(summary.tidy()) - 1] == ["beta1", "any"]
    page = hd.write_report(fit, tmp_path / "report.html").read_text()
    assert "<h1>The effect differs between people, but they cannot be ranked well." in page
    assert "rises with x1" in page and page.index(". Heterogeneity: ") < page.index(". GATES: ")
    assert NOT_WHO_GAINS not in page + hd.clan(fit).to_csv() + repr(hd.clan(fit))


def test_clan_without_evidence_says_so_in_every_export(tmp_path):
    data = mirrored(with_effect(lambda t: 0, 300))
    fit = given_fit(
        data, data["x1"] + np.random.default_rng(0).normal(size=600), X=X, individual_id=np.arange(600) % 300
    )
    table = hd.clan(fit)
    assert table.tidy().query("term == 'top-bottom'")["p_value"].min() < 0.001
    page = hd.write_report(fit, tmp_path / "report.html", [table]).read_text()
    assert "does not show that the effect differs" in page and len(re.findall(r"<h3>Table \d+. CLAN", page)) == 1
    drawn = table.plot(Figure().subplots()).get_title("left").replace("\n", " ")
    for text in (
        " ".join(repr(table).split()),
        table.to_markdown(),
        table.to_latex(),
        table._repr_html_(),
        page,
        drawn,
    ):
        assert NOT_WHO_GAINS in text
    assert pd.read_csv(io.StringIO(table.to_csv()))["caution"].str.contains("not who gains").all()


def test_placebo_reports_any():
    result = hd.placebo(fit_of(with_effect(lambda t: t["x1"], 400), **LINEAR), 9, M=2, n_cores=1, progress=False)
    assert result.tidy().set_index("term")["p_value"]["any"] == 0.1


def test_projection_holds_the_other_covariates_fixed():
    data = with_effect(lambda t: 1 + t["x1"] + (t["region"] == "south"), 20_000)
    data = data.assign(echo=data["x1"] + data["x3"], gappy=data["x2"].mask(data["sex"] == "f"), twice=2 * data["x1"])
    fit = unranked(data)
    found = estimates(hd.projection(fit, ["x1", "echo", "region", "gappy"]))
    truth = {
        "intercept": 1,
        "x1": 1,
        "echo": 0,
        "region=north": 0,
        "region=south": 1,
        "gappy": 0,
        "gappy is missing": 0,
    }
    assert found.to_dict() == pytest.approx(truth, abs=0.2)
    assert estimates(hd.projection(fit, "echo"))["echo"] == pytest.approx(0.5, abs=0.1)
    assert estimates(hd.projection(fit, ["x1", "twice", "x3"])).isna().tolist() == [False, True, True, False]


def test_the_curve_follows_a_bend_and_its_band_is_wider_than_pointwise():
    data = with_effect(lambda t: np.sin(2 * t["x1"]), 20_000)
    result = hd.effect_curve(unranked(data.assign(x1=data["x1"].mask(data["x3"] > 1))), "x1")
    curve = result.tidy()
    assert np.abs(curve["estimate"] - np.sin(2 * curve["value"])).mean() < 0.1
    assert ((curve["conf_high"] - curve["estimate"]) / curve["std_error"]).between(2.7, 3.4).all()
    assert ((curve["p_value"] < 0.05) == (curve["conf_low"] * curve["conf_high"] > 0)).all()
    assert result.plot(Figure().subplots()).get_xlabel() == "x1"


def test_the_band_allows_for_a_long_tail_and_for_uneven_weights():
    def multiple(data, **options):
        curve = hd.effect_curve(unranked(data, **options), "x1").tidy()
        return ((curve["conf_high"] - curve["estimate"]) / curve["std_error"]).mean()

    data = with_effect(lambda t: 0, 400).assign(w=lambda t: np.exp(t["x3"]))
    assert multiple(data.assign(y=np.exp(data["y"]))) > 1.05 * multiple(data) < multiple(data, weights="w")


def test_a_curve_over_few_values_gives_their_mean_scores():
    data = with_effect(lambda t: t["x1"]).assign(grade=lambda t: t["x1"].clip(-1.4, 1.4).round())
    fit = unranked(data)
    means = hd.projection(fit).scores.groupby(data["grade"]).mean()
    assert estimates(hd.effect_curve(fit, "grade")).to_numpy() == pytest.approx(means.to_numpy())


@pytest.mark.parametrize(
    ("analyse", "message"),
    [
        (lambda fit: hd.effect_curve(fit, "region"), "holds labels"),
        (lambda fit: hd.effect_curve(fit, "d"), "too few different values"),
        (lambda fit: hd.effect_curve(fit, "y"), "is the outcome"),
        (lambda fit: hd.effect_curve(fit, "x1", knots=1), "from 2 to 50"),
        (lambda fit: hd.effect_curve(fit, "x1", knots=40), "too few for a curve"),
        (lambda fit: hd.projection(fit, ["x1", "y"]), "repeats the outcome"),
        (lambda fit: hd.projection(fit, []), "nothing to project on"),
        (lambda fit: hd.heterogeneity_test(fit, seed=-1), "whole number"),
        (lambda fit: hd.heterogeneity_test(fit, subste="all"), "subset"),
    ],
)
def test_bad_input_is_refused(analyse, message):
    with pytest.raises(hd.InputError, match=message):
        analyse(unranked(with_effect(lambda t: 0, 100)))


def test_a_report_singles_nobody_out(tmp_path):
    data = with_effect(lambda t: t["x1"], 400)
    data.loc[:3, ["region", "x1"]] = ["Atlantis", 7654.0]
    fit = unranked(data, [*X, "region"])
    page = hd.write_report(fit, tmp_path / "r.html", [hd.projection(fit), hd.effect_curve(fit, "x1")]).read_text()
    assert "Projection" in page and "Atlantis" not in page and "x1=7654" not in page


def test_pipeline_tables(tmp_path):
    extra = (
        '[heterogeneity_test]\nseed = 3\noutput = "test.csv"\nplot = "test.png"\n'
        '[projection]\non = ["x1"]\nplot = "slopes.png"\n[effect_curve]\nby = "x1"\noutput = "curve.tex"\n'
    )
    tables = run_pipeline(read_pipeline(write_pipeline(tmp_path, trial(600), extra, M=2)))
    assert list(tables) == ["heterogeneity_test", "projection", "effect_curve"]
    assert pd.read_csv(tmp_path / "test.csv")["term"].tolist()[:2] == ["any", "x1"]
    assert {"test.png", "slopes.png", "curve.tex"} <= {path.name for path in tmp_path.iterdir()}
