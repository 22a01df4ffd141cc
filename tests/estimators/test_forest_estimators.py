import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import hte_dask as hd
from hte_dask.base.errors import InputError


def trial(n=800, seed=0):
    """Confounded by `age`, with an effect of 2 in the south and 0 elsewhere."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.random(n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "region": rng.choice(["north", "south", "west"], n),
        },
        index=np.arange(n) * 2,
    )
    p = 0.2 + 0.6 * X["age"]
    d = 1 * (rng.random(n) < p)
    return X, 3 * X["age"] + 2 * d * (X["region"] == "south") + 0.5 * rng.normal(size=n), d, p


X, Y, D, P = trial()


@pytest.fixture(scope="module")
def forest():
    return hd.CausalForest(300, seed=1).fit(X, Y, D)


def test_effects_and_importance_follow_the_truth(forest):
    assert forest.profile("region")["estimate"].tolist() == pytest.approx([0, 2, 0], abs=0.4)
    assert forest.feature_names_in_[forest.feature_importances_.argmax()] == "region"
    assert forest.feature_importances_.sum() == pytest.approx(1)
    rows = forest.predict_interval()
    assert rows.columns.tolist() == ["estimate", "std_error", "conf_low", "conf_high"]
    assert rows.index.equals(X.index)
    assert (rows["estimate"] == forest.predict()).all()


@pytest.mark.parametrize("options", [{}, {"variance": "jackknife"}, {"split": "propensity"}, {"orthogonalize": False}])
def test_standard_errors_match_the_spread_over_trials(options):
    rng, found = np.random.default_rng(1), []
    points = rng.random((40, 2))
    for seed in range(15):
        covariates, d = rng.random((300, 2)), rng.integers(0, 2, 300)
        fitted = hd.CausalForest(600, seed=seed, n_jobs=1, **options)
        found.append(fitted.fit(covariates, d + rng.normal(size=300), d, 0.5).predict_interval(points))
    rows = pd.concat(found)
    assert 0.8 < np.sqrt((rows["std_error"] ** 2).mean() / ((rows["estimate"] - 1) ** 2).mean()) < 1.5
    assert 0.88 < ((rows["conf_low"] < 1) & (rows["conf_high"] > 1)).mean() < 0.999


def test_clusters_widen_the_errors():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(80), 12)
    covariates, d = rng.random((960, 2)), school % 2
    y = rng.normal(size=80)[school] + 0.3 * rng.normal(size=960)
    plain, clustered = (hd.CausalForest(400, seed=1).fit(covariates, y, d, 0.5, c) for c in (None, school))
    means = pd.Series(y).groupby(school).mean()
    expected = np.sqrt(means[::2].var() / 40 + means[1::2].var() / 40)
    assert clustered.average_effect().frame["std_error"][0] == pytest.approx(expected, rel=0.1)
    assert plain.average_effect().frame["std_error"][0] < expected / 2
    assert clustered.predict_interval()["std_error"].mean() > 1.3 * plain.predict_interval()["std_error"].mean()


@pytest.mark.parametrize("known", [True, False])
def test_averages_remove_confounding(known):
    covariates, y, d, p = trial(4000)
    effect = 6 * covariates["age"]
    y = y + d * effect
    effect += 2 * (covariates["region"] == "south")
    fitted = hd.CausalForest(200, seed=1).fit(covariates, y, d, p if known else None)
    truths = {"all": ("ate", d >= 0), "treated": ("att", d == 1), "control": ("atc", d == 0)}
    for target, (term, rows) in truths.items():
        found = fitted.average_effect(target).tidy().iloc[0]
        assert found["term"] == term
        assert abs(found["estimate"] - effect[rows].mean()) < 3 * found["std_error"] < 0.2


def test_schools_agree_with_grf(real_data):
    """The figures are grf's, from `benchmarks/forest_schools.py --trees 1000`."""
    data = hd.read_data(real_data("schoolrct.rda"))
    covariates = data.drop(columns=["outcome.test.score", "treatment", "school"])
    fitted = hd.CausalForest(200, seed=1)
    fitted.fit(covariates, data["outcome.test.score"], data["treatment"], clusters=data["school"])
    found = fitted.average_effect().tidy().iloc[0]
    assert found["estimate"] == pytest.approx(4.341, abs=0.525 / 4)
    assert found["std_error"] == pytest.approx(0.525, rel=0.1)


def test_refinement_lowers_the_error_of_a_sparse_effect_and_leaves_noise_alone():
    rng = np.random.default_rng(0)
    covariates, d, noise = rng.random((3000, 15)), rng.integers(0, 2, 3000), rng.normal(size=3000)
    effect = 6 * covariates[:, 3] * covariates[:, 7]
    plain, refined = (
        hd.CausalForest(300, seed=1, refine=refine).fit(covariates, d * effect + noise, d, 0.5)
        for refine in (False, True)
    )
    assert sorted(refined.favoured_features_) == ["x3", "x7"]
    assert np.mean((refined.predict() - effect) ** 2) < np.mean((plain.predict() - effect) ** 2)
    assert hd.CausalForest(300, seed=1).fit(covariates, d + noise, d, 0.5).favoured_features_ == []


