"""What the kernels read, and the scratch space in which they work."""

from typing import NamedTuple

import numpy as np

from hte_dask.arrays import Floats, Ints

# What a split tries to predict.
OUTCOME, WEIGHTED_OUTCOME, EFFECT, TREATMENT = range(4)
N_CODES = 256


class Training(NamedTuple):
    """The training rows of a forest. A covariate with missing values has two adjacent coded columns."""

    by_row: Ints  # uint8 (rows, columns)
    by_column: Ints  # uint8 (columns, rows): the same codes
    n_codes: Ints  # uint32 (columns,)
    first_column: Ints  # uint32 (covariates + 1,): where each covariate's columns start
    responses: Floats  # float32 (rows, 2): the outcome, and the treatment or the weight
    moments: Floats  # float64 (rows, 4): what the leaves average
    cluster: Ints  # uint32 (rows,), counted from 0; empty if every row is its own


class Plan(NamedTuple):
    """How a forest's trees are drawn and split. A unit is a cluster, or a row if there are none."""

    seed: np.uint64
    target: int
    n_units: int
    n_drawn: int  # units a tree
    n_splitting: int  # of which this many place the splits
    trees_per_bag: int  # more than one share a half-sample
    min_node_size: int
    alpha: float
    candidate_counts: Ints  # uint32: equally likely numbers of covariates to try in a node


class Scratch(NamedTuple):
    """One thread's working memory, which ends up holding the tree that it grew last."""

    units: Ints
    role: Ints
    splitting_rows: Ints
    filling_rows: Ints
    pending: Ints
    covariates: Ints
    candidates: Ints
    row_sums: Floats
    packed_codes: Ints
    histogram: Floats
    splits: Ints  # uint32 (splits, 3): the leaf split, the column, and the highest code that stays in it
    leaves: Floats  # (splits + 1, 4): mean moments. Split k moves the higher codes to a new leaf, k + 1


class Routes(NamedTuple):
    """One thread's working memory for sending rows down trees."""

    leaf: Ints
    small_leaf: Ints
    rows: Ints
    spans: Ints


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + size].view(dtype).reshape(shape)


def new_scratch(training: Training, plan: Plan) -> Scratch:
    """Room to grow any tree of this forest."""
    n_rows, n_columns = training.by_row.shape
    return Scratch(
        units=np.zeros(plan.n_units, np.uint32),
        role=np.zeros(plan.n_units, np.uint8),
        splitting_rows=np.zeros((2, n_rows + 1), np.uint32),
        filling_rows=np.zeros((2, n_rows + 1), np.uint32),
        pending=np.zeros((n_rows + 1, 6), np.int64),
        covariates=np.zeros(len(training.first_column) - 1, np.uint32),
        candidates=np.zeros((2, n_columns + 4), np.uint32),
        row_sums=aligned_zeros((n_rows, 4), np.float32),
        packed_codes=aligned_zeros((n_rows + 8, 4), np.uint8),
        histogram=aligned_zeros((N_CODES, 4, 4), np.float32),
        splits=np.zeros((n_rows, 3), np.uint32),
        leaves=aligned_zeros((n_rows + 1, 4), np.float64),
    )


def new_routes(n_rows: int, most_leaves: int) -> Routes:
    """Room to send this many rows down a tree."""
    return Routes(
        leaf=np.zeros(n_rows, np.uint32),
        small_leaf=aligned_zeros((n_rows + 64,), np.uint8),
        rows=np.zeros((2, n_rows + 1), np.uint32),
        spans=np.zeros((most_leaves, 3), np.uint32),
    )
