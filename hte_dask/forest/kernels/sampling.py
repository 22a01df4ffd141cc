"""The random choices of a tree: its rows, and each node's candidate columns."""

import numpy as np

from hte_dask.arrays import Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import TREATMENT, Plan, Scratch, Training

UNDRAWN, SPLITTING, FILLING = 0, 1, 2
_FEW_CODES = 40


@kernel
def random_bits(key: np.uint64, number: int) -> np.uint64:
    """The `number`-th output of the SplitMix64 stream `key`, which can key a further stream."""
    bits = key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def _below(bits: np.uint64, limit: int) -> np.uint64:
    return ((bits >> np.uint64(32)) * np.uint64(limit)) >> np.uint64(32)


@kernel
def _shuffle_front(items: Ints, n_items: int, n_chosen: int, key: np.uint64) -> None:
    """Move a random `n_chosen` of the first `n_items` to the front, in random order."""
    for i in range(n_chosen):
        other = np.uint64(i) + _below(random_bits(key, i), n_items - i)
        items[i], items[other] = items[other], items[i]


@kernel
def tree_key(plan: Plan, tree: int) -> np.uint64:
    """The random stream of one tree, which depends on no other tree."""
    return random_bits(plan.seed, 2 * tree)


@kernel
def draw_units(plan: Plan, tree: int, units: Ints, role: Ints) -> None:
    """Give each unit its role in the tree."""
    n_eligible = plan.n_units
    for unit in range(plan.n_units):
        units[unit] = unit
    if plan.trees_per_bag > 1:
        n_eligible = max(plan.n_units // 2, plan.n_drawn)
        bag_key = random_bits(plan.seed, 2 * (tree // plan.trees_per_bag) + 1)
        _shuffle_front(units, plan.n_units, n_eligible, bag_key)
    _shuffle_front(units, n_eligible, plan.n_drawn, random_bits(tree_key(plan, tree), 0))
    for unit in range(plan.n_units):
        role[unit] = UNDRAWN
    for i in range(plan.n_drawn):
        role[units[i]] = SPLITTING if i < plan.n_splitting else FILLING


@kernel
def list_drawn_rows(training: Training, plan: Plan, scratch: Scratch) -> tuple[int, int]:
    """List the rows that place the splits and those that fill the leaves, in memory order; count both."""
    splitting, filling = scratch.splitting_rows[0], scratch.filling_rows[0]
    filling_role = SPLITTING if plan.target == TREATMENT else FILLING  # splits that never saw the outcome
    clustered = len(training.cluster) > 0
    n_splitting = n_filling = np.uint64(0)
    for row in range(len(training.by_row)):
        role = scratch.role[training.cluster[row]] if clustered else scratch.role[row]
        splitting[n_splitting] = filling[n_filling] = row
        n_splitting += np.uint64(role == SPLITTING)
        n_filling += np.uint64(role == filling_role)
    return signed(n_splitting), signed(n_filling)


@kernel
def draw_candidates(training: Training, plan: Plan, scratch: Scratch, key: np.uint64) -> int:
    """Choose a node's columns into `scratch.candidates[0]`, and count them.

    They are searched four at a time, at the cost of the one with most codes, so those with few go last.
    """
    covariates, chosen, deferred = scratch.covariates, scratch.candidates[0], scratch.candidates[1]
    n_covariates = signed(plan.candidate_counts[_below(key, len(plan.candidate_counts))])
    _shuffle_front(covariates, len(covariates), n_covariates, key)
    n_chosen = n_deferred = np.uint64(0)
    for i in range(n_covariates):
        covariate = covariates[i]
        for column in range(training.first_column[covariate], training.first_column[covariate + 1]):
            chosen[n_chosen] = deferred[n_deferred] = column
            n_chosen += np.uint64(training.n_codes[column] > _FEW_CODES)
            n_deferred += np.uint64(training.n_codes[column] <= _FEW_CODES)
    for i in range(signed(n_deferred)):
        chosen[n_chosen] = deferred[i]
        n_chosen += np.uint64(1)
    return signed(n_chosen)
