"""Find a node's best split, sixteen at a time: four thresholds of each of four columns.

A split sends the codes up to its threshold to the left. The sums over those rows come from a histogram
in a large node, and in a small one from comparing each row with each threshold.
"""

from typing import Any

import numpy as np

from hte_dask.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import N_CODES, Scratch, Training
from hte_dask.forest.kernels.relabeling import Node
from hte_dask.forest.kernels.vectors import (
    deinterleave,
    full,
    largest,
    load,
    repeat_four_times,
    store,
    to_float32,
    where,
)

# A split is named by one number, N_CODES * (its column's place among the candidates) + threshold.
_LANE_PLACES = np.tile(np.arange(4, dtype=np.float32) * N_CODES, 4)
_ALL_THRESHOLDS = np.repeat(np.arange(N_CODES, dtype=np.uint8), 4)
_LAST_NAME = np.float32(2**24)
# Gains this close are tied, and the first wins, so that rounding does not choose among equal splits.
_TIE = np.float32(1 + 2e-5)


@kernel
def _keep_better(best: Any, names: Any, sums: Any, node: Node, only_counts: bool) -> Any:
    """Update each lane's best gain and its name with the splits whose left sums are given."""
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
    better = gain > best[0] * _TIE
    return where(better, gain, best[0]), where(better, names, best[1])


@kernel
def _fill_histogram(by_row: Ints, rows: Ints, columns: Any, row_sums: Floats, histogram: Floats) -> None:
    for i in range(len(rows)):
        codes, sums = by_row[rows[i]], load(row_sums, 4 * i, 4)
        a, b = 16 * codes[columns[0]], 16 * codes[columns[1]] + 4
        c, d = 16 * codes[columns[2]] + 8, 16 * codes[columns[3]] + 12
        store(histogram, a, load(histogram, a, 4) + sums)
        store(histogram, b, load(histogram, b, 4) + sums)
        store(histogram, c, load(histogram, c, 4) + sums)
        store(histogram, d, load(histogram, d, 4) + sums)


@kernel
def _scan_histogram(
    histogram: Floats, n_codes: int, places: Any, best: Any, node: Node, only_counts: bool
) -> Any:
    """Try every threshold, and leave the histogram empty."""
    zero = fourth = full(16, np.float32(0))
    names = places + to_float32(load(_ALL_THRESHOLDS, 0, 16))
    for offset in range(0, 16 * n_codes, 64):
        first = fourth + load(histogram, offset, 16)
        second = first + load(histogram, offset + 16, 16)
        third = second + load(histogram, offset + 32, 16)
        fourth = third + load(histogram, offset + 48, 16)
        for code in range(4):
            store(histogram, offset + 16 * code, zero)
        best = _keep_better(best, names, deinterleave(first, second, third, fourth), node, only_counts)
        names = names + 4
    return best


@kernel
def _pack_codes(by_row: Ints, rows: Ints, columns: Any, packed: Ints) -> None:
    for i in range(len(rows)):
        codes = by_row[rows[i]]
        a, b, c, d = codes[columns[0]], codes[columns[1]], codes[columns[2]], codes[columns[3]]
        packed[i, 0], packed[i, 1], packed[i, 2], packed[i, 3] = a, b, c, d
    store(packed, 4 * len(rows), full(16, np.uint8(N_CODES - 1)))


@kernel
def _sum_left(packed: Ints, row_sums: Floats, n_rows: int, thresholds: Any, only_counts: bool) -> Any:
    label = weight = low = size = full(16, np.float32(0))
    for i in range(n_rows):
        left = repeat_four_times(load(packed, 4 * i, 4)) <= thresholds
        label = where(left, label + row_sums[i, 0], label)
        weight = where(left, weight + row_sums[i, 1], weight)
        if not only_counts:
            low = where(left, low + row_sums[i, 2], low)
            size = where(left, size + row_sums[i, 3], size)
    return label, weight, low, size


@kernel
def find_split(
    training: Training, rows: Ints, n_candidates: int, node: Node, only_counts: bool, scratch: Scratch
) -> tuple[int, int]:
    """The best allowed (column, threshold) among the candidates, or column -1 if none gains anything.

    `only_counts` says that weights and sizes are all 1 and that there is no treatment, which halves the work.
    """
    candidates, packed, n_rows = scratch.candidates[0], scratch.packed_codes, len(rows)
    candidates[n_candidates] = candidates[n_candidates + 1] = candidates[n_candidates - 1]
    candidates[n_candidates + 2] = candidates[n_candidates - 1]
    best = full(16, np.float32(0)), full(16, np.float32(0))
    for place in range(0, n_candidates, 4):
        columns = candidates[place], candidates[place + 1], candidates[place + 2], candidates[place + 3]
        n_codes = 0
        for column in columns:
            n_codes = max(n_codes, signed(training.n_codes[column]))
        places = load(_LANE_PLACES, 0, 16) + N_CODES * place
        n_thresholds = min(n_codes - 1, n_rows)
        if n_rows * n_thresholds > 6 * n_rows + 4 * n_codes:
            _fill_histogram(training.by_row, rows, columns, scratch.row_sums, scratch.histogram)
            best = _scan_histogram(scratch.histogram, n_codes, places, best, node, only_counts)
            continue
        _pack_codes(training.by_row, rows, columns, packed)
        for offset in range(0, 4 * n_thresholds, 16):
            thresholds = load(packed, offset, 16) if n_rows < n_codes else load(_ALL_THRESHOLDS, offset, 16)
            sums = _sum_left(packed, scratch.row_sums, n_rows, thresholds, only_counts)
            best = _keep_better(best, places + to_float32(thresholds), sums, node, only_counts)
    gain = largest(best[0])
    if not gain > 0:
        return -1, 0
    earliness = full(16, _LAST_NAME) - best[1]
    name = signed(_LAST_NAME - largest(where(best[0] * _TIE >= gain, earliness, 0)))
    return signed(candidates[name // N_CODES]), name % N_CODES
