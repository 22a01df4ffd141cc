"""TMLE's targeting step."""

import numpy as np
from scipy.special import expit, logit

from hte_dask.base.arrays import Floats, Mask
from hte_dask.causal.assignment import Assignment
from hte_dask.causal.scores import standing_for_the_other_arm
from hte_dask.stats.glm import fit_glm


def target(y: Floats, assignment: Assignment, initial: Floats) -> tuple[Floats, Floats]:
    """Update the predictions so that their means solve the efficient influence curves' equations.

    `y` lies in [0, 1] and the `initial` predictions, arms by rows, strictly inside it. The first update is the logistic
    regression of `y` on ``d / p`` and ``(1 - d) / (1 - p)``, which separates by arm. The second is for `att` and
    `atc`: each arm fits one shift, weighted by the odds of the other. As a covariate, the odds would multiply the
    shift in just the rows where nothing can check it.
    """
    ones, p, weighted = np.ones(len(y)), assignment.p, assignment.design.weighted
    odds = weighted(standing_for_the_other_arm(assignment))
    for_all, for_one_arm = np.empty((2, *initial.shape))
    for arm, inverse in enumerate((1 / (1 - p), 1 / p)):
        rows = assignment.d == arm
        for_all[arm] = _fluctuate(y, rows, initial[arm], inverse, weighted(ones))
        for_one_arm[arm] = _fluctuate(y, rows, initial[arm], ones, odds)
    return for_all, for_one_arm


def outcome_bound(y: Floats) -> float:
    """How near 0 or 1 a prediction of `y` may come: 0.0005, or less for a rare or very skewed outcome."""
    return min(0.0005, float(min(y.mean(), 1 - y.mean())) / 100)


def _fluctuate(y: Floats, arm: Mask, initial: Floats, covariate: Floats, weights: Floats) -> Floats:
    if np.ptp(y[arm]) == 0:
        # At 0 or 1 the coefficient would be infinite; this is its limit.
        return np.full(len(y), y[arm][0])
    offset = logit(initial)
    weights = weights[arm] / (weights[arm].mean() or 1)
    (epsilon,) = fit_glm(covariate[arm, None], y[arm], "binomial", weights=weights, offset=offset[arm], tolerance=1e-13)
    return expit(offset + epsilon * covariate)
