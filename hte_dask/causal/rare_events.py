"""An outcome with few events in an arm: fewer events than expected would also give a smaller error.

An event is any value but the one that most rows share: a 1 among zeros, a purchase, or a death before the horizon.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.overlap import widened
from hte_dask.stats.design import Design
from hte_dask.stats.estimate import Estimate
from hte_dask.stats.regression import gram_inverse

# From here on, one more event would change the error by under 3%.
_ENOUGH_EVENTS = 20


def with_one_more_event(
    estimate: Estimate, recorded: Floats, d: Floats, shares: Callable[[], Floats], factors: Floats
) -> Estimate:
    """Add the variance of one event in each arm where few carry a term, much as Agresti and Caffo's interval does.

    `shares` gives each row's part in each term, terms by rows. Its outcome moves the term by that times `factors`.
    The `recorded` outcome is NaN where it is missing.
    """
    seen = recorded[~np.isnan(recorded)]
    if not len(seen):
        return estimate
    usual = np.partition(seen, len(seen) // 2)[len(seen) // 2]
    sizes = seen[seen != usual] - usual
    if 2 * len(sizes) > len(seen):
        return estimate
    squares, added = shares() ** 2, np.zeros(len(estimate.values))
    moves = squares * factors**2
    for rows in filter(np.any, (d == 0, d == 1)):
        events, others = (np.abs(recorded[rows] - usual) > 0).mean(), (recorded[rows] == usual).mean()
        # With only two values, either may be this arm's rare one.
        rate = min(events, others) if (sizes == sizes[:1]).all() else events
        few = rate * (squares @ rows) ** 2 < _ENOUGH_EVENTS * (squares**2 @ rows)
        added += few * (moves**2 @ rows) / np.maximum(moves @ rows, 1e-300)
    size = np.sqrt(np.mean(sizes**2)) if len(sizes) else float(usual in (0, 1))
    return widened(_scalable(estimate, added > 0), size * np.sqrt(added)) if size and added.any() else estimate


def _scalable(estimate: Estimate, terms: Mask) -> Estimate:
    """A term without any event has no influence to scale. A constant one is independent of all others."""
    assert estimate.influence is not None
    still = terms & ~estimate.influence.any(axis=0)
    return replace(estimate, influence=estimate.influence + still, errors=estimate.std_error)


def regression_with_one_more_event(
    estimate: Estimate, recorded: Floats, assignment: Assignment, columns: Floats, contrasts: Floats
) -> Estimate:
    """For the `contrasts` of a regression of the effect on the `columns`."""
    shares = partial(_shares, assignment.design, columns, contrasts)
    return with_one_more_event(estimate, recorded, assignment.d, shares, assignment.inverse_probability)


def means_with_one_more_event(
    estimate: Estimate, y: Floats, design: Design, columns: Floats, contrasts: Floats
) -> Estimate:
    """For the `contrasts` of a regression of the outcome itself on the `columns`."""
    ones = np.ones(len(y))
    return with_one_more_event(estimate, y, ones, partial(_shares, design, columns, contrasts), ones)


def _shares(design: Design, columns: Floats, contrasts: Floats) -> Floats:
    weighted = design.weighted(columns.T)
    return contrasts @ gram_inverse(weighted @ columns)[0] @ weighted
