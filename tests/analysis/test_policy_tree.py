"""Policy trees: the rule, its words, its value and its refusals."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trials import ESTIMATORS, LINEAR, estimate, estimates, fit_of, given_fit, in_blocks, trial

import hte_dask as hd
from hte_dask.analysis.arms import select_arm_rows
from hte_dask.analysis.tree_questions import Questions
from hte_dask.base.tasks import serially
from hte_dask.causal.policies import PolicyProblem, learn_policy
from hte_dask.data.decision_tree import arms_for, leaves
from hte_dask.forest.policy_search import arms_of, best_trees
from hte_dask.results.plots import draw_figure
from hte_dask.stats.design import Design

ASKED = ["age", "region", "income"]


def people(n=1500, seed=0):
    """The over-50s gain 1 outside the north, and the young gain if their income is unknown. The rest lose 1."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "age": rng.integers(30, 70, n),
            "region": rng.choice(["north", "south", "east"], n),
            "income": np.where(rng.random(n) < 0.3, np.nan, rng.lognormal(10, 1, n)),
            "d": rng.integers(2, size=n),
        }
    )
    gains = np.where(data["age"] > 50, data["region"] != "north", data["income"].isna())
    return data.assign(best=1 * gains, y=(2 * gains - 1) * data["d"] + rng.normal(size=n) / 4)


def tree_of(data, depth=2, fit=(), **options):
    return hd.policy_tree(given_fit(data, np.zeros(len(data)), **dict(fit)), depth, **{"on": ASKED} | options)


def test_a_planted_tree_is_found_worded_and_valued():
    tree, new = tree_of(people()), people(4000, seed=1)
    assert tree.leaves[["rule", "arm"]].to_numpy().tolist() == [
        ["age > 50 and region = north", 0],
        ["age > 50 and region != north", 1],
        ["age <= 50 and income is not missing", 0],
        ["age <= 50 and income is missing", 1],
    ]
    assert "If age > 50 and region != north, treat (" in repr(
        tree
    ) and "Higher values of y are taken to be better" in repr(tree)
    assert tree.predict(new).equals(new["best"].rename("arm")) and tree.leaves["n_rows"].sum() == 1500
    table, share = tree.tidy(0.999).set_index("term"), 19 / 40 * 2 / 3 + 21 / 40 * 0.3
    assert pd.Series({"policy-none": share, "policy-all": 1 - share}).between(table.conf_low, table.conf_high).all()
    drawn = [text.get_text() for text in draw_figure(tree.plot).axes[0].texts]
    assert "age > 50?" in drawn and sum(text.startswith("Treat") for text in drawn) == 2
    assert pickle.loads(pickle.dumps(tree)).sentences == tree.sentences


def test_splits_that_do_not_pay_are_pruned():
    data = people(3000)
    assert len(tree_of(data, 3).leaves) == 4
    alike = tree_of(data.assign(y=data["d"] + np.random.default_rng(1).normal(size=len(data))))
    assert alike.sentences == ["No split pays on held-out rows. For everyone: treat."]
    assert alike.predict(pd.DataFrame(index=[7, 8], columns=["other"])).to_dict() == {7: 1, 8: 1}


def test_a_bad_outcome_gives_the_tree_of_its_opposite():
    data = people()
    good, bad = tree_of(data, cost=0.2), tree_of(data.assign(y=-data["y"]), cost=0.2, fit={"better": "lower"})
    assert bad.sentences == good.sentences and "Lower values of y" in repr(bad) and "Lower values of y" in bad.finding
    pd.testing.assert_frame_equal(bad.tidy(), good.tidy())


def test_costs_by_person_change_who_is_treated():
    data = people().assign(travel=lambda frame: np.where(frame["age"] > 50, 0.1, 5))
    assert np.array_equal(tree_of(data, cost="travel").predict(data), data["best"] * (data["age"] > 50))
    assert not tree_of(data, cost=2).predict(data).any()


def test_weights_decide_the_arm_and_the_shares():
    data = people().assign(w=lambda frame: np.where(frame["region"] == "north", 10, 1))
    assert tree_of(data, on="age").predict(pd.DataFrame({"age": [60]})).item() == 1
    assert tree_of(data, on="age", fit={"weights": "w"}).predict(pd.DataFrame({"age": [60]})).item() == 0
    weighted = tree_of(data, fit={"weights": "w"})
    assert weighted.leaves["share"] @ weighted.leaves["arm"] == pytest.approx(
        np.average(data["best"], weights=data["w"])
    )


def test_copies_within_a_cluster_neither_flatter_a_tree_nor_add_precision():
    data = trial(200, average_effect=0, heterogeneity=0).assign(person=range(200))
    once, copied = (
        tree_of(pd.concat([data] * count, ignore_index=True), on=["x1", "x2", "x3"], fit={"se_cluster_id": "person"})
        for count in (1, 8)
    )
    assert (copied.tidy()["p_value"].fillna(1) > 0.01).all()
    assert copied.tidy()["std_error"].max() > 0.6 * once.tidy()["std_error"].max()


