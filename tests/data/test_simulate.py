import numpy as np
import pytest

import hte_dask as hd

N = 200_000


def gap(data, values, arm=1):
    return values[data["d"] == arm].mean() - values[data["d"] == 0].mean()


def test_a_seed_gives_the_released_draws():
    rng = np.random.default_rng(3)
    X, d, noise = rng.standard_normal((50, 2)), 1 * (rng.random(50) < 0.5), rng.standard_normal(50)
    d[rng.random(50) < 1 / 3] = 2
    y = X[:, 1] + X[:, 0] * X[:, 1] / 2 + (d == 1) * (1 + X[:, 0]) + (d == 2) * (1 + X[:, 1]) + noise
    data = hd.simulate_trial(50, 2, arms=3, waves=2, seed=3)
    assert np.array_equal(data["y"], y.repeat(2) + rng.standard_normal(100))
    assert list(data) == ["person", "y", "d", "x1", "x2", "true_effect", "true_effect_2", "wave"]


def test_every_arm_and_outcome_has_its_true_effect():
    data = hd.simulate_trial(N, 3, arms=4, outcomes=2, seed=1)
    assert data["d"].value_counts(normalize=True).to_numpy() == pytest.approx(0.25, abs=0.005)
    for arm, column in enumerate(["true_effect", "true_effect_2", "true_effect_3"], 1):
        top = data[data[column] > 1]
        assert [gap(top, top[y], arm) for y in ("y", "y2")] == pytest.approx([top[column].mean()] * 2, abs=0.05)


def test_the_wald_ratio_is_the_effect_on_compliers_and_the_plain_comparison_is_not():
    data = hd.simulate_trial(N, 2, take_up=0.4, seed=1)
    truth = data["true_effect"][data["true_complier"]].mean()
    assert gap(data, data["received"]) == pytest.approx(0.4, abs=0.01)
    assert gap(data, data["y"]) / gap(data, data["received"]) == pytest.approx(truth, abs=0.06)
    assert np.diff(data.groupby("received")["y"].mean()) > truth + 0.3


@pytest.mark.parametrize("waves", [1, 2])
def test_uncensored_times_show_the_true_effects_and_censoring_only_hides_them(waves):
    whole, data = (hd.simulate_trial(N, 2, horizon=2, censoring=rate, waves=waves, seed=1) for rate in (0, 1))
    assert whole["event"].all()
    assert gap(whole, whole["y"].clip(upper=2)) == pytest.approx(whole["true_effect"].mean(), abs=0.01)
    assert gap(whole, whole["y"] > 2) == pytest.approx(whole["true_probability_effect"].mean(), abs=0.007)
    assert (data["event"] == (data["y"] == whole["y"])).all() and (data["y"] <= whole["y"]).all()


def test_confounding_is_undone_by_the_true_propensity():
    data = hd.simulate_trial(N, 2, confounding=1, seed=1)
    d, p = data["d"], data["true_propensity"]
    assert gap(data, data["y"]) > 1.5
    assert ((d - p) / (p * (1 - p)) * data["y"]).mean() == pytest.approx(1, abs=0.04)


def test_the_designs_combine():
    data = hd.simulate_trial(30, arms=3, outcomes=2, waves=2, take_up=0.5, horizon=1, confounding=1, seed=1)
    assert len(data) == 60 and data.notna().all(axis=None)
    assert {"y2", "event2", "received", "true_probability_effect_2", "true_propensity"} <= set(data)
    with pytest.raises(hd.InputError, match="4 `arms` need `p` >= 3"):
        hd.simulate_trial(p=2, arms=4)
