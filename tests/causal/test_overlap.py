import numpy as np
import pytest
from scipy.special import expit
from trials import ESTIMATORS, X, estimate, trial

import hte_dask as hd

SINGLE = [name for name in ESTIMATORS if name != "ensemble_hte"]


def never_treated(n=2000, seed=0):
    """Rows with `old` are never treated, and would gain 3 more than the others, which no model can know."""
    rng, data = np.random.default_rng(seed), trial(n, seed)
    old = 1 * (data["x3"] > 0.7)
    p = np.where(old, 1e-3, expit(data["x2"] / 2))
    d, effect = 1 * (rng.random(n) < p * (1 - old)), 1 + 3 * old
    return data.assign(old=old, p=p, d=d, true_effect=effect, y=2 * data["x2"] + d * effect + rng.normal(size=n))


@pytest.mark.parametrize("name", SINGLE)
def test_poor_overlap_leads_with_a_supported_effect_and_a_wide_ate(name):
    data = never_treated()
    result = estimate(name, data, [*X, "old"])
    table = result.tidy().set_index("term")
    assert result.poor_overlap and table.index[0] == "ato"
    assert abs(table.estimate["ato"] - 1) < 3 * table.std_error["ato"] < 0.35
    assert table.conf_low["ate"] < data["true_effect"].mean() < table.conf_high["ate"]
    assert (result.no_counterpart == data["old"]).mean() > 0.9
    assert "without a treated counterpart stand out by high old" in result.cautions[0]
    if "att" in table.index:
        assert table.std_error["att"] < 0.15 < table.std_error["atc"]


@pytest.mark.parametrize("name", SINGLE)
def test_good_overlap_changes_nothing(name):
    result = estimate(name, trial(600, confounding=0.5))
    assert not result.poor_overlap and "ato" not in set(result.frame["term"])


def test_rules_still_predict_and_plot_under_poor_overlap():
    from matplotlib.figure import Figure

    data = never_treated()
    data["y"] += 4 * data["d"] * (data["x1"] > 0)
    result = estimate("cre", data, [*X, "old"], bootstrap=20)
    assert result.rules and result.predict(data).equals(result.rows["effect"])
    assert result.frame.set_index("term").std_error["ate"] > 0.5
    labels = [label.get_text() for label in result.plot(Figure().subplots()).get_yticklabels()]
    assert labels[:2] == ["Where the arms overlap", "Average effect"] and len(labels) == len(result.frame)


def test_the_ensemble_checks_a_constant_prop_score_and_offers_the_way_on():
    with pytest.raises(hd.InputError, match="observational=True and no `prop_score`"):
        estimate("ensemble_hte", trial(600, confounding=1), prop_score=0.5)


@pytest.mark.parametrize(("n", "poor"), [(1000, True), (30_000, False)])
def test_a_small_known_chance_is_enough_in_a_large_trial(n, poor):
    data = trial(n).assign(p=lambda data: np.where(data["x2"] > 1.35, 0.01, 0.5))
    data["d"] = 1 * (np.random.default_rng(0).random(n) < data["p"])
    assert estimate("cate", data, prop_score="p").poor_overlap == poor


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_analyses_are_as_honest(name):
    data = never_treated()
    fit = estimate(name, data, [*X, "old"], observational=True)
    found = hd.overlap(fit)
    ato, mean = found.tidy().iloc[0], hd.blp(fit).tidy().iloc[0]
    assert found.poor_overlap and ato["term"] == "ato" and abs(ato["estimate"] - 1) < 3 * ato["std_error"] < 0.35
    assert mean["conf_low"] < data["true_effect"].mean() < mean["conf_high"]
    young, old = hd.subgroups(fit, (data["x3"] > 0).rename("older")).tidy()["std_error"][:2]
    assert young < 0.25 and old > 1
    assert not hd.overlap(fit, subset=data["old"] == 0).poor_overlap


def test_the_ensembles_summary_and_report_lead_with_the_supported_effect(tmp_path):
    fit = estimate("ensemble_hte", never_treated(800), [*X, "old"], observational=True)
    assert fit.poor_overlap and fit.tidy()["term"][0] == "ato"
    page = hd.write_report(fit, tmp_path / "report.html").read_text("utf-8")
    assert "among those who could be in either arm is" in page and "An omitted confounder could bring it" in page
