"""Find a node's best split, sixteen at a time: four thresholds of four columns, or sixteen binary columns.

A split sends the codes up to its threshold to the left. The sums of the terms on that side come from a
histogram where cells and codes are many, and otherwise from comparing each cell with each threshold.

`only_counts` says that weights and sizes are both numbers of rows and that there is no treatment, so that
two of the four terms suffice.
"""

from typing import Any

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import N_CODES, Scratch, Training
from hte_dask.forest.kernels.relabeling import Node
from hte_dask.forest.kernels.vectors import (
    astype,
    deinterleave,
    full,
    largest,
    load,
    repeat_four_times,
    short_loop,
    store,
    where,
)

# A split is named by a positive number: N_CODES * (1 + its column's place among the candidates) + threshold.
_LANE_NAMES = np.tile(np.arange(1, 5, dtype=np.float32) * N_CODES, 4)
_ALL_THRESHOLDS = np.repeat(np.arange(N_CODES, dtype=np.uint8), 4)
_LAST_NAME = np.float32(2**24)
# Gains this close are tied, and the first wins, so that rounding does not choose among equal splits.
_TIE = np.float32(1 + 2e-5)


@kernel
def _keep_better(best: Any, names: Any, sums: Any, node: Node, only_counts: bool) -> Any:
    """Update each lane's gain to beat, and the name of its best split, given these splits' left sums."""
    label, weight, low, size = sums
    right_weight = full(16, np.float32(node.weight)) - weight
    if only_counts:
        allowed = (weight >= node.min_size) & (right_weight >= node.min_size)
    else:
        high = weight - low
        allowed = (size >= node.min_size) & (size <= node.size - node.min_size)
        allowed = allowed & (low >= node.min_low) & (low <= node.low - node.min_low)
        allowed = allowed & (high >= node.min_high) & (high <= node.weight - node.low - node.min_high)
    # The labels sum to zero, so this is proportional to the children's (sum of labels)² / weight.
    gain = where(allowed, label * label / (weight * right_weight), 0)
    better = gain > best[0]
    return where(better, gain * _TIE, best[0]), where(better, names, best[1])


@kernel
def fill_histogram(codes: Ints, cells: Ints, columns: Any, terms: Floats, histogram: Floats) -> None:
    for i in range(len(cells)):
        short_loop()
        code, term = codes[cells[i]], load(terms, 4 * i, 4)
        for k in range(4):
            if k == 0 or columns[k] != columns[k - 1]:  # the last four may repeat a column
                at = 16 * code[columns[k]] + 4 * k
                store(histogram, at, load(histogram, at, 4) + term)


@kernel
def _scan_histogram(histogram: Floats, n_codes: int, names: Any, best: Any, node: Node, only_counts: bool) -> Any:
    """Try every threshold, and leave the histogram empty."""
    fourth = full(16, np.float32(0))
    names = names + astype(load(_ALL_THRESHOLDS, 0, 16), np.float32)
    for at in range(0, 16 * n_codes, 64):
        first = fourth + load(histogram, at, 16)
        second = first + load(histogram, at + 16, 16)
        third = second + load(histogram, at + 32, 16)
        fourth = third + load(histogram, at + 48, 16)
        store(histogram, at, full(64, np.float32(0)))
        best = _keep_better(best, names, deinterleave(first, second, third, fourth), node, only_counts)
        names = names + 4
    return best


@kernel
def _add_if_left(sums: Any, left: Any, term: Floats, only_counts: bool) -> Any:
    label, weight, low, size = sums
    if not only_counts:
        low, size = low + where(left, full(16, term[2]), 0), size + where(left, full(16, term[3]), 0)
    return label + where(left, full(16, term[0]), 0), weight + where(left, full(16, term[1]), 0), low, size


