"""Doubly robust scores."""

from hte_dask.base.arrays import Floats
from hte_dask.stats.regression import least_squares, with_intercept


def aipw_scores(y: Floats, d: Floats, propensity: Floats, untreated: Floats, treated: Floats) -> Floats:
    """Each row's AIPW score, whose expectation given its covariates is its effect.

    `untreated` and `treated` are the expected outcomes, from models that did not see the row.
    """
    return treated - untreated + d * (y - treated) / propensity - (1 - d) * (y - untreated) / (1 - propensity)


def trial_scores(y: Floats, d: Floats, p: Floats, adjustments: Floats) -> tuple[float, Floats]:
    """A trial's average effect and each row's AIPW score less it, from a regression on centred `adjustments`."""
    weight, y = 1 / (p * (1 - p)), y - y.mean()
    design = with_intercept(d - p, adjustments)
    coefficients = least_squares(design, y, weight)
    return coefficients[1], weight * (d - p) * (y - design @ coefficients)
