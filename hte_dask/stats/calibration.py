"""How much of a prediction's spread held-out rows support."""

import numpy as np

# At this p-value half the spread is kept. A larger one would favour weak signals, and let more noise through.
_HALF_AT = 0.04
_CHANCE_VARIANCES = 2
# Above zero, so that the order of the rows is kept.
_LEAST_SLOPE = 1e-3


def supported_scale(slope: float, error: float, p_value: float, growth: float) -> float:
    """What to multiply a refitted prediction's deviations by.

    `slope` and its `error` are those of the truth on the held-out predictions, and `p_value` tests that there is
    anything to predict. `growth` is the refitted predictions' spread over the held-out ones'.
    """
    if np.isnan([slope, p_value]).any():
        return _LEAST_SLOPE
    if slope > 1 and growth > 1:
        # With more rows the learners shrink less, which has done some of the stretching already.
        slope = max(slope / growth, 1)
    # A slope that is 1 but for chance would only add its noise, so it is drawn towards 1, as by James and Stein.
    excess = max((slope - 1) ** 2 - _CHANCE_VARIANCES * error**2, 0)
    return max(1 + excess / (slope - 1 or 1), _LEAST_SLOPE) / (1 + (p_value / _HALF_AT) ** 2)
