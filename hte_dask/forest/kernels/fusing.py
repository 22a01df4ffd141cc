"""Grow trees and predict with each at once, keeping none."""

from hte_dask.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point
from hte_dask.forest.kernels.growing import grow_tree
from hte_dask.forest.kernels.records import Plan, Routes, Scratch, Training
from hte_dask.forest.kernels.routing import find_leaves
from hte_dask.forest.kernels.sampling import UNDRAWN
from hte_dask.forest.kernels.vectors import load, store


@entry_point
def sum_leaf_moments(
    training: Training,
    plan: Plan,
    first_tree: int,
    stop_tree: int,
    queries: Ints,
    n_out_of_bag: int,
    scratch: Scratch,
    routes: Routes,
    sums: Floats,
) -> None:
    """Add the moments of each query's leaf in these trees to its row of `sums`.

    The first `n_out_of_bag` queries are the training rows, and skip the trees that drew them.
    """
    clustered = len(training.cluster) > 0
    for tree in range(first_tree, stop_tree):
        n_splits = grow_tree(training, plan, tree, scratch)
        find_leaves(scratch.splits[:n_splits], queries, len(sums), routes)
        for row in range(n_out_of_bag):
            role = scratch.role[training.cluster[row]] if clustered else scratch.role[row]
            moments = load(scratch.leaves, 4 * routes.leaf[row], 4) * int(role == UNDRAWN)
            store(sums, 4 * row, load(sums, 4 * row, 4) + moments)
        for row in range(max(n_out_of_bag, 0), len(sums)):
            store(sums, 4 * row, load(sums, 4 * row, 4) + load(scratch.leaves, 4 * routes.leaf[row], 4))
