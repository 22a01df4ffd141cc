"""Bias-reduced cluster variances and fixed effects, against the textbook's matrices and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hte_dask.stats.fixed_effects import FixedEffects
from hte_dask.stats.groups import joined, weighted_quantile_groups
from hte_dask.stats.regression import robust_mean, robust_regression, with_intercept

seeds = st.integers(0, 2**31)


@given(seeds)
def test_the_variance_is_bell_and_mccaffreys(seed):
    rng = np.random.default_rng(seed)
    clusters = rng.permutation(np.repeat(np.arange(9) * 2, rng.integers(3, 30, 9)))
    n = len(clusters)
    design, y, weights = (
        with_intercept(rng.normal(size=(n, 2)), clusters % 4 == 0),
        rng.normal(size=n),
        rng.uniform(1, 3, n),
    )
    X, root_y = design * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    bread = np.linalg.inv(X.T @ X)
    annihilator = np.eye(n) - X @ bread @ X.T
    residual, scores = annihilator @ root_y, []
    for rows in (clusters == cluster for cluster in np.unique(clusters)):
        values, vectors = np.linalg.eigh(annihilator[np.ix_(rows, rows)])
        scores.append(bread @ X[rows].T @ (vectors / np.sqrt(values)) @ vectors.T @ residual[rows])
    ours = robust_regression(design, y, None, weights, clusters)
    np.testing.assert_allclose(ours.std_error, np.linalg.norm(scores, axis=0), rtol=1e-7)
    assert (ours.term_dof <= 8).all()


def test_equal_clusters_give_the_t_test_of_their_means():
    clusters, y = np.arange(60) // 6, np.random.default_rng(0).normal(size=60)
    ours = robust_mean(y, None, clusters)
    assert ours.std_error[0] == pytest.approx(stats.sem(y.reshape(10, 6).mean(axis=1))) and ours.dof == 9


@pytest.mark.parametrize(("sizes", "shock"), [([480] + [3] * 40, 0), ([4, 4, 8, 8, 20, 20, 40, 60], 0.7)])
def test_intervals_cover_with_unequal_clusters(sizes, shock):
    """The band is two Monte Carlo errors of 0.7 points below 95%, and the allowance for caution above it."""
    rng, clusters, covered = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes), []
    for _ in range(1000):
        found = robust_mean(
            rng.normal(size=len(clusters)) + shock * rng.normal(size=len(sizes))[clusters], None, clusters
        )
        covered.append(abs(found.values[0]) < stats.t.ppf(0.975, found.dof) * found.std_error[0])
    assert 0.936 <= np.mean(covered) <= 0.985


@given(seeds, st.integers(1, 2))
def test_absorbed_effects_equal_indicators(seed, n_factors):
    rng = np.random.default_rng(seed)
    factors = [rng.permutation(200) % size for size in (25, 7)[:n_factors]]
    x, y, weights = rng.normal(size=(200, 2)), rng.normal(size=200), rng.uniform(1, 4, 200)
    indicators = np.hstack([np.eye(factor.max() + 1)[factor][:, 1:] for factor in factors])
    expected = sm.WLS(y, with_intercept(x, indicators), weights).fit(cov_type="HC1")
    fixed = FixedEffects.of(factors, None)
    ours = robust_regression(with_intercept(x), y, np.eye(3)[1:], weights, fixed=fixed, published=True)
    np.testing.assert_allclose([ours.values, ours.std_error], [expected.params[1:3], expected.bse[1:3]], rtol=1e-6)


@given(seeds)
def test_joined_groups_are_the_smallest_that_hold_both(seed):
    first, second = np.random.default_rng(seed).integers(0, 25, (2, 30))
    linked = (first[:, None] == first) | (second[:, None] == second)
    together = np.linalg.matrix_power(linked, 30)
    ours = joined(first, second)
    assert ((ours[:, None] == ours) == together).all()


@given(seeds, st.integers(2, 5))
def test_weighted_groups_hold_equal_weight_in_score_order(seed, n_groups):
    rng = np.random.default_rng(seed)
    score, weights, cell = rng.normal(size=200), rng.uniform(0, 3, 200), np.arange(200) % 2
    group = weighted_quantile_groups(score, cell, n_groups, weights, rng.random(200))
    for rows in (cell == 0, cell == 1):
        assert np.abs(np.bincount(group[rows], weights[rows]) - weights[rows].sum() / n_groups).max() <= 3
        assert (np.diff(group[rows][np.argsort(score[rows])]) >= 0).all()
