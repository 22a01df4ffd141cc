"""The robust regression and the pooling of repetitions, against statsmodels and plain formulas."""

from functools import reduce
from unittest import mock

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.multitest import multipletests

from hte_dask.stats.estimate import Estimate
from hte_dask.stats.folds import assign_folds
from hte_dask.stats.groups import quantile_groups
from hte_dask.stats.pooling import Pooled
from hte_dask.stats.regression import robust_regression, with_intercept
from hte_dask.stats.testing import holm

seeds = st.integers(0, 2**31)


@given(seeds, st.booleans(), st.sampled_from([1e-8, 1, 1e8]))
def test_regression_matches_statsmodels_in_any_units(seed, clustered, unit):
    rng = np.random.default_rng(seed)
    design = with_intercept(rng.normal(size=(80, 3)))
    y, weights, clusters = rng.normal(size=80), rng.uniform(1, 5, 80), rng.integers(0, 12, 80) * 3
    rule = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}} if clustered else {"cov_type": "HC1"}
    expected = sm.WLS(y, design, weights).fit(**rule)
    units = np.array([1, unit, 1, 1])
    ours = robust_regression(
        design * units, y, np.diag(units), weights, clusters if clustered else None, published=True
    )
    np.testing.assert_allclose(ours.values, expected.params, rtol=1e-7)
    np.testing.assert_allclose(ours.std_error, expected.bse, rtol=1e-7)


def test_collinear_columns_are_missing_and_leave_the_rest_alone():
    x, z, y = np.random.default_rng(0).normal(size=(3, 60))
    ours = robust_regression(with_intercept(x, z, 2 * z), y, published=True)
    expected = sm.OLS(y, with_intercept(x, z)).fit(cov_type="HC1")
    np.testing.assert_allclose(ours.values[:2], expected.params[:2])
    np.testing.assert_allclose(ours.std_error[:2], expected.bse[:2])
    assert np.isnan(ours.values[2:]).all()


@given(seeds, st.integers(2, 9), st.integers(2, 5), st.data())
def test_pooling_follows_the_formula_however_it_is_grouped(seed, M, K, data):
    rng = np.random.default_rng(seed)
    influence = rng.normal(size=(30, 2)) * rng.uniform(0, 3) + rng.normal(size=(M, 30, 2))
    values, errors = rng.normal(size=(M, 2)), np.linalg.norm(influence, axis=1)
    parts = [Pooled.of(Estimate(*one)) for one in zip(values, influence, strict=True)]
    cut = data.draw(st.integers(1, M - 1))
    merged = reduce(Pooled.merge, parts[:cut]).merge(reduce(Pooled.merge, parts[cut:]))

    total, pooled = (errors**2).mean(axis=0), (influence.mean(axis=0) ** 2).sum(axis=0)
    varying = (total - pooled) * M / (M - 1)
    adjusted = np.sqrt(pooled + np.minimum(np.maximum(total - varying, 0), (K - 1) * varying))
    np.testing.assert_allclose(merged.estimate, values.mean(axis=0))
    np.testing.assert_allclose(merged.monte_carlo_error, values.std(axis=0, ddof=1) / np.sqrt(M))
    uncapped = np.where(values.mean(axis=0) < 0, np.sqrt(pooled + (K - 1) * varying), adjusted)
    np.testing.assert_allclose(merged.adjusted_error(K, True), np.maximum(errors.mean(axis=0), uncapped))
    np.testing.assert_allclose(merged.mean_error, errors.mean(axis=0))
    np.testing.assert_allclose(merged.adjusted_error(K), np.maximum(errors.mean(axis=0), adjusted))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_matches_statsmodels(p_values):
    adjusted = holm(np.array([np.nan, *p_values]))
    with mock.patch("gc.collect"):  # statsmodels collects garbage on every call, which is slow in a long test run
        np.testing.assert_allclose(adjusted[1:], multipletests(p_values, method="holm")[1])
    assert np.isnan(adjusted[0])


@given(seeds, st.integers(2, 6))
def test_groups_match_numpy_quantiles(seed, n_groups):
    rng = np.random.default_rng(seed)
    score, cell, setters = rng.normal(size=90), np.arange(90) % 3, np.arange(rng.integers(30, 90))
    ours = quantile_groups(score, cell, n_groups, setters, np.arange(90), lambda: pytest.fail("no ties"))
    for value in range(3):
        cuts = np.quantile(score[setters][cell[setters] == value], np.arange(1, n_groups) / n_groups)
        assert (ours[cell == value] == (score[cell == value, None] > cuts + 1e-12).sum(axis=1)).all()


@given(seeds, st.integers(2, 6), st.integers(1, 4))
def test_tied_scores_give_equal_groups_in_score_order(seed, n_groups, n_values):
    rng = np.random.default_rng(seed)
    score, rows = rng.integers(0, n_values, 120) / 10, np.arange(120)
    group = quantile_groups(score, np.zeros(120, int), n_groups, rows, rows, lambda: rng.random(120))
    assert (np.bincount(group) == 120 // n_groups).all()
    assert all(score[group == g].max() <= score[group == g + 1].min() for g in range(n_groups - 1))


@given(seeds, st.integers(2, 5), st.integers(6, 40))
def test_folds_keep_clusters_whole_and_spread_each_arm(seed, K, n_clusters):
    rng = np.random.default_rng(seed)
    units = rng.integers(0, n_clusters, 100)
    arm = (rng.random(100) < rng.choice([0, 0.2, 1], n_clusters)[units]).astype(float)
    fold = assign_folds(100, K, rng, arm=arm, strata=rng.integers(0, 3, 100), units=units)
    assert all(len(set(fold[units == unit])) == 1 for unit in set(units))
    for value in (0, 1):
        assert len(set(fold[arm == value])) == min(K, len(set(units[arm == value])))


@given(seeds, st.integers(2, 5))
def test_folds_are_balanced_within_arms_and_strata(seed, K):
    rng = np.random.default_rng(seed)
    arm, strata = rng.integers(0, 2, 200), rng.integers(0, 4, 200)
    fold = assign_folds(200, K, rng, arm=arm, strata=strata)
    for cell in range(8):
        assert np.ptp(np.bincount(fold[strata * 2 + arm == cell], minlength=K)) <= 1


@pytest.mark.parametrize("collinear", [False, True])
def test_a_wide_regression_matches_statsmodels(collinear):
    rng = np.random.default_rng(0)
    design, y = with_intercept(rng.normal(size=(600, 120))), rng.normal(size=600)
    expected = sm.OLS(y, design).fit(cov_type="HC1")
    columns = np.column_stack([design, *[design[:, -1] - design[:, -2]] * collinear])
    ours = robust_regression(columns, y, published=True)
    np.testing.assert_allclose([ours.values[:100], ours.std_error[:100]], [expected.params[:100], expected.bse[:100]])
    assert np.isnan(ours.values[-1]) == collinear
