"""Whole trees against a brute-force twin that works on the raw values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hte_dask.forest.binning import encode, learn_bins
from hte_dask.forest.kernels.fusing import sum_leaf_moments
from hte_dask.forest.kernels.records import (
    BAGGED,
    EFFECT,
    INDEPENDENT,
    MIRRORED,
    OUTCOME,
    TREATMENT,
    WEIGHTED_OUTCOME,
    new_routes,
    new_scratch,
    padded,
)
from hte_dask.forest.kernels.sampling import FILLING, SPLITTING, UNDRAWN
from hte_dask.forest.problem import Response, lay_out, make_plan
from hte_dask.forest.settings import ForestSettings


def grow(X, response, settings, seed, clusters=None, tree=0, pairing=INDEPENDENT):
    """One tree that tries every covariate in every node: the units' roles, and each row's leaf moments."""
    training = lay_out(learn_bins(X), X, response, clusters)
    plan = make_plan(training, response.target, settings, seed, pairing)
    every_one = np.array([len(plan.covariates)], np.uint32)
    every_one.flags.writeable = False  # as a plan's own, or the kernels would be compiled again
    plan = plan._replace(candidate_counts=every_one)
    scratch, sums = new_scratch(training, plan), np.zeros((len(X), 4))
    routes = new_routes(len(X), len(X) + 1)
    sum_leaf_moments(training, plan, tree, tree + 1, padded(encode(learn_bins(X), X)), scratch, routes, sums, sums[:0])
    return scratch.role, sums


def every_split(X, rows):
    """Masks of the left side over all rows, with missing values on either side."""
    for x in X.T:
        for filled in [np.nan_to_num(x, nan=side) for side in (-1e9, 1e9)][: 1 + np.isnan(x).any()]:
            yield from (filled <= value for value in np.unique(filled[rows])[:-1])


def best_splits(X, response, settings, rows):
    y, w, least = response.y[rows], response.w[rows], settings.min_node_size
    if len(y) <= least or (np.ptp(y) == 0 and response.target < EFFECT):
        return []
    sides = np.array(list(every_split(X, rows)), bool).reshape(-1, len(X))
    if response.target < EFFECT:
        weight, label = w, w * (y - np.average(y, weights=w))
        needs = [(np.ones(len(y)), max(1, np.ceil(settings.alpha * len(y))))]
    else:
        w, y, weight = w - w.mean(), y - y.mean(), np.ones(len(y))
        label = w if response.target == TREATMENT else w * (y - w * (w @ y) / max(w @ w, 1e-300))
        needs = [(1.0 * (w < 0), least), (1.0 * (w >= 0), least), (w * w, settings.alpha * (w @ w))]
    children = [sides[:, rows], ~sides[:, rows]]
    gain = sum((child @ label) ** 2 / (child @ weight) for child in children)
    gain *= np.all([child @ held >= need for child in children for held, need in needs], axis=0)
    return sides[gain >= max(gain.max(initial=0) * (1 - 1e-4), 1e-20)]


def is_honest_tree(found, X, response, settings, splitting, filling, reaching):
    """Whether some choice among tied splits, with empty leaves pruned, gives the rows these moments."""
    candidates = best_splits(X, response, settings, splitting)
    if len(candidates) == 0:
        return np.allclose(found[reaching], response.moments()[filling].mean(axis=0), rtol=0, atol=1e-12)
    for left in candidates:
        kept = [side for side in (left, ~left) if (filling & side).any()]
        if all(
            is_honest_tree(
                found,
                X,
                response,
                settings,
                splitting & side,
                filling & side,
                reaching & (side | (len(kept) == 1)),
            )
            for side in kept
        ):
            return True
    return False


@pytest.mark.parametrize("target", [OUTCOME, WEIGHTED_OUTCOME, EFFECT, TREATMENT])
@given(
    seed=st.integers(0, 2**32),
    n_rows=st.sampled_from([12, 60, 250, 500]),
    levels=st.lists(st.sampled_from([1, 2, 2, 5, 30, 255]), min_size=1, max_size=6),
    missing=st.booleans(),
    min_node_size=st.integers(2, 6),
    alpha=st.sampled_from([0, 0.051, 0.21]),
)
def test_a_tree_equals_its_brute_force_twin(target, seed, n_rows, levels, missing, min_node_size, alpha):
    rng = np.random.default_rng(seed)
    X = rng.integers(0, levels, (n_rows, len(levels))).astype(float)
    X[(rng.random(n_rows) < 0.2) & missing, 0] = np.nan
    w = rng.integers(0, 2, n_rows) - rng.choice(rng.uniform(0.3, 0.7, [2, 500][seed % 2]), n_rows)
    y = rng.normal(size=n_rows) + w * (X[:, -1] > 0)
    if target < EFFECT:
        response = Response.mean(y, None if target == OUTCOME else rng.uniform(0.1, 3, n_rows))
    else:
        response = Response.slope(y, w, target)
    settings = ForestSettings(min_node_size=min_node_size, alpha=alpha)
    role, found = grow(X, response, settings, seed)
    filling = role == (SPLITTING if target == TREATMENT else FILLING)
    assert is_honest_tree(found, X, response, settings, role == SPLITTING, filling, np.ones(n_rows, bool))


def test_a_tree_too_large_to_sweep_equals_its_twin():
    rng = np.random.default_rng(0)
    X, response = rng.integers(0, 60, (4000, 2)).astype(float), Response.mean(rng.normal(size=4000))
    settings = ForestSettings(min_node_size=3, alpha=0.21)
    role, found = grow(X, response, settings, 0)
    assert len(np.unique(found[:, 0])) > 257
    assert is_honest_tree(found, X, response, settings, role == SPLITTING, role == FILLING, np.ones(4000, bool))


def test_the_second_of_two_mirrored_trees_is_honest_with_the_halves_swapped():
    rng = np.random.default_rng(0)
    X, response = rng.integers(0, 20, (203, 3)).astype(float), Response.mean(rng.normal(size=203))
    settings, everyone = ForestSettings(), np.ones(203, bool)
    role = grow(X, response, settings, 0, tree=2, pairing=MIRRORED)[0]
    found = grow(X, response, settings, 0, tree=3, pairing=MIRRORED)[1]
    assert is_honest_tree(found, X, response, settings, role == FILLING, role == SPLITTING, everyone)


def test_draws_have_exact_sizes_and_equal_chances():
    X = np.arange(41.0)[:, None]
    roles = np.array([grow(X, Response.mean(X[:, 0]), ForestSettings(), 5, tree=t)[0] for t in range(600)])
    for role, count in [(SPLITTING, 10), (FILLING, 10), (UNDRAWN, 21)]:
        assert ((roles == role).sum(axis=1) == count).all()
        assert np.abs((roles == role).mean(axis=0) - count / 41).max() < 4 * np.sqrt(0.25 / 600)


def test_trees_of_a_bag_share_a_half_sample():
    X = np.arange(400.0)[:, None]
    response, settings = Response.mean(X[:, 0]), ForestSettings(sample_fraction=0.4)
    drawn = [grow(X, response, settings, 1, tree=t, pairing=BAGGED)[0] != UNDRAWN for t in range(3)]
    assert 160 < (drawn[0] | drawn[1]).sum() <= 200 < (drawn[1] | drawn[2]).sum()


@given(st.lists(st.floats(allow_infinity=False), min_size=2, max_size=40))
def test_few_values_keep_their_order_and_stay_distinct(values):
    x = np.array(values)
    seen = ~np.isnan(x)
    for codes in encode(learn_bins(x[:, None]), x[:, None]):
        assert (np.less.outer(codes[seen], codes[seen]) == np.less.outer(x[seen], x[seen])).all()
        assert not set(codes[seen]) & set(codes[~seen])


def test_a_common_value_leaves_the_bins_to_the_others():
    x = np.concatenate([np.zeros(90_000), np.random.default_rng(0).random(10_000) + 1])[:, None]
    counts = np.bincount(encode(learn_bins(x), x)[0])
    assert counts[0] < 90_010
    assert len(counts) > 250
    assert counts[1:].max() < 60


@pytest.mark.parametrize("levels", [2, 9])
def test_a_tree_on_many_columns_equals_its_twin(levels):
    rng = np.random.default_rng(levels)
    X, w = rng.integers(0, levels, (400, 70)).astype(float), rng.integers(0, 2, 400) - 0.5
    response, settings = Response.slope(rng.normal(size=400), w), ForestSettings(min_node_size=3, alpha=0.051)
    role, found = grow(X, response, settings, 0)
    assert is_honest_tree(found, X, response, settings, role == SPLITTING, role == FILLING, np.ones(400, bool))
