"""Penalised linear models that need no cross-validation."""

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.clusters import cluster_sums
from hte_dask.stats.glm import Family, fit_glm, glm_derivatives

_ROUNDS = 3
_MOST_IDLE_COLUMNS = 64
_PRUNING_ROUNDS = 5
# A column is pruned unless its squared z statistic is about four times this.
_PRUNING = 3
# The widest prior for what a column adds to its most extreme row, in standard deviations of y or in log odds.
_WIDEST_PRIOR = 3


def adaptive_ridge(X: Floats, y: Floats, weights: Floats, inflation: Floats | float = 1.0) -> Floats:
    """Slopes of centred `y` on standardised `X`, each shrunk towards zero by a penalty learnt from the data.

    A common prior variance comes from the excess of the columns' z statistics over chance. It has a floor,
    because a lasso's exact zeros would leave a weak signal with no ranking at all. Each round then moves a
    column's prior variance towards its own squared slope, so that a few real effects stand out from many idle ones.
    `inflation` is how many times the usual variance each column's z statistic has.
    """
    roots = np.sqrt(weights)
    X, y = X * roots[:, None], y * roots
    noise, size = y @ y / len(y), np.einsum("ij,ij->j", X, X)
    slopes, live = np.zeros(X.shape[1]), np.flatnonzero(size > 1e-12 * weights.sum())
    if noise == 0 or not len(live):
        return slopes
    scale, inflation = np.sqrt(size * noise), inflation + np.zeros(len(size))
    z = (y @ X) / np.where(scale > 0, scale, 1)
    squares, count = z[live] ** 2 / inflation[live], len(live)
    excess = squares.sum() - count
    if count > _MOST_IDLE_COLUMNS and excess < 3 * np.sqrt(2 * count):
        # Where chance explains the columns as a whole, all but the strongest would get next to nothing.
        live = live[squares >= np.sort(squares)[-_MOST_IDLE_COLUMNS] * (1 - 1e-6)]
    X, z, scale, inflation = X if len(live) == len(size) else X[:, live], z[live], scale[live], inflation[live]
    correlation = X.T @ X * noise / np.outer(scale, scale)
    common = max(excess / (correlation**2).sum() * len(live) / count, 1 / count)
    prior, diagonal = common, correlation.diagonal().copy()
    for _ in range(_ROUNDS):
        correlation.flat[:: len(z) + 1] = diagonal + 1 / prior
        shrunk = np.linalg.solve(correlation, z)
        prior = common / 4 + shrunk**2 / inflation
    slopes[live] = shrunk * noise / scale
    return slopes


def variance_inflation(X: Floats, y: Floats, weights: Floats, units: Ints | None) -> Floats:
    """Each column's robust variance over its usual one, but at least 1, for a `y` that they hardly predict."""
    pulls = weights * y
    usual = np.einsum("ij,ij,i->j", X, X, weights) * (pulls @ y) / len(y)
    sums = cluster_sums(X * pulls[:, None], units)
    return np.maximum(np.einsum("ij,ij->j", sums, sums) / np.where(usual > 0, usual, 1), 1)


def pruned_glm(design: Floats, y: Floats, weights: Floats, family: Family, noise: float, free: Mask) -> Floats:
    """Coefficients that are all but unpenalised where the evidence is strong, and nearly zero where it is not.

    Each column that is not `free` has its own ridge penalty, by MacKay's updates. `noise` is the dispersion,
    and a gaussian `y` is standardised.
    """
    size = np.einsum("ij,ij,i->j", design, design, weights)
    # Without this floor, two columns that differ in one row could take huge and opposite coefficients.
    penalty = np.where(free, 1e-6, (noise + 1e-9) * (np.abs(design).max(axis=0) / _WIDEST_PRIOR) ** 2)
    start = np.zeros_like(size)
    if family != "gaussian":
        start = fit_glm(design, y, family, weights=weights, penalty=penalty, tolerance=1e-4)
    gradient, information = glm_derivatives(design, design @ start, y, weights, family)
    moments, least = gradient + information @ start, penalty
    for _ in range(_PRUNING_ROUNDS):
        inverse = np.linalg.inv(information + np.diag(penalty))
        determined = np.maximum(1 - penalty * inverse.diagonal(), 1e-6)
        wanted = _PRUNING * noise * determined / ((inverse @ moments) ** 2 + 1e-100)
        penalty = np.where(free, least, np.maximum(np.minimum(wanted, 1e4 * size), least))
    found = np.linalg.solve(information + np.diag(penalty), moments)
    if family == "gaussian":
        return found
    return fit_glm(design, y, family, weights=weights, penalty=penalty, start=found, tolerance=1e-6)
