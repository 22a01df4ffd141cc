"""The parts of the rule search, each against a slow and obvious twin."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso as ReferenceLasso
from sklearn.tree import DecisionTreeRegressor

from hte_dask.data.conditions import roundest_between
from hte_dask.estimators.rules import candidates, inference, selection
from hte_dask.estimators.rules.grid import Grid, Target, sums_by_mask
from hte_dask.estimators.rules.refinement import Prices, Search, _Fit
from hte_dask.estimators.rules.sampling import draw_share
from hte_dask.stats.design import Design


def on(column):
    """The cut of a 0/1 column, among such columns, that holds where it is 1."""
    return 4 * column + 1


def off(column):
    return 4 * column


def switches(effect, n=2000, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.random((n, 6)) < 0.5
    effects = effect(X.T) + noise * rng.standard_normal(n)
    return Target(Grid.learn(X.astype(float)), effects, rng.uniform(0.5, 1.5, n), None).standardised()


def search(target, **limits):
    return Search(target, Prices.on(target.grid), **{"max_depth": 3, "t_ext": 0.01, "t_corr": 1, **limits})


@given(st.integers(0, 10**6), st.integers(2, 60))
def test_sums_by_cut_equal_sums_over_each_mask(seed, n):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.arange(n) % 2, rng.integers(5, size=n), rng.normal(size=n), np.ones(n)])
    X[:, 1:][rng.random((n, 3)) < 0.2] = np.nan
    grid, values, rows = Grid.learn(X), rng.normal(size=(n, 3)), rng.random(n) < 0.7
    masks = grid.masks([(cut,) for cut in range(2 * len(grid.code_of))])
    np.testing.assert_allclose(grid.sums_by_cut(np.flatnonzero(rows), values), (masks & rows) @ values, atol=1e-10)


def test_tree_has_the_nodes_of_scikit_learn():
    rng = np.random.default_rng(1)
    X = rng.integers(30, size=(800, 4)).astype(float)
    target = Target(Grid.learn(X), X[:, 0] / 9 + rng.normal(size=800), rng.uniform(0.5, 2, 800), None)
    half = draw_share(800, 0.5, np.random.default_rng(5), Design())
    tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=20, random_state=0)
    nodes = tree.fit(X[half], target.effects[half], target.weights[half]).decision_path(X[half]).toarray().T[1:]
    ours = target.grid.masks(candidates.tree_paths(target, 5, max_depth=3, node_size=20))[:, half]
    assert sorted(ours.tolist()) == sorted(nodes.astype(bool).tolist())


def test_paths_that_differ_only_in_thresholds_count_as_one():
    grid = Grid.learn(np.column_stack([np.arange(10.0), np.arange(10) % 2]))
    trees = [[(3,), (21,)], [(7,), (21,)], [(5,), (4,)]]
    assert candidates.most_frequent(grid, trees, 2) == [(5,), (21,)]


def test_filters():
    target = switches(lambda x: 5.0 * (x[0] & x[1]))
    pair, padded = (on(0), on(1)), (on(0), on(1), off(4))
    assert candidates.drop_idle_conditions(target, [padded, pair], 0.025) == [pair]
    assert candidates.drop_extreme(target.grid, [(on(0),), pair, padded], 0.2) == [(on(0),), pair]
    paths = [pair, (on(0),), (off(0),), (on(2),)]
    assert candidates.drop_correlated(target.grid, paths, 1) == [(on(0),), (on(2),), pair]
    assert candidates.drop_correlated(target.grid, paths, 0.5) == [(on(0),), (on(2),)]


def test_lasso_from_cross_products_equals_the_lasso_on_rows():
    target = switches(lambda x: 2.0 * (x[0] & x[1]) - x[2])
    paths = [(on(0),), (on(0), on(1)), (on(2),), (on(2), off(3), on(4)), (on(5),)]
    lengths = np.array([len(path) for path in paths], float)
    lasso = selection.Lasso(target, target.grid.masks(paths), lengths)
    slopes = lasso.path(lasso.products(np.ones(2000, bool)), np.array([0.01]))[:, 0]
    reference = ReferenceLasso(0.01, tol=1e-10).fit(lasso.masks.T / lengths, target.effects, target.weights)
    np.testing.assert_allclose(slopes, reference.coef_ / lengths, atol=1e-3)
    assert selection.first_to_enter(lasso, 0, 0.5, 3).tolist() == [True, True, True, False, False]


def test_scored_steps_equal_refits():
    target = switches(lambda x: 1.0 * (x[0] & x[1]) + x[2])
    paths, offer = [(on(0),), (on(1), on(2)), (off(2),), (on(3),)], (on(0), on(1))
    fit = _Fit(target, paths)
    sums, root = sums_by_mask(target.grid.masks([offer]), fit.values), np.sqrt(target.weights)
    for size in range(4):
        dropped = np.array(list(combinations(range(4), size)), int)
        rss, novelty, covariance = fit.without(dropped, sums)
        for gone, ours in zip(dropped, (rss - covariance**2 / novelty)[:, 0], strict=True):
            design = target.grid.masks([(), offer, *(path for at, path in enumerate(paths) if at not in gone)])
            assert ours == pytest.approx(np.linalg.lstsq((design * root).T, target.effects * root)[1][0])


@pytest.mark.parametrize(
    "fragments",
    [
        [(on(0), off(1), on(2)), (on(0), off(1), off(2))],
        [(on(0),), (on(0), on(1))],
        [(on(0),), (on(1),), (off(0), on(1)), (off(1),)],
        [(on(0), on(4))],
    ],
)
@pytest.mark.parametrize("noise", [0, 1])
def test_fragments_become_the_rule(fragments, noise):
    target = switches(lambda x: 3.0 * (x[0] & ~x[1]), noise=noise)
    assert search(target).refine(fragments, []) == [(on(0), off(1))]


def test_refinement_keeps_to_its_limits():
    target = switches(lambda x: 3.0 * (x[0] & x[1] & x[2]) + 2 * x[0] + x[3])
    start = [(on(0),), (on(1),), (on(2),)]
    assert len(search(target).refine(start[:2], [])) == 2
    assert max(map(len, search(target, max_depth=2).refine(start, []))) <= 2
    assert target.grid.masks(search(target, t_ext=0.2).refine(start, [])).mean(axis=1).min() >= 0.2
    correlations = np.corrcoef(target.grid.masks(search(target, t_corr=0.3).refine(start, [])))
    assert np.abs(np.triu(correlations, 1)).max() < 0.3


def test_pruning_drops_noise_and_copies():
    target = switches(lambda x: 1.0 * x[0])
    masks = target.grid.masks([(on(3),), (on(0),), (off(0),)])
    assert inference.prune(target, masks, np.full(3, 0.001)) == [1]


def test_a_rule_needs_both_arms_on_both_sides():
    d, clusters = np.arange(40) % 2, np.arange(40) // 4
    masks = np.array([clusters < 5, clusters == 9, d == 1, clusters >= 5, clusters < 2])
    assert inference.estimable(masks, d, Design(clusters=clusters)) == [0, 4]


@given(st.integers(2, 300), st.floats(0.001, 0.999), st.integers(0, 1000))
def test_a_share_keeps_clusters_whole_and_leaves_some_on_each_side(n_clusters, share, seed):
    clusters = np.arange(3 * n_clusters) % n_clusters * 2
    drawn = draw_share(len(clusters), share, np.random.default_rng(seed), Design(units=clusters)).reshape(3, -1)
    assert (drawn == drawn[0]).all() and 0 < drawn.mean() < 1
    assert abs(drawn.mean() - share) < 0.02 + 1.5 / np.sqrt(n_clusters)


@given(st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=2, unique=True))
def test_rounding_changes_no_row(ends):
    assert min(ends) <= roundest_between(min(ends), max(ends)) < max(ends)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [(40, 41, 40), (0.4987, 0.5013, 0.5), (-3, 2, 0), (-41, -40, -41), (19_876, 20_140, 20_000), (27.9, 28, 27.9)],
)
def test_thresholds_are_round(low, high, expected):
    assert roundest_between(low, high) == expected


def test_single_precision_does_not_put_a_threshold_on_the_upper_value():
    assert 0.1 < roundest_between(float(np.float32(0.1)), float(np.float32(0.2))) < 0.19
