"""A 0/1 outcome with few events in an arm: fewer events than expected would also give a smaller error."""

from collections.abc import Callable

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.causal.overlap import widened
from hte_dask.data.values import is_binary
from hte_dask.stats.estimate import Estimate

# From here on, one more event would change the error by under 3%.
_ENOUGH_EVENTS = 20


def with_one_more_event(
    estimate: Estimate, y: Floats, d: Floats, shares: Callable[[], Floats], factors: Floats
) -> Estimate:
    """Add the variance of one event in each arm where few carry a term, much as Agresti and Caffo's interval does.

    `shares` gives each row's part in each term, terms by rows. Its outcome moves the term by that times `factors`.
    """
    if not is_binary(y):
        return estimate
    squares, added = shares() ** 2, np.zeros(len(estimate.values))
    moves = squares * factors**2
    for rows in (d == 0, d == 1):
        rate = min(y[rows].mean(), 1 - y[rows].mean())
        few = rate * (squares @ rows) ** 2 < _ENOUGH_EVENTS * (squares**2 @ rows)
        added += few * (moves**2 @ rows) / np.maximum(moves @ rows, 1e-300)
    return widened(estimate, np.sqrt(added)) if added.any() else estimate
