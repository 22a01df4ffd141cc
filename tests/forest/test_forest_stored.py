"""Stored trees, their importances and their variances, against plain loops."""

import numpy as np
import pytest
from scipy import stats

from hte_dask.forest import fused, variance
from hte_dask.forest.binning import encode
from hte_dask.forest.kernels.records import BAGGED, MIRRORED
from hte_dask.forest.problem import Response
from hte_dask.forest.settings import ForestSettings
from hte_dask.forest.stored import grow_forest

SETTINGS = ForestSettings(n_trees=70)
rng = np.random.default_rng(0)
X, W = rng.random((300, 3)), rng.integers(0, 2, 300) - 0.5
Y = 7 + 5 * (X[:, 1] * W + rng.normal(size=300))
CLUSTERS = rng.integers(0, 61, 300)


def run(function, shared, items):
    return [function(shared, item) for item in items]


def each_tree(forest):
    for trees, _ in forest.batches:
        for start, stop in zip(trees.starts, trees.starts[1:], strict=False):
            yield trees.splits[start : stop - 1], trees.leaves[start:stop]


def tree_scores(forest, row):
    """Each tree's score at a training row by numerical differentiation, and each tree's draw."""
    codes, moments = encode(forest.columns, X[[row]])[:, 0], []
    for splits, leaves in each_tree(forest):
        leaf = 0
        for k, (parent, column, threshold) in enumerate(splits):
            leaf = k + 1 if leaf == parent and codes[column] > threshold else leaf
        moments.append(leaves[leaf])
    mean, solve = np.mean(moments, axis=0), forest.response.solve
    scores = (solve(mean + 1e-5 * (moments - mean)) - solve(mean - 1e-5 * (moments - mean))) / 2e-5
    bits = np.vstack([batch.drawn_bits for batch in forest.batches])
    return scores, np.unpackbits(bits, axis=1, count=forest.plan.n_units)


@pytest.mark.parametrize("covariates", [X, np.round(X)])
def test_stored_and_fused_forests_agree(covariates):
    forest = grow_forest(covariates, Response.mean(Y), SETTINGS, 3, run, clusters=CLUSTERS, pairing=MIRRORED)
    new, out_of_bag = fused.predict_means(
        covariates, Y, X[:9], settings=SETTINGS, seed=3, clusters=CLUSTERS, out_of_bag=True
    )
    np.testing.assert_allclose(forest.predict(X[:9], run), new)
    np.testing.assert_allclose(forest.predict(None, run), out_of_bag)


@pytest.mark.parametrize("response", [Response.slope(Y, W), Response.mean(Y, X[:, 0])])
def test_little_bags_equal_the_analysis_of_variance(response):
    forest = grow_forest(X, response, SETTINGS, 1, run, pairing=BAGGED)
    pairs = tree_scores(forest, 5)[0].reshape(-1, 2)
    between, within = np.mean(pairs.mean(axis=1) ** 2), pairs.var(axis=1, ddof=1).mean() / 2
    noise = max(between, within) * np.sqrt(2 / len(pairs))
    expected = stats.truncnorm((within - between) / noise, np.inf, between - within, noise).mean()
    assert forest.predict_with_errors(X[[5]], run)[1] ** 2 == pytest.approx(expected, rel=1e-5)


def test_the_jackknife_equals_its_definition(monkeypatch):
    monkeypatch.setattr(variance, "positive_mean", lambda estimate, noise: np.abs(estimate))
    forest = grow_forest(X, Response.slope(Y, W), SETTINGS, 1, run, clusters=CLUSTERS)
    scores, drawn = tree_scores(forest, 5)
    (n_trees, n), s = drawn.shape, drawn[0].sum()
    terms = scores[:, None] * (drawn - s / n)
    squared_covariances = terms.mean(axis=0) ** 2 - terms.var(axis=0, ddof=1) / n_trees
    expected = (n - 1) / n * (n / (n - s)) ** 2 * squared_covariances.sum()
    assert forest.predict_with_errors(X[[5]], run)[1] ** 2 == pytest.approx(abs(expected), rel=1e-5)


def test_importance_counts_the_shallow_splits():
    covariates = np.column_stack([X[:, 0] > 0.5, np.ones(300), X[:, 1], np.where(W > 0, np.nan, X[:, 2])])
    forest, counts = grow_forest(covariates, Response.mean(Y), SETTINGS, 1, run), np.zeros((99, 4))
    for splits, _ in each_tree(forest):
        depth = {0: 0}
        for k, (parent, column, _) in enumerate(splits):
            counts[depth[parent], forest.columns[column].covariate] += 1
            depth[parent] = depth[k + 1] = depth[parent] + 1
    expected = sum(counts[level] / counts[level].sum() / (level + 1) ** 2 for level in range(4))
    np.testing.assert_allclose(forest.importances(4), expected / expected.sum())


def test_favoured_covariates_get_most_splits_but_not_all():
    covariates = np.column_stack([X[:, 0] > 0.5, np.ones(300), X])
    importances = grow_forest(covariates, Response.mean(Y), SETTINGS, 1, run, favoured=[4]).importances(5)
    assert 0.6 < importances[4] < 0.99
