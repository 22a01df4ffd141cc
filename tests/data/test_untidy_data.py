"""Kinds of input that have broken peer packages, for every estimator."""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from trials import SMALL_FOREST, X, estimates, fit_of, trial

import hte_dask as hd
from hte_dask.learners.registry import NAMES

QUIET = {"seed": 1, "progress": False}
ODD_NAMES = {"y": "dose, mg", "x1": "age [y]", "x2": "a/b", "x3": "größe"}


class Outcome(NamedTuple):
    effects: pd.Series
    average: float
    text: str
    predict: object


def ensemble(data, **roles):
    fit = fit_of(data, M=2, **roles)
    text = f"{fit.summary()}{hd.clan(fit)}"
    return Outcome(hd.ite(fit)[0], estimates(hd.blp(fit))["beta1"], text, lambda new: hd.predict(fit, new))


def stand_alone(function, column, **options):
    def run(data, **roles):
        result = getattr(hd, function)(data=data, **({"Y": "y", "D": "d", "X": X} | QUIET | options | roles))
        predict = getattr(getattr(result, "forest", result), "predict", None)
        return Outcome(result.rows[column], estimates(result)["ate"], repr(result), predict)

    return run


ESTIMATORS = {
    "ensemble": ensemble,
    "cate": stand_alone("cate", "effect", cv_folds=3),
    "tmle": stand_alone("tmle", "effect", cv_folds=3),
    "cre": stand_alone("cre", "effect"),
    "forest": stand_alone("causal_forest", "estimate", n_trees=200),
}


@pytest.fixture(params=ESTIMATORS)
def estimate(request):
    return ESTIMATORS[request.param]


def assert_same(*outcomes):
    for other in outcomes[1:]:
        np.testing.assert_array_equal(other.effects, outcomes[0].effects)
        assert other.average == outcomes[0].average


def assert_sensible(outcome, new_rows):
    assert np.isfinite(outcome.effects).all() and outcome.average == pytest.approx(1, abs=0.6)
    if outcome.predict is not None:
        predictions = outcome.predict(new_rows)
        assert len(predictions) == len(new_rows) and np.isfinite(predictions).all()


def test_missing_covariates(estimate):
    data, new_rows = trial(400), trial(50, seed=1)
    data.loc[::10, "x1"] = new_rows.loc[::10, ["x1", "x2"]] = np.nan
    assert_sensible(estimate(data), new_rows)


@pytest.mark.parametrize(("column", "role"), [("y", "outcome"), ("d", "treatment")])
def test_one_blank_outcome_or_treatment(estimate, column, role):
    data = trial()
    data[column] = data[column].mask(data.index == 17)
    with pytest.raises(hd.InputError, match=f"{role} '{column}' is missing in 1 of"):
        estimate(data)


def test_text_columns_of_any_type(estimate):
    data = trial(400).assign(x3=["rare", *["north", "south", "west"] * 133])
    declared = pd.CategoricalDtype(["west", "unused", "south", "rare", "north"])
    outcomes = [estimate(data.astype({"x3": kind})) for kind in (object, "string", declared)]
    assert_same(*outcomes)
    encodes_new_rows = estimate not in (ESTIMATORS["tmle"], ESTIMATORS["cre"])
    with pytest.warns(UserWarning, match="never saw: 'east'") if encodes_new_rows else nullcontext():
        assert_sensible(outcomes[0], data.head(5).assign(x3="east"))


def test_spellings_of_the_treatment(estimate):
    data = trial()
    plain = [(0.0, 1.0), (False, True), ("no", "Yes")]
    outcomes = [estimate(data.assign(d=data["d"].map(dict(enumerate(pair))))) for pair in plain]
    for pair in [(1, 2), ("placebo", " Drug")]:
        labelled = data.assign(d=data["d"].map(dict(enumerate(pair))))
        with pytest.raises(hd.InputError, match="`treated=`"):
            estimate(labelled)
        outcomes.append(estimate(labelled, treated=pair[1]))
    assert_same(estimate(data), *outcomes)


def rates_of_ten_and_twenty_percent(n):
    data = trial(n)
    return data.assign(y=data.groupby("d").cumcount() % 10 < 1 + data["d"])


def test_a_binary_outcome(estimate):
    outcome = estimate(rates_of_ten_and_twenty_percent(2000))
    assert outcome.average == pytest.approx(0.1, abs=0.02) and outcome.effects.mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("name", NAMES)
def test_a_binary_outcome_with_every_learner(name):
    if name == "bart":
        pytest.importorskip("stochtree")
    params = {
        "grf": SMALL_FOREST["grf"],
        "ranger": {"n_estimators": 10},
        "gbm": {"max_iter": 10},
        "xgboost": {"n_estimators": 15, "learning_rate": 0.3},
    }
    options = {"metalearner": "t", "learner_params": {name: params.get(name, {})}, "prop_score": 0.5, "cv_folds": 2}
    result = hd.cate("y", "d", X, rates_of_ten_and_twenty_percent(2000), algorithm=name, **options, **QUIET)
    assert result.effects.mean() == pytest.approx(0.1, abs=0.02)


def test_one_binary_covariate_and_rows_sorted_by_arm(estimate):
    data = trial(600).assign(female=np.arange(600) % 2).sort_values("d")
    assert_sensible(estimate(data, X=["female"]), data.head())


