import numpy as np
import pytest
from scipy import stats
from trials import ESTIMATORS, X, estimate, estimates, given_fit, trial

import hte_dask as hd
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import Nuisances, average_effects
from hte_dask.stats.design import Design


def ate(events, sizes):
    d = np.repeat([0.0, 1.0], sizes)
    y = np.concatenate([np.arange(size) < count for count, size in zip(events, sizes, strict=True)]).astype(float)
    assignment = Assignment.by_design("d", ("0", "1"), d, None, Design(), np.ones(len(d), bool))
    means = [np.full(len(d), y[d == arm].mean()) for arm in (0, 1)]
    return average_effects(y, assignment, Nuisances.of_arms(*means), y).only("ate")


@pytest.mark.parametrize("risk", [0.03, 0.08])
def test_few_events_in_a_small_arm_keep_the_coverage(risk):
    """Summed exactly over the small arm's events, with the large arm at three of its quantiles."""
    missed = 0
    for control in stats.binom.ppf([1 / 6, 1 / 2, 5 / 6], 900, risk):
        for treated in range(25):
            found = ate([control, treated], [900, 100])
            missed += stats.binom.pmf(treated, 100, risk) * (abs(found.values[0]) > 1.96 * found.std_error[0]) / 3
    assert 0.01 < missed < 0.055


def test_many_events_have_the_usual_error():
    assert ate([270, 30], [900, 100]).std_error[0] == pytest.approx(np.sqrt(0.21 / 900 + 0.21 / 100), rel=1e-3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_few_events_count_alike_as_purchases_as_deaths_and_with_an_outcome_missing(name):
    def error(data, **options):
        fit = estimate(name, data, prop_score=0.5, **options)
        table = (hd.blp(fit) if name == "ensemble_hte" else fit).tidy().set_index("term")
        return table["std_error"]["beta1" if name == "ensemble_hte" else "ate"]

    data = trial(400)
    events = data.index.isin(data.index[data["d"] == 0][:4])
    last, plain = data.index == data.index[-1], error(data.assign(y=1.0 * events))
    times = data.assign(y=np.where(events | last, 0.5, 2), died=1 * events)
    # Without the allowance each would be a fifth smaller, or more.
    assert error(data.assign(y=50.0 * events)) == pytest.approx(50 * plain, rel=0.07)
    assert error(times, event="died", horizon=1, survival="probability") == pytest.approx(plain, rel=0.07)
    assert error(times, event="died", horizon=1, survival="rmst") == pytest.approx(plain / 2, rel=0.07)
    assert error(data.assign(y=np.where(last, np.nan, events)), missing_outcomes="weight") == pytest.approx(
        plain, rel=0.07
    )


def test_a_projection_on_a_small_group_with_no_event_is_as_unsure_as_its_subgroup():
    data = trial(1000).assign(small=np.arange(1000) < 100, y=1.0 * (np.arange(1000) >= 940))
    fit = given_fit(data, np.random.default_rng(0).normal(size=1000), prop_score=0.5)
    groups, slope = hd.subgroups(fit, "small").tidy(), hd.projection(fit, "small").tidy().iloc[1]
    assert slope["std_error"] == pytest.approx(np.hypot(*groups["std_error"]), rel=0.1)


def test_the_overlap_effect_allows_for_an_arm_without_events():
    data = trial(400).assign(d=np.arange(400) % 2, y=1.0 * np.isin(np.arange(400), [1, 3]))
    fit = hd.cate("y", "d", ["x1", "x2"], data, observational=True, seed=1, progress=False)
    errors = hd.overlap(fit).tidy().set_index("term")["std_error"]
    # Two events, and one more in each arm.
    assert errors[["ato", "ate"]].tolist() == pytest.approx([np.sqrt(4) / 200] * 2, rel=0.1)


def test_a_curves_band_holds_though_a_stretch_has_no_event():
    """Without the allowance it holds about half the time. The Monte Carlo error at 95% is 3 points."""
    held = []
    for seed in range(50):
        data, rng = trial(800, seed), np.random.default_rng([seed, 1])
        data["y"] = 1.0 * (rng.random(800) < 0.002 + 0.03 * data["d"])
        band = hd.effect_curve(given_fit(data, data["x2"], prop_score=0.5), "x1").tidy()
        held.append(((band["conf_low"] <= 0.03) & (band["conf_high"] >= 0.03)).all())
    assert np.mean(held) >= 0.89


def test_a_mean_without_any_event_has_the_error_of_one():
    data = trial(400).assign(d=np.arange(400) % 2, y=1.0 * np.isin(np.arange(400), [1, 3, 5, 7]))
    arms = estimate("tmle", data, prop_score=0.5).tidy().set_index("term")
    assert arms.loc["pom0", ["estimate", "std_error"]].tolist() == pytest.approx([0, 1 / 200], abs=1e-4)
    bottom = hd.gavs(given_fit(data, data["y"] + data["x1"] / 100, prop_score=0.5)).tidy().iloc[0]
    assert [bottom["estimate"], bottom["std_error"]] == pytest.approx([0, 1 / bottom["size"]], abs=1e-6)


def test_few_events_that_nothing_predicts_are_not_ranked_lowest():
    """With the events left to chance in the second split, the gap is -0.02. Its Monte Carlo error is 0.002."""
    gaps = []
    for seed in range(40):
        data = trial(800, seed).assign(y=1.0 * (np.arange(800) < 16))
        fit = hd.ensemble_pred(Y="y", X=X, data=data, M=1, algorithms=["boost", "ridge"], seed=seed, progress=False)
        gaps.append(estimates(hd.gavs(fit))["top-bottom"])
    assert abs(np.mean(gaps)) < 0.004