def test_pairs_are_kept_whole():
    data = in_blocks(600).assign(y=lambda frame: frame["y"] + frame["d"] * (4 * (frame["x1"] > 0) - 3))
    tree = hd.policy_tree(fit_of(data, strata="block", **LINEAR), 1)
    assert (tree.predict(data) == (data["x1"] > 0)).mean() > 0.9 and (tree.dof <= 299).all()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_gives_a_tree(name):
    tree, new = hd.policy_tree(estimate(name, trial(800, heterogeneity=2)), 1, cost=1), trial(500, seed=5)
    assert (tree.predict(new) == (new["x1"] > 0)).mean() > 0.85
    assert estimates(tree)["policy-none"] == pytest.approx(0.8, abs=0.35)


def test_several_arms_get_their_labels_and_costs():
    data, new = trial(3000, arms=3, average_effect=0, heterogeneity=2), trial(2000, seed=3, arms=3)
    fit = fit_of(data.assign(d=data["d"].map({0: "none", 1: "cash", 2: "food"})), control="none", **LINEAR)
    tree = hd.policy_tree(fit)
    best = np.array(["none", "cash", "food"])[np.column_stack([0 * new["x1"], new["x1"], new["x2"]]).argmax(axis=1)]
    assert (tree.predict(new) == best).mean() > 0.75
    assert tree.tidy()[["term", "arm"]].to_numpy().tolist() == [
        ["policy-none", ""],
        ["policy-all", "cash"],
        ["policy-all", "food"],
    ]
    assert set(hd.policy_tree(fit, cost={"cash": 0, "food": 50}).predict(new)) == {"none", "cash"}


def test_no_row_helps_to_choose_its_own_arm():
    rng, folds = np.random.default_rng(0), np.arange(300) % 5
    codes, rewards = rng.integers(8, size=(3, 300)).astype(np.uint8), rng.normal(size=(300, 3))
    changed = np.where((folds == 2)[:, None], 50 * rng.normal(size=(300, 3)), rewards)
    first, second = (learn_policy(PolicyProblem(codes, r, Design(), folds, 2, 5), serially) for r in (rewards, changed))
    assert np.array_equal(first.held_out_arms[folds == 2], second.held_out_arms[folds == 2])
    assert not np.array_equal(first.arms, second.arms)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), bins=st.sampled_from([2, 5, 64]))
def test_the_words_say_just_what_was_searched(seed, bins):
    rng, data = np.random.default_rng(seed), people(120, seed)
    data["region"] = data["region"].mask(rng.random(120) < 0.2)
    data["smokes"] = pd.Series(rng.choice(["yes", "no", None], 120))
    data["seen"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=120), "D")
    data["debt"] = np.where(rng.random(120) < 0.6, 0, rng.normal(size=120)).astype(np.float32)
    on = list(rng.choice([*ASKED, "smokes", "seen", "debt"], 2, replace=False))
    fit, rows = select_arm_rows(given_fit(data, np.zeros(120)), {})
    questions = Questions.of(fit.study, rows, on, bins)
    tree = best_trees(questions.codes, rng.normal(size=(120, 3)), 3)[-1]
    root, members = questions.worded(tree, np.ones(120))
    assert np.array_equal(arms_for(root, data, np.ones(120, bool)), arms_of(tree, questions.codes))
    for (path, _), rows in zip(leaves(root), members, strict=True):
        assert np.array_equal(np.all([np.ones(120, bool), *(each.holds(data) for each in path)], axis=0), rows)


def test_values_that_the_study_never_had_are_announced():
    tree = tree_of(people())
    with pytest.warns(UserWarning, match="In 1 row.*'age' is missing.*larger branch, age <= 50"):
        assert tree.predict(pd.DataFrame({"age": [np.nan], "region": "north", "income": np.nan})).item() == 1
    with pytest.warns(UserWarning, match="never saw: 'Nord'"):
        tree.predict(pd.DataFrame({"age": [60], "region": "Nord", "income": 1.0}))
    with pytest.raises(hd.InputError, match="'region'"):
        tree.predict(people().drop(columns="region"))


def test_a_rule_about_a_few_people_is_not_shared():
    data = people(300).assign(name=["Ada"] * 8 + ["other"] * 292, d=[0, 1] * 150)
    data["y"] = data["d"] * np.where(data["name"] == "Ada", -50, 1) + np.random.default_rng(0).normal(size=300) / 9
    tree = tree_of(data, on="name", min_leaf=2)
    assert "Ada" in repr(tree) and "Ada" not in tree.for_sharing()._repr_html_() + repr(tree_of(data, on="name"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"depth": 4}, "`depth`.*3"),
        ({"depth": True}, "`depth`"),
        ({"bins": 1}, "`bins`"),
        ({"min_leaf": 200}, "two leaves"),
        ({"on": ["y"]}, "before treatment"),
        ({"on": ["copy"]}, "repeats the outcome"),
        ({"on": "agee"}, "Did you mean 'age'"),
        ({"on": None}, "`on=`"),
        ({"on": "one"}, "nothing to ask"),
        ({"on": np.random.default_rng(0).random((300, 400)), "depth": 3}, "the limit is"),
        ({"fit": {"se_cluster_id": "village"}}, "too few for a tree"),
    ],
)
def test_refusals(options, message):
    data = people(300).assign(copy=lambda frame: frame["y"], one=1, village=np.arange(300) % 4)
    with pytest.raises(hd.InputError, match=message):
        tree_of(data, **options)
