"""Smooth curves by regression on a natural cubic spline, and bands that hold a whole curve."""

import numpy as np
from scipy import special

from hte_dask.base.arrays import Floats

_MOST_KNOTS = 25
_FEWEST_AT_KNOT = 10
_DRAWS = 20_000


def default_knots(n_units: int) -> int:
    """More than would minimise the curve's error, so that its bias stays small beside the band."""
    return int(np.clip(round(1.3 * n_units**0.25), 3, _MOST_KNOTS))


def place_knots(x: Floats, count: int) -> Floats:
    """At most `count` values of `x` from its least to its greatest, with about equally many rows between them."""
    values, sizes = np.unique(x, return_counts=True)
    if len(values) <= count:
        # With a knot at every value, a rare one would decide its own height.
        count = max(int((sizes >= _FEWEST_AT_KNOT).sum()), 2)
        if count == len(values):
            return values
    # A value that many rows share, such as an income of zero, needs one knot and no more.
    reach = np.cumsum(np.minimum(sizes, np.ceil((len(x) - sizes.max()) / (count - 1))))
    return np.unique(values[np.searchsorted(reach, np.linspace(0, reach[-1], count))])


def spline_basis(x: Floats, knots: Floats) -> Floats:
    """Rows by knots. A coefficient is the curve's height at its knot."""
    from scipy.interpolate import CubicSpline

    return CubicSpline(knots, np.eye(len(knots)), bc_type="natural")(x)


def band_dof(influence: Floats) -> float:
    """Satterthwaite's degrees of freedom for the heights' variances, from their `influence`, units by knots.

    Few rows decide a stretch of the curve if weights are uneven or the outcome has a long tail. The knots are pooled,
    since the stretch in danger is the one that happens to have drawn nothing from that tail.
    """
    lengths = np.linalg.norm(influence, axis=0)
    shares = np.square(influence[:, lengths > 0] / lengths[lengths > 0])
    return 3 * shares.shape[1] / np.vdot(shares, shares) if shares.size else np.inf


def largest_deviations(loadings: Floats, rng: np.random.Generator) -> Floats:
    """Sorted draws of the largest absolute z statistic among terms with these `loadings` on independent normals."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit = np.nan_to_num(loadings) / np.where(lengths > 0, lengths, np.inf)
    return np.sort(np.abs(unit @ rng.standard_normal((unit.shape[1], _DRAWS))).max(axis=0))


def pointwise_level(deviations: Floats, level: float) -> float:
    """The level of the intervals that hold all terms at once with probability `level`."""
    return max(float(2 * special.ndtr(np.quantile(deviations, level)) - 1), level)


def simultaneous_p_values(deviations: Floats, p_values: Floats) -> Floats:
    """The chance that any term is as extreme as each one with these pointwise `p_values`."""
    beyond = len(deviations) - np.searchsorted(deviations, -special.ndtri(p_values / 2))
    return np.maximum((beyond + 1) / (len(deviations) + 1), p_values)
