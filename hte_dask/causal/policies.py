"""A policy tree, pruned and valued on rows that did not choose it."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.tasks import TaskMap
from hte_dask.forest.policy_search import Tree, arms_of, best_trees
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import robust_mean

N_FOLDS = 5
# All rows, then all but one fold to prune that tree, and all but two to prune those trees in turn.
LEFT_OUT = [folds for count in range(3) for folds in combinations(range(N_FOLDS), count)]


@dataclass(frozen=True)
class PolicyProblem:
    """`codes` is columns by rows, and `rewards` rows by arms: scores net of costs, where higher is better."""

    codes: Ints
    rewards: Floats
    design: Design
    folds: Ints
    depth: int
    min_leaf: int


class Policy(NamedTuple):
    """The `tree` of all rows and each row's arm by it; and by the tree that was grown and pruned without its fold."""

    tree: Tree
    arms: Ints
    held_out_arms: Ints


def learn_policy(problem: PolicyProblem, run: TaskMap) -> Policy:
    grown = dict(zip(LEFT_OUT, run(_grow, problem, LEFT_OUT), strict=True))
    codes, folds = problem.codes, problem.folds
    members = [np.flatnonzero(folds == fold) for fold in range(N_FOLDS)]

    def pruned(*outer: int) -> Tree:
        earned = np.zeros((len(folds), len(grown[outer])))
        for fold, rows in enumerate(members):
            if fold not in outer:
                own = codes.take(rows, axis=1)
                for size, tree in enumerate(grown[tuple(sorted((fold, *outer)))]):
                    earned[rows, size] = problem.rewards[rows, arms_of(tree, own)]
        kept = ~np.isin(folds, outer)
        return grown[outer][paying_size(earned[kept], problem.design.take(kept))]

    held_out = np.empty(len(folds), np.intp)
    for fold, rows in enumerate(members):
        held_out[rows] = arms_of(pruned(fold), codes.take(rows, axis=1))
    tree = pruned()
    return Policy(tree, arms_of(tree, codes), held_out)


def _grow(problem: PolicyProblem, left_out: tuple[int, ...]) -> list[Tree]:
    rows = ~np.isin(problem.folds, left_out)
    rewards = problem.design.weighted(problem.rewards.T).T[rows]
    min_leaf = int(np.ceil(problem.min_leaf * rows.mean()))
    return best_trees(problem.codes.compress(rows, axis=1), rewards, problem.depth, min_leaf)


def paying_size(earned: Floats, design: Design) -> int:
    """The first column of held-out rewards that no later one beats by more than a standard error."""
    for size in range(earned.shape[1] - 1):
        extra = robust_mean(earned[:, size + 1 :] - earned[:, [size]], design.weights, design.clusters, published=True)
        if not (extra.values > extra.std_error).any():
            return size
    return earned.shape[1] - 1


def with_own_uncertainty(held_out: Estimate, difference: Estimate) -> Estimate:
    """The folds' trees' value as an estimate of that of the tree of all rows, given how much more that earns in sample.

    Where the trees agree nothing changes. Where they do not, the truth lies between the held-out value and the
    flattering one, so the variance gains the square of half the `difference`. It also gains twice that one's variance:
    once for the final tree's own luck, and once because the folds chose each other's trees.
    """
    variance = held_out.std_error**2 + 2 * difference.std_error**2 + (difference.values / 2) ** 2
    return replace(held_out, errors=np.sqrt(variance), dof=np.minimum(held_out.term_dof, difference.term_dof))
