import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from hte_dask.causal.censoring import LEAST_FOLLOWED, FollowUp, pseudo_outcome
from hte_dask.causal.survival import complete_times
from hte_dask.stats.design import Design
from hte_dask.stats.hazards import Hazards, RiskSets


def kaplan_meier(time, event, horizon):
    """SciPy's restricted mean and survival."""
    curve = stats.ecdf(stats.CensoredData.right_censored(time, event == 0)).sf
    knots = np.unique([0, *time[time < horizon], horizon])
    return curve.evaluate(knots[:-1]) @ np.diff(knots), float(curve.evaluate(horizon))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), decimals=st.sampled_from([0, 1, 9]), horizon=st.sampled_from([1, 1.55, 2]))
def test_without_covariates_the_mean_is_kaplan_meiers_with_ties_and_weights(seed, decimals, horizon):
    rng = np.random.default_rng(seed)
    true, followed = (3 * rng.exponential(size=(2, 120))).round(decimals)
    time, event, weights = np.minimum(true, followed), 1 * (true <= followed), rng.integers(1, 4, 120)
    rows = FollowUp.of(time, event, horizon, 1.0 * weights)
    found = [complete_times(rows, np.ones((120, 1)), Design(), kind).y for kind in (True, False)]
    expected = kaplan_meier(time.repeat(weights), event.repeat(weights), horizon)
    assert np.average(found, axis=1, weights=weights) == pytest.approx(expected, abs=1e-9)
    assert rows.events.kaplan_meier(horizon) == pytest.approx(expected[1])


def test_without_censoring_it_is_the_outcome_itself():
    rows = FollowUp.of(np.array([1.0, 2, 2, 3]), np.array([1, 1, 0, 1]), 2)
    found = [complete_times(rows, np.eye(4), Design(), kind).y.tolist() for kind in (True, False)]
    assert found == [[1, 2, 2, 2], [0, 0, 1, 1]]


@pytest.mark.parametrize("restricted_mean", [True, False])
@pytest.mark.parametrize("right", ["events", "censoring", "neither"])
def test_one_right_model_is_enough(right, restricted_mean):
    rng, n = np.random.default_rng(0), 40_000
    x = rng.uniform(-1, 1, (n, 1))
    true, followed = rng.exponential(size=(2, n)) / np.exp(x.T) / [[0.7], [0.4]]
    rows = FollowUp.of(np.minimum(true, followed), 1 * (true <= followed), 2)
    models = [
        Hazards.fit(sets, x * (right == name))
        for name, sets in (("events", rows.events), ("censoring", rows.censorings))
    ]
    assert models[1].survival_before(2).min() > LEAST_FOLLOWED
    errors = pseudo_outcome(rows, *models, restricted_mean) - (np.minimum(true, 2) if restricted_mean else true > 2)
    assert (abs(errors.mean()) < 3 * stats.sem(errors)) == (right != "neither")


def test_the_learners_find_censoring_that_follows_a_curved_risk():
    rng, n = np.random.default_rng(0), 4000
    X = rng.standard_normal((n, 3))
    risk = X[:, 0] ** 2 - 1
    true, followed = np.exp((risk + rng.standard_normal(n)) / 2), rng.exponential(size=n) / (0.5 * expit(2 * risk))
    time, event = np.minimum(true, followed), 1 * (true <= followed)
    errors = complete_times(FollowUp.of(time, event, 2), X, Design(), True).y - np.minimum(true, 2)
    assert (
        abs(errors.mean()) < 3 * stats.sem(errors) < (np.minimum(true, 2).mean() - kaplan_meier(time, event, 2)[0]) / 2
    )


def test_the_rates_are_those_of_coxs_model():
    from statsmodels.duration.hazard_regression import PHReg

    rng = np.random.default_rng(0)
    x = rng.standard_normal((100, 2))
    time, ended = (rng.exponential(size=100) / np.exp(x @ [1, 0.5])).round(1), rng.random(100) < 0.8
    rates = Hazards.fit(RiskSets.of(time, ended, np.ones(100)), x).rates
    assert np.log(rates[:, 0]) == pytest.approx(x @ PHReg(time, x, ended).fit().params, abs=1e-3)
