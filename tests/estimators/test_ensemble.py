"""The main job, and the faults of ensembleHTE 0.3.1 that it must not share."""

import gc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import lsq_linear
from sklearn.base import BaseEstimator, RegressorMixin
from trials import LINEAR, SMALL_FOREST, X, estimates, fit_of, given_fit, same_bits, trial

import hte_dask as hd
from hte_dask.base.seeds import Key
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.trial import Trial
from hte_dask.estimators.ensemble.graph import Job, repetition_graph
from hte_dask.estimators.ensemble.planning import plan_hte
from hte_dask.estimators.ensemble.weights import convex_mix
from hte_dask.learners.sample import Sample
from hte_dask.stats.design import Design

MICROCREDIT_X = ["css_creditscorefinal", "lower_window", "own_anybus", "max_yearsinbusiness", "css_assetvalue"]


def test_gates_recover_the_true_group_effects():
    fit = fit_of(trial(4000), learner_params={"grf": {"n_trees": 100}})
    table = hd.gates(fit).tidy().set_index("term")
    truth = pd.Series({"group_1": -0.091, "group_2": 1, "group_3": 2.091, "all": 1})
    assert ((table["estimate"] - truth) / table["std_error"])[truth.index].abs().max() < 3
    assert estimates(hd.blp(fit))["beta2"] == pytest.approx(1, abs=0.25)
    assert hd.gates(fit).joint_test.p_value < 1e-10
    differences = hd.clan(fit).tidy().query("term == 'top-bottom'").set_index("variable")["estimate"]
    assert differences["x1"] > 2 and abs(differences["x3"]) < 0.4


def test_microcredit_average_effect(real_data):
    options = {"Y": "exp_yrly_end", "D": "treat", "X": MICROCREDIT_X}
    fit = fit_of(real_data("microcredit.csv"), prop_score="prop_score", M=5, **options)
    beta1 = hd.blp(fit).tidy().iloc[0]
    assert abs(beta1["estimate"] + 2244) < beta1["std_error"]
    assert beta1["std_error"] == pytest.approx(4318, rel=0.1)
    with pytest.raises(hd.InputError, match=r"covariates predict the treatment.*prop_score"):
        fit_of(real_data("microcredit.csv"), **options)


def test_microcredit_prediction(real_data):
    data = hd.read_data(real_data("microcredit.rda"))
    fit = hd.ensemble_pred(
        "bank_profits_pp ~ css_creditscorefinal + own_anybus + css_assetvalue + age + gender + hhinc_yrly_base",
        data=data,
        train_idx=(data["treat"] == 1) & (data["loan_size"] > 0),
        M=4,
        seed=1,
        progress=False,
    )
    found = estimates(fit)
    assert found["r_squared"] == pytest.approx(0.21, abs=0.03)
    assert found["rmse"] == pytest.approx(15.2, abs=0.3)
    assert found["beta"] == pytest.approx(0.98, abs=0.06)
    assert found["top-bottom"] == pytest.approx(17.2, abs=1.6)


def test_cores_do_not_change_a_bit_but_the_seed_does():
    one = fit_of(trial(), n_cores=1, M=8)
    assert same_bits(one, fit_of(trial(), n_cores=2, M=8))
    assert not same_bits(one, fit_of(trial(), seed=2, M=8))


def test_a_drawn_seed_is_recorded():
    fit = fit_of(trial(), seed=None, **LINEAR)
    assert same_bits(fit, fit_of(trial(), seed=fit.seed, **LINEAR))


def test_a_repetition_is_a_subgraph_with_a_task_per_fold_and_learner():
    run = plan_hte("y", "d", X, trial(), K=4, algorithms=["lm", "grf"])
    tasks = repetition_graph(Job(None, run.options), [(0, Key(1, 0))]).tasks
    names = [name.rsplit("-", 1)[0] for name, _ in tasks]
    assert names == ["folds", *["fit-lm", "fit-grf"] * 4, "ensemble", "write"]
    assert [len(task.dependencies) for task in tasks.values()] == [0, *[1] * 8, 9, 1]


