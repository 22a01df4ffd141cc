"""Doubly robust scores."""

from hte_dask.arrays import Floats


def aipw_scores(y: Floats, d: Floats, propensity: Floats, untreated: Floats, treated: Floats) -> Floats:
    """Each row's AIPW score, whose expectation given its covariates is its effect.

    `untreated` and `treated` are the expected outcomes, from models that did not see the row.
    """
    return treated - untreated + d * (y - treated) / propensity - (1 - d) * (y - untreated) / (1 - propensity)
