"""Grow one honest tree."""

import numpy as np

from hte_dask.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel
from hte_dask.forest.kernels.records import EFFECT, OUTCOME, Plan, Scratch, Training
from hte_dask.forest.kernels.relabeling import label_effects, label_outcomes
from hte_dask.forest.kernels.routing import partition
from hte_dask.forest.kernels.sampling import (
    draw_candidates,
    draw_units,
    list_drawn_rows,
    random_bits,
    tree_key,
)
from hte_dask.forest.kernels.splitting import find_split
from hte_dask.forest.kernels.vectors import full, load, store


@kernel
def _choose_split(
    training: Training, plan: Plan, scratch: Scratch, rows: Ints, key: np.uint64
) -> tuple[int, int]:
    if plan.target < EFFECT:
        if len(rows) <= plan.min_node_size:
            return -1, 0
        node = label_outcomes(training.responses, rows, plan, scratch.row_sums)
    else:
        if len(rows) < 4 * plan.min_node_size:
            return -1, 0
        node = label_effects(training.responses, rows, plan, scratch.row_sums)
    if not node.can_split or len(scratch.covariates) == 0:
        return -1, 0
    n_candidates = draw_candidates(training, plan, scratch, key)
    return find_split(training, rows, n_candidates, node, plan.target == OUTCOME, scratch)


@kernel
def _fill_leaf(moments: Floats, rows: Ints, leaves: Floats, leaf: int) -> None:
    total = full(4, 0.0)
    for i in range(len(rows)):
        total = total + load(moments, 4 * rows[i], 4)
    store(leaves, 4 * leaf, total / max(len(rows), 1))


@kernel
def grow_tree(training: Training, plan: Plan, tree: int, scratch: Scratch) -> int:
    """Grow the forest's tree of this number into `scratch.splits` and `scratch.leaves`; count its splits.

    The filling rows go down as the tree grows. A split that leaves a side without any is not kept, and only
    the other side grows on, which is the tree that pruning the empty leaves afterwards would give.
    """
    draw_units(plan, tree, scratch.units, scratch.role)
    stop, fill_stop = list_drawn_rows(training, plan, scratch)
    for covariate in range(len(scratch.covariates)):
        scratch.covariates[covariate] = covariate
    splitting, filling, pending = scratch.splitting_rows, scratch.filling_rows, scratch.pending
    key = tree_key(plan, tree)
    leaf = side = start = fill_start = n_splits = n_pending = n_nodes = 0
    while True:
        n_nodes += 1
        column, threshold = -1, 0
        if fill_stop - fill_start > 1:
            rows = splitting[side][start:stop]
            column, threshold = _choose_split(training, plan, scratch, rows, random_bits(key, n_nodes))
        if column < 0:
            _fill_leaf(training.moments, filling[side][fill_start:fill_stop], scratch.leaves, leaf)
            if n_pending == 0:
                return n_splits
            n_pending -= 1
            node = pending[n_pending]
            leaf, side, start, stop, fill_start, fill_stop = (
                node[0],
                node[1],
                node[2],
                node[3],
                node[4],
                node[5],
            )
            continue
        codes = training.by_column[column]
        middle = partition(splitting, side, start, stop, codes, threshold)
        fill_middle = partition(filling, side, fill_start, fill_stop, codes, threshold)
        side = 1 - side
        if fill_middle == fill_start:
            start = middle
            continue
        if fill_middle < fill_stop:
            split, node = scratch.splits[n_splits], pending[n_pending]
            split[0], split[1], split[2] = leaf, column, threshold
            n_splits += 1
            node[0], node[1], node[2], node[3], node[4], node[5] = (
                n_splits,
                side,
                middle,
                stop,
                fill_middle,
                fill_stop,
            )
            n_pending += 1
        stop, fill_stop = middle, fill_middle
