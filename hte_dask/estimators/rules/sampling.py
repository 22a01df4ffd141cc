"""Random shares of the rows, with clusters whole."""

from fractions import Fraction

import numpy as np

from hte_dask.base.arrays import Floats, Mask
from hte_dask.stats.clusters import count_clusters
from hte_dask.stats.design import Design


def draw_share(n_rows: int, share: float, rng: np.random.Generator, design: Design, arm: Floats | None = None) -> Mask:
    """About `share` of the units, and of each `arm` and stratum; never none of them, and all only if `share` is 1."""
    n_units = n_rows if design.units is None else count_clusters(design.units)
    if share == 1 or n_units == 1:
        return np.ones(n_rows, bool)
    bounded = min(max(Fraction(share), Fraction(1, n_units)), 1 - Fraction(1, n_units))
    fraction = bounded.limit_denominator(n_units)
    return design.draw_folds(fraction.denominator, rng, np.zeros(n_rows) if arm is None else arm) < fraction.numerator
