"""Random shares of the rows, with clusters whole."""

from fractions import Fraction

import numpy as np

from hte_dask.base.arrays import Floats, Ints, Mask
from hte_dask.stats.folds import assign_folds


def draw_share(
    n_rows: int, share: float, rng: np.random.Generator, units: Ints | None, arm: Floats | None = None
) -> Mask:
    """About `share` of the units, and of each `arm`; never none of them, and all only if `share` is 1."""
    n_units = n_rows if units is None else int(np.count_nonzero(np.bincount(units)))
    if share == 1 or n_units == 1:
        return np.ones(n_rows, bool)
    bounded = min(max(Fraction(share), Fraction(1, n_units)), 1 - Fraction(1, n_units))
    fraction = bounded.limit_denominator(n_units)
    return assign_folds(n_rows, fraction.denominator, rng, arm=arm, units=units) < fraction.numerator