def test_weights_match_bounded_least_squares():
    rng = np.random.default_rng(0)
    n = 400
    scores, baselines, p = rng.normal(size=(n, 3)), rng.normal(size=(n, 2)), rng.uniform(0.3, 0.7, n)
    d, second = 1.0 * (rng.random(n) < p), np.arange(n) % 2
    y = baselines[:, 0] + d * (scores @ [1, 0.5, -1]) + rng.normal(size=n)
    mix = convex_mix(
        Trial(Sample(scores, y), Assignment("d", ("0", "1"), d, p, Design(), "given")),
        scores,
        baselines,
        2.0,
        np.ones(n, bool),
        second,
    )

    design = np.column_stack([np.ones(n), d - p, baselines, (d - p)[:, None] * scores])
    root = (p * (1 - p))[second == 1] ** -0.5
    bounds = ([-np.inf] * 4 + [0] * 3, np.inf)
    best = lsq_linear(design[second == 1] * root[:, None], y[second == 1] * root, bounds, "bvls").x[4:]
    assert best[2] == 0
    np.testing.assert_allclose(mix.values[second == 0], 2 + scores[second == 0] @ best / best.sum())


@pytest.mark.parametrize("strategy", ["cv", "average", "unconstrained"])
@pytest.mark.parametrize(("baseline", "width"), [("ensemble", 1), ("all", 2), ("none", 0)])
def test_strategies_and_baselines(strategy, baseline, width):
    data = trial(900, average_effect=0)
    options = {"algorithms": ["lm", "grf"], "metalearner": "t", "M": 1}
    fit = fit_of(data, ensemble_strategy=strategy, store_baseline=baseline, **options)
    assert np.corrcoef(hd.ite(fit)[0], data["true_effect"])[0, 1] > 0.7
    assert fit.slots[0].read().get("baseline", np.empty(0)).size == 900 * width
    assert estimates(hd.gates(fit))["top-bottom"] > 1


def test_results_scale_with_the_outcome():
    data = trial()
    plain, rescaled = (hd.gates(fit_of(data.assign(y=data["y"] * k + 1e7 * (k > 1)), **LINEAR)) for k in (1, 1000))
    np.testing.assert_allclose(estimates(rescaled), 1000 * estimates(plain), rtol=1e-6)


def test_ways_of_naming_the_data_agree():
    data = trial()[["y", "d", *X]].assign(id=range(300))
    named = fit_of(data, **LINEAR)
    assert same_bits(named, fit_of(data, Y="y ~ . - id", D=None, treatment="d", X=None, **LINEAR))
    assert same_bits(named, fit_of(data, X=set(X), **LINEAR))
    assert same_bits(named, fit_of(data.set_axis(["y", "d", 0, 1, 2, "id"], axis=1), X=[0, 1, 2], **LINEAR))
    assert same_bits(named, fit_of(None, Y=data["y"], D=data["d"].to_numpy(), X=data[X].to_numpy(), **LINEAR))


def test_training_rows_as_mask_positions_or_column():
    data = trial().assign(surveyed=np.arange(300) % 4 > 0)
    data.loc[~data["surveyed"], "y"] = np.nan
    fits = [fit_of(data, train_idx=rows) for rows in ("surveyed", data["surveyed"], np.flatnonzero(data["surveyed"]))]
    assert same_bits(fits[0], fits[1]) and same_bits(fits[0], fits[2])
    assert np.isfinite(hd.ite(fits[0])).all(axis=None)
    assert "Trained on 225 of 300 rows; analysed 225 (the training rows)" in " ".join(hd.gates(fits[0]).notes)
    with pytest.raises(hd.InputError, match=r"'y' is missing in 75 .*subset="):
        hd.gates(fits[0], subset="all")


def test_rows_by_conditions():
    data = trial().assign(region=["North", "south", "west"] * 100, y=lambda f: f["y"].mask(f.index < 30))
    conditions = {"region": ["north", "west"], "x1": {"above": -1, "at_most": 2}, "y": {"missing": False}}
    expected = (data["region"] != "south") & data["x1"].between(-1, 2) & (data.index >= 30)
    assert fit_of(data, train_idx=conditions, **LINEAR).study.train.tolist() == expected.tolist()
    assert fit_of(data, train_idx="complete", **LINEAR).study.train.tolist() == list(data.index >= 30)
    with pytest.raises(hd.InputError, match="'region' has no 'east'"):
        fit_of(data, train_idx={"region": "east"})


