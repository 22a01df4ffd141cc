"""What the defaults promise without tuning, in every estimator."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from trials import X, average, estimate, fit_of, trial

import hte_dask as hd
from hte_dask.causal.metalearners import METALEARNERS
from hte_dask.causal.propensity import earned_shrinkage
from hte_dask.estimators.forest.unseen import Unseen
from hte_dask.learners import registry
from hte_dask.learners.sample import Sample
from hte_dask.stats.design import Design

QUIET = {"seed": 1, "n_cores": 1, "progress": False}
DEFAULT_LEARNERS = {"cate": {"algorithm": "boost"}, "cre": {"learner_y": "boost", "learner_ps": "boost"}}


def villages(seed):
    rng = np.random.default_rng(seed)
    village = np.repeat(np.arange(60), 12)
    data = pd.DataFrame(rng.normal(size=(60, 3))[village], columns=X).assign(d=(rng.permutation(60) % 2)[village])
    return data.assign(village=village, y=0.5 * rng.normal(size=60)[village] + data["d"] + rng.normal(size=720))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, DEFAULT_LEARNERS.get(name, {})) for name in ("cate", "tmle", "causal_forest", "cre")),
        ("ensemble_hte", {"observational": True}),
        ("cate", {"learner_ps": "kknn"}),
        ("causal_forest", {"boost": False}),
    ],
)
def test_a_propensity_that_learns_only_noise_costs_little(name, options):
    known = {key: value for key, value in options.items() if key != "observational"} | {"prop_score": 0.5}
    ratios = [
        np.divide(
            *(
                average(estimate(name, villages(seed), se_cluster_id="village", **each))["std_error"]
                for each in (options, known)
            )
        )
        for seed in range(3)
    ]
    assert np.median(ratios) < 1.25


def test_a_true_propensity_is_kept_and_an_overconfident_one_is_put_right():
    rng = np.random.default_rng(0)
    odds = rng.normal(size=5000)
    d = 1.0 * (rng.random(5000) < expit(odds))
    for factor in (1, 2):
        shrunk = earned_shrinkage(d, expit(factor * odds), Design())(expit(factor * odds))
        assert np.abs(shrunk - expit(odds)).max() < 0.03


@pytest.mark.parametrize("name", [name for name in registry.NAMES if name != "bart"])
def test_a_covariates_offset_and_units_change_nothing(name):
    rng = np.random.default_rng(0)
    covariates = 1.0 * rng.integers(0, [60, 60, 60, 2], (300, 4))
    y = np.abs(covariates[:, 0] - 20) / 10 + (covariates[:, 1] > 30) + covariates[:, 3] + rng.random(300)
    (learner,) = registry.make_learners([name], binary=False)
    plain, moved = (
        learner.predict(Sample(each, y), each, 1)
        for each in (covariates, covariates * [1, 2**-40, 1e9, 5] + [2e9, 0, 0, 1])
    )
    np.testing.assert_allclose(moved, plain, atol=0.05 if name == "nnet" else 1e-5)


@pytest.mark.parametrize("metalearner", METALEARNERS)
def test_effects_on_a_share_lie_within_one(metalearner):
    data = trial().assign(y=lambda frame: 1 * ((frame["x1"] > 0) == frame["d"]))
    new = data.assign(x1=10 * data["x1"])
    result = estimate("cate", data, metalearner=metalearner)
    fit = fit_of(data, algorithms=["lm", "ridge"], r_learner="lm", metalearner=metalearner, learner_params=None, M=1)
    for effects in (result.effects, result.predict(new), hd.ite(fit)[0], hd.predict(fit, new)):
        assert effects.abs().max() <= 1


@pytest.mark.parametrize("name", ["tmle", "causal_forest", "cre"])
@pytest.mark.parametrize("lost", [False, True])
def test_the_other_estimators_keep_them_there_too(name, lost):
    data = trial(600).assign(y=lambda frame: 1.0 * ((frame["x1"] > 0) == frame["d"]))
    data.loc[:: 5 if lost else 1000, "y"] = np.nan if lost else 1
    rows = estimate(name, data, missing_outcomes="weight" if lost else None).rows
    assert 0.8 < rows.filter(regex="^(effect|estimate|conf_)").abs().max(axis=None) <= 1


def test_forest_intervals_allow_for_an_effect_that_varies_too_little_to_be_found():
    """The hardest case, in which they cover about 85%. Over these draws the Monte Carlo error is 0.03."""
    covered = {True: [], False: []}
    for seed in range(12):
        rng = np.random.default_rng(seed)
        covariates, d = rng.normal(size=(1100, 6)), rng.integers(0, 2, 800)
        truth = 0.3 * np.sin(covariates[:, 0] + covariates[:, 1]) + 0.2 * covariates[:, 2] * covariates[:, 3]
        y = (d - 0.5) * truth[:800] + rng.normal(size=800)
        forest = hd.CausalForest(400, seed=1, n_jobs=1).fit(covariates[:800], y, d, 0.5)
        for allows, shares in covered.items():
            with nullcontext() if allows else mock.patch.object(Unseen, "added_to", lambda self, seen, *_: seen**0.5):
                found = forest.predict_interval(covariates[800:])
            shares.append(np.mean((found["conf_low"] < truth[800:]) & (truth[800:] < found["conf_high"])))
    assert np.mean(covered[True]) > max(0.79, np.mean(covered[False]) + 0.05)


def test_forest_intervals_cover_where_many_covariates_each_matter_a_little():
    """Their mean coverage over the four draws has a Monte Carlo error of about 0.03."""
    covered = {True: [], False: []}
    for seed in range(4):
        rng = np.random.default_rng(seed)
        covariates, d = rng.random((1300, 10)), rng.integers(0, 2, 1000)
        truth = (covariates - 0.5).sum(axis=1)
        y = (d - 0.5) * truth[:1000] + rng.normal(size=1000)
        for boost, shares in covered.items():
            forest = hd.CausalForest(400, boost=boost, seed=1, n_jobs=1).fit(covariates[:1000], y, d, 0.5)
            found = forest.predict_interval(covariates[1000:])
            shares.append(np.mean((found["conf_low"] < truth[1000:]) & (truth[1000:] < found["conf_high"])))
    assert np.mean(covered[False]) < 0.7 and np.mean(covered[True]) > 0.85


def test_an_explicit_number_of_trees_is_obeyed(monkeypatch):
    from hte_dask.forest import fused

    grown, make_plan = set(), fused.make_plan
    monkeypatch.setattr(fused, "make_plan", lambda *given: grown.add(given[2].n_trees) or make_plan(*given))
    fit_of(trial(), M=1, learner_params={"grf": {"n_trees": 77}})
    assert grown - {1} == {77}


def test_acic_effects_are_well_below_barts_error(real_data):
    """Three of the ten problems, on which BART errs by 0.7 on average."""
    data = hd.read_data(real_data("acic2016.csv.gz"))
    new, errors = data.iloc[::10], []
    for number in (4, 6, 9):
        result = hd.cate(f"y{number}", f"d{number}", list(data.filter(like="x_")), data.drop(new.index), **QUIET)
        errors.append(np.sqrt(np.mean((result.predict(new) - new[f"effect{number}"]) ** 2)))
    assert np.mean(errors) < 0.6


def test_tmle_finds_a_region_without_treated_rows_that_no_glm_can_draw():
    data, rng = trial(1500), np.random.default_rng(0)
    data["d"] *= np.abs(np.abs(data["x1"]) - 0.7) > 0.35
    result = estimate("tmle", data.assign(y=data["x2"] + data["d"] + rng.normal(size=1500)))
    weights = result.super_learner.set_index(["model", "learner"])["weight"]
    assert result.poor_overlap and weights["propensity", "boost"] > 0.8
