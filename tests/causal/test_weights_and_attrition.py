"""Survey weights, missing outcomes, balance and placebo draws."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from trials import ESTIMATORS, LINEAR, X, average, estimate, estimates, fit_of, given_fit, in_blocks, table, trial

import hte_dask as hd
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.attrition import lee_bounds
from hte_dask.causal.trial import load_trial
from hte_dask.stats.design import Design

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def surveyed(n=600):
    """The effect is 1 + x1, and rows with x1 above zero weigh nine times as much."""
    return trial(n).assign(w=lambda frame: np.where(frame["x1"] > 0, 9.0, 1.0) * (1 + frame.index % 3 / 10))


def all_numbers(fit):
    tables = (table(fit), hd.gates(fit), hd.blp(fit), hd.clan(fit), hd.targeting(fit, cost=1))
    return np.concatenate([each.tidy()[["estimate", "std_error"]].to_numpy().ravel() for each in tables])


@every_estimator
def test_weights_give_the_populations_effect(name):
    data = surveyed(3000)
    found = average(estimate(name, data, weights="w"))
    assert abs(found["estimate"] - np.average(data["true_effect"], weights=data["w"])) < 3 * found["std_error"] < 0.35


@every_estimator
def test_neither_the_weights_scale_nor_a_row_without_weight_matters(name):
    data = surveyed().assign(w=lambda frame: frame["w"].mask(frame.index % 10 == 0, 0))
    idle = data["w"] == 0
    changed = data.assign(
        w=1000 * data["w"], y=data["y"].mask(idle, 1e6), d=data["d"].mask(idle, 1), x1=data["x1"].mask(idle, 50)
    )
    expected = all_numbers(estimate(name, data, weights="w"))
    for other in (changed, data[~idle]):
        np.testing.assert_allclose(all_numbers(estimate(name, other, weights="w")), expected, rtol=1e-6, atol=1e-9)


def test_forests_learn_the_weighted_effect_and_ignore_rows_without_weight():
    data = trial(3000, heterogeneity=0).assign(w=np.tile([1.0, 9, 0], 1000))
    y = data["y"] + 2 * data["d"] * (data["w"] == 9) + 1e6 * (data["w"] == 0)
    assert hd.CausalForest(100, seed=1).fit(
        data[X], y, data["d"], 0.5, weights=data["w"]
    ).predict().mean() == pytest.approx(2.8, abs=0.2)
    assert hd.ite(fit_of(data.assign(y=y), weights="w", algorithms=["grf"], ensemble_strategy="average", M=1)).mean(
        axis=None
    ) == pytest.approx(2.8, abs=0.2)
    first, second = (
        hd.RegressionForest(20, seed=1).fit(data[X], each, data["w"]).predict() for each in (y, y.clip(upper=100))
    )
    assert (first == second).all()
    with pytest.raises(hd.InputError, match="`weights` need the default"):
        estimate("causal_forest", data, weights="w", orthogonalize=False)


@pytest.mark.parametrize("clustered", [False, True])
def test_weighted_estimates_equal_statsmodels(clustered):
    data = surveyed(1500).assign(village=np.arange(1500) // 3)
    design = {"weights": "w", "prop_score": 0.5, "se_cluster_id": "village" if clustered else None}
    rule = {"cov_type": "cluster", "cov_kwds": {"groups": data["village"]}} if clustered else {"cov_type": "HC1"}
    result = estimate("cate", data, **design)
    expected = sm.WLS(result.rows["aipw_score"], np.ones(1500), data["w"]).fit(**rule)
    np.testing.assert_allclose(
        average(result)[["estimate", "std_error"]].to_numpy(float), [*expected.params, *expected.bse]
    )

    fit, order = given_fit(data, data["x1"], n_folds=1, **design), data["x1"].sort_values().index
    middle = (data["w"][order].cumsum() - data["w"] / 2) / data["w"].sum()
    members = np.eye(3)[(3 * middle).astype(int)]
    expected = sm.WLS(data["y"], sm.add_constant(members * (data[["d"]].to_numpy() - 0.5)), data["w"]).fit(**rule)
    np.testing.assert_allclose(
        hd.gates(fit).tidy()[["estimate", "std_error"]][:3].T, [expected.params[1:], expected.bse[1:]]
    )
    assert estimates(hd.clan(fit, "x2"))["top"] == pytest.approx(
        np.average(data["x2"], weights=data["w"] * members[:, 2])
    )


def test_weights_that_vary_within_pairs_still_give_the_populations_effect():
    data = in_blocks(6000).assign(w=lambda frame: np.where(frame["x1"] > 0, 9.0, 1.0))
    data["y"] += 2 * data["d"] * (data["x1"] > 0)
    for name in ("ensemble_hte", "tmle"):
        assert average(estimate(name, data, weights="w", strata="block"))["estimate"] == pytest.approx(2.8, abs=0.15)


def with_dropouts(n=3000):
    """The effect is 1. The treated with a high x2 stay, and the controls with one leave; x2 bends the outcome."""
    rng, data = np.random.default_rng(0), trial(n)
    y = 2 * np.abs(data["x2"]) + data["x2"] + data["d"] + rng.normal(size=n)
    return data.assign(
        y=y.where(rng.random(n) < expit(1.5 + (2 * data["d"] - 1) * (data["x2"] ** 2 - 1).clip(upper=2)))
    )


@every_estimator
def test_similar_rows_stand_for_missing_outcomes(name):
    fit = estimate(name, with_dropouts(), missing_outcomes="weight")
    assert abs(average(fit)["estimate"] - 1) < 3 * average(fit)["std_error"] < 0.3
    assert "similar rows stand for them" in " ".join(repr(table(fit)).split())


def test_complete_cases_would_be_biased_there():
    assert estimates(hd.blp(fit_of(with_dropouts(), train_idx="complete", **LINEAR)))["beta1"] > 1.25


def test_missing_binary_outcomes_keep_their_ratios_and_their_store(tmp_path):
    data = with_dropouts(1000).assign(y=lambda frame: (frame["y"] > 2).where(frame["y"].notna()).astype(float))
    assert estimates(estimate("tmle", data, missing_outcomes="weight"))["risk_ratio"] > 1.2
    fit = fit_of(data, missing_outcomes="weight", store=tmp_path / "s", **LINEAR)
    assert hd.blp(tmp_path / "s").tidy().equals(hd.blp(fit).tidy())


@pytest.mark.parametrize("fuller", [0, 1])
def test_lee_bounds_equal_a_hand_computation(fuller):
    """One arm has all 10 outcomes and the other 8, so the first loses its two highest or its two lowest."""
    y, d = np.r_[1:11, 2, 2, 3, 3, 5, 5, 6, 6, np.nan, np.nan], np.repeat([fuller, 1 - fuller], 10)
    data = pd.DataFrame({"y": y, "d": d})
    found = estimates(hd.attrition(given_fit(data, np.arange(20), train_idx="complete")))
    assert found.tolist() == pytest.approx([-0.2, 4.5 - 4, 6.5 - 4] if fuller else [0.2, 4 - 6.5, 4 - 4.5])


def test_lee_bounds_errors_match_their_spread():
    """Over 1,500 draws a standard deviation has a Monte Carlo error of 1.8%."""
    rng, found = np.random.default_rng(0), []
    for fuller in (0, 1):
        for _ in range(1500):
            d = 1.0 * (rng.random(800) < 0.4)
            y = np.where(rng.random(800) < 0.6 + 0.3 * (d == fuller), 5 + 3 * d + rng.normal(size=800), np.nan)
            bounds = lee_bounds(y, Assignment("d", ("0", "1"), d, np.full(800, 0.4), Design(), "given"))
            found.append([bounds.values, bounds.std_error])
        values, errors = np.swapaxes(found[-1500:], 0, 1)
        np.testing.assert_allclose(errors.mean(axis=0), values.std(axis=0), rtol=0.04)


def test_balance_follows_the_design():
    data = in_blocks(600, 20)
    data = data.assign(x3=data["x3"] + 10 * data["block"], tilted=data["x1"] + data["d"] / 2)
    fit = fit_of(data, strata="block", **LINEAR)
    row = hd.balance(fit).tidy().set_index("term").loc["x3"]
    expected = sm.OLS(data["x3"], np.column_stack([data["d"], np.eye(30)[data["block"]]])).fit(cov_type="HC1")
    spread = np.sqrt(data.groupby("d")["x3"].var().mean())
    assert [row["estimate"] * spread, row["statistic"]] == pytest.approx(
        [expected.params.iloc[0], expected.tvalues.iloc[0]]
    )
    assert hd.balance(fit, ["x3", "tilted"]).joint_test.p_value < 1e-3 < 0.01 < hd.balance(fit).joint_test.p_value


def test_the_test_of_balance_holds_its_level_with_clusters():
    """Two Monte Carlo errors of 2.2 points above 5%. Ignoring the clusters would reject most of the time."""
    rng, village, rejections = np.random.default_rng(0), np.arange(300) // 10, 0
    for _ in range(100):
        data = trial().assign(x1=rng.normal(size=30)[village], d=rng.permutation(30)[village] % 2)
        rejections += hd.balance(given_fit(data, village, se_cluster_id=village, X=X)).joint_test.p_value < 0.05
    assert rejections <= 9


@given(st.integers(0, 2**31))
def test_a_redrawn_treatment_keeps_the_design(seed):
    village = np.arange(240) // 4
    data = trial(240).assign(village=village, site=village // 6, d=village % 6 <= village // 6 % 3)
    study = load_trial("y", "d", X, data, 1, strata="site", se_cluster_id="village")
    drawn = pd.Series(Assignment.of(study).redraw(np.random.default_rng(seed)))
    assert (drawn.groupby(village).nunique() == 1).all() and (drawn != data["d"]).any()
    assert (drawn.groupby(data["site"]).sum() == data["d"].groupby(data["site"]).sum()).all()


def test_placebo_draws_reject_rarely_and_the_real_effect_stands_out(tmp_path):
    """Two Monte Carlo errors of 2.8 points above 5%."""
    fit_of(in_blocks(200), strata="block", store=tmp_path / "s", **LINEAR)
    result = hd.placebo(tmp_path / "s", draws=60, progress=False)
    found = result.tidy().set_index("term")
    assert (found["rejection_rate"] <= 0.106).all() and found["p_value"]["beta1"] == 1 / 61
    assert result.statistics["beta1"].std() == pytest.approx(1, abs=0.2)
    assert hd.placebo(tmp_path / "s", 5, n_cores=1, progress=False).statistics.equals(result.statistics[:5])
    with pytest.raises(hd.InputError, match="give `prop_score` or `strata`"):
        hd.placebo(estimate("cate", trial()))


def test_attrition_that_unbalances_the_arms_is_named_as_a_possible_cause():
    data = trial(3000)
    data.loc[(data["d"] == 1) & (data["x1"] > 0.3), "y"] = np.nan
    with pytest.raises(hd.InputError, match=r'covariates predict the treatment.*missing_outcomes="weight"'):
        estimate("ensemble_hte", data, train_idx="complete")