def test_panels_stay_whole_and_use_the_t_distribution():
    data = trial().assign(person=np.arange(300) // 3, village=np.arange(300) // 30)
    fit = fit_of(data, individual_id="person", se_cluster_id="village")
    assert (pd.Series(fit.slots[0].read()["fold"]).groupby(data["person"]).nunique() == 1).all()
    result = hd.blp(fit)
    row = result.tidy().iloc[0]
    assert (row["conf_high"] - row["estimate"]) / row["std_error"] == pytest.approx(2.262, abs=1e-3)
    assert "only 10 clusters" in repr(result)


def test_folds_are_balanced_by_a_column():
    data = trial().assign(site=np.arange(300) // 12)
    fold = fit_of(data, balance_folds_by=["site"], **LINEAR).slots[0].read()["fold"]
    counts = pd.crosstab([data["site"], data["d"]], fold)
    assert (counts.max(axis=1) - counts.min(axis=1)).max() <= 1


def test_a_temporary_store_goes_with_its_fit():
    fit = fit_of(trial(), **LINEAR)
    path = fit.store
    assert path.exists()
    del fit
    gc.collect()
    assert not path.exists()


def test_ite_picks_repetitions():
    fit = fit_of(trial(), **LINEAR)
    pd.testing.assert_frame_equal(hd.ite(fit, repetitions=[2, 0]), hd.ite(fit)[[2, 0]])
    with pytest.raises(hd.InputError, match="from 0 to 2"):
        hd.ite(fit, repetitions=[3])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"Y": "yy"}, "Unknown column for `Y`: 'yy'. Did you mean 'y'"),
        ({"d": 1}, {}, "'d' has only one arm"),
        ({"y": 3}, {}, "'y' is 3 in every row"),
        ({"x1": np.inf}, {}, "'x1' has 300 infinite"),
        ({"x1": [f"p{i}" for i in range(300)]}, {}, "'x1' .* looks like an identifier"),
        ({"x1": lambda data: data["y"]}, {}, "'x1' repeats the outcome"),
        ({"d": np.arange(300) < 4}, {}, "4 treated row.*too few for 3 fold"),
        ({}, {"X": ["x1", "d"]}, "treatment 'd' is also among the covariates"),
        ({}, {"prop_score": 1.0}, "strictly between 0 and 1"),
        ({}, {"prop_score": 0.2}, "`prop_score` averages 0.200"),
        ({}, {"K": 1}, "`K` should be greater than or equal to 2"),
        ({}, {"M": 10**7}, "limit of 1,000,000"),
        ({}, {"seed": -1}, "seed must be"),
        ({}, {"n_cores": 0}, "`n_cores` must be"),
        ({}, {"metalearner": "q"}, "`metalearner` should be 'r'"),
        ({}, {"algorithms": ["xgbost"]}, "Did you mean 'xgboost'"),
        ({}, {"learner_params": {"grf": {"num_trees": 5}}}, "Did you mean 'n_trees'"),
        ({}, {"learner_params": {"gbm": {}}}, "`learner_params` is for 'gbm'"),
        ({}, {"tune": True, "tune_params": {"trails": 3}}, "Did you mean 'trials'"),
        ({}, {"tune_params": {"trials": 3}}, "no effect without `tune=True`"),
        ({}, {"tune": True, "tune_params": {"search_space": {"gbm": {}}}}, "`search_space` is for 'gbm'"),
        ({}, {"task_type": "classif"}, "needs a 0/1 outcome"),
        ({}, {"train_idx": [5, 300]}, "positions from 0 to 299"),
        ({}, {"Y": "y ~ log(x1)", "X": None}, "only lists columns"),
        ({}, {"Y": "y ~ . - true_efect", "X": None}, "Did you mean 'true_effect'"),
    ],
)
def test_mistakes_stop_before_any_store_exists(tmp_path, change, options, message):
    with pytest.raises(hd.InputError, match=message):
        fit_of(trial().assign(**change), store=tmp_path / "store", **options)
    assert not list(tmp_path.iterdir())


def test_a_job_past_the_memory_is_refused():
    with pytest.raises(hd.InputError, match=r"needs about .* of memory.*n_cores"):
        fit_of(trial(), n_cores=10**9)


class FailsLater(RegressorMixin, BaseEstimator):
    calls = 0

    def __init__(self, raises=True):
        self.raises = raises

    def fit(self, X, y):
        FailsLater.calls += 1
        self.level_ = 0 if FailsLater.calls <= 30 else 1 / 0 if self.raises else np.nan
        return self

    def predict(self, X):
        return X[:, 0] + self.level_


