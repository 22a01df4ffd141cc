"""Boost small trees in several folds at once, until their held-out rows gain no more."""

from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import entry_point, kernel
from hte_dask.forest.kernels.records import Routes, Scratch, Training, TreePlan
from hte_dask.forest.kernels.relabeling import Node
from hte_dask.forest.kernels.routing import find_leaves, partition
from hte_dask.forest.kernels.sampling import draw_candidates, fill_with_bits, random_bits, tree_key
from hte_dask.forest.kernels.splitting import find_split


class Boosting(NamedTuple):
    """A tree's value times a row's `multiplier` adds to its score, which predicts `y` or its log odds."""

    y: Floats
    weights: Floats
    multiplier: Floats
    fold: Ints
    logistic: bool
    learning_rate: float
    max_depth: int
    leaf_penalty: float
    patience: int
    tolerance: float


class SmallTrees(NamedTuple):
    """Each array starts with rounds by folds."""

    n_splits: Ints
    splits: Ints
    leaves: Floats


@kernel
def _draw_rows(task: Boosting, fold: int, score: Floats, key: np.uint64, scratch: Scratch) -> tuple[int, float]:
    """List half of the training rows and note their gradients; count them, and sum the held-out rows' loss."""
    listed, gradients, coins = scratch.splitting.order[0], scratch.tally, scratch.draws.view(np.uint8)
    fill_with_bits(key, scratch.draws[: len(score) // 8 + 1])
    n_rows, loss = 0, 0.0
    for row in range(len(score)):
        mean = 1 / (1 + np.exp(-score[row])) if task.logistic else score[row]
        residual, weight = task.y[row] - mean, task.weights[row] * task.multiplier[row]
        gradients[row, 0] = weight * residual
        gradients[row, 1] = weight * task.multiplier[row] * (mean * (1 - mean) if task.logistic else 1)
        loss += task.weights[row] * residual * residual * (task.fold[row] == fold)
        listed[n_rows] = row
        n_rows += (task.fold[row] != fold) & (coins[row] < 128)
    return n_rows, loss


@kernel
def _label(gradients: Floats, rows: Ints, step: float, terms: Floats) -> None:
    for i in range(len(rows)):
        pull, curvature, term = gradients[rows[i], 0], gradients[rows[i], 1], terms[i]
        term[0], term[1], term[2], term[3] = pull - step * curvature, curvature, 0, 1


@kernel
def _grow(
    task: Boosting,
    training: Training,
    plan: TreePlan,
    scratch: Scratch,
    n_rows: int,
    key: np.uint64,
    splits: Ints,
    leaves: Floats,
) -> int:
    """Grow a tree on the listed rows, and count its splits."""
    order, gradients, pending = scratch.splitting.order, scratch.tally, scratch.pending
    leaf = start = depth = n_splits = n_pending = n_nodes = 0
    stop = n_rows
    while True:
        rows, pull, curvature, column, threshold = order[depth % 2][start:stop], 0.0, 0.0, -1, 0
        for i in range(len(rows)):
            pull, curvature = pull + gradients[rows[i], 0], curvature + gradients[rows[i], 1]
        if depth < task.max_depth and len(rows) >= 2 * plan.min_node_size and curvature > 0:
            n_nodes += 1
            _label(gradients, rows, pull / curvature, scratch.terms)
            least = max(0.2 * task.leaf_penalty, 1e-4 * curvature)
            node = Node(True, curvature, 0.0, np.float64(len(rows)), 0.0, least, np.float64(plan.min_node_size))
            n_ordered, n_candidates = draw_candidates(training, plan, scratch, random_bits(key, n_nodes))
            column, threshold = find_split(
                training, scratch, training.codes, rows, n_ordered, n_candidates, node, len(rows) < 0
            )
        if column >= 0:
            middle = partition(order, depth % 2, start, stop, training.codes[:, column], threshold)
            splits[n_splits, 0], splits[n_splits, 1], splits[n_splits, 2] = leaf, column, threshold
            n_splits, depth, later = n_splits + 1, depth + 1, pending[n_pending]
            later[0], later[1], later[2], later[3] = n_splits, depth, middle, stop
            n_pending, stop = n_pending + 1, middle
            continue
        leaves[leaf] = task.learning_rate * pull / (curvature + task.leaf_penalty)
        if n_pending == 0:
            return n_splits
        n_pending -= 1
        later = pending[n_pending]
        leaf, depth, start, stop = later[0], later[1], later[2], later[3]


@entry_point
def boost_trees(
    task: Boosting,
    training: Training,
    plan: TreePlan,
    by_column: Ints,
    scratch: Scratch,
    routes: Routes,
    scores: Floats,
    trees: SmallTrees,
) -> int:
    """Fill `trees`, updating the `scores` (folds by rows), and return the best number of rounds.

    A round is the best so far only if it lowers the held-out loss by the `tolerance`, as a share.
    """
    best_round, best_loss = 0, np.inf
    for covariate in range(len(scratch.covariates)):
        scratch.covariates[covariate] = plan.covariates[covariate]
    for number in range(len(trees.leaves)):
        loss = 0.0
        for fold in range(len(scores)):
            key, score = tree_key(plan, number * len(scores) + fold), scores[fold]
            splits, leaves = trees.splits[number, fold], trees.leaves[number, fold]
            n_rows, fold_loss = _draw_rows(task, fold, score, random_bits(key, 0), scratch)
            n_splits = _grow(task, training, plan, scratch, n_rows, key, splits, leaves)
            trees.n_splits[number, fold], loss = n_splits, loss + fold_loss
            find_leaves(splits[:n_splits], by_column, routes)
            for row in range(len(score)):
                score[row] += task.multiplier[row] * leaves[routes.leaf[row]]
        if loss < best_loss * (1 - task.tolerance):
            best_round, best_loss = number, loss
        elif number >= best_round + task.patience + best_round // 8:
            break
    return best_round


@entry_point
def sum_trees(trees: SmallTrees, by_column: Ints, routes: Routes, sums: Floats) -> None:
    """Add each fold's trees to its row of `sums`."""
    for number in range(len(trees.leaves)):
        for fold in range(len(sums)):
            find_leaves(trees.splits[number, fold, : trees.n_splits[number, fold]], by_column, routes)
            leaves, own = trees.leaves[number, fold], sums[fold]
            for row in range(len(own)):
                own[row] += leaves[routes.leaf[row]]
