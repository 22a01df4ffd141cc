"""A term that few rows carry has the level that it states, also without clusters."""

import numpy as np
import pytest
from scipy import stats

import hte_dask as hd
from hte_dask.stats.regression import robust_regression, with_intercept


def test_a_small_subgroup_gets_welchs_error_and_students_degrees_of_freedom():
    d, y = np.arange(210) % 2, np.random.default_rng(0).normal(size=210)
    small = np.arange(210) < 10
    found = robust_regression(with_intercept(small, small * d, ~small * d), y, np.eye(4)[2:3])
    welch = stats.ttest_ind(y[small & (d == 1)], y[small & (d == 0)], equal_var=False)
    assert found.values[0] / found.std_error[0] == pytest.approx(welch.statistic)
    assert found.term_dof[0] == pytest.approx(8, abs=0.01)


def test_the_average_effect_has_about_the_degrees_of_freedom_of_a_small_arm():
    trial = hd.simulate_trial(n=400, seed=1).assign(d=np.random.default_rng(1).permutation(400) < 12)
    result = hd.cate("y ~ x1", "d", data=trial, prop_score=0.03, algorithm="lm", seed=1, progress=False)
    assert 10 < result.dof[list(result.frame["term"]).index("ate")] < 14
    assert 6 < hd.blp(result).dof[0] < 12
    assert np.isinf(hd.blp(result, se="published").dof).all()
