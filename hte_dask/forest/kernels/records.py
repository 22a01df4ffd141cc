"""What the kernels read, and the scratch space in which they work."""

import math
from typing import NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints

# What a split tries to predict.
OUTCOME, WEIGHTED_OUTCOME, EFFECT, TREATMENT = range(4)
# How trees 2k and 2k + 1 are drawn: each on its own; from one half-sample, as little bags need; or as one
# draw whose splitting and filling halves change places, which saves drawing and copying every other sample.
INDEPENDENT, BAGGED, MIRRORED = range(3)
N_CODES = 256
SLACK = 64  # spare bytes or rows after an array, so that its end can be read as a whole vector


class Training(NamedTuple):
    """The training rows of a forest.

    Rows that agree in their codes and in w form a cell, which trees handle as one. A covariate with missing
    values has two adjacent columns of codes. Columns with only two codes come last.
    """

    codes: Ints  # uint8 (cells, columns)
    w: Floats  # (cells,): the treatment, or the weight
    y: Floats  # (rows,)
    cell: Ints  # uint32 (rows,); empty if every row is its own
    cluster: Ints  # uint32 (rows,), counted from 0; empty if every row is its own
    n_codes: Ints  # uint32 (columns,)
    first_column: Ints  # uint32 (covariates + 1,): where each covariate's columns start
    first_binary: int


class TreePlan(NamedTuple):
    """How a forest's trees are drawn and split. A unit is a cluster, or a row if there are none."""

    seed: np.uint64
    target: int
    n_units: int
    n_drawn: int  # units a tree
    n_splitting: int  # of which this many place the splits
    pairing: int
    min_node_size: int
    alpha: float
    covariates: Ints  # uint32: every covariate, the favoured ones first
    n_favoured: int  # every node tries these
    candidate_counts: Ints  # uint32: equally likely numbers of the others to try


class Half(NamedTuple):
    """A compact copy of the cells that place a tree's splits, or of those that fill its leaves."""

    codes: Ints  # uint8 (cells, columns)
    values: Floats  # (cells, 4): mean y, w, the number of rows, 0
    order: Ints  # uint32 (2, cells): a node is a span of one side, and its children that span of the other


class Scratch(NamedTuple):
    """One thread's working memory, which ends up holding the tree that it grew last."""

    draws: Ints
    role: Ints
    tally: Floats
    held: Ints  # the tree for which the samples were drawn, and their numbers of cells
    splitting: Half
    filling: Half
    pending: Ints
    covariates: Ints
    candidates: Ints
    binary_names: Floats
    terms: Floats
    packed_codes: Ints
    histogram: Floats
    splits: Ints  # uint32 (splits, 3): the leaf split, the column, and the highest code that stays in it
    leaves: Floats  # (splits + 1, 4): means of y, w, y w, w². Split k moves the higher codes to leaf k + 1


class Routes(NamedTuple):
    """One thread's working memory for sending rows down trees."""

    leaf: Ints
    small_leaf: Ints
    order: Ints
    spans: Ints


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two, then `SLACK` more bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(64 + size + SLACK, np.uint8)
    start = -memory.ctypes.data % 64
    return np.ndarray(shape, dtype, memory, start)


def padded(codes: Ints) -> Ints:
    """A copy of the codes that the kernels can read in whole vectors."""
    copy = aligned_zeros(codes.shape, np.uint8)
    copy[:] = codes
    return copy


def new_scratch(training: Training, plan: TreePlan) -> Scratch:
    """Room to grow any tree of this forest."""
    n_cells, n_columns = training.codes.shape
    most_cells = n_cells if len(training.cluster) else min(n_cells, plan.n_drawn)
    splitting, filling = (
        Half(
            codes=aligned_zeros((most_cells, n_columns), np.uint8),
            values=aligned_zeros((most_cells, 4), np.float64),
            order=np.zeros((2, len(training.y) + 2), np.uint32),
        )
        for _ in range(2)
    )
    return Scratch(
        draws=np.zeros(plan.n_units // 2 + 1, np.uint64),
        role=np.zeros(plan.n_units, np.uint8),
        tally=aligned_zeros((n_cells, 2), np.float64),
        held=np.full(3, -1, np.int64),
        splitting=splitting,
        filling=filling,
        pending=np.zeros((most_cells, 6), np.int64),
        covariates=np.zeros(len(training.first_column) - 1, np.uint32),
        candidates=np.zeros((3, n_columns + SLACK), np.uint32),
        binary_names=np.zeros(n_columns + SLACK, np.float32),
        terms=aligned_zeros((most_cells + SLACK, 4), np.float32),
        packed_codes=aligned_zeros((most_cells, 4), np.uint8),
        histogram=aligned_zeros((N_CODES, 4, 4), np.float32),
        splits=np.zeros((most_cells, 3), np.uint32),
        leaves=aligned_zeros((most_cells, 4), np.float64),
    )


def new_routes(n_rows: int, most_leaves: int) -> Routes:
    """Room to send this many rows down a tree."""
    return Routes(
        leaf=np.zeros(n_rows, np.uint32),
        small_leaf=aligned_zeros((n_rows,), np.uint8),
        order=np.zeros((2, n_rows), np.uint32),
        spans=np.zeros((most_leaves, 3), np.uint32),
    )