@pytest.mark.parametrize(("raises", "cause"), [(True, "ZeroDivisionError"), (False, "it returned .* NaN")])
def test_a_failing_learner_is_named_and_finished_repetitions_stay(tmp_path, raises, cause):
    FailsLater.calls = 0
    with pytest.raises(hd.LearnerError, match=rf"'FailsLater' failed in fold \d of repetition \d+: {cause}"):
        fit_of(trial(), **LINEAR | {"algorithms": [FailsLater(raises)]}, M=20, n_cores=1, store=tmp_path / "s")
    status = hd.status(tmp_path / "s")
    assert status.done and status.missing and not status.damaged


def test_clustered_clan_reports_the_groups_own_means():
    data = trial().assign(age=lambda frame: 40 + frame["x3"], person=np.arange(300) // 2)
    table = hd.clan(given_fit(data, data["x1"], n_folds=1, individual_id="person"), ["age"])
    bottom = data["x1"] <= data["x1"].quantile(1 / 3)
    assert estimates(table)["bottom"] == pytest.approx(data["age"][bottom].mean())


def three_arms(n=3000):
    rng = np.random.default_rng(0)
    data = trial(n).assign(arm=rng.choice(["cash", "control", "training"], n))
    effect = data["arm"].map({"cash": 1, "control": 0, "training": 10})
    return data.assign(y=effect + rng.normal(size=n), y2=2 * effect + rng.normal(size=n), d=1 * (data["arm"] == "cash"))


def test_gates_uses_another_treatment_on_an_effect_fit():
    data = three_arms()
    fit = fit_of(data, D="arm", treated="cash", control="control", **LINEAR)
    other = hd.gates(fit, treatment="arm", treated="training", control="control")
    assert estimates(other)["all"] == pytest.approx(10, abs=0.2)
    with pytest.raises(hd.InputError, match="another arm could count as controls"):
        hd.gates(fit, treatment=data["arm"] == "training")


def test_another_treatment_needs_its_propensity_when_the_fits_own_varies():
    data = trial().assign(p=np.tile([0.4, 0.6], 150), other=np.arange(300) % 3 == 0)
    with pytest.raises(hd.InputError, match="Give it as `prop_score=`"):
        hd.gates(fit_of(data, prop_score="p", **LINEAR), treatment="other")


def test_another_treatment_that_follows_the_covariates_needs_its_propensity():
    data = trial(900).assign(other=lambda frame: frame["x1"] + frame["y"] > 0)
    with pytest.raises(hd.InputError, match="covariates predict the treatment 'other'"):
        hd.gates(fit_of(data, **LINEAR), treatment="other")


def test_a_third_arm_never_counts_as_controls():
    data = three_arms()
    fit = fit_of(data, train_idx=data["arm"] != "training", **LINEAR)
    assert estimates(hd.gates(fit))["all"] == pytest.approx(1, abs=0.2)
    assert estimates(hd.gates(fit, outcome="y2"))["all"] == pytest.approx(2, abs=0.2)
    assert hd.ite(fit).mean(axis=None) == pytest.approx(1, abs=0.2)


def test_gates_work_on_combined_fits():
    parts = [fit_of(trial(), seed=seed, **LINEAR) for seed in (1, 2)]
    mean = (estimates(hd.gates(parts[0])) + estimates(hd.gates(parts[1]))) / 2
    np.testing.assert_allclose(estimates(hd.gates(hd.combine_ensembles(*parts))), mean)


def test_a_constant_effect_of_five_gives_effects_near_five():
    effects = hd.ite(fit_of(trial(900, average_effect=5, heterogeneity=0)))
    np.testing.assert_allclose(effects.mean(), 5, atol=0.3)
    assert effects.std().max() < 0.6


def test_an_overfitting_learner_leaves_the_r_learner_something_to_fit():
    data = trial(1200)
    deep = {"xgboost": {"max_depth": 8, "learning_rate": 0.5, "min_child_weight": 0}, **SMALL_FOREST}
    effects = hd.ite(fit_of(data, algorithms=["xgboost"], learner_params=deep, M=1))[0]
    assert np.polyfit(data["true_effect"], effects, 1)[0] > 0.5


def test_tied_scores_are_not_grouped_by_row_order():
    data = trial(3000).assign(female=np.arange(3000) % 2).sort_values("d")
    fit = fit_of(data, X=["female"], M=5)
    shares = estimates(hd.clan(fit, ["d"], n_groups=5))
    assert abs(shares["top"] - 0.5) < 0.06 and abs(shares["bottom"] - 0.5) < 0.06
    assert np.isfinite(hd.gates(fit, n_groups=5).tidy().drop(columns=["term", "control_mean"])).all(axis=None)


def test_a_constant_prediction_has_no_slope_and_says_why():
    result = hd.blp(fit_of(trial(), **LINEAR | {"metalearner": "s"}))
    assert np.isnan(estimates(result)["beta2"]) and np.isfinite(estimates(result)["beta1"])
    assert "prediction is constant" in repr(result)


@pytest.mark.parametrize(("column", "role"), [("y", "outcome"), ("d", "treatment")])
def test_the_outcome_or_treatment_is_no_control(column, role):
    with pytest.raises(hd.InputError, match=f"control '{column}' repeats the {role}"):
        hd.gates(fit_of(trial(), **LINEAR), controls=["x1", column])


def test_an_empty_group_suggests_other_cuts():
    data = trial()
    with pytest.raises(hd.InputError, match=r'empty in repetition 0.*group_on="analysis"'):
        hd.gates(given_fit(data, data["x1"]), subset=data["x1"] > 0.8)


def test_gates_joint_test_sizes_and_control_means_match_statsmodels():
    data = trial(heterogeneity=0.2)
    result = hd.gates(given_fit(data, data["x1"], n_folds=1, prop_score=0.5))
    group = pd.qcut(data["x1"], 3, labels=False)
    model = sm.OLS(data["y"], sm.add_constant(np.eye(3)[group] * (data[["d"]].to_numpy() - 0.5))).fit(cov_type="HC1")
    expected = model.wald_test([[0, 1, -1, 0], [0, 0, 1, -1]], use_f=False, scalar=True)
    assert result.joint_test.p_value == pytest.approx(expected.pvalue)
    assert result.tidy()["size"].tolist() == [100, 100, 100, 200, 300, 300]
    np.testing.assert_allclose(result.tidy()["control_mean"][:3], data["y"][data["d"] == 0].groupby(group).mean())


def test_clan_reports_levels_and_leaves_out_missing_values_per_variable():
    data = trial().assign(region=np.tile(["north", "south"], 150), income=lambda f: f["x2"].mask(f.index % 10 == 0))
    result = hd.clan(given_fit(data, data["x1"]), ["region", "income"])
    overall = result.tidy().query("term == 'all'").set_index("variable")
    assert overall["estimate"].to_dict() == pytest.approx(
        {"region=north": 0.5, "region=south": 0.5, "income": data["income"].mean()}
    )
    assert overall["std_error"]["income"] == pytest.approx(data["income"].sem(), rel=1e-3)
    assert result.missing == {"income": 30}


def test_a_reversed_ranking_is_explained():
    data = trial(900)
    assert "no reason to reverse" in " ".join(hd.gates(given_fit(data, -data["x1"])).notes)
    assert "no reason to reverse" not in " ".join(hd.gates(given_fit(data, data["x1"])).notes)


@pytest.mark.parametrize(
    ("predictions", "folds", "message"),
    [
        (np.zeros(299), np.zeros(299), "299 values, but the data have 300"),
        (np.full(300, np.nan), np.zeros(300), "300 missing"),
        (np.zeros((300, 2)), np.zeros(300), "as many repetitions"),
        (np.zeros(300), np.full(300, 0.5), "whole numbers"),
    ],
)
def test_bad_predictions_are_refused(predictions, folds, message):
    with pytest.raises(hd.InputError, match=message):
        hd.from_predictions(predictions, folds, data=trial(), Y="y", D="d")


def test_a_real_reversal_in_another_arm_is_not_dismissed():
    data = trial(1500).assign(d=np.random.default_rng(0).permutation(1500) % 3)
    data["y"] = data["x1"] * data["d"].map({0: 0, 1: 1, 2: -1}) + data["x3"]
    result = hd.gates(fit_of(data, X=["x1"], treated=1, control=0), treatment="d", treated=2, control=0)
    assert estimates(result)["top-bottom"] < -1.5 and "no evidence" not in " ".join(result.notes)


def test_the_average_effect_leaves_every_error_as_it_is():
    data = trial()
    plain, shifted = (
        hd.blp(
            fit_of(data.assign(y=data["y"] + k * data["d"]), algorithms=["lm"], r_learner="lm", learner_params=None)
        ).tidy()
        for k in (0, 3)
    )
    np.testing.assert_allclose(
        shifted[["estimate", "std_error"]], plain[["estimate", "std_error"]] + np.array([[3, 0], [0, 0]]), atol=0.003
    )
