"""How alike the arms' covariates are."""

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats
from hte_dask.causal.assignment import Assignment
from hte_dask.data.covariates import Feature


def with_gap_indicators(X: Floats, features: list[Feature]) -> dict[str, Floats]:
    """The columns by name, and for each covariate with gaps a further one for being missing."""
    columns = dict(zip(features, X.T, strict=True))
    gaps = {f"{f.covariate} is missing": 1.0 * np.isnan(x) for f, x in columns.items() if np.isnan(x).any()}
    return {str(feature): column for feature, column in columns.items()} | gaps


def arm_moments(column: Floats, d: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted means and variances of the control and the treated arm, where the column is present."""
    means, variances = np.empty((2, 2))
    with np.errstate(all="ignore"):
        for arm in (0, 1):
            rows = ~np.isnan(column) & (d == arm)
            values, share = column[rows], weights[rows] / weights[rows].sum()
            means[arm] = (share * values).sum() if rows.any() else np.nan
            variances[arm] = (share * (values - means[arm]) ** 2).sum() / (1 - (share**2).sum())
    return means, variances


def balance_table(X: Floats, features: list[Feature], assignment: Assignment) -> pd.DataFrame:
    """Standardised differences and variance ratios, treated against control, raw and weighted.

    The weights are the inverse probabilities of the arm received. A covariate with gaps is compared where it
    is present, and gets a further row for being missing.
    """
    raw = assignment.design.weighted(np.ones(len(X)))
    rows = []
    for name, column in with_gap_indicators(X, features).items():
        (raw_difference, raw_ratio), (difference, ratio) = (
            _compare(column, assignment.d, weights) for weights in (raw, raw * assignment.inverse_probability)
        )
        rows.append((name, raw_difference, difference, raw_ratio, ratio))
    names = ["variable", "std_diff_raw", "std_diff_weighted", "variance_ratio_raw", "variance_ratio_weighted"]
    return pd.DataFrame(rows, columns=names)


def _compare(column: Floats, d: Floats, weights: Floats) -> tuple[float, float]:
    if not np.fmax.reduce(column) > np.fmin.reduce(column):
        return 0.0, 1.0
    means, variances = arm_moments(column, d, weights)
    with np.errstate(all="ignore"):
        return (means[1] - means[0]) / np.sqrt(variances.mean()), variances[1] / variances[0]