def test_two_treated_clusters_of_ten(estimate):
    data = trial(400).assign(school=np.arange(400) // 40, d=np.arange(400) < 80)
    try:
        outcome = estimate(data, se_cluster_id="school")
    except hd.InputError as error:
        assert "treated" in str(error) and "cluster" in str(error)
    else:
        assert np.isfinite(outcome.effects).all() and "Caution" in outcome.text


def test_two_treated_clusters_reach_both_training_sets_of_two_folds():
    data = trial(400).assign(school=np.arange(400) // 40, d=np.arange(400) < 80)
    fit = fit_of(data, se_cluster_id="school", K=2, M=10)
    assert all(set(slot.read()["fold"][:80]) == {0, 1} for slot in fit.slots)
    assert "only 2 clusters" in repr(hd.blp(fit))


def test_odd_column_names(estimate):
    data = trial(600, heterogeneity=3)
    odd = estimate(data.rename(columns=ODD_NAMES), Y="dose, mg", X=[ODD_NAMES[name] for name in X])
    assert_same(estimate(data), odd)
    assert "dose, mg" in odd.text and (odd.predict is None or estimate is ESTIMATORS["cate"] or "age [y]" in odd.text)


def test_odd_column_names_in_a_formula_and_a_reopened_store(tmp_path):
    fit_of(trial().rename(columns=ODD_NAMES), Y="`dose, mg` ~ `age [y]` + `a/b` + größe", X=None, store=tmp_path / "s")
    assert hd.clan(hd.open_fit(tmp_path / "s")).tidy()["variable"][:3].tolist() == ["age [y]", "a/b", "größe"]


def test_numbers_spoilt_by_missing_codes(estimate):
    data = trial().assign(x3=(20 + np.arange(300) % 60).astype(object))
    spoilt, blank = data.copy(), data.copy()
    spoilt.loc[[3, 50, 99], "x3"], blank.loc[[3, 50, 99], "x3"] = ["n/a", ".", "N/A"], np.nan
    as_text = spoilt.astype({"x3": str})
    variants = [blank.astype({"x3": float}), spoilt, as_text, as_text.astype({"x3": "category"})]
    assert_same(*map(estimate, variants))
    with pytest.raises(hd.InputError, match=r"'x3' holds numbers, but 1 cell.*'1,5'"):
        estimate(spoilt.replace(".", "1,5"))


def test_own_missing_codes_also_hold_for_new_rows(tmp_path):
    data = trial()
    data.loc[::10, "x1"] = -99
    data.to_csv(tmp_path / "trial.csv", index=False)
    fit_of(hd.read_data(tmp_path / "trial.csv", missing_values=[-99]), store=tmp_path / "s")
    coded, blank = (hd.predict(tmp_path / "s", rows) for rows in (tmp_path / "trial.csv", data.replace(-99, np.nan)))
    pd.testing.assert_series_equal(coded, blank)


@pytest.mark.parametrize("name", ["cate", "cre", "forest"])
def test_own_missing_codes_hold_in_every_prediction(name, tmp_path):
    data = trial(600, heterogeneity=3)
    data.loc[::10, "x1"] = 99
    data.to_csv(tmp_path / "trial.csv", index=False)
    predict = ESTIMATORS[name](hd.read_data(tmp_path / "trial.csv", missing_values=[99])).predict
    np.testing.assert_array_equal(predict(data), predict(data.replace(99, np.nan)))


def test_a_shuffled_filtered_frame(estimate):
    data = trial(400).sample(300, random_state=0).rename(index="p{}".format)
    before = data.copy(deep=True)
    outcome = estimate(data, prop_score=np.full(300, 0.5))
    pd.testing.assert_frame_equal(data, before)
    assert outcome.effects.index.equals(data.index)
    assert_same(outcome, estimate(data.reset_index(drop=True), prop_score=0.5))
    with pytest.raises(hd.InputError, match="another index"):
        estimate(data, prop_score=pd.Series(np.full(300, 0.5)))


def test_the_account_says_what_was_read(estimate, capsys):
    data = trial().assign(x1=lambda f: f["x1"].mask(f.index < 9), x2=7, x3=["a", "b", "c"] * 100)
    estimate(data, se_cluster_id=np.arange(300) // 2, progress=True)
    account = capsys.readouterr().err
    for fact in ("300 rows", "continuous", f"{data['d'].sum()} treated", "Clusters 'se_cluster_id': 150"):
        assert fact in account
    assert "categorical: 'x3'; partly missing: 'x1'; constant: 'x2'" in account


def test_project_star_as_it_is(real_data):
    data = hd.read_data(real_data("STAR.rda"))
    options = {"treated": "small", "control": "regular", "train_idx": "complete", "se_cluster_id": "schoolidk", "M": 1}
    fit = fit_of(data, Y="readk", D="stark", X=["gender", "ethnicity", "birth", "lunchk", "experiencek"], **options)
    means = data.groupby("stark")["readk"].mean()
    assert estimates(hd.blp(fit))["beta1"] == pytest.approx(means["small"] - means["regular"], abs=0.7)


def test_the_school_trial_as_it_is(real_data):
    options = {"D": "treatment", "X": None, "se_cluster_id": "school", "M": 1}
    fit = fit_of(real_data("schoolrct.rda"), Y="outcome.test.score ~ .", **options)
    assert estimates(hd.blp(fit))["beta1"] == pytest.approx(4.3, abs=0.5)


def test_social_pressure_as_it_is(real_data):
    options = {"treated": "Self", "control": "Control", "se_cluster_id": "hh_id", "M": 1}
    fit = fit_of(real_data("social_pressure.csv.gz"), Y="voted", D="treatment", X=["sex", "g2004", "p2004"], **options)
    assert estimates(hd.blp(fit))["beta1"] == pytest.approx(0.048, abs=0.001)
