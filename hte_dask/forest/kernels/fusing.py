"""Grow trees and predict with each at once, keeping none."""

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point
from hte_dask.forest.kernels.growing import grow_tree
from hte_dask.forest.kernels.records import Routes, Scratch, Training, TreePlan
from hte_dask.forest.kernels.routing import find_leaves
from hte_dask.forest.kernels.sampling import UNDRAWN, role_of
from hte_dask.forest.kernels.vectors import load, store


@entry_point
def sum_leaf_moments(
    training: Training,
    plan: TreePlan,
    first_tree: int,
    stop_tree: int,
    queries: Ints,
    scratch: Scratch,
    routes: Routes,
    sums: Floats,
    out_of_bag_sums: Floats,
) -> None:
    """Add the moments of each query's leaf in these trees to its row of `sums`.

    If `out_of_bag_sums` has rows, the queries are followed by the training cells, and each training row adds
    up the trees that did not draw it.
    """
    cell_leaf = routes.leaf[len(sums) :]
    for tree in range(first_tree, stop_tree):
        n_splits = grow_tree(training, plan, tree, scratch)
        find_leaves(scratch.splits[:n_splits], queries, routes)
        for row in range(len(sums)):
            store(sums, 4 * row, load(sums, 4 * row, 4) + load(scratch.leaves, 4 * routes.leaf[row], 4))
        for row in range(len(out_of_bag_sums)):
            leaf = cell_leaf[training.cell[row]] if len(training.cell) else cell_leaf[row]
            moments = load(scratch.leaves, 4 * leaf, 4) * int(role_of(training, scratch.role, row) == UNDRAWN)
            store(out_of_bag_sums, 4 * row, load(out_of_bag_sums, 4 * row, 4) + moments)
