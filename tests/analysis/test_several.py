"""Several arms and outcomes in one fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from trials import ESTIMATORS, LINEAR, X, fit_of, trial

import hte_dask as hd
from hte_dask.analysis.arms import select_arm_rows
from hte_dask.analysis.records import Repetition
from hte_dask.stats.testing import holm, romano_wolf

SEVERAL = {"Y": ["y", "y2"], "control": 0, "algorithms": ["lm"], "r_learner": "lm", "learner_params": None}
PAIRS = [("y", "1"), ("y", "2"), ("y2", "1"), ("y2", "2")]


@pytest.fixture(scope="module")
def data():
    data = trial(1500, arms=3, outcomes=2)
    return data.assign(y2=data.y2.where(np.arange(1500) % 10 > 0), half=data.x3 > 0, other=data.y - data.x2)


@pytest.fixture(scope="module")
def fit(data):
    return fit_of(data, **SEVERAL)


def keys(table):
    return list(dict.fromkeys(zip(table["outcome"], table["arm"], strict=True)))


def test_each_comparison_is_the_analysis_of_its_own_predictions_and_rows(data, fit):
    table = hd.gates(fit, baseline_as_control=False).tidy()
    assert keys(table) == PAIRS
    folds = np.column_stack([slot.read()["fold"] for slot in fit.slots])
    for outcome, arm in PAIRS:
        effects = hd.ite(fit, arm=arm, outcome=outcome)
        truth = data["true_effect" if arm == "1" else "true_effect_2"]
        assert np.corrcoef(effects[0], truth)[0, 1] > 0.9
        design = {"treated": arm, "control": 0, "train_idx": "complete"}
        alone = hd.gates(hd.from_predictions(effects, folds, data=data, Y=outcome, D="d", **design)).tidy()
        own = table[(table.arm == arm) & (table.outcome == outcome)]
        np.testing.assert_allclose(own[["estimate", "std_error"]], alone[["estimate", "std_error"]])


def test_any_arm_against_any_other(data, fit):
    first, second = (hd.ite(fit, arm=arm, outcome="y") for arm in (1, 2))
    pd.testing.assert_frame_equal(hd.ite(fit, arm=2, control=1, outcome="y"), second - first)
    table = hd.blp(fit, control=1, outcome="y", baseline_as_control=False).tidy().set_index(["arm", "term"])
    forward = hd.blp(fit, arm=1, outcome="y", baseline_as_control=False).tidy()
    np.testing.assert_allclose(table.loc["0", "estimate"], forward["estimate"] * [-1, 1])
    assert abs(table.loc[("2", "beta2"), "estimate"] - 1) < 0.25
    means = data.groupby("d").y.mean()
    level = hd.subgroups(fit.select(2, "y", control=1), np.arange(1500) % 2, baseline_as_control=False).tidy()
    assert level["estimate"].mean() == pytest.approx(means[2] - means[1], abs=0.02)
    assert "2 against 1" in hd.gates(fit, treated=2, control=1, outcome="y").title


@pytest.mark.parametrize(
    "analysis",
    ["blp", "blp_pred", "gavs", "clan", "heterogeneity_test", "projection", "balance", "attrition", "learner_table"],
)
def test_every_analysis_gives_one_table(fit, analysis):
    result = getattr(hd, analysis)(fit)
    table = result.tidy()
    assert keys(table) == PAIRS
    one = getattr(hd, analysis)(fit, arm=2, outcome="y2").tidy()
    shared = one.columns.difference(["p_adjusted", "shape"])
    pd.testing.assert_frame_equal(result.select(arm=2, outcome="y2").tidy()[shared], one[shared])
    if "p_value" in table:
        assert (table["p_adjusted"].fillna(1) >= table["p_value"].fillna(0) - 1e-12).all()
    assert "y2" in repr(pickle.loads(pickle.dumps(result)).for_sharing())


def test_outcome_takes_a_list_in_any_fit(data):
    plain = fit_of(data, treated=1, control=0, **LINEAR)
    assert "arm" not in hd.gates(plain).tidy()
    table = hd.gates(plain, outcome=["y", "other"]).tidy()
    np.testing.assert_array_equal(table["estimate"][6:], hd.gates(plain, outcome="other").tidy()["estimate"])


def test_the_adjustment_follows_the_correlation(data):
    """A copy of an outcome is no second test, and two arms that share their controls are correlated by a half."""
    null = data.assign(y=np.random.default_rng(1).normal(size=1500) + 0.1 * (data.d > 0))
    copied = hd.blp(fit_of(null.assign(y2=2 * null.y), **SEVERAL, treated=1)).tidy()
    np.testing.assert_allclose(copied["p_adjusted"], copied["p_value"], atol=0.008)
    table = hd.blp(fit_of(null, **SEVERAL | {"Y": "y"})).tidy().query("term == 'beta1'")
    z, normal = table["statistic"].abs().max(), stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]], seed=0)
    assert table["p_adjusted"].min() == pytest.approx(1 - normal.cdf([z, z], lower_limit=[-z, -z]), abs=0.008)


@given(st.lists(st.floats(1e-12, 1), min_size=1, max_size=6), st.floats(0, 1))
def test_romano_wolf_lies_between_no_adjustment_and_holm(p, shared):
    p = np.array(p)
    adjusted = romano_wolf(p, shared + (1 - shared) * np.eye(len(p)))
    assert (p <= adjusted).all() and (adjusted <= holm(p)).all()
    assert (np.diff(adjusted[np.argsort(p)]) >= 0).all()


def test_a_store_appends_resumes_and_merges(data, fit, tmp_path):
    def bits(fit):
        return [hd.ite(one).to_numpy().tobytes() for one in fit.comparisons]

    fit_of(data, **SEVERAL, M=2, store=tmp_path / "a", better={"y2": "lower"})
    assert bits(hd.append(tmp_path / "a", 1, progress=False)) == bits(fit)
    (tmp_path / "a/seal/c.0.1").unlink()
    assert bits(fit_of(data, **SEVERAL, store=tmp_path / "a")) == bits(fit)
    assert [one.study.better for one in hd.open_fit(tmp_path / "a").comparisons] == ["higher"] * 2 + ["lower"] * 2
    assert hd.combine_ensembles(tmp_path / "a", fit_of(data, **SEVERAL, seed=2), store=tmp_path / "b").M == 6
    assert keys(hd.blp(tmp_path / "b").tidy()) == PAIRS
    with pytest.raises(hd.StoreError, match="different analysis"):
        fit_of(data, **SEVERAL | {"Y": ["y2", "y"]}, store=tmp_path / "a")


def test_all_comparisons_share_the_clusters_that_any_needs(data):
    """The first site has two rows of arm 2, which makes it small there, and the second has none."""
    site = np.arange(1500) // 100
    kept = (site > 1) | (data.d < 2) | ((site == 0) & (data.groupby("d").cumcount() < 2))
    fit = fit_of(data.assign(site=site, w=1 + data.half)[kept], **SEVERAL, strata="site", weights="w")
    assert len(set(fit.slots[0].read()["fold"][site[kept] == 0])) == 1
    result = hd.blp(fit)
    assert any("[2" in note and "left out: 1" in note for note in result.notes)
    assert result.tidy().query("term == 'beta1'")["estimate"].between(0.7, 1.3).all()
    rows = select_arm_rows(fit, {"outcome": "y"})[1]
    assert set(site[kept][rows.positions]) == set(range(15)) - {1}


def test_the_scores_of_all_arms_are_those_of_all_rows(data, fit):
    source, rows = select_arm_rows(fit, {"outcome": "y", "baseline_as_control": False})
    scores = rows.scores(Repetition.of(source.slots[0].key, source.slots[0].read()))
    means, shares = data.groupby("d").y.transform("mean"), data.d.value_counts(normalize=True)
    for at, arm in enumerate((1, 2)):
        gap = data.y[data.d == arm].mean() - data.y[data.d == 0].mean()
        expected = gap + (data.y - means) * ((data.d == arm) / shares[arm] - (data.d == 0) / shares[0])
        np.testing.assert_allclose(scores[:, at], expected, atol=1e-9)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "ensemble_hte"])
def test_the_other_estimators_stack_their_separate_fits(data, name):
    options = {"seed": 1, "n_cores": 1, "progress": False, "control": 0} | ESTIMATORS[name]
    result = getattr(hd, name)("y + y2 ~ x1 + x2 + x3", "d", data=data[:600], **options)
    alone = getattr(hd, name)("y2", "d", X, data[:600], treated=2, train_idx="complete", **options)
    assert keys(result.tidy()) == keys(hd.gates(result).tidy()) == PAIRS
    pd.testing.assert_frame_equal(result.select(arm=2, outcome="y2").tidy().drop(columns="p_adjusted"), alone.tidy())
    with pytest.raises(hd.InputError, match="Fit again with control='1'"):
        hd.gates(result, control=1)


def test_a_placebo_redraws_each_comparison(fit):
    table = hd.placebo(fit, draws=2, M=2, outcome="y2", n_cores=1, progress=False).tidy()
    assert keys(table) == PAIRS[2:]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, data: hd.ite(fit, arm=1), "Choose one with `outcome=`"),
        (lambda fit, data: hd.ite(fit, outcome="y"), "Choose one with `arm=`"),
        (lambda fit, data: hd.gates(fit, arm=3), "has the arms"),
        (lambda fit, data: hd.gates(fit, arm=0), "other than the control"),
        (lambda fit, data: hd.gates(fit, outcome="other"), "fit.select"),
        (lambda fit, data: hd.gates(fit, treated=[1, 2]), "pools arms"),
        (lambda fit, data: hd.balance(fit, treated=1, armm=1), "armm"),
        (lambda fit, data: fit_of(data, **SEVERAL, prop_score=0.5), "cannot go with several arms"),
        (lambda fit, data: fit_of(data, **SEVERAL, observational=True), "cannot go with several arms"),
        (lambda fit, data: fit_of(data, **SEVERAL | {"Y": "y2"}), "missing in 150"),
        (lambda fit, data: fit_of(data, **SEVERAL | {"D": "other", "control": data.other[0]}), "limit is 20 arms"),
        (lambda fit, data: fit_of(data.assign(y2=1.0), **SEVERAL), "outcome 'y2'"),
        (lambda fit, data: hd.ensemble_pred(["y", "y2"], X, data), "one outcome at a time"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(data, fit, call, message):
    with pytest.raises(hd.InputError, match=message):
        call(fit, data)


def test_hillstrom_and_star_give_their_known_results(real_data):
    quick = {"M": 2, "seed": 1, "algorithms": ["lm"], "r_learner": "lm", "progress": False}
    formula = "visit + spend ~ recency + history + mens + womens + newbie"
    fit = hd.ensemble_hte(formula, "segment", data=real_data("hillstrom.csv.gz"), control="No E-Mail", **quick)
    found = hd.blp(fit).tidy().query("term == 'beta1'")
    assert (abs(found["estimate"] - [0.0766, 0.0452, 0.770, 0.424]) < found["std_error"] / 2).all()
    design = {"control": "regular", "strata": "schoolidk", "se_cluster_id": "schoolidk", "train_idx": "complete"}
    fit = hd.ensemble_hte("readk + mathk ~ gender + lunchk", "stark", data=real_data("STAR.rda"), **design, **quick)
    found = hd.blp(fit).tidy().query("term == 'beta1'").set_index("arm")
    assert (abs(found.loc["small", "estimate"] - [6.6, 8.9]) < found.loc["small", "std_error"] / 2).all()
    assert (found.loc["regular+aide", "p_adjusted"] > 0.3).all()
