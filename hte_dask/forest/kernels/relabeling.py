"""Turn each of a node's cells into the four terms that the split search adds up.

They are the cell's label, centred so that the node's labels sum to zero; its weight; the part of that weight
whose treatment lies below the node's mean; and its size, of which each child must keep the share `alpha`.
"""

from typing import Any, NamedTuple

import numpy as np

from hte_dask.base.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel
from hte_dask.forest.kernels.records import TREATMENT, WEIGHTED_OUTCOME, TreePlan
from hte_dask.forest.kernels.vectors import (
    astype,
    deinterleave,
    full,
    interleave,
    load,
    short_loop,
    store,
    total,
    where,
)

_ONLY_Y = np.array([1.0, 0, 0, 0])
_Y_AND_W = np.array([1.0, 1, 0, 0])


class Node(NamedTuple):
    """A node's totals, and the least that each child must hold."""

    can_split: bool | np.bool_
    weight: float
    low: float  # weight with a treatment below the mean; the rest is high
    size: float
    min_low: float
    min_high: float
    min_size: float


@kernel
def _gather(values: Floats, cells: Ints, shifted: Any, terms: Floats) -> None:
    """Copy the cells' values to `terms`, followed by sixteen cells without rows.

    The `shifted` ones are measured from the first cell's, so that float32 keeps their differences.
    """
    origin = load(values, 4 * cells[0], 4) * shifted
    for i in range(len(cells)):
        short_loop()
        store(terms, 4 * i, astype(load(values, 4 * cells[i], 4) - origin, np.float32))
    store(terms, 4 * len(cells), full(64, np.float32(0)))


@kernel
def _sixteen_cells(terms: Floats, at: int) -> Any:
    """The y, w and counts that start at this offset."""
    quarters = (
        load(terms, at, 16),
        load(terms, at + 16, 16),
        load(terms, at + 32, 16),
        load(terms, at + 48, 16),
    )
    return deinterleave(*quarters)[:3]


@kernel
def label_outcomes(values: Floats, cells: Ints, plan: TreePlan, terms: Floats) -> Node:
    """Label each cell with its weighted outcome. Its size is its number of rows."""
    _gather(values, cells, load(_ONLY_Y, 0, 4), terms)
    sum_weight = sum_y = full(16, 0.0)
    sum_count = spread = zero = full(16, np.float32(0))
    for at in range(0, 4 * len(cells), 64):
        short_loop()
        y, w, count = _sixteen_cells(terms, at)
        sum_weight = sum_weight + astype(count * w, np.float64)
        sum_y = sum_y + astype(count * w * y, np.float64)
        sum_count = sum_count + count
        spread = spread + count * w * y * y
    weight, n = total(sum_weight), np.float64(total(sum_count))
    mean = total(sum_y) / weight
    for at in range(0, 4 * len(cells), 64):
        short_loop()
        y, w, count = _sixteen_cells(terms, at)
        store(terms, at, interleave(count * w * (y - mean), count * w, zero, count))
    min_weight = 1e-4 * weight if plan.target == WEIGHTED_OUTCOME else 0.0  # above float32's rounding
    can_split = n > plan.min_node_size and total(spread) > 0
    return Node(can_split, weight, 0.0, n, 0.0, min_weight, max(np.ceil(plan.alpha * n), 1.0))


@kernel
def label_effects(values: Floats, cells: Ints, plan: TreePlan, terms: Floats) -> Node:
    """Label each cell with its pull on the node's slope, or with its treatment. Its size sums w²."""
    _gather(values, cells, load(_Y_AND_W, 0, 4), terms)
    sum_y = sum_w = sum_yw = sum_ww = full(16, 0.0)
    sum_count = sum_low = full(16, np.float32(0))
    for at in range(0, 4 * len(cells), 64):
        short_loop()
        y, w, count = _sixteen_cells(terms, at)
        sum_count = sum_count + count
        sum_y = sum_y + astype(count * y, np.float64)
        sum_w = sum_w + astype(count * w, np.float64)
        sum_yw = sum_yw + astype(count * w * y, np.float64)
        sum_ww = sum_ww + astype(count * w * w, np.float64)
    n = np.float64(total(sum_count))
    mean_y, mean_w = total(sum_y) / n, total(sum_w) / n
    size = total(sum_ww) - n * mean_w * mean_w
    slope = (total(sum_yw) - n * mean_y * mean_w) / size
    for at in range(0, 4 * len(cells), 64):
        short_loop()
        y, w, count = _sixteen_cells(terms, at)
        y, w = y - mean_y, w - mean_w
        label = count * w if plan.target == TREATMENT else count * w * (y - w * slope)
        low = where(full(16, np.float32(0)) > w, count, 0)
        store(terms, at, interleave(label, count, low, count * w * w))
        sum_low = sum_low + low
    n_low, least = np.float64(total(sum_low)), np.float64(plan.min_node_size)
    return Node(min(n_low, n - n_low) >= 2 * least, n, n_low, size, least, least, plan.alpha * size)
