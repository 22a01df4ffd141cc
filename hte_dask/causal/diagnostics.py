"""What a reader must know before trusting an average effect: overlap, balance and thin evidence."""

import numpy as np
import pandas as pd

from hte_dask.base.arrays import Floats, Ints
from hte_dask.causal.nuisances import default_bound
from hte_dask.data.covariates import Feature
from hte_dask.stats.regression import thin_arm_cautions

_POOR_OVERLAP_SHARE = 0.02
_FEW = 10
_DOMINANT_SHARE = 1 / 3
_ARMS = (("treated", 1), ("control", 0))


def overlap_cautions(d: Floats, propensity: Floats) -> list[str]:
    """Say so if more than 2% of the rows have a propensity, before bounding, near 0 or 1."""
    bound = default_bound(d)
    low, high = propensity < bound, propensity > 1 - bound
    count = low.sum() + high.sum()
    if count <= _POOR_OVERLAP_SHARE * len(d):
        return []
    return [
        f"Poor overlap between the arms: {count:,} of {len(d):,} rows ({count / len(d):.0%}) have an "
        f"extreme propensity, {low.sum():,} below {bound:.3g} ({d[low].sum():,.0f} of them treated) and "
        f"{high.sum():,} above {1 - bound:.4g} ({(1 - d[high]).sum():,.0f} of them control). Their effects "
        "are extrapolated, so the averages may be biased and the intervals too narrow. Keep the rows that "
        "could be in either arm with `train_idx=`, or remove covariates that predict only the treatment."
    ]


def evidence_cautions(y: Floats, d: Floats, binary: bool, clusters: Ints | None, influence: Floats) -> list[str]:
    """Name what makes the normal approximation doubtful. `influence` is each cluster's on the `ate`."""
    cautions = list(thin_arm_cautions(d, clusters))
    unit = "row" if clusters is None else "cluster"
    for name, arm in _ARMS:
        own = y[d == arm]
        if np.ptp(own) == 0:
            cautions.append(
                f"The outcome is {own[0]:g} in all {len(own):,} {name} rows, so the standard errors take no "
                "uncertainty from that arm."
            )
        elif binary and (count := min(own.sum(), len(own) - own.sum())) < _FEW:
            cautions.append(
                f"The outcome is {int(own.mean() <= 0.5)} in only {count:.0f} of the {len(own):,} {name} "
                "rows, too few for reliable intervals."
            )
    squares = influence**2
    if not cautions and len(squares) >= 100 and squares.max() > _DOMINANT_SHARE * squares.sum():
        cautions.append(
            f"One {unit} makes up {squares.max() / squares.sum():.0%} of the variance of `ate`, through an "
            "extreme outcome or weight, so the intervals may be unreliable."
        )
    return cautions


def balance_table(X: Floats, features: list[Feature], d: Floats, propensity: Floats) -> pd.DataFrame:
    """Standardised differences and variance ratios, treated against control, raw and weighted.

    The weights are the inverse probabilities of the arm received. A covariate with gaps is compared where it
    is present, and gets a further row for being missing.
    """
    columns = []
    with_gaps = {}
    for feature, column in zip(features, X.T, strict=True):
        columns.append((str(feature), column))
        if np.isnan(column).any():
            with_gaps[f"{feature.covariate} is missing"] = np.isnan(column).astype(float)
    inverse = np.where(d == 1, 1 / propensity, 1 / (1 - propensity))
    rows = []
    for name, column in [*columns, *with_gaps.items()]:
        (raw_difference, raw_ratio), (difference, ratio) = (
            _compare(column, d, weights) for weights in (np.ones(len(d)), inverse)
        )
        rows.append((name, raw_difference, difference, raw_ratio, ratio))
    names = ["variable", "std_diff_raw", "std_diff_weighted", "variance_ratio_raw", "variance_ratio_weighted"]
    return pd.DataFrame(rows, columns=names)


def _compare(column: Floats, d: Floats, weights: Floats) -> tuple[float, float]:
    present = ~np.isnan(column)
    if not present.any() or np.ptp(column[present]) == 0:
        return 0.0, 1.0
    moments = []
    with np.errstate(all="ignore"):
        for _, arm in _ARMS:
            rows = present & (d == arm)
            values, share = column[rows], weights[rows] / weights[rows].sum()
            mean = (share * values).sum() if rows.any() else np.nan
            moments.append((mean, (share * (values - mean) ** 2).sum() / (1 - (share**2).sum())))
        (mean1, variance1), (mean0, variance0) = moments
        return (mean1 - mean0) / np.sqrt((variance1 + variance0) / 2), variance1 / variance0
