"""A 0/1 outcome with few events in an arm: fewer events than expected would also give a smaller error."""

from collections.abc import Callable

import numpy as np

from hte_dask.base.arrays import Floats
from hte_dask.causal.overlap import widened
from hte_dask.data.values import is_binary
from hte_dask.stats.estimate import Estimate

# From here on, one more event would change the error by under 3%.
_ENOUGH_EVENTS = 20


def with_one_more_event(estimate: Estimate, y: Floats, d: Floats, loadings: Callable[[], Floats]) -> Estimate:
    """Add the variance of one event in each arm where few carry a term, much as Agresti and Caffo's interval does.

    `loadings` gives terms by rows: how far a row's outcome moves each term.
    """
    if not is_binary(y):
        return estimate
    squares, added = loadings() ** 2, np.zeros(len(estimate.values))
    for rows in (d == 0, d == 1):
        total, rate = squares @ rows, y[rows].mean()
        typical = squares**2 @ rows / np.where(total > 0, total, 1)
        added += typical * (min(rate, 1 - rate) * total < _ENOUGH_EVENTS * typical)
    return widened(estimate, np.sqrt(added)) if added.any() else estimate
