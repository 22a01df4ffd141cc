"""Targeting with costs, budgets, several arms and a bad outcome."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from trials import LINEAR, estimates, fit_of, given_fit, trial

import hte_dask as hd
from hte_dask.results.plots import draw_figure


def covers(result, truth):
    table = result.tidy(0.999)
    return pd.Series(truth).between(table["conf_low"], table["conf_high"]).all()


@pytest.fixture(scope="module")
def three_arms():
    """The effects are 1 + x1 and 1 + x2."""
    return fit_of(trial(6000, arms=3), control=0, M=2, **LINEAR)


def test_a_budget_without_costs_treats_that_share_from_the_top():
    data = trial(1200)
    fit = given_fit(data, data["x1"] + 10)
    table, top = estimates(hd.targeting(fit, budget=0.25)), estimates(hd.targeting(fit, shares=[0.25]))["top_25%"]
    assert table["policy-random"] == pytest.approx(0.25 * top)
    assert table["random-none"] == pytest.approx(0.25 * data.groupby("d")["y"].mean().diff()[1])
    assert table["policy-none"] == pytest.approx(table["random-none"] + table["policy-random"])
    assert estimates(hd.targeting(fit, cost=8, budget=2)).to_numpy() == pytest.approx(table.to_numpy())


def test_a_budget_is_not_spent_on_those_whom_it_harms():
    data = trial(1200, average_effect=0)
    result = hd.targeting(fit := given_fit(data, data["true_effect"]), budget=[0.9, 0.2])
    np.testing.assert_allclose(result.allocation["1"], [0.2, (data["x1"] > 0).mean()])
    assert result.curve["estimate"].iloc[-1] == pytest.approx(estimates(hd.targeting(fit))["policy-none"])
    assert result.curve["budget"].tolist() == pytest.approx(np.arange(1, 11) / 10)


@pytest.mark.parametrize("options", [{}, {"cost": 0.5}, {"budget": 0.3}])
def test_a_bad_outcome_is_targeted_like_its_opposite(options):
    data = trial(600)
    good = hd.targeting(fit_of(data, **LINEAR), **options)
    bad = hd.targeting(fit_of(data.assign(y=-data["y"]), better="lower", **LINEAR), **options)
    pd.testing.assert_frame_equal(bad.tidy(), good.tidy())
    assert (
        bad.share_treated == good.share_treated
        and "Lower values of y" in repr(bad)
        and "Lower values of y" in bad.finding
    )
    assert "fall in" in draw_figure(bad.plot).axes[0].get_ylabel().replace("\n", " ")


def test_an_arm_is_not_credited_with_the_luck_that_chose_it():
    """The arms' means differ by a hair, so a fold is treated just when the other folds' difference is positive."""
    data = trial(600)
    data["y"] += 1e-6 * data["d"] - data.groupby("d")["y"].transform("mean")
    fit = fit_of(data, M=1, **LINEAR | {"algorithms": ["DummyRegressor"]})
    fold, share = fit.slots[0].read()["fold"], data["d"].mean()
    scores = data["y"] * (data["d"] - share) / (share * (1 - share))
    treated = np.array([scores[fold != value].mean() > 0 for value in range(fit.K)])[fold]
    gain = estimates(hd.targeting(fit, baseline_as_control=False))["policy-none"]
    assert gain == pytest.approx((treated * scores).mean(), abs=1e-5) and gain < 0


def test_a_weight_counts_as_that_many_rows():
    data = trial(400).assign(w=np.arange(400) % 3 + 1, price=lambda frame: np.exp(frame["x3"]))
    copies = data.loc[data.index.repeat(data["w"])].reset_index(names="person")
    weighted, copied = (
        hd.targeting(given_fit(frame, frame["true_effect"], 1, prop_score=0.5, **design), "price", budget=0.4).tidy()
        for frame, design in ((data, {"weights": "w"}), (copies, {"se_cluster_id": "person"}))
    )
    np.testing.assert_allclose(weighted["estimate"], copied["estimate"])
    np.testing.assert_allclose(weighted["std_error"], copied["std_error"], rtol=0.02)


def test_each_person_gets_the_arm_that_pays_most(three_arms):
    result = hd.targeting(three_arms, cost={1: 1, 2: 1}, shares=[0.5])
    best = np.maximum(np.random.default_rng(0).normal(size=(2, 10**6)).max(axis=0), 0).mean()
    ranking = [2 * stats.norm.pdf(0), 0.903, 0.282]
    assert covers(result, [*ranking, *ranking, best, best, best])
    assert result.allocation.tolist() == pytest.approx([0.375, 0.375], abs=0.04)
    assert result.curve["arm"].tolist() == ["1", "2"] and "arm 2" in result.finding
    assert len(draw_figure(result.plot).axes[0].get_legend().texts) == 2


def test_a_budget_is_shared_between_arms(three_arms):
    """The truth spends 0.3 a person on the steps whose effect per cost beats a price, found by bisection."""
    effects, costs = 1 + np.random.default_rng(0).normal(size=(200_000, 2)), np.array([1, 2])

    def gain(effects):
        low, high = 0, 10
        for _ in range(20):
            net = effects - (low + high) / 2 * costs
            treated, arm = net.max(axis=1) > 0, net.argmax(axis=1)
            low, high = ((low + high) / 2, high) if (treated * costs[arm]).mean() > 0.3 else (low, (low + high) / 2)
        return (treated * effects[np.arange(len(arm)), arm]).mean()

    both, first, second = (gain(effects * used) for used in ([1, 1], [1, 0], [0, 1]))
    result = hd.targeting(three_arms, cost={"1": 1, "2": 2}, budget=0.3)
    assert covers(result, [both, 0.3, both - 0.3, both - first, 0.15, both - 0.15, both - second])
    assert result.allocation.iloc[0] @ costs == pytest.approx(0.3)
    assert "beside giving arm 1 at random" in result.finding


def test_an_offer_costs_only_where_it_is_taken_up():
    data = trial(8000, take_up=0.5)
    fit, net = fit_of(data, received="received", M=2, **LINEAR), data["true_complier"] * data["x1"]
    truth = [net.clip(0).mean(), (-net).clip(0).mean()]
    assert covers(hd.policy_tree(fit, 1, cost=1), truth)
    assert estimates(hd.targeting(fit, 1)).tail(2).tolist() == pytest.approx(truth, abs=0.1)
    with pytest.raises(hd.InputError, match="`budget` is not supported with `received`"):
        hd.targeting(fit, budget=0.2)


def test_take_up_alone_makes_no_curve():
    data = trial(4000, take_up=0.5, heterogeneity=0, average_effect=3)
    fit = given_fit(data, data["x1"], received="received")
    assert hd.targeting(fit).tidy().set_index("term")["p_value"]["autoc"] > 0.01
    assert hd.targeting(fit, received=False).tidy().set_index("term")["p_value"]["autoc"] < 1e-6
    with pytest.raises(hd.InputError, match="cost of an offer"):
        hd.targeting(fit, 1, received=False)


@pytest.mark.parametrize("design", [{"confounding": 0.7}, {"horizon": 2}])
def test_gains_are_right_under_confounding_and_censoring(design):
    data = trial(3000, average_effect=0, **design)
    declared = {"observational": True} if "confounding" in design else {"event": "event", "horizon": 2}
    fit, effect = fit_of(data, M=2, **LINEAR | declared), data["true_effect"]
    tree, treated = hd.policy_tree(fit, 1), hd.allocate(fit, data)["arm"]
    gain = (effect * tree.predict(data)).mean()
    assert covers(tree, [gain, gain - effect.mean()])
    assert min(gain, (effect * treated).mean()) > 0.8 * effect.clip(0).mean()
    gain = (effect * hd.allocate(fit, data, budget=0.2)["arm"]).mean()
    assert covers(hd.targeting(fit, budget=0.2), [gain, 0.2 * effect.mean(), gain - 0.2 * effect.mean()])


def test_rows_without_counterparts_widen_the_gains():
    fit = hd.cate("y", "d", ["x1", "x2"], data := trial(2000, confounding=3), algorithm="lm", seed=1, progress=False)
    unknown = fit.no_counterpart.mean() * data["y"].std(ddof=0)
    for result in (hd.policy_tree(fit, 1), hd.targeting(fit, budget=0.5)):
        assert result.tidy()["std_error"][0] > unknown > 0.1


@pytest.mark.parametrize(
    ("cost", "said"),
    [(-9, "treating everyone, which gains .* beside treating nobody"), (9, "treating nobody, which gains")],
)
def test_a_policy_that_treats_all_alike_says_so(cost, said):
    data = trial()
    result = hd.targeting(given_fit(data, np.append(2 * cost, data["x1"][1:])), cost)
    assert re.search(f"comes to {said}", result.finding) and not any(
        "`policy-" in caution for caution in result.cautions
    )


def test_the_assumption_uses_the_outcomes_label(three_arms):
    result = hd.targeting(three_arms, budget=0.2).with_labels({"y": "Income"})
    assert "Higher values of Income" in repr(result) and "Higher values of Income" in result.finding


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 25}, "such as 0.25"),
        ({"budget": 0}, "above 0"),
        ({"budget": "25%"}, "above 0"),
        ({"budget": 1, "cost": -1}, "negative"),
        ({"budget": 1, "cost": 0}, "all zero"),
        ({"cost": float("nan")}, "`cost` must be"),
        ({"cost": [1, 2]}, "for each arm"),
        ({"cost": {1: 1}}, "none for '2'"),
        ({"cost": {1: 1, "1": 2, 2: 1}}, "twice"),
        ({"cost": {1: 1, 2: 1, 3: 1}}, "Unknown arm"),
        ({"cost": {0: 1, 1: 1, 2: 1}}, "beyond the control"),
        ({"cost": "d"}, "what was spent"),
        ({"cost": np.append(np.nan, np.ones(5999))}, "missing in 1"),
    ],
)
def test_refusals(three_arms, options, message):
    with pytest.raises(hd.InputError, match=message):
        hd.targeting(three_arms, **options)
