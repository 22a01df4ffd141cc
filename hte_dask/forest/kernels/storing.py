"""Grow trees to keep, and predict from them. The trees of a batch lie end to end in its arrays."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point
from hte_dask.forest.kernels.growing import grow_tree
from hte_dask.forest.kernels.records import Routes, Scratch, Training, TreePlan
from hte_dask.forest.kernels.routing import find_leaves
from hte_dask.forest.kernels.sampling import UNDRAWN
from hte_dask.forest.kernels.vectors import load, store, total


class Trees(NamedTuple):
    """Tree t owns rows `starts[t]:starts[t + 1]` of `leaves`, and all but the last of those of `splits`."""

    starts: Ints
    splits: Ints
    leaves: Floats


@entry_point
def grow_trees(
    training: Training, plan: TreePlan, first_tree: int, scratch: Scratch, trees: Trees, drawn: Ints
) -> None:
    """Fill `trees` with the forest's trees from `first_tree` on, and `drawn[tree, unit]` with their draws."""
    for tree in range(len(drawn)):
        n_splits = grow_tree(training, plan, first_tree + tree, scratch)
        start = trees.starts[tree]
        trees.starts[tree + 1] = start + n_splits + 1
        for k in range(n_splits):
            for field in range(3):
                trees.splits[start + k, field] = scratch.splits[k, field]
        for k in range(n_splits + 1):
            store(trees.leaves, 4 * (start + k), load(scratch.leaves, 4 * k, 4))
        for unit in range(plan.n_units):
            drawn[tree, unit] = scratch.role[unit] != UNDRAWN


@entry_point
def visit_leaves(trees: Trees, queries: Ints, used: Ints, routes: Routes, leaf: Ints, sums: Floats) -> None:
    """Note each query's `leaf` in each tree, and add its moments to `sums` where `used[tree, query]` is 1."""
    for tree in range(len(leaf)):
        start, stop = trees.starts[tree], trees.starts[tree + 1]
        find_leaves(trees.splits[start : stop - 1], queries, routes)
        for row in range(len(sums)):
            leaf[tree, row] = at = np.uint32(start) + routes.leaf[row]
            store(sums, 4 * row, load(sums, 4 * row, 4) + load(trees.leaves, 4 * at, 4) * used[tree, row])


@entry_point
def score_leaves(leaves: Floats, leaf: Ints, used: Ints, means: Floats, gradient: Floats, scores: Floats) -> None:
    """How far each tree alone would move each query's prediction, to first order; 0 where it is not used."""
    for tree in range(len(leaf)):
        for row in range(len(means)):
            departure = load(leaves, 4 * leaf[tree, row], 4) - load(means, 4 * row, 4)
            scores[tree, row] = total(departure * load(gradient, 4 * row, 4)) * used[tree, row]