@kernel
def _compare_directly(
    scratch: Scratch,
    codes: Ints,
    cells: Ints,
    columns: Any,
    n_codes: int,
    names: Any,
    best: Any,
    node: Node,
    only_counts: bool,
) -> Any:
    """Try as thresholds either every code or each cell's own, whichever are fewer."""
    packed, zero = scratch.packed_codes, full(16, np.float32(0))
    for i in range(len(cells)):
        short_loop()
        code = codes[cells[i]]
        a, b, c, d = code[columns[0]], code[columns[1]], code[columns[2]], code[columns[3]]
        packed[i, 0], packed[i, 1], packed[i, 2], packed[i, 3] = a, b, c, d
    store(packed, 4 * len(cells), full(16, np.uint8(N_CODES - 1)))
    for at in range(0, 4 * min(n_codes - 1, len(cells)), 16):
        thresholds = load(packed, at, 16) if len(cells) < n_codes else load(_ALL_THRESHOLDS, at, 16)
        sums = zero, zero, zero, zero
        for i in range(len(cells)):
            short_loop()
            left = repeat_four_times(load(packed, 4 * i, 4)) <= thresholds
            sums = _add_if_left(sums, left, scratch.terms[i], only_counts)
        best = _keep_better(best, names + astype(thresholds, np.float32), sums, node, only_counts)
    return best


@kernel
def _try_binary_columns(
    first_binary: int, scratch: Scratch, codes: Ints, cells: Ints, best: Any, node: Node, only_counts: bool
) -> Any:
    """Try the columns that have a name in `scratch.binary_names`, and clear those."""
    zero = full(16, np.float32(0))
    for column in range(first_binary, codes.shape[1], 16):
        names = load(scratch.binary_names, column, 16)
        if largest(names) > 0:
            store(scratch.binary_names, column, zero)
            sums = zero, zero, zero, zero
            for i in range(len(cells)):
                short_loop()
                left = load(codes[cells[i]], column, 16) == 0
                sums = _add_if_left(sums, left, scratch.terms[i], only_counts)
            sums = where(names > 0, sums[0], 0), sums[1], sums[2], sums[3]
            best = _keep_better(best, names, sums, node, only_counts)
    return best


@kernel
def find_split(
    training: Training,
    scratch: Scratch,
    codes: Ints,
    cells: Ints,
    n_ordered: int,
    n_candidates: int,
    node: Node,
    only_counts: bool,
) -> tuple[int, int]:
    """The best allowed (column, threshold) among the candidates, or column -1 if none gains anything."""
    candidates, last = scratch.candidates[0], n_ordered - 1
    for place in range(n_ordered, n_candidates):
        short_loop()
        scratch.binary_names[candidates[place]] = N_CODES * (place + 1)
    best = full(16, np.float32(0)), full(16, np.float32(0))
    for place in range(0, n_ordered, 4):
        columns = (
            candidates[place],
            candidates[min(place + 1, last)],
            candidates[min(place + 2, last)],
            candidates[min(place + 3, last)],
        )
        n_codes = 0
        for column in columns:
            n_codes = max(n_codes, signed(training.n_codes[column]))
        names = load(_LANE_NAMES, 0, 16) + N_CODES * place
        if len(cells) * min(n_codes - 1, len(cells)) > 6 * len(cells) + 3 * n_codes:  # measured costs
            fill_histogram(codes, cells, columns, scratch.terms, scratch.histogram)
            best = _scan_histogram(scratch.histogram, n_codes, names, best, node, only_counts)
        else:
            best = _compare_directly(scratch, codes, cells, columns, n_codes, names, best, node, only_counts)
    if n_candidates > n_ordered:
        best = _try_binary_columns(training.first_binary, scratch, codes, cells, best, node, only_counts)
    gain = largest(best[0])
    if not gain > 0:
        return -1, 0
    earliness = full(16, _LAST_NAME) - best[1]
    name = signed(_LAST_NAME - largest(where(best[0] * _TIE >= gain, earliness, 0)))
    return signed(candidates[name // N_CODES - 1]), name % N_CODES
