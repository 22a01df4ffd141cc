"""An estimated propensity keeps only as much of its spread as held-out rows bear out."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from hte_dask.base.arrays import Floats
from hte_dask.stats.design import Design
from hte_dask.stats.glm import fit_glm
from hte_dask.stats.regression import robust_regression, with_intercept

_EDGE = 1e-3


class Shrinkage(NamedTuple):
    """A line on the log odds. A `slope` of 1 changes nothing, and one of 0 gives a constant."""

    intercept: float = 0.0
    slope: float = 1.0

    def __call__(self, p: Floats) -> Floats:
        return p if self.slope == 1 else expit(self.intercept + self.slope * _log_odds(p))


def earned_shrinkage(d: Floats, held_out: Floats, design: Design) -> Shrinkage:
    """The slope is that of a logistic regression of `d` on the predictions, plus its clustered standard error.

    So a model of noise keeps about one coefficient's worth of spread. Cutting it to a constant instead would also
    drop the weak confounding that so few rows cannot confirm, and bias the effect.
    """
    odds, weights = _log_odds(held_out), design.weighted(np.ones(len(d)))
    if np.ptp(odds) < 1e-9:
        return Shrinkage()
    columns, weights = with_intercept(odds - odds.mean()), weights / weights.mean()
    coefficients = fit_glm(columns, d, "binomial", weights=weights, penalty=1e-6)
    fitted = expit(columns @ coefficients)
    curvature = np.maximum(fitted * (1 - fitted), 1e-9)
    newton = robust_regression(
        columns, (d - fitted) / curvature, None, weights * curvature, design.units, published=True
    )
    slope = max(coefficients[1] + newton.std_error[1], 0.0)
    if not slope < 1:
        return Shrinkage()
    intercept = fit_glm(columns[:, :1], d, "binomial", weights=weights, offset=slope * odds)[0]
    return Shrinkage(float(intercept), float(slope))


def _log_odds(p: Floats) -> Floats:
    return logit(p.clip(_EDGE, 1 - _EDGE))
