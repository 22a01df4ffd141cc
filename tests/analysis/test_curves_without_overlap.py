"""Slopes and curves allow for the rows whose effect is extrapolated."""

import numpy as np
import pytest
import statsmodels.api as sm

import hte_dask as hd


@pytest.fixture(scope="module")
def fitted():
    study = hd.simulate_trial(n=1000, p=3, heterogeneity=0, confounding=2.5, seed=1)
    return study, hd.cate("y ~ x1 + x2 + x3", "d", data=study, algorithm="lm", seed=1, progress=False)


def test_a_slope_is_widened_by_what_those_rows_add_to_it(fitted):
    study, result = fitted
    table, columns = hd.projection(result, "x2"), sm.add_constant(study["x2"])
    plain = sm.OLS(table.scores, columns).fit(cov_type="HC3").bse
    sides = [result.no_counterpart & (sign * study["x2"] > 0) for sign in (1, -1)]
    unseen = sum(abs(sm.OLS(side * study["y"].std(ddof=0), columns).fit().params) for side in sides)
    assert result.poor_overlap
    assert table.tidy()["std_error"].to_numpy() == pytest.approx(np.hypot(plain, unseen), rel=0.01)


def test_the_band_is_wide_only_where_an_arm_is_absent(fitted):
    study, result = fitted
    errors = hd.effect_curve(result, "x2").tidy()["std_error"].to_numpy() / study["y"].std()
    assert errors[[0, -1]].min() > 0.8 and errors[len(errors) // 2] < 0.3
