"""Turn a node's rows into the four numbers that the split search adds up, and the limits on their sums.

They are the row's label, centred so that the node's labels sum to zero; its weight; whether its
treatment lies below the node's mean; and its size, of which each child must keep the share `alpha`.
"""

from typing import NamedTuple

import numpy as np

from hte_dask.arrays import Floats, Ints
from hte_dask.forest.kernels.compiling import kernel
from hte_dask.forest.kernels.records import TREATMENT, WEIGHTED_OUTCOME, Plan


class Node(NamedTuple):
    """A node's totals, and the least that each child must hold."""

    can_split: bool
    weight: float
    low: float  # weight with a treatment below the mean; the rest is high
    size: float
    min_low: float
    min_high: float
    min_size: float


@kernel
def label_outcomes(responses: Floats, rows: Ints, plan: Plan, row_sums: Floats) -> Node:
    """Label each row with its weighted outcome. A row's size is 1."""
    weight = total = 0.0
    for i in range(len(rows)):
        row_weight = np.float64(responses[rows[i], 1])
        weight += row_weight
        total += row_weight * responses[rows[i], 0]
    mean = total / weight
    varies = False
    for i in range(len(rows)):
        outcome, row_weight = responses[rows[i], 0], responses[rows[i], 1]
        varies |= outcome != responses[rows[0], 0]
        row_sums[i, 0] = row_weight * (outcome - mean)
        row_sums[i, 1] = row_weight
        row_sums[i, 2] = 0
        row_sums[i, 3] = 1
    min_weight = 1e-4 * weight if plan.target == WEIGHTED_OUTCOME else 0.0  # above float32's rounding
    min_rows = max(np.ceil(plan.alpha * len(rows)), 1.0)
    return Node(varies and weight > 0, weight, 0.0, float(len(rows)), 0.0, min_weight, min_rows)


@kernel
def label_effects(responses: Floats, rows: Ints, plan: Plan, row_sums: Floats) -> Node:
    """Label each row with its pull on the node's slope, or with its treatment. Its size is w²."""
    sum_y = sum_w = sum_yw = sum_ww = 0.0
    first_y, first_w = np.float64(responses[rows[0], 0]), np.float64(responses[rows[0], 1])
    for i in range(len(rows)):
        y, w = responses[rows[i], 0] - first_y, responses[rows[i], 1] - first_w
        sum_y += y
        sum_w += w
        sum_yw += y * w
        sum_ww += w * w
    n = float(len(rows))
    size = sum_ww - sum_w * sum_w / n
    slope = (sum_yw - sum_y * sum_w / n) / size
    mean_y, mean_w = first_y + sum_y / n, first_w + sum_w / n
    n_low = 0
    for i in range(len(rows)):
        y, w = responses[rows[i], 0] - mean_y, responses[rows[i], 1] - mean_w
        row_sums[i, 0] = w if plan.target == TREATMENT else w * (y - slope * w)
        row_sums[i, 1] = 1
        row_sums[i, 2] = w < 0
        row_sums[i, 3] = w * w
        n_low += w < 0
    least = float(plan.min_node_size)
    return Node(min(n_low, n - n_low) >= 2 * least, n, float(n_low), size, least, least, plan.alpha * size)