@pytest.mark.parametrize("variance", ["little_bags", "jackknife"])
def test_threads_change_nothing(variance):
    data = trial(2500)[:3]
    one, three = (hd.CausalForest(151, seed=2, n_jobs=n, variance=variance).fit(*data) for n in (1, 3))
    assert one.predict_interval().equals(three.predict_interval())


def test_units_of_the_outcome_change_nothing(forest):
    rescaled = clone(forest).fit(X, Y * 1e-9, D).predict_interval()
    np.testing.assert_allclose(rescaled * 1e9, forest.predict_interval(), atol=1e-6)


def test_columns_are_matched_by_name(forest):
    assert (forest.predict(X.assign(extra=1).iloc[:, ::-1]) == forest.predict(X)).all()
    assert forest.predict_interval(X[3:4]).to_numpy() == pytest.approx(forest.predict_interval(X)[3:4].to_numpy())
    with pytest.raises(InputError, match="income"):
        forest.predict(X.drop(columns="income"))


def test_one_covariate_may_be_a_series():
    fitted = hd.RegressionForest(50, seed=1).fit(X["age"], Y)
    assert fitted.predict_interval(X["age"]).equals(fitted.predict_interval(X[["age"]]))
    with pytest.raises(InputError, match="Did you mean 'age'"):
        fitted.plot("ages")


def test_a_saved_forest_predicts_the_same_in_a_new_process(forest, tmp_path):
    (tmp_path / "saved").write_bytes(pickle.dumps((forest, X)))
    code = "import pickle; f, X = pickle.load(open('saved', 'rb')); f.predict_interval(X).to_pickle('rows')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert pd.read_pickle(tmp_path / "rows").equals(forest.predict_interval(X))


def test_a_drawn_seed_repeats_the_fit():
    first = hd.RegressionForest(20).fit(X, Y)
    assert (hd.RegressionForest(20, seed=first.seed_).fit(X, Y).predict(X) == first.predict(X)).all()


def test_regression_forest_works_in_scikit_learn():
    assert cross_val_score(hd.RegressionForest(50, seed=1), X, Y, cv=2).min() > 0.5
    weighted = hd.RegressionForest(50, seed=1).fit(X, D, sample_weight=D * 1e6 + 1)
    assert weighted.predict(X).min() > 0.999
    with pytest.raises(InputError, match="sample_weight must be"):
        weighted.fit(X, Y, sample_weight=D - 1)
    with pytest.raises(NotFittedError):
        hd.RegressionForest().predict(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_trees": 10}, "10 trees are too few for intervals"),
        ({"sample_fraction": 0.7}, "sample_fraction of 0.5 or less"),
        ({"variance": "jacknife"}, "Did you mean 'jackknife'"),
        ({"split": "gini"}, "Unknown split"),
        ({"refine": "no"}, "refine must be true or false"),
        ({"n_jobs": 0}, "n_jobs must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        hd.CausalForest(**{"n_trees": 50, **options}).fit(X, Y, D).predict_interval(X)


def test_rows_that_every_tree_drew_are_an_error():
    with pytest.raises(InputError, match=r"Too few of the 3 trees.*Raise `n_trees`"):
        hd.CausalForest(3, seed=1).fit(X, Y, D).predict()


def test_too_few_clusters_are_an_error():
    with pytest.raises(InputError, match="1 treated cluster"):
        hd.CausalForest(50).fit(X, Y, D, clusters=D)


def test_no_overlap_is_an_error_and_poor_overlap_a_warning():
    with pytest.raises(InputError, match="no overlap between the arms"):
        hd.CausalForest(50, seed=1).fit(X, Y, X["age"] > 0.5)
    with pytest.warns(UserWarning, match="Poor overlap"):
        fitted = hd.CausalForest(100, seed=1).fit(X, Y, D * (X["region"] != "west"))
    assert np.isfinite(fitted.predict_interval()).all(axis=None)
    assert "Poor overlap" in repr(fitted.average_effect())


def test_the_one_call_analysis_predicts_further_arms_without_training_on_them():
    arm = np.where(np.arange(len(X)) < 50, "other", np.where(D == 1, "drug", "placebo"))
    data = X.assign(y=Y.where(arm != "other"), arm=arm)
    options = {"treated": "drug", "control": "placebo", "n_trees": 100, "seed": 1}
    result = hd.causal_forest("y", "arm", list(X), data, **options)
    alone = hd.CausalForest(100, seed=1).fit(X[50:], Y[50:], D[50:])
    assert result.tidy()["term"].tolist() == ["ate", "att", "atc"]
    assert result.tidy()["estimate"][0] == alone.average_effect().tidy()["estimate"][0]
    assert result.rows.equals(pd.concat([alone.predict_interval(X[:50]), alone.predict_interval()]))
    assert [label.get_text() for label in result.plot(Figure().subplots()).get_xticklabels()] == [
        "north",
        "south",
        "west",
    ]
    line = result.plot(Figure().subplots(), by="age").lines[0]
    assert (line.get_ydata() == result.forest.profile("age")["estimate"]).all()
