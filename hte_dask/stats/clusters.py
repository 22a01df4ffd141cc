"""Variances from clusters, also when they are few or unequal.

With many similar clusters the variance is the usual CR1. Otherwise the residuals of the clusters with high leverage
are too small, and are corrected as in Bell and McCaffrey (2002), with degrees of freedom to match.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError

# From this many effective clusters on, the correction changes a 5% test by about half a point or less.
ENOUGH_CLUSTERS = 50
_NEGLIGIBLE_LEVERAGE = 0.01
_MOST_CORRECTED = 200
_MOST_CORRELATION = 0.95
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(32)


def count_clusters(clusters: Ints) -> int:
    return int(np.count_nonzero(np.bincount(clusters)))


def cluster_sums(values: Floats, clusters: Ints | None) -> Floats:
    """The sums of each column over the clusters that occur; without clusters, the rows themselves."""
    if clusters is None:
        return values
    present = np.bincount(clusters) > 0
    return np.array([np.bincount(clusters, column)[present] for column in values.T], dtype=float).T


def usual_factor(n_rows: int, n_clusters: int, n_coefficients: int) -> float:
    """What HC1 and CR1 multiply the influence by."""
    if n_clusters < 2 or n_rows <= n_coefficients:
        raise InputError(
            f"{n_rows:,} row(s) in {n_clusters:,} cluster(s) are too few for a standard error of "
            f"{n_coefficients} coefficient(s). Analyse more rows, or use fewer groups or controls."
        )
    return float(np.sqrt(n_clusters / (n_clusters - 1) * (n_rows - 1) / (n_rows - n_coefficients)))


def effective_clusters(shares: Floats) -> float:
    """The number of equal clusters that the worst column of variance `shares`, clusters by terms, is worth."""
    total, squares = shares.sum(axis=0), (shares**2).sum(axis=0)
    return float((total[squares > 0] ** 2 / squares[squares > 0]).min(initial=np.inf))


def rows_as_clusters(deviations: Floats) -> Ints | None:
    """A cluster for each row if few rows carry a term, so that they get the correction for few clusters.

    `deviations` are rows by terms, and proportional to the standard deviation of each row's influence.
    """
    return np.arange(len(deviations)) if round(effective_clusters(deviations**2), 6) < ENOUGH_CLUSTERS else None


class Reduced(NamedTuple):
    """The positions of the corrected clusters, what stands in for the contrasts in each, and each term's dof."""

    positions: Ints
    loadings: Floats
    dof: Floats


def reduce_bias(
    basis: Floats, contrasts: Floats, roots: Floats, residual: Floats, clusters: Ints, spread: Floats | None = None
) -> Reduced | None:
    """The correction for a weighted regression, or None if the clusters are enough without it.

    `basis` has orthonormal columns and spans the design times the weights' square `roots`; `contrasts` are terms
    by those columns. `spread` is proportional to each row's standard deviation, where that is known to vary.
    """
    spread = np.ones(len(basis)) if spread is None else spread
    shares = cluster_sums((basis @ contrasts.T * spread[:, None]) ** 2, clusters)
    if round(effective_clusters(shares), 6) >= ENOUGH_CLUSTERS:
        return None
    leverage, sizes, noise = cluster_sums(np.column_stack([(basis**2).sum(axis=1), spread**0, spread**2]), clusters).T
    positions = np.argsort(-leverage, kind="stable")[:_MOST_CORRECTED]
    positions = positions[leverage[positions] >= min(_NEGLIGIBLE_LEVERAGE, leverage.max())]
    order, ends = np.argsort(clusters, kind="stable"), np.cumsum(sizes).astype(int)
    members = [order[ends[at] - int(sizes[at]) : ends[at]] for at in positions]
    grams = np.array([basis[rows].T @ basis[rows] for rows in members])
    totals = np.array([roots[rows] @ basis[rows] for rows in members]) / np.sqrt(np.mean(roots**2))
    eigenvalues, vectors = np.linalg.eigh(grams)
    inflation = np.where(eigenvalues < 1 - 1e-9, 1 - eigenvalues, np.inf) ** -0.5
    loadings = contrasts @ (vectors * inflation[:, None]) @ vectors.transpose(0, 2, 1)

    # The covariance of the clusters' influences, if errors are independent but for a shock that a cluster shares.
    ratio, scale = _shock_ratio(residual, clusters), np.sqrt(noise / sizes)[positions]
    loading, pulled = loadings.transpose(1, 0, 2), (loadings @ grams).transpose(1, 0, 2)
    own = np.eye(len(positions))
    by_shock = (loading * totals).sum(axis=2)[:, :, None] * own - pulled @ totals.T
    covariance = (loading * pulled).sum(axis=2)[:, :, None] * own - pulled @ pulled.transpose(0, 2, 1)
    covariance = (covariance + ratio * by_shock @ by_shock.transpose(0, 2, 1)) * np.outer(scale, scale)
    rest = np.delete(shares, positions, axis=0)
    variance = shares.sum(axis=0) + ratio * ((contrasts @ totals.T * scale) ** 2).sum(axis=1)
    traces = [
        np.trace(covariance, axis1=1, axis2=2) + rest.sum(axis=0),
        (covariance**2).sum(axis=(1, 2)) + (rest**2).sum(axis=0),
        (covariance @ covariance * covariance).sum(axis=(1, 2)) + (rest**3).sum(axis=0),
    ]
    with np.errstate(all="ignore"):
        dof = _matching_dof(*(trace / variance**power for power, trace in enumerate(traces, 1)))
    return Reduced(positions, loadings, np.fmin(dof, len(sizes) - 1))


def _shock_ratio(residual: Floats, clusters: Ints) -> float:
    """The variance that a cluster's rows share over that of their own noise. Each cluster counts once."""
    sizes, total, squares = cluster_sums(np.column_stack([np.ones(len(residual)), residual, residual**2]), clusters).T
    several = sizes > 1
    if not several.any() or not squares[several].any():
        return 0.0
    shared = ((total**2 - squares)[several] / (sizes * (sizes - 1))[several]).mean()
    correlation = np.clip(shared / (squares / sizes)[several].mean(), 0, _MOST_CORRELATION)
    return float(correlation / (1 - correlation))


def _matching_dof(first: Floats, second: Floats, third: Floats) -> Floats:
    """The dof at which Student's t has the true 5% point, given the traces of the variance estimate's powers.

    Satterthwaite's rule matches two moments with a scaled chi-squared, which makes the intervals far too wide
    when one cluster dominates. A third moment adds the steady part that the other clusters supply.
    """
    scale, count = (third / second)[:, None], (second**3 / third**2)[:, None]
    steady = np.maximum(first[:, None] - scale * count, 0)
    # Craig's formula gives the normal tail as an integral of exponentials, whose means are known.
    rates = np.sin((_NODES + 1) * np.pi / 4) ** -2
    low, high = np.zeros(len(first)), np.full(len(first), 8.0)
    for _ in range(28):
        middle = (low + high) / 2
        x = np.exp(2 * middle)[:, None] * rates
        too_often = np.exp(-x * steady / 2 - count / 2 * np.log1p(x * scale)) @ _NODE_WEIGHTS / 2 > 0.05
        low, high = np.where(too_often, middle, low), np.where(too_often, high, middle)
    return np.where(np.isfinite(count[:, 0]), special.stdtridf(0.975, np.maximum(np.exp(high), 1.9601)), np.nan).round(
        3
    )
