"""Send rows down a tree."""

import numpy as np

from hte_dask.base.arrays import Ints
from hte_dask.forest.kernels.compiling import kernel, signed
from hte_dask.forest.kernels.records import Routes
from hte_dask.forest.kernels.vectors import full, load, short_loop, store, where

_SWEEP_BLOCK = 2048


@kernel
def partition(order: Ints, side: int, start: int, stop: int, codes: Ints, threshold: int) -> int:
    """Copy `order[side, start:stop]` to the other side, low codes first; say where the high ones start."""
    source, target = order[side], order[1 - side]
    front, back = np.uint64(start), np.uint64(stop - 1)
    for i in range(stop - start):
        short_loop()
        row = source[np.uint64(start + i)]
        target[front] = target[back] = row
        right = np.uint64(codes[row] > threshold)
        front += np.uint64(1) - right
        back -= right
    return signed(front)


@kernel
def _sweep(splits: Ints, by_column: Ints, routes: Routes) -> None:
    """Apply each split to all rows, 64 at once. It beats sorting them while a leaf's number fits a byte."""
    leaf, n_rows = routes.small_leaf, by_column.shape[1]
    for row in range(n_rows):
        leaf[row] = 0
    for block in range(0, n_rows, _SWEEP_BLOCK):
        for k in range(len(splits)):
            parent, codes, threshold = splits[k, 0], by_column[splits[k, 1]], splits[k, 2]
            for row in range(block, min(block + _SWEEP_BLOCK, n_rows), 64):
                current = load(leaf, row, 64)
                moves = (current == parent) & (load(codes, row, 64) > threshold)
                store(leaf, row, where(moves, full(64, np.uint8(k + 1)), current))
    for row in range(n_rows):
        routes.leaf[row] = leaf[row]


@kernel
def _sort_into_leaves(splits: Ints, by_column: Ints, routes: Routes) -> None:
    order, spans, n_rows = routes.order, routes.spans, by_column.shape[1]
    for row in range(n_rows):
        order[0, row] = row
    spans[0, 0], spans[0, 1], spans[0, 2] = 0, 0, n_rows
    for k in range(len(splits)):
        parent = splits[k, 0]
        side, start, stop = signed(spans[parent, 0]), signed(spans[parent, 1]), signed(spans[parent, 2])
        middle = partition(order, side, start, stop, by_column[splits[k, 1]], signed(splits[k, 2]))
        spans[parent, 0], spans[parent, 2] = 1 - side, middle
        spans[k + 1, 0], spans[k + 1, 1], spans[k + 1, 2] = 1 - side, middle, stop
    for leaf in range(len(splits) + 1):
        for i in range(spans[leaf, 1], spans[leaf, 2]):
            routes.leaf[order[spans[leaf, 0], i]] = leaf


@kernel
def find_leaves(splits: Ints, by_column: Ints, routes: Routes) -> None:
    """Write each row's leaf to `routes.leaf`, given `padded` codes of shape (columns, rows)."""
    if len(splits) < 256:
        _sweep(splits, by_column, routes)
    else:
        _sort_into_leaves(splits, by_column, routes)
