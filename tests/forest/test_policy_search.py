"""The search for policy trees against trying every tree."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hte_dask.forest.policy_search import Split, arms_of, best_trees


def brute_force(codes, rewards, rows, depth, min_leaf):
    """The best reward for each exact number of leaves."""
    best = {1: rewards[rows].sum(axis=0).max()}
    for column in codes if depth else []:
        for code in np.unique(column[rows])[:-1]:
            sides = rows[column[rows] <= code], rows[column[rows] > code]
            if min(map(len, sides)) >= min_leaf:
                below, above = (brute_force(codes, rewards, side, depth - 1, min_leaf) for side in sides)
                for low, first in below.items():
                    for high, second in above.items():
                        best[low + high] = max(best.get(low + high, -np.inf), first + second)
    return best


def leaves(tree, codes, depth=0):
    """The rows and the depth of each."""
    if not isinstance(tree, Split):
        return [(codes.shape[1], depth)]
    below = codes[tree.column] <= tree.code
    return leaves(tree.below, codes[:, below], depth + 1) + leaves(tree.above, codes[:, ~below], depth + 1)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    sizes=st.lists(st.integers(1, 5), min_size=1, max_size=3),
    n_rows=st.integers(4, 50),
    n_arms=st.integers(2, 5),
    depth=st.integers(1, 3),
    min_leaf=st.integers(1, 4),
    tied=st.booleans(),
)
@example(seed=22518, sizes=[2], n_rows=8, n_arms=2, depth=1, min_leaf=1, tied=True)
def test_each_size_of_tree_is_the_best_there_is(seed, sizes, n_rows, n_arms, depth, min_leaf, tied):
    rng = np.random.default_rng(seed)
    codes = np.array([rng.integers(size, size=n_rows) for size in sizes], np.uint8)
    rewards = rng.normal(size=(n_rows, n_arms)).round(0 if tied else 12)
    expected = brute_force(codes, rewards, np.arange(n_rows), depth, min_leaf)
    trees = best_trees(codes, rewards, depth, min_leaf)
    assert len(trees) == 2**depth
    for most, tree in enumerate(trees, 1):
        earned = rewards[np.arange(n_rows), arms_of(tree, codes)].sum()
        assert earned == pytest.approx(max(value for size, value in expected.items() if size <= most), abs=1e-9)
        counts, depths = zip(*leaves(tree, codes), strict=True)
        assert min(counts) >= min_leaf and max(depths) <= depth
        assert len(counts) == min(size for size, value in expected.items() if value > earned - 1e-9)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_a_split_that_pays_only_with_two_more_is_found_in_any_units(scale):
    codes = np.random.default_rng(0).integers(256, size=(3, 400)).astype(np.uint8) // np.uint8([[1], [128], [128]])
    best = ((codes[0] > 99) ^ codes[1] ^ codes[2]).astype(int)
    rewards = scale * np.column_stack([1 - best, best])
    assert np.array_equal(arms_of(best_trees(codes, rewards, 3)[-1], codes), best)
