import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from trials import ESTIMATORS, LINEAR, X, average, estimate, fit_of, given_fit, trial

import hte_dask as hd
from hte_dask.causal.survival import survival_outcome
from hte_dask.data.arguments import load_study

EVENT = {"event": "event", "horizon": 2}


def curve(rows):
    return stats.ecdf(stats.CensoredData.right_censored(rows["y"], rows["event"] == 0)).sf.evaluate


def greenwood_error(time, event, horizon, survival):
    times, deaths = np.unique(time[(event == 1) & (time <= horizon)], return_counts=True)
    at_risk = (time.to_numpy() >= times[:, None]).sum(axis=1)
    alive = np.cumprod(1 - deaths / at_risk)
    at_stake = np.cumsum((alive * np.diff([*times, horizon]))[::-1])[::-1] if survival == "rmst" else alive[-1]
    return np.sqrt(np.sum(at_stake**2 * deaths / (at_risk * (at_risk - deaths))))


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("survival", "truth"), [("rmst", "true_effect"), ("probability", "true_probability_effect")])
def test_every_estimator_finds_the_true_effect(name, survival, truth):
    data = trial(2000, horizon=2, censoring=0.8)
    found = average(estimate(name, data, prop_score=0.5, survival=survival, **EVENT))
    assert abs(found["estimate"] - data[truth].mean()) < 3 * found["std_error"] < 0.14


def test_without_covariates_the_effect_is_the_gap_between_kaplan_meier_curves():
    data = trial(500, horizon=2).assign(one=1)
    fit = given_fit(data, np.zeros(500), X=["one"], survival="probability", **EVENT)
    control, treated = (curve(rows)(2) for _, rows in data.groupby("d"))
    assert hd.blp(fit).frame["estimate"][0] == pytest.approx(treated - control)


def test_the_curves_are_kaplan_meiers_in_the_groups_of_gates():
    data = trial(300, horizon=2).assign(one=1)
    curves = hd.survival_curves(given_fit(data, data["x1"], n_folds=1, X=["one"], **EVENT), 2)
    top_treated = data[(data["x1"] > data["x1"].median()) & (data["d"] == 1)]
    own = curves.tidy().query("group == 2 and curve == '1'")
    assert own["survival"].to_numpy() == pytest.approx(curve(top_treated)(own["time"]))
    assert own["at_risk"].iloc[[0, -1]].tolist() == [len(top_treated), (top_treated["y"] >= 2).sum()]
    assert f"({(top_treated['y'] >= 2).sum()})" in repr(curves)
    assert [len(panel.lines) for panel in curves.plot(Figure().subplots()).child_axes] == [2, 2]
    with pytest.raises(hd.InputError, match="need a fit of a time to an event"):
        hd.survival_curves(given_fit(trial(), np.zeros(300)))


def test_the_curves_allow_for_censoring_that_depends_on_the_covariates():
    rng = np.random.default_rng(0)
    data = trial(6000).assign(frail=rng.integers(2, size=6000))
    time, dropout = rng.exponential(1 / np.where(data["frail"], [[1.0], [0.8]], 0.1))
    data = data.assign(y=np.minimum(time, dropout), event=time < dropout)
    curves = hd.survival_curves(given_fit(data, data["x1"], n_folds=1, X=["frail"], **EVENT), 2).tidy()
    truth = (time > 2).mean()
    assert abs(curves.query("time == 2")["survival"].mean() - truth) < 0.02 < (curve(data)(2) - truth) / 2


def test_the_unit_of_time_and_rows_without_weight_change_nothing():
    data = trial(400, horizon=2).assign(w=lambda data: 1 + data.index % 3)
    more = pd.concat([data.assign(y=365 * data["y"], w=7 * data["w"]), data[:50].assign(w=0)], ignore_index=True)
    first, second = (
        survival_outcome(load_study("y", "d", X, rows, event="event", horizon=horizon, weights="w")).y
        for rows, horizon in ((data, 2), (more, 730))
    )
    assert second[:400] == pytest.approx(365 * first, rel=1e-4)


