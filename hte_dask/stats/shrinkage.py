"""A penalised linear model that needs no cross-validation."""

import numpy as np

from hte_dask.base.arrays import Floats

_ROUNDS = 3


def adaptive_ridge(X: Floats, y: Floats, weights: Floats) -> Floats:
    """Slopes of centred `y` on standardised `X`, each shrunk towards zero by a penalty learnt from the data.

    A common prior variance comes from the excess of the columns' z statistics over chance. It has a floor,
    because a lasso's exact zeros would leave a weak signal with no ranking at all. Each round then moves a
    column's prior variance towards its own squared slope, so that a few real effects stand out from many idle ones.
    """
    weighted = X * weights[:, None]
    gram, moments = weighted.T @ X, weighted.T @ y
    noise = weights @ y**2 / len(y)
    size = np.diag(gram)
    slopes, live = np.zeros(X.shape[1]), size > 1e-12 * weights.sum()
    if noise == 0 or not live.any():
        return slopes
    scale = np.sqrt(size[live] * noise)
    correlation, z = gram[np.ix_(live, live)] * noise / np.outer(scale, scale), moments[live] / scale
    common = max((z @ z - len(z)) / (correlation**2).sum(), 1 / len(z))
    prior = np.full(len(z), common)
    for _ in range(_ROUNDS):
        shrunk = np.linalg.solve(correlation + np.diag(1 / prior), z)
        prior = common / 4 + shrunk**2
    slopes[live] = shrunk * noise / scale
    return slopes
