"""How much of a prediction's spread held-out rows support."""

import numpy as np
from scipy import stats

# Before the data, a ranking is either noise or has a slope near 1.
_CHANCE_OF_NOISE = 0.7
_SLOPE_SPREAD = 0.5


def supported_slope(slope: float, error: float) -> float:
    """The posterior mean of the held-out `slope`. It is above zero, so the order of the rows is kept."""
    if not error > 0:
        return max(np.nan_to_num(slope), 0)
    spread = np.hypot(error, _SLOPE_SPREAD)
    odds = stats.norm.logpdf(slope, 1, spread) - stats.norm.logpdf(slope, 0, error)
    real = 1 / (1 + _CHANCE_OF_NOISE / (1 - _CHANCE_OF_NOISE) * np.exp(-odds))
    return max(real * (1 + (slope - 1) * (_SLOPE_SPREAD / spread) ** 2), 1e-3)
