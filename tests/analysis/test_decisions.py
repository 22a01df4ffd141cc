"""Targeting, subgroups, predictions for new people, the learner table and convergence."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from trials import LINEAR, X, estimates, fit_of, given_fit, trial

import hte_dask as hd
from hte_dask.analysis.catalogue import PLANS
from hte_dask.analysis.plan import together

# grf 2.6.1's rank_average_treatment_effect.fit on trial(1000), with AIPW scores from the arms' means and 2,000
# bootstrap draws: AUTOC, its error, Qini, its error, and the curve at 25% and 50%.
GRF = {
    "x1": (0.8819305874, 0.1108, 0.2925035861, 0.0285, 1.3129670111, 0.8733296548),
    "rounded": (0.7973101883, 0.1104, 0.2534641287, 0.0264, 1.3011391202, 0.7062277252),
}


@pytest.mark.parametrize("score", GRF)
def test_the_targeting_curve_agrees_with_grf(score):
    data = trial(1000).assign(rounded=lambda frame: frame["x1"].round())
    fit = given_fit(data, data[score], n_folds=1, prop_score=0.5)
    table = hd.targeting(fit, shares=[0.25, 0.5]).tidy().set_index("term")
    autoc, autoc_error, qini, qini_error, *curve = GRF[score]
    np.testing.assert_allclose(table["estimate"][["autoc", "qini", "top_25%", "top_50%"]], [autoc, qini, *curve])
    # grf's bootstrap ranks afresh in each draw. We hold the ranks fixed, which errs on the safe side.
    assert (table["std_error"][["autoc", "qini"]] / [autoc_error, qini_error]).between(1, 1.1).all()


def test_intervals_cover_the_known_truth():
    """The effect is 1 + x1, so a top share q gains pdf(z_q) / q; a subgroup of x1 > 0 gains 1 + 0.798."""
    gain = {f"top_{100 * q:g}%": stats.norm.pdf(stats.norm.isf(q)) / q for q in (0.1, 0.5, 0.9)}
    policy = {"policy-none": stats.norm.pdf(0), "policy-all": stats.norm.pdf(0)}
    truth = pd.Series({**gain, **policy, "high=False": 1 - 0.7979, "high=True": 1.7979})
    covered = []
    for seed in range(150):
        data = trial(600, seed).assign(high=lambda frame: frame["x1"] > 0)
        fit = given_fit(data, data["true_effect"], prop_score=0.5)
        results = together(fit, [PLANS["targeting"](fit, cost=1), PLANS["subgroups"](fit, "high")]).run()
        table = pd.concat([result.tidy() for result in results]).set_index("term").loc[truth.index]
        covered.append(truth.between(table["conf_low"], table["conf_high"]))
    assert (np.mean(covered, axis=0) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 150)).all() and np.mean(covered) < 0.99


def test_tests_hold_their_level_without_heterogeneity():
    rejected = []
    for seed in range(150):
        data = trial(400, seed, heterogeneity=0).assign(site=np.arange(400) % 3)
        fit = fit_of(data, M=4, K=5, n_cores=1, **LINEAR)
        plans = [
            PLANS["gates"](fit),
            PLANS["blp"](fit),
            PLANS["targeting"](fit),
            PLANS["subgroups"](fit, "site"),
        ]
        groups, linear, curve, sites = together(fit, plans).run()
        p = pd.concat([result.tidy() for result in (groups, linear, curve)]).set_index("term")["p_value"]
        rejected.append([*p[["top-bottom", "beta2", "autoc"]], groups.joint_test.p_value, sites.joint_test.p_value])
    assert ((np.array(rejected) < 0.05).mean(axis=0) < 0.05 + 3 * np.sqrt(0.95 * 0.05 / 150)).all()


def test_clustered_subgroups_match_statsmodels():
    data = trial(600).assign(site=["b", "a", None] * 200, village=np.arange(600) // 6)
    result = hd.subgroups(given_fit(data, data["x1"], se_cluster_id="village"), by="site")
    assert result.tidy()["term"].tolist() == ["site=a", "site=b", "site=(missing)"]
    model = smf.ols("y ~ 0 + site + site:d", data.fillna({"site": "z"}))
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": data["village"]})
    np.testing.assert_allclose(result.tidy()["estimate"], expected.params[3:])
    np.testing.assert_allclose(result.tidy()["std_error"], expected.bse[3:])
    wald = expected.wald_test(np.diff(np.eye(6)[3:], axis=0), use_f=False, scalar=True)
    assert result.joint_test.statistic == pytest.approx(wald.statistic)


def test_unusable_subgroups_are_named():
    data = trial().assign(site=["lonely", *["big"] * 299])
    fit = given_fit(data, data["x1"])
    with pytest.raises(hd.InputError, match="'site=lonely'"):
        hd.subgroups(fit, "site")
    with pytest.raises(hd.InputError, match="'x1' has 300"):
        hd.subgroups(fit, "x1")


def test_copies_of_a_row_in_one_cluster_add_no_precision():
    data = trial().assign(person=range(300))
    copies = pd.concat([data] * 3, ignore_index=True)
    once, thrice = (
        hd.targeting(given_fit(frame, frame["x1"], n_folds=1, se_cluster_id="person")).tidy()
        for frame in (data, copies)
    )
    np.testing.assert_allclose(thrice["std_error"], once["std_error"], rtol=0.05)


@pytest.mark.parametrize("strategy", ["cv", "average"])
def test_predictions_for_new_people_track_their_true_effects(strategy, tmp_path):
    fit = fit_of(trial(2000), ensemble_strategy=strategy, store=tmp_path / "s")
    people = trial(500, seed=9).query("x1 > 0")
    effects = hd.predict(fit, people[X[::-1]])
    assert effects.index.equals(people.index) and np.mean((effects - people["true_effect"]) ** 2) < 0.15
    np.testing.assert_allclose(hd.predict(tmp_path / "s", people.head(1)), effects.head(1))
    with pytest.raises(hd.InputError, match="'x2'"):
        hd.predict(fit, people.drop(columns="x2"))


def test_a_prediction_fit_predicts_new_outcomes():
    fit = hd.ensemble_pred("true_effect", X, trial(), algorithms=["lm"], M=2, progress=False)
    people = trial(20, seed=9)
    np.testing.assert_allclose(hd.predict(fit, people), people["true_effect"])


def test_the_learner_table_shows_what_to_drop():
    options = LINEAR | {"algorithms": ["lm", "DummyRegressor"]}
    table = hd.learner_table(fit_of(trial(1000), **options)).tidy().set_index("learner")
    assert table["weight"].tolist() == [1, 0] and table["effect_signal"]["lm"] > 8
    assert table["outcome_r2"]["lm"] > 0.3 > 0.01 > table["outcome_r2"]["DummyRegressor"]
    assert (table["seconds"] > 0).all()


def test_convergence_matches_the_spread_over_seeds():
    fit = fit_of(trial(), M=40, **LINEAR)
    single = [estimates(hd.gates(fit_of(trial(), M=1, seed=seed, **LINEAR)))["top-bottom"] for seed in range(2, 42)]
    settling = hd.convergence(fit, precision=0.01)
    assert settling.tidy()["estimate"].iloc[-1] == pytest.approx(estimates(fit)["top-bottom"])
    assert np.sqrt(settling.needed) == pytest.approx(1.96 * np.std(single) / 0.01, rel=0.4)


def test_rows_that_were_never_assigned_do_not_set_the_cuts():
    data = trial(900)
    data.loc[data["x1"] > 0.5, ["y", "d"]] = np.nan
    fit = given_fit(data, data["x1"], train_idx="complete")
    own, everyone = (hd.gates(fit, group_on=rows).tidy()["size"][:3] for rows in ("auto", "all"))
    assert np.ptp(own) <= 3 and np.ptp(everyone) > 150