def test_it_combines_with_strata_clusters_weights_and_arms_and_reopens(tmp_path):
    data = trial(1500, horizon=2, arms=3)
    data = data.assign(site=data.index % 3, village=data.index // 5, w=1 + data.index % 2)
    design = {"strata": "site", "se_cluster_id": "village", "weights": "w", "control": 0, **EVENT}
    found = hd.blp(fit_of(data, store=tmp_path / "fit", **design, **LINEAR)).tidy()
    means = found.query("term == 'beta1'")
    assert (abs(means["estimate"] - data.filter(like="true_effect").mean().to_numpy()) < 3 * means["std_error"]).all()
    pd.testing.assert_frame_equal(hd.blp(tmp_path / "fit").tidy(), found)
    assert len(hd.survival_curves(tmp_path / "fit").tidy().groupby(["arm", "group", "curve"])) == 12


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_horizon_that_few_reach_is_refused_with_one_that_works(name):
    data = trial(400, horizon=2)
    with pytest.raises(hd.InputError, match="Too few are followed to horizon=30") as refusal:
        estimate(name, data, event="event", horizon=30)
    longest = float(str(refusal.value).split()[-1].rstrip("."))
    assert np.isfinite(survival_outcome(load_study("y", "d", X, data, event="event", horizon=longest)).y).all()
    with pytest.raises(hd.InputError, match="in those units"):
        estimate(name, data, event="event", horizon=0.001)


@pytest.mark.parametrize(
    ("outcome", "column", "is_covariate", "expected"),
    [
        ("days", "cens", False, "refused"),
        ("time", "status", False, "refused"),
        ("OS_MONTHS", "OS_STATUS", False, "refused"),
        ("timeToDeath", "Event", False, "refused"),
        ("y", "event", True, "refused"),
        ("y", "event", False, "caution"),
        ("days", "adverse_event", True, "caution"),
        ("days_worked", "status", True, "passes"),
        ("commute_time", "marital_status", True, "passes"),
        ("spend", "life_event", True, "passes"),
    ],
)
def test_censored_times_are_not_taken_as_complete(outcome, column, is_covariate, expected):
    data = trial(200, horizon=2).rename(columns={"y": outcome, "event": column})
    try:
        result = hd.cate(outcome, "d", [*X, *[column] * is_covariate], data, algorithm="lm", seed=1, progress=False)
        found = "caution" if "looks like a time" in " ".join(result.cautions) else "passes"
    except hd.InputError as error:
        found = "refused" if "`event=`" in str(error) else error
    assert found == expected


def test_a_column_that_marks_the_censored_is_not_taken_for_the_event():
    data = trial(200, horizon=2)
    with pytest.raises(hd.InputError, match="one minus that column"):
        estimate("cate", data.assign(censored=1 - data["event"]), event="censored", horizon=2)


@pytest.mark.parametrize(
    ("survival", "known"), [("rmst", [763.7, 840.1, 837.9, 824.8]), ("probability", [0.650, 0.820, 0.817, 0.798])]
)
def test_actg175(survival, known, real_data):
    data = hd.read_data(real_data("ACTG175.txt"))
    covariates = ["age", "wtkg", "hemo", "homo", "drugs", "karnof", "race", "gender", "symptom", "cd40", "cd80"]
    design = {"control": 0, "strata": "strat", "event": "cens", "horizon": 900, "survival": survival}
    found = hd.blp(fit_of(data, Y="days", D="arms", X=covariates, M=2, **design)).tidy().query("term == 'beta1'")
    assert (abs(found["estimate"] - (np.array(known[1:]) - known[0])) < found["std_error"] / 2).all()
    errors = [greenwood_error(rows["days"], rows["cens"], 900, survival) for _, rows in data.groupby("arms")]
    assert (found["std_error"] <= np.hypot(errors[0], errors[1:])).all()
