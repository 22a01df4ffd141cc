"""The ensemble of a study that was not randomised."""

import numpy as np
import pytest
from trials import X, estimates, fit_of, given_fit, same_bits, trial

import hte_dask as hd

QUICK = {"observational": True, "algorithms": ["ridge", "boost"], "learner_params": None}


@pytest.fixture(scope="module")
def data():
    data = trial(2000, confounding=0.8, outcomes=2)
    return data.assign(w=1 + (data.x3 > 0), site=np.arange(2000) // 10)


@pytest.fixture(scope="module")
def fit(data):
    return fit_of(data, **QUICK)


def test_it_analyses_the_doubly_robust_score_of_each_repetition(data, fit):
    means = []
    for stored in (slot.read() for slot in fit.slots):
        p, (untreated, treated) = stored["propensity"].clip(0.025, 0.975), stored["outcomes"].T
        assert np.corrcoef(p, data.true_propensity)[0, 1] > 0.9
        residuals = data.d * (data.y - treated) / p - (1 - data.d) * (data.y - untreated) / (1 - p)
        means.append((treated - untreated + residuals).mean())
    result = hd.blp(fit)
    np.testing.assert_allclose(result.trace[:, 0], means)
    assert abs(np.mean(means) - data.true_effect.mean()) < 3 * result.tidy()["std_error"][0] < 0.2
    assert np.sqrt(np.mean((hd.predict(fit, data) - data.true_effect) ** 2)) < 0.25
    assert estimates(hd.projection(fit))["x1"] == pytest.approx(1, abs=0.15)


def test_its_output_says_study_and_states_the_assumption(fit):
    text = " ".join(repr(fit.summary()).split())
    assert "every confounder" in text and "estimated in each repetition" in text and "trial" not in text


def test_the_refusal_of_a_confounded_trial_offers_it(data):
    for known in ({}, {"prop_score": 0.5}):
        with pytest.raises(hd.InputError, match="observational=True"):
            fit_of(data, **known)


def test_it_appends_and_combines_with_outcomes_clusters_and_weights(data, fit, tmp_path):
    fit_of(data, **QUICK, M=2, store=tmp_path / "s")
    assert same_bits(hd.append(tmp_path / "s", 1, progress=False), fit)
    several = fit_of(data, **QUICK, Y=["y", "y2"], M=1, weights="w", se_cluster_id="site")
    np.testing.assert_array_equal(*several.slots[0].read()["propensity"])
    found = hd.blp(several).tidy().query("term == 'beta1'")
    assert (abs(found["estimate"] - 1) < 3 * found["std_error"]).all()


def test_what_its_scores_cannot_give_is_refused(data, fit):
    for call in (lambda: hd.gates(fit, outcome="y2"), lambda: hd.gates(fit, controls="w")):
        with pytest.raises(hd.InputError, match="propensity of this result was estimated"):
            call()
    with pytest.raises(hd.InputError, match="cannot go with observational"):
        hd.placebo(fit)
    with pytest.raises(hd.InputError, match="needs `prop_score`"):
        given_fit(data, data.x1, X=X, observational=True)
    with pytest.raises(hd.InputError, match="store_baseline"):
        fit_of(data, **QUICK, store_baseline="none")


def test_a_covariate_whose_levels_mostly_decide_the_arm_is_only_a_confounder():
    rng, data = np.random.default_rng(0), trial(600)
    level = np.arange(600) // 6
    d = 1 * (rng.random(600) < np.where(level % 2, 0.93, 0.07))
    fit = fit_of(data.assign(d=d, level=level), **QUICK, X=[*X, "level"], M=1)
    assert hd.blp(fit).n_repetitions == 1
