"""Send rows down a tree."""

import numpy as np

from hte_dask.arrays import Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import Routes
from hte_dask.forest.kernels.vectors import full, load, store, where

SWEEP_WIDTH = 64
_SWEEP_BLOCK = 2048


@kernel
def partition(rows: Ints, side: int, start: int, stop: int, codes: Ints, threshold: int) -> int:
    """Copy `rows[side, start:stop]` to the other side, low codes first; say where the high ones start."""
    source, target = rows[side], rows[1 - side]
    front, back = np.uint64(start), np.uint64(stop - 1)
    for i in range(stop - start):
        row = source[np.uint64(start + i)]
        target[front] = target[back] = row
        right = np.uint64(codes[row] > threshold)
        front += np.uint64(1) - right
        back -= right
    return signed(front)


@kernel
def _sweep(splits: Ints, by_column: Ints, n_rows: int, routes: Routes) -> None:
    """Apply each split to all rows, 64 at once. It beats sorting them while a leaf's number fits a byte."""
    leaf = routes.small_leaf
    for row in range(n_rows):
        leaf[row] = 0
    for block in range(0, n_rows, _SWEEP_BLOCK):
        for k in range(len(splits)):
            parent, codes, threshold = splits[k, 0], by_column[splits[k, 1]], splits[k, 2]
            for row in range(block, min(block + _SWEEP_BLOCK, n_rows), SWEEP_WIDTH):
                current = load(leaf, row, SWEEP_WIDTH)
                moves = (current == parent) & (load(codes, row, SWEEP_WIDTH) > threshold)
                store(leaf, row, where(moves, full(SWEEP_WIDTH, np.uint8(k + 1)), current))
    for row in range(n_rows):
        routes.leaf[row] = leaf[row]


@kernel
def _sort_into_leaves(splits: Ints, by_column: Ints, n_rows: int, routes: Routes) -> None:
    rows, spans = routes.rows, routes.spans
    for row in range(n_rows):
        rows[0, row] = row
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, 0, n_rows
    for k in range(len(splits)):
        parent = splits[k, 0]
        side, start, stop = signed(spans[parent, 0]), signed(spans[parent, 1]), signed(spans[parent, 2])
        middle = partition(rows, side, start, stop, by_column[splits[k, 1]], signed(splits[k, 2]))
        spans[parent, 0], spans[parent, 2] = 1 - side, middle
        spans[k + 1, 0], spans[k + 1, 1], spans[k + 1, 2] = 1 - side, middle, stop
    for leaf in range(len(splits) + 1):
        for i in range(spans[leaf, 1], spans[leaf, 2]):
            routes.leaf[rows[spans[leaf, 0], i]] = leaf


@kernel
def find_leaves(splits: Ints, by_column: Ints, n_rows: int, routes: Routes) -> None:
    """Write each row's leaf to `routes.leaf`. The columns must be padded to a multiple of `SWEEP_WIDTH`."""
    if len(splits) < 256:
        _sweep(splits, by_column, n_rows, routes)
    else:
        _sort_into_leaves(splits, by_column, n_rows, routes)
