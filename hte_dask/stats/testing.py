"""P-values, critical values and joint tests."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from hte_dask.base.arrays import Floats, Ints
from hte_dask.base.errors import InputError
from hte_dask.base.text import p_in_words
from hte_dask.stats.clusters import cluster_sums
from hte_dask.stats.regression import gram_inverse

# An adjusted p-value near 0.05 then has a Monte Carlo error of 0.001.
_DRAWS = 40_000


def critical_value(level: float, dof: Any = np.inf) -> Any:
    """The multiple of a standard error that gives a two-sided interval at `level`."""
    if not 0 < level < 1:
        raise InputError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    return special.stdtrit(dof, (1 + level) / 2)


def p_values(statistic: Any, dof: Any = np.inf) -> Any:
    """Two-sided, from Student's t; with infinite `dof`, from the normal."""
    return 2 * special.stdtr(dof, -np.abs(statistic))


def fieller(
    estimate: Floats, std_error: Floats, weakness: Floats, correlation: Floats, critical: Floats
) -> tuple[Floats, Floats, Floats]:
    """The statistic and the interval of a ratio, from testing its numerator less a multiple of its denominator.

    `weakness` is the denominator's standard error over its size, and `correlation` is with the estimate; where that is
    NaN the usual interval stands in. Either is unbounded once the denominator could be zero (Anderson and Rubin 1949).
    """
    curved = np.where(np.isnan(correlation), 0, weakness**2)
    shared = np.nan_to_num(correlation) * std_error * weakness
    statistic = estimate / np.sqrt(std_error**2 + 2 * estimate * shared + estimate**2 * curved)
    room, pull = 1 - critical**2 * curved, critical**2 * shared
    reach = np.sqrt(pull**2 + room * (critical * std_error) ** 2)
    low, high = (
        np.where(critical * weakness >= 1, side * np.inf, estimate + (side * reach - pull) / room) for side in (-1, 1)
    )
    return statistic, low, high


def holm(p_values: Floats) -> Floats:
    """P-values adjusted so that the chance of any false rejection is at most their level. NaN counts as no test."""
    # statsmodels collects garbage in every call, which takes longer than most analyses.
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def romano_wolf(p_values: Floats, correlation: Floats) -> Floats:
    """As `holm`, but sharper where the statistics are correlated: a step-down on their largest (Romano and Wolf 2005).

    The statistics are taken to be jointly normal, at the z that has each p-value. The draws are always the same.
    """
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    variances, directions = np.linalg.eigh(correlation[np.ix_(order, order)])
    # The symmetric root, unlike the eigenvectors, does not jump with rounding.
    root = directions * np.sqrt(variances.clip(0)) @ directions.T
    draws = np.abs(root @ np.random.default_rng(0).standard_normal((len(order), _DRAWS)))
    adjusted, n_left = np.full(len(p_values), np.nan), np.arange(len(order), 0, -1)
    largest = np.maximum.accumulate(draws[::-1], axis=0)[::-1]
    shares = (1 + (largest >= -special.ndtri(p_values[order] / 2)[:, None]).sum(axis=1)) / (1 + _DRAWS)
    adjusted[order] = np.maximum.accumulate(shares.clip(p_values[order], n_left * p_values[order]))
    return adjusted


class JointTest(NamedTuple):
    """A chi-squared statistic on `dof`, and its p-value."""

    statistic: float
    dof: int
    p_value: float

    def in_words(self, hypothesis: str) -> str:
        return f"Joint test that {hypothesis}: {p_in_words(self.p_value)}."


def equality_test(values: Floats, covariance: Floats, cluster_dof: float) -> JointTest:
    """The Wald test that all `values` are equal. With finite `cluster_dof` it is an F test."""
    contrasts = np.diff(np.eye(len(values)), axis=0)
    gaps, covariance, dof = contrasts @ values, contrasts @ covariance @ contrasts.T, len(contrasts)
    if not np.isfinite(gaps).all() or not np.isfinite(covariance).all() or np.linalg.matrix_rank(covariance) < dof:
        return JointTest(np.nan, dof, np.nan)
    statistic = float(gaps @ np.linalg.solve(covariance, gaps))
    if np.isinf(cluster_dof):
        return JointTest(statistic, dof, float(special.chdtrc(dof, statistic)))
    # Hotelling's scaling, which allows for estimating a whole covariance matrix from few clusters.
    remaining = cluster_dof - dof + 1
    return JointTest(statistic, dof, float(special.fdtrc(dof, remaining, statistic / dof * remaining / cluster_dof)))


def score_test(scores: Floats, clusters: Ints | None) -> JointTest:
    """Test that the columns have mean zero. Unlike a Wald test, few clusters cannot inflate it."""
    scores = cluster_sums(scores, clusters)
    inverse, null_space, _ = gram_inverse(scores.T @ scores)
    total = scores.sum(axis=0)
    statistic, dof = float(total @ inverse @ total), len(total) - null_space.shape[1]
    return JointTest(statistic, dof, float(special.chdtrc(dof, statistic)))
