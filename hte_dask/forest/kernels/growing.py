"""Grow one honest tree."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel
from hte_dask.forest.kernels.records import EFFECT, OUTCOME, Half, Scratch, Training, TreePlan
from hte_dask.forest.kernels.relabeling import label_effects, label_outcomes
from hte_dask.forest.kernels.routing import partition
from hte_dask.forest.kernels.sampling import draw_candidates, draw_samples, random_bits, tree_key
from hte_dask.forest.kernels.splitting import find_split
from hte_dask.forest.kernels.vectors import short_loop


@kernel
def _choose_split(
    training: Training, plan: TreePlan, scratch: Scratch, sample: Half, cells: Ints, key: np.uint64
) -> tuple[int, int]:
    fewest_rows = plan.min_node_size + 1 if plan.target < EFFECT else 4 * plan.min_node_size
    if len(cells) < (2 if len(training.cell) else fewest_rows) or len(scratch.covariates) == 0:
        return -1, 0
    if plan.target < EFFECT:
        node = label_outcomes(sample.values, cells, plan, scratch.terms)
    else:
        node = label_effects(sample.values, cells, plan, scratch.terms)
    if not node.can_split:
        return -1, 0
    n_ordered, n_candidates = draw_candidates(training, plan, scratch, key)
    return find_split(training, scratch, sample.codes, cells, n_ordered, n_candidates, node, plan.target == OUTCOME)


@kernel
def _fill_leaf(values: Floats, cells: Ints, leaf: Floats) -> None:
    n = sum_y = sum_w = sum_yw = sum_ww = 0.0
    for i in range(len(cells)):
        short_loop()
        y, w, count = values[cells[i], 0], values[cells[i], 1], values[cells[i], 2]
        n += count
        sum_y += count * y
        sum_w += count * w
        sum_yw += count * w * y
        sum_ww += count * w * w
    leaf[0], leaf[1], leaf[2], leaf[3] = sum_y / n, sum_w / n, sum_yw / n, sum_ww / n


@kernel
def grow_tree(training: Training, plan: TreePlan, tree: int, scratch: Scratch) -> int:
    """Grow the forest's tree of this number into `scratch.splits` and `scratch.leaves`; count its splits.

    The filling cells go down as the tree grows. A split that leaves a side without any is not kept, and only
    the other side grows on, which is the tree that pruning the empty leaves afterwards would give.
    """
    splitting, stop, filling, fill_stop = draw_samples(training, plan, tree, scratch)
    for covariate in range(len(scratch.covariates)):
        scratch.covariates[covariate] = plan.covariates[covariate]
    pending, key = scratch.pending, tree_key(plan, tree)
    leaf = side = start = fill_start = n_splits = n_pending = n_nodes = 0
    while True:
        n_nodes += 1
        column, threshold = -1, 0
        if fill_stop - fill_start > 1:
            cells = splitting.order[side][start:stop]
            column, threshold = _choose_split(training, plan, scratch, splitting, cells, random_bits(key, n_nodes))
        if column < 0:
            _fill_leaf(filling.values, filling.order[side][fill_start:fill_stop], scratch.leaves[leaf])
            if n_pending == 0:
                return n_splits
            n_pending -= 1
            node = pending[n_pending]
            leaf, side, start, stop = node[0], node[1], node[2], node[3]
            fill_start, fill_stop = node[4], node[5]
            continue
        middle = partition(splitting.order, side, start, stop, splitting.codes[:, column], threshold)
        fill_middle = partition(filling.order, side, fill_start, fill_stop, filling.codes[:, column], threshold)
        side = 1 - side
        if fill_middle == fill_start:
            start = middle
            continue
        if fill_middle < fill_stop:
            split, node = scratch.splits[n_splits], pending[n_pending]
            split[0], split[1], split[2] = leaf, column, threshold
            n_splits += 1
            node[0], node[1], node[2], node[3] = n_splits, side, middle, stop
            node[4], node[5] = fill_middle, fill_stop
            n_pending += 1
        stop, fill_stop = middle, fill_middle
