"""Trials randomised within strata, and controls that are fixed effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from trials import ESTIMATORS, LINEAR, X, average, estimate, estimates, fit_of, given_fit, in_blocks, table, trial

import hte_dask as hd

every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def unequal_sites(n=1800):
    """The effect is 1. Sites with a higher outcome treat more of their people."""
    rng, site = np.random.default_rng(0), np.arange(n) // 150
    share = np.resize([0.2, 0.5, 0.8], 12)[site]
    d = 1 * (pd.Series(rng.random(n)).groupby(site).rank(pct=True) <= share + 1e-9)
    return trial(n).assign(site=site, share=share, d=d, y=10 * share + d + rng.normal(size=n))


@every_estimator
def test_pairs_give_the_precision_of_a_regression_with_pair_effects(name):
    data = in_blocks(1200, spread=2)
    expected = smf.ols("y ~ d + x2 + C(block)", data).fit()
    found, rows = average(estimate(name, data, strata="block")), 2 if name == "cre" else 1
    assert found["std_error"] == pytest.approx(expected.bse["d"] * rows**0.5, rel=0.15)
    assert abs(found["estimate"] - expected.params["d"]) < found["std_error"] * (2 if name == "cre" else 0.7)


@every_estimator
def test_strata_set_the_probabilities_and_are_absorbed(name):
    found = average(estimate(name, unequal_sites(), strata="site"))
    # With noise of variance 1, the variance is the mean of 1 / (p (1 - p)) over the rows.
    assert found["std_error"] == pytest.approx((5.5 / (900 if name == "cre" else 1800)) ** 0.5, rel=0.12)
    assert abs(found["estimate"] - 1) < 3 * found["std_error"]


@pytest.mark.parametrize("metalearner", ["t", "s", "x", "r", "dr"])
def test_strata_neither_confound_nor_shrink_the_effects(metalearner):
    options = {"metalearner": metalearner, "algorithm": "interaction"}
    assert estimate("cate", unequal_sites(), strata="site", **options).effects.mean() == pytest.approx(1, abs=0.2)
    for matched in (False, True):
        data = in_blocks(3000)
        data["x1"] = data["x1"].to_numpy()[data["block"]] if matched else data["x1"]
        effects = estimate("cate", data.assign(y=data["y"] + data["d"] * data["x1"]), strata="block", **options).effects
        assert np.polyfit(data["x1"], effects, 1)[0] == pytest.approx(1, abs=0.15)


def test_the_blp_is_the_regression_with_stratum_effects():
    data = unequal_sites().assign(
        r=lambda frame: frame["d"] - frame["share"], score=lambda frame: frame["x1"] - frame["x1"].mean()
    )
    ours = hd.blp(given_fit(data, data["x1"], n_folds=1, strata="site")).tidy()
    weights = 1 / (data["share"] * (1 - data["share"]))
    expected = smf.wls("y ~ r + r:score + C(site)", data, weights=weights).fit(cov_type="HC1")
    np.testing.assert_allclose(ours[["estimate", "std_error"]].T, [expected.params[-2:], expected.bse[-2:]])


def test_small_strata_stay_whole_and_large_ones_are_dealt_evenly():
    data = pd.concat([in_blocks(120, 4), in_blocks(180, 60).eval("block = block + 100")], ignore_index=True)
    fit = fit_of(data, strata="block", **LINEAR)
    fold, small = pd.Series(fit.slots[0].read()["fold"]), data["block"] < 100
    assert (fold[small].groupby(data["block"]).nunique() == 1).all()
    assert (pd.crosstab([data["block"][~small], data["d"]], fold) == 10).all(axis=None)
    assert hd.blp(fit).dof[0] <= 30 + 180 - 1


def test_several_columns_make_the_strata_and_a_formula_leaves_them_out(tmp_path):
    data = in_blocks(240, 4).assign(site=lambda frame: frame["block"] // 6, wave=lambda frame: frame["block"] % 6)
    by_two = fit_of(
        data.drop(columns="block"), Y="y ~ .", X=None, strata=["site", "wave"], store=tmp_path / "s", **LINEAR
    )
    assert by_two.study.roles["X"] == X
    pd.testing.assert_frame_equal(hd.blp(tmp_path / "s").tidy(), hd.blp(fit_of(data, strata="block", **LINEAR)).tidy())


@every_estimator
def test_complete_rows_leave_out_strata_with_one_arm_and_say_so(name):
    data = in_blocks()
    data.loc[[0, 2, 4], "y"] = np.nan
    with pytest.raises(hd.InputError, match=r"3 of the `strata` \(3 rows\).*train_idx=\"complete\""):
        estimate(name, data, strata="block", train_idx=data["y"].notna())
    fit = estimate(name, data, strata="block", train_idx="complete")
    assert fit.study.train.sum() == 394 and "one arm were left out: 3" in " ".join(repr(table(fit)).split())


def test_a_complete_subset_is_what_complete_training_rows_would_be():
    data = in_blocks(400, 4).assign(later=lambda frame: frame["y"].mask(frame["x3"] > 0.5))
    options = {"score": data["x1"], "n_folds": 1, "strata": "block"}
    subset = hd.blp(given_fit(data, **options), outcome="later", subset="complete")
    trained = hd.blp(given_fit(data, Y="later", train_idx="complete", **options))
    pd.testing.assert_frame_equal(subset.tidy(), trained.tidy())
    assert "outcome is missing in" in " ".join(subset.notes)


def test_controls_with_thousands_of_levels_are_absorbed():
    rng, data = np.random.default_rng(0), trial(9000).assign(school=np.arange(9000) // 3)
    data["y"] += 5 * rng.normal(size=3000)[data["school"]]
    result = hd.blp(given_fit(data, data["x1"], prop_score=0.5), controls=data["school"].astype(str))
    within = data.assign(slope=(data["d"] - 0.5) * (data["x1"] - data["x1"].mean()))[["y", "d", "slope"]]
    within -= within.groupby(data["school"]).transform("mean")
    expected = smf.ols("y ~ 0 + d + slope", within).fit(cov_type="HC0")
    np.testing.assert_allclose(
        result.tidy()[["estimate", "std_error"]].T, [expected.params, expected.bse * (9000 / 5998) ** 0.5]
    )
    assert "as fixed effects of 3,000 levels" in " ".join(result.notes)


def test_the_notes_say_how_each_control_was_coded():
    data = (
        trial()
        .assign(school=np.arange(300) // 30)
        .assign(text=lambda f: f["school"].astype(str), kind=lambda f: pd.Categorical(f["school"]))
    )
    fit = fit_of(data, **LINEAR)
    pd.testing.assert_frame_equal(hd.blp(fit, controls="text").tidy(), hd.blp(fit, controls="kind").tidy())
    assert "school as a number; text as fixed effects of 10 levels" in " ".join(
        hd.blp(fit, controls=["school", "text"]).notes
    )


def test_fixed_effects_that_fix_the_treatment_are_refused():
    data = trial().assign(village=np.arange(300) // 6, d=np.arange(300) // 6 % 2)
    with pytest.raises(hd.InputError, match="never varies within the fixed effects"):
        hd.blp(fit_of(data, se_cluster_id="village", **LINEAR), controls=data["village"].astype(str))


def test_morocco(real_data):
    data = hd.read_data(real_data("morocco.csv.gz"))
    fit = fit_of(data, Y="Y", D="D", X=list(data)[:16], strata="pair", se_cluster_id="village")
    beta1 = hd.blp(fit).tidy().iloc[0]
    assert 1000 < beta1["estimate"] < 1250 and beta1["std_error"] == pytest.approx(360, rel=0.15)
    unadjusted = hd.blp(fit, baseline_as_control=False, se="published").tidy().iloc[0]
    assert unadjusted["estimate"] == pytest.approx(1145, abs=30)


@pytest.mark.parametrize(("outcome", "effect", "error"), [("readk", 6.6, 1.7), ("mathk", 8.9, 2.8)])
def test_star(real_data, outcome, effect, error):
    design = {"treated": "small", "control": "regular", "strata": "schoolidk", "se_cluster_id": "schoolidk"}
    fit = fit_of(
        real_data("STAR.rda"), Y=outcome, D="stark", X=["gender", "ethnicity", "lunchk"], train_idx="complete", **design
    )
    assert estimates(hd.blp(fit))["beta1"] == pytest.approx(effect, abs=error / 3)
    assert hd.blp(fit).tidy()["std_error"][0] == pytest.approx(error, rel=0.15)


def test_a_subset_that_parts_pairs_counts_all_its_rows():
    data = in_blocks(4000).assign(first=np.arange(4000) % 2 == 0)
    fit = fit_of(data.assign(y=data["y"] + 2 * data["d"] * data["first"]), strata="block", **LINEAR)
    beta1 = hd.blp(fit, subset="first").tidy().iloc[0]
    assert abs(beta1["estimate"] - 3) < 3 * beta1["std_error"] < 0.25
